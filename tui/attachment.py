"""The session's side of its current client: borrowing its terminal, giving it back, and its signals."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError
from harness_tui.process import preloaders
from harness_tui.process.channel import Channel, adopt_standard_streams, release_standard_streams
from harness_tui.process.client_terminal import EDITOR_VARIABLES, TERMINAL_VARIABLES
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.submission import submit_prompt
from harness_tui.tui.state import LEAD
from harness_tui.tui.terminal.driver import BorrowedTerminal, TerminalDriver

if TYPE_CHECKING:
    from harness_tui.process.channel import Message
    from harness_tui.process.session_process import ClientLink

_RELEASE_TIMEOUT_SECONDS = 5
_FORCED_RELEASE_TIMEOUT_SECONDS = 0.3  # the terminal may be at the end of a dead SSH connection


class TerminalAttachment:
    """Without a `link`, as under Textual's test driver, there is never a terminal."""

    def __init__(self, app: BaseApp, link: ClientLink | None) -> None:
        self._app = app
        self._link = link
        self._first_terminal: BorrowedTerminal | None = None
        self._terminal_variables: Mapping[str, str] | None = None  # of a client other than the launching one
        self._editor_results: dict[Channel, asyncio.Future[int]] = {}
        self.exit_status = 0
        self.socket_path = ""  # where clients can attach; empty if they cannot
        self.socket_error = "the conversation is not open yet"
        self.after_detach: list[Callable[[], object]] = []
        self.is_starting_in_background = bool(link and link.mode == "background")

    @property
    def client(self) -> Channel | None:
        return self._link.channel if self._link else None

    @property
    def is_attached(self) -> bool:
        return self.client is not None and not self.is_starting_in_background

    @property
    def env(self) -> Mapping[str, str]:
        """The session's environment, with the current terminal's variables."""
        env = self._app.config.env
        if self._terminal_variables is None:
            return env
        return {name: env[name] for name in env if name not in TERMINAL_VARIABLES} | dict(self._terminal_variables)

    def borrow_first_terminal(self) -> bool:
        """Take over from the launching client's echo, before the app runs. Returns False if that client has gone."""
        if not self.client or self.is_starting_in_background:
            return True
        self.client.send("request_terminal")
        if message := self.client.receive():
            self._first_terminal = self._adopt_terminal(self.client, message)
        return message is not None

    def configure_driver(self, driver: TerminalDriver) -> None:
        driver.terminal = self._first_terminal

    def attach(self, channel: Channel, message: Message) -> None:
        """Draw on the terminal in `message`, after dismissing the current client."""
        assert self._link
        if self.client:
            self._release_terminal(_FORCED_RELEASE_TIMEOUT_SECONDS)
            self._dismiss_client(0, f"Detached, since another terminal took over.\n{self._format_attach_hint()}")
        self._link.channel = channel
        self.is_starting_in_background = False
        names = (*TERMINAL_VARIABLES, *EDITOR_VARIABLES)
        self._terminal_variables = {name: value for name, value in message["env"].items() if name in names}
        self._resume(channel, message)
        prompt = message.get("prompt", "")
        if notice := message.get("notice"):
            self._app.show_notice(notice, "warning")
            self._app.prompt.restore_text(prompt)
        elif prompt:
            self._app.spawn_task(submit_prompt(self._app, prompt))

    def handle_message(self, channel: Channel, message: Message) -> None:
        """Handle a message from a client that is or was attached."""
        match message["kind"]:
            case "editor_exited" if result := self._editor_results.pop(channel, None):
                if not result.done():
                    result.set_result(message["status"])
            case "resume" if channel is self.client and not self._app.is_exiting:
                self._resume(channel, message)
            case "signal" if channel is self.client:
                self.handle_signal(message["number"])

    def handle_disconnect(self, channel: Channel) -> None:
        if (result := self._editor_results.pop(channel, None)) and not result.done():
            result.set_exception(HarnessError("The terminal closed while the editor was open."))
        if self._link and channel is self.client:
            self._hang_up(channel)
            self._link.channel = None

    def handle_signal(self, signal_number: int) -> None:
        """Handle a signal that this process or its client received."""
        if signal_number == signal.SIGWINCH:
            signal.raise_signal(signal.SIGWINCH)
        elif signal_number == signal.SIGTSTP:
            self.suspend()
        elif signal_number == signal.SIGHUP and self.client:
            self._hang_up(self.client)
        else:
            self.exit_status = self.exit_status or 128 + signal_number
            self._app.exit_with_timeout()

    def detach(self) -> None:
        """Give the terminal back and keep running. Raises `HarnessError` if no client could attach again."""
        self._require_socket()
        self._release_terminal(_RELEASE_TIMEOUT_SECONDS)
        self.request_preloader()
        self._dismiss_client(0, f"Detached; the session keeps running.\n{self._format_attach_hint()}")

    def finish_background_start(self) -> None:
        """Have the client of `--bg` print the session's id and exit. Raises like `detach`."""
        if self.is_starting_in_background:
            self._require_socket()
            self.is_starting_in_background = False
            release_standard_streams()
            self._dismiss_client(0, self._app.state.session_id)

    def switch_to(self, socket_path: str) -> None:
        """Pass the terminal to the session at `socket_path`. This one keeps running, unless it holds nothing."""
        self._require_socket()
        assert self._link
        self._release_terminal(_RELEASE_TIMEOUT_SECONDS)
        self._link.dismiss("switch", paths=[socket_path, self.socket_path])
        if not (self._app.state.title or self._app.prompt.text or self._app.state.describe_running_work()):
            self._app.exit()
        self._run_detach_callbacks()

    def suspend(self) -> None:
        """Stop the client as a job of its shell. The session keeps working."""
        if self.client and self._release_terminal(_RELEASE_TIMEOUT_SECONDS):
            self.client.send("suspend")

    async def run_editor(self, command: str, env: Mapping[str, str]) -> int | None:
        """Have the client run the shell `command`, and return its exit status, or None if there is no terminal."""
        if not (client := self.client) or not self._release_terminal(_RELEASE_TIMEOUT_SECONDS):
            return None
        result: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._editor_results[client] = result
        client.send("run_editor", command=command, env=dict(env), directory=str(self._app.config.paths.workspace))
        return await result

    def request_preloader(self, is_opening: bool = False) -> None:
        """Have the client start a preloader, if the settings allow one. This process has changed its own limits."""
        settings = self._app.config.settings.session
        if not (self._link and self.client and self.is_attached and settings.preload) or self._app.config.flags.demo:
            return
        if not is_opening or (not self._link.is_preloaded and preloaders.should_start_early()):
            self.client.send(
                "start_preloader",
                modules=preloaders.list_modules_to_preload(self._app.state.get_agent(LEAD).model),
                idle_timeout_seconds=preloaders.get_idle_timeout_seconds(settings.idle_timeout_minutes),
            )

    def _adopt_terminal(self, channel: Channel, message: Message) -> BorrowedTerminal:
        adopt_standard_streams(channel.take_descriptors())
        channel.send("attached")
        on_closed = partial(self._hang_up, channel)
        return BorrowedTerminal(message["typed"], message["attributes"], "SSH_CONNECTION" in self.env, on_closed)

    def _resume(self, channel: Channel, message: Message) -> None:
        terminal = self._adopt_terminal(channel, message)
        if self._terminal_variables is not None:
            from harness_tui.tui.terminal.colours import create_colour_converter

            converter = create_colour_converter(self._app.console.color_system, self._terminal_variables)
            terminal = terminal._replace(convert_colours=converter)
        self._app.resume_on_terminal(terminal)

    def _release_terminal(self, timeout_seconds: float) -> bool:
        """Stop using the terminal, and return whether it was in use."""
        driver = self._app.active_driver
        if not (self._link and isinstance(driver, TerminalDriver) and driver.terminal):
            return False
        self._link.reset_terminal = not driver.release_terminal(timeout_seconds)
        release_standard_streams()
        return True

    def _hang_up(self, channel: Channel) -> None:
        """A closed terminal is reported up to three times: by a signal, by the end of input and by the socket."""
        if channel is not self.client or self._app.is_exiting:
            return
        self._release_terminal(_FORCED_RELEASE_TIMEOUT_SECONDS)
        if self._app.config.settings.session.on_hangup == "detach" and self.socket_path:
            self.is_starting_in_background = False
            release_standard_streams()
            self._dismiss_client(128 + signal.SIGHUP, "")
        else:
            self.exit_status = 128 + signal.SIGHUP
            self._app.exit_with_timeout()

    def _dismiss_client(self, status: int, text: str) -> None:
        assert self._link
        self._link.dismiss("exit", status=int(status), text=text, reset_terminal=self._link.reset_terminal)
        self._link.reset_terminal = False
        self._run_detach_callbacks()

    def _run_detach_callbacks(self) -> None:
        self._app.app_focus = False
        for callback in self.after_detach:
            callback()

    def _require_socket(self) -> None:
        if not self.socket_path:
            raise HarnessError(
                f"This session cannot run without its terminal, since {self.socket_error}.", "unavailable"
            )

    def _format_attach_hint(self) -> str:
        return f"To return: harness-tui attach {self._app.state.session_id[:8]}"
