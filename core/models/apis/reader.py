"""Stream parsing that all APIs share."""

import asyncio
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from harness_tui.core.models.apis.hosted_search import HostedSearchLog
from harness_tui.core.models.errors import RetryableError
from harness_tui.core.models.exchange import StreamListener
from harness_tui.core.models.messages import Json, Part, Text, Thinking, ToolCall

StopReason = Literal["done", "truncated", "paused", "refused", "full"]
PartKind = Literal["text", "thinking", "call"]

_VALID_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{9,40}(?<![_-]\d)(?<![_-]\d\d)")
"""Valid in every API, and not a counter that restarts with each reply."""


@dataclass
class PartBuffer:
    """The chunks received so far for one part of a reply. For a tool call, they are its arguments."""

    kind: PartKind
    id: str = ""
    name: str = ""
    native: Json = field(default_factory=dict)
    chunks: list[str] = field(default_factory=list)
    char_count: int = 0

    @property
    def text(self) -> str:
        """The joined chunks. A server may split a surrogate pair across two of them."""
        return "".join(self.chunks).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass
class TokenCounts:
    input: int = 0  # uncached
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # if the server names it

    @classmethod
    def from_prompt_total(cls, prompt: Any, output: Any, cache_read: Any, cache_write: Any) -> "TokenCounts":
        return cls(
            max(0, parse_token_count(prompt) - parse_token_count(cache_read) - parse_token_count(cache_write)),
            parse_token_count(output),
            parse_token_count(cache_read),
            parse_token_count(cache_write),
        )


def parse_token_count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def get_reported_cost(usage: Json) -> float | None:
    """Return the US dollars that a gateway reports in `usage`, or None if it reports no total.

    With the user's own provider key (`is_byok`), OpenRouter's `cost` is only its fee, and the provider bills the rest.
    """
    amounts = [usage.get("cost") or 0]
    if usage.get("is_byok"):
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    if all(isinstance(amount, int | float) and 0 <= amount < 1e6 for amount in amounts):
        return float(sum(amounts)) or None
    return None


class ReplyStreamReader(ABC):
    def __init__(self, listener: StreamListener) -> None:
        self.listener = listener
        self.part_buffers: list[PartBuffer] = []
        self.tokens: TokenCounts | None = None
        self.stop_reason: StopReason | None = None  # set only once the server has marked the reply as complete
        self.detail = ""
        self.search_log = HostedSearchLog()
        self.trailing_thinking = ""  # set by `build_parts`
        self.ended = False  # no more events are expected

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    def close(self) -> None:
        """The server sent `[DONE]`."""
        self.ended = True

    def start_part(self, kind: PartKind, id_: Any = "", name: Any = "") -> PartBuffer:
        draft = PartBuffer(kind, str(id_ or ""), str(name or ""))
        self.part_buffers.append(draft)
        return draft

    def append_chunk(self, draft: PartBuffer, chunk: str | None) -> None:
        if not chunk:
            return
        if not isinstance(chunk, str):
            raise TypeError("a delta that is not text")
        draft.chunks.append(chunk)
        draft.char_count += len(chunk)
        if draft.kind == "text":
            self.listener.on_text(chunk)
        elif draft.kind == "thinking":
            self.listener.on_thinking(chunk)
        else:
            self.listener.on_tool_call(draft.name, draft.char_count)

    @property
    def received_chars(self) -> int:
        return sum(draft.char_count for draft in self.part_buffers)

    @asynccontextmanager
    async def enforce_progress_timeout(self, timeout_seconds: float) -> AsyncIterator[None]:
        """End a stream that has sent only keep-alives for `timeout_seconds`, which the read timeout cannot detect."""

        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check_progress(previous_chars: int) -> None:
            nonlocal timer
            if self.received_chars == previous_chars:
                limit.reschedule(0)
            else:
                timer = loop.call_later(timeout_seconds, check_progress, self.received_chars)

        timer = loop.call_later(timeout_seconds, check_progress, 0)
        try:
            async with asyncio.timeout(None) as limit:
                yield
        except TimeoutError:
            raise RetryableError("stalled", f"but for keep-alives, for {timeout_seconds:g} s") from None
        finally:
            timer.cancel()

    def estimate_usage(self, uncached_tokens: int, cached_tokens: int) -> None:
        """Estimate the usage of an interrupted reply, which is billed although its counts never arrive."""
        if self.stop_reason is None and (written := self.received_chars):
            self.tokens = self.tokens or TokenCounts(input=max(0, uncached_tokens), cache_read=cached_tokens)
            self.tokens.output = max(self.tokens.output, written // 4)

    def build_parts(self, used_ids: Container[str]) -> tuple[Part, ...]:
        """Return the parts of the reply that can be stored. `used_ids` are the conversation's call ids."""
        if self.stop_reason is None:
            raise RetryableError("dropped")
        parts: list[Part] = []
        new_ids: set[str] = set()
        for draft in self.part_buffers:
            text = draft.text
            if draft.kind == "thinking":
                parts.append(Thinking(text, draft.native or None))
            elif draft.kind == "text" and text.strip():
                parts.append(Text(text, draft.native or None))
            elif draft.kind == "call" and self.stop_reason == "done":
                parts.append(_build_tool_call(draft, text, draft.id in used_ids, draft.id in new_ids))
                new_ids.add(draft.id)
            elif draft.kind == "call" and self.stop_reason == "truncated":
                self.detail = draft.name
        while parts and isinstance(last := parts[-1], Thinking):
            self.trailing_thinking = last.text + self.trailing_thinking
            parts.pop()  # every API requires content after thinking, and this block may be incomplete
        return tuple(parts)


def _build_tool_call(draft: PartBuffer, text: str, is_id_used: bool, is_duplicate: bool) -> ToolCall:
    id_, native, parse_error = draft.id, draft.native, ""
    if is_id_used or is_duplicate or not _VALID_CALL_ID.fullmatch(id_):
        id_ = f"call_{secrets.token_hex(10)}"
        native = native | {"id": draft.id} if draft.id and not is_duplicate else native
    try:
        arguments = msgspec.json.decode(text.strip() or "{}", type=Json | None) or {}
    except (msgspec.DecodeError, RecursionError) as error:
        arguments, parse_error = {}, f"The arguments are not one valid JSON object ({error})."
    return ToolCall(id_, draft.name or "unnamed", arguments, parse_error, native or None)
