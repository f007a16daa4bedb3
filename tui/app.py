"""Wires the engine client, the main screen and the feature registry into `BaseApp`. Only `launch.py` imports it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.runner import ThreadedEngineRunner
from harness_tui.core.settings.config import Config
from harness_tui.tui import startup
from harness_tui.tui.attachment import TerminalAttachment
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import CommandRegistry
from harness_tui.tui.main_screen import MainScreen
from harness_tui.tui.notifier import TerminalNotifier
from harness_tui.tui.pending_requests import PendingRequests
from harness_tui.tui.terminal.driver import TerminalDriver
from harness_tui.tui.widgets.canvas import repaint_all_canvases

if TYPE_CHECKING:
    from textual.driver import Driver

    from harness_tui.core.api.client import SessionExtensions
    from harness_tui.process.session_process import ClientLink
    from harness_tui.tui.pending_requests import RequestDialogClasses


class HarnessApp(BaseApp, inherit_bindings=False, inherit_css=False):
    """The registry is imported on first use, because it imports every feature."""

    main_screen: MainScreen
    attachment: TerminalAttachment

    def __init__(
        self,
        config: Config,
        prompt: str = "",
        resume: str | None = None,
        extras: SessionExtensions = (),
        link: ClientLink | None = None,
        is_prompt_piped: bool = False,
    ) -> None:
        super().__init__(config, resume)
        self._initial_prompt = prompt
        self._is_prompt_piped = is_prompt_piped
        self.engine = EngineClient(ThreadedEngineRunner(self.event_bus, extras))
        self.notifier = TerminalNotifier(self)
        self.pending_requests = PendingRequests(self, self.notifier, _load_request_dialogs)
        self.attachment = TerminalAttachment(self, link)
        self.after_first_frame: Callable[[], object] = lambda: None

    def configure_driver(self, driver: Driver) -> None:
        if isinstance(driver, TerminalDriver):
            self.attachment.configure_driver(driver)

    def get_default_screen(self) -> MainScreen:
        self.main_screen = MainScreen(self, self.notifier)
        self.prompt = self.main_screen.prompt
        self.status_line = self.main_screen.status_line
        self.team_container = self.main_screen.team_container
        return self.main_screen

    @cached_property
    def commands(self) -> CommandRegistry[BaseApp]:
        from harness_tui.tui.registry import COMMANDS

        return CommandRegistry(COMMANDS, self.config.settings.ui.keys)

    def on_ready(self) -> None:
        self.after_first_frame()
        self.spawn_task(startup.start_app(self, self.main_screen, self._initial_prompt, self._is_prompt_piped))

    def on_lexer_loaded(self) -> None:
        repaint_all_canvases(self)


def _load_request_dialogs() -> RequestDialogClasses:
    from harness_tui.tui.registry import REQUEST_DIALOGS

    return REQUEST_DIALOGS
