"""`harness-tui send`: a message to a live session."""

import argparse

from harness_tui.core.errors import SettingsError
from harness_tui.core.text import replace_surrogates
from harness_tui.process import live_sessions


def main(arguments: list[str]) -> int:
    description = (
        "Send a message to a live session's lead, or with `@name` to a teammate, and return once it is stored."
    )
    parser = argparse.ArgumentParser(prog="harness-tui send", description=description)
    parser.add_argument("id", metavar="ID", help="its id, or the start of it")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="TEXT", help="the message; - reads standard input")
    args = parser.parse_args(arguments)
    path = live_sessions.find_session_socket(args.id)
    text = " ".join(args.words)
    if text == "-":
        from harness_tui.headless.stdin import read_piped_input

        text = read_piped_input(wait_for_eof=True)
    if not text.strip():
        raise SettingsError('The message is empty: harness-tui send ID "what to do".')
    live_sessions.send_message(path, replace_surrogates(text.strip()))
    return 0
