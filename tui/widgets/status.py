"""The status line and the collapsed sidebar line, at the bottom of the screen."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual import events

from harness_tui.core.events import EffortChanged, ModeChanged, ModelChanged, SessionOpened, UsageUpdated
from harness_tui.core.text import format_cost
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, fit, join_lines, measure_line
from harness_tui.tui.widgets.canvas import Canvas
from harness_tui.tui.widgets.panel import Panel

if TYPE_CHECKING:
    from harness_tui.core.settings.modes import Mode

MODE_DEBOUNCE_SECONDS = 0.7
_FLASH_SECONDS = 2.5
_MODE_STYLES = {"plan": "info", "ask": "accent", "auto": "success", "bypass": "error"}


class StatusLine(Canvas):
    DEFAULT_CSS = "StatusLine { height: 1; }"
    has_border = False

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[str, Line] = {}
        self._flash: tuple[str, asyncio.TimerHandle] | None = None
        self._pending_mode: tuple[Mode, asyncio.TimerHandle] | None = None

    def on_mount(self) -> None:
        for kind in (EffortChanged, ModeChanged, ModelChanged, SessionOpened, UsageUpdated):
            self.harness_app.event_bus.subscribe(self, kind, lambda _: self.repaint())

    def set_item(self, name: str, line: Line | None) -> None:
        """Set the feature's item `name` to `line`, or remove it if `line` is None."""
        self._items[name] = line or []
        self.repaint()

    def get_item(self, name: str) -> Line:
        return self._items.get(name, [])

    def flash_message(self, text: str) -> None:
        """Show `text` for `_FLASH_SECONDS`."""
        if self._flash:
            self._flash[1].cancel()
        self._flash = (
            (text, call_later(self.harness_app, _FLASH_SECONDS, lambda: self.flash_message(""))) if text else None
        )
        self.repaint()

    @property
    def mode(self) -> str:
        return self._pending_mode[0] if self._pending_mode else self.harness_app.state.mode

    def set_pending_mode(self, mode: Mode) -> None:
        """Show `mode` now and apply it after a debounce, so that cycling through a mode grants no permission."""
        if self._pending_mode:
            self._pending_mode[1].cancel()
        self._pending_mode = (mode, call_later(self.harness_app, MODE_DEBOUNCE_SECONDS, self.commit_pending_mode))
        self.repaint()

    def commit_pending_mode(self) -> None:
        if self._pending_mode:
            (mode, timer), self._pending_mode = self._pending_mode, None
            timer.cancel()
            if mode != self.harness_app.state.mode:
                self.harness_app.state.mode = mode
                self.harness_app.spawn_task(self.harness_app.engine.sessions.set_mode(mode))

    def on_click(self, event: events.Click) -> None:
        if self.harness_app.pending_requests.requests_by_id:
            self.harness_app.spawn_task(self.harness_app.run_command("inbox"))

    def draw_rows(self, width: int, height: int) -> list[Line]:
        items = self._build_ranked_items()
        for rank in sorted({rank for rank, _ in items if rank}, reverse=True):
            if measure_line(join_lines(line for _, line in items)) > width - 2:
                items = [item for item in items if item[0] != rank]
        return [[(" ", ""), *fit(join_lines(line for _, line in items), width - 1)]]

    def _build_ranked_items(self) -> list[tuple[int, Line]]:
        """Return (rank, line) pairs. If they do not fit, the highest ranks are dropped first."""
        app = self.harness_app
        agent = app.state.get_agent(app.main_screen.target_agent)
        total = app.state.usage
        pending_count = len(app.pending_requests.requests_by_id)
        if not self.mode:
            starting = "starting…" if app.screen is self.screen else ""  # a dialog waits for the user
            return [(0, [(self._flash[0] if self._flash else starting, "muted")])]
        context_fraction = (
            agent.usage.context_tokens / agent.usage.context_window if agent.usage and agent.usage.context_window else 0
        )
        cost = total.total_cost if total else 0
        items = [
            (0, [(self.mode, f"bold {_MODE_STYLES.get(self.mode, 'accent')}")]),
            (2, self._items.get("sandbox", [])),
            (4, [(agent.model.partition(":")[2] or agent.model, "")]),
            (5, [(f"{agent.effort} effort", "muted")] if agent.effort else []),
            (5, [(f"{context_fraction:.0%} context", "warning" if context_fraction >= 0.8 else "muted")]),
            (6, [(f"{total.cache_hit_ratio if total else 0:.0%} cached", "muted")]),
            (1, [("cost unknown" if cost is None else format_cost(cost), "muted")]),
            *((3, line) for name, line in self._items.items() if name != "sandbox"),
        ]
        if pending_count:
            items.append(
                (0, [(f"{pending_count} needs you ({app.commands.get_shortcut_label('inbox')})", "bold warning")])
            )
        progress_line = app.main_screen.progress_indicators.line if app.screen is self.screen else []
        return [*items, (0, progress_line), (0, [(self._flash[0], "bold accent")] if self._flash else [])]


class CollapsedPanels(Canvas):
    """A one-line summary of the panels, for a screen too narrow for the sidebar."""

    DEFAULT_CSS = "CollapsedPanels { height: 1; }"
    has_border = False

    def __init__(self) -> None:
        super().__init__()
        self._panels: Sequence[Panel] = ()

    def set_panels(self, panels: Sequence[Panel]) -> None:
        self._panels = panels
        self.repaint()

    def draw_rows(self, width: int, height: int) -> list[Line]:
        panels = self._panels
        summaries = (panel.get_summary() or [(f"{panel.heading} –", "muted")] for panel in panels)
        hint = [(" (tab)", "muted")] if panels else []
        return [[(" ", ""), *fit(join_lines(summaries, ("  │  ", "faint")), width - 8), *hint]]

    def on_click(self, event: events.Click) -> None:
        self.harness_app.main_screen.activate_next_panel()
