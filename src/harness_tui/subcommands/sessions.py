"""`harness-tui sessions`: this project's conversations."""

import argparse
import json
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime

from harness_tui.core.api.project import SessionInfo
from harness_tui.core.text import strip_control_chars
from harness_tui.local_project import open_project


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="harness-tui sessions", description="List this project's conversations.")
    parser.add_argument("--json", action="store_true", help="print a list of {id, title, created, updated}")
    parser.add_argument("--search", default="", metavar="WORDS", help="list only those that hold these words")
    actions = parser.add_subparsers(dest="action")
    purposes = {"export": "print one as Markdown", "fork": "copy one, and print the new id", "delete": "delete one"}
    for name, purpose in purposes.items():
        actions.add_parser(name, help=purpose).add_argument("id", metavar="ID", help="its id, or the start of it")
    args = parser.parse_args(arguments)
    with closing(open_project()) as project:
        if args.action is None:
            print(_format_sessions(project.search_sessions(args.search), args.json))
            return 0
        info = project.find_session(args.id)
        if args.action == "export":
            print(project.export_markdown(info.id), end="")
        elif args.action == "fork":
            print(project.fork_session(info.id).id)
        else:
            project.delete_session(info.id)
            print(f"Deleted {info.id[:8]}: {strip_control_chars(info.title)}")
    return 0


def _format_sessions(sessions: Sequence[SessionInfo], as_json: bool) -> str:
    if as_json:
        rows = [
            {
                "id": s.id,
                "title": s.title,
                "created": _format_timestamp(s.created),
                "updated": _format_timestamp(s.updated),
            }
            for s in sessions
        ]
        return json.dumps(rows, indent=2)
    lines = (
        f"{s.id[:8]}  {datetime.fromtimestamp(s.updated):%Y-%m-%d %H:%M}  {strip_control_chars(s.title)}"
        for s in sessions
    )
    return "\n".join(lines) or "No conversations found in this directory."


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")
