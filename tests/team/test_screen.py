"""The board and the team in the real app."""

import asyncio

import pytest

from harness_tui.core.api.team import TeamApi
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.tui.widgets import progress
from tests.support.app import open_app
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    get_agent_name,
    list_agent_requests,
    run_worker_script,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
    write_file_call,
)

pytestmark = pytest.mark.slow


async def test_the_user_adds_edits_assigns_and_cancels_tasks(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")], ada=run_worker_script)
    async with open_app(project) as ui:
        await ui.submit("/tasks add first [/bold]")
        await ui.wait_for_text("○ 1 first [/bold]")
        await ui.submit("/tasks add")
        await ui.wait_for_text("New task")
        await ui.type_text("second")
        await ui.press("tab", "tab", "tab", "7", "enter")
        await ui.wait_for_text("There is no task_7")
        await ui.press("backspace", "1", "enter")
        await ui.wait_for_text("waits for 1")
        await ui.submit("/tasks 1")
        await ui.wait_for_text("Created by user")
        await ui.press("x")
        await ui.wait_for_text("Cancel this task?")
        await ui.answer_request("y")
        await ui.wait_for_text("Cancelled by user")
        await ui.press("escape")
        await ui.submit("Get a teammate")
        await ui.wait_until_idle()
        await ui.submit("/tasks 2")
        await ui.wait_for_text("e edit")
        await ui.press("a")
        await ui.wait_for_text("Who gets task_2?")
        await ui.press("down", "enter")
        await ui.wait_for_text("Assigned to ada by user")
        await ui.press("e")
        await ui.wait_for_text("Edit task_2")
        await ui.press("shift+tab", "backspace", "enter")
        await ui.wait_for_text("Completed by ada")
    assert (project.root / "task_2.txt").exists()


async def test_the_inspector_shows_check_output_and_diff_and_undoes_the_task(project):
    project.commit_all()
    blocked_reply = BlockedReply(combine_calls(write_file_call("a.txt", "right\n"), complete_task_call(1)))
    first_reply = combine_calls(
        create_task_call("a", check="grep right a.txt || ! echo not yet $((6*7))"),
        spawn_teammate_call("ada", task_id="task_1"),
    )
    set_agent_scripts(
        project,
        lead=[first_reply],
        ada=[combine_calls(write_file_call("a.txt", "wrong\n"), complete_task_call(1)), blocked_reply],
    )
    async with open_app(project) as ui:
        await ui.submit("Go")
        await blocked_reply.wait_for_request()
        await ui.wait_for_text("ada check failed")
        await ui.submit("/tasks task_1")
        await ui.wait_for_text("│ not yet 42")
        await ui.wait_for_text("wrong")
        blocked_reply.release()
        await ui.wait_for_text("u undo")
        await ui.press("u")
        await ui.wait_for_text("Undo task_1?")
        await ui.answer_request("y")
        await ui.wait_for_text("Undone: 1 file restored")
    assert not (project.root / "a.txt").exists()


async def test_both_owners_and_the_board_are_warned_of_an_overlap(project):
    project.write_file("a.txt", "old\n")
    project.commit_all()
    blocked_replies = {name: BlockedReply(call_tool("list_tasks")) for name in ("ada", "lin")}
    scripts = {
        name: [call_tool("bash", command=f"echo {name} > a.txt"), blocked_reply]
        for name, blocked_reply in blocked_replies.items()
    }
    set_agent_scripts(
        project,
        lead=[
            combine_calls(
                create_task_call("a"),
                create_task_call("b"),
                spawn_teammate_call("ada", task_id="1"),
                spawn_teammate_call("lin", task_id="2"),
            )
        ],
        **scripts,
    )
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("ada overlaps 2")
        for blocked_reply in blocked_replies.values():
            blocked_reply.release()
        await ui.wait_until_idle()
    assert "would conflict with task_2 (lin) in a.txt" in list_agent_requests(project, "ada")[-1].user_text
    assert "would conflict with task_1 (ada) in a.txt" in list_agent_requests(project, "lin")[-1].user_text


async def test_the_team_view_pages_past_eight_and_zooms_in_to_talk(project):
    team = combine_calls(*(spawn_and_wake_calls(f"mate{n}") for n in range(10)))
    set_agent_scripts(project, lead=[team], default_script=lambda request: Reply(f"{get_agent_name(request)} here"))
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_until_idle()
        await ui.press("ctrl+t")
        await ui.wait_until(lambda: ui.text.count("╭ mate") == 8)
        await ui.wait_for_text("page 1/2")
        await ui.press("pagedown", "right")
        await ui.wait_until(lambda: ui.text.count("╭ mate") == 2)
        await ui.press("enter")
        await ui.wait_until_text_absent("╭ lead")
        await ui.submit("Only for you")
        await ui.wait_until_idle()
        assert [get_agent_name(request) for request in project.requests if "Only for you" in request.news] == ["mate9"]
        await ui.press("escape")
        await ui.wait_for_text("page 2/2")
        await ui.press("ctrl+t")
        await ui.wait_until_text_absent("╭ mate")
        await ui.submit("/team stop mate0")
        await ui.wait_for_text("shut down")


async def test_the_user_rejects_a_plan_from_the_queue_and_approves_the_next(project):
    plans = [call_tool("submit_plan", plan=f"Plan number {n}") for n in (1, 2)]
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True))
    set_agent_scripts(
        project,
        lead=[first_reply],
        ada=[plans[0], plans[1], combine_calls(write_file_call("a.txt"), complete_task_call(1))],
    )
    async with open_app(project, size=(80, 24)) as ui:
        await ui.submit("Go")
        await ui.answer_request("e")
        await ui.submit("Smaller steps")
        await ui.wait_until(lambda: len(list_agent_requests(project, "ada")) == 2)
        await ui.answer_request("y")
        await ui.wait_for_text("Tasks 1/1")
    assert "Smaller steps" in list_agent_requests(project, "ada")[1].news and (project.root / "a.txt").exists()


