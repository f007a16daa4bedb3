"""Timers for repainting. None runs while the app is idle."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from textual.dom import DOMNode

from harness_tui.core.api.runner import DELTA_BATCH_SECONDS
from harness_tui.tui.terminal.driver import OutputBackpressure

_OCCLUDED_REPAINT_SECONDS = 0.3  # behind a dialog, every change repaints the whole screen
_MAX_DRAW_TIME_FRACTION = 0.25


class SchedulingApp(Protocol):
    @property
    def backpressure(self) -> OutputBackpressure: ...
    @property
    def screen(self) -> DOMNode: ...
    def run_callback_safely(self, callback: Callable[[], object]) -> None: ...


class ScheduledWidget(Protocol):
    @property
    def is_attached(self) -> bool: ...
    @property
    def screen(self) -> DOMNode: ...
    def handle_tick(self) -> None: ...
    def repaint_now(self) -> None: ...


def call_later(app: SchedulingApp, delay_seconds: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(delay_seconds, app.run_callback_safely, callback)


class Ticker:
    """One shared timer for the widgets that show elapsed time."""

    def __init__(self, app: SchedulingApp, interval_seconds: float) -> None:
        self._app = app
        self._interval_seconds = interval_seconds
        self._subscribers: set[ScheduledWidget] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_running(self) -> bool:
        return self._timer is not None

    def set_subscribed(self, widget: ScheduledWidget, subscribed: bool) -> None:
        (self._subscribers.add if subscribed else self._subscribers.discard)(widget)
        if self._timer and not self._subscribers:
            self._timer.cancel()
            self._timer = None
        elif self._subscribers and not self._timer:
            self._timer = call_later(self._app, self._interval_seconds, self._on_tick)

    def _on_tick(self) -> None:
        self._subscribers = {widget for widget in self._subscribers if widget.is_attached}
        self._timer = call_later(self._app, self._interval_seconds, self._on_tick) if self._subscribers else None
        for widget in list(self._subscribers):
            widget.handle_tick()


class RepaintScheduler:
    """Draws streaming panes one at a time with pauses, so that a key never waits for all of them."""

    def __init__(self, app: SchedulingApp) -> None:
        self._app = app
        self._queue: dict[ScheduledWidget, None] = {}
        self._is_scheduled = False
        self._next_draw_time = 0.0

    def request_repaint(self, pane: ScheduledWidget) -> None:
        self._queue[pane] = None
        if not self._is_scheduled:
            self._is_scheduled = True
            call_later(self._app, self._next_draw_time - time.monotonic(), self._process_queue)

    def _process_queue(self) -> None:
        delay_seconds = DELTA_BATCH_SECONDS if self._app.backpressure.is_busy else self._draw_next_pane()
        self._next_draw_time = time.monotonic() + delay_seconds
        self._is_scheduled = bool(self._queue)
        if self._is_scheduled:
            call_later(self._app, delay_seconds, self._process_queue)

    def _draw_next_pane(self) -> float:
        """Draw the first queued pane, and return the seconds to wait before the next."""
        pane_count = min(len(self._queue), 4)
        pane, started = next(iter(self._queue)), time.thread_time()
        del self._queue[pane]
        pane.repaint_now()
        is_occluded = pane.is_attached and pane.screen is not self._app.screen
        delay_seconds = _OCCLUDED_REPAINT_SECONDS if is_occluded else 0.8 * DELTA_BATCH_SECONDS / pane_count
        return max(delay_seconds, (time.thread_time() - started) / _MAX_DRAW_TIME_FRACTION)
