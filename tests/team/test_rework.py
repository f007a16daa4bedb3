"""Reopening a landed or undone task, follow-up messages to its author, and the order of the lead's events."""

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import USER, TaskChanges
from harness_tui.core.team.team_service import TeamService
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.support.app import open_app
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

LINES = "".join(f"line {number}\n" for number in range(1, 31))


def land_edit(task_number, line_number, text, old_text=""):
    old_text = old_text or f"line {line_number}"
    edit = call_tool("edit_file", path="a.txt", old_text=f"\n{old_text}\n", new_text=f"\n{text}\n")
    return combine_calls(edit, complete_task_call(task_number))


def list_changed_lines(patch):
    return [line for line in patch.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def read_lead_inputs(driver):
    history = [entry for _, entry in driver.engine.read_history("lead") if isinstance(entry, UserMessage)]
    return [each.text for each in (*history, *(item.message for item in driver.session.lead.inbox.items))]


def set_initial_scripts(project):
    project.write_file("a.txt", LINES)
    project.commit_all()
    lead = [combine_calls(create_task_call("Edit"), spawn_teammate_call("bob", task_id="task_1"))]
    set_agent_scripts(project, lead=lead, bob=[land_edit(1, 2, "first")])


@pytest.fixture
async def driver(project):
    """An engine in which bob has landed task_1."""
    set_initial_scripts(project)
    driver = await project.open_engine()
    await driver.run_turn()
    return driver


def reopen_task(driver, feedback="Fix it"):
    return driver.session.part(TaskService).update("1", USER, TaskChanges(status="pending", feedback=feedback))


async def test_fix_joins_the_diff_and_the_undo_of_its_task(project, driver):
    lead = [create_task_call("Other", owner="bob")]
    set_agent_scripts(project, lead=lead, bob=[land_edit(2, 15, "other")])
    await driver.run_turn()
    lead = [call_tool("update_task", task_id="1", status="pending", feedback="Line 28 too")]
    set_agent_scripts(project, lead=lead, bob=[call_tool("read_file", path="a.txt"), land_edit(1, 28, "second")])
    await driver.run_turn()
    assert "Line 28 too" in list_agent_requests(project, "bob")[-3].news
    assert list_task_states(driver) == [("completed", "bob")] * 2

    project.set_replies(call_tool("get_task", task_id="1", diff=True))
    await driver.run_turn()
    patch = project.run_cli("tasks", "diff", "1").stdout
    assert list_changed_lines(patch) == ["-line 2", "+first", "-line 28", "+second"]
    assert patch.count("diff --git") == 1 and patch.strip() in project.results[-1]

    queue = driver.session.part(MergeQueue)
    assert [each.task for each in queue.list_undoable_merges()] == ["task_1", "task_2"]
    await queue.undo_merge("task_1")
    assert (project.root / "a.txt").read_text() == LINES.replace("line 15", "other")


@pytest.mark.parametrize("is_retained", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_undone_task_gets_its_work_back(project, driver, is_retained):
    worktrees = driver.session.part(WorktreeManager)
    if is_retained:
        await worktrees.open(driver.session.lead, "task_1")
        await worktrees.set_retained("task_1")
    await driver.session.part(MergeQueue).undo_merge("task_1")
    set_agent_scripts(project, bob=[land_edit(1, 28, "second")])
    assert reopen_task(driver).owner == "bob"
    await driver.wait_until_idle()
    assert list_changed_lines(project.run_git("diff")) == ["-line 2", "+first", "-line 28", "+second"]
    assert list_changed_lines(await worktrees.get_diff("task_1")) == list_changed_lines(project.run_git("diff"))


@pytest.mark.slow
@pytest.mark.parametrize("absence", ["shut down", "earlier conversation"])
async def test_absent_author_returns(project, driver, absence):
    if absence == "shut down":
        driver.session.part(TeamService).request_shutdown("bob")
        await driver.wait_until_idle()
    else:
        await driver.engine.open()
    set_agent_scripts(project, bob=[land_edit(1, 28, "second")])
    reopen_task(driver)
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "bob")]
    assert "second" in (project.root / "a.txt").read_text()
    assert all(text in list_agent_requests(project, "bob")[-2].news for text in ("Fix it", "a.txt"))


