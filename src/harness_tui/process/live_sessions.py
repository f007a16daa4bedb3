"""Finds the live sessions of all projects, and sends them requests. Every function blocks."""

from __future__ import annotations

import os
import select
import time

from harness_tui.process import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, TypedDict

    from harness_tui.process.channel import Channel, Message

    class SessionStatus(TypedDict):
        id: str
        pid: int
        directory: str
        origin_directory: str  # the directory for which `--worktree` made `directory`; otherwise empty
        title: str
        state: Literal["working", "needs_input", "idle"]
        cost_usd: float | None  # None if a price is unknown
        tasks_done: int
        tasks_total: int
        waiting_for: str
        attached: bool
        updated: float  # when the conversation was opened or last got a message from the user
        is_closing: bool
        launch_options: str
        socket_path: str


REPLY_TIMEOUT_SECONDS = 5


def format_socket_name(session_id: str) -> str:
    """The process id keeps a new socket from being deleted in place of a stale one of the same conversation."""
    return f"{sockets.SESSION_PREFIX}{session_id}.{os.getpid()}"


def parse_session_id(path: str) -> str:
    return os.path.basename(path).split(".")[1]


def list_session_sockets(id_prefix: str = "") -> list[str]:
    """Return the sockets of the live sessions whose ids start with `id_prefix`."""
    return list(filter(sockets.is_listening, sockets.list_sockets(sockets.SESSION_PREFIX + id_prefix.strip().lower())))


def list_attach_candidates(id_prefix: str) -> list[str]:
    """Return the sockets that match `id_prefix` or, if that is empty, the one of this directory's latest session."""
    if id_prefix.strip():
        return list_session_sockets(id_prefix)
    statuses = query_statuses(list_session_sockets())
    directory = os.path.realpath(os.curdir)
    statuses = [each for each in statuses if directory in (each["directory"], each["origin_directory"])]
    return [each["socket_path"] for each in statuses if not each["is_closing"]][:1]


def find_session_socket(id_prefix: str) -> str:
    """Return the socket of the one live session whose id starts with `id_prefix`. Raises `SettingsError`."""
    from harness_tui.core.errors import SettingsError

    paths = list_session_sockets(id_prefix) if id_prefix.strip() else []
    if len(paths) != 1:
        count = "Several live sessions have" if paths else "No live session has"
        raise SettingsError(f"{count} the id {id_prefix!r}; `harness-tui ps` lists them.", "not_found")
    return paths[0]


def query_statuses(paths: list[str]) -> list[SessionStatus]:
    """Return the status of each session of `paths` that replies within `REPLY_TIMEOUT_SECONDS`, latest first."""
    channels = {path: channel for path in paths if (channel := sockets.connect(path))}
    for channel in channels.values():
        channel.send("get_status")
    deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
    statuses = []
    for path, channel in channels.items():
        if reply := receive_before(channel, deadline):
            statuses.append(reply["status"] | {"socket_path": path})
        channel.close()
    return sorted(statuses, key=lambda status: -status["updated"])


def send_message(path: str, text: str) -> None:
    """Deliver `text` to the session at `path` as the user's message. Raises `HarnessError` unless it was stored."""
    from harness_tui.core.errors import HarnessError

    reply = None
    if channel := sockets.connect(path):
        channel.send("send_message", text=text)
        reply = channel.receive()
        channel.close()
    if not reply or reply["kind"] == "closing":
        raise HarnessError("The session has ended, so the message was not sent.", "unavailable")
    if error := reply.get("error"):
        raise HarnessError(error)


def wait_until_ended(path: str) -> None:
    if channel := sockets.connect(path):
        channel.receive()
        channel.close()


def abbreviate_home(directory: str) -> str:
    home = os.path.expanduser("~")
    return f"~{directory[len(home) :]}" if f"{directory}/".startswith(f"{home}/") else directory


def receive_before(channel: Channel, deadline: float) -> Message | None:
    """Return the next message, or None at the end of input or at `deadline`, a `time.monotonic` value."""
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    while (message := channel.pop_message()) is None and channel.is_open:
        if not poller.poll(max(deadline - time.monotonic(), 0) * 1000):
            break
        channel.read_available()
    return message
