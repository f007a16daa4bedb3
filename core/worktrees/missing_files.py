"""Restores files that vanished from a worktree while nothing of its task was running, and its ignored files.

Such a deletion is not the task's work. It is typically an `rm -rf` that the user interrupted.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.tree_objects import read_versions
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import TreeChange, WorktreeOperations, WorktreeSpec, WorktreeStatus
from harness_tui.core.worktrees.store import WorktreeRecord
from harness_tui.core.worktrees.workspace import Workspace


class Checkout(Protocol):
    """The part of `TaskCheckout` that this module uses. That class calls this module at each snapshot."""

    workspace: Workspace
    host: WorktreeOperations

    @property
    def record(self) -> WorktreeRecord: ...

    @property
    def spec(self) -> WorktreeSpec: ...

    async def get_status(self) -> WorktreeStatus: ...

    async def apply_edits(self, changes: Sequence[TreeChange]) -> bool: ...


async def has_external_deletions(checkout: Checkout) -> bool:
    """Return whether a snapshot would find files to restore. This needs no lock, and starts no process."""
    record = checkout.record
    with suppress(GitError):  # a power failure may have taken objects of a snapshot
        for tree in filter(None, (record.backup_tree or record.head, record.ignored_tree)):
            if record.idle_since_ns and await checkout.host.has_missing_files(
                checkout.spec, tree, record.idle_since_ns
            ):
                return True
    return False


async def restore_external_deletions(checkout: Checkout, tree: str) -> list[str]:
    """Restore the recorded files that the new snapshot `tree` lacks, and return them.

    A file that was renamed, or whose deletion is committed in the worktree, stays deleted.
    """
    record, objects = checkout.record, checkout.workspace.store.database
    changes: list[TreeChange] = []
    with suppress(GitError):
        changes = await diff_trees(checkout.workspace.git, record.backup_tree or record.head, tree)
    moved_ids = {change.new_version[7:] for change in changes if not change.old_version}
    versions = {path: old for path, old, new in changes if not new and old[7:] not in moved_ids}
    if versions and (user_head := (await checkout.get_status()).head_commit) not in ("", record.head):
        before, after = [await read_versions(objects, commit, versions) for commit in (record.head, user_head)]
        versions = {path: version for path, version in versions.items() if after[path] or not before[path]}
    return [*await _write_missing_files(checkout, versions), *await restore_ignored_files(checkout)]


async def restore_ignored_files(checkout: Checkout) -> list[str]:
    """Write the missing files of `ignored_tree`, and return them. One that is not ignored here would land."""
    if not (versions := await read_ignored_versions(checkout)):
        return []
    missing_paths = list(versions.keys() - await checkout.host.stat_files(checkout.spec, list(versions)))
    paths = await checkout.host.filter_ignored_paths(checkout.spec, missing_paths) if missing_paths else ()
    return await _write_missing_files(checkout, {path: versions[path] for path in paths})


async def read_ignored_versions(checkout: Checkout) -> dict[str, str]:
    """Return the version of each file of `ignored_tree` that the store still has."""
    workspace, changes = checkout.workspace, list[TreeChange]()
    with suppress(GitError):
        changes = await diff_trees(workspace.git, "", checkout.record.ignored_tree)
    objects = workspace.store.database
    return {path: new for path, _, new in changes if await objects.read_size(new[7:]) is not None}


async def _write_missing_files(checkout: Checkout, versions: Mapping[str, str]) -> list[str]:
    existing_paths = await checkout.host.stat_files(checkout.spec, list(versions)) if versions else {}
    changes = [TreeChange(path, "", version) for path, version in versions.items() if path not in existing_paths]
    return [change.path for change in changes] if changes and await checkout.apply_edits(changes) else []
