from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import WorktreeDeletedError, WorktreeSpec
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.host.conformance.support import run_script, write_files


@pytest.fixture
async def worktree(project, engine_session, host, root):
    """A worktree on the host, and the git client of the engine's store."""
    project.write_file("a.txt", "a\n")
    project.write_file("b.txt", "b\n")
    project.write_file(".gitignore", "*.log\n")
    project.commit_all()
    workspace = await engine_session.part(WorktreeManager).get_workspace()
    spec = WorktreeSpec("one", root / ".worktrees/one", "refs/heads/wt/one", await workspace.commit_snapshot())
    await host.worktrees.create_worktree(spec)
    return SimpleNamespace(spec=spec, root=spec.root, git=workspace.git)


async def test_a_snapshot_holds_the_work_and_names_what_it_omits(host, worktree):
    spec = replace(worktree.spec, provisioned_paths=("local.cfg",))
    assert not (await host.worktrees.get_status(spec)).is_provisioned
    await write_files(host, worktree.root, dict.fromkeys(("a.txt", "new.txt", "out.log", ".env", "local.cfg"), "x\n"))
    await run_script(host, worktree.root, "rm b.txt; mkdir empty")
    snapshot = await host.worktrees.take_snapshot(spec)
    changes = await diff_trees(worktree.git, spec.head, snapshot.tree)
    assert ([each.path for each in changes], snapshot.secret_paths) == (["a.txt", "b.txt", "new.txt"], (".env",))
    untracked = await host.worktrees.list_untracked_files(spec)
    assert (untracked.files, untracked.generated_paths) == ((".env", "out.log"), ("local.cfg",))
    assert await host.worktrees.filter_ignored_paths(spec, ["a.txt", "out.log"]) == ("out.log",)
    assert list(await host.worktrees.stat_files(spec, ["a.txt", "b.txt", "empty"])) == ["a.txt"]

    spec = replace(spec, head=await worktree.git.create_commit(snapshot.tree, [spec.head], "Work"))
    await host.worktrees.set_head(spec)
    assert (await host.worktrees.get_status(spec)).head_commit == spec.head
    assert await run_script(host, worktree.root, "git status --porcelain -uno") == ""

    saved = await host.worktrees.save_untracked_files(spec, snapshot.tree, False)
    assert [each.path for each in await diff_trees(worktree.git, snapshot.tree, saved.tree)] == ["out.log"]
    await host.worktrees.remove_worktree(spec)
    status = await host.worktrees.get_status(spec)
    assert (status.state, status.branch_commit) == ("deleted", "")


async def test_changes_never_overwrite_an_edit_and_a_deleted_worktree_is_restored(host, worktree):
    spec = worktree.spec
    await write_files(host, worktree.root, {"a.txt": "edited\n", "new.txt": "new\n"})
    tree = (await host.worktrees.take_snapshot(spec)).tree
    changes = await diff_trees(worktree.git, tree, spec.head)
    assert await host.worktrees.stage_changes(spec, changes) == ()
    await write_files(host, worktree.root, {"a.txt": "edited again\n"})
    assert await host.worktrees.install_changes(spec) == ("a.txt",)
    assert await host.worktrees.stage_changes(spec, changes) == ("a.txt",)
    assert await host.worktrees.stage_changes(spec, changes[1:]) == ()
    assert await host.worktrees.install_changes(spec) == ()
    assert await run_script(host, worktree.root, "ls; cat a.txt; rm .git b.txt") == "a.txt\nb.txt\nedited again\n"

    assert (await host.worktrees.get_status(spec)).state == "unlinked"
    with pytest.raises(WorktreeDeletedError):
        await host.worktrees.take_snapshot(spec)
    await host.worktrees.restore_worktree(spec, tree)
    assert (await host.worktrees.get_status(spec)).state == "intact"
    assert await run_script(host, worktree.root, "cat *.txt") == "edited again\nb\nnew\n"


async def test_written_ignored_files_are_stored_and_their_deletion_is_detected(host, worktree):
    paths = ("notes.log", "deep/notes.log", ".env", "copied.log", "node_modules/a.js")
    spec = replace(worktree.spec, written_ignored_paths=paths, provisioned_paths=("copied.log",))
    assert await host.worktrees.store_ignored_files(spec) == ""
    await run_script(host, worktree.root, f"mkdir deep node_modules; echo x | tee output.log {' '.join(paths)}")
    tree, since_ns = await host.worktrees.store_ignored_files(spec), await host.worktrees.read_clock(spec)
    assert [each.path for each in await diff_trees(worktree.git, "", tree)] == ["deep/notes.log", "notes.log"]
    assert not await host.worktrees.has_missing_files(spec, tree, since_ns)
    await run_script(host, worktree.root, "rm deep/notes.log")
    assert await host.worktrees.has_missing_files(spec, tree, since_ns)
