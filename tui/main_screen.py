"""The main screen: layout and key routing."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.notifier import TerminalNotifier
from harness_tui.tui.prompt.widget import Prompt
from harness_tui.tui.state import LEAD
from harness_tui.tui.terminal.driver import INVALIDATE_SCREEN
from harness_tui.tui.terminal.keys import EDITING_KEYS, get_typed_text
from harness_tui.tui.transcript.pane import Transcript
from harness_tui.tui.widgets.containers import Column, Row, render_background
from harness_tui.tui.widgets.panel import Panel
from harness_tui.tui.widgets.progress import ProgressIndicators
from harness_tui.tui.widgets.status import CollapsedPanels, StatusLine

if TYPE_CHECKING:
    from harness_tui.tui.interfaces import KeyHandler

W = TypeVar("W", bound=Widget)

SIDEBAR_MIN_SCREEN_WIDTH = 120


class TeamViewContainer(Column):
    """Holds the team view, below the chat or in place of it."""

    def __init__(self, chat: Transcript) -> None:
        super().__init__()
        self._chat = chat
        self.widget: Widget | None = None
        self._key_handler: KeyHandler | None = None
        self.display = False

    async def show_widget(self, widget: Widget, key_handler: KeyHandler, replace_chat: bool = False) -> None:
        """Show `widget`, and offer keys to `key_handler` before commands and the prompt get them."""
        self._key_handler = key_handler
        old = self.widget
        self.widget = widget
        self.display = True
        self._chat.display = not replace_chat
        if old is not widget:
            await self.remove_children()
            await self.mount(widget)

    def process_key(self, key: events.Key) -> bool:
        return self._key_handler is not None and self._key_handler.process_key(key)

    async def clear(self) -> None:
        self._key_handler = None
        self.widget = None
        self.display = False
        self._chat.display = True
        await self.remove_children()


class MainScreen(Screen[None], inherit_css=False):
    DEFAULT_CSS = "#side { width: 28%; min-width: 40; max-width: 56; }"

    def __init__(self, app: BaseApp, notifier: TerminalNotifier) -> None:
        super().__init__()
        self._notifier = notifier
        self._harness_app = app
        self.chat = Transcript(LEAD)
        self.team_container = TeamViewContainer(self.chat)
        self.prompt = Prompt(app)
        self.status_line = StatusLine()
        self.collapsed_panels = CollapsedPanels()
        self.progress_indicators = ProgressIndicators(app)
        self.panels: Sequence[Panel] = ()
        self.active_panel: Panel | None = None  # the panel with keyboard focus
        self.target_agent = LEAD  # the agent that the prompt and Esc address
        self._pressed_key_count = 0
        self._last_command: tuple[str, int, float] = ("", 0, 0)
        self._main_column = Column(self.chat, self.team_container)
        self._sidebar = Column(id="side")

    def compose(self) -> ComposeResult:
        self._update_sidebar(self.app.size.width)
        yield Row(self._main_column, self._sidebar)
        yield self.prompt
        yield self.collapsed_panels
        yield self.status_line

    def render_lines(self, crop: Region) -> list[Strip]:
        return render_background(self, crop)

    async def add_panels(self, panels: Sequence[Panel]) -> None:
        self.panels = sorted(panels, key=lambda panel: panel.order)
        await self._sidebar.mount_all(self.panels)
        self.collapsed_panels.set_panels(self.panels)

    @property
    def target_transcript(self) -> Transcript:
        """The transcript of the agent that the prompt addresses."""
        return next(
            (pane for pane in self.team_container.query(Transcript) if pane.agent == self.target_agent), self.chat
        )

    def get_panel(self, panel_type: type[W]) -> W:
        return self.query_one(panel_type)

    def focus_prompt(self) -> None:
        self.activate_panel(None)

    def activate_panel(self, panel: Panel | None) -> None:
        previous_panel = self.active_panel
        self.active_panel = panel
        self._update_sidebar(self.size.width)
        for widget in filter(None, (previous_panel, panel, self.prompt)):
            widget.repaint()

    def activate_next_panel(self) -> None:
        focus_order = [None, *self.panels, None]
        self.activate_panel(focus_order[focus_order.index(self.active_panel) + 1])

    def redraw(self, title_only: bool = False) -> None:
        """Repaint the whole screen and the title, after another program has used the terminal."""
        if not title_only:
            self._harness_app.write_raw(INVALIDATE_SCREEN)
            self.app.screen.refresh(layout=True)
        self._notifier.update_title(force=True)

    def is_double_press(self, command: str, interval_seconds: float) -> bool:
        """Return whether the previous key also ran `command`, at most `interval_seconds` ago."""
        name, key, pressed_at = self._last_command
        is_repeat = (name, key + 1) == (
            command,
            self._pressed_key_count,
        ) and time.monotonic() - pressed_at <= interval_seconds
        self._last_command = ("" if is_repeat else command, self._pressed_key_count, time.monotonic())
        return is_repeat

    def receive_key(self, key: events.Key) -> None:
        self._pressed_key_count += 1
        if self.active_panel and (self.active_panel.process_key(key) or self._process_panel_exit_key(key)):
            return
        if self.prompt.process_menu_key(key) or self._cancel_operation_on_key(key):
            return
        if self.team_container.process_key(key):
            return
        if (
            not get_typed_text(key)
            and key.key not in EDITING_KEYS
            and (command := self._harness_app.commands.commands_by_key.get(key.key))
        ):
            self._harness_app.spawn_task(self._harness_app.run_command(command.name))
        elif not self.prompt.process_key(key) and key.key == "tab":
            self.activate_next_panel()

    def on_screen_resume(self) -> None:
        self.progress_indicators.handle_screen_change()

    def on_screen_suspend(self) -> None:
        self.prompt.repaint()
        self.status_line.repaint()

    def on_resize(self, event: events.Resize) -> None:
        self._harness_app.write_raw(INVALIDATE_SCREEN)
        if self.app.screen is not self:
            self.app.screen.refresh()  # the dialog was painted before the invalidation
        self._update_sidebar(event.size.width)
        self.prompt.repaint()

    def _cancel_operation_on_key(self, key: events.Key) -> bool:
        """Cancel the operation in progress on Esc or Ctrl+C.

        Ctrl+C is not consumed, so that a second one still quits.
        """
        command = self._harness_app.commands.commands_by_key.get(key.key) if self.progress_indicators.line else None
        if command and command.name == "cancel" and not self.prompt.field.text:
            self.progress_indicators.cancel_current()
        return bool(command and command.name == "interrupt" and self.progress_indicators.cancel_current())

    def _process_panel_exit_key(self, key: events.Key) -> bool:
        """Move the focus out of the active panel. Typed text returns it to the prompt and is not consumed."""
        if key.key == "tab":
            self.activate_next_panel()
        elif get_typed_text(key) or key.key in (*EDITING_KEYS, "escape"):
            self.activate_panel(None)
        return key.key in ("tab", "escape")

    def _update_sidebar(self, width: int) -> None:
        """Collapse the sidebar to one line on a narrow screen, unless a panel has the focus."""
        self._sidebar.display = width >= SIDEBAR_MIN_SCREEN_WIDTH or self.active_panel is not None
        self.collapsed_panels.display = not self._sidebar.display
