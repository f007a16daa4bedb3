"""Several tasks in the merge queue at once, with real git and real checks. test_scheduler.py covers the policy."""

import asyncio
import json

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import RequestOpened
from harness_tui.core.merge.events import CheckOutputChanged, MergeQueueChanged
from harness_tui.core.merge.scheduling import estimates
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.worktrees.events import WorktreeEvent
from tests.merge.conftest import NUMBERED_LINES, get_git_status
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    create_task_call,
    list_received_mail,
    list_tool_results,
    run_worker_script,
    set_agent_scripts,
    spawn_teammate_call,
)

LOG_RUN = "echo $(ls task_* 2>/dev/null || true) >> ~/runs"
REJECT_BROKEN = "! grep -r --include='task_*' broken ."
BLOCK = "echo started; until test -e ~/release; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def gather_every_arrival(monkeypatch):
    """On a loaded machine, preparing a few tasks can take longer than a check waits for them."""
    monkeypatch.setattr(estimates, "MAX_GATHER_SECONDS", 60)


@pytest.fixture
def open_queue(project, open_merge_fixture):
    async def open_fixture(files=None, **merge_settings):
        for name, text in {"a.txt": NUMBERED_LINES, **(files or {})}.items():
            project.write_file(name, text)
        project.commit_all()
        project.write_settings(merge=merge_settings)
        return await open_merge_fixture()

    return open_fixture


async def open_tasks(fixture, *contents):
    """Open `task_1` and so on, each with a file of its own name that has one of `contents`."""
    tasks = [f"task_{number}" for number in range(1, len(contents) + 1)]
    for task, content in zip(tasks, contents, strict=True):
        await fixture.open_worktree(task, {task: f"{content}\n"})
    return tasks


async def merge_together(fixture, tasks, check=""):
    return await asyncio.gather(*(fixture.merge_task(task, check) for task in tasks), return_exceptions=True)


async def start_merge(fixture, task, check="", **expected):
    """Start merging `task`, and return its future once its entry has the `expected` fields."""
    future = asyncio.ensure_future(fixture.merge_task(task, check))
    await wait_for_entry(fixture, task, **expected)
    return future


async def wait_for_entry(fixture, task, **expected):
    def is_match(entry):
        return entry.task == task and all(getattr(entry, name) == value for name, value in expected.items())

    await fixture.driver.wait_for_event(MergeQueueChanged, lambda event: any(map(is_match, event.entries)))


def list_runs(project):
    return (project.home / "runs").read_text().splitlines()


def count_events(fixture, kind):
    return sum(event.kind == kind for event in fixture.driver.get_events(WorktreeEvent))


async def test_a_batch_runs_its_check_once_and_each_task_can_be_undone(project, open_queue):
    fixture = await open_queue(check=LOG_RUN)
    tasks = await open_tasks(fixture, "one", "two", "three")
    results = await merge_together(fixture, tasks, LOG_RUN)
    assert [result.files for result in results] == [(task,) for task in tasks]
    assert list_runs(project) == ["task_1 task_2 task_3"]
    assert fixture.driver.get_events(MergeQueueChanged)[-1].entries == ()
    assert await fixture.merge_queue.undo_merge("task_2") == ("task_2",)
    assert get_git_status(project) == ["?? task_1", "?? task_3"]
    diff = await fixture.worktrees.get_diff("task_3")
    assert "+three" in diff and "+one" not in diff


@pytest.mark.slow
async def test_each_author_gets_only_its_own_failure(project, open_queue):
    fixture = await open_queue(check=REJECT_BROKEN, max_parallel_checks=4)
    results = await merge_together(fixture, await open_tasks(fixture, "good", "broken two", "good", "broken four"))
    assert get_git_status(project) == ["?? task_1", "?? task_3"]
    for error, own_output, other_output in ((results[1], "two", "four"), (results[3], "four", "two")):
        assert error.code == "check_failed" and own_output in str(error) and other_output not in str(error)
    assert count_events(fixture, "workspace_broken") == 0


