"""Neither the user's `git clean` nor a teammate's loses the other's uncommitted files."""

import asyncio
import shutil
import subprocess

import pytest

from harness_tui.core.host.local.git.snapshots import Snapshotter
from harness_tui.core.host.local.worktrees import worktree as local_worktree
from harness_tui.core.worktrees.backups import WorktreeBackups
from harness_tui.core.worktrees.revert_guard import lacks_uncommitted_changes
from tests.merge.conftest import NUMBERED_LINES, get_git_status
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
)

EDITS = "echo task >> a.txt; rm b.txt; mkdir new; echo script > new/run.sh; chmod +x new/run.sh"
EDITED_FILES = ("a.txt", "b.txt", "new/run.sh", "tool.txt")


def run_shell(project, directory, command):
    subprocess.run(command, shell=True, cwd=directory, env=project.env, check=True, capture_output=True)


async def run_tools(project, merge_fixture, *calls):
    """Run `calls` as the owner of task_1. A string is a bash command."""
    merge_fixture.session.set_mode("bypass")
    project.set_replies(*(call_tool("bash", command=each) if isinstance(each, str) else each for each in calls))
    merge_fixture.driver.engine.send("Go", to=merge_fixture.get_agent("task_1").name)
    await merge_fixture.driver.wait_until_idle()
    await asyncio.gather(*merge_fixture.session.part(WorktreeBackups)._backups_by_task.values())


@pytest.fixture
async def edited_worktree(project, merge_fixture):
    worktree = await merge_fixture.open_worktree()
    await run_tools(project, merge_fixture, EDITS, call_tool("write_file", path="tool.txt", content="tool\n"))
    return worktree


async def test_each_kind_of_deletion_is_restored_with_the_uncommitted_edits(project, merge_fixture, edited_worktree):
    status = project.run_git("-C", str(edited_worktree), "status", "--porcelain")
    commands = ("git clean -ffdxq", "rm -rf .worktrees/task_1", "rm -r .worktrees/task_1/.git .worktrees/task_1/new")
    for command in commands:
        run_shell(project, project.root, command)
        assert await merge_fixture.worktrees.is_damaged("task_1")
        assert "+tool" in await merge_fixture.worktrees.get_diff("task_1")
        await merge_fixture.open_worktree()
        assert project.run_git("-C", str(edited_worktree), "status", "--porcelain") == status
        assert get_git_status(project) == []
    shutil.rmtree(project.root / ".worktrees")
    assert (await merge_fixture.merge_task()).files == EDITED_FILES
    assert (project.root / "a.txt").read_text() == f"{NUMBERED_LINES}task\n"
    assert (project.root / "new/run.sh").stat().st_mode & 0o100


async def test_a_backup_outlives_the_app_and_the_setup_command_runs_again(
    project, merge_fixture, open_merge_fixture, edited_worktree
):
    await merge_fixture.driver.close()
    project.write_settings(worktrees={"setup": "echo built > generated.txt"})
    shutil.rmtree(project.root / ".worktrees")
    merge_fixture = await open_merge_fixture()
    assert (await merge_fixture.open_worktree() / "generated.txt").read_text() == "built\n"
    assert (await merge_fixture.merge_task()).files == EDITED_FILES


async def test_removing_a_deleted_worktree_saves_its_backup(project, merge_fixture, edited_worktree):
    shutil.rmtree(edited_worktree)
    merge_fixture.leave_worktree()
    assert project.run_store_git("show", f"{await merge_fixture.worktrees.remove('task_1')}:tool.txt") == "tool\n"


async def test_a_snapshot_during_a_deletion_is_not_taken_for_work(project, merge_fixture, edited_worktree, monkeypatch):
    take_snapshot = Snapshotter.take_snapshot

    async def finish_deletion_after_scan(self, *args):
        tree = await take_snapshot(self, *args)
        shutil.rmtree(self.git.root if self.git.root == edited_worktree else "", ignore_errors=True)
        return tree

    (edited_worktree / "tool.txt").unlink()
    with monkeypatch.context() as patch, raises_code("worktree_broken"):
        patch.setattr(Snapshotter, "take_snapshot", finish_deletion_after_scan)
        await merge_fixture.merge_task()
    assert (await merge_fixture.merge_task()).files == EDITED_FILES


async def test_a_deletion_that_is_busy_with_ignored_files_is_not_taken_for_work(
    project, merge_fixture, edited_worktree, monkeypatch
):
    remaining_logs = [edited_worktree / f"{number}.log" for number in range(3)]
    for path in remaining_logs:
        path.touch()
    count_entries = local_worktree._count_entries

    def continue_deletion(root):
        remaining_logs.pop().unlink() if remaining_logs else shutil.rmtree(root, ignore_errors=True)
        return count_entries(root)

    (edited_worktree / "a.txt").unlink()
    monkeypatch.setattr(local_worktree, "_DELETION_POLL_SECONDS", 0)
    with monkeypatch.context() as patch, raises_code("worktree_broken"):
        patch.setattr(local_worktree, "_count_entries", continue_deletion)
        await merge_fixture.merge_task()
    assert (await merge_fixture.merge_task()).files == EDITED_FILES
    assert (project.root / "a.txt").read_text() == f"{NUMBERED_LINES}task\n"


