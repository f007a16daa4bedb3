import asyncio
import os
import time

import pytest

from harness_tui.core.checkpoints import ignored_selection
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Alert
from harness_tui.core.host.local.git import snapshots
from harness_tui.core.host.local.git.client import Git, GitError
from tests.merge.conftest import MergeFixture, get_git_status, read_file_tree, read_user_git_state
from tests.support.project import call_tool


@pytest.fixture(params=["git", "plain"])
def populated_workspace(request, project):
    project.write_file("a.txt", "a\n")
    project.write_file("src/b.txt", "b\n")
    if request.param == "git":
        project.commit_all()


async def run_turn(project, driver, text, *commands):
    project.set_replies(*(call_tool("bash", command=each) if isinstance(each, str) else each for each in commands))
    assert (await driver.run_turn(text)).outcome == "done"
    await driver.session.part(CheckpointRecorder).record_pending_changes()


async def plan_rewind(driver, text):
    rewinder = driver.session.part(Rewinder)
    return await rewinder.plan_rewind(
        next(point.entry_id for point in await rewinder.list_points() if point.text == text)
    )


async def apply_rewind(driver, text, **options):
    return await driver.session.part(Rewinder).apply_plan(await plan_rewind(driver, text), **options)


async def test_rewind_restores_shell_changes_and_conversation_and_can_be_undone(project, populated_workspace):
    project.write_file("unsaved.bin", b"\0mine")
    driver = await project.open_engine()
    rewinder = driver.session.part(Rewinder)
    await run_turn(project, driver, "first", call_tool("write_file", path="one.txt", content="1\n"))
    between = read_file_tree(project.root)
    await run_turn(
        project, driver, "second", "mv src lib; rm unsaved.bin; chmod +x a.txt", "ln -s lib src; echo 2 > one.txt"
    )
    after = read_file_tree(project.root)
    assert [(point.text, point.file_count) for point in await rewinder.list_points()] == [("second", 6), ("first", 1)]
    assert "-2\n+1" in (await plan_rewind(driver, "second")).diff
    assert read_file_tree(project.root) == after

    assert await apply_rewind(driver, "second") == "second"
    assert read_file_tree(project.root) == between
    assert [point.text for point in await rewinder.list_points()] == ["first"]

    await rewinder.apply_plan(await rewinder.plan_undo())
    assert read_file_tree(project.root) == after
    assert [point.text for point in await rewinder.list_points()] == ["second", "first"]
    await apply_rewind(driver, "first")
    assert sorted(read_file_tree(project.root)) == ["a.txt", "src/b.txt", "unsaved.bin"]
    await run_turn(project, driver, "anew")
    assert "second" not in str(project.requests[-1].body["messages"])


@pytest.mark.parametrize("files", [True, False])
async def test_partial_rewind_notifies_the_model(project, files):
    driver = await project.open_engine()
    await run_turn(project, driver, "make it", "echo x > made.txt")
    await apply_rewind(driver, "make it", files=files, conversation=not files)
    assert (project.root / "made.txt").exists() != files
    await run_turn(project, driver, "next")
    sent = str(project.requests[-1].body["messages"])
    assert ("make it" in sent) == files
    assert ("changed these files back: made.txt" if files else "these files were not: made.txt") in sent


async def test_external_edits_are_reverted_only_on_request(project, populated_workspace):
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "echo agent | tee a.txt src/b.txt")
    project.write_file("a.txt", "agent\nuser\n")
    project.write_file("mine.txt", "user\n")
    items = (await plan_rewind(driver, "go")).reverts
    assert {item.display_path: bool(item.conflict_reason) for item in items} == {
        "a.txt": True,
        "mine.txt": True,
        "src/b.txt": False,
    }
    await apply_rewind(driver, "go", conversation=False)
    assert [text for text, _ in dict(sorted(read_file_tree(project.root).items())).values()] == [
        b"agent\nuser\n",
        b"user\n",
        b"b\n",
    ]

    await apply_rewind(driver, "go", everything=True)
    assert (project.root / "a.txt").read_text() == "a\n"
    rewinder = driver.session.part(Rewinder)
    await rewinder.apply_plan(await rewinder.plan_undo())
    assert (project.root / "a.txt").read_text() == "agent\nuser\n"


async def test_edit_during_model_request_is_attributed_to_user(project, populated_workspace):
    def edit_as_user(request):
        time.sleep(0.03)  # model latency, longer than the resolution of file timestamps
        project.write_file("mine.txt", "user\n")
        time.sleep(0.03)
        return "Done."

    driver = await project.open_engine()
    await run_turn(project, driver, "go", "echo agent > a.txt", edit_as_user)
    await apply_rewind(driver, "go")
    assert (project.root / "a.txt").read_text() == "a\n"
    assert (project.root / "mine.txt").exists()


