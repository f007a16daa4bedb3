"""Review and approval of teammates' plans."""

import pytest

from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.jobs.job import JobsChanged
from harness_tui.core.team.events import PlanDecision
from tests.support.model_server import Reply
from tests.support.project import APIS, call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    find_files,
    list_agent_requests,
    list_received_mail,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    wait_for_task_status,
    write_file_call,
)

SUBMIT_PLAN_CALL = call_tool("submit_plan", plan="1. Write it.")


def review_plan_call(number, approve, **arguments):
    return call_tool("review_plan", request_id=f"req_{number}", approve=approve, **arguments)


def build_reviewer_script(first_reply, **answers):
    """Return a lead script that sends `first_reply`, then answers each plan request whose id is in `answers`."""

    def build_reply(request):
        found = [reply for request_id, reply in answers.items() if f"{request_id}: my plan" in request.news]
        return combine_calls(*found) if found else Reply("Ok.") if request.results else first_reply

    return build_reply


async def test_only_an_approved_plan_allows_writes_and_only_for_that_task(project):
    project.commit_all()
    early = combine_calls(
        write_file_call("early.txt"),
        call_tool("bash", command="touch early.txt"),
        complete_task_call(1),
        SUBMIT_PLAN_CALL,
    )
    ada = [
        early,
        combine_calls(write_file_call("early.txt"), SUBMIT_PLAN_CALL),
        combine_calls(write_file_call("a.txt"), complete_task_call(1)),
        "Finished.",
    ]
    first_reply = combine_calls(
        create_task_call("a"), create_task_call("b"), spawn_teammate_call("ada", task_id="task_1", require_plan=True)
    )
    lead = build_reviewer_script(
        first_reply,
        req_1=review_plan_call(1, False, feedback="Add tests."),
        req_2=combine_calls(review_plan_call(2, True), review_plan_call(1, True)),
    )
    set_agent_scripts(project, lead=lead, ada=[*ada, combine_calls(write_file_call("early.txt"), SUBMIT_PLAN_CALL)])
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    assert not find_files(project.root, "early.txt") and (project.root / "a.txt").exists()
    assert list_task_states(driver) == [("completed", "ada"), ("in_progress", "ada")]
    assert list_tool_results(driver, "ada")[3].text.startswith("req_1")
    assert list_tool_results(driver)[-1].error_code == "invalid_state"
    assert any("Add tests." in text for _, text in list_received_mail(driver, "ada"))
    assert not any("still in progress" in text for _, text in list_received_mail(driver, "ada"))


@pytest.mark.parametrize("api", APIS)
async def test_a_submitted_plan_ends_the_turn_without_another_request(project, api):
    project.api = api
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True))
    set_agent_scripts(
        project,
        lead=build_reviewer_script(first_reply, req_1=review_plan_call(1, True)),
        ada=[SUBMIT_PLAN_CALL, complete_task_call(1)],
    )
    await (await project.open_engine()).run_turn()
    _, approved, _ = list_agent_requests(project, "ada")
    assert "req_1 was approved" in approved.news


async def test_request_plan_revokes_write_access(project):
    project.write_settings(team={"nudges": 0})
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[write_file_call("before.txt")],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    set_agent_scripts(
        project, lead=[call_tool("request_plan", teammate="ada", task="the rest")], ada=[write_file_call("after.txt")]
    )
    await driver.run_turn()
    assert [path.name for path in project.root.iterdir()] == ["before.txt"]


async def test_the_lead_cannot_answer_a_shutdown_request(project):
    set_agent_scripts(
        project,
        lead=[
            combine_calls(
                spawn_teammate_call("ada"), call_tool("request_shutdown", teammate="ada"), review_plan_call(1, True)
            )
        ],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_tool_results(driver)[2].error_code == "denied"


async def test_a_plan_that_the_lead_leaves_open_goes_to_the_user_also_after_a_restart(project):
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True))
    set_agent_scripts(
        project,
        lead=[first_reply],
        ada=[SUBMIT_PLAN_CALL, combine_calls(write_file_call("a.txt"), complete_task_call(1))],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.wait_for_event(RequestOpened)
    await driver.close()
    driver = await project.open_engine("latest")
    assert (await driver.answer_request(PlanDecision(True))).plan == "1. Write it."
    await wait_for_task_status(driver, 1, "completed")
    await driver.wait_until_idle()
    assert any("approved by the user" in text for _, text in list_received_mail(driver))


async def test_the_request_to_the_user_is_withdrawn_when_the_lead_decides(project):
    first_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True))
    set_agent_scripts(project, lead=[first_reply], ada=[SUBMIT_PLAN_CALL, complete_task_call(1)])
    driver = await project.open_engine()
    await driver.run_turn()
    opened = await driver.wait_for_event(RequestOpened)
    set_agent_scripts(project, lead=[review_plan_call(1, True)], ada=[complete_task_call(1)])
    await driver.run_turn()
    assert (await driver.wait_for_event(RequestClosed)).id == opened.id


async def test_requiring_a_plan_stops_jobs_that_could_still_write(project):
    project.write_settings(team={"nudges": 0})
    job = call_tool("bash", command="sleep 600", run_in_background=True)
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))], ada=[job]
    )
    driver = await project.open_engine()
    await driver.run_turn()
    set_agent_scripts(project, lead=[call_tool("request_plan", teammate="ada", task="the rest")], ada=[])
    driver.engine.send("Go")
    await driver.wait_for_event(JobsChanged, lambda event: event.jobs[0].state == "stopped")
