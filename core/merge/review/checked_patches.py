"""The patch of checked work, and the removal of the changes that a reviewer drops from it."""

import re
from collections.abc import Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import diff_trees, format_tree_patch, read_blob, write_version
from harness_tui.core.merge.partial_tree import InvalidDropError, build_remaining_tree, replace_versions
from harness_tui.core.merge.review.terms import CheckedWork
from harness_tui.core.merge.review_feedback import DroppedChange
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.three_way_merge import ThreeWayMergeResult, merge_trees

_CONFLICT_PATTERN = re.compile(rb"(?ms)^<{3,} [0-9a-f]{40}[^\n]*\n(.*?)^={3,}\r?\n(.*?)^>{3,} [0-9a-f]{40}[^\n]*\n")


async def format_patches(
    worktrees: WorktreeManager, work: CheckedWork, previous_work: CheckedWork | None
) -> tuple[str, str | None]:
    """Return the unredacted patch of `work`, and the one from `previous_work` to it, if there is such work."""
    if not work.tree:
        return "", None
    git = (await worktrees.get_workspace()).git
    patch = await format_tree_patch(git, work.base_tree, work.tree)
    if not (previous_work and previous_work.tree):
        return patch, None
    # Merging keeps other tasks' landings out of it, and shows how a conflict was resolved.
    rebased = await merge_trees(git, previous_work.base_tree, previous_work.tree, work.base_tree)
    return patch, await format_tree_patch(git, await _keep_both_sides(git, rebased), work.tree)


async def _keep_both_sides(git: Git, merge: ThreeWayMergeResult) -> str:
    """Return the tree of `merge` without its conflict markers, which no reviewer has seen."""
    versions = {}
    for path, conflict in merge.conflicts.items():
        if conflict.old_version and conflict.new_version and await git.resolve_object(f"{merge.tree}:{path}"):
            content = _CONFLICT_PATTERN.sub(rb"\1\2", await read_blob(git, f"- {merge.tree}:{path}"))
            versions[path] = await write_version(git, conflict.old_version, content)
    return await replace_versions(git, merge.tree, versions) if versions else merge.tree


async def drop_changes(
    worktrees: WorktreeManager, task: str, work: CheckedWork, dropped: Sequence[DroppedChange]
) -> str:
    """Remove `dropped` from the task's worktree, and return the tree of the remaining work.

    Raises `HarnessError`, and changes nothing, if they cannot be removed exactly.
    """
    if work.is_in_place or (checkout := await worktrees.find_checkout(task)) is None:
        raise InvalidDropError(f"{task} has no worktree to drop changes from; edit the workspace instead.")
    workspace = checkout.workspace
    tree = await build_remaining_tree(workspace.git, work.base_tree, work.tree, dropped)
    async with checkout.lock:
        await worktrees.restore_deleted(checkout)
        head_tree = (await checkout.commit(f"Work of {task}"))[1]
        edits = await diff_trees(workspace.git, work.tree, tree) if head_tree != tree else []
        if not await checkout.apply_edits(edits):
            raise HarnessError(
                f"A file with a dropped change was edited in the worktree of {task}. Revert that edit, "
                "or decide without dropping it.",
                "file_changed",
            )
        await checkout.commit("Leave out what the reviewer dropped")
    async with workspace.store.objects.retain_objects([tree]):
        return tree
