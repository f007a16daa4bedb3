"""Anthropic Messages."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, ClassVar

from harness_tui.core.models.apis.base import MISSING_REASONING, ModelApi, RequestOptions, sanitize_tool_name
from harness_tui.core.models.apis.hosted_search import ANTHROPIC_SEARCH_TOOL
from harness_tui.core.models.apis.reader import (
    PartBuffer,
    ReplyStreamReader,
    StopReason,
    TokenCounts,
    get_reported_cost,
    parse_token_count,
)
from harness_tui.core.models.apis.wire_history import WireRound
from harness_tui.core.models.errors import ApiErrorResponse, RetryableError
from harness_tui.core.models.exchange import Prompt, StreamListener
from harness_tui.core.models.messages import AssistantMessage, Image, Json, Text, Thinking

_CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
_THINKING_BUDGET_TOKENS = {"low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 31999}
_STOP_REASONS: dict[str, StopReason] = {
    "max_tokens": "truncated",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "full",
}
_USAGE_FIELDS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}


class MessagesReader(ReplyStreamReader):
    def __init__(self, listener: StreamListener) -> None:
        super().__init__(listener)
        self._open_blocks: dict[int, PartBuffer] = {}
        self._initial_arguments: dict[int, Any] = {}  # arguments that came whole, as some gateways send them
        self._stop_reason = ""

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._handle_delta(self._open_blocks.get(event["index"]), event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_stop":
                draft, initial_arguments = (
                    self._open_blocks.pop(event["index"], None),
                    self._initial_arguments.pop(event["index"], None),
                )
                if draft and initial_arguments and not draft.chunks:
                    self.append_chunk(draft, json.dumps(initial_arguments))
            case "message_start":
                self._record_usage(event["message"].get("usage"))
            case "message_delta":
                self._record_usage(event.get("usage"))
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self.detail = str((event["delta"].get("stop_details") or {}).get("category") or "")
            case "message_stop":
                self._finish_reply()
            case _ if event.get("error"):
                raise ApiErrorResponse(event)

    def _start_block(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text":
                self._open_blocks[index] = self.start_part("text")
                self.append_chunk(self._open_blocks[index], block.get("text"))
            case "thinking":
                draft = self._open_blocks[index] = self.start_part("thinking")
                draft.native = {"signature": block.get("signature") or ""}
                self.append_chunk(draft, block.get("thinking"))
            case "redacted_thinking":
                self.start_part("thinking").native = block
            case "web_search_tool_result":
                self.search_log.record_anthropic_result(block)
            case "tool_use":
                self._open_blocks[index] = self.start_part("call", block.get("id"), block.get("name"))
                self._initial_arguments[index] = block.get("input")

    def _handle_delta(self, draft: PartBuffer | None, delta: Json) -> None:
        if draft is None:
            return
        if citation := delta.get("citation"):
            self.search_log.record_citation(citation)
        if signature := delta.get("signature"):
            draft.native["signature"] += signature
        self.append_chunk(draft, delta.get("text") or delta.get("thinking") or delta.get("partial_json"))

    def _record_usage(self, usage: Json | None) -> None:
        """Record `usage`. Its counts are cumulative, and an omitted count keeps its value."""
        for wire_field, attribute in _USAGE_FIELDS.items():
            if tokens := parse_token_count((usage or {}).get(wire_field)):
                self.tokens = self.tokens or TokenCounts()
                setattr(self.tokens, attribute, tokens)
        if usage and self.tokens:
            self.tokens.cost = get_reported_cost(usage) or self.tokens.cost

    def _finish_reply(self) -> None:
        if self._stop_reason in ("schema_enforcement_failed", "server_timeout"):
            raise RetryableError("failed", self._stop_reason)
        if self._open_blocks and not self._stop_reason:
            raise RetryableError("dropped")
        self.stop_reason = _STOP_REASONS.get(self._stop_reason, "done")
        self.ended = True


class AnthropicMessagesApi(ModelApi):
    name = "anthropic"
    path = "/messages"
    reader_class = MessagesReader
    history_field = "messages"
    optional_features: ClassVar[Mapping[str, str]] = {
        "a reply without reasoning": MISSING_REASONING,
        "images in tool results": r"only text tool_result",
        "eager_input_streaming": r"eager_input_streaming",
        "cache_control": r"cache_control|prompt caching",
        "display": r"thinking\.(adaptive\.)?display",
        "output_config": r"output_config|effort",
        "thinking": r"adaptive|thinking\.type|budget_tokens|expected .thinking|thinking.{0,20}not supported",
    }

    def build_fields(self, prompt: Prompt, options: RequestOptions) -> Json:
        fields: Json = {"max_tokens": options.max_output_tokens}
        version, effort = self.family.version, options.effort
        if self.family.vendor != "anthropic":
            return fields
        if self.family.supports_reasoning:
            effort = "low" if options.is_side_request or effort in ("none", "minimal") else effort or "high"
            fields["output_config"] = {"effort": "high" if effort == "xhigh" and version < (4, 7) else effort}
            display_thinking = version >= (4, 7) and "display" not in self.rejected_features
            fields["thinking"] = {"type": "adaptive"} | ({"display": "summarized"} if display_thinking else {})
        elif (
            not options.is_side_request
            and (budget := min(_THINKING_BUDGET_TOKENS.get(effort, 0), options.max_output_tokens // 2)) >= 1024
            and not self._continues_foreign_turn(prompt)
        ):
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return fields

    def _continues_foreign_turn(self, prompt: Prompt) -> bool:
        """Return whether another model made a call of the open tool loop, which then lacks its required thinking."""
        replies = (message for message in reversed(prompt.messages) if isinstance(message, AssistantMessage))
        return any(reply.model not in ("", self.spec) for reply in takewhile(lambda reply: reply.calls, replies))

    def build_preamble(self, prompt: Prompt) -> tuple[Json, list[Json]]:
        # Without this, a large tool call streams no progress. Gateways often reject the field.
        eager = self.provider.vendor and "eager_input_streaming" not in self.rejected_features
        extra = {"eager_input_streaming": True} if eager else {}
        tools = [
            {"name": t.name, "description": t.description, "input_schema": t.schema, **extra}
            for t in self.build_tool_specs(prompt)
        ]
        tools += [dict(ANTHROPIC_SEARCH_TOOL)] if prompt.hosted_search else []
        system = _build_text_blocks(prompt.system)
        self._add_cache_marker(system or tools)
        return {name: value for name, value in (("tools", tools), ("system", system)) if value}, []

    def build_reply_items(self, reply: AssistantMessage, ids: Mapping[str, str]) -> list[Json]:
        blocks: list[Json] = []
        for part in reply.parts:
            if isinstance(part, Text):
                blocks += _build_text_blocks(part.text)
            elif isinstance(part, Thinking):
                blocks += self._build_thinking_blocks(part) if self.is_native_reply(reply) else []
            else:
                name = sanitize_tool_name(part.name)
                blocks.append({"type": "tool_use", "id": ids[part.id], "name": name, "input": part.arguments})
        if blocks and "a reply without reasoning" in self.rejected_features and "thinking" not in blocks[0]["type"]:
            blocks.insert(0, {"type": "thinking", "thinking": " ", "signature": ""})
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def _build_thinking_blocks(self, part: Thinking) -> list[Json]:
        native = part.native or {}
        if "type" in native:
            return [native]
        signed = native.get("signature") or (native and self.family.vendor != "anthropic")
        return [{"type": "thinking", "thinking": part.text, **native}] if signed else []

    def build_input_items(self, round_: WireRound, ids: Mapping[str, str], add_cache_marker: bool) -> list[Json]:
        blocks: list[Json] = []
        moved_images: list[Json] = []
        for result in round_.results:
            images = [*map(_build_image_block, result.images)]
            # A failed result accepts only text.
            if images and (result.is_error or "images in tool results" in self.rejected_features):
                moved_images += [*_build_text_blocks(f"From the {result.name} call {ids[result.call_id]}:"), *images]
                images = []
            content = [*_build_text_blocks(result.text), *images] if images else result.text
            failed = {"is_error": True} if result.is_error else {}
            blocks.append({"type": "tool_result", "tool_use_id": ids[result.call_id], "content": content, **failed})
        blocks += moved_images
        for message in round_.inputs:
            blocks += [*map(_build_image_block, message.images), *_build_text_blocks(message.model_text)]
        if add_cache_marker:
            self._add_cache_marker(blocks)
        return [{"role": "user", "content": blocks}] if blocks else []

    def _add_cache_marker(self, blocks: list[Json]) -> None:
        if blocks and "cache_control" not in self.rejected_features:
            blocks[-1] |= _CACHE_MARKER


def _build_text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _build_image_block(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
