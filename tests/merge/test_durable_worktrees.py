"""A full disk or a power failure loses no edit and merges no truncated file."""

import errno
import os
import resource
import time

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.staged_write import StagedWrite
from tests.merge.conftest import NUMBERED_LINES, get_git_status
from tests.support.errors import raises_code


@pytest.mark.slow
async def test_an_edit_after_a_merge_ran_out_of_space_merges(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "first\n"})
    project.write_file("large.bin", bytes(8 * 10**6))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 10**6, limits[1]))
    try:
        with pytest.raises(HarnessError):
            await merge_fixture.worktrees.update_from_workspace("task_1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (worktree / "b.txt").write_text("second\n")
    assert (await merge_fixture.merge_task()).files == ("b.txt",)
    assert (project.root / "b.txt").read_text() == "second\n"
    assert (project.root / "large.bin").stat().st_size == 8 * 10**6


async def test_edits_to_a_half_merged_worktree_are_kept(project, merge_fixture, monkeypatch):
    project.write_file("z.txt", NUMBERED_LINES)
    worktree = await merge_fixture.open_worktree(files={"b.txt": "first\n"})
    for name in ("a.txt", "z.txt"):
        project.write_file(name, f"{NUMBERED_LINES}user\n")
    put_file = StagedWrite._install_file

    def fail_on_last_file(staged_write, path):
        if path == "z.txt":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put_file(staged_write, path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(StagedWrite, "_install_file", fail_on_last_file)
        await merge_fixture.worktrees.update_from_workspace("task_1")
    for name in ("a.txt", "b.txt", "z.txt"):
        (worktree / name).write_text(f"task\n{(worktree / name).read_text()}")
    await merge_fixture.merge_task()
    assert {(project.root / name).read_text() for name in ("a.txt", "z.txt")} == {f"task\n{NUMBERED_LINES}user\n"}
    assert (project.root / "b.txt").read_text() == "task\nfirst\n"


async def test_an_ignored_file_that_a_merge_replaces_is_saved(project, merge_fixture):
    await merge_fixture.open_worktree(files={"notes.log": "the author's\n", "b.txt": "task\n"})
    project.write_file("notes.log", "the user's\n")
    project.run_git("add", "-f", "notes.log")
    await merge_fixture.worktrees.update_from_workspace("task_1")
    assert (await merge_fixture.merge_task()).files == ("b.txt",)
    assert [path.read_text() for path in project.load_config().paths.project.glob("saved/*/*")] == ["the author's\n"]


def truncate_keeping_time(path):
    times = path.stat()
    path.chmod(0o644)
    path.write_bytes(b"")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


async def test_files_emptied_by_a_power_failure_are_restored_and_never_merged(
    project, merge_fixture, open_merge_fixture
):
    project.write_file("draft.txt", "user\n")
    project.write_file("_version.py", "1.0\n")
    project.write_file(".git/info/exclude", "_version.py\n")
    worktree = await merge_fixture.open_worktree(files={"b.txt": "committed\n"})
    await merge_fixture.worktrees.release("task_1")
    (worktree / "new.txt").write_text("not committed\n")
    await merge_fixture.worktrees.get_diff("task_1")
    await merge_fixture.driver.close()
    paths = project.load_config().paths
    patterns = ("*.index", "store/objects/??/*", "store/worktrees/*/*", "store/refs/heads/wt/*", "store/packed-refs")
    for path in (*worktree.iterdir(), *(path for each in patterns for path in paths.project.glob(f"git/{each}"))):
        truncate_keeping_time(path)
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree()
    assert project.run_git("-C", str(worktree), "diff", "--name-only", "HEAD") == ""
    assert (worktree / "_version.py").read_text() == "1.0\n"
    with raises_code("corrupt", match=r"new\.txt"):
        await merge_fixture.merge_task()
    (worktree / "new.txt").write_text("not committed\n")
    assert (await merge_fixture.merge_task()).files == ("b.txt", "new.txt")
    assert get_git_status(project) == [" M b.txt", "?? draft.txt", "?? new.txt"]
    assert [(project.root / name).read_text() for name in ("b.txt", "new.txt")] == ["committed\n", "not committed\n"]


async def test_an_emptied_edit_is_not_committed_and_merges_only_when_repeated(
    project, merge_fixture, open_merge_fixture
):
    worktree = await merge_fixture.open_worktree(files={"a.txt": ""})
    os.utime(worktree / "a.txt", (time.time() + 1,) * 2)  # later than the checkout, whatever the clock's resolution
    await merge_fixture.driver.close()
    merge_fixture = await open_merge_fixture()
    with raises_code("corrupt", match=r"a\.txt"):
        await merge_fixture.merge_task()
    assert project.run_git("-C", str(worktree), "show", "HEAD:a.txt") == NUMBERED_LINES
    assert (await merge_fixture.merge_task()).files == ("a.txt",)


async def test_a_new_empty_file_merges_after_an_ordinary_restart(project, merge_fixture, open_merge_fixture):
    await merge_fixture.open_worktree(files={"__init__.py": ""})
    await merge_fixture.driver.close()
    assert (await (await open_merge_fixture()).merge_task()).files == ("__init__.py",)
