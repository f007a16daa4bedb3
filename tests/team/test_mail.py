"""Teammate messages are delivered between rounds, in order, exactly once."""

import asyncio
import itertools

import pytest

from harness_tui.core.events import Activity, EntryAppended, TurnEnded
from harness_tui.core.models.messages import AssistantMessage
from harness_tui.core.team.mailbox import Mailbox
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    list_agent_requests,
    list_received_mail,
    list_tool_results,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
)


def send_message_call(recipient, content):
    return call_tool("send_message", to=recipient, content=content)


@pytest.mark.slow
async def test_a_message_sent_as_its_recipient_goes_idle_is_handled_once(project):
    """Each message is sent in a different phase between the recipient's final reply and its idle state."""
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada")])
    driver = await project.open_engine()
    await driver.run_turn()
    session, loop, sent = driver.session, asyncio.get_running_loop(), []
    phases = itertools.cycle(["reply", "stopping", "idle", "ended", "just after"])
    next_phase = next(phases)

    def send_at_phase(phase):
        nonlocal next_phase
        if phase == next_phase and len(sent) < 100 and len(list_agent_requests(project, "ada")) > len(sent):
            next_phase = next(phases)
            sent.append(f"message {len(sent)}.")
            session.part(Mailbox).send(session.lead, "ada", sent[-1])

    async def on_stopping(agent):
        if agent.name == "ada":
            send_at_phase("stopping")

    session.subscribe(
        EntryAppended, lambda e: e.agent == "ada" and isinstance(e.entry, AssistantMessage) and send_at_phase("reply")
    )
    session.callbacks.before_stop.append(on_stopping)
    session.subscribe(Activity, lambda e: (e.agent, e.state) == ("ada", "idle") and send_at_phase("idle"))
    session.subscribe(
        TurnEnded, lambda e: e.agent == "ada" and (send_at_phase("ended"), loop.call_soon(send_at_phase, "just after"))
    )
    send_at_phase("reply")
    await driver.wait_for_event(
        EntryAppended, lambda e: e.agent == "ada" and getattr(e.entry, "text", "") == "message 99."
    )
    await driver.wait_until_idle()
    requests = list_agent_requests(project, "ada")[1:]
    assert [[text for text in sent if text in request.news] for request in requests] == [[text] for text in sent]
    assert (
        sum(name == "ada" for name, _ in list_received_mail(driver)) + len(session.lead.inbox.pending_messages) == 101
    )


async def test_mail_for_a_busy_teammate_waits_for_its_next_round_in_order(project):
    blocked_reply = BlockedReply(call_tool("list_tasks"))
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada")], ada=[blocked_reply])
    driver = await project.open_engine()
    driver.engine.send("Go")
    await blocked_reply.wait_for_request()
    await driver.session.lead.wait_until_idle()
    set_agent_scripts(
        project,
        lead=[
            combine_calls(
                send_message_call("ada", "one"), send_message_call("*", "two"), send_message_call("@ada", "three")
            )
        ],
    )
    driver.engine.send("Tell it")
    await driver.session.lead.wait_until_idle()
    blocked_reply.release()
    await driver.wait_until_idle()
    assert [text for _, text in list_received_mail(driver, "ada")] == ["Work.", "Start.", "one", "two", "three"]
    assert len(list_agent_requests(project, "ada")) == 2


async def test_a_direct_message_wakes_the_lead_and_a_broadcast_does_not(project):
    set_agent_scripts(project, lead=[combine_calls(spawn_teammate_call("ada"), spawn_teammate_call("lin"))])
    driver = await project.open_engine()
    await driver.run_turn()
    for to, wakes in (("*", False), ("lead", True)):
        blocked_reply = BlockedReply()
        set_agent_scripts(project, ada=[send_message_call(to, f"for {to}"), blocked_reply])
        before = len(list_agent_requests(project, "lead"))
        driver.engine.send("Tell them", to="ada")
        await blocked_reply.wait_for_request()
        await driver.session.lead.wait_until_idle()
        assert (len(list_agent_requests(project, "lead")) > before) == wakes
        blocked_reply.release()
        await driver.wait_until_idle()
    assert ("ada", "for *") in list_received_mail(driver, "lin") and ("ada", "for *") not in list_received_mail(
        driver, "ada"
    )


async def test_a_user_message_to_a_teammate_causes_no_lead_request(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")])
    driver = await project.open_engine()
    await driver.run_turn()
    before = len(list_agent_requests(project, "lead"))
    driver.engine.send("How is it going?", to="ada")
    await driver.wait_until_idle()
    assert len(list_agent_requests(project, "lead")) == before


async def test_an_undeliverable_message_is_an_error(project):
    set_agent_scripts(
        project,
        lead=[
            combine_calls(
                send_message_call("*", "hi"),
                spawn_teammate_call("ada"),
                send_message_call("adda", "hi"),
                send_message_call("lead", "hi"),
                send_message_call("ada", " "),
            )
        ],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert [each.is_error for each in list_tool_results(driver)] == [True, False, True, True, True]
    assert "the teammates are ada" in list_tool_results(driver)[2].text
