"""Events for the front end that connects the engine to a script."""

from harness_tui.core.events import Event
from harness_tui.core.models.messages import Json


class ClientRequestOpened(Event, frozen=True):
    """`request` is the body of a control request in Claude Code's protocol. The front end supplies the response."""

    id: str
    request: Json


class ClientRequestCancelled(Event, frozen=True):
    id: str
