"""`--continue` and `--resume` for a conversation that a live session has open."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.config import Config, Flags
from harness_tui.process import live_sessions

if TYPE_CHECKING:
    from harness_tui.process.live_sessions import SessionStatus
    from harness_tui.process.session_process import ClientLink


def join_live_conversation(config: Config, resume: str, prompt: str, link: ClientLink | None) -> bool:
    """Pass the client and `prompt` to the session that has `resume` open, and return whether there is one.

    A session that is closing is waited for instead. Raises `HarnessError` for a run that cannot join.
    """
    if not (status := _find_status(config, resume)):
        return False
    path, short_id = status["socket_path"], status["id"][:8]
    if status["is_closing"]:
        print(f"harness-tui: Waiting for {short_id} to close.", file=sys.stderr, flush=True)
        live_sessions.wait_until_ended(path)
        return False
    if not link or link.mode == "headless":
        raise HarnessError(
            f"That conversation is open in another harness-tui; use `harness-tui send {short_id} TEXT`, "
            f"or `harness-tui stop {short_id}` first.",
            "busy",
        )
    notice = ""
    if config.flags.compute_digest() not in (status["launch_options"], Flags().compute_digest()):
        notice = (
            "This conversation was already running with other options, so those of this launch have no effect. "
            f"To apply them, run `harness-tui stop {short_id}` first."
        )
    if link.mode == "interactive":
        link.dismiss("switch", paths=[path], prompt=prompt, notice=notice)
    elif notice:
        raise HarnessError(notice, "busy")
    else:
        if prompt:
            live_sessions.send_message(path, prompt)
        print(status["id"])
    return True


def _find_status(config: Config, resume: str) -> SessionStatus | None:
    if not (paths := live_sessions.list_session_sockets("" if resume == "latest" else resume)):
        return None
    if resume == "latest":
        from harness_tui.local_project import open_project

        with closing(open_project(config.paths)) as project:
            latest_ids = [info.id for info in project.search_sessions()[:1]]
        paths = [path for path in paths if live_sessions.parse_session_id(path) in latest_ids]
    workspace = str(config.paths.workspace)
    statuses = [status for status in live_sessions.query_statuses(paths) if status["directory"] == workspace]
    return statuses[0] if len(statuses) == 1 else None
