"""A child process without a terminal, whose I/O runs on the event loop."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.host.local.processes import process_tags

OutputSink = Callable[[bytes], object]

_CHUNK_BYTES = 2**16
_MAX_BUFFERED_CHUNKS = 32  # more than the capacity of any pipe
_SYS_PIDFD_OPEN = 434
_POLL_INTERVAL_SECONDS = 1  # used where pidfd is unavailable to report a descendant's exit


class Process:
    """Completion means process exit, not EOF, since a background descendant can hold the pipes open indefinitely."""

    def __init__(
        self, launch: LaunchSpec, tag: int, stdin: bytes | None, stdout: OutputSink, stderr: OutputSink | None
    ) -> None:
        """If `stderr` is None it is merged into `stdout`. If `stdin` is None it stays open for `write`."""
        self._loop = asyncio.get_running_loop()
        self._tags = range(tag, tag + 1)
        with process_tags.tag_child_processes(tag) as variables:
            self._child = child = subprocess.Popen(
                launch.argv,
                cwd=launch.cwd,
                env={**launch.env, **variables},
                stdin=subprocess.DEVNULL if stdin == b"" else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stderr else subprocess.STDOUT,
                pass_fds=launch.pass_fds,
                start_new_session=True,
                bufsize=0,
            )
        self.pid = child.pid
        self.exit_code: int | None = None  # 128 + N after signal N, as in a shell
        self.is_stopping = False
        self._owns_session_id = True
        self.exited = asyncio.Event()
        self.output_closed = asyncio.Event()  # set when every output pipe has closed
        self._pipes = {
            pipe.fileno(): (pipe, sink)
            for pipe, sink in ((child.stdout, stdout), (child.stderr, stderr))
            if pipe and sink
        }
        for fd in self._pipes:
            os.set_blocking(fd, False)
            self._loop.add_reader(fd, self._read_pipe, fd)
        self._stdin_buffer = bytearray()
        self._keep_stdin_open = stdin is None
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            self.write(stdin or b"")
        self._watch_exit()

    async def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit code, or None if the process is still running after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.exited.wait()
        return self.exit_code

    async def wait_for_descendants(self) -> None:
        """Wait until all descendants have exited. Call it after the process itself has exited."""
        while pids := self.list_descendants():
            if (fd := _open_pidfd(pids[0])) < 0:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS if pids[0] in self.list_descendants() else 0)
                continue
            self._loop.add_reader(fd, (exit_event := asyncio.Event()).set)
            try:
                await exit_event.wait()
            finally:
                self._loop.remove_reader(fd)
                os.close(fd)

    def is_waiting_for_keyboard(self) -> bool:
        """Return whether a descendant uses an output pipe as stdin. Vim does so at EOF, and then blocks forever."""
        pipe_stats = [os.fstat(fd) for fd in self._pipes]
        for pid in process_tags.find_tagged_processes(self._tags):
            with suppress(OSError):
                if any(os.path.samestat(os.stat(f"/proc/{pid}/fd/0"), pipe) for pipe in pipe_stats):  # noqa: PTH116
                    return True
        return False

    def write(self, data: bytes) -> None:
        if data and (pipe := self._child.stdin) and not pipe.closed:
            self._stdin_buffer += data
            self._loop.add_writer(pipe, self._flush_stdin)

    def stop(self) -> None:
        """Send SIGTERM to the process and its descendants, and SIGKILL after the grace period."""
        self.is_stopping = True
        self._send_signal(signal.SIGTERM)
        self._loop.call_later(process_tags.GRACE_PERIOD_SECONDS, self._send_signal, signal.SIGKILL)

    def kill(self) -> None:
        """Send SIGKILL to the process and its descendants."""
        self.is_stopping = True
        self._send_signal(signal.SIGKILL)

    def get_session_ids(self) -> tuple[int, ...]:
        """Return the id of its POSIX session while that may have members. Afterwards the system may reuse the id."""
        if self._owns_session_id and self._child.returncode is not None:
            may_have_members = not self.output_closed.is_set() or _can_signal(-self.pid)
            self._owns_session_id = may_have_members and not _can_signal(self.pid)
        return (self.pid,) if self._owns_session_id else ()

    def list_descendants(self) -> list[int]:
        """Return the pids of running descendants. The process table is scanned only if a cheap check suggests any."""
        if (
            self.output_closed.is_set()
            and not process_tags.may_have_tagged_processes(self._tags, self.pid)
            and not _can_signal(-self.pid)
        ):
            return []
        return process_tags.find_tagged_processes(self._tags, self.get_session_ids())

    def close_pipes(self) -> None:
        """Close the pipes to stdin, stdout and stderr."""
        for fd in list(self._pipes):
            self._close_pipe(fd)
        self.close_input()

    def _send_signal(self, signal_number: signal.Signals) -> None:
        if (
            not process_tags.signal_tagged_processes(self._tags, signal_number, self.get_session_ids())
            and self.exit_code is None
        ):
            with suppress(OSError):
                os.killpg(self.pid, signal_number)

    def _watch_exit(self) -> None:
        if (fd := _open_pidfd(self.pid)) < 0:
            threading.Thread(target=self._wait_in_thread, daemon=True).start()
            return

        def handle_exit() -> None:
            self._loop.remove_reader(fd)
            os.close(fd)
            self._reap_child()

        self._loop.add_reader(fd, handle_exit)

    def _wait_in_thread(self) -> None:
        self._child.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._reap_child)

    def _reap_child(self) -> None:
        code = self._child.wait()
        for fd in list(self._pipes):
            for _ in range(_MAX_BUFFERED_CHUNKS):
                if not self._read_pipe(fd):
                    break
        self.close_input()
        self.exit_code = code if code >= 0 else 128 - code
        self.exited.set()

    def _read_pipe(self, fd: int) -> bool:
        try:
            data = os.read(fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._pipes[fd][1](data)
        else:
            self._close_pipe(fd)
        return fd in self._pipes

    def _close_pipe(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        self._pipes.pop(fd)[0].close()
        if not self._pipes:
            self.output_closed.set()

    def _flush_stdin(self) -> None:
        assert self._child.stdin
        try:
            del self._stdin_buffer[: os.write(self._child.stdin.fileno(), self._stdin_buffer[:_CHUNK_BYTES])]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._stdin_buffer.clear()
        if not self._stdin_buffer and self._keep_stdin_open:
            self._loop.remove_writer(self._child.stdin)
        elif not self._stdin_buffer:
            self.close_input()

    def close_input(self) -> None:
        if (pipe := self._child.stdin) and not pipe.closed:
            self._loop.remove_writer(pipe)
            pipe.close()


def _can_signal(target: int) -> bool:
    """Whether the process `target` exists or, if `target` is negative, that process group."""
    try:
        os.kill(target, 0)
    except OSError:
        return False
    return True


def _open_pidfd(pid: int) -> int:
    """Return a descriptor that becomes readable when `pid` exits, or -1. uv's Python builds lack `os.pidfd_open`."""
    return _load_syscall()(_SYS_PIDFD_OPEN, pid, 0) if sys.platform == "linux" else -1


@cache
def _load_syscall() -> Callable[..., int]:
    import ctypes

    return ctypes.CDLL(None).syscall
