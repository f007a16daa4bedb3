"""Formats tasks and teammate statuses for models, the CLI and the TUI."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.team.tasks import Task, format_task_id, format_task_ids
from harness_tui.core.text import format_list

if TYPE_CHECKING:
    from harness_tui.core.events import Activity
    from harness_tui.core.team.events import TeammateStatus

SHARED_DIRECTORY_NOTICE = "This is not a git repository, so teammates share one directory: assign different files."


def format_task_line(task: Task, session: str | None = None) -> str:
    """Return a one-line summary of `task`, labelled if it belongs to a session other than `session`."""
    labels: list[str] = [task.attempt_outcome or task.status]
    if task.is_attempt:
        labels.append(f"attempt by {task.attempt_model}")
    if task.attempt_count:
        labels.append(f"best of {task.attempt_count}")
    if task.owner:
        labels.append(f"kept for {task.owner}" if task.status == "pending" else task.owner)
    if task.is_open and task.open_blockers:
        labels.append(f"blocked by {format_task_ids(task.open_blockers)}")
    if task.is_in_review:
        labels.append("passed" if task.is_attempt else "in review")
    if task.on_hold:
        labels.append("on hold")
    if session is not None and task.is_open and not task.is_in_session(session):
        labels.append("from another conversation")
    return f"{task.id} [{', '.join(labels)}] {task.subject}"


def format_task_instructions(task: Task) -> str:
    """Return the title, description and check command of `task`. An attempt goes by the id of its task."""
    check = f"Its check, which complete_task runs: {task.check}" if task.check else ""
    return "\n".join(filter(None, [f"{format_task_id(task.root_number)}: {task.subject}", task.description, check]))


def describe_merged_files(paths: Sequence[str], workspace: Path) -> str:
    """Return sentences for the lead that list the changed and the deleted files among a landing's `paths`."""
    deleted = [path for path in paths if not os.path.lexists(workspace / path)]
    groups = {"changed": sorted({*paths} - {*deleted}), "deleted": deleted}
    return "".join(f" It {verb} {format_list(group, 8)}." for verb, group in groups.items() if group)


def describe_teammate_status(status: TeammateStatus, activity: Activity | None) -> str:
    """Describe a teammate's current `activity`, or the reason that it is idle."""
    if status.state == "stopped":
        return "shut down"
    if activity and activity.state != "idle":
        return ("shutting down: " if status.is_shutting_down else "") + describe_activity(activity)
    if status.state != "active":
        return f"{status.state}: {status.reason}" if status.reason else status.state
    if status.wait_reason == "plan":
        return f"plan {status.wait_target} is open"
    return f"waits for {status.wait_target}" if status.wait_reason else "idle"


def describe_activity(activity: Activity) -> str:
    if activity.state == "needs_you":
        return "needs you"
    if activity.state == "retrying":
        return "rate-limited" if "limiting the rate" in activity.detail else f"retrying: {activity.detail}"
    return activity.detail.removeprefix("bash ") or activity.state