async def test_tasks_that_fail_only_together_do_not_both_land(project, open_queue):
    fixture = await open_queue()
    results = await merge_together(fixture, await open_tasks(fixture, 1, 2), "! test -e task_1 -a -e task_2")
    assert len(get_git_status(project)) == 1
    assert [each.code for each in results if isinstance(each, HarnessError)] == ["check_failed"]


@pytest.mark.slow
async def test_different_checks_run_at_once_on_one_tree(project, open_queue):
    fixture = await open_queue(max_parallel_checks=2)
    await open_tasks(fixture, 1, 2)
    check = LOG_RUN + "; touch ~/{}; until test -e ~/{}; do sleep 0.05; done"
    await asyncio.gather(*(fixture.merge_task(f"task_{n}", check.format(n, 3 - n)) for n in (1, 2)))
    assert list_runs(project) == ["task_1 task_2"] * 2


@pytest.mark.slow
async def test_the_next_batch_is_checked_on_top_of_the_one_in_flight(project, open_queue, monkeypatch):
    monkeypatch.setattr(estimates, "MAX_GATHER_SECONDS", 0)
    fixture = await open_queue()
    await open_tasks(fixture, 1, 2)
    first = await start_merge(fixture, "task_1", BLOCK, phase="checking")
    second = await start_merge(fixture, "task_2", LOG_RUN, wait_reason="batch_ahead")
    assert get_git_status(project) == []
    (project.home / "release").touch()
    await asyncio.gather(first, second)
    assert list_runs(project) == ["task_1 task_2"]


@pytest.mark.slow
@pytest.mark.parametrize("is_other_app", [False, True])
async def test_a_slow_check_is_overtaken_and_runs_again(
    project, open_queue, open_merge_fixture, monkeypatch, is_other_app
):
    monkeypatch.setattr(estimates, "UNKNOWN_OVERTAKE_SECONDS", 0.3)
    fixture = await open_queue()
    other = await open_merge_fixture() if is_other_app else fixture
    await open_tasks(fixture, 1)
    await other.open_worktree("task_2", {"task_2": ""})
    slow = await start_merge(fixture, "task_1", f"{LOG_RUN}; {BLOCK}", phase="checking")
    await other.merge_task("task_2")
    (project.home / "release").touch()
    await slow
    assert list_runs(project) == ["task_1", "task_1 task_2"]


@pytest.mark.slow
async def test_a_prompt_holds_no_other_task_and_repeats_no_check(project, open_merge_fixture):
    project.commit_all()
    project.write_settings(merge={"check": LOG_RUN}, sandbox={"enabled": False})
    fixture = await open_merge_fixture(mode="ask")
    await open_tasks(fixture, 1, 2)
    first = await start_merge(fixture, "task_1", wait_reason="question")
    opened = await fixture.driver.wait_for_event(RequestOpened)
    second = asyncio.ensure_future(fixture.merge_task("task_2"))
    await fixture.driver.answer_request(PermissionAnswer("once"))
    await second
    fixture.driver.engine.answer(opened.id, PermissionAnswer("once"))
    await first
    assert list_runs(project) == ["task_1", "task_2", "task_1 task_2"]


@pytest.mark.slow
async def test_a_formatter_rewrites_each_task_of_a_batch(project, open_queue):
    fixture = await open_queue(check="for name in task_*; do echo tidy > $name; done")
    tasks = await open_tasks(fixture, "untidy", "untidy")
    await merge_together(fixture, tasks)
    assert [(project.root / task).read_text() for task in tasks] == ["tidy\n"] * 2


@pytest.mark.slow
async def test_a_formatter_rewrites_a_file_that_two_tasks_of_a_batch_change(project, open_queue):
    fixture = await open_queue(check="sed -i s/untidy/tidy/ a.txt")
    for task, line in (("task_1", "line 2\n"), ("task_2", "line 19\n")):
        await fixture.open_worktree(task, {"a.txt": NUMBERED_LINES.replace(line, "untidy\n")})
    await merge_together(fixture, ["task_1", "task_2"])
    assert (project.root / "a.txt").read_text().splitlines().count("tidy") == 2


async def test_a_check_with_crlf_line_endings_runs_like_one_with_lf(open_queue):
    fixture = await open_queue()
    await open_tasks(fixture, 1)
    assert (await fixture.merge_task(check="test -e a.txt\r\ntest -e task_1\r\n")).files == ("task_1",)