async def test_hook_changes_are_attributed_to_agent(project):
    def create_hook(command):
        return [{"hooks": [{"type": "command", "command": command}]}]

    project.write_settings(
        hooks={"PostToolUse": create_hook("echo tidy > a.txt"), "Stop": create_hook("echo tidy > b.txt")}
    )
    driver = await project.open_engine()
    await run_turn(project, driver, "go", call_tool("write_file", path="a.txt", content="untidy"))
    assert [(item.display_path, item.conflict_reason) for item in (await plan_rewind(driver, "go")).reverts] == [
        ("a.txt", ""),
        ("b.txt", ""),
    ]


async def test_an_edit_made_during_the_preview_stops_the_rewind(project):
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "echo agent > a.txt")
    previewed_plan = await plan_rewind(driver, "go")
    project.write_file("a.txt", "user\n")
    with pytest.raises(HarnessError, match=r"a\.txt changed meanwhile"):
        await driver.session.part(Rewinder).apply_plan(previewed_plan)
    assert (project.root / "a.txt").read_text() == "user\n"
    assert len(await driver.session.part(Rewinder).list_points()) == 1


async def test_merged_task_is_in_diff_and_rewound_only_on_request(project):
    project.commit_all()
    merge_fixture = MergeFixture(project, await project.open_engine())
    await run_turn(project, merge_fixture.driver, "start a team")
    await merge_fixture.open_worktree(files={"landed.txt": "task\n"})
    await merge_fixture.merge_task()
    project.write_file("mine.txt", "user\n")
    changes = await merge_fixture.session.part(Rewinder).format_session_diff()
    assert "+task" in changes and "mine.txt" not in changes
    assert (await plan_rewind(merge_fixture.driver, "start a team")).reverts[0].conflict_reason == "landed by task_1"
    await apply_rewind(merge_fixture.driver, "start a team", everything=True)
    assert get_git_status(project) == []


async def test_bytes_are_restored_exactly_and_user_repository_is_unchanged(project):
    project.write_file(".gitattributes", "* text=auto\n*.rot filter=rot\n")
    project.run_git("init", "-qb", "main")
    project.run_git("config", "filter.rot.clean", "tr a-z n-za-m")
    for name, content in (("dos.txt", b"one\r\ntwo\r\n"), ("note.rot", b"plain\n"), (os.fsdecode(b"caf\xe9\n"), b"x")):
        os.utime(project.write_file(name, content), (1, 1))  # old enough for git to trust its index
    project.commit_all()
    before, git = read_file_tree(project.root), (read_user_git_state(project), project.run_git("count-objects"))
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "rm dos.txt note.rot caf*")
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before
    assert (read_user_git_state(project), project.run_git("count-objects")) == git


async def test_secrets_are_excluded_and_unignored_files_are_not_deleted(project, populated_workspace, monkeypatch):
    monkeypatch.setattr(ignored_selection, "MAX_CHECKPOINT_FILE_BYTES", 1)
    project.write_file(".gitignore", "data/\n")
    project.write_file(".env", "TOKEN=hunter2\n")
    since = project.write_file("data/precious.csv", "1,2\n").stat().st_ctime
    driver = await project.open_engine()
    await run_turn(project, driver, "look", "touch .env")
    repository = await driver.session.part(CheckpointRecorder).get_repository()
    assert "hunter" not in await repository.git.read_output("cat-file", "--batch-all-objects", "--batch")
    await asyncio.sleep(max(0, since + 0.02 - time.time()))  # one tick of the file system's clock
    await run_turn(project, driver, "go", ": > .gitignore")
    await apply_rewind(driver, "go", everything=True)
    assert (project.root / ".gitignore").read_text() == "data/\n"
    assert (project.root / "data/precious.csv").exists()


async def test_a_subdirectory_and_a_nested_repository(project):
    project.write_file("app/inner/file.txt", "inner\n")
    project.write_file(".gitignore", "*.log\n")
    project.run_git("init", "-q")
    project.run_git("init", "-q", "app/inner")
    project.root /= "app"
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "echo agent | tee inner/file.txt x.log ../outside.txt")
    assert [item.display_path for item in (await plan_rewind(driver, "go")).reverts] == [
        "inner/file.txt",
        "../outside.txt",
    ]
    await apply_rewind(driver, "go")
    assert (project.root / "inner/file.txt").read_text() == "inner\n"


async def test_a_turn_that_was_killed_is_rewound_after_resuming(project, populated_workspace):
    project.set_replies(call_tool("bash", command="echo agent > a.txt; kill -9 $PPID"))
    assert project.run_cli("-p", "go", "--permission-mode", "bypass").returncode == -9
    driver = await project.open_engine("latest")
    await apply_rewind(driver, "go")
    assert (project.root / "a.txt").read_text() == "a\n"


async def test_later_rounds_make_no_git_calls(project, monkeypatch):
    calls, call_counts, run = [], [], Git.run
    monkeypatch.setattr(Git, "run", lambda *args, **options: calls.append(args) or run(*args, **options))

    def make_reply(request):
        call_counts.append(len(calls))
        return call_tool("bash", command="echo x >> a.txt")

    await run_turn(
        project, await project.open_engine(interactive=False), "go", call_tool("glob", pattern="*"), *[make_reply] * 5
    )
    assert call_counts[0] == 0 < call_counts[1] == call_counts[4]


