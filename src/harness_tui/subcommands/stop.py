"""`harness-tui stop`: ends a live session."""

import argparse

from harness_tui.process.live_sessions import find_session_socket
from harness_tui.process.termination import stop_session


def main(arguments: list[str]) -> int:
    description = "Stop a live session, and return when it has ended. Its conversation is kept."
    parser = argparse.ArgumentParser(prog="harness-tui stop", description=description)
    parser.add_argument("id", metavar="ID", help="its id, or the start of it")
    stop_session(find_session_socket(parser.parse_args(arguments).id))
    return 0
