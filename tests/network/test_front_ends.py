"""The host prompt in the app, in an editor and in a script."""

import pytest

from tests.acp.test_editor import open_editor_session
from tests.scripting.test_protocol import format_prompt, open_script
from tests.support.app import open_app
from tests.support.project import call_tool

pytestmark = pytest.mark.slow


async def test_the_modal_names_the_host_and_command_and_always_saves_the_host(project, file_server):
    command = f"curl -s http://{file_server.authority}/"
    project.set_replies(call_tool("bash", command=command))
    async with open_app(project, size=(80, 24), mode="auto") as ui:
        await ui.submit("Go")
        await ui.wait_for_text("lead wants to connect to")
        assert "Permission" in ui.text
        assert command in ui.text
        await ui.answer_request("a")
        await ui.wait_for_text("for every sandboxed command")
        await ui.answer_request("y")
        await ui.wait_for_text("You allowed connections to")
        await ui.wait_until_idle()
    assert project.results == ["hello"]
    assert project.load_config().settings.sandbox.allowed_domains == (file_server.authority,)


async def test_an_editor_answers_the_prompt(project, file_server):
    project.set_replies(call_tool("bash", command=f"curl -s http://{file_server.authority}/"))
    async with open_editor_session(project, "Allow once", mode="auto") as editor:
        assert await editor.send_prompt("Go") == "end_turn"
    (request,) = editor.permission_requests
    assert file_server.authority in repr(request)
    assert project.results == ["hello"]


async def test_a_script_allows_the_host_with_the_suggestions_of_the_request(project, file_server, monkeypatch):
    monkeypatch.setattr("harness_tui.headless.protocol.server.end_startup", lambda: None)
    project.set_replies(*(call_tool("bash", command=f"curl -s http://{file_server.authority}/") for _ in range(2)))
    async with open_script(project, permission_mode="auto") as script:
        script.send_message(format_prompt("Go"))
        request = await script.answer_request()
        await script.wait_for_record("result")
    assert (request["tool_name"], request["input"]) == ("SandboxNetworkAccess", {"host": file_server.authority})
    assert project.results == ["hello", "hello"]
