"""Request building that all APIs share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from typing import ClassVar

from msgspec import Struct

from harness_tui.core.models.apis.reader import ReplyStreamReader
from harness_tui.core.models.apis.wire_history import WireHistory, WireRound
from harness_tui.core.models.exchange import Prompt, ToolSpec
from harness_tui.core.models.families import detect_model_family
from harness_tui.core.models.messages import AssistantMessage, Image, Json, ToolCall, encode_json
from harness_tui.core.models.providers import Provider
from harness_tui.core.settings.providers import ApiName

_TOOL_SCHEMA_ERROR = re.compile(r"(?:tools|function_declarations)[.\[](\d+)\]?(?:\.\w+)?\.(?:input_schema|parameters)")
_GENERIC_SCHEMA_ERROR = re.compile(r"function\.parameters|json schema|input_schema")
_ANY_OBJECT_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": True}


MISSING_REASONING = (
    r"(reasoning.content|\]\.thinking).{0,60}(is missing|must be passed back)|missing .?reasoning_content"
)
"""DeepSeek and Kimi require reasoning on every reply, even after a new epoch has removed it."""


class RequestOptions(Struct, frozen=True):
    max_output_tokens: int  # of output tokens
    effort: str  # as the user set it
    is_side_request: bool  # needs neither deep reasoning nor prompt caching


class ModelApi(ABC):
    """Builds requests for one model, adapted to the errors that its server has returned."""

    name: ClassVar[ApiName]
    path: ClassVar[str]
    reader_class: ClassVar[type[ReplyStreamReader]]
    history_field: ClassVar[str]  # the field that holds the history
    # Each optional feature, and the pattern of the error that rejects it.
    optional_features: ClassVar[Mapping[str, str]]

    def __init__(self, provider: Provider, model_id: str, extra: Json) -> None:
        self.provider = provider
        self.id = model_id
        self._extra_fields = extra
        self.spec = f"{provider.name}:{model_id}"
        self._history_key = f"{self.name} {self.spec}"
        self.family = detect_model_family(model_id)
        self.rejected_features: set[str] = set()
        self._schemaless_tools: set[str] = set()  # tools whose schema the server refuses
        self.revision = 0  # incremented when the encoding of messages changes

    @abstractmethod
    def build_fields(self, prompt: Prompt, options: RequestOptions) -> Json:
        """Return the request body without the history, the system prompt and the tools."""

    @abstractmethod
    def build_preamble(self, prompt: Prompt) -> tuple[Json, list[Json]]:
        """Return the fields for the system prompt and tools, and any items that precede the history."""

    @abstractmethod
    def build_reply_items(self, reply: AssistantMessage, ids: Mapping[str, str]) -> list[Json]: ...

    @abstractmethod
    def build_input_items(self, round_: WireRound, ids: Mapping[str, str], add_cache_marker: bool) -> list[Json]: ...

    def get_wire_call_id(self, call: ToolCall, reply: AssistantMessage, used_ids: Set[str]) -> str:
        """Return the server's id for `call` if it is safe to reuse, otherwise ours."""
        native_id = (call.native or {}).get("id", "") if self.is_native_reply(reply) else ""
        return native_id if re.fullmatch(r"[\w-]{1,64}", native_id, re.ASCII) and native_id not in used_ids else call.id

    def is_native_reply(self, reply: AssistantMessage) -> bool:
        """Return whether this server can interpret the `native` data of `reply`."""
        return reply.api == self.name and reply.model.partition(":")[0] == self.provider.name

    def build_tool_specs(self, prompt: Prompt) -> list[ToolSpec]:
        """Return the tool specs. A rejected schema moves into the description, or it would fail every request."""
        return [
            ToolSpec(t.name, f"{t.description}\nIts arguments: {encode_json(t.schema).decode()}", _ANY_OBJECT_SCHEMA)
            if t.name in self._schemaless_tools
            else t
            for t in prompt.tools
        ]

    def adapt_to_error(self, prompt: Prompt, error_text: str) -> str:
        """Adapt later requests to `error_text`. Return a description of the change, which is empty if there is none."""
        tool_indexes = {int(index) for index in _TOOL_SCHEMA_ERROR.findall(error_text)}
        rejected_tools = [
            t.name
            for n, t in enumerate(prompt.tools)
            if n in tool_indexes or f"function '{t.name.lower()}'" in error_text
        ]
        if not rejected_tools and _GENERIC_SCHEMA_ERROR.search(error_text):  # Kimi and llama.cpp do not name the tool
            rejected_tools = [t.name for t in prompt.tools if t.name.startswith("mcp__")]
        if newly_rejected := [name for name in rejected_tools if name not in self._schemaless_tools]:
            self._schemaless_tools.update(newly_rejected)
            others = f" and {len(newly_rejected) - 3} more" if len(newly_rejected) > 3 else ""
            return f"{self.provider.host} does not take the schema of {', '.join(newly_rejected[:3])}{others}"
        for feature, pattern in self.optional_features.items():
            if feature not in self.rejected_features and re.search(pattern, error_text):
                self.rejected_features.add(feature)
                self.revision += 1
                return f"{self.provider.host} does not take `{feature}`"
        return ""

    def get_wire_history(self, prompt: Prompt) -> WireHistory:
        history: WireHistory | None = prompt.encoding_cache.get(self._history_key)
        if history is None or history.revision != self.revision:
            history = prompt.encoding_cache[self._history_key] = WireHistory(
                self, history.omit_images_before if history else 0
            )
        return history

    def omit_images(self, prompt: Prompt) -> bool:
        """Omit the images of `prompt` from now on, since a rejected image would fail every later request."""
        if had_images := self.get_wire_history(prompt).has_images:
            prompt.encoding_cache[self._history_key] = WireHistory(self, len(prompt.messages))
        return had_images

    def encode_content(self, prompt: Prompt, is_side_request: bool) -> tuple[list[bytes], int]:
        """Return the encoded chunks of the body after its leading fields, and their estimated token count."""
        history = self.get_wire_history(prompt)
        head, first = self._encode_preamble(prompt)
        items = [
            *first,
            *history.encode_messages(prompt.messages, add_cache_marker=not is_side_request or bool(prompt.tools)),
        ]
        items[0] = head + items[0]
        items[-1] += b"]}"
        return items, history.estimated_tokens + (len(head) + (len(prompt.system) if first else 0)) // 3

    def _encode_preamble(self, prompt: Prompt) -> tuple[bytes, list[bytes]]:
        """Return the result of `build_preamble` encoded, with the history's array left open. It is cached."""
        cache_key = f"{self._history_key} preamble"
        version = (prompt.system, prompt.tools, self.revision, len(self._schemaless_tools))
        cached_version, head, first = prompt.encoding_cache.get(cache_key, (None, b"", []))
        if cached_version != version:
            fields, items = self.build_preamble(prompt)
            head, first = encode_json(fields | {self.history_field: []})[1:-2], list(map(encode_json, items))
            prompt.encoding_cache[cache_key] = (version, head, first)
        return head, first

    def encode_body(self, prompt: Prompt, options: RequestOptions, content: list[bytes]) -> bytes:
        fields = {"model": self.id, **self.build_fields(prompt, options)}
        fields = {name: value for name, value in fields.items() if name not in self.rejected_features}
        fields = {name: value for name, value in (fields | self._extra_fields).items() if value is not None}
        return b",".join([encode_json(fields | {"stream": True})[:-1], *content])


def sanitize_tool_name(name: str) -> str:
    """Return a valid tool name. A model may call any name, and the history must stay valid."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


def build_data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"