@pytest.mark.slow
async def test_a_task_must_pass_a_check_that_was_changed_while_it_was_queued(project):
    project.commit_all()
    project.write_settings(team={"nudges": 0})
    lead_replies = [
        combine_calls(create_task_call("a", check=f"touch ~/started; {BLOCK}"), spawn_teammate_call("ada")),
        call_tool("bash", command="until test -e ~/started; do sleep 0.05; done"),
        call_tool("update_task", task_id="task_1", check="echo changed; false"),
        call_tool("bash", command="touch ~/release"),
    ]
    set_agent_scripts(project, run_worker_script, lead=lead_replies)
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_tool_results(driver, "ada")[-1].error_code == "check_failed" and get_git_status(project) == []


@pytest.mark.slow
async def test_a_file_that_cannot_be_written_stops_only_its_task(project, open_queue):
    fixture = await open_queue({".gitignore": "*.log\n", "notes.log": "precious\n"})
    tasks = await open_tasks(fixture, 1, 2, 3)
    await fixture.open_worktree("task_2", {".gitignore": "", "notes.log": "task\n"})
    results = await merge_together(fixture, tasks, "true")
    assert results[1].code == "file_changed" and get_git_status(project) == ["?? task_1", "?? task_3"]
    assert (project.root / "notes.log").read_text() == "precious\n"


@pytest.mark.slow
async def test_a_flaky_task_does_not_land_by_retrying(project, open_queue, open_merge_fixture):
    fixture = await open_queue(check="if test -e task_1 -a ! -e ~/failed; then touch ~/failed; exit 1; fi")
    await open_tasks(fixture, 1)
    for _ in range(2):
        with raises_code("check_failed", match="is flaky"):
            await fixture.merge_task()
        await fixture.driver.close()
        fixture = await open_merge_fixture()
        await fixture.open_worktree()
    assert get_git_status(project) == []
    await fixture.open_worktree(files={"task_1": "repaired\n"})
    assert (await fixture.merge_task()).files == ("task_1",)


@pytest.mark.slow
async def test_a_task_lands_if_the_workspace_alone_is_flaky(open_queue):
    counter = '~/"count-$(ls | wc -l)"'
    fixture = await open_queue(check=f"echo >> {counter}; test $(wc -l < {counter}) -gt 1")
    await open_tasks(fixture, 1)
    assert "flaky" in (await fixture.merge_task()).summary
    assert count_events(fixture, "workspace_flaky") == 1


@pytest.mark.slow
async def test_the_author_and_the_lead_learn_that_the_workspace_is_broken(project):
    project.write_file("task_0", "broken\n")
    project.commit_all()
    project.write_settings(merge={"check": REJECT_BROKEN}, team={"nudges": 0})
    set_agent_scripts(
        project, run_worker_script, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada"))]
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert "already broken" in list_tool_results(driver, "ada")[-1].text
    assert sum("already broken" in text for _, text in list_received_mail(driver)) == 1


async def test_a_repositorys_merge_settings_need_trust(project):
    project.write_file(".harness/settings.yaml", "merge: {check: make test, regenerate: {a.lock: make lock}}\n")
    config = project.load_config()
    assert (config.settings.merge.check, config.settings.merge.regenerate) == ("", {})
    assert config.grant_trust().settings.merge.check == "make test"


async def test_a_task_without_a_worktree_passes_the_shared_check_too(project, open_merge_fixture):
    project.write_settings(merge={"check": "test -e ready"})
    fixture = await open_merge_fixture()
    with raises_code("check_failed"):
        await fixture.merge_task(check="true")
    project.write_file("ready", "")
    assert (await fixture.merge_task(check="true")).summary == "`true` and `test -e ready` passed"


GENERATE = "echo task_* > deps.lock"


async def open_lock_file_tasks(fixture, count):
    tasks = await open_tasks(fixture, *range(count))
    for task in tasks:
        await fixture.open_worktree(task, {"deps.lock": f"{task}\n"})
    return tasks


@pytest.mark.slow
async def test_a_conflict_in_a_generated_file_is_regenerated(project, open_queue):
    fixture = await open_queue({"deps.lock": "\n"}, regenerate={"*.lock": GENERATE})
    results = await merge_together(
        fixture, await open_lock_file_tasks(fixture, 3), 'test "$(cat deps.lock)" = "$(echo task_*)"'
    )
    assert (project.root / "deps.lock").read_text() == "task_1 task_2 task_3\n"
    assert count_events(fixture, "conflict") == 0 and "deps.lock regenerated" in results[2].summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "other_files", "hint"),
    [("echo no network; false", {}, "no network"), (GENERATE, {"a.txt": "task\n"}, "Regenerate deps.lock")],
)
async def test_the_author_resolves_what_cannot_be_regenerated(project, open_queue, command, other_files, hint):
    fixture = await open_queue({"deps.lock": "\n"}, regenerate={"/deps.lock": command})
    await fixture.open_worktree(files={"deps.lock": "task\n", **other_files})
    for name in ("deps.lock", "a.txt"):
        project.write_file(name, "user\n")
    with raises_code("merge_conflict", match=hint):
        await fixture.merge_task()
    assert (project.root / "deps.lock").read_text() == "user\n"


