"""Chat Completions, restricted to what any compatible server accepts."""

import hashlib
import re
from collections.abc import Mapping, Set
from typing import ClassVar

from harness_tui.core.models.apis.base import (
    MISSING_REASONING,
    ModelApi,
    RequestOptions,
    build_data_url,
    sanitize_tool_name,
)
from harness_tui.core.models.apis.chat_reader import REASONING_FIELDS, THINK_CLOSE_TAG, THINK_OPEN_TAG, ChatReader
from harness_tui.core.models.apis.wire_history import WireRound
from harness_tui.core.models.exchange import Prompt
from harness_tui.core.models.messages import AssistantMessage, Image, Json, Thinking, ToolCall, encode_json

_REASONING_PATTERN = r"reasoning(_content|_text|_details)?\b"
_UNSUPPORTED_PATTERN = r"(unsupported|not permitted|not allowed|extra_forbidden|unknown (field|parameter))"
_PLACEHOLDER_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletionsApi(ModelApi):
    name = "chat"
    path = "/chat/completions"
    reader_class = ChatReader
    history_field = "messages"
    optional_features: ClassVar[Mapping[str, str]] = {
        "stream_options": r"stream_options|include_usage",
        "max_tokens": r"max_tokens.{0,40}(not supported|deprecated)|unsupported parameter: .max_tokens",
        "prompt_cache_key": r"prompt_cache_key",
        "reasoning_effort": r"reasoning_effort|does not support thinking",
        "cache_control": r"cache_control",
        "tool_stream": r"tool_stream",
        "a reply without reasoning": MISSING_REASONING,
        "replayed reasoning": (
            rf"{_REASONING_PATTERN}.{{0,60}}{_UNSUPPORTED_PATTERN}|"
            rf"{_UNSUPPORTED_PATTERN}.{{0,60}}messages.{{0,20}}{_REASONING_PATTERN}"
        ),
        "empty content": r"text content (blocks must be non-empty|is empty)|content.{0,60} is blank",
        "two inputs in a row": r"must alternate|unexpected role .user. after",
    }

    def _matches_endpoint(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.provider.host} {self.id}", re.IGNORECASE))

    def build_fields(self, prompt: Prompt, options: RequestOptions) -> Json:
        modern = self.family.vendor == "openai" and (self.family.supports_reasoning or self.provider.vendor)
        return {
            "max_completion_tokens"
            if modern or "max_tokens" in self.rejected_features
            else "max_tokens": options.max_output_tokens,
            "stream_options": {"include_usage": True},
            "reasoning_effort": options.effort or None,
            "prompt_cache_key": prompt.cache_key[-64:] or None if self.provider.vendor else None,
            "cache_control": {"type": "ephemeral"} if self._matches_endpoint(r"^openrouter\.ai .*claude") else None,
            "tool_stream": True
            if prompt.tools and self._matches_endpoint(r"^(api\.z\.ai|open\.bigmodel\.cn) ")
            else None,
        }

    def build_preamble(self, prompt: Prompt) -> tuple[Json, list[Json]]:
        tools = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
            for t in self.build_tool_specs(prompt)
        ]
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        return {"tools": tools} if tools else {}, system

    def get_wire_call_id(self, call: ToolCall, reply: AssistantMessage, used_ids: Set[str]) -> str:
        if reply.api == self.name and reply.model == self.spec:
            return str((call.native or {}).get("id", call.id))
        if self._matches_endpoint(r"mi[sx]tral|devstral|codestral|magistral|ministral"):
            return hashlib.sha256(call.id.encode()).hexdigest()[:9]
        return (
            f"functions.{sanitize_tool_name(call.name)}:{len(used_ids)}"
            if self._matches_endpoint(r"kimi-k2")
            else call.id
        )

    def build_reply_items(self, reply: AssistantMessage, ids: Mapping[str, str]) -> list[Json]:
        is_native = reply.api == self.name and reply.model == self.spec
        message: Json = {"role": "assistant", "content": reply.text}
        if calls := [self._build_tool_call(call, ids, is_native) for call in reply.calls]:
            message["tool_calls"] = calls
            if not reply.text and "empty content" in self.rejected_features:
                message["content"] = None
            if self._matches_endpoint("gemini") and not any("extra_content" in call for call in calls):
                calls[0]["extra_content"] = _PLACEHOLDER_SIGNATURE
        elif not reply.text.strip():
            return []
        if "replayed reasoning" in self.rejected_features:
            return [message]
        if "a reply without reasoning" in self.rejected_features:
            message["reasoning_content"] = " "  # some servers treat an empty string as missing
        elif self._matches_endpoint(r"deepseek|kimi|moonshot"):
            message["reasoning_content"] = ""
        for part in reply.parts:
            if is_native and isinstance(part, Thinking) and part.native:
                field = part.native.get("field")
                if field in REASONING_FIELDS:
                    message[field] = part.text
                elif field == "content":
                    message["content"] = f"{THINK_OPEN_TAG}{part.text}{THINK_CLOSE_TAG}\n\n{reply.text.lstrip()}"
                if details := part.native.get("details"):
                    message["reasoning_details"] = details
        return [message]

    def _build_tool_call(self, call: ToolCall, ids: Mapping[str, str], is_native: bool) -> Json:
        function = {"name": sanitize_tool_name(call.name), "arguments": encode_json(call.arguments).decode()}
        extra = (
            {"extra_content": call.native["extra_content"]}
            if is_native and call.native and "extra_content" in call.native
            else {}
        )
        return {"id": ids[call.id], "type": "function", "function": function, **extra}

    def build_input_items(self, round_: WireRound, ids: Mapping[str, str], add_cache_marker: bool) -> list[Json]:
        tools: list[Json] = [
            {"role": "tool", "tool_call_id": ids[r.call_id], "content": r.model_text} for r in round_.results
        ]
        user_inputs = [(f"From the {r.name} call {ids[r.call_id]}:", r.images) for r in round_.results if r.images]
        user_inputs += [(message.model_text, message.images) for message in round_.inputs]
        if user_inputs and "two inputs in a row" in self.rejected_features:
            text, images = (
                "\n\n".join(text for text, _ in user_inputs),
                tuple(i for _, images in user_inputs for i in images),
            )
            user_inputs = [(text, images)]
            if tools and not images:
                tools[-1]["content"] += f"\n\n{text}"
                user_inputs = []
        return tools + [{"role": "user", "content": _build_content(text, images)} for text, images in user_inputs]


def _build_content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    if not images:
        return text
    image_blocks = [{"type": "image_url", "image_url": {"url": build_data_url(image)}} for image in images]
    return [{"type": "text", "text": text}, *image_blocks] if text.strip() else image_blocks
