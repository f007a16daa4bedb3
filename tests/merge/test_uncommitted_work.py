"""A merge discards neither the user's uncommitted changes nor, silently, a file of the task."""

import subprocess

import pytest

from harness_tui.core.host.local.worktrees import saved_files
from tests.merge.conftest import NUMBERED_LINES
from tests.support.errors import raises_code
from tests.support.project import call_tool

USER_VERSION = f"{NUMBERED_LINES}user\n"


def run_shell(project, directory, command):
    subprocess.run(command, shell=True, cwd=directory, env=project.env, check=True, capture_output=True)


@pytest.fixture
async def worktree(project, merge_fixture):
    project.write_file("a.txt", USER_VERSION)
    project.write_file("notes.txt", "notes\n")
    return await merge_fixture.open_worktree()


def assert_user_changes_exist(project):
    assert (project.root / "a.txt").read_text().endswith(USER_VERSION)
    assert (project.root / "notes.txt").read_text() == "notes\n"


@pytest.mark.parametrize("command", ["git checkout main", "git reset --hard main", "git switch --orphan other"])
async def test_moving_head_keeps_uncommitted_changes(project, merge_fixture, worktree, command):
    run_shell(project, worktree, f"{command}; echo new > new.txt")
    assert (await merge_fixture.merge_task()).files == ("new.txt",)
    assert_user_changes_exist(project)


async def test_commits_on_another_branch_are_merged_with_uncommitted_changes(project, merge_fixture, worktree):
    (worktree / "first").write_text(f"task\n{NUMBERED_LINES}")
    run_shell(
        project, worktree, "git checkout -b x main; mv first a.txt; git -c user.name=a -c user.email=a@b commit -am x"
    )
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == f"task\n{USER_VERSION}"
    assert_user_changes_exist(project)


async def test_a_revert_to_the_committed_version_lands_only_if_repeated(project, merge_fixture, worktree):
    run_shell(project, worktree, "git restore --source=main .")
    with raises_code("denied", match=r"a\.txt, notes\.txt"):
        await merge_fixture.merge_task()
    assert (worktree / "a.txt").read_text() == USER_VERSION
    (worktree / "notes.txt").unlink()
    assert (await merge_fixture.merge_task()).files == ("notes.txt",)


async def test_a_git_command_that_discards_uncommitted_changes_is_undone_at_once(project, merge_fixture, worktree):
    merge_fixture.session.set_mode("bypass")
    commands = ("git checkout main -- a.txt; git revert -n HEAD || git restore -s main .", "echo task >> notes.txt")
    project.set_replies(*(call_tool("bash", command=command) for command in commands))
    merge_fixture.driver.engine.send("Go", to=merge_fixture.get_agent("task_1").name)
    await merge_fixture.driver.wait_until_idle()
    assert (await merge_fixture.merge_task()).files == ("notes.txt",)
    assert (project.root / "notes.txt").read_text() == "notes\ntask\n"


async def test_a_stash_is_named_in_the_summary(project, merge_fixture, worktree):
    run_shell(project, worktree, "echo task > b.txt; git stash")
    assert "`git stash`" in (await merge_fixture.merge_task()).summary
    assert_user_changes_exist(project)


async def test_a_secret_file_blocks_the_merge_with_the_true_reason(project, merge_fixture):
    project.write_file(".env", "KEY=user\n")
    worktree = await merge_fixture.open_worktree(files={".env": "KEY=task\n", "new/.env": "KEY=new\n", "b.txt": ""})
    for _ in range(2):
        with raises_code("denied", match=r"already has \.env"):
            await merge_fixture.merge_task()
    (worktree / ".env").unlink()
    with raises_code("denied", match=r"new/\.env"):
        await merge_fixture.merge_task()
    assert "not new/.env: secret" in (await merge_fixture.merge_task()).summary
    assert (project.root / ".env").read_text() == "KEY=user\n"


async def test_saved_command_output_is_bounded(project, merge_fixture, monkeypatch):
    monkeypatch.setattr(saved_files, "MAX_OUTPUT_BYTES", 3 * 10**6, raising=False)
    for task in ("task_1", "task_2"):
        await merge_fixture.open_worktree(task, {"out/bundle.log": task * 400_000, ".env.log": "KEY=value\n"})
        await merge_fixture.merge_task(task)
        await merge_fixture.wait_for_event("removed", task)
    saved_directory = saved_files.get_saved_directory(merge_fixture.session.paths)
    assert [path.read_text()[:6] for path in saved_directory.glob("*/out/bundle.log")] == ["task_2"]
    assert len(list(saved_directory.glob("*/.env.log"))) == 2
