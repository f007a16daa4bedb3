import asyncio
import re
from pathlib import Path

import pytest

from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.worktrees.events import BranchSwitchRequest, OverlapChanged
from tests.merge.conftest import NUMBERED_LINES, get_git_status, read_user_git_state
from tests.support.errors import raises_code
from tests.support.project import call_tool


def replace_lines(**replacements):
    text = NUMBERED_LINES
    for name, new in replacements.items():
        text = text.replace(f"line {name[1:]}\n", f"{new}\n")
    return text


async def test_work_merges_uncommitted_and_user_git_state_is_unchanged(project, merge_fixture):
    project.write_file("b.txt", "stashed\n")
    project.run_git("stash")
    project.write_file("b.txt", "staged\n")
    project.run_git("add", "b.txt")
    project.write_file("b.txt", "unsaved\n")
    for name in ("draft.txt", ".env", "debug.log"):
        project.write_file(name, "mine\n")
    hook = project.write_file(".git/hooks/reference-transaction", f"#!/bin/sh\ntouch {project.home}/hooked\n")
    hook.chmod(0o755)
    before, initial_status = read_user_git_state(project), get_git_status(project)

    worktree = await merge_fixture.open_worktree(files={"new.txt": "new\n"})
    assert sorted(path.name for path in worktree.iterdir()) == [
        ".git",
        ".gitignore",
        "a.txt",
        "b.txt",
        "draft.txt",
        "new.txt",
    ]
    assert (worktree / "b.txt").read_text() == "unsaved\n"
    assert project.run_git("-C", str(worktree), "status", "-sb") == "## wt/task_1\n?? new.txt\n"
    assert get_git_status(project) == initial_status
    merge_result = await merge_fixture.merge_task(check="test -f new.txt")
    await merge_fixture.driver.close()

    assert merge_result.summary == "`test -f new.txt` passed, 1 file landed"
    assert get_git_status(project) == [*initial_status, "?? new.txt"]
    assert read_user_git_state(project) == before
    assert not (project.home / "hooked").exists()
    assert not (project.root / ".worktrees").exists()
    assert project.run_git("branch") == "* main\n"
    assert len(project.run_git("worktree", "list").splitlines()) == 1


async def test_a_failed_check_merges_nothing_and_shows_its_output(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "broken\n"})
    with raises_code("check_failed", match="(?s)status 1.*broken"):
        await merge_fixture.merge_task(check="cat b.txt; grep -q mended b.txt")
    assert get_git_status(project) == []
    (worktree / "b.txt").write_text("mended\n")
    await merge_fixture.merge_task(check="grep -q mended b.txt")
    assert (project.root / "b.txt").read_text() == "mended\n"


async def test_the_check_sees_the_workspace_merged_in(project, merge_fixture):
    await merge_fixture.open_worktree(files={"a.txt": replace_lines(l1="task")})
    project.write_file("a.txt", replace_lines(l20="user"))
    await merge_fixture.merge_task(check="grep -q task a.txt && grep -q user a.txt")
    assert (project.root / "a.txt").read_text() == replace_lines(l1="task", l20="user")


async def test_a_task_edits_a_file_merged_by_an_earlier_task(project, merge_fixture):
    await merge_fixture.open_worktree(files={"new.txt": "one\n"})
    await merge_fixture.merge_task()
    worktree = await merge_fixture.open_worktree("task_2")
    assert (worktree / "new.txt").read_text() == "one\n"
    (worktree / "new.txt").write_text("two\n")
    await merge_fixture.merge_task("task_2")
    assert (project.root / "new.txt").read_text() == "two\n"
    assert "-one\n+two" in await merge_fixture.worktrees.get_diff("task_2")


async def test_a_conflict_is_reported_and_markers_are_never_merged(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"a.txt": replace_lines(l5="task", l15="task")})
    project.write_file("a.txt", replace_lines(l5="user", l15="user"))
    with raises_code("merge_conflict", match=r"a\.txt:5-9, a\.txt:19-23"):
        await merge_fixture.merge_task()
    assert "<<<<<<< your work\ntask\n=======\nuser\n>>>>>>> the workspace\n" in (worktree / "a.txt").read_text()
    with raises_code("conflict_markers", match=r"a\.txt:5-9, a\.txt:19-23"):
        await merge_fixture.merge_task()
    (worktree / "a.txt").write_text(replace_lines(l5="task\n=======\nuser"))
    with raises_code("conflict_markers", match=r"a\.txt:6"):
        await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == replace_lines(l5="user", l15="user")
    (worktree / "a.txt").write_text(replace_lines(l5="both"))
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == replace_lines(l5="both")


