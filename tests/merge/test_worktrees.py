import shutil
import subprocess

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from tests.merge.conftest import get_git_status
from tests.support.errors import raises_code


async def test_an_unpushed_commit_is_saved_to_a_named_ref(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "committed\n"})
    project.run_git("-C", str(worktree), "switch", "-q", "--detach")
    project.run_git("-C", str(worktree), "commit", "-qam", "Only here")
    project.run_git("-C", str(worktree), "revert", "--no-edit", "HEAD")
    merge_fixture.leave_worktree()
    ref = await merge_fixture.worktrees.remove("task_1")
    assert not worktree.exists()
    assert "Only here" in project.run_store_git("log", ref)


@pytest.mark.parametrize("name", ["untracked.txt", "ignored.log"])
async def test_a_file_that_git_does_not_track_is_saved_too(project, merge_fixture, name):
    await merge_fixture.open_worktree(files={name: "work\n"})
    merge_fixture.leave_worktree()
    ref = await merge_fixture.worktrees.remove("task_1")
    assert project.run_store_git("show", f"{ref}:{name}") == "work\n"
    assert ref in (await merge_fixture.wait_for_event("removed")).text


async def test_any_storage_error_keeps_the_worktree(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"work.txt": "work\n"})
    merge_fixture.leave_worktree()
    (project.load_config().paths.git_store / "refs/harness").write_text("in the way\n")
    with pytest.raises(NotADirectoryError):
        await merge_fixture.worktrees.remove("task_1")
    assert (worktree / "work.txt").exists()


async def test_a_worktree_in_use_is_not_removed(merge_fixture):
    await merge_fixture.open_worktree()
    with raises_code("busy", match="owner-task_1"):
        await merge_fixture.worktrees.remove("task_1")


async def test_release_keeps_work_and_removes_an_unmodified_worktree(project, merge_fixture):
    untouched = await merge_fixture.open_worktree("task_2")
    await merge_fixture.open_worktree(files={"b.txt": "half\n"})
    for task in ("task_1", "task_2", "task_3"):
        await merge_fixture.worktrees.release(task)
    assert project.run_store_git("show", "wt/task_1:b.txt") == "half\n"
    assert not untouched.exists()
    await merge_fixture.open_worktree()
    assert (await merge_fixture.merge_task()).files == ("b.txt",)


async def test_a_worktree_updates_from_the_workspace_unless_it_conflicts(project, merge_fixture):
    worktree = await merge_fixture.open_worktree()
    project.write_file("first.txt", "1\n")
    assert await merge_fixture.worktrees.update_from_workspace("task_1") == ()
    (worktree / "b.txt").write_text("task\n")
    project.write_file("second.txt", "2\n")
    assert await merge_fixture.worktrees.update_from_workspace("task_1") == ()
    assert (worktree / "first.txt").exists() and (worktree / "second.txt").exists()
    project.write_file("b.txt", "user\n")
    assert await merge_fixture.worktrees.update_from_workspace("task_1") == ("b.txt",)
    assert (worktree / "b.txt").read_text() == "task\n"


