"""Puts the work of an undone task back into its worktree."""

from msgspec.structs import replace

from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.task_patches import has_trees


async def restore_undone_work(worktrees: WorktreeManager, task: str) -> str:
    """Merge what the undo of `task` removed into its open worktree, once. Return a warning for its owner, or ""."""
    found = worktrees.records.find_unrestored_merge(task)
    if not found or not (checkout := await worktrees.find_checkout(task)):
        return ""
    merge_id, merge_record = found
    tree_with_work, tree_without_work = merge_record.undo_trees
    warning = f"The earlier work of {task} is no longer stored, so your worktree lacks it."
    if await has_trees(checkout.workspace.git, [merge_record.undo_trees]):
        await worktrees.update_from_workspace(task)  # the base of a retained worktree still has the work
        async with checkout.lock:
            await checkout.merge_into_files(tree_without_work, tree_with_work)
            await checkout.commit(f"Earlier work of {task}")
        paths = checkout.format_paths(checkout.record.conflicts)
        warning = paths and f"The earlier work conflicts with later changes; resolve the markers in {paths}."
    worktrees.records.set_merge_state(merge_id, "undone", replace(merge_record, is_restored=True))
    return warning
