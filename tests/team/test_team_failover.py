"""A team whose provider runs out of credit in mid-run loses no task."""

import asyncio
import json
import re
import threading
from types import SimpleNamespace

import pytest

from harness_tui.core.api.models import ModelsApi
from harness_tui.core.events import Activity
from tests.models.outage_support import NO_CREDIT, TWO_HOUR_LIMIT, advance_outage_clock, open_provider_pair
from tests.support.model_server import Reply
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_task_states,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(project):
    with open_provider_pair(project) as providers:
        yield providers


def script_team(project, pair, teammate_count, failure):
    """Each teammate writes a file, then completes its task. `failure` starts when half of them have written."""
    project.commit_all()
    numbers, written_numbers, lock = range(1, teammate_count + 1), set(), threading.Lock()

    def run_teammate(request):
        number = int(re.search(r"\d+", request.headers["x-harness-agent"])[0])
        if "completed:" in str(request.results):
            return Reply("Finished.")
        if request.results:
            return complete_task_call(number)
        with lock:
            written_numbers.add(number)
            if len(written_numbers) == teammate_count // 2:
                pair.first_failure = failure
        return Reply(calls=write_file_call(f"{number}.txt").calls, thinking="Hmm.")

    start_reply = combine_calls(
        *(create_task_call(f"Write {n}") for n in numbers),
        *(spawn_teammate_call(f"w{n}", task_id=f"task_{n}") for n in numbers),
    )
    set_agent_scripts(project, run_teammate, lead=[start_reply])


@pytest.mark.parametrize(
    "apis",
    [
        ("anthropic", "responses"),
        *(pytest.param(apis, marks=pytest.mark.campaign) for apis in [("responses", "chat"), ("chat", "anthropic")]),
    ],
)
def test_sixteen_teammates_lose_no_task_when_credit_runs_out(project, pair, apis):
    pair.configure(*apis, team={"max_size": 16})
    script_team(project, pair, 16, NO_CREDIT)
    result = project.run_cli("-p", "Go", "--permission-mode", "bypass", timeout=110)
    assert result.returncode == 0 and result.stderr.count("takes over") == 1, result.stderr
    tasks = json.loads(project.run_cli("tasks", "--json").stdout)
    assert [(task["status"], task["owner"]) for task in tasks] == [("completed", f"w{n}") for n in range(1, 17)]
    assert len(list(project.root.glob("*.txt"))) == 16


async def test_paused_team_keeps_its_claims_and_resumes(project, pair, monkeypatch):
    monkeypatch.setattr("harness_tui.core.models.outages._MAX_SLEEP_SECONDS", 0.01)
    pair.configure(fallback_model="")
    script_team(project, pair, 2, TWO_HOUR_LIMIT)
    driver = await project.open_engine()
    driver.engine.send("Go")
    for name in ("w1", "w2"):
        await driver.wait_for_event(
            Activity, lambda event, name=name: (event.agent, event.state) == (name, "suspended")
        )
    assert list_task_states(driver) == [("in_progress", "w1"), ("in_progress", "w2")]
    pair.first_failure = None
    advance_outage_clock(monkeypatch, 7300)
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "w1"), ("completed", "w2")]


async def test_lead_model_switch_resumes_the_paused_team(project, pair):
    pair.configure(fallback_model="")
    script_team(project, pair, 2, TWO_HOUR_LIMIT)
    driver = await project.open_engine()
    driver.engine.send("Go")
    for name in ("w1", "w2"):
        await driver.wait_for_event(
            Activity, lambda event, name=name: (event.agent, event.state) == (name, "suspended")
        )
    await ModelsApi(SimpleNamespace(engine=driver.engine, submit=asyncio.ensure_future)).set_lead_model(pair.second)
    assert {agent.preferred_model.spec for agent in driver.session.agents.values()} == {pair.second}
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "w1"), ("completed", "w2")]


async def test_teammate_spawned_during_an_outage_prefers_the_first_choice(project, pair):
    pair.configure().first_failure = TWO_HOUR_LIMIT
    project.commit_all()
    start_reply = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))
    set_agent_scripts(project, lead=[start_reply], ada=[write_file_call("a.txt"), complete_task_call(1)])
    driver = await project.open_engine()
    await driver.run_turn()
    teammate = driver.session.agents["ada"]
    assert (teammate.preferred_model.spec, teammate.model.spec) == (pair.first, pair.second)
    assert len(pair.first_server.requests) == 1
