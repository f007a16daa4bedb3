"""Side questions stay out of the history, and leave a running turn alone."""

import json

import pytest

from harness_tui.core.agent.side_question import answer_side_question
from harness_tui.core.events import RequestOpened
from tests.support.model_server import Reply
from tests.support.project import APIS, KEY, call_tool, script_replies


def list_side_requests(project):
    return [request for request in project.server.requests if request.headers.get("x-harness-purpose") == "btw"]


@pytest.mark.parametrize("api", APIS)
async def test_a_question_during_a_tool_call_is_answered_and_the_turn_goes_on(project, api):
    project.api = api
    project.set_replies(call_tool("ask_user", question="Which colour?"), "Finished.")
    project.side_script = lambda request: Reply("Because of the cache.")
    driver = await project.open_engine()
    lead = driver.session.lead
    driver.engine.send("Paint the shed")
    opened = await driver.wait_for_event(RequestOpened)
    history = lead.conversation.read_history()
    assert await answer_side_question(lead, f"Why so slow, {KEY}?") == "Because of the cache."
    assert lead.busy and lead.conversation.read_history() == history
    driver.engine.answer(opened.id, "Red")
    assert (await driver.wait_until_idle()).text == "Finished."
    (side_request,) = list_side_requests(project)
    assert side_request.body["tools"] == project.requests[0].body["tools"]
    assert "Paint the shed" in json.dumps(side_request.body) and KEY not in json.dumps(side_request.body)
    assert "Why so slow" not in json.dumps(project.requests[-1].body)


async def test_a_tool_call_is_not_run_and_the_question_is_asked_again_without_tools(project):
    driver = await project.open_engine()
    await driver.run_turn("Paint the shed")
    project.side_script = script_replies(call_tool("write_file", path="a.txt", content="x"), "Red.")
    assert await answer_side_question(driver.session.lead, "Which colour?") == "Red."
    body = list_side_requests(project)[-1].body
    assert not body.get("tools") and "Paint the shed" in json.dumps(body) and not (project.root / "a.txt").exists()