@pytest.mark.slow
async def test_an_upgrade_inside_a_lock_file_is_not_regenerated_away(project, open_queue):
    fixture = await open_queue({"uv.lock": "\n"})
    await fixture.open_worktree(files={"uv.lock": "task\n"})
    project.write_file("uv.lock", "user\n")
    with raises_code("merge_conflict", match="Regenerate uv.lock with `uv lock`"):
        await fixture.merge_task()


@pytest.mark.slow
async def test_an_author_who_resolves_a_conflict_keeps_its_position(project, open_queue):
    fixture = await open_queue({"deps.lock": "\n"})
    tasks, landed_tasks = await open_lock_file_tasks(fixture, 4), []

    async def merge_until_landed(task):
        while True:
            try:
                return landed_tasks.append((await fixture.merge_task(task, "true")).task)
            except HarnessError as error:
                assert error.code == "merge_conflict"
                await fixture.open_worktree(task, {"deps.lock": f"{task} resolved\n"})

    await asyncio.gather(*map(merge_until_landed, tasks))
    assert landed_tasks == tasks and count_events(fixture, "conflict") == 3


@pytest.mark.slow
@pytest.mark.parametrize("is_other_app", [False, True])
async def test_the_user_watches_moves_removes_and_cancels(project, open_queue, open_merge_fixture, is_other_app):
    fixture = await open_queue(max_parallel_checks=1)
    for _ in range(4):
        project.run_cli("tasks", "add", "part")
    queue = (await open_merge_fixture() if is_other_app else fixture).merge_queue.live_queue
    await open_tasks(fixture, 1, 2, 3, 4)
    futures = [await start_merge(fixture, "task_1", BLOCK, phase="checking")]
    for number in (2, 3, 4):
        futures.append(await start_merge(fixture, f"task_{number}", f"{LOG_RUN} # {number}", wait_reason=""))
    await fixture.driver.wait_for_event(CheckOutputChanged, lambda event: event.tasks == ("task_1",))
    assert fixture.merge_queue.live_queue.entries["task_1"].get_output().strip() == "started"
    phases = [
        task["phase"] for task in json.loads((await asyncio.to_thread(project.run_cli, "tasks", "--json")).stdout)
    ]
    assert phases == ["checking", "queued", "queued", "queued"]

    with raises_code("invalid_state"):
        queue.request_stop("task_2", "cancel")
    queue.move_entry("task_4", 2)
    assert [entry.task for entry in queue.list_entries()] == ["task_1", "task_4", "task_2", "task_3"]
    queue.request_stop("task_3", "remove")
    with raises_code("denied"):
        await futures[2]
    queue.request_stop("task_1", "cancel")
    with raises_code("interrupted", match="started"):
        await futures[0]
    await asyncio.gather(futures[1], futures[3])
    assert list_runs(project) == ["task_4", "task_2 task_4"]
    with raises_code("not_found"):
        queue.move_entry("task_1", 1)
