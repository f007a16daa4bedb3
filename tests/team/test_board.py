"""The board's rules, through the tools and the command line."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness_tui.core.agent.session_store import open_store
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.events import TasksChanged
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.worktrees.events import OverlapChanged
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_received_mail,
    list_task_states,
    list_tool_results,
    run_worker_script,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
)


def claim_task_call(number):
    return call_tool("claim_task", task_id=f"task_{number}")


def update_task_call(number, **changes):
    return call_tool("update_task", task_id=f"task_{number}", **changes)


async def run_lead_calls(project, *steps):
    set_agent_scripts(project, lead=[combine_calls(*steps)])
    driver = await project.open_engine()
    await driver.run_turn()
    return driver, list_tool_results(driver)


async def test_a_blocked_task_can_be_neither_claimed_nor_completed_until_its_blocker_is(project):
    steps = (
        create_task_call("a"),
        create_task_call("b", blockedBy=["task_1"]),
        claim_task_call(2),
        complete_task_call(2),
        claim_task_call(1),
        complete_task_call(1),
        claim_task_call(2),
    )
    driver, tool_results = await run_lead_calls(project, *steps)
    assert tool_results[0].text.startswith("task_1")
    assert [each.is_error for each in tool_results] == [False, False, True, True, False, False, False]
    assert tool_results[2].error_code == "task_blocked" and tool_results[3].error_code == "task_blocked"
    assert "Unblocked: task_2" in tool_results[5].text
    assert list_task_states(driver) == [("completed", "lead"), ("in_progress", "lead")]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (update_task_call(1, blockedBy=["task_3"]), "cycle"),
        (update_task_call(1, blockedBy=["1"]), "itself"),
        (create_task_call("d", blockedBy=["task_4"]), "itself"),
        (create_task_call("d", blockedBy=["task_9"]), "no task_9"),
        (create_task_call(" \n"), "cannot be empty"),
        (create_task_call("x" * 501), "limit is 500"),
        (update_task_call(1, status="completed"), "complete_task"),
        (update_task_call(1, subject="renamed", owner="nobody"), "no teammate named"),
        (complete_task_call(1), "nobody has claimed"),
        (call_tool("get_task", task_id="task_" + "9" * 40), "no task"),
    ],
)
async def test_a_refused_change_changes_nothing(project, step, reason):
    chain = (
        create_task_call("a"),
        create_task_call("b", blockedBy=["task_1"]),
        create_task_call("c", blockedBy=["task_2"]),
    )
    _, tool_results = await run_lead_calls(project, *chain, call_tool("list_tasks"), step, call_tool("list_tasks"))
    assert tool_results[4].is_error and reason in tool_results[4].text
    assert tool_results[3].text == tool_results[5].text


async def test_an_agent_owns_one_task_at_a_time(project):
    _, tool_results = await run_lead_calls(
        project, create_task_call("a"), create_task_call("b"), claim_task_call(1), claim_task_call(2)
    )
    assert tool_results[3].error_code == "busy"


async def test_a_cancelled_blocker_keeps_its_dependents_waiting(project):
    _, tool_results = await run_lead_calls(
        project,
        create_task_call("a"),
        create_task_call("b", blockedBy=["1"]),
        update_task_call(1, status="cancelled"),
        claim_task_call(2),
    )
    assert tool_results[3].error_code == "task_blocked"


async def test_the_lead_cannot_weaken_the_check_of_its_own_task(project):
    steps = (
        create_task_call("a", check="false"),
        claim_task_call(1),
        update_task_call(1, check="true", status="pending"),
        complete_task_call(1),
    )
    driver, tool_results = await run_lead_calls(project, *steps)
    assert tool_results[2].is_error and tool_results[3].is_error
    assert list_task_states(driver) == [("in_progress", "lead")]


async def test_a_teammate_cannot_bypass_task_permissions(project):
    attempts = [
        update_task_call(1, check="true"),
        update_task_call(1, check=""),
        update_task_call(1, status="cancelled"),
        update_task_call(2, subject="mine now"),
        update_task_call(2, blockedBy=[]),
        complete_task_call(2),
        complete_task_call(1),
        spawn_teammate_call("eve"),
        call_tool("review_plan", request_id="req_1", approve=True),
    ]
    lead = combine_calls(
        create_task_call("a", check="false"),
        create_task_call("b"),
        claim_task_call(2),
        spawn_teammate_call("ada", task_id="task_1"),
    )
    set_agent_scripts(project, lead=[lead], ada=[combine_calls(*attempts)])
    driver = await project.open_engine()
    await driver.run_turn()
    assert [each.is_error for each in list_tool_results(driver, "ada")] == [True] * len(attempts)
    assert list_task_states(driver) == [("in_progress", "ada"), ("in_progress", "lead")]


def test_of_simultaneous_claims_on_separate_connections_exactly_one_wins(project):
    paths = project.load_config().paths
    with closing(open_store(paths)) as store:
        for number in range(20):
            TaskStore(store, paths).add(f"task {number}", "user")

    def claim_all(name):
        claimed_numbers = []
        with closing(open_store(paths)) as store:
            for number in range(1, 21):
                try:
                    claimed_numbers.append(
                        TaskStore(store, paths).claim(str(number), f"session of {name}", f"{name}{number}").number
                    )
                except HarnessError as error:
                    assert error.code == "invalid_state"
        return claimed_numbers

    with ThreadPoolExecutor(4) as pool:
        assert sorted(number for claimed_numbers in pool.map(claim_all, "abcd") for number in claimed_numbers) == list(
            range(1, 21)
        )


async def test_another_conversations_tasks_wait_until_they_are_adopted(project):
    first, _ = await run_lead_calls(project, create_task_call("left"), create_task_call("begun"), claim_task_call(2))
    adopt = combine_calls(update_task_call(1, status="pending"), update_task_call(2, owner="ada"))
    set_agent_scripts(
        project,
        lead=[combine_calls(spawn_and_wake_calls("ada"), call_tool("list_tasks"), update_task_call(2, owner="ada"))],
        ada=[claim_task_call(1)],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert "from another conversation" in list_tool_results(driver)[2].text
    assert list_tool_results(driver)[3].error_code == "busy"
    assert "adopts" in list_tool_results(driver, "ada")[0].text
    assert list_task_states(driver) == [("pending", ""), ("in_progress", "lead")]
    await first.close()
    set_agent_scripts(project, lead=[adopt], ada=run_worker_script)
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada")] * 2


async def test_the_command_line_adds_to_a_running_team(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")], ada=run_worker_script)
    driver = await project.open_engine()
    await driver.run_turn()
    assert project.run_cli("tasks", "add", "from \x1b[2Jthe", "shell").stdout == "task_1: from the shell\n"
    await driver.wait_for_event(TasksChanged, lambda event: event.tasks[0].status == "completed")
    await driver.wait_until_idle()
    assert "task_1" in list_received_mail(driver, "ada")[-1][1]
    row = {"id": "task_1", "subject": "from \x1b[2Jthe shell", "status": "completed", "owner": "ada", "blockedBy": []}
    assert json.loads(project.run_cli("tasks", "--json").stdout) == [row | {"phase": None}]


async def test_a_long_task_list_is_truncated(project):
    driver = await project.open_engine()
    with driver.session.store.transaction():
        for number in range(205):
            driver.session.part(LiveTaskBoard).add(f"part {number + 1}", "user")
    project.set_replies(call_tool("list_tasks"))
    await driver.run_turn()
    assert project.results[-1].endswith("part 200\n5 more are pending; get_task reads any task.")


async def test_only_the_latest_valid_overlap_warning_stays_queued(project):
    driver, _ = await run_lead_calls(project, create_task_call("a"), create_task_call("b"), claim_task_call(1))
    for files in (("x",), ("x", "y"), ()):
        driver.session.emit(OverlapChanged(("task_1", "task_2"), files))
        assert ["in x, y." in item.message.text for item in driver.session.lead.inbox.items] == (
            [len(files) == 2] if files else []
        )
