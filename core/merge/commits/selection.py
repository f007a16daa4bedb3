"""Chooses the changes to commit, orders them, and says why a task is left out."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby

from harness_tui.core.merge.commits.changes import LandedChange
from harness_tui.core.merge.commits.dependencies import ChangeStatus, DependencyAnalyzer
from harness_tui.core.merge.commits.records import SkippedTask
from harness_tui.core.text import format_list


def select_changes(
    analyzer: DependencyAnalyzer, task_ids: Collection[str], format_path: Callable[[str], str]
) -> tuple[list[LandedChange], list[SkippedTask]]:
    """Return the uncommitted changes of `task_ids`, or of all tasks if it is empty, and the tasks that are left out.

    A task is committed whole or not at all.
    """
    statuses = analyzer.statuses
    uncommitted = [change for change, status in statuses.items() if status.state != "committed"]
    needed = analyzer.list_with_needs(change for change in uncommitted if not statuses[change].is_reverted)
    present_ids = {change.task_id for change in needed}
    selected, skipped = [], []
    for task_id in task_ids or dict.fromkeys(change.task_id for change in uncommitted):
        changes = [change for change in uncommitted if change.task_id == task_id]
        if blocked := next((statuses[each] for each in changes if statuses[each].state == "blocked"), None):
            skipped.append(_describe_blocked_task(task_id, blocked, format_path))
        elif not changes:
            skipped.append(SkippedTask(task_id, f"{task_id} has no uncommitted change.", is_blocked=False))
        elif task_id not in present_ids:
            reason = f"{task_id} is not committed, since its change is no longer in the working tree."
            skipped.append(SkippedTask(task_id, reason, is_blocked=bool(task_ids)))
        else:
            selected += changes
    return sorted(selected, key=lambda change: change.landing.id), skipped


def group_changes(analyzer: DependencyAnalyzer, changes: Sequence[LandedChange]) -> Iterator[list[LandedChange]]:
    """Yield the changes of one commit at a time, each after those that it needs.

    A task gets one commit, unless its rework needs another task that needs its first landing.
    """
    remaining = list(changes)
    while remaining:
        groups = ([each for each in remaining if each.task_id == change.task_id] for change in remaining)
        leading_changes = list(next(groupby(remaining, lambda change: change.task_id))[1])
        group = next(
            (each for each in groups if set(analyzer.list_with_needs(each)).intersection(remaining) == set(each)),
            leading_changes,
        )
        remaining = [change for change in remaining if change not in group]
        yield group


def describe_missing_needs(task_id: str, missing: Sequence[LandedChange], link: str) -> SkippedTask:
    """`link` is the file or name through which the task needs one of `missing`."""
    needed_ids = tuple(dict.fromkeys(change.task_id for change in missing))
    names = format_list(needed_ids)
    reason = f"{task_id} is not committed: it needs {names} ({link}). Commit {names} first, or together with it."
    return SkippedTask(task_id, reason, needed_task_ids=needed_ids)


def _describe_blocked_task(task_id: str, status: ChangeStatus, format_path: Callable[[str], str]) -> SkippedTask:
    files = format_list(map(format_path, status.conflicted_paths), 5)
    if blockers := [change for change in status.needs if change.task_id != task_id]:
        return describe_missing_needs(task_id, blockers, files)
    reason = f"{task_id} is not committed: it needs an uncommitted edit of {files}, which is no part of a task. "
    return SkippedTask(task_id, f"{reason}Commit that edit first, or commit both by hand.")
