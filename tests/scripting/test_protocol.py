"""The two-way protocol, spoken directly: what the SDK's own scripts cannot show."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.headless.partial_messages import PartialMessageStream
from harness_tui.headless.protocol import inputs
from harness_tui.headless.protocol.server import ProtocolServer
from tests.mcp.helpers import build_stdio_entry
from tests.support.model_server import Reply
from tests.support.project import call_tool

STREAM = ("--input-format", "stream-json", "--output-format", "stream-json")


def format_prompt(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


class Script:
    """The script's end of a server that runs in this process."""

    def __init__(self, input_fd):
        self._input_fd, self._queue, self.records = input_fd, asyncio.Queue(), []
        self.exit_status = None

    def record_line(self, line):
        self._queue.put_nowait(json.loads(line))

    def send_message(self, message):
        os.write(self._input_fd, json.dumps(message).encode() + b"\n")

    def close_input(self):
        if self._input_fd is not None:
            os.close(self._input_fd)
            self._input_fd = None

    async def wait_for_record(self, record_type):
        async with asyncio.timeout(60):
            while True:
                self.records.append(record := await self._queue.get())
                if record["type"] == record_type:
                    return record

    async def send_request(self, subtype, **fields):
        self.send_message({"type": "control_request", "request_id": "1", "request": {"subtype": subtype, **fields}})
        return (await self.wait_for_record("control_response"))["response"]

    async def answer_request(self, response=None):
        """By default, allow the next request and apply its suggestions."""
        request = await self.wait_for_record("control_request")
        if response is None:
            response = {"behavior": "allow", "updatedPermissions": request["request"]["permission_suggestions"]}
        body = {"subtype": "success", "request_id": request["request_id"], "response": response}
        self.send_message({"type": "control_response", "response": body})
        return request["request"]


@asynccontextmanager
async def open_script(project, **flags):
    read_fd, write_fd = os.pipe()
    flags = {"permission_mode": "ask", "permission_prompt_tool": "stdio"} | flags
    script = Script(write_fd)
    server = ProtocolServer(project.load_config(interactive=False, has_client=True, **flags), "", read_fd)
    server._reporter._print_line = script.record_line
    task = asyncio.create_task(server.serve())
    try:
        yield script
    finally:
        script.close_input()
        script.exit_status = await asyncio.wait_for(task, 60)
        os.close(read_fd)


@pytest.fixture(autouse=True)
def keep_process_state(monkeypatch):
    monkeypatch.setattr("harness_tui.headless.protocol.server.end_startup", lambda: None)


async def test_an_approval_cannot_override_a_deny_rule_and_any_faulty_answer_denies(project):
    allow = {"behavior": "allow"}
    deny_rule = {"type": "addRules", "behavior": "deny", "rules": [{"toolName": "Edit", "ruleContent": "4.txt"}]}
    answers = [
        allow | {"updatedInput": {"file_path": "secret.txt", "content": "text"}},
        allow | {"updatedInput": {"content": "no path"}},
        {"behavior": "yes"},
        allow | {"updatedPermissions": [deny_rule | {"rules": [{"toolName": "Wirte"}]}]},
        allow | {"updatedPermissions": [deny_rule]},
        allow | {"updatedPermissions": [{"type": "setMode", "mode": "acceptEdits"}]},
    ]
    project.set_replies(*(call_tool("write_file", path=f"{index}.txt", content="text") for index in range(7)))
    async with open_script(project, disallowed_tools=("Edit(secret.txt)",)) as script:
        script.send_message(format_prompt("Go"))
        for answer in answers:
            await script.answer_request(answer)
        await script.wait_for_record("result")
    assert sorted(path.name for path in project.root.glob("*.txt")) == ["5.txt", "6.txt"]


