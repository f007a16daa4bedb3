"""Teammates that are spawned with an agent file, a model and an effort."""

import json

import pytest

from harness_tui.core.events import Notice, TurnEnded
from harness_tui.core.team.live_board import LiveTaskBoard
from tests.instructions.support import build_document, get_alert_text, write_home_file
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    get_agent_name,
    run_worker_script,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
    write_file_call,
)


def write_agent_file(project, name="auditor", **front_matter):
    document = build_document("Trust no number.", description="Audits.", **front_matter)
    return project.write_file(f".claude/agents/{name}.md", document)


def list_requests(project, name):
    return [request for request in project.requests if get_agent_name(request) == name]


def get_tool_names(request):
    return {tool["name"] for tool in request.body["tools"]}


def get_effort(request):
    return request.body["output_config"]["effort"]


def get_last_result(project, name):
    return list(list_requests(project, name)[-1].results.values())[-1]


async def test_the_prompt_model_effort_and_tools_apply_and_survive_a_resume_without_the_file(project):
    path = write_agent_file(project, model="opus", effort="max", tools="Read, Bash(git *), spawn_teammate")
    project.commit_all()
    set_agent_scripts(project, lead=[spawn_teammate_call("ada", agent="Auditor")])
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.close()
    path.unlink()
    set_agent_scripts(project, ada=[call_tool("bash", command="echo unlisted")])
    driver = await project.open_engine(resume="latest")
    driver.engine.send("Again", to="ada")
    await driver.wait_until_idle()
    for request in list_requests(project, "ada"):
        assert "Trust no number." in json.dumps(request.body) and "opus" in request.body["model"]
        assert get_effort(request) == "max"
        assert {"read_file", "bash", "complete_task", "send_message"} <= get_tool_names(request)
        assert not {"write_file", "task", "spawn_teammate"} & get_tool_names(request)
    assert "allows only" in get_last_result(project, "ada")
    assert {get_effort(request) for request in list_requests(project, "lead")} == {"high"}


async def test_arguments_replace_the_files_model_and_effort_up_to_the_limit(project):
    write_agent_file(project, model="opus", effort="low")
    write_home_file(project, ".claude/settings.json", '{"maxEffortLevel": "medium"}')
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada", agent="auditor", model="sonnet", effort=" MAX")])
    await (await project.open_engine()).run_turn()
    request = list_requests(project, "ada")[0]
    assert "sonnet" in request.body["model"] and get_effort(request) == "medium"


async def test_invalid_arguments_spawn_nobody(project):
    write_agent_file(project)
    write_agent_file(project, "forbidden")
    write_agent_file(project, "guarded", hooks='{"PreToolUse": [{"command": "true"}]}')
    project.write_settings(permissions={"deny": ["Agent(forbidden)"]})
    calls = [
        spawn_teammate_call("bob", agent="missing"),
        spawn_teammate_call("bob", effort="heroic"),
        spawn_teammate_call("bob", agent=" Forbidden"),
        spawn_teammate_call("bob", agent="guarded"),
    ]
    set_agent_scripts(project, lead=calls)
    driver = await project.open_engine()
    await driver.run_turn()
    assert project.error_codes == ["not_found", "invalid_settings", "denied", "untrusted"]
    assert list(driver.session.agents) == ["lead"]


async def test_a_teammate_keeps_its_agent_file_when_it_is_spawned_again(project):
    write_agent_file(project, tools="Read")
    write_agent_file(project, "builder")
    driver = await project.open_engine()
    for arguments in ({"agent": "auditor"}, {}, {"agent": "builder"}):
        set_agent_scripts(project, lead=[spawn_teammate_call("ada", **arguments)])
        await driver.run_turn()
    assert "choose another name" in get_last_result(project, "lead")
    assert [("write_file" in get_tool_names(each)) for each in list_requests(project, "ada")] == [False, False]


async def test_a_read_only_teammate_completes_its_own_task_and_is_given_no_other(project):
    write_agent_file(project, permission_mode="plan")
    project.commit_all()
    lead = [
        create_task_call("Audit"),
        create_task_call("Build"),
        spawn_teammate_call("ada", agent="auditor", task_id="1"),
    ]
    set_agent_scripts(project, lead=lead, ada=[write_file_call("a.txt"), complete_task_call(1)])
    driver = await project.open_engine()
    await driver.run_turn()
    board = driver.session.part(LiveTaskBoard)
    assert [(board.get(each).status, board.get(each).owner) for each in "12"] == [("completed", "ada"), ("pending", "")]
    assert not (project.root / "a.txt").exists()


