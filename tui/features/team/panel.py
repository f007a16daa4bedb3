"""The Team panel: what each teammate and subagent is doing or waiting for, with its context and cost."""

import re
import time
from typing import Any, ClassVar

from harness_tui.core.events import Activity, AgentEvent, AgentJoined, AgentLeft, SessionOpened, UsageUpdated
from harness_tui.core.team.events import RosterChanged, TeammateStatus
from harness_tui.core.team.formatting import describe_teammate_status
from harness_tui.core.text import format_cost
from harness_tui.tui.features.team.actions import run_teammate_action
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, count_cells, format_duration, join_lines, truncate_start
from harness_tui.tui.state import LEAD
from harness_tui.tui.widgets.layout import fit_to_column
from harness_tui.tui.widgets.panel import Panel, PanelRow

_ERROR_STATE_ICONS = {
    "paused": ("‖", "warning"),
    "halted": ("!", "warning"),
    "stalled": ("!", "warning"),
    "failed": ("✗", "error"),
}
_DEBOUNCE_SECONDS = 0.1
_SHOW_ELAPSED_AFTER_SECONDS = 3
MAX_NAME_WIDTH = 20


class TeamPanel(Panel):
    heading = "Team"
    order = 2
    empty_message = "No teammates yet. Ask the lead for a team."
    shortcut_labels: ClassVar = {"m": "message", "i": "interrupt", "x": "stop"}

    def __init__(self) -> None:
        super().__init__()
        self.statuses_by_name: dict[str, TeammateStatus] = {}
        self._refresh_scheduled = False

    def on_mount(self) -> None:
        event_bus = self.harness_app.event_bus
        event_bus.subscribe(self, SessionOpened, lambda event: self._set_team(()))
        event_bus.subscribe(self, RosterChanged, lambda event: self._set_team(event.team))
        for kind in (Activity, UsageUpdated, AgentJoined, AgentLeft):
            event_bus.subscribe(self, kind, self._handle_agent_event)

    def list_statuses(self) -> list[TeammateStatus]:
        """Return teammates, then running subagents, then stopped teammates."""
        agents = self.harness_app.state.agents
        subagents = [
            TeammateStatus(name, "subagent", "active", "", "") for name, a in agents.items() if a.kind == "subagent"
        ]
        return sorted(
            [*self.statuses_by_name.values(), *subagents],
            key=lambda teammate_status: teammate_status.state == "stopped",
        )

    def build_rows(self, max_name_width: int = 0) -> list[PanelRow]:
        statuses = self.list_statuses()
        width = min(
            max((count_cells(each.name) for each in statuses), default=0), max_name_width or self.outer_size.width // 4
        )
        worker_width = min(
            max((count_cells(shorten_worker_name(each.worker)) for each in statuses), default=0),
            max_name_width or self.outer_size.width // 5,
        )
        has_cost = bool(max_name_width or not worker_width)  # the side panel cannot fit both cost and machine
        return [
            PanelRow(self.format_label(each, width, worker_width), self.format_usage(each.name, has_cost), each.name)
            for each in statuses
        ]

    def format_label(self, teammate_status: TeammateStatus, width: int, worker_width: int) -> Line:
        """`width` and `worker_width` are those of the columns for its name and for its machine, which may be 0."""
        activity = self.harness_app.state.get_agent(teammate_status.name).activity
        marker, style = _get_status_icon(teammate_status, activity)
        name = fit_to_column([(teammate_status.name, "muted" if teammate_status.state == "stopped" else "bold")], width)
        worker_name = truncate_start(shorten_worker_name(teammate_status.worker), worker_width)  # numbers come last
        worker = [(" ", ""), *fit_to_column([(worker_name, "info")], worker_width)] if worker_width else []
        line = [(f"{marker} ", style), *name, *worker, ("  ", "")]
        if (
            activity.state not in ("idle", "needs_you", "suspended")
            and (seconds := time.time() - activity.started_at) >= _SHOW_ELAPSED_AFTER_SECONDS
        ):
            line.append((f"{format_duration(seconds)} ", "muted"))
        activity_text = describe_teammate_status(teammate_status, activity)
        return [*line, (activity_text, "" if style == "accent" else style)]

    def format_usage(self, name: str, has_cost: bool) -> Line:
        if (usage_event := self.harness_app.state.get_agent(name).usage) is None:
            return []
        cost = f" {format_cost(usage_event.agent_cost)}" if has_cost and usage_event.agent_cost else ""
        return [(f"{usage_event.context_tokens / (usage_event.context_window or 1):.0%}{cost}", "muted")]

    def get_caption(self) -> str:
        active_statuses = [
            teammate_status for teammate_status in self.list_statuses() if teammate_status.state != "stopped"
        ]
        states = (self.harness_app.state.get_agent(each.name).activity.state for each in active_statuses)
        busy_count = sum(state not in ("idle", "suspended") for state in states)
        return f"{busy_count}/{len(active_statuses)} working" if active_statuses else ""

    def get_summary(self) -> Line:
        warnings = [
            [(f"{each.name} {each.state}", "warning")]
            for each in self.statuses_by_name.values()
            if each.state in _ERROR_STATE_ICONS
        ]
        return join_lines([[("Team ", "bold"), (self.get_caption(), "")], *warnings[:2]]) if self.get_caption() else []

    def has_running_timer(self) -> bool:
        return any(agent.is_busy for name, agent in self.harness_app.state.agents.items() if name != LEAD)

    async def open_row(self, value: Any) -> None:
        await self.run_row_action("enter", value)

    async def run_row_action(self, key: str, value: Any) -> None:
        await run_teammate_action(self.harness_app, self, key, value)

    def _set_team(self, team: tuple[TeammateStatus, ...]) -> None:
        self.statuses_by_name = {teammate_status.name: teammate_status for teammate_status in team}
        self.notify_changed()

    def _handle_agent_event(self, event: AgentEvent) -> None:
        """Debounce repaints, since a large team emits many events a second."""
        if event.agent != LEAD and not self._refresh_scheduled:
            self._refresh_scheduled = True
            call_later(self.harness_app, _DEBOUNCE_SECONDS, self._flush_refresh)

    def _flush_refresh(self) -> None:
        self._refresh_scheduled = False
        self.notify_changed()


def shorten_worker_name(name: str) -> str:
    """Remove the domain from the host name `name`. An IP address is unchanged."""
    return re.sub(r"(?<=.)\.[A-Za-z][\w.-]*$", "", name)


def _get_status_icon(teammate_status: TeammateStatus, activity: Activity) -> tuple[str, str]:
    if teammate_status.state == "stopped":
        return "·", "muted"
    if activity.state in ("needs_you", "retrying", "suspended"):
        return "!" if activity.state == "needs_you" else "◷", "warning"
    if activity.state != "idle":
        return "●", "accent"
    return _ERROR_STATE_ICONS.get(teammate_status.state) or (
        ("◷", "info") if teammate_status.wait_reason == "plan" else ("○", "muted")
    )
