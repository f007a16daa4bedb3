"""The change of a task over all its landings, without what others changed between them."""

from collections.abc import Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import diff_trees, format_binary_patch, format_tree_patch
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES, WorktreeStore
from harness_tui.core.worktrees.three_way_merge import merge_trees, resolve_with_theirs

TreeRange = tuple[str, str]
"""The trees before and after a change."""


async def format_task_patch(git: Git, records: WorktreeStore, task: str, unlanded_work: TreeRange | None) -> str:
    """Return the patch of the landings of `task` and its `unlanded_work`, or of its work that was undone.

    If another change lies between two landings in the same lines, each gets its own patch of that file, oldest first.
    """
    ranges = await _list_task_ranges(git, records, task, unlanded_work)
    return "".join([await format_tree_patch(git, *each) for each in ranges])


async def format_binary_task_patch(
    git: Git, records: WorktreeStore, task: str, unlanded_work: TreeRange | None
) -> bytes:
    """Like `format_task_patch`, but with binary files, and neither decoded nor truncated."""
    ranges = await _list_task_ranges(git, records, task, unlanded_work)
    return b"".join([await format_binary_patch(git, *each) for each in ranges])


async def _list_task_ranges(
    git: Git, records: WorktreeStore, task: str, unlanded_work: TreeRange | None
) -> list[TreeRange]:
    ranges = [(each.tree_before, each.tree_after) for _, each in records.list_task_merges(task)]
    if undone := records.find_unrestored_merge(task):
        ranges.append((undone[1].undo_trees[1], undone[1].undo_trees[0]))
    if not await has_trees(git, ranges):
        text = f"The diff of {task} is too old: only the last {MAX_UNDOABLE_MERGES} landings are kept."
        raise HarnessError(text, "limit_exceeded")
    if unlanded_work and not records.find_completed_merge(task):
        ranges.append(unlanded_work)
    return await _join_ranges(git, ranges)


async def has_trees(git: Git, ranges: Sequence[TreeRange]) -> bool:
    """Return False if garbage collection has deleted a tree of `ranges`."""
    return all([await git.resolve_object(f"{tree}^{{tree}}") for each in ranges for tree in each])


async def _join_ranges(git: Git, ranges: Sequence[TreeRange]) -> list[TreeRange]:
    """Revert each earlier range in the start of the next, so that line numbers are those of the newest."""
    joined = list(ranges[-1:])
    for before, after in reversed(ranges[:-1]):
        merge = await merge_trees(git, after, joined[0][0], before)
        if not merge.conflicted_paths:
            joined[0] = (merge.tree, joined[0][1])
            continue
        conflicted = [each for each in await diff_trees(git, after, before) if each.path in merge.conflicted_paths]
        separate_before = await resolve_with_theirs(git, after, conflicted)
        merge = await merge_trees(git, separate_before, joined[0][0], before)
        if not merge.conflicted_paths:  # only the conflicted files appear twice
            joined[0], before = (merge.tree, joined[0][1]), separate_before
        joined.insert(0, (before, after))
    return joined
