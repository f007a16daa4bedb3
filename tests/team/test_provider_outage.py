"""A team that a provider error has stopped keeps its claims, and resumes."""

import json

import pytest

from tests.support.model_server import Failure
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_received_mail,
    list_task_states,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
    write_file_call,
)

pytestmark = pytest.mark.slow

NO_CREDIT_FAILURE = Failure(402, "Insufficient Balance")
START_TEAM_REPLY = combine_calls(
    create_task_call("a"),
    create_task_call("b"),
    spawn_teammate_call("ada", task_id="task_1"),
    spawn_teammate_call("lin", task_id="task_2"),
)


def script_provider_failure(project, failure):
    project.commit_all()
    scripts = {name: [write_file_call(f"{name}.txt"), *[failure] * 20] for name in ("ada", "lin")}
    set_agent_scripts(project, lead=[START_TEAM_REPLY, *[failure] * 40], **scripts)


def restore_provider(project):
    set_agent_scripts(project, ada=[complete_task_call(1)], lin=[complete_task_call(2)])


@pytest.mark.parametrize("prompt", [(), ("Continue",)])
def test_continue_resumes_the_team_after_credit_is_restored(project, prompt):
    script_provider_failure(project, NO_CREDIT_FAILURE)
    stopped = project.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert stopped.returncode == 1 and "Insufficient Balance" in stopped.stderr
    assert [each["owner"] for each in json.loads(project.run_cli("tasks", "--json").stdout)] == ["ada", "lin"]
    restore_provider(project)
    resumed = project.run_cli("-c", "-p", *prompt, "--permission-mode", "bypass")
    assert (resumed.returncode, resumed.stdout) == (0, "Done.\n"), resumed.stderr
    assert (project.root / "ada.txt").exists() and (project.root / "lin.txt").exists()


@pytest.mark.parametrize("failure", [Failure(401, "Key revoked"), Failure(500, "Down", headers={"retry-after": "0"})])
async def test_message_to_the_lead_resumes_the_team(project, failure):
    script_provider_failure(project, failure)
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("in_progress", "ada"), ("in_progress", "lin")]
    restore_provider(project)
    await driver.run_turn("Continue")
    assert list_task_states(driver) == [("completed", "ada"), ("completed", "lin")]
    assert any(failure.message in text for _, text in list_received_mail(driver))


async def test_teammate_reclaims_its_released_task_after_a_restart(project):
    script_provider_failure(project, Failure(400, "Unknown parameter"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("pending", "")] * 2
    await driver.close()
    restore_provider(project)
    driver = await project.open_engine("latest")
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "ada"), ("completed", "lin")]


async def test_teammate_without_a_task_resumes(project):
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada")], ada=[NO_CREDIT_FAILURE, "Report."])
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.close()
    await (await project.open_engine("latest")).wait_until_idle()
    assert len(list_agent_requests(project, "ada")) == 2


def test_continue_without_a_prompt_retries_the_failed_turn_of_the_lead(project):
    project.set_replies(NO_CREDIT_FAILURE, "Answer.")
    assert project.run_cli("-p", "Go").returncode == 1
    assert project.run_cli("-c", "-p").stdout == "Answer.\n"