async def test_a_saved_rule_applies_at_once_although_its_file_is_not_a_setting_source(project):
    project.set_replies(*(call_tool("bash", command="touch a.txt") for _ in range(2)))
    async with open_script(project, setting_sources=("project",)) as script:
        script.send_message(format_prompt("Go"))
        await script.answer_request()
        script.close_input()
        assert not (await script.wait_for_record("result"))["permission_denials"]
    assert len(project.load_config().settings.permissions.allow) == 1


async def test_a_request_is_withdrawn_on_interrupt_and_denied_when_the_input_ends(project):
    project.set_replies(*(call_tool("write_file", path="a.txt", content="text") for _ in range(2)))
    async with open_script(project) as script:
        script.send_message(format_prompt("Go"))
        request = await script.wait_for_record("control_request")
        await script.send_request("interrupt")
        assert (await script.wait_for_record("control_cancel_request"))["request_id"] == request["request_id"]
        assert (await script.wait_for_record("result"))["is_error"]
        script.send_message(format_prompt("Again"))
        await script.wait_for_record("control_request")
        script.close_input()
        assert len((await script.wait_for_record("result"))["permission_denials"]) == 1
    assert script.exit_status == 0 and not (project.root / "a.txt").exists()


async def test_a_bad_message_or_request_fails_alone(project):
    project.write_file("a.txt", "FILE-TEXT")
    async with open_script(project) as script:
        for subtype, fields in [("unknown", {}), ("set_permission_mode", {"mode": "x"}), ("initialize", {})]:
            assert (await script.send_request(subtype, **fields))["subtype"] == "error"
        for content in ["", [{"type": "video"}], [{"type": "image", "source": {"type": "base64", "data": "?"}}]]:
            script.send_message(format_prompt(content))
            assert (await script.wait_for_record("result"))["is_error"]
        script.send_message(format_prompt("/compact @a.txt \ud800", client_composed=True, uuid="mine"))
        result = await script.wait_for_record("result")
        assert (result["result"], result["user_message_uuid"]) == ("Done.", "mine")
        assert "/compact @a.txt" in project.requests[0].user_text and "FILE-TEXT" not in project.requests[0].user_text
        script.send_message(format_prompt("/clear"))
        assert (await script.wait_for_record("result"))["session_id"] != result["session_id"]


async def test_a_background_job_delays_no_result_and_later_starts_a_turn(project):
    job = call_tool("bash", command="until [ -e released ]; do sleep 0.05; done", run_in_background=True)
    project.set_replies(job, "Started.", "It ended.")
    async with open_script(project, permission_mode="bypass") as script:
        script.send_message(format_prompt("Go"))
        assert (await script.wait_for_record("result"))["result"] == "Started."
        project.write_file("released", "")
        result = await script.wait_for_record("result")
        assert (result["result"], result["origin"]) == ("It ended.", {"kind": "task-notification"})
        assert [record["type"] for record in script.records[-3:]] == ["system", "assistant", "result"]


async def test_a_teammate_asks_the_script_and_the_result_waits_for_it(project):
    def build_reply(request):
        is_lead = request.headers["x-harness-agent"] == "lead"
        if request.results:
            return Reply("Done.")
        if is_lead:
            return call_tool("spawn_teammate", name="ada", role="helper", prompt="Run it", require_plan=True)
        return call_tool("web_fetch", url="https://example.invalid/")

    project.script = build_reply
    async with open_script(project) as script:
        script.send_message(format_prompt("Go"))
        request = await script.answer_request({"behavior": "deny", "message": "No."})
        await script.wait_for_record("result")
    assert (request["tool_name"], request["agent_id"]) == ("WebFetch", "ada")
    parent_ids = {record["parent_tool_use_id"] for record in script.records if record.get("agent_id") == "ada"}
    first_reply = next(record["message"] for record in script.records if record["type"] == "assistant")
    assert parent_ids == {first_reply["content"][0]["id"]}


