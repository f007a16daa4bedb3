"""Moves a task's worktree between the engine's machine and a worker. The work travels as the task's commit."""

from contextlib import suppress

from harness_tui.core.host.cluster.transport.interface import LeaseLostError
from harness_tui.core.host.interface import Host
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.missing_files import restore_ignored_files
from harness_tui.core.worktrees.recovery import recover_worktree


async def move_worktree(checkout: TaskCheckout, machine: Host) -> None:
    """Recreate `checkout` on `machine`, unprovisioned. The caller holds its lock.

    If its previous host is lost, it starts from the snapshot that was last copied from there.
    """
    if checkout.record.state in ("making", "removing"):
        checkout.set_machine(machine)
        return
    with suppress(LeaseLostError):
        await _remove_files(checkout)
    await _commit_backup(checkout)
    checkout.set_machine(machine)
    state = checkout.record.state
    checkout.update_record(
        state="ready" if state == "merging" else state,
        provisioned_paths=(),
        provisioned_ns_by_path={},
        artifact_stamps={},
        idle_since_ns=0,
    )
    checkout.needs_setup = True
    checkout.needs_provisioning = False
    checkout.is_inspected = True
    checkout.workspace.ensure_worktrees_directory()
    synced_ns = await checkout.host.create_worktree(checkout.spec)
    checkout.update_record(synced_ns=synced_ns, idle_since_ns=checkout.get_idle_time(synced_ns))
    await restore_ignored_files(checkout)


async def _remove_files(checkout: TaskCheckout) -> None:
    """Commit the work, save the files that git ignores, and delete the worktree from its host."""
    if checkout.record.state != "setup" and (await checkout.get_status()).state != "deleted":
        await recover_worktree(checkout)
        head, tree = await checkout.commit(f"Work of {checkout.task}")
        saved = await checkout.host.save_untracked_files(checkout.spec, tree, limit_output=True)
        text = saved.description
        if saved.tree != tree:
            commit = await checkout.workspace.git.create_commit(saved.tree, [head], "Ignored files")
            text = f" All are saved as {await checkout.save_commit(commit)}.{text}"
        if text:
            checkout.report_recovery(
                f"The worktree moved to another machine, with only those ignored files that a file tool wrote.{text}"
            )
    await checkout.host.remove_worktree(checkout.spec)


async def _commit_backup(checkout: TaskCheckout) -> None:
    record, workspace = checkout.record, checkout.workspace
    if record.backup_tree and await workspace.store.database.read_tree(record.backup_tree):
        head = await workspace.git.create_commit(record.backup_tree, [record.head], f"Work of {checkout.task}")
        async with workspace.store.objects.retain_objects([head], base_commit=record.head):
            checkout.update_record(durable=True, head=head, backup_tree="")
