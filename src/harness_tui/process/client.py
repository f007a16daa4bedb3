"""The client: the process that the shell started. It lends its descriptors to a session, and acts for it in whatever
needs the controlling terminal: signals, job control and the editor."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import time

from harness_tui.process import sockets
from harness_tui.process.client_terminal import ClientTerminal, write_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from harness_tui.process.channel import Channel, Message

    Outcome = int | Literal["refused", "closing"]
    """An exit status; or the preloader declined the launch; or the session to attach to was ending, and has ended."""

_TERMINATION_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
_FORWARDED_SIGNALS = (*_TERMINATION_SIGNALS, _signal.SIGTSTP, _signal.SIGWINCH)


class Client:
    """As a context manager, it handles signals and keeps `terminal`, if there is one, in raw mode."""

    def __init__(self, terminal: ClientTerminal | None) -> None:
        self._terminal = terminal
        self._channel: Channel | None = None
        self._launched_pid = 0  # of a session that reads no messages yet, so that signals go to it directly
        self._last_signal = 0
        self._is_screen_in_use = False
        self._is_attaching = False  # the terminal was offered to a live session, which has not accepted it yet
        self._was_attached = False
        self._previous_handlers: dict[int, object] = {}

    def __enter__(self) -> Client:
        if self._terminal:
            self._terminal.start_echo()
        self._previous_handlers = {each: _signal.signal(each, self._handle_signal) for each in _FORWARDED_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_terminal()
        self.restore_signal_handlers()

    def restore_signal_handlers(self) -> None:
        for signal_number, handler in self._previous_handlers.items():
            _signal.signal(signal_number, handler)

    def list_ignored_signals(self) -> list[int]:
        """Return the signals that this process ignored when it started, as under `nohup`."""
        handlers = {each: _signal.getsignal(each) for each in _signal.valid_signals()} | self._previous_handlers
        return [int(each) for each, handler in handlers.items() if handler == _signal.SIG_IGN]

    def receive(self, channel: Channel, timeout_seconds: float | None = None) -> Message | None:
        """Return the next message, echoing keys meanwhile; None at the end of input or after `timeout_seconds`."""
        deadline = None if timeout_seconds is None else time.monotonic() + timeout_seconds
        while (message := channel.pop_message()) is None and channel.is_open:
            sources = [channel.fileno(), 0] if self._terminal and self._terminal.is_echoing else [channel.fileno()]
            remaining_seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not (ready := select.select(sources, [], [], remaining_seconds)[0]):
                break
            if self._terminal and 0 in ready:
                self._terminal.read_keys()
            if channel.fileno() in ready:
                channel.read_available()
        return message

    def serve_launched_session(self, channel: Channel, pid: int) -> Outcome:
        """Serve the new session process `pid`, and any that it switches to, until one dismisses this client."""
        self._channel = channel
        self._launched_pid = pid
        return self._serve()

    def attach(self, path: str) -> Outcome:
        """Give the terminal to the session that listens on `path`, and serve it."""
        return self._serve() if self._connect_to_session({"paths": [path]}) else "closing"

    def _serve(self) -> Outcome:
        try:
            while self._channel and (message := self.receive(self._channel)):
                if (outcome := self._handle_message(self._channel, message)) is not None:
                    return outcome
            return self._handle_ended_target() if self._is_attaching else self._handle_session_death()
        finally:
            self._disconnect()

    def _handle_message(self, channel: Channel, message: Message) -> Outcome | None:
        match message["kind"]:
            case "exit":
                return self._finish(channel, message)
            case "refused":
                return "refused"
            case "closing":
                return self._wait_until_closed(channel)
            case "switch":
                return None if self._connect_to_session(message) else self._handle_ended_target()
            case "request_terminal":
                self._hand_over_terminal(channel, "attach")
            case "attached" if self._terminal:
                self._terminal.typed = b""
                self._is_screen_in_use = self._was_attached = True
                self._is_attaching = False
            case "suspend":
                self._is_screen_in_use = False
                self._stop_until_continued()
                self._hand_over_terminal(channel, "resume")
            case "run_editor":
                self._is_screen_in_use = False
                channel.send("editor_exited", status=self._run_editor(message))
                self._hand_over_terminal(channel, "resume")
            case "start_preloader":
                from harness_tui.process.preloader_discovery import start_preloader

                start_preloader(message["modules"], message["idle_timeout_seconds"])
        return None

    def _finish(self, channel: Channel, message: Message) -> int:
        self._is_screen_in_use = message.get("reset_terminal", False)
        self._restore_terminal()
        if text := message.get("text"):
            write_text(f"{text}\n")
        if self._terminal and (pid := message.get("exiting_pid")):
            channel.receive()  # returns when the process has closed its descriptors
            _reap_child(pid)
        return int(message["status"])

    def _wait_until_closed(self, channel: Channel) -> Outcome:
        self._channel = None
        if self._terminal:
            self._terminal.start_echo()
        self.receive(channel)
        channel.close()
        return self._handle_ended_target()

    def _handle_ended_target(self) -> Outcome:
        """A launch starts again, unless it has already run in a session that the user then switched away from."""
        self._is_attaching = False
        if not self._was_attached:
            return "closing"
        self._restore_terminal()
        write_text("harness-tui: That session has ended; `harness-tui ps` lists the others.\n", 2)
        return 1

    def _handle_session_death(self) -> int:
        """End as the session did, which is by a signal, since it sent no exit status."""
        self._restore_terminal()
        if self._terminal and not self._last_signal:
            write_text("harness-tui: The session was killed. `harness-tui --continue` recovers it.\n", 2)
            return 128 + int(_signal.SIGKILL)
        return self._exit_by_signal(self._last_signal or _signal.SIGKILL)

    def _exit_by_signal(self, signal_number: int) -> int:
        self._restore_terminal()
        if signal_number != _signal.SIGKILL:
            _signal.signal(signal_number, _signal.SIG_DFL)
        os.kill(os.getpid(), signal_number)
        return 128 + signal_number

    def _connect_to_session(self, request: Message) -> bool:
        """Attach to the first live session of `request["paths"]`. Returns False if there is none."""
        self._disconnect()
        self._is_screen_in_use = False
        self._channel = next(filter(None, map(sockets.connect, request["paths"])), None)
        if self._channel:
            self._is_attaching = True
            self._hand_over_terminal(
                self._channel, "attach", prompt=request.get("prompt", ""), notice=request.get("notice", "")
            )
        return self._channel is not None

    def _disconnect(self) -> None:
        channel = self._channel
        self._channel = None
        self._launched_pid = 0
        if channel:
            channel.close()

    def _hand_over_terminal(self, channel: Channel, kind: str, **fields: object) -> None:
        if self._terminal:
            self._terminal.start_echo()
            self._terminal.hand_over(channel, kind, **fields)
            self._launched_pid = 0

    def _restore_terminal(self) -> None:
        if self._terminal:
            self._terminal.restore(reset_modes=self._is_screen_in_use)
            self._is_screen_in_use = False

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if self._channel and not self._launched_pid:
            self._channel.send("signal", number=signal_number)
        elif signal_number == _signal.SIGTSTP:
            self._signal_launched_session(_signal.SIGSTOP)
            self._stop_until_continued()
            if self._terminal:
                self._terminal.start_echo()
            self._signal_launched_session(_signal.SIGCONT)
        elif signal_number in _TERMINATION_SIGNALS and self._launched_pid:
            self._last_signal = signal_number
            self._signal_launched_session(signal_number)
        elif signal_number == _signal.SIGINT:
            raise KeyboardInterrupt
        elif signal_number in _TERMINATION_SIGNALS:
            self._exit_by_signal(signal_number)

    def _signal_launched_session(self, signal_number: int) -> None:
        try:
            if self._launched_pid:
                os.kill(self._launched_pid, signal_number)
        except ProcessLookupError:
            return

    def _stop_until_continued(self) -> None:
        """Stop this process. In raw mode Ctrl+Z signals nobody, so a wrapper such as `make` is stopped here too."""
        self._restore_terminal()
        if self._terminal and _is_foreground_job():
            handler = _signal.signal(_signal.SIGTSTP, _signal.SIG_IGN)
            os.killpg(0, _signal.SIGTSTP)
            _signal.signal(_signal.SIGTSTP, handler)
        os.kill(os.getpid(), _signal.SIGSTOP)

    def _run_editor(self, message: Message) -> int:
        """Run the shell command in `message` in the foreground, where Ctrl+C and Ctrl+Z are its own."""
        import subprocess

        self._restore_terminal()
        handlers = {each: _signal.signal(each, lambda *_: None) for each in (_signal.SIGINT, _signal.SIGQUIT)}
        handlers[_signal.SIGTSTP] = _signal.signal(_signal.SIGTSTP, _signal.SIG_DFL)
        try:
            return subprocess.call(message["command"], shell=True, env=message["env"], cwd=message["directory"])
        except OSError:
            return 127
        finally:
            for signal_number, handler in handlers.items():
                _signal.signal(signal_number, handler)


def _is_foreground_job() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _reap_child(pid: int) -> None:
    """Wait for `pid` if this process forked it, so that `time` counts it and no zombie is left."""
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        return
