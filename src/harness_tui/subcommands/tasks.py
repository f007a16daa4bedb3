"""`harness-tui tasks`: this project's board. It works beside a running app."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import groupby

from harness_tui.core.api.project import ProjectApi
from harness_tui.core.team.formatting import format_task_line
from harness_tui.core.team.tasks import Task, format_task_id
from harness_tui.core.text import strip_control_chars
from harness_tui.local_project import find_local_paths, open_project
from harness_tui.subcommands import task_commits, task_reviews

# A redacted secret, a byte that is not UTF-8, a binary file or truncation.
_OMISSION_PATTERN = r" hidden\]|\ufffd|\nBinary files |\n\[Further changes "


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="harness-tui tasks", description="List this project's tasks.")
    parser.add_argument(
        "--json", action="store_true", help="print {id, subject, status, phase, owner, blockedBy} for each"
    )
    actions = parser.add_subparsers(dest="action")
    add = actions.add_parser("add", help="add a task, which any idle teammate may claim")
    add.add_argument("subject", nargs="+", metavar="SUBJECT")
    add.add_argument("--description", default="", metavar="TEXT")
    add.add_argument("--check", default="", metavar="COMMAND", help="must pass before the work lands")
    add.add_argument("--blocked-by", action="append", default=[], metavar="ID", help="a task that must come first")
    add.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print the new task as JSON")
    task_commits.add_arguments(actions.add_parser("commit", help="make one commit for each landed task"))
    diff = actions.add_parser("diff", help="print a task's patch")
    diff.add_argument("task_id", metavar="ID")
    diff.add_argument("--binary", action="store_true", help="print it exact and unredacted, for `git apply`")
    task_reviews.add_arguments(
        actions.add_parser("approve", help="approve a task in review, and land it"),
        actions.add_parser("reject", help="return a task in review to its author"),
    )
    args = parser.parse_args(arguments)
    with closing(open_project()) as project:
        if args.action == "commit":
            return task_commits.commit_tasks(project, args)
        if args.action in ("approve", "reject"):
            return task_reviews.decide_review(project, args)
        if args.action == "diff":
            _print_diff(project, args.task_id, args.binary)
        elif args.action == "add":
            blockers = [each for raw_ids in args.blocked_by for each in raw_ids.split(",")]
            task = project.create_task(" ".join(args.subject), args.description, blockers, args.check)
            print(json.dumps(_serialize_task(task), indent=2) if args.json else strip_control_chars(task.title))
        elif args.json:
            phases = {entry.task: entry.phase for entry in project.list_queue_entries()}
            print(json.dumps(_serialize_board(project.list_tasks(), phases), indent=2))
        else:
            print(strip_control_chars("\n".join(map(format_task_line, project.list_tasks()))) or "The board is empty.")
    return 0


def _print_diff(project: ProjectApi, task_id: str, is_binary: bool) -> None:
    """Control characters are removed only for a terminal, so that a redirected patch applies."""
    import asyncio

    from harness_tui.core.settings.config import Config, Flags

    config = Config.load(find_local_paths().workspace, os.environ, Flags(interactive=False))
    patch = asyncio.run(project.get_task_diff(config, task_id, is_binary))
    if sys.stdout.isatty():
        print(strip_control_chars(patch.decode(errors="replace")), end="")
        return
    sys.stdout.buffer.write(patch)
    if not is_binary and re.search(_OMISSION_PATTERN, patch.decode()):
        print("harness-tui: This patch hides or omits some content; add --binary to apply it.", file=sys.stderr)


def _serialize_board(tasks: Iterable[Task], phases: Mapping[str, str]) -> list[dict[str, object]]:
    """`tasks` has each task before its attempts, which are nested in it."""
    serialized = []
    for _, (task, *attempts) in groupby(tasks, lambda task: task.root_number):
        nested = [
            _serialize_task(each, phases.get(each.id))
            | {"model": each.attempt_model, "outcome": each.attempt_outcome or None}
            for each in attempts
        ]
        serialized.append(_serialize_task(task, phases.get(task.id)) | ({"attempts": nested} if nested else {}))
    return serialized


def _serialize_task(task: Task, phase: str | None = None) -> dict[str, object]:
    return {
        "id": task.id,
        "subject": task.subject,
        "status": task.status,
        "phase": phase or ("in_review" if task.is_in_review else None),
        "owner": task.owner or None,
        "blockedBy": [format_task_id(number) for number in task.blockers],
    }
