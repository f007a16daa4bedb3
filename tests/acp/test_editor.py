"""Tests with the ACP package's client, against the installed command and an in-process server."""

import asyncio
import base64
import io
import json
import os
import re
import socket
from contextlib import asynccontextmanager, suppress
from unittest import mock

import acp
import PIL.Image
import pytest
from acp import schema
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.acp.server import EditorServer
from harness_tui.acp.updates import parse_diff_edits
from harness_tui.core.host.local.files.diffs import format_header, format_hunks
from harness_tui.core.settings.config import Flags
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry, write_mcp_json
from tests.support.model_server import Failure, Reply
from tests.support.project import COMMAND, call_tool

pytestmark = pytest.mark.slow


class FakeEditor:
    """Selects the option whose name starts with the next of `option_prefixes`. Never answers if none remain."""

    def __init__(self, project, *option_prefixes):
        self.project, self.option_prefixes, self.updates, self.permission_requests = (
            project,
            list(option_prefixes),
            [],
            [],
        )
        self.request_pending = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.permission_requests.append(tool_call)
        if not self.option_prefixes:
            self.request_pending.set()
            await asyncio.Event().wait()
        option_prefix = self.option_prefixes.pop(0)
        option = next(option for option in options if option.name.startswith(option_prefix))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=option.option_id))

    def list_updates(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def get_text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.list_updates(kind))

    async def start(self, agent, servers=()):
        self.agent = agent
        assert (await agent.initialize(protocol_version=1)).agent_capabilities.load_session
        self.id = (await agent.new_session(cwd=str(self.project.root), mcp_servers=list(servers))).session_id

    async def send_prompt(self, text, *blocks):
        prompt = [schema.TextContentBlock(text=text), *blocks]
        return (await self.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason


@asynccontextmanager
async def open_editor_session(project, *option_prefixes, servers=(), mode="ask"):
    """Run the client and the server in this process, to avoid the command's start-up time."""
    editor, server = FakeEditor(project, *option_prefixes), EditorServer(Flags(permission_mode=mode), trust=False)
    (client_reader, client_writer), (reader, writer) = [
        await asyncio.open_connection(sock=s) for s in socket.socketpair()
    ]
    server_task = asyncio.create_task(acp.run_agent(server, writer, reader))
    connection = acp.connect_to_agent(editor, client_writer, client_reader)
    with mock.patch.dict(os.environ, project.env, clear=True):
        try:
            await editor.start(connection, servers)
            yield editor
        finally:
            await connection.close()
            client_writer.close()
            with suppress(ConnectionError):  # as in `serve`: closing a socket with unread data resets the connection
                await server_task
            writer.close()
            for thread in server.sessions.values():
                await thread.close()


async def test_a_turn_with_a_tool_call_and_an_approval(project):
    path = project.write_file("a.txt", "one\ntwo\n")
    project.set_replies(
        call_tool("read_file", path="a.txt"),
        call_tool("edit_file", path="a.txt", old_text="two", new_text="2"),
        Reply("All done.", thinking="Hmm."),
    )
    editor = FakeEditor(project, "Allow once")
    arguments = (COMMAND, "acp", "--permission-mode", "ask")
    async with acp.spawn_agent_process(editor, *arguments, env=project.env, cwd=project.home) as (agent, process):
        await editor.start(agent)
        assert await editor.send_prompt("Edit it") == "end_turn"
        process.stdin.close()
        assert await process.wait() == 0
    assert path.read_text() == "one\n2\n"
    edit = editor.list_updates("tool_call")[1]
    assert (edit.kind, edit.locations[0].path) == ("edit", str(path))
    assert [permission_request.tool_call_id for permission_request in editor.permission_requests] == [edit.tool_call_id]
    final_update = editor.list_updates("tool_call_update")[-1]
    for diff in (editor.permission_requests[0].content[0], final_update.content[0]):
        assert (diff.path, diff.old_text, diff.new_text) == (str(path), "one\ntwo\n", "one\n2\n")
    assert final_update.status == "completed"
    assert editor.get_text().count("All done.") == 1 and editor.get_text("agent_thought_chunk") == "Hmm."


def test_acp_without_an_editor_prints_a_usage_error(project):
    with project.start_cli("acp") as process:
        assert "for an editor" in process.communicate(timeout=60)[1]
    assert process.returncode == 2


async def test_a_denied_call_fails_and_a_cancelled_one_ends_the_turn(project):
    project.set_replies(call_tool("write_file", path="a", content="1"), call_tool("write_file", path="b", content="2"))
    async with open_editor_session(project, "Deny") as editor:
        turn = asyncio.create_task(editor.send_prompt("Write"))
        await editor.request_pending.wait()
        await editor.agent.cancel(session_id=editor.id)
        assert await turn == "cancelled"
        assert [update.status for update in editor.list_updates("tool_call_update")] == ["failed", "failed"]
        assert await editor.send_prompt("Again") == "end_turn"
    assert not list(project.root.iterdir())


async def test_a_loaded_session_is_replayed_and_continues(project):
    todos = [{"content": "Look", "status": "in_progress"}]
    project.set_replies(call_tool("todo_write", todos=todos), "Noted.")
    async with open_editor_session(project) as first:
        await first.send_prompt("Remember 7")
    async with open_editor_session(project) as editor:
        (session_info,) = (await editor.agent.list_sessions(cwd=str(project.root))).sessions
        editor.id = session_info.session_id
        await editor.agent.load_session(cwd=str(project.root), session_id=first.id, mcp_servers=[])
        await editor.send_prompt("Which?")
    assert editor.get_text("user_message_chunk") == "Remember 7"
    assert re.fullmatch(r"Noted\.(\s+> There is no sandbox.*\s+)?Done\.", editor.get_text())
    assert [entry.content for entry in editor.list_updates("plan")[-1].entries] == ["Look"]
    assert "Remember 7" in project.requests[-1].user_text


async def test_images_links_and_attachments_reach_the_model(project):
    PIL.Image.new("RGB", (4, 4), "blue").save(image_buffer := io.BytesIO(), "PNG")
    data = base64.b64encode(image_buffer.getvalue()).decode()
    unsaved = schema.TextResourceContents(uri=(project.root / "b.py").as_uri(), text="unsaved = True")
    async with open_editor_session(project) as editor:
        await editor.send_prompt(
            "Compare",
            schema.ResourceContentBlock(uri=(project.root / "my file.py").as_uri(), name="my file.py"),
            schema.EmbeddedResourceContentBlock(resource=unsaved),
            schema.ImageContentBlock(data=data, mime_type="image/png"),
        )
    (request,) = project.requests
    assert "Compare `my file.py` `b.py`" in request.user_text
    assert "unsaved = True\n</harness-note>" in request.user_text
    assert data in json.dumps(request.body)


async def test_modes_can_be_set_but_never_to_bypass(project):
    project.set_replies(call_tool("write_file", path="a", content="1"))
    async with open_editor_session(project) as editor:
        with pytest.raises(acp.RequestError, match="only with --permission-mode"):
            await editor.agent.set_session_mode(session_id=editor.id, mode_id="bypass")
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="auto")
        await editor.send_prompt("Write")
    assert (project.root / "a").exists() and not editor.permission_requests
    assert editor.list_updates("current_mode_update")[-1].current_mode_id == "auto"