async def test_the_screen_lists_interrupted_teammates_after_a_restart(project):
    todos = call_tool("todo_write", todos=[{"content": "watch the team", "status": "in_progress"}])
    blocked_reply = BlockedReply(complete_task_call(1))
    first_reply = combine_calls(todos, create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))
    set_agent_scripts(project, lead=[first_reply], ada=[call_tool("bash", command="sleep 60"), blocked_reply])
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_until(lambda: ui.app.state.get_agent("ada").output_by_call_id)
        await ui.wait_for_text("teammates share a directory")
    async with open_app(project, resume="latest") as ui:
        await ui.wait_for_text("carrying on: ada (task_1)")
        await ui.wait_for_text("▸ watch the team")
        blocked_reply.release()
        await ui.wait_for_text("Tasks 1/1")
    assert "interrupted" in list_agent_requests(project, "ada")[1].news


async def test_the_roster_shows_rate_limited_teammates(project):
    set_agent_scripts(
        project, lead=[spawn_and_wake_calls("ada"), "Waiting."], ada=[Failure(429, headers={"retry-after": "30"})]
    )
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("rate-limited")


async def test_a_click_zooms_in_and_a_busy_teammate_can_be_stopped(project):
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))
    set_agent_scripts(project, lead=[first_reply], ada=[call_tool("bash", command="sleep 60")])
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("sleep 60")
        await ui.press("ctrl+t")
        await ui.wait_for_text("╭ ada · task_1")
        x, y = ui.find_text("╭ ada · task_1")
        await ui.pilot.click(offset=(x + 4, y + 2))
        await ui.wait_for_text("to ada")
        await ui.submit("/team stop ada")
        await ui.wait_for_text("○ 1 a")
        await ui.wait_until_text_absent("to ada")
        await ui.wait_for_text("╭ lead")


async def test_a_running_subagent_is_listed_and_can_be_watched(project):
    blocked_reply = BlockedReply("Found it.")
    set_agent_scripts(project, lead=[call_tool("task", description="Look for the needle")], subagent=[blocked_reply])
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("Team 1/1 working")
        await ui.submit("/team subagent-1")
        await ui.wait_for_text("╭ subagent-1")
        blocked_reply.release()
        await ui.wait_until_text_absent("╭ subagent-1")
        await ui.wait_for_text("╭ lead")


async def test_text_typed_for_a_teammate_does_not_answer_its_plan_review(project):
    blocked_reply = BlockedReply(Reply("Later."))
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True))
    plan = call_tool("submit_plan", plan="Plan one")
    set_agent_scripts(
        project,
        lead=[first_reply, blocked_reply],
        ada=[plan, combine_calls(write_file_call("a.txt"), complete_task_call(1))],
    )
    async with open_app(project, prompt="Go") as ui:
        await ui.wait_for_text("plan req_1")
        await ui.submit("/team ada")
        await ui.wait_for_text("can only read")
        await ui.type_text("your tests?")
        assert ui.app.prompt.text == "your tests?" and "plan req_1" in ui.text
        await ui.press("ctrl+u")
        await ui.submit("/team ada")
        await ui.answer_request("y")
        await ui.wait_for_text("Tasks 1/1")
        blocked_reply.release()


async def test_the_inspector_does_not_wait_for_the_diff_and_slow_changes_are_named(project, monkeypatch):
    async def block_forever(*_):
        await asyncio.Event().wait()

    project.commit_all()
    blocked_reply = BlockedReply(complete_task_call(1))
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[blocked_reply],
    )
    async with open_app(project, prompt="Go") as ui:
        await blocked_reply.wait_for_request()
        with monkeypatch.context() as patch:
            patch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
            for owner, method in (
                (WorktreeManager, "get_diff"),
                (WorktreeManager, "remove"),
                (TeamApi, "stop_teammate"),
            ):
                patch.setattr(owner, method, block_forever)
            await ui.submit("/tasks 1")
            await ui.wait_for_text("Created by lead")
            await ui.wait_for_text("Comparing files 0:0")
            await ui.press("escape")
            await ui.submit("/worktrees")
            await ui.wait_for_text("ada works here")
            await ui.press("ctrl+d")
            await ui.answer_request("y")
            await ui.wait_for_text("Removing the worktree 0:0")
            await ui.press("escape")
            await ui.submit("/team stop ada")
            await ui.wait_for_text("Stopping ada 0:0")
            await ui.press("escape")
            assert "Stopping ada" in ui.text  # Escape must not cancel a stop in progress
        blocked_reply.release()
