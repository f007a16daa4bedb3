"""The team view: a grid of the working teammates' transcripts, or one of them zoomed in."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping
from typing import Protocol

from textual import events
from textual.app import ComposeResult
from textual.containers import Grid
from textual.widget import Widget

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Activity, AgentLeft, Event, SessionOpened
from harness_tui.core.team.events import RosterChanged, TeammateStatus
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.text import Line, format_hints, justify_line
from harness_tui.tui.state import LEAD
from harness_tui.tui.transcript.pane import Transcript
from harness_tui.tui.widgets.canvas import Canvas
from harness_tui.tui.widgets.containers import Column

PANES_PER_PAGE = 8
_MIN_ROWS_WITH_CHAT = 34  # on a shorter screen the grid replaces the chat
_PANE_ASPECT_RATIO = 4  # preferred columns per row


class TeamRoster(Protocol):
    """The latest status of each teammate, which the Team panel maintains."""

    @property
    def statuses_by_name(self) -> Mapping[str, TeammateStatus]: ...


async def show_team(app: BaseApp, roster: TeamRoster, zoomed_agent: str = "") -> None:
    if not zoomed_agent and not set(app.state.agents) - {LEAD}:
        raise HarnessError("There are no teammates to show yet; ask the lead for a team.")
    app.main_screen.focus_prompt()
    view = app.team_container.widget
    if not isinstance(view, TeamView):
        view = TeamView(app, roster, from_grid=not zoomed_agent)
        await app.team_container.show_widget(view, key_handler=view)
    view.zoom_to_agent(zoomed_agent)


class TeamView(Column):
    DEFAULT_CSS = "TeamView > Grid { height: 1fr; } TeamView Transcript { height: 100%; }"

    def __init__(self, app: BaseApp, roster: TeamRoster, from_grid: bool) -> None:
        super().__init__()
        self._harness_app = app
        self._roster = roster
        self._from_grid = from_grid
        self._agent_names: list[str] = []  # an agent stays listed after it goes idle, so that panes do not move
        self._panes: dict[str, Transcript] = {}
        self._selected_index = 0
        self._zoomed_agent = ""
        self._grid = Grid()
        self._hint_bar = _HintBar()
        self._layout_lock = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield self._grid
        yield self._hint_bar

    def on_mount(self) -> None:
        # The chat's usual hint names Esc, which closes this view instead.
        self._harness_app.main_screen.chat.hints = [
            (self._harness_app.commands.get_shortcut_label("cancel"), "interrupt")
        ]
        for kind in (Activity, AgentLeft, RosterChanged, SessionOpened):
            self._harness_app.event_bus.subscribe(self, kind, self._handle_engine_event)

    def on_unmount(self) -> None:
        self._harness_app.main_screen.chat.hints = ()

    def on_resize(self) -> None:
        self._schedule_layout()

    def on_click(self, event: events.Click) -> None:
        for name, pane in self._panes.items():
            if pane.region.contains_point(event.screen_offset) and not self._zoomed_agent:
                self.zoom_to_agent(name)

    def zoom_to_agent(self, name: str) -> None:
        """Show only the agent `name` and direct the prompt to it, or show the grid if `name` is empty."""
        self._zoomed_agent = name
        self._harness_app.set_target_agent(name or LEAD)
        self._collect_agent_names()
        self._selected_index = self._agent_names.index(name) if name in self._agent_names else self._selected_index
        self._schedule_layout()

    async def close(self) -> None:
        self._harness_app.set_target_agent(LEAD)
        async with self._layout_lock:
            if self._harness_app.team_container.widget is self:
                await self._harness_app.team_container.clear()

    def process_key(self, key: events.Key) -> bool:
        """Return whether `key` was handled. While the prompt has text, only Esc is."""
        steps = {"left": -1, "right": 1} | (
            {} if self._zoomed_agent else {"pageup": -PANES_PER_PAGE, "pagedown": PANES_PER_PAGE}
        )
        if key.key == "escape":
            self.zoom_to_agent("") if self._zoomed_agent and self._from_grid else self._harness_app.spawn_task(
                self.close()
            )
        elif self._harness_app.prompt.text or not self._agent_names:
            return False
        elif key.key in steps:
            self._move_selection(steps[key.key])
        elif key.key == "enter" and not self._zoomed_agent:
            self.zoom_to_agent(self._agent_names[self._selected_index])
        else:
            return False
        return True

    def _move_selection(self, step: int) -> None:
        count, target_index = len(self._agent_names), self._selected_index + step
        self._selected_index = target_index % count if abs(step) == 1 else max(min(target_index, count - 1), 0)
        self.zoom_to_agent(self._agent_names[self._selected_index] if self._zoomed_agent else "")

    def _handle_engine_event(self, event: Event) -> None:
        agents = self._harness_app.state.agents
        if isinstance(event, SessionOpened) or not set(agents) - {LEAD}:
            self._harness_app.spawn_task(self.close())
        elif self._zoomed_agent and self._zoomed_agent not in agents:
            self._harness_app.status_line.flash_message(f"{self._zoomed_agent} has left.")
            self.zoom_to_agent("") if self._from_grid else self._harness_app.spawn_task(self.close())
        elif not isinstance(event, Activity) or event.agent not in (LEAD, *self._agent_names):
            self._collect_agent_names()
            self._schedule_layout()

    def _collect_agent_names(self) -> None:
        state, team = self._harness_app.state, self._roster.statuses_by_name
        available_names = state.teammates or [name for name in state.agents if name != LEAD]
        working = [
            name for name in available_names if state.get_agent(name).is_busy or (name in team and team[name].task)
        ]
        names = dict.fromkeys(name for name in (*self._agent_names, *working) if name in available_names)
        self._agent_names = list(names) or available_names
        self._selected_index = max(min(self._selected_index, len(self._agent_names) - 1), 0)

    def _schedule_layout(self) -> None:
        self._harness_app.spawn_task(self._sync_panes())

    async def _sync_panes(self) -> None:
        async with self._layout_lock:
            app, start = self._harness_app, self._selected_index // PANES_PER_PAGE * PANES_PER_PAGE
            if app.team_container.widget is not self:
                return
            visible_names = (
                [self._zoomed_agent] if self._zoomed_agent else self._agent_names[start : start + PANES_PER_PAGE]
            )
            await app.team_container.show_widget(
                self, key_handler=self, replace_chat=bool(self._zoomed_agent) or app.size.height < _MIN_ROWS_WITH_CHAT
            )
            app.team_container.styles.height = (
                "1fr" if len(visible_names) <= 2 else "2fr" if len(visible_names) <= 4 else "3fr"
            )
            if list(self._panes) != visible_names:
                await self._replace_panes(visible_names)
            self._apply_grid_layout()
            self._hint_bar.set_hints(*self._build_hints(start))

    async def _replace_panes(self, visible_names: list[str]) -> None:
        removed_panes = [pane for name, pane in self._panes.items() if name not in visible_names]
        added_panes = {name: Transcript(name) for name in visible_names if name not in self._panes}
        self._panes = {name: added_panes.get(name) or self._panes[name] for name in visible_names}
        async with self._grid.batch():
            await self._grid.remove_children(removed_panes)
            await self._grid.mount_all(added_panes.values())
            self._grid.sort_children(key=list[Widget](self._panes.values()).index)

    def _apply_grid_layout(self) -> None:
        count, (width, height) = max(len(self._panes), 1), self.size
        columns = max(
            range(1, count + 1), key=lambda n: min(width / n / _PANE_ASPECT_RATIO, height / math.ceil(count / n))
        )
        self._grid.styles.grid_size_columns = columns
        for index, (name, pane) in enumerate(self._panes.items()):
            pane.styles.column_span = 1 + -count % columns if index == count - 1 else 1
            task = teammate_status.task if (teammate_status := self._roster.statuses_by_name.get(name)) else ""
            pane.heading = f"{name} · {task}" if task else name
            pane.hints = [("esc", "back")] if self._zoomed_agent else ()
            pane.active = bool(self._zoomed_agent) or index == self._selected_index % PANES_PER_PAGE

    def _build_hints(self, start: int) -> tuple[Line, Line]:
        navigation_hints = (
            [("←→", "next teammate" if self._zoomed_agent else "choose")] if len(self._agent_names) > 1 else []
        )
        if self._zoomed_agent:
            return format_hints(
                [*navigation_hints, (self._harness_app.commands.get_shortcut_label("cancel"), "interrupt")]
            ), []
        pages = math.ceil(len(self._agent_names) / PANES_PER_PAGE)
        paging = [("pgup pgdn", f"page {start // PANES_PER_PAGE + 1}/{pages}")] if pages > 1 else []
        return format_hints([*navigation_hints, ("enter", "zoom in and talk"), ("esc", "close")]), format_hints(paging)


class _HintBar(Canvas):
    DEFAULT_CSS = "_HintBar { height: 1; }"
    has_border = False

    def __init__(self) -> None:
        super().__init__()
        self._hint_lines: tuple[Line, Line] = ([], [])

    def set_hints(self, left: Line, right: Line) -> None:
        self._hint_lines = ([(" ", ""), *left], right)
        self.repaint()

    def draw_rows(self, width: int, height: int) -> list[Line]:
        return [justify_line(*self._hint_lines, width - 1)]
