"""Computes the workspace without a task's landings, or finds the later tasks that prevent that."""

from collections.abc import Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES, StoredMerge, WorktreeStore
from harness_tui.core.worktrees.task_patches import has_trees
from harness_tui.core.worktrees.three_way_merge import merge_trees
from harness_tui.core.worktrees.workspace import Workspace

_MAX_TESTED_TASKS = 20  # testing which tasks are needed takes a number of merges that is quadratic in this


async def plan_undo(workspace: Workspace, records: WorktreeStore, task: str) -> tuple[str, str]:
    """Return the workspace's current tree, and that tree without any landing of `task`.

    Raises `HarnessError` if `task` has not landed, is reopened, is too old, or conflicts with later changes.
    """
    if not (merges := records.list_task_merges(task)):
        raise HarnessError(f"{task} has not landed, so there is nothing to undo.", "invalid_state")
    if not records.find_completed_merge(task):
        raise HarnessError(f"{task} is reopened; wait for its rework or cancel that, then undo it.", "busy")
    if not await has_trees(workspace.git, [(each.tree_before, each.tree_after) for _, each in merges]):
        text = f"{task} is too old to undo: only the last {MAX_UNDOABLE_MERGES} landings are kept."
        raise HarnessError(text, "limit_exceeded")
    current_tree = await workspace.snapshots.take_snapshot()
    tree, conflicted_paths = await _revert_merges(workspace.git, current_tree, merges)
    if conflicted_paths:
        files = list(map(workspace.format_path, conflicted_paths))
        reason = await _explain_conflict(workspace.git, records, current_tree, merges, files)
        raise HarnessError(f"{task} was not undone: {reason}", "merge_conflict")
    return current_tree, tree


async def _revert_merges(git: Git, tree: str, merges: Sequence[StoredMerge]) -> tuple[str, list[str]]:
    """Return `tree` without `merges`, and the paths of the first conflict."""
    for _, merge_record in sorted(merges, key=lambda each: -each[0]):
        merge = await merge_trees(git, merge_record.tree_after, tree, merge_record.tree_before)
        if merge.conflicted_paths:
            return tree, merge.conflicted_paths
        tree = merge.tree
    return tree, []


async def _explain_conflict(
    git: Git, records: WorktreeStore, tree: str, merges: Sequence[StoredMerge], conflicted_files: Sequence[str]
) -> str:
    """Name the tasks that must be undone before `merges` can be, newest first."""
    first_id, first_record = merges[0]
    files = {*conflicted_files, *(file for _, each in merges for file in each.files)}
    later_merges: dict[str, list[StoredMerge]] = {}
    for merge_id, each in records.list_merges("landed", MAX_UNDOABLE_MERGES):
        if merge_id > first_id and each.task != first_record.task and not files.isdisjoint(each.files):
            later_merges.setdefault(each.task, []).append((merge_id, each))

    async def can_revert(tasks: Sequence[str]) -> bool:
        return not (await _revert_merges(git, tree, [*merges, *(x for task in tasks for x in later_merges[task])]))[1]

    tasks, location = list(later_merges), f"in {format_list(conflicted_files)}"
    if not tasks:
        return f"later changes build on it {location}. No task made them; revert them first."
    if not await can_revert(tasks):
        return f"later changes build on it {location}, which {format_list(tasks)} and other edits have changed since."
    for task in tasks[:_MAX_TESTED_TASKS]:
        if await can_revert(other_tasks := [each for each in tasks if each != task]):
            tasks = other_tasks
    is_interleaved = any(merge_id < merges[-1][0] for task in tasks for merge_id, _ in later_merges[task])
    hint = " If its rework prevents that, reopen it and ask for the change to be taken out." if is_interleaved else ""
    return f"later changes build on it {location}. First undo {', then '.join(tasks)}.{hint}"