async def test_a_retained_worktree_persists_after_its_merge(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n"}, name="feature")
    await merge_fixture.worktrees.set_retained("task_1")
    await merge_fixture.merge_task()
    await merge_fixture.driver.close()
    assert (worktree / "b.txt").read_text() == "task\n"
    assert "wt/feature" in project.run_store_git("branch")


async def test_an_unregistered_worktree_is_an_error_until_it_is_removed(project, merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": "work\n"})
    await merge_fixture.worktrees.release("task_1")
    shutil.rmtree(project.load_config().paths.git_store / "worktrees")
    for attempt in (merge_fixture.open_worktree, merge_fixture.merge_task):
        with raises_code("worktree_broken"):
            await attempt()
    assert get_git_status(project) == []
    merge_fixture.leave_worktree()
    assert project.run_store_git("show", f"{await merge_fixture.worktrees.remove('task_1')}:b.txt") == "work\n"
    assert (await merge_fixture.open_worktree()).is_dir()


async def test_names_are_checked_and_a_users_branch_is_never_taken(project, merge_fixture):
    project.run_git("branch", "wt/task_1")
    for name in ("../out", "-x", "a/b", "a..b", "x.lock", "x" * 65, "TASK_1"):
        with pytest.raises(HarnessError, match="name"):
            await merge_fixture.open_worktree(name=name)
    assert (await merge_fixture.open_worktree()).name == "task_1-2"
    await merge_fixture.merge_task()
    await merge_fixture.driver.close()
    assert "wt/task_1\n" in project.run_git("branch")


async def test_a_user_branch_named_wt_changes_the_branch_prefix(project, merge_fixture, open_merge_fixture):
    project.run_git("branch", "wt")
    project.run_git("branch", "wt-task_1")
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    assert project.run_git("-C", str(worktree), "branch", "--show-current") == "wt-task_1-2\n"
    await merge_fixture.driver.close()
    reopened_fixture = await open_merge_fixture()
    assert (await reopened_fixture.merge_task()).files == ("b.txt",)
    await reopened_fixture.driver.close()
    assert project.run_git("branch").split() == ["*", "main", "wt", "wt-task_1"]


async def test_setup_runs_once_and_copied_files_are_never_merged(project, merge_fixture, open_merge_fixture):
    setup = f"cat .env conf/local.log >> {project.home}/seen; touch generated.txt setup.log"
    project.write_settings(worktrees={"setup": setup, "copy": [".env", "conf/*"]})
    project.write_file(".env", "A=1\n")
    project.write_file("conf/local.log", "local\n")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree()
    await merge_fixture.open_worktree(files={".env": "A=2\n"})
    assert (project.home / "seen").read_text() == "A=1\nlocal\n"
    assert (await merge_fixture.merge_task()).summary == "no check, 0 files landed"
    assert "saved" not in (await merge_fixture.wait_for_event("removed")).text


async def test_a_failed_setup_is_an_error(project, merge_fixture, open_merge_fixture):
    project.write_settings(worktrees={"setup": "echo no registry; exit 3"})
    with raises_code("setup_failed", match="(?s)status 3.*no registry"):
        await (await open_merge_fixture()).open_worktree()


async def test_a_finished_worktree_is_reused_clean_unless_a_process_is_left_in_it(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "one\n", "build/old.log": "stale\n"})
    untouched = (worktree / "a.txt").stat().st_ino
    await merge_fixture.merge_task()
    project.write_file("b.txt", "user\n")
    worktree = await merge_fixture.open_worktree("task_2")
    assert (worktree / "a.txt").stat().st_ino == untouched
    assert (worktree / "b.txt").read_text() == "user\n"
    assert not (worktree / "build").exists()
    assert project.run_git("-C", str(worktree), "status", "-sb") == "## wt/task_2\n"

    writer_command = ["sh", "-c", "read _; echo late > late.txt"]
    with subprocess.Popen(writer_command, cwd=worktree, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL):
        await merge_fixture.merge_task("task_2")
        worktree = await merge_fixture.open_worktree("task_3")
    assert not (worktree / "late.txt").exists()


async def test_a_task_starts_few_git_processes_for_its_worktree(project, merge_fixture, monkeypatch):
    await merge_fixture.open_worktree(files={"b.txt": "first\n"})
    await merge_fixture.merge_task()
    await merge_fixture.wait_for_event("removed")
    commands, run = [], Git.run

    def record_command(git, *args, **options):
        commands.append((git.root.name, args[0]))
        return run(git, *args, **options)

    monkeypatch.setattr(Git, "run", record_command)
    await merge_fixture.open_worktree("task_2", files={"a.txt": "task\n"})
    project.write_file("b.txt", "user\n")
    await merge_fixture.merge_task("task_2")
    await merge_fixture.wait_for_event("removed", "task_2")
    assert len([name for directory, name in commands if directory == "task_2"]) <= 7, commands
    assert not {"commit-tree", "merge-tree", "grep", "clean"} & {name for _, name in commands}
