"""`harness-tui tasks commit`."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from harness_tui.core.api.project import ProjectApi
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.text import strip_control_chars
from harness_tui.local_project import find_local_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Make one commit for each landed task. No file changes, and your other edits stay out."
    parser.add_argument("task_ids", nargs="*", metavar="ID", help="by default, every task that is not committed")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--branch", metavar="NAME", help="commit there; HEAD and the index stay")
    target.add_argument("--branch-per-task", action="store_true", help="stacked only where a task needs another")
    parser.add_argument("-m", "--message", metavar="TEXT", help="the message, if there is one commit")
    parser.add_argument("-e", "--edit", action="store_true", help="edit each message first")
    parser.add_argument("-n", "--dry-run", action="store_true", help="list the commits, and make none")


def commit_tasks(project: ProjectApi, args: argparse.Namespace) -> int:
    """Return 1 if a task could not be committed."""
    import asyncio

    from msgspec.structs import replace

    from harness_tui.core.api.commits import CommitRequest
    from harness_tui.core.settings.config import Config, Flags

    if args.branch is not None and not args.branch.strip():
        raise SettingsError("--branch needs a name.")
    config = Config.load(find_local_paths().workspace, os.environ, Flags(interactive=False))
    task_ids = tuple(each for raw_ids in args.task_ids for each in raw_ids.split(",") if each.strip())
    request = CommitRequest(task_ids=task_ids, branch=args.branch or "", branch_per_task=args.branch_per_task)
    if args.edit or args.message is not None:
        preview = asyncio.run(project.commit_tasks(config, request, is_preview=True))
        if args.message is not None and len(preview.commits) > 1:
            raise SettingsError(
                f"--message is for one commit, not {len(preview.commits)}; name one task, or use --edit."
            )
        messages = {each.task_id: each.message if args.message is None else args.message for each in preview.commits}
        if args.edit:
            messages = {task_id: _edit_message(message) for task_id, message in messages.items()}
        request = replace(request, messages=messages, max_landing_id=preview.max_landing_id)
    report = asyncio.run(project.commit_tasks(config, request, is_preview=args.dry_run))
    if not project.list_tasks():
        print(f"{config.paths.workspace} has no tasks. Each directory that the app starts in has its own board.")
        return 0
    reasons = {each.reason for each in report.skipped_tasks if each.is_blocked}
    for line in report.format_lines(is_preview=args.dry_run):
        print(strip_control_chars(line), file=sys.stderr if line in reasons else sys.stdout)
    return int(report.has_blocked_tasks)


def _edit_message(message: str) -> str:
    """Return `message` as the user leaves it in git's editor. Raises `HarnessError` if the editor fails."""
    editor = subprocess.run(("git", "var", "GIT_EDITOR"), capture_output=True, text=True, check=False).stdout.strip()
    with tempfile.TemporaryDirectory(prefix="harness-") as directory:
        path = Path(directory, "COMMIT_EDITMSG")
        path.write_text(f"{message}\n", encoding="utf-8")
        if status := subprocess.call(f"{editor or 'vi'} {shlex.quote(str(path))}", shell=True):
            raise HarnessError(f"The editor `{editor}` ended with status {status}, so nothing was committed.")
        return path.read_text(encoding="utf-8-sig", errors="replace")