async def test_only_real_markers_are_refused(project, merge_fixture):
    sample = "<<<<<<< HEAD\nx\n=======\ny\n>>>>>>> other\n"
    worktree = await merge_fixture.open_worktree(
        files={"heading.rst": "Heading\n=======\n>>> 1 + 1\n", "sample.txt": sample}
    )
    with raises_code("conflict_markers", match=r"sample\.txt:1-5\. "):
        await merge_fixture.merge_task()
    (worktree / ".gitattributes").write_text("sample.txt conflict-marker-size=32\n")
    assert len((await merge_fixture.merge_task()).files) == 3


async def test_a_binary_conflict_keeps_the_users_version_and_saves_the_tasks(project, merge_fixture):
    project.write_file("logo.png", b"\0base")
    await merge_fixture.open_worktree(files={"logo.png": b"\0task", "b.txt": "task\n"})
    project.write_file("logo.png", b"\0user")
    with raises_code("merge_conflict") as conflict:
        await merge_fixture.merge_task()
    assert Path(re.search(r"Yours is (\S+)\.\n", str(conflict.value))[1]).read_bytes() == b"\0task"
    assert (await merge_fixture.merge_task()).files == ("b.txt",)
    assert (project.root / "logo.png").read_bytes() == b"\0user"


async def test_deleting_what_the_user_has_edited_is_a_conflict(project, merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": None})
    project.write_file("b.txt", "precious\n")
    with pytest.raises(HarnessError, match="deleted in your work and modified in the workspace"):
        await merge_fixture.merge_task()
    await merge_fixture.merge_task()
    assert (project.root / "b.txt").read_text() == "precious\n"


async def test_a_file_directory_conflict_must_be_resolved(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"thing": "file\n"})
    project.write_file("thing/inside", "folder\n")
    with pytest.raises(HarnessError, match="directory in the way"):
        await merge_fixture.merge_task()
    with raises_code("merge_conflict", match="thing~"):
        await merge_fixture.merge_task()
    next(worktree.glob("thing~*")).rename(worktree / "other")
    assert (await merge_fixture.merge_task()).files == ("other",)


async def test_an_edit_made_during_the_check_is_merged_and_checked_again(project, merge_fixture):
    await merge_fixture.open_worktree(files={"a.txt": replace_lines(l1="task")})
    await merge_fixture.merge_task(
        check=f"tail -1 a.txt >> {project.home}/seen",
        on_phase=lambda phase: phase == "checking" and project.write_file("a.txt", replace_lines(l20="user")),
    )
    assert (project.root / "a.txt").read_text() == replace_lines(l1="task", l20="user")
    assert (project.home / "seen").read_text() == "line 20\nuser\n"


async def test_an_edit_made_while_the_modal_is_open_is_merged_and_shown_again(project, merge_fixture):
    merge_fixture.session.set_mode("ask")
    await merge_fixture.open_worktree(files={"a.txt": replace_lines(l1="task")})
    merge_future = asyncio.ensure_future(merge_fixture.merge_task())
    opened = await merge_fixture.driver.wait_for_event(RequestOpened)
    assert "+task" in opened.request.detail
    project.write_file("a.txt", replace_lines(l3="user"))
    merge_fixture.driver.engine.answer(opened.id, PermissionAnswer("once"))
    assert "\n user\n" in (await merge_fixture.driver.answer_request(PermissionAnswer("once"))).detail
    await merge_future
    assert (project.root / "a.txt").read_text() == replace_lines(l1="task", l3="user")