async def test_an_approved_plan_changes_the_mode(project):
    project.set_replies(call_tool("submit_plan", plan="Write a file."), call_tool("write_file", path="a", content="1"))
    async with open_editor_session(project, "Go ahead in auto", mode="plan") as editor:
        await editor.send_prompt("Plan it")
    assert editor.permission_requests[0].content[0].content.text == "Write a file."
    assert (project.root / "a").exists()


async def test_a_question_is_answered_by_an_option_or_by_the_next_prompt(project):
    project.set_replies(
        call_tool("ask_user", question="Which?", options=["red", "green"]), call_tool("ask_user", question="Why?")
    )
    async with open_editor_session(project, "green") as editor:
        assert await editor.send_prompt("Paint") == "end_turn"
        assert editor.get_text().endswith("Why?")
        await editor.send_prompt("It is calm")
    assert project.results == ["The user answered: green", "The user answered: It is calm"]


async def test_editor_mcp_servers_are_registered(project):
    project.set_replies(build_mcp_call("env"))
    server = schema.McpServerStdio(
        name="s", env=[schema.EnvVariable(name="FROM", value="editor")], **build_stdio_entry()
    )
    async with open_editor_session(project, "Allow once", servers=[server]) as editor:
        await editor.send_prompt("Go")
    assert json.loads(project.results[0])["FROM"] == "editor"
    assert "mcp__s__review" in [
        each.name for each in editor.list_updates("available_commands_update")[-1].available_commands
    ]


@pytest.mark.parametrize(("option_prefix", "result"), [("Trust", "Connected"), ("Go on without", "no MCP server")])
async def test_project_trust_items_require_approval(project, option_prefix, result):
    write_mcp_json(project, s=build_stdio_entry())
    project.set_replies(build_connect_call())
    async with open_editor_session(project, option_prefix) as editor:
        await editor.send_prompt("Go")
        await editor.send_prompt("Again")
    (permission_request,) = editor.permission_requests
    assert "plain_server.py" in permission_request.content[0].content.text
    assert result in project.results[0]


async def test_failures_are_errors_with_a_reason(project):
    project.set_replies(Failure(401, "invalid x-api-key", "authentication_error"))
    async with open_editor_session(project) as editor:
        with pytest.raises(acp.RequestError, match="key"):
            await editor.send_prompt("Go")
        with pytest.raises(acp.RequestError, match="No conversation"):
            await editor.agent.load_session(cwd=str(project.root), session_id="none", mcp_servers=[])
        with pytest.raises(acp.RequestError, match="absolute path"):
            await editor.agent.new_session(cwd="somewhere", mcp_servers=[])


_TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- a/x\n", "@@ -1 +1 @@\n"]), max_size=3).map("".join)


@given(_TEXTS, _TEXTS)
def test_a_short_diff_round_trips_both_texts(tmp_path, old, new):
    found = [
        (each.path, each.old_text or "", each.new_text)
        for each in parse_diff_edits(format_header("f") + format_hunks(old, new), tmp_path)
    ]
    assert found == ([(str(tmp_path / "f"), old, new)] if old != new else [])


async def test_commands_are_sent_once_and_an_answer_is_not_echoed(project):
    project.set_replies(call_tool("submit_plan", plan="Sweep."))
    async with open_editor_session(project, "Go ahead in", mode="plan") as editor:
        await editor.send_prompt("Plan")
    assert len(editor.list_updates("available_commands_update")) == 1
    assert editor.get_text() == "Done."
