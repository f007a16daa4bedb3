"""OpenAI Responses, with nothing stored on the server."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from harness_tui.core.models.apis.base import ModelApi, RequestOptions, build_data_url, sanitize_tool_name
from harness_tui.core.models.apis.hosted_search import MAX_SEARCHES_PER_REQUEST, OPENAI_SEARCH_TOOL
from harness_tui.core.models.apis.reader import PartBuffer, PartKind, ReplyStreamReader, TokenCounts, get_reported_cost
from harness_tui.core.models.apis.wire_history import WireRound
from harness_tui.core.models.errors import ApiErrorResponse
from harness_tui.core.models.exchange import Prompt, StreamListener
from harness_tui.core.models.messages import AssistantMessage, Image, Json, Text, Thinking, encode_json

_ITEM_KINDS: dict[str, PartKind] = {"message": "text", "reasoning": "thinking", "function_call": "call"}
_DELTA_KINDS: dict[str, PartKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "call",
}


class ResponsesReader(ReplyStreamReader):
    def __init__(self, listener: StreamListener) -> None:
        super().__init__(listener)
        self._parts_by_key: dict[Any, PartBuffer] = {}  # by id and by index, since servers omit either
        self._refused = False

    def feed(self, event: Json) -> None:
        kind = event.get("type", "")
        if kind in _DELTA_KINDS:
            self.append_chunk(
                self._get_or_start_part(_DELTA_KINDS[kind], event.get("item_id"), event.get("output_index")),
                event["delta"],
            )
        elif kind == "response.output_item.added":
            self._handle_item(event["item"], event.get("output_index"), is_complete=False)
        elif kind == "response.output_item.done":
            self._handle_item(event["item"], event.get("output_index"), is_complete=True)
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.append_chunk(
                self._get_or_start_part("thinking", event.get("item_id"), event.get("output_index")), "\n\n"
            )
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._finish_response(kind, event["response"])
        elif kind == "error" or event.get("error"):
            raise ApiErrorResponse(event)

    def _get_or_start_part(self, kind: PartKind, id_: Any, index: Any, new: bool = False) -> PartBuffer:
        draft = None if new else self._parts_by_key.get((kind, id_)) or self._parts_by_key.get((kind, index))
        if draft is None and not new and id_ is None and index is None:
            draft = next((draft for draft in reversed(self.part_buffers) if draft.kind == kind), None)
        if draft is None:
            draft = self.start_part(kind)
            self._parts_by_key |= {(kind, key): draft for key in (id_, index) if key is not None}
        return draft

    def _handle_item(self, item: Json, index: Any, is_complete: bool) -> None:
        if item["type"] == "web_search_call" and is_complete:
            self.search_log.record_openai_call(item)
        if (kind := _ITEM_KINDS.get(item["type"])) is None:
            return
        draft = self._get_or_start_part(kind, item.get("id") or item.get("call_id"), index, new=not is_complete)
        draft.id, draft.name = str(item.get("call_id") or draft.id), str(item.get("name") or draft.name)
        if not is_complete:
            return
        content = item.get("content") or []
        if kind == "thinking":
            draft.native = {name: value for name, value in item.items() if value is not None and name != "status"}
            text = "\n\n".join(part.get("text") or "" for part in item.get("summary") or content)
        else:
            draft.native = {
                native_key: item[wire_key]
                for wire_key, native_key in (("id", "item"), ("phase", "phase"))
                if item.get(wire_key)
            }
            for citation in (each for part in content for each in part.get("annotations") or ()):
                self.search_log.record_citation(citation)
            self._refused |= any(part.get("type") == "refusal" for part in content)
            text = item.get("arguments") or "".join(part.get("text") or part.get("refusal") or "" for part in content)
            text = text if isinstance(text, str) else json.dumps(text)
        if not draft.chunks:
            self.append_chunk(draft, text)
        elif text:
            draft.chunks = [text]

    def _finish_response(self, kind: str, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cache = details.get("cached_tokens"), details.get("cache_write_tokens")
            self.tokens = TokenCounts.from_prompt_total(usage.get("input_tokens"), usage.get("output_tokens"), *cache)
            self.tokens.cost = get_reported_cost(usage)
        if kind == "response.failed" or response.get("status") == "failed":
            raise ApiErrorResponse(response.get("error"))
        if not (self.part_buffers or self.search_log.search_count):
            for index, item in enumerate(response.get("output") or []):
                self._handle_item(item, index, is_complete=True)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refused or reason == "content_filter":
            self.stop_reason = "refused"
            self.detail = reason or ""
        else:
            self.stop_reason = (
                "truncated" if kind == "response.incomplete" or response.get("status") == "incomplete" else "done"
            )
        self.ended = True


class ResponsesApi(ModelApi):
    name = "responses"
    path = "/responses"
    reader_class = ResponsesReader
    history_field = "input"
    optional_features: ClassVar[Mapping[str, str]] = {
        "prompt_cache_key": r"prompt_cache_key",
        "summary": r"reasoning\.summary|reasoning summaries",
        "reasoning": r"reasoning\.effort|param=reasoning|'reasoning' is not",
    }

    def build_fields(self, prompt: Prompt, options: RequestOptions) -> Json:
        fields: Json = {
            "max_output_tokens": options.max_output_tokens,
            "store": False,
            "prompt_cache_key": prompt.cache_key[-64:] or None,
        }
        if self.family.supports_reasoning or options.effort:
            effort = "low" if options.is_side_request else options.effort or "medium"
            fields["reasoning"] = {"effort": effort} | (
                {} if "summary" in self.rejected_features else {"summary": "auto"}
            )
        if self.family.supports_reasoning:
            fields["include"] = ["reasoning.encrypted_content"]
        if prompt.hosted_search:
            fields["include"] = [*fields.get("include", ()), "web_search_call.action.sources"]
            fields |= {"tool_choice": "required", "max_tool_calls": MAX_SEARCHES_PER_REQUEST}
        return fields

    def build_preamble(self, prompt: Prompt) -> tuple[Json, list[Json]]:
        tools = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema, "strict": False}
            for t in self.build_tool_specs(prompt)
        ]
        tools += [dict(OPENAI_SEARCH_TOOL)] if prompt.hosted_search else []
        return {name: value for name, value in (("tools", tools), ("instructions", prompt.system)) if value}, []

    def build_reply_items(self, reply: AssistantMessage, ids: Mapping[str, str]) -> list[Json]:
        items: list[Json] = []
        is_native = self.is_native_reply(reply)
        has_reasoning = False  # an item's id refers to the preceding reasoning, so it is omitted without that
        for part in reply.parts:
            native = part.native if is_native and part.native else {}
            id_fields = {"id": native["item"]} if has_reasoning and "item" in native else {}
            if isinstance(part, Thinking):
                if reply.model == self.spec and (native.get("encrypted_content") or native.get("content")):
                    items.append(native)
                    has_reasoning = True
            elif isinstance(part, Text):
                output = [{"type": "output_text", "text": part.text, "annotations": []}]
                content_fields = (
                    {"status": "completed", "content": output, **id_fields} if id_fields else {"content": part.text}
                )
                phase = {"phase": native["phase"]} if "phase" in native else {}
                items.append({"type": "message", "role": "assistant", **content_fields, **phase})
            else:
                call = {
                    "call_id": ids[part.id],
                    "name": sanitize_tool_name(part.name),
                    "arguments": encode_json(part.arguments).decode(),
                }
                items.append({"type": "function_call", **call, **id_fields})
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return items

    def build_input_items(self, round_: WireRound, ids: Mapping[str, str], add_cache_marker: bool) -> list[Json]:
        outputs = [
            {
                "type": "function_call_output",
                "call_id": ids[r.call_id],
                "output": _build_content(r.model_text, r.images),
            }
            for r in round_.results
        ]
        return outputs + [{"role": "user", "content": _build_content(m.model_text, m.images)} for m in round_.inputs]


def _build_content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    if not images:
        return text
    image_blocks = [{"type": "input_image", "image_url": build_data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *image_blocks] if text.strip() else image_blocks
