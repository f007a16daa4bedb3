"""A conversation encoded for one API. It is append-only, so all but the last rounds are cached as bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.models.messages import (
    AssistantMessage,
    Json,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
    encode_json,
)

_BYTES_PER_TOKEN = 3.2  # errs toward more tokens
_IMAGE_TOKENS = 1600
IMAGE_OMITTED_NOTE = "[An image was left out here: the model's server does not take it.]"
_MISSING_RESULT_TEXT = "No result was recorded for this call."
_MISSING_START_TEXT = "(The conversation's start is not shown.)"


class WireRound(Struct, frozen=True):
    """A reply and the messages before the next reply. Every call has exactly one result."""

    reply: AssistantMessage | None
    results: list[ToolResult]
    inputs: list[UserMessage]


class RoundEncoder(Protocol):
    """The part of a `ModelApi` that encodes rounds."""

    revision: int

    def get_wire_call_id(self, call: ToolCall, reply: AssistantMessage, used_ids: Set[str]) -> str: ...

    def build_reply_items(self, reply: AssistantMessage, ids: Mapping[str, str]) -> list[Json]: ...

    def build_input_items(self, round_: WireRound, ids: Mapping[str, str], add_cache_marker: bool) -> list[Json]: ...


class WireHistory:
    def __init__(self, api: RoundEncoder, omit_images_before: int = 0) -> None:
        self._api = api
        self.omit_images_before = omit_images_before  # images of messages before this index are omitted
        self.revision = api.revision
        self.call_ids: dict[str, str] = {}  # each call's id on the wire
        self._used_call_ids: set[str] = set()
        self._encoded_rounds: list[bytes] = []
        self._encoded_message_count = self._encoded_tokens = 0
        self.estimated_tokens = 0  # the estimated size of the last request
        self.last_token_counts = (0, 0)  # estimated and reported tokens of the last answered request
        self.has_images = False  # whether the last request contained images

    def encode_messages(self, messages: Sequence[Message], add_cache_marker: bool) -> list[bytes]:
        """Return the chunks of a JSON array's content. The last two rounds are re-encoded for their cache markers."""
        rounds = list(self._iter_rounds(messages))
        chunks: list[bytes] = []
        self.estimated_tokens = self._encoded_tokens
        for index, (end, round_) in enumerate(rounds):
            is_final = index < len(rounds) - 2
            data = encode_json(self._build_items(round_, add_cache_marker and not is_final))[1:-1]
            images = [i for r in round_.results for i in r.images] + [i for m in round_.inputs for i in m.images]
            self.has_images |= bool(images)
            self.estimated_tokens += int((len(data) - sum(len(image.data) for image in images)) / _BYTES_PER_TOKEN)
            self.estimated_tokens += _IMAGE_TOKENS * len(images)
            if data:
                (self._encoded_rounds if is_final else chunks).append(data)
            if is_final:
                self._encoded_message_count = end
                self._encoded_tokens = self.estimated_tokens
        return self._encoded_rounds + chunks

    def _build_items(self, round_: WireRound, add_cache_marker: bool) -> list[Json]:
        for call in round_.reply.calls if round_.reply else ():
            if call.id not in self.call_ids:
                assert round_.reply
                self.call_ids[call.id] = self._api.get_wire_call_id(call, round_.reply, self._used_call_ids)
                self._used_call_ids.add(self.call_ids[call.id])
        reply = self._api.build_reply_items(round_.reply, self.call_ids) if round_.reply else []
        return reply + self._api.build_input_items(round_, self.call_ids, add_cache_marker)

    def _iter_rounds(self, messages: Sequence[Message]) -> Iterator[tuple[int, WireRound]]:
        reply: AssistantMessage | None = None
        rest: list[UserMessage | ToolResult] = []
        for index in range(self._encoded_message_count, len(messages)):
            message = messages[index]
            if not isinstance(message, AssistantMessage):
                omit_images = message.images and index < self.omit_images_before
                rest.append(
                    replace(message, text=f"{message.text}\n{IMAGE_OMITTED_NOTE}", images=())
                    if omit_images
                    else message
                )
                continue
            if reply or rest or not (index or self._encoded_rounds):
                yield index, _build_round(reply, rest)
            reply, rest = message, []
        yield len(messages), _build_round(reply, rest)


def _build_round(reply: AssistantMessage | None, rest: list[UserMessage | ToolResult]) -> WireRound:
    """Order the results like their calls, since local servers' templates match them by index."""
    calls = reply.calls if reply else []
    pending_ids, inputs = {call.id for call in calls}, []
    results_by_id = {call.id: ToolResult(call.id, call.name, _MISSING_RESULT_TEXT, is_error=True) for call in calls}
    for message in rest:
        if isinstance(message, UserMessage):
            inputs += [message] if message.model_text.strip() or message.images else []
        elif message.call_id in pending_ids:
            pending_ids.remove(message.call_id)
            results_by_id[message.call_id] = message if message.text.strip() else replace(message, text="(no output)")
        else:
            text = f"An earlier {message.name} call gave:\n{message.text}"
            inputs.append(UserMessage(text, "note", images=message.images))
    results = list(results_by_id.values())
    if not (results or inputs) and (rest or not reply):
        inputs.append(UserMessage("(Nothing was said.)" if rest else _MISSING_START_TEXT, "note"))
    return WireRound(reply, results, inputs)
