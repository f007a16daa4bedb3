"""A failover or a pause for a quota, with its countdown, in the status line."""

import asyncio
import time

from harness_tui.core.events import (
    Activity,
    Event,
    ModelChanged,
    ModelRecovered,
    ModelUnavailable,
    SessionOpened,
)
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, format_duration

_TICK_SECONDS = 1


class OutageStatus:
    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self._outages_by_model: dict[str, ModelUnavailable] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._line: Line = []

    def handle_event(self, event: Event) -> None:
        match event:
            case SessionOpened():
                self._outages_by_model = {}
            case ModelUnavailable():
                self._outages_by_model[event.model] = event
            case ModelRecovered():
                self._outages_by_model.pop(event.model, None)
        if self._outages_by_model or self._line:
            self._update_item()

    def _update_item(self) -> None:
        line, deadline = self._find_state()
        if deadline and (remaining_seconds := deadline - time.time()) > 0:
            line = [*line, (f" {format_duration(remaining_seconds + 1)}", "bold warning")]
            self._timer = self._timer or call_later(self._app, _TICK_SECONDS, self._handle_tick)
        if line != self._line:
            self._line = line
            self._app.status_line.set_item("outage", line)

    def _handle_tick(self) -> None:
        self._timer = None
        self._update_item()

    def _find_state(self) -> tuple[Line, float | None]:
        """Return the item's text, and the Unix time that it counts down to."""
        agents = self._app.state.agents.values()
        if deadlines := [agent.retry_deadline for agent in agents if agent.activity.state == "suspended"]:
            return [("◷ paused", "warning")], min(deadlines)
        active_models = {agent.model for agent in agents}
        for outage in self._outages_by_model.values():
            if outage.fallback in active_models:
                is_counting = outage.reset_at and outage.reset_at > time.time()
                return [("⇄ fallback for" if is_counting else "⇄ fallback", "warning")], outage.reset_at
        return [], None


def install_outage_status(app: BaseApp) -> None:
    status = OutageStatus(app)
    for event_type in (SessionOpened, ModelUnavailable, ModelRecovered, ModelChanged, Activity):
        app.event_bus.subscribe(None, event_type, status.handle_event)