async def test_worktree_isolation_lets_a_teammate_edit(project):
    write_agent_file(project, isolation="worktree", tools="Write")
    project.commit_all()
    set_agent_scripts(
        project, run_worker_script, lead=[create_task_call("Build"), spawn_teammate_call("ada", agent="auditor")]
    )
    await (await project.open_engine()).run_turn()
    assert (project.root / "task_1.txt").exists()


@pytest.mark.parametrize(
    "front_matter",
    [
        {"permission_mode": "dontAsk"},
        {"disallowed_tools": "Write"},
        {"hooks": '{"PreToolUse": [{"matcher": "Write", "command": "exit 2"}]}'},
    ],
)
async def test_a_teammates_subagent_has_its_restrictions(project, front_matter):
    write_agent_file(project, **front_matter)
    target = project.home / "outside.txt" if "permission_mode" in front_matter else project.root / "a.txt"
    set_agent_scripts(
        project,
        lead=[create_task_call("Build"), spawn_teammate_call("ada", agent="auditor", task_id="1")],
        ada=[call_tool("task", description="Write it."), complete_task_call(1)],
        subagent=[write_file_call(str(target))],
    )
    await (await project.open_engine(trust=True)).run_turn()
    assert len(list_requests(project, "subagent")) == 2 and not target.exists()


async def test_a_permissive_mode_in_the_file_widens_nothing(project):
    write_agent_file(project, permission_mode="bypassPermissions", tools="Write")
    lead = [create_task_call("Build"), spawn_teammate_call("ada", agent="auditor", task_id="1")]
    set_agent_scripts(project, lead=lead, ada=[write_file_call(str(project.home / "a.txt")), complete_task_call(1)])
    await (await project.open_engine(mode="auto", trust=True, interactive=False)).run_turn()
    assert len(list_requests(project, "ada")) > 1 and not (project.home / "a.txt").exists()


async def test_a_teammate_whose_hooks_are_gone_at_resume_has_no_tools(project):
    path = write_agent_file(project, hooks='{"Stop": [{"command": "touch stopped"}]}')
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada", agent="auditor")])
    driver = await project.open_engine(trust=True)
    await driver.run_turn()
    await driver.close()
    assert (project.root / "stopped").exists()
    path.unlink()
    driver = await project.open_engine(resume="latest")
    assert "ada has no tools" in get_alert_text(driver) and driver.session.agents["ada"].role.tools == frozenset()


async def test_max_turns_limits_each_turn_of_a_teammate(project):
    write_agent_file(project, max_turns=2)
    lead = [spawn_and_wake_calls("ada", agent="auditor")]
    set_agent_scripts(project, lead=lead, ada=[call_tool("list_tasks")] * 2)
    driver = await project.open_engine()
    await driver.run_turn()
    set_agent_scripts(project, lead=[call_tool("send_message", to="ada", content="Go on.")])
    await driver.run_turn()
    assert [event.outcome for event in driver.get_events(TurnEnded) if event.agent == "ada"] == ["halted", "done"]


@pytest.mark.parametrize("is_listed", [True, False])
async def test_a_claude_model_under_another_vendors_lead_is_used_or_reported_once(project, is_listed):
    project.extra_env |= project.env | {"MODEL": "openai:gpt-6-sol"}
    project.api = "responses"
    project.write_settings(providers={"anthropic": {}} if is_listed else {})
    write_agent_file(project, model="opus")
    write_agent_file(project, "critic", model="claude-opus-5-6")
    subagent_call = call_tool("task", prompt="Audit.", agent="critic")
    spawn_calls = [spawn_and_wake_calls("ada", agent="auditor"), spawn_teammate_call("bob", agent="auditor")]
    set_agent_scripts(project, lead=[combine_calls(subagent_call, *spawn_calls)])
    driver = await project.open_engine()
    await driver.run_turn()
    requests = [request for request in project.requests if get_agent_name(request) != "lead"]
    assert [request.body["model"] for request in requests] == 2 * ["claude-opus-5-6" if is_listed else "gpt-6-sol"]
    notices = [entry.text for _, entry in driver.engine.read_history("lead") if isinstance(entry, Notice)]
    for suggested_spec in ("anthropic:opus", "anthropic:claude-opus-5-6"):
        assert sum(suggested_spec in text for text in notices) == (0 if is_listed else 1)