@pytest.mark.slow
async def test_disk_use_is_bounded_and_the_newest_checkpoints_stay(project, populated_workspace):
    project.write_settings(checkpoints={"disk_limit_mb": 0.7})
    driver = await project.open_engine()
    for number in range(8):
        before = read_file_tree(project.root)
        await run_turn(project, driver, f"turn {number}", "head -c 200000 /dev/urandom > big.bin")
    assert "no longer kept" in (await plan_rewind(driver, "turn 0")).incomplete_reason
    await apply_rewind(driver, "turn 7")
    assert read_file_tree(project.root) == before
    objects = (driver.session.paths.project / "checkpoints/store/objects").rglob("*")
    assert sum(file.stat().st_size for file in objects if file.is_file()) < 700_000


@pytest.mark.parametrize("reason", ["home", "huge"])
async def test_a_directory_too_large_to_copy_keeps_the_file_tools_edits(project, monkeypatch, reason):
    if reason == "home":
        project.root = project.home
    monkeypatch.setattr(snapshots, "_MAX_NEW_FILES", 1)
    project.write_file("a.txt", "a\n")
    project.write_file("private.txt", "hunter2\n")
    driver = await project.open_engine()
    edit = call_tool("edit_file", path="a.txt", old_text="a", new_text="b")
    await run_turn(
        project,
        driver,
        "go",
        call_tool("read_file", path="a.txt"),
        edit,
        call_tool("write_file", path="n.txt", content=""),
    )
    assert "shell are not covered" in (await plan_rewind(driver, "go")).incomplete_reason
    await apply_rewind(driver, "go")
    assert (project.root / "a.txt").read_text() == "a\n"
    assert not (project.root / "n.txt").exists()
    repository = await driver.session.part(CheckpointRecorder).get_repository()
    assert "hunter2" not in await repository.git.read_output("cat-file", "--batch-all-objects", "--batch")


async def test_missing_git_warns_once_and_does_not_block_edits(project):
    project.extra_env = {"PATH": str(project.home)}
    driver = await project.open_engine()
    for name in ("a", "b"):
        await run_turn(project, driver, "go", call_tool("write_file", path=name, content=""))
    assert sorted(read_file_tree(project.root)) == ["a", "b"]
    assert sum("git is not installed" in alert.text for alert in driver.get_events(Alert)) == 1


async def test_user_created_and_tool_edited_ignored_files_are_restored(project, populated_workspace):
    project.write_file(".gitignore", "*.local\n*.log\nprivate/\n")
    for name in ("notes.local", "src/more.local", "private/plan.md"):
        project.write_file(name, "mine\n")
    before = read_file_tree(project.root)
    driver = await project.open_engine()
    edit = call_tool("edit_file", path="private/plan.md", old_text="mine", new_text="edited")
    steps = (
        call_tool("read_file", path="private/plan.md"),
        edit,
        call_tool("write_file", path="private/new.md", content=""),
    )
    await run_turn(project, driver, "go", *steps, "rm notes.local; echo x > src/more.local; touch run.log; git add -A")
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before | {"run.log": (b"", False)}


async def test_files_deleted_in_ignored_directory_are_restored(project, populated_workspace, monkeypatch):
    monkeypatch.setattr(ignored_selection, "MAX_CHECKPOINT_FILE_BYTES", 100)
    project.write_file(".gitignore", "data/\nbuild/\n")
    for name, size in (("data/small.csv", 10), ("data/local.db", 20), ("data/raw/large.csv", 1000)):
        project.write_file(name, "x" * size)
    project.write_file("build/output", "")
    before = read_file_tree(project.root)
    driver = await project.open_engine()
    await run_turn(project, driver, "go", ": > data/local.db; rm -r data/raw data/small.csv build")
    assert [item.display_path for item in (await plan_rewind(driver, "go")).reverts if item.conflict_reason] == [
        "data/local.db"
    ]
    await apply_rewind(driver, "go", everything=True)
    assert read_file_tree(project.root) == before


async def test_continuously_written_file_does_not_fail_checkpoint(project, monkeypatch):
    async def run(self, *args, stdin=b"", **options):
        if args[0] == "update-index" and b"busy" in stdin:
            project.write_file("busy", "")
            raise GitError("confused by unstable object source data")
        return await original_run(self, *args, stdin=stdin, **options)

    original_run = Git.run
    project.write_file("a.txt", "a\n")
    project.write_file("busy", "")
    driver = await project.open_engine(interactive=False)
    await asyncio.sleep(2 * snapshots.CLOCK_LAG_SECONDS)
    monkeypatch.setattr(Git, "run", run)
    await run_turn(project, driver, "go", "rm a.txt")
    await apply_rewind(driver, "go")
    assert (project.root / "a.txt").exists() and not driver.get_events(Alert)[:-1]