@pytest.mark.slow
def test_a_teammate_continues_after_the_user_runs_git_clean(project):
    project.write_file("a.txt", "a\n")
    project.write_file("b.txt", "b\n")
    project.commit_all()
    project.use_fork_server = False

    def clean_then_reply(reply):
        return lambda request: (project.run_git("clean", "-ffdxq"), reply)[1]

    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Edit", check="test -x new/run.sh"), spawn_teammate_call("ada"))],
        ada=[
            call_tool("bash", command="echo task >> a.txt; rm b.txt; mkdir new; touch new/run.sh; chmod +x new/run.sh"),
            call_tool("bash", command="cat a.txt"),  # waits for the snapshot, which a loaded machine delays
            clean_then_reply(call_tool("bash", command="cp a.txt copy.txt")),
            call_tool("bash", command="cat a.txt"),
            clean_then_reply(complete_task_call(1)),
        ],
    )
    result = project.run_cli("-p", "Go")
    assert get_git_status(project) == [" M a.txt", " D b.txt", "?? copy.txt", "?? new/"], result
    assert (project.root / "copy.txt").read_text() == "a\ntask\n"


@pytest.fixture
async def worktree_with_user_files(project, merge_fixture):
    for name in ("notes.txt", "drafts/one.md", "drafts/two.md", "old.tmp", "moved.txt"):
        project.write_file(name, f"{name}\n")
    return await merge_fixture.open_worktree()


@pytest.mark.slow
async def test_a_script_that_deletes_the_users_untracked_files_is_undone_every_time(
    project, merge_fixture, worktree_with_user_files
):
    status = get_git_status(project)
    scripts = [
        "head=$(git rev-parse HEAD); git reset -q main; git clean -fdq; git reset -q $head",
        "git restore --source=main .",
        "git rm -rq --cached .; git read-tree main; git -c user.name=a -c user.email=a@b stash -uq",
        "find . -name '*.md' -delete",
    ]
    for number, script in enumerate(scripts):
        (project.home / f"{number}.sh").write_text(script)
    await run_tools(project, merge_fixture, *(f"sh {project.home}/{number}.sh" for number in range(len(scripts))))
    assert (await merge_fixture.merge_task()).files == ()
    assert get_git_status(project) == status


async def test_files_that_a_command_names_or_renames_are_deleted(project, merge_fixture, worktree_with_user_files):
    (project.home / "rename.sh").write_text("mv moved.txt renamed.txt")
    await run_tools(project, merge_fixture, "rm -r drafts; cd . && rm -f *.tmp", f"sh {project.home}/rename.sh")
    expected = ("drafts/one.md", "drafts/two.md", "moved.txt", "old.tmp", "renamed.txt")
    assert (await merge_fixture.merge_task()).files == expected


async def test_a_deletion_that_no_snapshot_saw_is_refused_at_landing(project, merge_fixture, worktree_with_user_files):
    run_shell(project, worktree_with_user_files, "git restore --source=main .; echo task > new.txt")
    with raises_code("denied", match=r"notes\.txt"):
        await merge_fixture.merge_task()
    assert (await merge_fixture.merge_task()).files == ("new.txt",)


async def test_a_command_that_reverts_a_file_and_edits_it_keeps_the_users_changes(project, merge_fixture):
    names = ("script.txt", "inline.txt", "overlap.txt", "named.txt")
    for name in names:
        project.write_file(name, NUMBERED_LINES)
    project.commit_all()
    for name in names:
        project.write_file(name, f"{NUMBERED_LINES}user\n")
    await merge_fixture.open_worktree()
    (project.home / "edit.sh").write_text("git restore -s main script.txt overlap.txt; sed -i 1d script.txt")
    await run_tools(
        project,
        merge_fixture,
        f"sh {project.home}/edit.sh; echo task >> overlap.txt",
        "git restore -s main inline.txt && sed -i 1d inline.txt",
        "sed -i s/user/task/ named.txt",
    )
    await merge_fixture.merge_task()
    merged = NUMBERED_LINES.removeprefix("line 1\n") + "user\n"
    expected = [merged, merged, f"{NUMBERED_LINES}user\n", f"{NUMBERED_LINES}task\n"]
    assert [(project.root / name).read_text() for name in names] == expected


@pytest.mark.parametrize(
    ("uncommitted", "edited", "expected"),
    [
        (b"a = 1\nf('x',y)\n", b"a = 1\nb = 2\n", True),
        (b"a = 1\nf('x',y)\n", b'a = 1\r\nf(\r\n    "x",\r\n    y,\r\n)\r\n', False),  # a formatter
        (b"a = 2\n", b"a = 1\nb = 2\n", True),
        (b"a = 2\n", b"a = 3\n", False),  # an edit of the user's line
        (b"", b"a = 1\nb = 2\n", True),
        (b"a = 1\nb = 2\nc = 3\n", b"a = 1\nb = 2\nc = 4\n", False),
        (b"a=1\n", b"b = 2\n", False),
    ],
)
def test_an_edit_of_the_committed_version_is_recognised(uncommitted, edited, expected):
    assert lacks_uncommitted_changes(b"a = 1\n", uncommitted, edited) == expected