async def test_a_denied_merge_writes_nothing(project, merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    merge_fixture.session.set_mode("plan")
    with pytest.raises(DeniedError):
        await merge_fixture.merge_task()
    assert get_git_status(project) == []


async def test_an_ignored_file_of_the_users_is_never_overwritten(project, merge_fixture):
    project.write_file("notes.log", "precious\n")
    await merge_fixture.open_worktree(files={".gitignore": "", "notes.log": "task\n"})
    with pytest.raises(HarnessError, match=r"notes\.log .* never overwritten"):
        await merge_fixture.merge_task(check=f"echo run >> {project.home}/runs")
    assert (project.root / "notes.log").read_text() == "precious\n"
    assert (project.home / "runs").read_text() == "run\n"
    assert get_git_status(project) == []


async def test_check_artifacts_are_excluded_and_check_edits_are_rechecked(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "untidy\n"})
    with pytest.raises(HarnessError):
        await merge_fixture.merge_task(check="echo x > report.xml; false")
    (worktree / "c.txt").write_text("c\n")
    merge_result = await merge_fixture.merge_task(
        check=f"cat b.txt >> {project.home}/seen; echo y > report.xml; echo tidy > b.txt"
    )
    assert merge_result.files == ("b.txt", "c.txt")
    assert "not report.xml" in merge_result.summary
    assert (project.home / "seen").read_text() == "untidy\ntidy\n"
    assert (project.root / "b.txt").read_text() == "tidy\n"


async def test_a_check_reads_only_merged_files_and_cannot_damage_the_worktree(project, merge_fixture):
    project.write_file(".gitignore", "*.log\n*.db\nlib/\nbuild/\n")
    project.commit_all()
    project.write_file("same.db", "x\n")
    excluded_paths = ["lib/util.py", "src/build/step.py", "note.log", "build/out.o"]
    directory = await merge_fixture.open_worktree(
        files=dict.fromkeys([*excluded_paths, "same.db", "src/main.py"], "x\n")
    )
    (directory / "empty").mkdir()
    check = "ls -d empty lib src/build note.log build 2>/dev/null; cat same.db; ln -s ~ lib; rm -r src; ln -s ~ src"
    with pytest.raises(HarnessError, match=r"(?s)without empty, lib, note\.log, src/build, build, since.*again\.\nx$"):
        await merge_fixture.merge_task(check=f"{check}; false")
    assert [(directory / path).read_text() for path in (*excluded_paths, "src/main.py")] == ["x\n"] * 5

    (directory / ".gitignore").write_text("*.log\n*.db\nbuild/\n")
    assert "lib/util.py" in (await merge_fixture.merge_task(check="test -f lib/util.py -a -f src/main.py")).files
    assert not (project.home / "main.py").exists()


