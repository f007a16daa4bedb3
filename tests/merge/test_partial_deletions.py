"""What the user's interrupted `rm -rf` deletes in a worktree is restored, and never lands as the task's work."""

import os
import shutil

import pytest

from harness_tui.core.host.local.worktrees import deletion_sentinel
from harness_tui.core.jobs.foreground import ForegroundCommands
from tests.merge.conftest import NUMBERED_LINES, get_git_status
from tests.merge.test_backups import run_shell, run_tools
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
)

EDITS = "echo task >> a.txt; rm b.txt; echo new > src/new.txt"
EDITED_FILES = ("a.txt", "b.txt", "src/new.txt")
INTERRUPTED_DELETION = """
import os, sys
for name in os.listdir(".."):  # in the order of `rm -r`, up to the first files of this worktree
    if name == "task_1":
        sys.exit(os.unlink("a.txt") or os.unlink("src/new.txt"))
    if os.path.isfile(f"../{name}"):
        os.unlink(f"../{name}")
"""


@pytest.fixture
async def worktree(project, merge_fixture, monkeypatch):
    monkeypatch.setattr(deletion_sentinel, "_MAX_CANDIDATES", 10**6)
    project.write_file("src/deep/c.txt", "c\n")
    project.commit_all()
    worktree = await merge_fixture.open_worktree(is_test_author=False)
    await run_tools(project, merge_fixture, EDITS, call_tool("write_file", path="notes.log", content="notes"))
    return worktree


async def test_deletions_between_calls_are_restored_before_the_next_change(project, merge_fixture, worktree):
    for deletion in ("rm src/deep/c.txt", "rm -r a.txt src", "rm notes.log"):
        run_shell(project, worktree, deletion)
        await run_tools(project, merge_fixture, "cat a.txt src/new.txt src/deep/c.txt notes.log > read.log")
        assert (worktree / "read.log").read_text() == f"{NUMBERED_LINES}task\nnew\nc\nnotes"
    run_shell(project, worktree, "rm -r a.txt src")
    assert (await merge_fixture.merge_task()).files == EDITED_FILES
    assert (project.root / "a.txt").read_text() == f"{NUMBERED_LINES}task\n"


@pytest.mark.slow
async def test_a_deletion_by_the_users_shell_command_for_the_author_stands(project, merge_fixture, worktree):
    run_shell(project, worktree, "rm src/deep/c.txt")
    author = merge_fixture.get_agent("task_1")
    await merge_fixture.session.part(ForegroundCommands).run_user_command(author, "rm src/new.txt")
    await merge_fixture.driver.wait_until_idle()
    assert (await merge_fixture.merge_task()).files == ("a.txt", "b.txt")


@pytest.mark.slow
async def test_saved_work_is_complete_after_a_deletion_while_the_app_was_closed(
    project, merge_fixture, open_merge_fixture, worktree
):
    await merge_fixture.driver.close()
    run_shell(project, worktree, "rm -r a.txt src notes.log")
    ref = await (await open_merge_fixture()).worktrees.remove("task_1")
    expected = [".gitignore", "a.txt", "notes.log", "src/deep/c.txt", "src/new.txt"]
    assert project.run_store_git("ls-tree", "-r", "--name-only", ref).split() == expected


@pytest.mark.slow
async def test_a_deletion_that_is_interrupted_during_a_call_is_restored(project, merge_fixture, worktree):
    (project.home / "delete.py").write_text(INTERRUPTED_DELETION)
    await run_tools(project, merge_fixture, f"python3 {project.home}/delete.py")
    assert (await merge_fixture.merge_task()).files == EDITED_FILES
    assert (project.root / "a.txt").read_text() == f"{NUMBERED_LINES}task\n"


@pytest.mark.slow
async def test_deliberate_deletions_land(project, merge_fixture, worktree):
    run_shell(project, project.root, "git clean -fdxq")
    await run_tools(project, merge_fixture, "rm src/new.txt notes.log")
    run_shell(project, worktree, "mv a.txt moved.txt")
    run_shell(project, worktree, "git rm -q src/deep/c.txt; git -c user.name=a -c user.email=a@b commit -qm Delete")
    await run_tools(project, merge_fixture, "touch other.log")
    assert not (worktree / "notes.log").exists()
    assert (await merge_fixture.merge_task()).files == ("a.txt", "b.txt", "moved.txt", "src/deep/c.txt")


@pytest.mark.slow
async def test_deletions_of_a_hook_and_of_a_job_land(project, open_merge_fixture):
    for name in ("hook.txt", "job.txt"):
        project.write_file(name, name)
    project.commit_all()
    project.write_settings(
        hooks={"PreToolUse": [{"matcher": "Glob", "hooks": [{"type": "command", "command": "rm hook.txt"}]}]}
    )
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(is_test_author=False)
    os.mkfifo(start := project.home / "start")
    os.mkfifo(end := project.home / "end")
    job = call_tool("bash", command=f"cat {start}; rm job.txt; echo > {end}", run_in_background=True)

    def run_job_then_reply(request):
        start.write_text("")
        end.read_text()
        return call_tool("bash", command="touch new.txt")

    calls = [call_tool("glob", pattern="*"), job, "echo > other.txt", run_job_then_reply]
    await run_tools(project, merge_fixture, *calls)
    assert (await merge_fixture.merge_task()).files == ("hook.txt", "job.txt", "new.txt", "other.txt")


@pytest.mark.slow
async def test_ignored_files_of_file_tools_outlive_a_deleted_worktree(project, merge_fixture, worktree):
    await run_tools(project, merge_fixture, "echo ' and more' >> notes.log")
    shutil.rmtree(worktree.parent)
    await merge_fixture.open_worktree(is_test_author=False)
    assert (worktree / "notes.log").read_text() == "notes and more\n"
    shutil.rmtree(worktree)
    merge_fixture.leave_worktree()
    ref = await merge_fixture.worktrees.remove("task_1")
    assert project.run_store_git("show", f"{ref}:notes.log") == "notes and more\n"


@pytest.mark.slow
def test_a_teammate_continues_after_a_partial_deletion(project):
    project.write_file("a.txt", "a\n")
    project.write_file("b.txt", "b\n")
    project.commit_all()
    project.use_fork_server = False

    def delete_then_reply(name, reply):
        return lambda request: ((project.root / ".worktrees/task_1" / name).unlink(), reply)[1]

    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Edit"), spawn_teammate_call("ada"))],
        ada=[
            delete_then_reply("b.txt", call_tool("bash", command="echo task >> a.txt")),
            call_tool("bash", command="cat a.txt"),  # waits for the snapshot, which a loaded machine delays
            delete_then_reply("a.txt", complete_task_call(1)),
        ],
    )
    result = project.run_cli("-p", "Go")
    assert get_git_status(project) == [" M a.txt"], result
    assert (project.root / "a.txt").read_text() == "a\ntask\n"
