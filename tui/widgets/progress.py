"""Progress of slow operations, shown in the status line or in the border of the dialog that started them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from textual.screen import Screen

from harness_tui.tui.base_app import BaseApp, DialogScreen
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, format_duration

DISPLAY_DELAY_SECONDS = 0.5
_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_INTERVAL_SECONDS = 0.25


def get_spinner_frame() -> str:
    return _SPINNER_FRAMES[int(time.time() / _FRAME_INTERVAL_SECONDS) % len(_SPINNER_FRAMES)]


@dataclass(eq=False)
class _Operation:
    label: str
    cancellable: bool
    task: asyncio.Task[Any] | None
    screen: Screen[Any]
    started_at: float


class ProgressIndicators:
    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self._operations: list[_Operation] = []
        self._screen_changed_at = 0.0  # time spent in a dialog does not count as waiting
        self._timer: asyncio.TimerHandle | None = None
        self.line: Line = []  # the indicator for the active screen

    @contextmanager
    def track_operation(self, label: str, cancellable: bool = False) -> Iterator[None]:
        """Show `label` once the block has run for `DISPLAY_DELAY_SECONDS`.

        With `cancellable`, Esc cancels the current task. Of nested operations, the innermost is shown.
        """
        operation = _Operation(label, cancellable, asyncio.current_task(), self._app.screen, time.monotonic())
        self._operations.append(operation)
        self._update_line()
        try:
            yield
        finally:
            self._operations.remove(operation)
            self._app.run_callback_safely(self._update_line)

    def cancel_current(self) -> bool:
        """Cancel the displayed operation if it is cancellable, and return whether it was cancelled."""
        operation = self._get_current_operation()
        return bool(self.line and operation and operation.cancellable and operation.task and operation.task.cancel())

    def handle_screen_change(self) -> None:
        self._screen_changed_at = time.monotonic()
        self._update_line()

    def _get_current_operation(self) -> _Operation | None:
        """Return the latest operation of the active screen, or of a dialog that has closed."""
        *background_screens, _ = self._app.screen_stack
        innermost = {operation.task: operation for operation in self._operations}
        return next(
            (operation for operation in reversed(innermost.values()) if operation.screen not in background_screens),
            None,
        )

    def _update_line(self) -> None:
        app, operation, previous_line = self._app, self._get_current_operation(), self.line
        if self._timer:
            self._timer.cancel()
        self._timer = call_later(app, _FRAME_INTERVAL_SECONDS, self._update_line) if operation else None
        self.line = []
        if (
            operation
            and (seconds := time.monotonic() - max(operation.started_at, self._screen_changed_at))
            >= DISPLAY_DELAY_SECONDS
        ):
            cancel_hint = (
                f" ({app.commands.get_shortcut_label('interrupt')} stops it)"
                if operation.cancellable and app.is_main_screen_active
                else ""
            )
            self.line = [
                (f"{get_spinner_frame()} ", "accent"),
                (operation.label, ""),
                (f" {format_duration(seconds)}{cancel_hint}", "muted"),
            ]
        if self.line != previous_line:
            app.status_line.repaint()
            if isinstance(app.screen, DialogScreen):
                app.screen.repaint()
