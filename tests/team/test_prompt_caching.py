import asyncio

import pytest

from harness_tui.core.agent.prompt_cache import PromptCacheTracker
from harness_tui.core.agent.role import Role
from harness_tui.core.team import cache_keepalive, prefix_sharing
from harness_tui.core.team.cache_keepalive import LeadCacheKeepalive
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool
from tests.support.prompt_cache import get_prompt_blocks
from tests.team.support import (
    BlockedReply,
    combine_calls,
    create_task_call,
    list_agent_requests,
    run_worker_script,
    set_agent_scripts,
    spawn_teammate_call,
)

LONG_REQUEST = "Build it. " * 2000
PRICES = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}


def list_refresh_requests(project):
    return [request for request in project.server.requests if request.headers["x-harness-purpose"] == "cache"]


async def start_waiting_lead(project, text=LONG_REQUEST, **flags):
    """Return the driver and the teammate's blocked reply, once the lead's last request, at time 0, is answered."""
    blocked_reply = BlockedReply()
    spawn_calls = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))
    set_agent_scripts(project, lead=[spawn_calls], ada=[blocked_reply])
    driver = await project.open_engine(**flags)
    set_time(driver, 0)
    driver.engine.send(text)
    await blocked_reply.wait_for_request()
    await driver.session.lead.wait_until_idle()
    return driver, blocked_reply


def set_time(driver, seconds):
    driver.session.part(PromptCacheTracker).clock = lambda: seconds


async def refresh_at(driver, seconds):
    set_time(driver, seconds)
    return await driver.session.part(LeadCacheKeepalive).refresh_if_due()


@pytest.mark.parametrize(("cache_read_price", "expected_count"), [(0.3, 11), (1.5, 1), (3, 0)])
async def test_refreshes_cost_less_than_one_cache_miss(project, cache_read_price, expected_count):
    project.write_settings(models={"claude-sonnet-5-6": {"prices": PRICES | {"cache_read": cache_read_price}}})
    driver, blocked_reply = await start_waiting_lead(project)
    assert not await refresh_at(driver, 200)
    assert sum([await refresh_at(driver, 280 * n) for n in range(1, 15)]) == expected_count
    last_request = list_agent_requests(project, "lead")[-1]
    for refresh in list_refresh_requests(project):
        assert get_prompt_blocks(refresh) == get_prompt_blocks(last_request)
        assert refresh.body["output_config"] == last_request.body["output_config"]
        assert (refresh.cached_bytes, refresh.output_limit) == (refresh.prompt_bytes, 16)
    usage = driver.session.usage_tracker.totals_by_key
    cost = sum(totals.cost for key, totals in usage.items() if (key.agent, key.purpose) == ("lead", "cache"))
    prompt_millions = last_request.prompt_bytes / 4e6
    assert cost == pytest.approx(expected_count * cache_read_price * prompt_millions, rel=0.02)
    assert cost < (PRICES["cache_write"] - cache_read_price) * prompt_millions
    blocked_reply.release()


@pytest.mark.parametrize("cause", ["setting", "short prompt", "expired", "budget", "unknown lifetime", "idle team"])
async def test_no_refresh_is_sent_where_it_cannot_pay(project, cause):
    project.write_settings(team={"keep_cache_warm": cause != "setting", "nudges": 0})
    project.api = "chat" if cause == "unknown lifetime" else "anthropic"
    text = "Go" if cause == "short prompt" else LONG_REQUEST
    driver, blocked_reply = await start_waiting_lead(project, text, max_budget_usd=1 if cause == "budget" else None)
    if cause == "budget":
        driver.session.usage_tracker.run_total += type(driver.session.usage_tracker.run_total)(cost=1)
    if cause == "idle team":
        blocked_reply.release()
        await driver.wait_until_idle()
    assert not await refresh_at(driver, 301 if cause == "expired" else 280)
    assert not list_refresh_requests(project)
    blocked_reply.release()


async def test_a_failed_refresh_changes_nothing(project):
    project.write_settings(memory={"extract": False})
    project.side_script = lambda request: Failure(400, "no")
    driver, blocked_reply = await start_waiting_lead(project)
    history = driver.engine.read_history()
    assert not await refresh_at(driver, 280)
    assert driver.engine.read_history() == history
    blocked_reply.release()


async def test_the_timer_sends_the_refresh(project, monkeypatch):
    monkeypatch.setattr(cache_keepalive, "get_cache_ttl_seconds", lambda model: 30.01)
    refresh_reply = BlockedReply(Reply("", truncated=True))
    project.side_script = lambda request: (
        refresh_reply(request) if request.headers["x-harness-purpose"] == "cache" else Reply("")
    )
    driver, blocked_reply = await start_waiting_lead(project)
    set_time(driver, 1)
    await refresh_reply.wait_for_request()
    refresh_reply.release()
    blocked_reply.release()


@pytest.mark.parametrize("instruction_line_count", [0, 300])
@pytest.mark.slow
async def test_a_second_teammates_first_request_is_mostly_cached(project, api, instruction_line_count):
    project.write_file("AGENTS.md", "Keep functions short.\n" * instruction_line_count)
    project.commit_all()
    first_spawn = combine_calls(create_task_call("a"), spawn_teammate_call("ada", role="the parser", task_id="task_1"))
    second_spawn = combine_calls(create_task_call("b"), spawn_teammate_call("bob", role="the docs", task_id="task_2"))
    set_agent_scripts(project, run_worker_script, lead=[first_spawn, "Waiting.", second_spawn])
    await (await project.open_engine()).run_turn()
    request = list_agent_requests(project, "bob")[0]
    assert "You are bob. Your role: the docs" in request.user_text
    assert request.cached_bytes >= 0.8 * request.prompt_bytes


async def test_a_teammate_without_a_task_sends_no_request_until_it_gets_a_message(project):
    message = call_tool("send_message", to="ada", content="Look around.")
    set_agent_scripts(project, lead=[spawn_teammate_call("ada", prompt="Be thorough.")])
    driver = await project.open_engine()
    await driver.run_turn()
    assert not list_agent_requests(project, "ada")
    set_agent_scripts(project, lead=[message])
    await driver.run_turn()
    (request,) = list_agent_requests(project, "ada")
    assert "Be thorough." in request.news
    assert "Look around." in request.news


@pytest.mark.parametrize(("system_prompt_chars", "should_wait"), [(100_000, True), (1000, False)])
async def test_a_teammate_waits_for_a_large_prefix_to_be_cached(project, monkeypatch, system_prompt_chars, should_wait):
    monkeypatch.setattr(prefix_sharing, "MAX_WAIT_SECONDS", 600)
    session = (await project.open_engine()).session
    first, second = (session.add_agent(name, Role("teammate")) for name in ("ada", "bob"))
    first.conversation.prompt.system = second.conversation.prompt.system = "x" * system_prompt_chars
    await first.model.ensure_ready()
    gate = session.part(prefix_sharing.PrefixCacheGate)
    await gate.wait_for_cached_prefix(first)
    waiter = asyncio.create_task(gate.wait_for_cached_prefix(second))
    await asyncio.sleep(0)
    assert waiter.done() != should_wait
    session.emit(session.usage_tracker.build_usage_event(first))
    await asyncio.wait_for(waiter, 60)
