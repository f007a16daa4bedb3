"""The engine's pending requests to the script that drives it."""

import asyncio
import uuid
from collections.abc import Callable

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event
from harness_tui.core.models.messages import Json
from harness_tui.core.scripting.events import ClientRequestCancelled, ClientRequestOpened

_CLOSED_MESSAGE = "The script has closed its input, so it cannot answer."


class ClientChannel:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._pending_responses: dict[str, asyncio.Future[Json | str]] = {}  # a string is an error message
        self._is_closed = False

    async def send_request(self, request: Json) -> Json:
        """Return the script's response to `request`. Raises `HarnessError` if it fails or cannot answer."""
        if self._is_closed:
            raise HarnessError(_CLOSED_MESSAGE, "unavailable")
        request_id = str(uuid.uuid4())
        future: asyncio.Future[Json | str] = asyncio.get_running_loop().create_future()
        self._pending_responses[request_id] = future
        self._emit(ClientRequestOpened(request_id, request))
        try:
            response = await future
        finally:
            if self._pending_responses.pop(request_id, None):
                self._emit(ClientRequestCancelled(request_id))
        if isinstance(response, str):
            raise HarnessError(response, "unavailable")
        return response

    def resolve_request(self, request_id: str, response: Json | str) -> None:
        """Complete a request with `response`, or fail it with that message. An unknown `request_id` is ignored."""
        if (future := self._pending_responses.pop(request_id, None)) and not future.done():
            future.set_result(response)

    def close(self) -> None:
        """Fail every pending and later request."""
        self._is_closed = True
        for request_id in list(self._pending_responses):
            self.resolve_request(request_id, _CLOSED_MESSAGE)
