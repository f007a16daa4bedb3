"""`harness-tui tasks approve` and `harness-tui tasks reject`."""

import argparse
import os
import sys

from harness_tui.core.api.project import ProjectApi
from harness_tui.core.errors import SettingsError
from harness_tui.core.text import strip_control_chars
from harness_tui.local_project import find_local_paths


def add_arguments(approve: argparse.ArgumentParser, reject: argparse.ArgumentParser) -> None:
    approve.description = "Approve a task that is in review, check it again, and land it. It needs no model."
    reject.description = "Return a task that is in review to its author, with its work kept."
    for parser in (approve, reject):
        parser.add_argument("task_id", metavar="ID")
    reject.add_argument("--feedback", required=True, metavar="TEXT", help="what should change")


def decide_review(project: ProjectApi, args: argparse.Namespace) -> int:
    """Return 1 if an approved task did not land."""
    import asyncio

    from harness_tui.core.settings.config import Config, Flags

    config = Config.load(find_local_paths().workspace, os.environ, Flags(interactive=False))
    if args.action == "reject":
        if not args.feedback.strip():
            raise SettingsError("--feedback needs a text that says what should change.")
        print(strip_control_chars(project.reject_task(args.task_id, config.redact(args.feedback))))
        return 0
    outcome = asyncio.run(project.approve_task(config, args.task_id))
    print(strip_control_chars(outcome.text), file=sys.stdout if outcome.is_landed else sys.stderr)
    return int(not outcome.is_landed)
