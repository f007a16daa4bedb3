"""An agent's append-only history, and the prompt derived from it. Only a new epoch changes a prompt's prefix."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from harness_tui.core.agent import conversation_store
from harness_tui.core.events import Entry, EntryAppended, EpochStarted, Event, HistoryReplaced, Notice
from harness_tui.core.models.exchange import Prompt, ToolSpec
from harness_tui.core.models.messages import (
    AssistantMessage,
    Message,
    Record,
    Thinking,
    ToolCall,
    UserMessage,
    encode_json,
    try_decode,
)
from harness_tui.core.store.database import Store

_ENTRY_DECODER = msgspec.json.Decoder(Entry)
_CORRUPT_ENTRY_NOTICE = Notice("A message here is corrupt on disk, and is omitted.", "warning")


class Preamble(Record, frozen=True):
    """The system prompt and tools. They are stored, so that a restart or an upgrade keeps the prompt cache valid."""

    model: str
    small_context: bool = msgspec.field(name="lean")
    system: str
    tools: tuple[ToolSpec, ...]
    context: dict[str, str] = msgspec.field(name="facts")  # the context texts that `system` contains, by topic


class _Epoch(Record, frozen=True):
    preamble: Preamble
    head: tuple[Message, ...]


def read_entries(store: Store, agent_id: int, before: int | None = None, limit: int = -1) -> list[tuple[int, Entry]]:
    """Return the last `limit` entries with an id below `before`, oldest first."""
    return _decode_entries(conversation_store.list_entries_before(store, agent_id, before, limit))


def read_entries_after(store: Store, agent_id: int, after: int, limit: int = -1) -> list[tuple[int, Entry]]:
    """Return the first `limit` entries with an id above `after`."""
    return _decode_entries(conversation_store.list_entries_after(store, agent_id, after, limit))


def _decode_entries(rows: Iterable[tuple[int, bytes]]) -> list[tuple[int, Entry]]:
    return [(id_, try_decode(_ENTRY_DECODER.decode, body) or _CORRUPT_ENTRY_NOTICE) for id_, body in rows]


class Conversation:
    def __init__(self, store: Store, agent_id: int, name: str, cache_key: str, emit: Callable[[Event], None]) -> None:
        self._store = store
        self._agent_id = agent_id
        self._agent_name = name
        self._cache_key = cache_key
        self._emit = emit
        self.preamble: Preamble | None = None
        self.prompt = Prompt("", (), [], cache_key)
        self.last_sent_context: dict[str, str] = {}  # the last text sent for each context topic
        self.epoch = 0  # incremented by every change to the prompt other than an append
        self._load_prompt()

    @property
    def messages(self) -> list[Message]:
        return self.prompt.messages

    def append(self, entry: Entry) -> int:
        body = encode_json(entry)
        id_ = conversation_store.insert_entry(self._store, self._agent_id, body)
        stored: Entry = _ENTRY_DECODER.decode(body)  # identical to what a restart would load
        if not isinstance(stored, Notice):
            self._store.call_after_commit(lambda: self._append_messages([stored]))
        self._emit(EntryAppended(self._agent_name, id_, stored))
        return id_

    def read_history(self, before: int | None = None, limit: int = -1) -> list[tuple[int, Entry]]:
        return read_entries(self._store, self._agent_id, before, limit)

    def list_pending_calls(self) -> list[ToolCall]:
        """Return the calls of the last reply that have no result."""
        answered = set()
        for message in reversed(self.messages):
            if isinstance(message, AssistantMessage):
                return [call for call in message.calls if call.id not in answered]
            if not isinstance(message, UserMessage):
                answered.add(message.call_id)
        return []

    def start_epoch(
        self,
        cause: str,
        messages: Iterable[Message] | None = None,
        preamble: Preamble | None = None,
        summary: bool = False,
    ) -> None:
        """Replace the prompt's `messages` or `preamble`. Thinking is bound to the old prefix, so it is removed."""
        preamble = preamble or self.preamble
        assert preamble, "the first epoch brings a preamble"
        head = tuple(filter(None, map(_strip_thinking, self.messages if messages is None else messages)))
        body = encode_json(_Epoch(preamble, head))
        conversation_store.insert_epoch(self._store, self._agent_id, cause, zlib.compress(body, 1))
        self._store.call_after_commit(self._load_prompt)
        self._emit(EpochStarted(self._agent_name, cause, summary))

    def list_epochs(self) -> list[tuple[float, str]]:
        """Return the start time and cause of each epoch but the first."""
        return conversation_store.list_epoch_starts(self._store, self._agent_id)[1:]

    def rewind(self, entry_id: int) -> int:
        """Hide `entry_id` and all later entries. Return the id to pass to `undo_rewind`."""
        with self._store.transaction():
            rewind_id = conversation_store.hide_history(self._store, self._agent_id, entry_id)
            self._notify_history_replaced()
        return rewind_id

    def undo_rewind(self, rewind_id: int) -> None:
        """Restore the entries that `rewind_id` hid, and hide those added since."""
        with self._store.transaction():
            if first_entry_id := conversation_store.find_first_hidden_entry(self._store, self._agent_id, rewind_id):
                self.rewind(first_entry_id)
                conversation_store.unhide_history(self._store, self._agent_id, rewind_id)

    def _notify_history_replaced(self) -> None:
        self._store.call_after_commit(self._load_prompt)
        self._emit(HistoryReplaced(self._agent_name))

    def _load_prompt(self) -> None:
        after, epoch = self._read_last_epoch()
        self.preamble = None
        self.prompt = Prompt("", (), [], self._cache_key)
        self.last_sent_context = {}
        self.epoch += 1
        if epoch:
            self.preamble = epoch.preamble
            self.last_sent_context = dict(epoch.preamble.context)
            self.prompt = Prompt(epoch.preamble.system, epoch.preamble.tools, [], self._cache_key)
            self._append_messages(epoch.head)
        entries = read_entries_after(self._store, self._agent_id, after)
        self._append_messages(entry for _, entry in entries if not isinstance(entry, Notice))

    def _read_last_epoch(self) -> tuple[int, _Epoch | None]:
        """Return the id of the entry before the last epoch, and that epoch. Corrupt epochs are skipped."""
        for after, body in conversation_store.iter_epochs(self._store, self._agent_id):
            if epoch := try_decode(lambda data: msgspec.json.decode(zlib.decompress(data), type=_Epoch), body):
                return after, epoch
        return 0, None

    def _append_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.messages.append(message)
            if isinstance(message, UserMessage) and message.topic:
                self.last_sent_context[message.topic] = message.text


def _strip_thinking(message: Message) -> Message | None:
    if not isinstance(message, AssistantMessage):
        return message
    parts = tuple(part for part in message.parts if not isinstance(part, Thinking))
    return replace(message, parts=parts) if parts else None
