"""MCP elicitation: a server requests input from the user."""

import asyncio
import json

import pytest

from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.mcp.connection_context import PausableTimeouts
from harness_tui.core.mcp.elicitation import FormResponse, parse_form_fields
from tests.mcp.helpers import build_mcp_call, build_stdio_entry, run_with_server

FIELDS = {"name": {"type": "string"}, "seats": {"type": "integer", "default": 2}}
FORM_ELICITATION = {
    "message": "Who is coming?",
    "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name"]},
}
URL_ELICITATION = {"mode": "url", "message": "Pay here", "url": "https://example.invalid/pay", "elicitationId": "1"}


async def start_elicitation(project, reply):
    driver = await run_with_server(project, build_stdio_entry())
    project.set_replies(reply)
    driver.engine.send("Book")
    return driver


@pytest.mark.parametrize(
    ("elicitation", "answer", "expected_response"),
    [
        (FORM_ELICITATION, FormResponse({"name": "Ada"}), {"action": "accept", "content": {"name": "Ada", "seats": 2}}),
        (FORM_ELICITATION, FormResponse(None), {"action": "decline"}),
        (FORM_ELICITATION, None, {"action": "cancel"}),
        (URL_ELICITATION, True, {"action": "accept"}),
        (URL_ELICITATION, False, {"action": "decline"}),
    ],
)
async def test_the_answer_reaches_the_server(project, elicitation, answer, expected_response):
    driver = await start_elicitation(project, build_mcp_call("elicit", **elicitation))
    assert (await driver.answer_request(answer)).message == elicitation["message"]
    await driver.wait_until_idle()
    assert json.loads(project.results[-1]) == expected_response


async def test_a_url_elicitation_error_prompts_the_user(project):
    driver = await start_elicitation(
        project, build_mcp_call("refuse", code=-32042, message="Pay first", data={"elicitations": [URL_ELICITATION]})
    )
    assert (await driver.answer_request(True)).url == URL_ELICITATION["url"]
    await driver.wait_until_idle()
    assert project.error_codes[-1] == "sign_in_required"


async def test_non_http_urls_and_headless_runs_are_declined(project):
    await run_with_server(
        project, build_stdio_entry(), build_mcp_call("elicit", **URL_ELICITATION | {"url": "file:///etc/passwd"})
    )
    assert json.loads(project.results[-1]) == {"action": "decline"}
    await run_with_server(project, build_stdio_entry(), build_mcp_call("elicit", **FORM_ELICITATION), interactive=False)
    assert json.loads(project.results[-1]) == {"action": "decline"}


async def test_an_interrupt_cancels_the_elicitation(project):
    driver = await start_elicitation(project, build_mcp_call("elicit", **FORM_ELICITATION))
    opened = await driver.wait_for_event(RequestOpened)
    driver.engine.interrupt()
    assert (await driver.wait_for_event(RequestClosed)).id == opened.id


async def test_timeouts_do_not_expire_while_paused():
    timeouts, pause_completed = PausableTimeouts(), False
    with pytest.raises(TimeoutError):
        async with timeouts.enforce_timeout(0):
            with timeouts.pause():
                for _ in range(5):
                    await asyncio.sleep(0)
                pause_completed = True
            await asyncio.Event().wait()
    assert pause_completed


@pytest.mark.parametrize(
    ("field", "raw_text", "expected_error"),
    [
        ({"type": "string"}, " ", "is required"),
        ({"type": "string", "minLength": 3}, "ab", "must have at least 3 characters"),
        ({"type": "string", "format": "email"}, "ada", "must be an email address"),
        ({"type": "string", "format": "date"}, "2030-02-30", "must be a date such as 2030-12-31"),
        ({"type": "integer", "maximum": 9}, "10", "must be at most 9"),
        ({"type": "number", "minimum": 0}, "0.5", ""),
    ],
)
def test_a_form_field_validates_its_input(field, raw_text, expected_error):
    (form_field,) = parse_form_fields({"properties": {"x": field}, "required": ["x"]})
    assert form_field.get_validation_error(form_field.parse(raw_text)) == expected_error
