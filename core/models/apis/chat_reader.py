"""Parses a Chat Completions stream, including the variations of compatible servers."""

import json
from typing import Any

from harness_tui.core.models.apis.reader import (
    PartBuffer,
    ReplyStreamReader,
    StopReason,
    TokenCounts,
    get_reported_cost,
    parse_token_count,
)
from harness_tui.core.models.errors import ApiErrorResponse, RetryableError
from harness_tui.core.models.exchange import StreamListener
from harness_tui.core.models.messages import Json

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
THINK_OPEN_TAG, THINK_CLOSE_TAG = "<think>", "</think>"
_STOP_REASONS: dict[str, StopReason] = {
    "length": "truncated",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "full",
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation", "prohibited_content"), "refused"),
}
_FAILURE_REASONS = ("error", "network_error", "insufficient_system_resource", "abort")


class ChatReader(ReplyStreamReader):
    def __init__(self, listener: StreamListener) -> None:
        super().__init__(listener)
        self._thinking = PartBuffer("thinking")
        self._text = self.start_part("text")
        self._calls_by_index: dict[Any, PartBuffer] = {}
        self._calls_by_id: dict[str, PartBuffer] = {}
        self._buffered_text = ""  # content that may be the start of a tag
        self._expected_tag = THINK_OPEN_TAG  # the next tag to search for
        self._refused = False

    def feed(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            self._record_usage(usage)
        if event.get("error") or choice.get("error"):
            raise ApiErrorResponse(event if event.get("error") else choice)
        if delta := choice.get("delta") or choice.get("message"):
            self._handle_delta(delta)
        if reason := str(choice.get("finish_reason") or "").lower():
            reason_parts = reason.split(": ")  # Gemini adds its own after a colon
            native_reason = str(choice.get("native_finish_reason") or reason_parts[-1]).lower()
            if native_reason == "malformed_function_call":
                raise ApiErrorResponse(native_reason)
            if reason_parts[-1] in _FAILURE_REASONS:
                raise RetryableError("failed", native_reason)
            if self.stop_reason in (None, "done"):
                self._finish_reply("refused" if self._refused else _STOP_REASONS.get(reason_parts[0], "done"))
                self.detail = reason if _STOP_REASONS.get(reason_parts[0]) == "refused" else ""

    def close(self) -> None:
        """Finish the reply, even without a finish reason, which vLLM sometimes omits."""
        if self.stop_reason or self._buffered_text or any(draft.chunks or draft.name for draft in self.part_buffers):
            self._finish_reply(self.stop_reason or "done")
        super().close()

    def _finish_reply(self, stop: StopReason) -> None:
        buffered_text, tag, self._buffered_text, self._expected_tag = self._buffered_text, self._expected_tag, "", ""
        self.append_chunk(self._thinking if tag == THINK_CLOSE_TAG else self._text, buffered_text)
        self.stop_reason = stop

    def _record_usage(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {}
        read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        prompt, output = (
            parse_token_count(usage.get("prompt_tokens")),
            parse_token_count(usage.get("completion_tokens")),
        )
        if prompt:  # Gemini and xAI count thinking only in the total
            output = max(output, parse_token_count(usage.get("total_tokens")) - prompt)
        self.tokens = TokenCounts.from_prompt_total(prompt, output, read, details.get("cache_write_tokens"))
        self.tokens.cost = get_reported_cost(usage)

    def _handle_delta(self, delta: Json) -> None:
        for field in REASONING_FIELDS:
            chunk = delta.get(field)
            if (
                chunk
                and isinstance(chunk, str)
                and self._get_thinking_part().native.setdefault("field", field) == field
            ):
                self.append_chunk(self._thinking, chunk)
        for detail in delta.get("reasoning_details") or ():
            self._merge_reasoning_detail(detail)
        if content := delta.get("content"):
            self._handle_content(content)
        if refusal := delta.get("refusal"):
            self._refused = True
            self.append_chunk(self._text, refusal)
        for fragment in delta.get("tool_calls") or ():
            self._handle_call_fragment(fragment)
        if function := delta.get("function_call"):
            self._handle_call_fragment({"function": function})

    def _get_thinking_part(self) -> PartBuffer:
        if self.part_buffers[0] is not self._thinking:
            self.part_buffers.insert(0, self._thinking)
        return self._thinking

    def _merge_reasoning_detail(self, detail: Json) -> None:
        """Merge `detail` into its block. OpenRouter streams blocks in fragments, and requires them back complete."""
        details = self._get_thinking_part().native.setdefault("details", [])
        last = details[-1] if details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not same or detail.get("type") == "reasoning.encrypted":
            details.append(dict(detail))
            return
        for name, value in detail.items():
            if value:
                last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value

    def _handle_content(self, content: Any) -> None:
        if isinstance(content, list):
            for part in content:
                self.append_chunk(self._text, part.get("text"))
                for thinking in part.get("thinking") or ():
                    self.append_chunk(self._get_thinking_part(), thinking.get("text"))
        elif self._expected_tag:
            self._split_inline_thinking(self._buffered_text + content)
        else:
            self.append_chunk(self._text, content)

    def _split_inline_thinking(self, text: str) -> None:
        """A server with no reasoning parser leaves the thinking at the start of the content, in tags."""
        self._buffered_text = ""
        if self._expected_tag == THINK_OPEN_TAG:
            start = text.lstrip()
            if not start.startswith(THINK_OPEN_TAG):
                if THINK_OPEN_TAG.startswith(start):
                    self._buffered_text = text
                else:
                    self._expected_tag = ""
                    self.append_chunk(self._text, text)
                return
            self._get_thinking_part().native.setdefault("field", "content")
            self._expected_tag, text = THINK_CLOSE_TAG, start.removeprefix(THINK_OPEN_TAG)
        thinking, closed, rest = text.partition(THINK_CLOSE_TAG)
        if closed:
            self._expected_tag = ""
        elif (tag_index := thinking.rfind("<")) >= 0 and THINK_CLOSE_TAG.startswith(thinking[tag_index:]):
            thinking, self._buffered_text = thinking[:tag_index], thinking[tag_index:]
        self.append_chunk(self._thinking, thinking)
        self.append_chunk(self._text, rest.lstrip())

    def _handle_call_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        id_, index, name = fragment.get("id"), fragment.get("index"), function.get("name")
        arguments = function.get("arguments")
        arguments = arguments if isinstance(arguments, str | None) else json.dumps(arguments)
        if index is None:
            draft = (
                self._calls_by_id.get(id_)
                if id_
                else self.part_buffers[-1]
                if self.part_buffers[-1].kind == "call"
                else None
            )
        else:
            draft = self._calls_by_index.get(index)
            draft = self._calls_by_id.get(id_) if draft and id_ and draft.id not in ("", id_) else draft
        if draft is None and not (id_ or name or arguments):
            draft = self.part_buffers[-1]  # Gemini's signature, in a fragment of its own
        elif draft is None or (name and not id_ and arguments != "" and _has_complete_arguments(draft)):
            draft = self.start_part("call")
        if draft.kind != "call":
            return
        draft.id, draft.name = draft.id or str(id_ or ""), draft.name or str(name or "")
        self._calls_by_index[index] = self._calls_by_id[draft.id] = draft
        if extra := fragment.get("extra_content"):
            draft.native["extra_content"] = extra
        self.append_chunk(draft, arguments)


def _has_complete_arguments(draft: PartBuffer) -> bool:
    """Without an id or index, a name starts a new call only if the arguments of `draft` are complete."""
    try:
        return bool(draft.chunks) and draft.chunks[-1].rstrip().endswith("}") and json.loads(draft.text) is not None
    except ValueError:
        return False
