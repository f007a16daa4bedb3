"""The preloader's loop: it forks a session process for each client. Only the fork reads the client's request, so no
key or prompt ever enters the preloader's memory."""

from __future__ import annotations

import ctypes
import fcntl
import io
import os
import resource
import select
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from harness_tui.process import sockets
from harness_tui.process.channel import Channel, adopt_standard_streams
from harness_tui.process.confinement import describe_confinement
from harness_tui.process.installation import PinnedInstallation
from harness_tui.process.preloader_discovery import describe_interpreter, format_socket_name
from harness_tui.process.session_process import ClientLink, run_session_process

if TYPE_CHECKING:
    from harness_tui.process.channel import Message
    from harness_tui.process.session_process import CommandRunner

_CHECK_INTERVAL_SECONDS = 5  # for a deleted or replaced socket
_PER_CLIENT_VARIABLES = ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
"""An SDK reads these again for each client object, and the preloader keeps none."""
_IOPRIO_GET_BY_MACHINE = {"x86_64": 252, "aarch64": 31}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_INHERITED_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *_IGNORED_BY_PYTHON}


class Preloader:
    """Listens from its construction, so that a client waits for the imports instead of repeating them.

    Construction exits the process if a matching preloader is already listening.
    """

    def __init__(self, socket_directory: str, idle_timeout_seconds: float, run_command: CommandRunner) -> None:
        self._idle_timeout_seconds = idle_timeout_seconds
        self._run_command = run_command
        self._interpreter = describe_interpreter()
        self._listener = sockets.Listener(socket_directory)
        socket_name = format_socket_name(describe_confinement(os.getpid()) or b"", self._interpreter)
        if sockets.is_listening(f"{socket_directory}/{socket_name}"):  # since the client checked
            self._exit()
        self._listener.publish(socket_name)
        self._installation = PinnedInstallation()
        self._read_variables: dict[str, str | None] = {}
        self._child_pids: set[int] = set()
        self._last_use_time = time.monotonic()

    def run(self, preload: Callable[[], None]) -> None:
        """Call `preload`, then serve until idle, terminated, replaced or outdated."""
        signal.signal(signal.SIGTERM, lambda *_: self._exit())
        _set_process_name("harness-preload")
        try:
            self._installation.install()
            self._installation.take_snapshot()
            with _record_variable_reads(self._read_variables):
                preload()
            self._last_use_time = time.monotonic()
            signal.signal(signal.SIGCHLD, lambda *_: self._reap_children())
            while self._listener.is_reachable and (timeout_seconds := self._get_remaining_seconds()) > 0:
                if select.select([self._listener], [], [], min(timeout_seconds, _CHECK_INTERVAL_SECONDS))[0]:
                    if not self._installation.is_current():
                        break
                    self._fork_for_client()
        finally:
            self._exit()

    def _exit(self) -> NoReturn:
        self._listener.unpublish()
        os._exit(0)

    def _get_remaining_seconds(self) -> float:
        self._reap_children()
        idle_seconds = 0 if self._child_pids else time.monotonic() - self._last_use_time
        return self._idle_timeout_seconds - idle_seconds

    def _reap_children(self) -> None:
        for pid in list(self._child_pids):
            with suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0]:
                    self._child_pids.discard(pid)
                    self._last_use_time = time.monotonic()

    def _fork_for_client(self) -> None:
        if not (channel := self._listener.accept()):
            return
        if pid := os.fork():
            self._child_pids.add(pid)
            channel.close()
            return
        try:
            for signal_number in (signal.SIGTERM, signal.SIGCHLD):
                signal.signal(signal_number, signal.SIG_DFL)
            self._listener.close()
            os.setsid()
            confinement = describe_confinement(os.getpid())
            client_pid = channel.get_peer_ids()[0]
            if not confinement or confinement != describe_confinement(client_pid):
                return
            if _read_io_priority(client_pid) != _read_io_priority(os.getpid()):
                return
            if request := self._receive_request(channel):
                link = ClientLink(channel, request["mode"], is_preloaded=True)
                run_session_process(self._run_command, request["argv"], link)
            channel.send("refused")
        finally:
            os._exit(0)

    def _receive_request(self, channel: Channel) -> Message | None:
        """Return the client's request once this process is as a fork of that client would be, and otherwise None."""
        channel.send("ready", pid=os.getpid())
        if not (request := channel.receive()) or request["interpreter"] != self._interpreter:
            return None
        try:
            _adopt_process_state(request, channel.take_descriptors())
        except (OSError, ValueError):  # for example a hard limit above the preloader's
            return None
        if any(os.environ.get(name) != value for name, value in self._read_variables.items()):
            return None
        if request["mode"] == "headless" and not _die_with_client(channel):
            return None
        return request


def _adopt_process_state(request: Message, descriptors: list[int]) -> None:
    """Take on all that a process inherits from its parent, and that `describe_confinement` does not compare."""
    for number, limits in enumerate(request["limits"]):
        resource.setrlimit(number, limits)
    os.umask(request["umask"])
    os.fchdir(directory_fd := descriptors.pop())
    os.close(directory_fd)
    os.environb.clear()
    os.environb.update(request["environment"])
    time.tzset()
    tempfile.tempdir = None
    sys.argv = [request["program"], *request["argv"]]
    for signal_number in _INHERITED_SIGNALS:
        default = signal.default_int_handler if signal_number == signal.SIGINT else signal.SIG_DFL
        signal.signal(signal_number, signal.SIG_IGN if signal_number in request["ignored_signals"] else default)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked_signals"])
    adopt_standard_streams(descriptors)
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        encoding, errors = request["encodings"][fd]
        is_unbuffered = bool(fd and getattr(sys, name).write_through)
        file = open(fd, "wb" if fd else "rb", 0 if is_unbuffered else -1, closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(file, encoding, errors, "\n", fd == 2 or os.isatty(fd), is_unbuffered)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    _set_process_name("harness-tui")


def _die_with_client(channel: Channel) -> bool:
    """Have the kernel kill this process when the client dies, even while stopped, as a run in the client would be.

    A headless client sends nothing after its request, so the only event is its exit. Returns False if it has exited.
    """
    fcntl.fcntl(channel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(channel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(channel, fcntl.F_SETFL, fcntl.fcntl(channel, fcntl.F_GETFL) | os.O_ASYNC)
    return not select.select([channel], [], [], 0)[0]


def _read_io_priority(pid: int) -> int:
    """It is not in /proc, and the client cannot afford to import ctypes."""
    number = _IOPRIO_GET_BY_MACHINE.get(os.uname().machine)
    return int(ctypes.CDLL(None).syscall(number, 1, pid)) if number else 0


def _set_process_name(name: str) -> None:
    with suppress(OSError), open("/proc/self/comm", "w", encoding="ascii") as file:
        file.write(name)


@contextmanager
def _record_variable_reads(values_by_name: dict[str, str | None]) -> Iterator[None]:
    """Record each variable that is looked up in this context, with its value outside the context."""
    environment_type: type[Mapping[str, str]] = type(os.environ)
    original = dict(os.environ)

    def record_read(self: Mapping[str, str], name: str) -> str:
        if name not in _PER_CLIENT_VARIABLES:
            values_by_name[name] = original.get(name)
        return environment_type.__getitem__(self, name)

    os.environ.__class__ = type("RecordingEnvironment", (environment_type,), {"__getitem__": record_read})
    try:
        yield
    finally:
        os.environ.__class__ = environment_type  # type: ignore[assignment]
