"""Stops a session or a preloader, and waits for its process to end."""

import signal
import time
from contextlib import closing, suppress

import psutil

from harness_tui.core.errors import HarnessError
from harness_tui.process import sockets
from harness_tui.process.live_sessions import REPLY_TIMEOUT_SECONDS, receive_before

_CLOSE_TIMEOUT_SECONDS = 120  # a merge that is being applied and the SessionEnd hooks finish first
_POLL_INTERVAL_SECONDS = 0.01


def stop_session(path: str) -> None:
    """Stop the session at `path`. One that is suspended is continued, and one that does not end in time is killed.

    Raises `HarnessError` if the session refuses the connection.
    """
    if not (channel := sockets.connect(path)):
        return
    with closing(channel), suppress(psutil.NoSuchProcess):
        pid = channel.get_peer_ids()[0]
        process = psutil.Process(pid) if pid else None  # it is invisible from another PID namespace
        channel.send("stop")
        if process:
            process.resume()
        is_closing = bool(receive_before(channel, time.monotonic() + REPLY_TIMEOUT_SECONDS))
        if not (is_closing or channel.is_open) and sockets.is_listening(path):
            raise HarnessError("The session takes no requests from a process that is more confined.", "denied")
        if process:
            _wait_or_kill(process, _CLOSE_TIMEOUT_SECONDS if is_closing else REPLY_TIMEOUT_SECONDS)
        else:
            while channel.receive():
                pass
    sockets.is_listening(path)  # removes the socket of a killed process


def stop_process(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.terminate()
        _wait_or_kill(process, REPLY_TIMEOUT_SECONDS)


def _wait_or_kill(process: psutil.Process, timeout_seconds: float) -> None:
    """`Process.wait` would also wait for the parent to reap it."""
    deadline = time.monotonic() + timeout_seconds
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            process.send_signal(signal.SIGKILL)
        time.sleep(_POLL_INTERVAL_SECONDS)