@pytest.mark.slow
async def test_author_that_holds_a_dependent_task_does_the_rework_first(project, driver):
    blocked_reply = BlockedReply("Waiting.")
    lead = [create_task_call("Later", owner="bob", blockedBy=["1"])]
    bob = [blocked_reply, land_edit(1, 28, "second"), "Done.", land_edit(2, 15, "other")]
    set_agent_scripts(project, lead=lead, bob=bob)
    driver.engine.send("Go")
    await blocked_reply.wait_for_request()
    reopen_task(driver)
    assert list_task_states(driver) == [("pending", "bob"), ("in_progress", "bob")]
    blocked_reply.release()
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "bob")] * 2


@pytest.mark.slow
async def test_rework_without_a_change_and_cancelled_rework_keep_the_landing(project, driver):
    set_agent_scripts(project, bob=[complete_task_call(1)])
    reopen_task(driver)
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "bob")]
    reopen_task(driver)
    driver.session.part(TaskService).update("1", USER, TaskChanges(status="cancelled"))
    assert list_task_states(driver) == [("completed", "bob")]
    await driver.session.part(MergeQueue).undo_merge("task_1")
    assert (project.root / "a.txt").read_text() == LINES


async def test_only_a_change_reopens_the_task_after_a_message(project, driver):
    set_agent_scripts(project, bob=[call_tool("bash", command="cat a.txt"), "Because."])
    driver.engine.send("Why?", "bob")
    await driver.wait_until_idle()
    assert not any("reopened" in text for text in read_lead_inputs(driver))

    command = "sed 's/line 28/second/' a.txt > b && mv b a.txt"
    set_agent_scripts(project, bob=[combine_calls(call_tool("bash", command=command), complete_task_call(1)), "Fixed."])
    driver.engine.send("fix the traceback", "bob")
    await driver.wait_until_idle()
    assert not any(result.is_error for result in list_tool_results(driver, "bob"))
    assert list_changed_lines(project.run_git("diff")) == ["-line 2", "+first", "-line 28", "+second"]
    events = [text for text in read_lead_inputs(driver) if "run out of work" not in text][-4:]
    assert [text.split(":")[0] for text in events] == [
        "Because.",
        "bob reopened task_1, since the user wrote to it",
        "bob completed task_1",
        "Fixed.",
    ]
    transcript = [getattr(entry, "text", "").split(":")[0] for _, entry in driver.engine.read_history("lead")]
    reopening_index = transcript.index("bob reopened task_1, since the user wrote to it")
    assert transcript[reopening_index + 1] == "task_1 by bob"


async def test_refused_undo_names_only_the_tasks_in_the_way(project, driver):
    lead = [combine_calls(*(create_task_call(subject, owner="bob") for subject in "ABC"))]
    bob = [land_edit(2, 2, "2nd", "first"), "Done.", land_edit(3, 15, "other"), "Done.", land_edit(4, 2, "3rd", "2nd")]
    set_agent_scripts(project, lead=lead, bob=bob)
    await driver.run_turn()
    with pytest.raises(HarnessError, match=r"First undo task_4, then task_2\.") as refusal:
        await driver.session.part(MergeQueue).undo_merge("task_1")
    assert refusal.value.code == "merge_conflict"


async def test_invalid_owner_creates_no_task(project):
    project.set_replies(create_task_call("A", owner="nobody"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert (project.error_codes, list_task_states(driver)) == (["not_found"], [])


async def test_message_from_a_commit_callback_follows_those_of_its_transaction(project):
    session = (await project.open_engine()).session
    with session.store.transaction():
        session.store.call_after_commit(lambda: session.lead.post_message(create_note("effect"), False))
        session.lead.post_message(create_note("cause"), False)
    assert [item.message.text for item in session.lead.inbox.items] == ["cause", "effect"]


@pytest.mark.slow
async def test_user_reopens_a_task_by_key(project):
    set_initial_scripts(project)
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("task_1 by bob")
        await ui.wait_until_idle()
        set_agent_scripts(project, bob=[combine_calls(write_file_call("b.txt"), complete_task_call(1))])
        await ui.submit("/tasks 1")
        await ui.wait_for_text("reopen")
        await ui.answer_request("p")
        await ui.wait_for_text("What should bob change?")
        await ui.press(*"more", "enter")
        await ui.wait_until((project.root / "b.txt").exists, "the fix")
        await ui.wait_until_idle()
    assert "Feedback from user:\nmore" in list_agent_requests(project, "bob")[-2].news