async def test_interrupted_check_artifacts_and_newly_ignored_files_are_not_merged(project, merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": "task\n", "target/debug": ""})
    merge_future = asyncio.ensure_future(merge_fixture.merge_task(check="touch report.xml ~/started; sleep 60"))
    while not (project.home / "started").exists():
        await asyncio.wait([merge_future], timeout=0.01)
    merge_future.cancel()
    await asyncio.wait([merge_future])
    project.write_file(".gitignore", "target/\n")
    assert (await merge_fixture.merge_task()).files == ("b.txt",)


@pytest.mark.slow
async def test_a_check_that_names_the_main_checkout_runs_in_the_worktree(project, merge_fixture):
    project.write_file("data.log", "")
    await merge_fixture.open_worktree(files={"b.txt": "broken\n", "a.txt": None})
    for check in ("cd {} && grep -qx b b.txt", "grep -qx b '{}/b.txt'", "test -e {}/a.txt"):
        with raises_code("check_failed"):
            await merge_fixture.merge_task(check=check.format(project.root))
    await merge_fixture.merge_task(check=f"test -e {project.root}/data.log")


@pytest.mark.parametrize("answer", [True, False, "switch back"])
async def test_a_switched_branch_waits_and_asks(project, merge_fixture, answer):
    await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    project.run_git("switch", "-qc", "other")
    merge_future = asyncio.ensure_future(merge_fixture.merge_task())
    opened = await merge_fixture.driver.wait_for_event(RequestOpened)
    assert opened.request == BranchSwitchRequest("main", "other")
    assert get_git_status(project) == []
    if answer == "switch back":
        while not merge_future.done():  # the watcher starts in the background
            project.run_git("switch", "-q", "main")
            await asyncio.wait([merge_future], timeout=1)
        await merge_fixture.driver.wait_for_event(RequestClosed)
    else:
        merge_fixture.driver.engine.answer(opened.id, answer)
    if answer:
        await merge_future
    else:
        with raises_code("branch_changed", match="main"):
            await merge_future
    assert get_git_status(project) == ([" M b.txt"] if answer else [])


async def test_a_branch_switched_during_the_check_stops_a_headless_merge(project, merge_fixture, open_merge_fixture):
    headless = await open_merge_fixture(interactive=False)
    await headless.open_worktree(files={"b.txt": "task\n"})
    with raises_code("branch_changed", match="other"):
        await headless.merge_task(
            check="true", on_phase=lambda phase: phase == "checking" and project.run_git("switch", "-qc", "other")
        )
    assert get_git_status(project) == []


@pytest.mark.slow
async def test_each_merge_of_two_apps_is_checked_with_the_earlier_ones(project, merge_fixture, open_merge_fixture):
    fixtures = [merge_fixture, merge_fixture, await open_merge_fixture()]
    for number, each in enumerate(fixtures):
        await each.open_worktree(f"task_{number}", {"a.txt": replace_lines(**{f"l{1 + 8 * number}": "task"})})
    check = f"grep -c task a.txt >> {project.home}/seen"
    await asyncio.gather(*(each.merge_task(f"task_{number}", check) for number, each in enumerate(fixtures)))
    assert "3" in (project.home / "seen").read_text().split()
    assert (project.root / "a.txt").read_text() == replace_lines(l1="task", l9="task", l17="task")


@pytest.mark.slow
async def test_one_task_is_undone_and_the_rest_kept(project, merge_fixture):
    await merge_fixture.open_worktree(files={"a.txt": replace_lines(l1="one"), "b.txt": None, "dir/new.txt": "one\n"})
    await merge_fixture.merge_task()
    await merge_fixture.open_worktree("task_2", {"a.txt": replace_lines(l1="one", l20="two")})
    await merge_fixture.merge_task("task_2")
    await merge_fixture.wait_for_event("removed", "task_2")
    project.run_git("gc", "-q", "--prune=now")
    assert await merge_fixture.merge_queue.undo_merge("task_1") == ("a.txt", "b.txt", "dir/new.txt")
    assert (project.root / "a.txt").read_text() == replace_lines(l20="two")
    assert get_git_status(project) == [" M a.txt"]
    assert not (project.root / "dir").exists()
    assert await merge_fixture.merge_queue.find_merge_result("task_1") is None

    project.write_file("a.txt", replace_lines(l20="built on two"))
    with pytest.raises(HarnessError, match=r"later changes build on it in a\.txt"):
        await merge_fixture.merge_queue.undo_merge("task_2")
    assert (project.root / "a.txt").read_text() == replace_lines(l20="built on two")


@pytest.mark.slow
async def test_tasks_that_would_conflict_are_reported_as_soon_as_they_do(project, merge_fixture):
    async def write_via_agent(task, text):
        project.set_replies(call_tool("bash", command=f"printf '{text}' > a.txt"))
        merge_fixture.driver.engine.send("Go", to=merge_fixture.get_agent(task).name)
        await merge_fixture.driver.wait_until_idle()

    await merge_fixture.open_worktree("task_1")
    await merge_fixture.open_worktree("task_2")
    await write_via_agent("task_1", replace_lines(l1="one"))
    await write_via_agent("task_2", replace_lines(l20="two"))
    await write_via_agent("task_2", replace_lines(l1="two"))
    assert await merge_fixture.driver.wait_for_event(OverlapChanged) == OverlapChanged(("task_1", "task_2"), ("a.txt",))
    await write_via_agent("task_2", replace_lines(l20="two"))
    assert (await merge_fixture.driver.wait_for_event(OverlapChanged)).files == ()


async def test_outside_git_only_the_check_runs(project, open_merge_fixture):
    project.write_file("a.txt", "a\n")
    merge_fixture = await open_merge_fixture()
    assert not await merge_fixture.worktrees.is_available()
    with raises_code("check_failed"):
        await merge_fixture.merge_task(check="test -f b.txt")
    assert (await merge_fixture.merge_task(check="test -f a.txt")).summary == "`test -f a.txt` passed"