@pytest.mark.slow
async def test_a_server_that_is_turned_off_stays_off_until_it_is_turned_on(project):
    project.write_settings(mcp_servers={"files": build_stdio_entry()})
    async with open_script(project) as script:

        async def get_state():
            return (await script.send_request("mcp_status"))["response"]["mcpServers"][0]["status"]

        await script.send_request("mcp_toggle", serverName="files", enabled=False)
        assert (await script.send_request("mcp_reconnect", serverName="files"))["subtype"] == "error"
        assert await get_state() == "disabled"
        await script.send_request("mcp_toggle", serverName="files", enabled=True)
        assert await get_state() == "connected"


async def test_initialize_limits_the_skills_and_stop_task_stops_a_subagent(project):
    for name in ("listed", "other"):
        project.write_file(f".claude/skills/{name}/SKILL.md", f"---\ndescription: About {name}\n---\nBODY")
    write_call = call_tool("write_file", path="a.txt", content="text")
    project.set_replies(call_tool("load_skill", name="other"), call_tool("task", description="Write"), write_call)
    async with open_script(project) as script:
        await script.send_request("initialize", skills=["listed"])
        script.send_message(format_prompt("Go"))
        request = await script.wait_for_record("control_request")
        await script.send_request("stop_task", task_id=request["request"]["agent_id"])
        assert not (await script.wait_for_record("result"))["is_error"]
    assert [each["status"] for each in script.records if each.get("subtype") == "task_notification"] == ["stopped"]
    assert "About listed" in project.requests[0].system and "About other" not in project.requests[0].system
    assert "BODY" not in project.results[0]


@pytest.mark.slow
def test_piped_messages_each_get_a_result_and_an_invalid_line_ends_the_run(project):
    lines = [json.dumps(format_prompt(text)) for text in ("one", "two")]
    result = project.run_cli("-p", *STREAM, stdin="\ufeff" + "\r\n\r\n".join([*lines, "{broken"]))
    records = [record for record in map(json.loads, result.stdout.splitlines()) if record["type"] == "result"]
    assert [record["is_error"] for record in records] == [False, False, True]
    assert result.returncode == 2 and "Line 5" in result.stderr


@pytest.mark.slow
def test_partial_messages_leave_the_one_way_records_as_they_are(project):
    project.set_replies(call_tool("glob", pattern="*"))
    output = project.run_cli("-p", "Go", "--output-format", "stream-json", "--include-partial-messages").stdout
    records = [json.loads(line) for line in output.splitlines()]
    others = [record for record in records if record["type"] != "stream_event"]
    assert [record["type"] for record in others] == ["system", "assistant", "user", "assistant", "result"]
    assert others[1]["message"]["content"][0]["name"] == "glob"
    assert {"type": "text_delta", "text": "Done."} in [record.get("event", {}).get("delta") for record in records]


async def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_LINE_BYTES", 100)
    (path := tmp_path / "input").write_text('{"type": "a"}\n' + "x" * 101)
    with path.open() as file, pytest.raises(inputs.SettingsError):
        async for message in inputs.read_messages(file.fileno()):
            assert message == {"type": "a"}


@given(
    st.lists(st.tuples(st.sampled_from(["text", "thinking"]), st.text("ab \n", min_size=1), st.booleans()), min_size=1)
)
def test_the_deltas_of_each_block_add_up_to_it(parts):
    events, blocks = [], []
    stream = PartialMessageStream(events.append, lambda block, index: blocks.append(block))
    for block_type, text, _ in parts if parts[0][2] else ():  # a server may also answer without streaming
        stream.add_delta(block_type, text)
    stream.finish_message([{"type": block_type, block_type: text} for block_type, text, _ in parts], {})
    for index, block in enumerate(blocks):
        deltas = [event["delta"] for event in events if event.get("index") == index and "delta" in event]
        assert "".join(delta.get(block["type"], "") for delta in deltas) == block[block["type"]]
    assert "".join(block[block["type"]] for block in blocks) == "".join(text for _, text, _ in parts)
    assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")
