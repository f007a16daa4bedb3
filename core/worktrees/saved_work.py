"""Saves unmerged work before a worktree is removed. If saving fails, the worktree is kept."""

from harness_tui.core.host.local.git.trees import add_to_index
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.missing_files import read_ignored_versions
from harness_tui.core.worktrees.recovery import recover_worktree


async def save_unmerged_work(checkout: TaskCheckout) -> tuple[str, str]:
    """Save what has not landed. Return the ref that holds it, and a description of the files saved outside git.

    Each is empty if nothing went there.
    """
    git, record, description = checkout.workspace.git, checkout.record, ""
    is_finished = record.state == "landed" and not record.is_retained
    if not is_finished:
        await checkout.workspace.store.synchronize()
    status = await checkout.get_status()
    if status.state in ("deleted", "symlink"):
        head = status.branch_commit or record.head
        if record.backup_tree and await git.resolve_object(f"{record.backup_tree}^{{tree}}"):
            head = await git.create_commit(record.backup_tree, [head], f"Unlanded work of {checkout.task}")
        if versions := await read_ignored_versions(checkout):
            with git.use_temporary_index() as scratch:
                await scratch.run("read-tree", head)
                await add_to_index(scratch, versions)
                tree = await scratch.read_output("write-tree", "--missing-ok")
            head = await git.create_commit(tree, [head], "Ignored files")
    else:
        await recover_worktree(checkout, requires_registration=False)
        head, tree = await checkout.commit(f"Unlanded work of {checkout.task}")
        saved = await checkout.host.save_untracked_files(checkout.spec, tree, limit_output=is_finished)
        description = saved.description
        if saved.tree != tree:
            head = await git.create_commit(saved.tree, [head], "Ignored files")
    return ("" if head == checkout.record.base else await checkout.save_commit(head)), description
