"""`--include-partial-messages`: presents a reply of any model API as the stream events of Anthropic's."""

import json
import uuid
from collections.abc import Callable, Sequence
from typing import Literal

from harness_tui.core.api.headless import get_model_id
from harness_tui.core.events import AgentEvent, ModelChanged, PartialReplyDiscarded, Retrying, TextDelta, ThinkingDelta
from harness_tui.core.models.messages import Json

BlockType = Literal["text", "thinking"]


class PartialMessageStream:
    """The events of one agent's replies. `emit_block` receives each complete block and its index, before its end."""

    def __init__(self, emit_event: Callable[[Json], None], emit_block: Callable[[Json, int], None]) -> None:
        self._emit_event = emit_event
        self._emit_block = emit_block
        self.model_id = ""
        self.message_id = ""  # empty between replies
        self._closed_types: list[str] = []
        self._open_type: BlockType | None = None
        self._open_chunks: list[str] = []

    def handle_event(self, event: AgentEvent) -> None:
        match event:
            case TextDelta() | ThinkingDelta() if event.text:
                self.add_delta("text" if isinstance(event, TextDelta) else "thinking", event.text)
            case Retrying() | PartialReplyDiscarded():
                self.end_message()
            case ModelChanged():
                self.model_id = get_model_id(event.model)

    def add_delta(self, block_type: BlockType, text: str) -> None:
        if block_type != self._open_type:
            if self._open_type:
                self._close_block(_build_block(self._open_type, "".join(self._open_chunks)))
            self._open_block(_build_block(block_type, ""))
            self._open_type = block_type
        self._open_chunks.append(text)
        self._emit_delta({"type": f"{block_type}_delta", block_type: text})

    def finish_message(self, blocks: Sequence[Json], usage: Json) -> None:
        """End the reply, whose complete content is `blocks`. A block that had no deltas is sent as one delta."""
        remaining = _merge_adjacent_blocks(blocks)
        for block_type in self._closed_types:
            _pop_first_block(remaining, block_type)
        if self._open_type:
            streamed_block = _build_block(self._open_type, "".join(self._open_chunks))
            self._close_block(_pop_first_block(remaining, self._open_type) or streamed_block)
        for block in remaining:
            if (block_type := block["type"]) == "tool_use":
                self._open_block(block | {"input": {}})
                self._emit_delta({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            else:
                self.add_delta(block_type, block[block_type])
            self._close_block(block)
        stop_reason = "tool_use" if "tool_use" in self._closed_types else "end_turn"
        delta = {"stop_reason": stop_reason, "stop_sequence": None}
        self._emit_event({"type": "message_delta", "delta": delta, "usage": usage})
        self.end_message()

    def end_message(self) -> None:
        """End the current reply, if there is one. A reply that is retried ends without its remaining content."""
        if self._open_type:
            self._emit_event({"type": "content_block_stop", "index": len(self._closed_types)})
        if self.message_id:
            self._emit_event({"type": "message_stop"})
        self.message_id = ""
        self._closed_types = []
        self._open_type = None
        self._open_chunks = []

    def _open_block(self, empty_block: Json) -> None:
        if not self.message_id:
            self.message_id = f"msg_{uuid.uuid4().hex}"
            message = {"id": self.message_id, "type": "message", "role": "assistant", "model": self.model_id}
            pending = {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
            self._emit_event({"type": "message_start", "message": {**message, "content": [], **pending}})
        index = len(self._closed_types)
        self._emit_event({"type": "content_block_start", "index": index, "content_block": empty_block})

    def _emit_delta(self, delta: Json) -> None:
        self._emit_event({"type": "content_block_delta", "index": len(self._closed_types), "delta": delta})

    def _close_block(self, block: Json) -> None:
        index = len(self._closed_types)
        if block["type"] == "thinking":
            self._emit_delta({"type": "signature_delta", "signature": ""})
        self._emit_block(block, index)
        self._emit_event({"type": "content_block_stop", "index": index})
        self._closed_types.append(block["type"])
        self._open_type = None
        self._open_chunks = []


def _build_block(block_type: BlockType, text: str) -> Json:
    return {"type": block_type, block_type: text} | ({"signature": ""} if block_type == "thinking" else {})


def _merge_adjacent_blocks(blocks: Sequence[Json]) -> list[Json]:
    """Join neighbouring text or thinking blocks, since their deltas do not show where one ends."""
    merged: list[Json] = []
    for block in blocks:
        if (block_type := block["type"]) != "tool_use" and merged and merged[-1]["type"] == block_type:
            merged[-1] = merged[-1] | {block_type: merged[-1][block_type] + block[block_type]}
        else:
            merged.append(block)
    return merged


def _pop_first_block(blocks: list[Json], block_type: str) -> Json | None:
    index = next((index for index, block in enumerate(blocks) if block["type"] == block_type), None)
    return None if index is None else blocks.pop(index)
