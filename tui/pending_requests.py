"""The queue of pending user requests, and the rules for opening their dialogs automatically."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness_tui.core.events import RequestClosed, RequestOpened, SessionOpened, UserRequest
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.notifier import TerminalNotifier
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.terminal.keys import TYPING_IDLE_SECONDS

if TYPE_CHECKING:
    from harness_tui.tui.dialogs.request import RequestDialog

    RequestDialogClasses = dict[type[UserRequest], type[RequestDialog[Any]]]


class PendingRequests:
    def __init__(
        self, app: BaseApp, notifier: TerminalNotifier, get_dialog_classes: Callable[[], RequestDialogClasses]
    ) -> None:
        self._app = app
        self._notifier = notifier
        self._get_dialog_classes = get_dialog_classes
        self.requests_by_id: dict[int, RequestOpened] = {}
        self._open_dialog: RequestDialog[Any] | None = None
        self._deferred_ids: set[int] = set()
        self.last_input_time = 0.0  # of `time.monotonic`
        self._timer: asyncio.TimerHandle | None = None
        app.event_bus.subscribe(None, RequestOpened, self._on_request_opened)
        app.event_bus.subscribe(None, RequestClosed, lambda event: self._on_request_closed(event.id))
        app.event_bus.subscribe(None, SessionOpened, self._close_all_requests)

    def create_dialog(self, request_id: int) -> RequestDialog[Any]:
        opened = self.requests_by_id[request_id]
        return self._get_dialog_classes()[type(opened.request)](opened)

    def record_key_press(self) -> None:
        self.last_input_time = time.monotonic()
        self.open_next_if_idle()

    def answer_request(self, request_id: int, value: object) -> None:
        self._app.spawn_task(self._app.engine.sessions.answer_request(request_id, value))
        self._on_request_closed(request_id)

    def defer_requests(self, *request_ids: int) -> None:
        """Stop `request_ids`, by default all pending requests, from opening automatically."""
        self._deferred_ids.update(request_ids or self.requests_by_id)

    def open_next_if_idle(self) -> None:
        """Open the oldest request that is not deferred, once the user has stopped typing and the prompt is empty."""
        if self._timer:
            self._timer.cancel()
        next_id = next((request_id for request_id in self.requests_by_id if request_id not in self._deferred_ids), None)
        if next_id is None:
            return
        if (delay_seconds := self.last_input_time + TYPING_IDLE_SECONDS - time.monotonic()) > 0:
            self._timer = call_later(self._app, delay_seconds, self.open_next_if_idle)
        elif self._app.prompt.is_empty and self._app.is_main_screen_active:
            self.open_request(next_id, user_initiated=False)

    def open_request(self, request_id: int, user_initiated: bool = True) -> None:
        if request_id in self.requests_by_id:
            previous_dialog = self._open_dialog
            self._open_dialog = self.create_dialog(request_id)
            self._open_dialog.user_initiated = user_initiated
            self._app.push_screen(self._open_dialog)
            if previous_dialog:
                previous_dialog.close()  # only `_open_dialog` is closed when its request is answered

    def _on_request_opened(self, event: RequestOpened) -> None:
        if type(event.request) not in self._get_dialog_classes():
            self._app.show_notice(
                f"The app has no dialog for {type(event.request).__name__}, so it was declined.", "error"
            )
            self.answer_request(event.id, None)
            return
        is_new, self.requests_by_id[event.id] = event.id not in self.requests_by_id, event
        if self._open_dialog and self._open_dialog.request_id == event.id:
            self._open_dialog.requesters = event.requesters
            self._open_dialog.refresh_content()
        self._on_queue_changed()
        if is_new:
            self._notifier.notify_user(f"{event.requesters[0][0]} needs you")

    def _on_request_closed(self, request_id: int) -> None:
        self.requests_by_id.pop(request_id, None)
        self._deferred_ids.discard(request_id)
        if self._open_dialog and self._open_dialog.request_id == request_id:
            open_dialog = self._open_dialog
            self._open_dialog = None
            open_dialog.close()
        self._on_queue_changed()

    def _close_all_requests(self, event: SessionOpened) -> None:
        for request_id in list(self.requests_by_id):
            self._on_request_closed(request_id)

    def _on_queue_changed(self) -> None:
        self._app.status_line.repaint()
        self._notifier.update_title()
        self.open_next_if_idle()
