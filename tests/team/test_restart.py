"""Recovery from crashes between specific steps, which random kills rarely cover."""

from harness_tui.core.agent.conversation import Conversation
from harness_tui.core.models.messages import AssistantMessage, Text, ToolCall
from tests.support.model_server import Reply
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
    wait_for_teammate_status,
)


def store_reply(driver, name, *parts):
    """Store a reply for agent `name`, to simulate a crash immediately after that write."""
    agent_id = driver.session.agents[name].id
    Conversation(driver.engine.store, agent_id, name, "", lambda event: None).append(AssistantMessage(parts))


async def test_a_last_reply_that_was_not_yet_reported_reaches_the_lead_once(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")])
    driver = await project.open_engine()
    await driver.run_turn()
    store_reply(driver, "ada", Text("My findings."))
    for _ in range(2):
        await driver.close()
        driver = await project.open_engine("latest")
        assert [(each.sender, each.text) for each in driver.session.lead.inbox.pending_messages] == [
            ("ada", "My findings.")
        ]


async def test_an_interrupted_send_is_reported_as_not_sent(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")])
    driver = await project.open_engine()
    await driver.run_turn()
    store_reply(driver, "ada", ToolCall("call_1", "send_message", {"to": "lead", "content": "hi"}))
    await driver.close()
    driver = await project.open_engine("latest")
    assert (
        list_tool_results(driver, "ada")[-1].error_code == "interrupted"
        and not driver.session.lead.inbox.pending_messages
    )


async def test_a_lead_that_was_stopped_while_it_read_a_plan_is_woken_for_it(project):
    blocked_reply, first_reply = (
        BlockedReply(),
        combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", require_plan=True)),
    )

    def build_lead_reply(request):
        return blocked_reply(request) if "my plan" in request.news else Reply("Ok.") if request.results else first_reply

    set_agent_scripts(project, lead=build_lead_reply, ada=[call_tool("submit_plan", plan="Just do it.")])
    driver = await project.open_engine(interactive=False)
    driver.engine.send("Go")
    await blocked_reply.wait_for_request()
    await wait_for_teammate_status(driver, "ada", wait_reason="plan")
    await driver.session.agents["ada"].wait_until_idle()
    await driver.close()
    blocked_reply.release()
    set_agent_scripts(
        project, lead=[call_tool("review_plan", request_id="req_1", approve=True)], ada=[complete_task_call(1)]
    )
    driver = await project.open_engine("latest", interactive=False)
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "ada")]


async def test_a_teammate_is_never_told_that_it_has_left_its_worktree(project):
    project.commit_all()
    blocked_reply = BlockedReply()
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[blocked_reply, complete_task_call(1)],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await blocked_reply.wait_for_request()
    await driver.close()
    blocked_reply.release()
    driver = await project.open_engine("latest")
    await driver.wait_until_idle()
    assert list_agent_requests(project, "ada")[1].user_text.count(str(project.root)) == 1
    assert list_task_states(driver) == [("completed", "ada")]
