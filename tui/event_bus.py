"""Carries the engine's events to widgets: one Textual message for each batch, delivered in order."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from textual.dom import DOMNode
from textual.message import Message
from textual.message_pump import MessagePump

from harness_tui.core.events import Event

E = TypeVar("E", bound=Event)


class EngineEventsReceived(Message):
    def __init__(self, events: tuple[Event, ...]) -> None:
        super().__init__()
        self.events = events
        self.delivered = False


class EventBus:
    """A batch is delivered when `target` handles its message, or earlier if an API call returns first."""

    def __init__(self, target: MessagePump) -> None:
        self._target = target
        self._pending: deque[EngineEventsReceived] = deque()
        self._subscriptions: list[tuple[DOMNode | None, type[Event], Callable[[Any], object]]] = []

    def subscribe(self, owner: DOMNode | None, event_type: type[E], handler: Callable[[E], object]) -> None:
        """Call `handler` for `event_type` and its subclasses, until `owner` is removed from the DOM."""
        self._subscriptions = [*self._subscriptions, (owner, event_type, handler)]

    def post_events(self, events: tuple[Event, ...]) -> None:
        """Queue a batch for delivery. Thread-safe."""
        message = EngineEventsReceived(events)
        self._pending.append(message)
        self._target.post_message(message)

    def deliver_message(self, message: EngineEventsReceived) -> None:
        """Deliver the batch of `message` and all earlier ones, unless that is done already."""
        while not message.delivered:
            self._deliver_oldest()

    def deliver_pending(self) -> None:
        for _ in range(len(self._pending)):
            self._deliver_oldest()

    def _deliver_oldest(self) -> None:
        message = self._pending.popleft()
        message.delivered = True
        self._subscriptions = [each for each in self._subscriptions if each[0] is None or each[0].is_attached]
        for event in message.events:
            for _, event_type, handler in self._subscriptions:
                if isinstance(event, event_type):
                    handler(event)
