"""The services that widgets, dialogs and features use. It imports none of them: `app.py` wires them in."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, TypeVar

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.driver import Driver
from textual.screen import ModalScreen
from textual.theme import Theme

from harness_tui.core.api.client import EngineClient
from harness_tui.core.errors import HarnessError, format_os_error
from harness_tui.core.events import Alert, Event, NoticeLevel
from harness_tui.core.settings.config import Config
from harness_tui.tui.command import CommandRegistry
from harness_tui.tui.event_bus import EngineEventsReceived, EventBus
from harness_tui.tui.rendering.markdown_layout import get_markdown_parser
from harness_tui.tui.rendering.palette import Palette, detect_default_theme
from harness_tui.tui.rendering.scheduling import RepaintScheduler, Ticker, call_later
from harness_tui.tui.state import LEAD, AppState
from harness_tui.tui.terminal.driver import BorrowedTerminal, FlushAcknowledgement, OutputBackpressure, TerminalDriver
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.terminal.textual_internals import AppAdapter

if TYPE_CHECKING:
    from harness_tui.tui.interfaces import (
        AttachmentControl,
        MainScreenView,
        PromptView,
        RequestQueue,
        StatusLineView,
        TeamContainerView,
    )

T = TypeVar("T")

_SIGNAL_EXIT_TIMEOUT_SECONDS = 2


class DialogScreen(ModalScreen[None], Generic[T]):
    """The part of a dialog that the app uses. `result_future` resolves when the dialog closes."""

    result_future: asyncio.Future[T | None]

    @abstractmethod
    def close(self, value: T | None = None) -> None: ...

    @abstractmethod
    def receive_key(self, key: events.Key) -> None: ...

    @abstractmethod
    def paste_text(self, text: str) -> None: ...

    @abstractmethod
    def repaint(self) -> None: ...

    def handle_terminal_change(self) -> None:
        """Called when the app is about to draw on a terminal again."""


class BaseApp(AppAdapter):
    """A subclass sets the attributes declared here before the first frame."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # transcripts implement their own selection
    AUTO_FOCUS = None

    engine: EngineClient
    attachment: AttachmentControl
    pending_requests: RequestQueue
    main_screen: MainScreenView
    prompt: PromptView
    status_line: StatusLineView
    team_container: TeamContainerView

    def __init__(self, config: Config, resume: str | None) -> None:
        """`resume` names the conversation to open first, as in `launch.run_app`."""
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.config = config
        self.initial_resume = resume
        self.session_ready = asyncio.Event()  # set while a conversation is open
        self.apply_theme(config.settings.ui.theme)
        self.event_bus = EventBus(self)
        self.state = AppState()
        self.event_bus.subscribe(None, Event, self.state.handle_event)
        self.event_bus.subscribe(None, Alert, lambda alert: self.show_notice(alert.text, alert.level))
        self.ticker = Ticker(self, 1)
        self.spinner_ticker = Ticker(self, 0.25)
        self.repaint_scheduler = RepaintScheduler(self)
        self._background_tasks: set[asyncio.Task[None]] = set()

    @property
    @abstractmethod
    def commands(self) -> CommandRegistry[BaseApp]: ...

    async def run_command(self, name: str, arguments: str = "") -> None:
        """Run the slash command `name`. Raises `HarnessError` if there is none."""
        command = self.commands.get_or_raise(name)
        with self.main_screen.progress_indicators.track_operation(f"/{command.name}", cancellable=True):
            if not command.runs_before_session:
                await self.session_ready.wait()
            await command.run(self, arguments.strip())

    async def open_session(self, resume: str = "") -> None:
        """Replace the open conversation with `resume`, or with a new one. Input submitted meanwhile waits for it."""
        self.session_ready.clear()
        try:
            await self.engine.sessions.open(resume)
        finally:
            if self.state.session_id:
                self.session_ready.set()
        self.set_target_agent(LEAD)
        self.spawn_task(self._preload_dependencies())

    async def restart_engine(self, config: Config) -> None:
        """Start a new engine with `config`, and reopen the current conversation."""
        self.config = config
        await self.engine.start(config)
        await self.open_session(self.state.session_id if self.state.title else self.initial_resume or "")

    @property
    def is_main_screen_active(self) -> bool:
        """Whether no dialog is open."""
        return len(self.screen_stack) == 1

    async def show_dialog(self, dialog: DialogScreen[T]) -> T | None:
        """Open `dialog` and return its result, which is None if it was dismissed."""
        self.push_screen(dialog)
        try:
            return await asyncio.shield(dialog.result_future)
        finally:
            dialog.close()

    def pop_closed_dialogs(self) -> None:
        if self.is_running:
            while isinstance(self.screen, DialogScreen) and self.screen.result_future.done():
                self.pop_screen()
            self.prompt.repaint()
            self.pending_requests.open_next_if_idle()

    def show_notice(self, text: str, level: NoticeLevel = "info") -> None:
        """Show `text` in the chat, redacted, without storing it in the history."""
        self.main_screen.chat.show_notice(self.config.redact(text), level)
        if not self.main_screen.chat.display:
            self.status_line.flash_message(self.config.redact(text))

    def set_target_agent(self, agent: str) -> None:
        """Direct the prompt, Esc and the scrolling keys to `agent`."""
        self.main_screen.target_agent = agent
        self.prompt.repaint()
        self.status_line.repaint()

    def apply_theme(self, name: str) -> None:
        self.palette = Palette(detect_default_theme(self.config.env) if name == "auto" else name, not self.no_color)
        theme = create_theme(name, self.palette)
        self.register_theme(theme)
        if self.no_color or self.is_running:
            self.theme = "ansi-dark" if self.no_color else theme.name  # ansi-dark uses the terminal's own colours
        else:  # skip the theme's watcher, which would style and paint the first frame twice
            self.set_reactive(App.theme, theme.name)
            self.stylesheet.set_variables(self.get_css_variables())

    @property
    def backpressure(self) -> OutputBackpressure:
        driver = self.active_driver
        return driver.backpressure if isinstance(driver, TerminalDriver) else OutputBackpressure()

    def exit_with_timeout(self) -> None:
        """Exit even if the terminal has stopped reading output."""
        if isinstance(driver := self.active_driver, TerminalDriver):
            driver.close_timeout_seconds = _SIGNAL_EXIT_TIMEOUT_SECONDS
        self.exit()

    def resume_on_terminal(self, terminal: BorrowedTerminal) -> None:
        """Draw on `terminal` and read its input, after a time without one."""
        driver = self.active_driver
        assert isinstance(driver, TerminalDriver)
        if isinstance(self.screen, DialogScreen):
            self.screen.handle_terminal_change()
        self.forget_terminal_features()
        self.app_focus = True
        driver.terminal = terminal
        driver.start_application_mode()
        self.main_screen.redraw(title_only=driver.measure_terminal() != self.size)  # a resize paints everything
        self.call_after_refresh(driver.write_deferred_acknowledgements)

    def write_raw(self, sequence: str) -> None:
        if self.active_driver and not self.is_headless:
            self.active_driver.write(sequence)

    def request_flush_ack(self) -> FlushAcknowledgement:
        """Return a marker that records when the terminal has received the frame being drawn."""
        acknowledgement = FlushAcknowledgement()
        if self.is_headless:
            acknowledgement.acknowledged_at = time.monotonic()
        else:
            call_later(self, 0, lambda: self.write_raw(acknowledgement))
        return acknowledgement

    def write_frame(self, sequence: str) -> None:
        """Write `sequence` as one synchronized update, if the terminal supports that."""
        self.write_raw(f"\x1b[?2026h{sequence}\x1b[?2026l" if self.supports_synchronized_output else sequence)

    def spawn_task(self, operation: Awaitable[object]) -> None:
        """Run `operation` in the background. An exception is reported in the chat and does not end the app."""

        async def run_and_report() -> None:
            try:
                await operation
            except Exception as error:
                self._report_error(error)

        task = asyncio.create_task(run_and_report())
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    def run_callback_safely(self, callback: Callable[[], object]) -> None:
        """Run an event loop `callback` and pass any exception to Textual, which would not see it otherwise."""
        try:
            if self.is_running:
                callback()
        except Exception as error:
            self.exit_with_error(error)

    def get_driver_class(self) -> type[Driver]:
        return TerminalDriver

    def on_engine_events_received(self, message: EngineEventsReceived) -> None:
        self.event_bus.deliver_message(message)

    async def on_unmount(self) -> None:
        for task in self._background_tasks:
            task.cancel()

    async def on_event(self, event: events.Event) -> None:
        """Handle keys and pastes synchronously, in input order, bypassing the widgets' message queues."""
        if isinstance(event, events.Key | events.Paste | events.MouseDown):
            self.pending_requests.record_key_press()
        if not isinstance(event, events.Key | events.Paste):
            return await super().on_event(event)
        screen = self.screen
        if isinstance(event, events.Paste):
            target = screen if isinstance(screen, DialogScreen) else self.prompt
            target.paste_text(event.text)
            target.repaint()
        elif isinstance(screen, DialogScreen):
            screen.receive_key(event)
        elif self.is_main_screen_active:
            self.main_screen.receive_key(event)
            if not self.prompt.is_empty and get_typed_text(event):
                return None  # not yielding, so that a burst of text is drawn once
        return await asyncio.sleep(0)  # lets a command that the key spawned start before the next key

    async def _preload_dependencies(self) -> None:
        """Load the SDK and the Markdown parser ahead of the first reply."""
        with suppress(HarnessError):  # the first turn will report it
            await self.engine.models.prepare_lead_model()
        await asyncio.to_thread(get_markdown_parser)

    def _report_error(self, error: Exception) -> None:
        if isinstance(error, HarnessError):
            self.show_notice(str(error), "error")
        elif isinstance(error, OSError) and error.strerror:
            self.show_notice(format_os_error(error), "error")
        elif self.is_headless:
            self.exit_with_error(error)
        else:
            logging.getLogger(__name__).error("A command failed", exc_info=error)
            self.show_notice(
                f"Unexpected {type(error).__name__}: {error}. Details are in {self.config.paths.log_directory}.",
                "error",
            )


def create_theme(name: str, palette: Palette) -> Theme:
    colours = palette.hex_colours
    return Theme(f"harness-{name}", colours["accent"], foreground=colours["text"], background=colours["paper"])


def get_app(node: DOMNode) -> BaseApp:
    """Return the app that `node` belongs to."""
    app = node.app
    assert isinstance(app, BaseApp)
    return app
