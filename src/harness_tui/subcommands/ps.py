"""`harness-tui ps`: the live sessions of all projects."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness_tui.core.text import escape_control_chars, format_cost, one_line
from harness_tui.process import live_sessions

if TYPE_CHECKING:
    from harness_tui.process.live_sessions import SessionStatus

_INTERNAL_FIELDS = ("origin_directory", "updated", "is_closing", "launch_options", "socket_path")
_HEADINGS = ("ID", "STATE", "TASKS", "COST", "DIRECTORY", "TITLE")
_MAX_PIPED_WIDTH = 1000
_MIN_DIRECTORY_WIDTH = 12
_MIN_TITLE_WIDTH = 20


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="harness-tui ps", description="List the live sessions of all projects.")
    parser.add_argument(
        "--json", action="store_true", help="print a list of {id, pid, directory, title, state, cost_usd, ...}"
    )
    args = parser.parse_args(arguments)
    paths = live_sessions.list_session_sockets()
    statuses = live_sessions.query_statuses(paths)
    if args.json:
        rows = [{name: value for name, value in each.items() if name not in _INTERNAL_FIELDS} for each in statuses]
        print(json.dumps(rows, indent=2))
    else:
        max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _MAX_PIPED_WIDTH
        print(format_table(statuses, max_width) if statuses else "No session is running.")
    for path in set(paths) - {status["socket_path"] for status in statuses}:
        if live_sessions.list_session_sockets(short_id := live_sessions.parse_session_id(path)[:8]):
            print(f"harness-tui: {short_id} does not respond; `harness-tui stop {short_id}` ends it.", file=sys.stderr)
    return 0


def format_table(statuses: Sequence[SessionStatus], max_width: int) -> str:
    """Return a table of `statuses`, with directories and titles truncated so that rows fit in `max_width` cells."""
    rows = [_HEADINGS, *map(_format_cells, statuses)]
    widths = [max(_count_cells(row[index]) for row in rows) + 2 for index in range(len(_HEADINGS) - 1)]
    widths[-1] = min(widths[-1], max(max_width - sum(widths[:-1]) - _MIN_TITLE_WIDTH, _MIN_DIRECTORY_WIDTH))
    title_width = max(max_width - sum(widths), 2)
    rows = [(*row[:-2], _truncate_start(row[-2], widths[-1] - 2), _truncate_end(row[-1], title_width)) for row in rows]
    lines = []
    for row, waiting_for in zip(rows, ["", *(status["waiting_for"] for status in statuses)], strict=True):
        padded = (cell + " " * (width - _count_cells(cell)) for cell, width in zip(row, widths, strict=False))
        lines.append("".join(padded) + row[-1])
        if waiting_for:
            detail = _truncate_end(f"↳ {escape_control_chars(waiting_for)}", max(max_width - widths[0], 2))
            lines.append(" " * widths[0] + detail)
    return "\n".join(line.rstrip() for line in lines)


def _format_cells(status: SessionStatus) -> tuple[str, ...]:
    return (
        status["id"][:8],
        status["state"] + (", attached" if status["attached"] else ""),
        f"{status['tasks_done']}/{status['tasks_total']}" if status["tasks_total"] else "-",
        format_cost(status["cost_usd"]),
        one_line(escape_control_chars(live_sessions.abbreviate_home(status["directory"])), 4096),
        escape_control_chars(status["title"]),
    )


def _truncate_end(text: str, width: int) -> str:
    text = one_line(text, width)
    while _count_cells(text) > width:  # a wide character takes two cells
        text = f"{text[:-2]}…"
    return text


def _truncate_start(text: str, width: int) -> str:
    return _truncate_end(text[::-1], width)[::-1]


def _count_cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
