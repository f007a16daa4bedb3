"""Commits and skipped tasks, as both dialogs show them."""

from typing import Any

from harness_tui.core.api.commits import SkippedTask, TaskCommit
from harness_tui.tui.features.commits.list_dialog import ListRow
from harness_tui.tui.rendering.blocks import DocumentPart
from harness_tui.tui.rendering.diff import render_diff


def render_commit(commit: TaskCommit) -> list[DocumentPart]:
    """Return the message, branch, warnings and patch of `commit`."""
    stacked = f", stacked on {', '.join(commit.parent_branches)}" if commit.parent_branches else ""
    body = commit.message.partition("\n")[2].strip()
    return [
        [(commit.subject, "bold")],
        *([[(body, "")]] if body else []),
        [(f"on {commit.branch or 'a detached HEAD'}{stacked}", "muted")],
        *([(warning, "warning")] for warning in commit.warnings),
        "",
        render_diff(commit.patch),
    ]


def render_skipped_row(task: SkippedTask) -> ListRow[Any]:
    marker = ("✗ ", "warning") if task.is_blocked else ("– ", "muted")
    text = task.reason.removeprefix(task.task_id).strip().partition("\n")[0]
    return ListRow(task, [marker, (f"{task.task_id}  ", "muted"), (text, "muted")], [])
