"""An agent's stored queue of incoming messages, delivered in order at its next round."""

from __future__ import annotations

from collections.abc import Callable

import msgspec
from msgspec import Struct

from harness_tui.core.agent import agent_store
from harness_tui.core.events import Event, InboxChanged
from harness_tui.core.models.messages import UserMessage, encode_json, try_decode
from harness_tui.core.store.database import Store


class InboxItem(Struct, frozen=True):
    id: int
    message: UserMessage
    triggers_turn: bool

    @property
    def is_passive(self) -> bool:
        """Whether it only informs: it starts no turn, and no hook or attachment applies to it."""
        return not self.triggers_turn and self.message.origin in ("mail", "note")


class Inbox:
    def __init__(self, store: Store, agent_id: int, name: str, emit: Callable[[Event], None]) -> None:
        self._store = store
        self._agent_id = agent_id
        self._agent_name = name
        self._emit = emit
        self._items: dict[int, InboxItem] = {}
        self._pending_messages: dict[int, UserMessage] = {}  # excludes notes
        for id_, body, triggers_turn in agent_store.list_inbox_rows(store, agent_id):
            if message := try_decode(msgspec.json.Decoder(UserMessage).decode, body):
                self._cache_item(InboxItem(id_, message, bool(triggers_turn)))

    @property
    def items(self) -> list[InboxItem]:
        """Oldest first. Commit callbacks can nest, so the cache may receive items in another order."""
        return [self._items[item_id] for item_id in sorted(self._items)]

    @property
    def has_turn_trigger(self) -> bool:
        return any(item.triggers_turn for item in self._items.values())

    @property
    def pending_messages(self) -> tuple[UserMessage, ...]:
        return tuple(self._pending_messages[item_id] for item_id in sorted(self._pending_messages))

    def put(self, message: UserMessage, triggers_turn: bool) -> None:
        item_id = agent_store.insert_inbox_row(self._store, self._agent_id, encode_json(message), triggers_turn)
        item = InboxItem(item_id, message, triggers_turn)
        self._store.call_after_commit(lambda: self._on_item_changed(item, present=True))

    def remove(self, item: InboxItem) -> bool:
        """Remove `item`. Return False if it was already delivered or withdrawn."""
        self._store.call_after_commit(lambda: self._on_item_changed(item, present=False))
        return agent_store.delete_inbox_row(self._store, item.id)

    def _cache_item(self, item: InboxItem) -> None:
        self._items[item.id] = item
        if item.message.origin != "note":
            self._pending_messages[item.id] = item.message

    def _on_item_changed(self, item: InboxItem, present: bool) -> None:
        if present:
            self._cache_item(item)
        else:
            self._items.pop(item.id, None)
            self._pending_messages.pop(item.id, None)
        if item.message.origin != "note":
            self._emit(InboxChanged(self._agent_name, self.pending_messages))
