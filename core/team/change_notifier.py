"""Coalesced notification of changes to the team's state, used instead of polling."""

import asyncio
from collections.abc import Callable

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError


class TeamChangeNotifier:
    """Calls `listeners` once for any number of `notify_changed` calls, on the next iteration of the event loop."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.listeners: list[Callable[[], object]] = []
        self._pending_callback: asyncio.Handle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def notify_changed(self) -> None:
        if self._pending_callback is None and not self._is_closed:
            self._pending_callback = asyncio.get_running_loop().call_soon(self._call_listeners)

    def notify_after(self, delay_seconds: float) -> None:
        """Notify after `delay_seconds`. Only the earliest deadline is kept, so a listener must renew its own."""
        loop = asyncio.get_running_loop()
        if self._timer and not loop.time() < self._timer.when() <= loop.time() + delay_seconds:
            self._timer.cancel()
            self._timer = None
        self._timer = self._timer or loop.call_later(delay_seconds, self.notify_changed)

    def flush(self) -> None:
        """Call the listeners synchronously until no notification is pending."""
        while self._pending_callback:
            self._pending_callback.cancel()
            self._call_listeners()

    def _call_listeners(self) -> None:
        self._pending_callback = None
        for listener in self.listeners:
            try:
                listener()
            except HarnessError as error:
                self._session.emit_alert(str(error), "error")
                self._cancel_pending_callback()  # the same operation would fail again immediately
                return

    def _cancel_pending_callback(self) -> None:
        if self._pending_callback:
            self._pending_callback.cancel()
            self._pending_callback = None

    async def close(self) -> None:
        self._is_closed = True
        self._cancel_pending_callback()
