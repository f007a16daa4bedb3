"""Repairs a worktree after a deletion, a kill, a power failure or a full disk. Edits made since then are kept."""

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.missing_files import restore_ignored_files


async def recover_worktree(checkout: TaskCheckout, *, requires_registration: bool = True) -> None:
    """Make `checkout` usable. The caller holds its lock. Raises `HarnessError` if it is beyond repair."""
    state = (await checkout.get_status()).state
    if state == "symlink" or (state == "unregistered" and requires_registration):
        raise HarnessError(
            f"The worktree {checkout.root} of {checkout.task} is broken: git no longer knows it. Nothing was done in "
            "its place. The user can remove it with /worktrees, which saves what is left; "
            "the task then gets a new one.",
            "worktree_broken",
        )
    checkout.workspace.ensure_worktrees_directory()  # `git clean` deletes its .gitignore
    if state in ("deleted", "unlinked"):
        await _restore_deleted_files(checkout)
    if not checkout.is_inspected:
        await _restore_emptied_files(checkout)
        checkout.is_inspected = True
    record = checkout.record
    if record.state == "merging":
        await checkout.finish_merge(is_interrupted=True)
    if record.checked_tree:  # an earlier version ran checks in the worktree
        await checkout.exclude_files_added_since(record.checked_tree)
        checkout.update_record(checked_tree="")


async def reject_suspect_files(checkout: TaskCheckout) -> None:
    """Raise `HarnessError`, once, for the files that are still as empty as the restart found them."""
    if not checkout.suspect_paths:
        return
    states = await checkout.host.stat_files(checkout.spec, checkout.suspect_paths)
    checkout.suspect_paths = ()
    if paths := [path for path, state in states.items() if not state.size]:
        raise HarnessError(
            f"Nothing landed: the restart found {checkout.format_paths(paths)} empty, as after a power failure. "
            "Write the content again (HEAD has the last committed version) unless it is meant to be empty, "
            "then call complete_task again.",
            "corrupt",
        )


async def _restore_deleted_files(checkout: TaskCheckout) -> None:
    record, host, source = checkout.record, checkout.host, "its last snapshot"
    try:
        synced_ns = await host.restore_worktree(checkout.spec, record.backup_tree or record.head)
    except GitError:  # a snapshot is not flushed, so a power failure may have taken some of its objects
        if not record.backup_tree:
            raise
        synced_ns, source = await host.restore_worktree(checkout.spec, record.head), "its last commit"
        checkout.update_record(backup_tree="")
    if not checkout.record.backup_tree:
        checkout.update_record(synced_ns=synced_ns)
    await restore_ignored_files(checkout)
    checkout.needs_provisioning = True
    checkout.report_recovery(
        f"The worktree was deleted, and is restored from {source}. Secret files, and ignored files that no file tool "
        "wrote, are not restored."
    )


async def _restore_emptied_files(checkout: TaskCheckout) -> None:
    """A power failure empties files that were not flushed. Those that `head` holds are restored from it.

    Any other empty file may be intended, so its author is asked once before it lands.
    """
    record, host, workspace = checkout.record, checkout.host, checkout.workspace
    changes = await diff_trees(workspace.git, record.head, await checkout.snapshot_tree())
    changes = [change for change in changes if change.old_version[7:] != change.new_version[7:]]
    states = await host.stat_files(checkout.spec, [change.path for change in changes])
    emptied = {change: state for change in changes if (state := states.get(change.path)) and not state.size}
    truncated = [each for each, state in emptied.items() if each.old_version and state.modified_ns <= record.synced_ns]
    if truncated:
        paths = checkout.format_paths([change.path for change in truncated])
        checkout.report_recovery(f"A power failure emptied {paths}; now restored.")
        await checkout.write_changes([change.invert() for change in truncated])
        checkout.needs_provisioning = True
    has_damage = bool(truncated) or workspace.store.objects.found_corruption
    checkout.suspect_paths = tuple(
        change.path
        for change, state in emptied.items()
        if change not in truncated and (change.old_version or has_damage or state.predates_boot)
    )
    if emptied:
        await host.reset_index(checkout.spec)  # it must not keep the empty versions
    status = await checkout.get_status()
    if not (status.branch_commit and status.has_git_index):
        await host.set_head(checkout.spec, reset_index=True)
