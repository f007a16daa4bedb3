"""The lead creates tasks and spawns teammates in any order, and is told when a teammate has nothing to start it."""

import platform

import pytest

from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    create_task_call,
    list_agent_requests,
    list_received_mail,
    list_task_states,
    list_tool_results,
    run_worker_script,
    set_agent_scripts,
    spawn_teammate_call,
)


async def run_lead_reply(project, *calls):
    set_agent_scripts(project, lead=[combine_calls(*calls)], default_script=run_worker_script)
    driver = await project.open_engine()
    await driver.run_turn()
    return driver


async def test_a_task_is_reserved_for_a_teammate_that_the_same_reply_spawns(project):
    driver = await run_lead_reply(
        project,
        create_task_call("a", owner="@Bob"),
        create_task_call("b", owner="ada", blockedBy=["task_1"]),
        create_task_call("c", owner="carol"),
        spawn_teammate_call("ada"),
        spawn_teammate_call("bob", task_id="task_1"),
    )
    assert [result.error_code for result in list_tool_results(driver, "lead") if result.is_error] == ["not_found"]
    assert list_task_states(driver) == [("completed", "bob"), ("completed", "ada")]


async def test_the_lead_is_told_that_a_prompt_alone_starts_no_work(project):
    driver = await run_lead_reply(project, spawn_teammate_call("ada"))
    (result,) = list_tool_results(driver, "lead")
    assert "create_task" in result.text
    assert "end your turn" not in result.text
    assert "ada never started" in list_received_mail(driver)[-1][1]


@pytest.mark.parametrize(
    "calls",
    [
        (create_task_call("a"), spawn_teammate_call("ada")),
        (spawn_teammate_call("ada"), create_task_call("a")),
        (spawn_teammate_call("ada"), call_tool("send_message", to="ada", content="Start.")),
    ],
)
async def test_the_lead_is_not_asked_for_work_that_its_reply_provides(project, calls):
    driver = await run_lead_reply(project, *calls)
    assert not [result for result in list_tool_results(driver, "lead") if "create_task" in result.text]
    assert not [text for _, text in list_received_mail(driver) if "never started" in text]


@pytest.mark.parametrize(
    "calls",
    [
        (create_task_call("a"), spawn_teammate_call("bob"), spawn_teammate_call("ada")),
        (spawn_teammate_call("bob"), spawn_teammate_call("ada"), create_task_call("a")),
        (create_task_call("a"), spawn_teammate_call("ada"), spawn_teammate_call("bob", task_id="task_1")),
        (spawn_teammate_call("ada"), create_task_call("a"), spawn_teammate_call("bob", task_id="task_1")),
        (spawn_teammate_call("ada"), spawn_teammate_call("bob"), create_task_call("a", owner="bob")),
        (spawn_teammate_call("ada"), spawn_teammate_call("bob"), call_tool("send_message", to="Bob", content="Go.")),
    ],
)
async def test_the_lead_is_told_at_once_if_the_work_is_all_for_other_teammates(project, calls):
    driver = await run_lead_reply(project, *calls)
    (text,) = [result.text for result in list_tool_results(driver, "lead") if "create_task" in result.text]
    assert text.startswith("ada")


async def test_an_unstarted_teammate_is_reported_although_a_task_is_open(project):
    set_agent_scripts(project, lead=[combine_calls(create_task_call("a", owner="lead"), spawn_teammate_call("ada"))])
    driver = await project.open_engine()
    await driver.run_turn()
    assert "task_1" in (report := list_received_mail(driver)[-1][1])
    assert "ada never started" in report


async def test_a_teammate_gets_one_directory_note_for_one_task(project):
    driver = await run_lead_reply(project, create_task_call("a"), spawn_teammate_call("ada"))
    assert list_task_states(driver) == [("completed", "ada")]
    assert list_agent_requests(project, "ada")[-1].user_text.count(f"on {platform.system()}.") == 1
