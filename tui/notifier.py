"""The window title, the bell and desktop notifications."""

from __future__ import annotations

from harness_tui.core.events import Activity, SessionOpened, SessionTitled, TurnEnded
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.text import sanitize_text
from harness_tui.tui.state import LEAD


class TerminalNotifier:
    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self.title = ""
        for kind in (Activity, SessionOpened, SessionTitled):
            app.event_bus.subscribe(None, kind, lambda _: self.update_title())
        app.event_bus.subscribe(None, TurnEnded, self._on_turn_ended)

    def update_title(self, force: bool = False) -> None:
        app = self._app
        working = any(agent.is_busy for agent in app.state.agents.values())
        prefix = "! needs you · " if app.pending_requests.requests_by_id else "● " if working else ""
        title = sanitize_text(f"{prefix}{app.state.title or app.config.paths.workspace.name} · harness-tui")
        if force or title != self.title:
            self.title = title
            app.write_raw(f"\x1b]2;{title}\x07")

    def notify_user(self, reason: str) -> None:
        if self._app.config.settings.ui.bell:
            self._app.write_raw(
                "\x07" if self._app.app_focus else f"\x1b]9;harness-tui: {sanitize_text(reason)}\x07\x07"
            )

    def _on_turn_ended(self, event: TurnEnded) -> None:
        if event.agent == LEAD and event.text and not self._app.app_focus:
            self.notify_user("the turn is done" if event.outcome == "done" else "the turn has stopped")
