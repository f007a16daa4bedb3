"""/mcp and elicitation dialogs, in the app."""

import json

import pytest

from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry
from tests.mcp.test_elicitation import URL_ELICITATION
from tests.support.app import open_app

FIELDS = {
    "name": {"type": "string", "title": "Name"},
    "seats": {"type": "integer", "default": 2, "maximum": 8},
    "window": {"type": "boolean"},
    "meal": {"type": "string", "enum": ["fish", "rice"], "default": "fish"},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["cake", "tea"]}},
}
FORM_ELICITATION = {
    "message": "Book a table",
    "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name"]},
}


async def test_an_unresponsive_server_does_not_block_and_mcp_shows_each_state(project):
    servers = {
        "good": build_stdio_entry("noisy", "banner"),
        "broken": build_stdio_entry("broken"),
        "mute": build_stdio_entry("mute", alwaysLoad=True),
    }
    project.write_settings(mcp_servers=servers)
    async with open_app(project) as ui:
        await ui.submit("/mcp connect broken")
        await ui.wait_for_text("MCP server broken: It exited with status 1.")
        await ui.submit("/mcp")
        await ui.wait_for_text("connecting")
        await ui.type_text("good")
        await ui.press("ctrl+r")
        await ui.wait_for_text("connected · 13 tools")
        await ui.press("enter")
        await ui.wait_for_text("/mcp__good__review")
        assert "mcp__good__echo" in ui.text and "stdout: Plain server 1.0 is ready!" in ui.text


@pytest.mark.slow
async def test_a_form_is_checked_and_sent(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    project.set_replies(build_connect_call(), build_mcp_call("elicit", **FORM_ELICITATION))
    async with open_app(project, size=(80, 24), prompt="Go") as ui:
        await ui.answer_request("f")
        await ui.press("down", "0", "down", "space", "down", "right", "down", "right", "space", "down", "enter")
        await ui.wait_for_text("Name is required.")
        await ui.type_text("Ada")
        await ui.press("up", "enter")
        await ui.wait_for_text("seats must be at most 8.")
        await ui.press("backspace", "up", "up", "enter")
        await ui.wait_until_idle()
    content = {"name": "Ada", "seats": 2, "window": True, "meal": "rice", "extras": ["tea"]}
    assert json.loads(project.results[-1]) == {"action": "accept", "content": content}


@pytest.mark.slow
async def test_a_url_opens_in_the_browser_only_after_approval(project):
    opened = project.root / "opened"
    browser = project.write_file("browser", f'#!/bin/sh\necho "$1" > {opened}.new && mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    project.extra_env = {"BROWSER": str(browser)}
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    project.set_replies(build_connect_call(), build_mcp_call("elicit", **URL_ELICITATION))
    async with open_app(project, prompt="Go") as ui:
        await ui.wait_for_text("The link is on example.invalid")
        assert not opened.exists()
        await ui.answer_request("o")
        await ui.wait_until(opened.exists)
        await ui.wait_until_idle()
    assert opened.read_text().strip() == URL_ELICITATION["url"]
    assert json.loads(project.results[-1]) == {"action": "accept"}
