"""`harness-tui attach`: brings a live session to this terminal. The launcher handles the usual forms by itself."""

import argparse
import os

from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.process import live_sessions
from harness_tui.process.launcher import attach_terminal


def main(arguments: list[str]) -> int:
    description = "Show a live session in this terminal, taking it over from any other."
    parser = argparse.ArgumentParser(prog="harness-tui attach", description=description)
    parser.add_argument(
        "id", nargs="?", default="", metavar="ID", help="its id or a prefix; by default the latest here"
    )
    if id_prefix := parser.parse_args(arguments).id:
        path = live_sessions.find_session_socket(id_prefix)
    elif not (path := "".join(live_sessions.list_attach_candidates(""))):
        raise SettingsError(
            "No session is running in this directory; `harness-tui ps` lists those elsewhere, and "
            "`harness-tui --continue` reopens the latest conversation.",
            "not_found",
        )
    if not (os.isatty(0) and os.isatty(1)):
        raise SettingsError("`harness-tui attach` needs a terminal; from a script, use `harness-tui send ID TEXT`.")
    if (status := attach_terminal(path)) is None:
        raise HarnessError("The session has ended; `harness-tui --continue` reopens its conversation.", "unavailable")
    return status
