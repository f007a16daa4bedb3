"""Scripts for `claude-agent-sdk` that must behave alike on harness-tui and on Claude Code.

`python -m tests.scripting.sdk_scenarios DIRECTORY [NAME...]` runs them on the Claude Code that the SDK bundles, and
prints each one's message types as JSON.
"""

import asyncio
import base64
import io
import json
import sys
import uuid
from pathlib import Path

import claude_agent_sdk as sdk
import PIL.Image
from claude_agent_sdk.types import PermissionRuleValue

from harness_tui.core.safety.tool_names import to_native_arguments, to_native_tool_name
from tests.support.model_server import Call, Failure, ModelServer, Reply

KEY = "dummy-key-for-the-scripted-server"
TIMEOUT_SECONDS = 90
SCENARIOS = {}


def register_scenario(expected_types):
    """`expected_types` is the sequence that Claude Code gives, as `describe_message` writes it."""

    def register(function):
        SCENARIOS[function.__name__.removeprefix("run_")] = (function, expected_types.split())
        return function

    return register


def describe_message(message):
    """Return the type of `message`, with its subtype, event type or block types."""
    if isinstance(message, sdk.StreamEvent):
        return message.event["type"]
    if isinstance(message, sdk.ResultMessage):
        return f"result:{message.subtype}"
    if isinstance(message, sdk.SystemMessage):
        return message.subtype
    role = type(message).__name__.removesuffix("Message").lower()
    if not isinstance(content := getattr(message, "content", None), list):
        return role
    return f"{role}:{'+'.join(type(block).__name__.removesuffix('Block').lower() for block in content)}"


class ScenarioRun:
    """A project and a scripted model for one scenario. With no `cli_path`, the SDK runs Claude Code."""

    def __init__(self, directory, cli_path):
        self.root, self._home, self._cli_path = directory / "project", directory / "home", cli_path
        self.root.mkdir(parents=True)
        self._home.mkdir()
        (self.root / "a.txt").write_text("hello\n")
        self.server = ModelServer(self._get_next_reply)
        self.replies, self.messages, self.requests = [], [], []

    def _get_next_reply(self, request):
        if request.headers.get("x-harness-purpose", "turn") != "turn":
            return Reply("")
        self.requests.append(request)
        if self.replies and isinstance(self.replies[0], Failure):
            return self.replies[0]
        return self.replies.pop(0) if self.replies else Reply("Done.")

    def build_call(self, name, /, **arguments):
        """Return the call of Claude Code's tool `name`, as the model of the program under test would make it."""
        if not self._cli_path or name == "StructuredOutput":
            return Call(name, arguments)
        tool = to_native_tool_name(name)
        if tool == "ask_user":
            question = arguments["questions"][0]
            return Call(tool, {"question": question["question"], "options": [o["label"] for o in question["options"]]})
        if tool == "submit_plan":
            return Call(tool, {"plan": "Claude Code reads the plan from a file."})
        if tool == "task":
            return Call(tool, {"description": arguments["prompt"], "agent": arguments["subagent_type"]})
        return Call(tool, to_native_arguments(tool, arguments))

    def add_call(self, name, /, **arguments):
        self.replies.append(Reply(calls=[self.build_call(name, **arguments)]))

    def add_write(self, name, content="text"):
        self.add_call("Write", file_path=str(self.root / name), content=content)

    def build_options(self, **options):
        env = {
            "HOME": str(self._home),
            "HARNESS_HOME": str(self._home / "harness"),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.server.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return sdk.ClaudeAgentOptions(
            cli_path=self._cli_path, cwd=self.root, env=env, model="claude-sonnet-5-6", **options
        )

    async def run_query(self, prompt="Go", **options):
        """Run `prompt` to its end, and return the result message."""
        try:
            await self.collect_messages(sdk.query(prompt=prompt, options=self.build_options(**options)))
        except sdk.ResultError:
            assert self.messages[-1].is_error
        return self.messages[-1]

    async def run_turn(self, client, prompt):
        await client.query(prompt)
        return await self.collect_messages(client.receive_response())

    async def collect_messages(self, messages):
        async for message in messages:
            self.messages.append(message)
        return self.messages[-1]

    def list_blocks(self, block_type):
        contents = [getattr(message, "content", None) for message in self.messages]
        return [block for each in contents if isinstance(each, list) for block in each if isinstance(block, block_type)]


async def run_scenario(name, directory, cli_path=None):
    """Run the scenario `name`, and return its message types."""
    run = ScenarioRun(directory, cli_path)
    with run.server:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await SCENARIOS[name][0](run)
    assert not run.server.violations
    return [describe_message(message) for message in run.messages]


TOOL_ROUND = "assistant:tooluse user:toolresult"
FINAL_REPLY = "assistant:text result:success"


@register_scenario(
    f"""init thinking_tokens thinking_tokens assistant:thinking assistant:text {TOOL_ROUND}
    assistant:tooluse permission_denied user:toolresult {FINAL_REPLY}"""
)
async def run_query_with_tools(run):
    path = str(run.root / "a.txt")
    run.replies.append(Reply("Reading.", [run.build_call("Read", file_path=path)], thinking="First the file."))
    run.add_write("b.txt")
    result = await run.run_query(system_prompt="You are a librarian.", disallowed_tools=["Bash"])
    call = run.list_blocks(sdk.ToolUseBlock)[0]
    assert (call.name, call.input) == ("Read", {"file_path": path})
    assert "hello" in run.list_blocks(sdk.ToolResultBlock)[0].content
    assert (result.result, result.num_turns, result.is_error) == ("Done.", 3, False)
    assert [denial["tool_name"] for denial in result.permission_denials] == ["Write"]
    assert not (run.root / "b.txt").exists()
    tools = run.messages[0].data["tools"]
    assert "Read" in tools and "Bash" not in tools
    assert "You are a librarian." in run.requests[0].system


@register_scenario(f"init {FINAL_REPLY} user status init {TOOL_ROUND} {FINAL_REPLY}")
async def run_turns_with_model_and_mode_changes(run):
    run.replies.append(Reply("One."))
    run.add_write("b.txt")
    async with sdk.ClaudeSDKClient(run.build_options()) as client:
        assert "commands" in await client.get_server_info()
        first = await run.run_turn(client, "First")
        await client.set_model("claude-opus-5-6")
        assert await client.set_permission_mode("acceptEdits") == {"mode": "acceptEdits"}
        second = await run.run_turn(client, "Second")
        assert (await client.get_context_usage())["totalTokens"] > 0
    assert (first.result, second.result, second.session_id) == ("One.", "Done.", first.session_id)
    assert second.total_cost_usd > first.total_cost_usd
    assert run.requests[-1].body["model"] == "claude-opus-5-6"
    assert "First" in run.requests[-1].user_text
    assert (run.root / "b.txt").exists()


@register_scenario(
    """init status message_start
    content_block_start thinking_tokens content_block_delta thinking_tokens content_block_delta assistant:thinking
    content_block_stop
    content_block_start content_block_delta assistant:text content_block_stop
    content_block_start content_block_delta assistant:tooluse content_block_stop message_delta message_stop
    user:toolresult status message_start
    content_block_start content_block_delta assistant:text content_block_stop message_delta message_stop
    result:success"""
)
async def run_partial_messages(run):
    tool_input = {"file_path": str(run.root / "a.txt")}
    run.replies.append(Reply("Reading.", [run.build_call("Read", **tool_input)], thinking="First the file."))
    await run.run_query(include_partial_messages=True)
    events = [each.event for each in run.messages if isinstance(each, sdk.StreamEvent)]
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    assert [delta["text"] for delta in deltas if "text" in delta] == ["Reading.", "Done."]
    assert json.loads("".join(delta.get("partial_json", "") for delta in deltas)) == tool_input
    assert all(event["usage"]["output_tokens"] > 0 for event in events if event["type"] == "message_delta")


@register_scenario(f"init {TOOL_ROUND} {TOOL_ROUND} {TOOL_ROUND} {TOOL_ROUND} {TOOL_ROUND} {FINAL_REPLY}")
async def run_can_use_tool(run):
    options = [{"label": label, "description": ""} for label in ("Red", "Blue")]
    run.add_write("b.txt", "original")
    run.add_write("c.txt")
    run.add_call("Bash", command="touch d.txt")
    run.add_call("Bash", command="touch e.txt")
    run.add_call(
        "AskUserQuestion", questions=[{"question": "Which?", "header": "C", "options": options, "multiSelect": False}]
    )
    requested_tools = []

    async def decide(name, tool_input, context):
        requested_tools.append(name)
        assert context.tool_use_id
        if name == "AskUserQuestion":
            return sdk.PermissionResultAllow(updated_input=tool_input | {"answers": {"Which?": "Blue"}})
        if name == "Bash":
            rules = [PermissionRuleValue("Bash", "touch *")]
            update = sdk.PermissionUpdate("addRules", rules=rules, behavior="allow", destination="session")
            return sdk.PermissionResultAllow(updated_permissions=[update])
        if tool_input["file_path"] == str(run.root / "b.txt"):
            return sdk.PermissionResultAllow(updated_input=tool_input | {"content": "revised"})
        return sdk.PermissionResultDeny(message="Not that file.")

    result = await run.run_query(can_use_tool=decide)
    assert requested_tools == ["Write", "Write", "Bash", "AskUserQuestion"]
    assert (run.root / "b.txt").read_text() == "revised"
    assert sorted(path.name for path in run.root.glob("*.txt")) == ["a.txt", "b.txt", "d.txt", "e.txt"]
    results = list(run.requests[-1].results.values())
    assert "Not that file." in results[1] and "Blue" in results[4]
    assert [denial["tool_input"]["file_path"] for denial in result.permission_denials] == [str(run.root / "c.txt")]


@register_scenario(f"init {TOOL_ROUND} user:text result:error_during_execution")
async def run_denial_with_interrupt(run):
    run.add_write("b.txt")

    async def deny(name, tool_input, context):
        return sdk.PermissionResultDeny(message="Stop.", interrupt=True)

    assert (await run.run_query(can_use_tool=deny)).terminal_reason == "aborted_tools"
    assert len(run.requests) == 1


@register_scenario(
    f"""init {TOOL_ROUND} assistant:tooluse informational user:toolresult {TOOL_ROUND}
    assistant:text user:text notification {FINAL_REPLY}"""
)
async def run_hooks(run):
    for name in ("denied.txt", "raises.txt", "allowed.txt"):
        run.add_write(name)
    calls = []

    async def guard_write(hook_input, tool_use_id, context):
        name = Path(hook_input["tool_input"]["file_path"]).name
        assert name != "raises.txt" and tool_use_id
        decision = {"permissionDecision": "deny" if name == "denied.txt" else "allow", "permissionDecisionReason": "R1"}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    async def record_event(hook_input, tool_use_id, context):
        calls.append(event := hook_input["hook_event_name"])
        if event == "UserPromptSubmit":
            return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": "The code is 42."}}
        return {"decision": "block", "reason": "Check again."} if calls.count("Stop") == 1 else {}

    hooks = {event: [sdk.HookMatcher(hooks=[record_event])] for event in ("UserPromptSubmit", "PostToolUse", "Stop")}
    await run.run_query(hooks=hooks | {"PreToolUse": [sdk.HookMatcher("Write", [guard_write], on_failure="block")]})
    assert calls == ["UserPromptSubmit", "PostToolUse", "Stop", "Stop"]
    assert sorted(path.name for path in run.root.glob("*.txt")) == ["a.txt", "allowed.txt"]
    assert "The code is 42." in json.dumps(run.requests[0].body)
    assert "Check again." in run.requests[-1].news


@register_scenario(f"init informational result:success init {TOOL_ROUND} result:success")
async def run_hooks_that_end_the_turn(run):
    async def block_prompt(hook_input, tool_use_id, context):
        return {"decision": "block", "reason": "Not today."}

    async def stop_turn(hook_input, tool_use_id, context):
        return {"continue_": False, "stopReason": "Enough."}

    result = await run.run_query(hooks={"UserPromptSubmit": [sdk.HookMatcher(hooks=[block_prompt])]})
    assert "Not today." in result.result and not run.requests
    run.add_call("Read", file_path=str(run.root / "a.txt"))
    result = await run.run_query(hooks={"PostToolUse": [sdk.HookMatcher(hooks=[stop_turn])]})
    assert (result.terminal_reason, len(run.requests)) == ("hook_stopped", 1)


@register_scenario(f"init {TOOL_ROUND} {TOOL_ROUND} {FINAL_REPLY}")
async def run_in_process_mcp_tools(run):
    @sdk.tool("divide", "Divide two numbers.", {"a": int, "b": int})
    async def divide(arguments):
        return {"content": [{"type": "text", "text": f"quotient {arguments['a'] // arguments['b']}"}]}

    run.add_call("mcp__calc__divide", a=42, b=6)
    run.add_call("mcp__calc__divide", a=1, b=0)
    servers = {"calc": sdk.create_sdk_mcp_server("calc", tools=[divide])}
    options = run.build_options(mcp_servers=servers, allowed_tools=["mcp__calc__divide"], tools=[])
    async with sdk.ClaudeSDKClient(options) as client:
        await run.run_turn(client, "Go")
        status = (await client.get_mcp_status())["mcpServers"][0]
    assert (status["name"], status["status"]) == ("calc", "connected")
    assert run.messages[0].data["tools"] == ["mcp__calc__divide"]
    assert "mcp__calc__divide" in run.requests[0].tools
    success, failure = run.list_blocks(sdk.ToolResultBlock)
    assert success.content == [{"type": "text", "text": "quotient 7"}]
    assert failure.is_error


@register_scenario(f"init {TOOL_ROUND} user:text result:error_during_execution init {FINAL_REPLY}")
async def run_interrupt(run):
    run.add_call("Bash", command="touch started; sleep 600")
    async with sdk.ClaudeSDKClient(run.build_options(allowed_tools=["Bash"])) as client:
        await client.query("Go")
        while not (run.root / "started").exists():
            await asyncio.sleep(0.02)
        await client.interrupt()
        assert (await run.collect_messages(client.receive_response())).terminal_reason == "aborted_tools"
        assert (await run.run_turn(client, "Again")).result == "Done."


@register_scenario(f"init user:text result:error_during_execution init {FINAL_REPLY}")
async def run_interrupt_before_the_reply(run):
    run.replies.append(Reply("Too late.", delay=TIMEOUT_SECONDS))
    async with sdk.ClaudeSDKClient(run.build_options()) as client:
        await client.query("Go")
        while not run.requests or run.replies:
            await asyncio.sleep(0.02)
        await client.interrupt()
        assert (await run.collect_messages(client.receive_response())).terminal_reason == "aborted_streaming"
        assert (await run.run_turn(client, "Again")).result == "Done."


@register_scenario("init assistant:text hook_started hook_response result:success")
async def run_image_with_a_command_hook(run):
    PIL.Image.new("RGB", (8, 8)).save(image_file := io.BytesIO(), "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(image_file.getvalue()).decode()}

    async def generate_messages():
        content = [{"type": "text", "text": "What is this?"}, {"type": "image", "source": source}]
        yield {"type": "user", "message": {"role": "user", "content": content}}

    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch stopped"}]}]}}
    await run.run_query(generate_messages(), settings=json.dumps(settings), include_hook_events=True)
    assert run.requests[0].image_count == 1 and (run.root / "stopped").exists()


@register_scenario(f"init {FINAL_REPLY} " * 4)
async def run_resume_and_fork(run):
    session_id, fork_id = str(uuid.uuid4()), str(uuid.uuid4())
    assert (await run.run_query("alpha", session_id=session_id)).session_id == session_id
    first_reply_id = run.messages[1].uuid
    assert (await run.run_query("beta", resume=session_id)).session_id == session_id
    fork_options = {"fork_session": True, "session_id": fork_id, "resume_session_at": first_reply_id}
    assert (await run.run_query("gamma", resume=session_id, **fork_options)).session_id == fork_id
    await run.run_query("delta", resume=session_id)
    words = ("alpha", "beta", "gamma", "delta")
    histories = [[word for word in words if word in request.user_text] for request in run.requests[1:]]
    assert histories == [["alpha", "beta"], ["alpha", "gamma"], ["alpha", "beta", "delta"]]


@register_scenario(f"init assistant:text user:text {TOOL_ROUND} {TOOL_ROUND} result:success")
async def run_structured_output(run):
    run.replies.append(Reply("It is seven."))
    run.add_call("StructuredOutput", count="seven")
    run.add_call("StructuredOutput", count=7)
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    result = await run.run_query(output_format={"type": "json_schema", "schema": schema})
    assert (result.structured_output, result.result, result.num_turns) == ({"count": 7}, '{"count":7}', 4)


@register_scenario(
    f"""init assistant:tooluse task_started user:text task_progress {TOOL_ROUND} task_updated task_notification
    user:toolresult {FINAL_REPLY}"""
)
async def run_subagent(run):
    run.add_call("Agent", description="Find", prompt="Find it", subagent_type="finder", run_in_background=False)
    run.add_call("Read", file_path=str(run.root / "a.txt"))
    run.replies.append(Reply("Found."))
    await run.run_query(agents={"finder": sdk.AgentDefinition("Finds things.", "You only find.", tools=["Read"])})
    parent_call = run.list_blocks(sdk.ToolUseBlock)[0]
    assert (parent_call.name, parent_call.input["subagent_type"]) == ("Agent", "finder")
    assert run.messages[5].parent_tool_use_id == parent_call.id
    assert "You only find." in run.requests[1].system
    assert len(run.requests[1].tools) == 1


@register_scenario(f"init {TOOL_ROUND} result:error_max_turns init assistant:text result:success")
async def run_limit_and_api_error(run):
    run.add_call("Read", file_path=str(run.root / "a.txt"))
    assert (await run.run_query(max_turns=1)).num_turns == 2
    run.replies.append(Failure(400, "scripted refusal", "invalid_request_error"))
    result = await run.run_query()
    assert result.is_error and "scripted refusal" in result.result


@register_scenario(f"init user {TOOL_ROUND} {FINAL_REPLY}")
async def run_rewind_files(run):
    run.add_write("b.txt")
    extra_args = {"replay-user-messages": None}
    options = run.build_options(permission_mode="acceptEdits", enable_file_checkpointing=True, extra_args=extra_args)
    async with sdk.ClaudeSDKClient(options) as client:
        await run.run_turn(client, "Go")
        assert (run.root / "b.txt").exists()
        await client.rewind_files(run.messages[1].uuid)
    assert not (run.root / "b.txt").exists()


@register_scenario(f"init assistant:tooluse status user:toolresult {FINAL_REPLY}")
async def run_plan_approval(run):
    run.add_call("ExitPlanMode")
    requested_tools = []

    async def allow(name, tool_input, context):
        requested_tools.append(name)
        return sdk.PermissionResultAllow()

    await run.run_query(permission_mode="plan", can_use_tool=allow)
    assert requested_tools == ["ExitPlanMode"]
    assert run.messages[2].data["permissionMode"] == "default"


if __name__ == "__main__":
    base_directory = Path(sys.argv[1])
    for scenario_name in sys.argv[2:] or SCENARIOS:
        print(json.dumps(asyncio.run(run_scenario(scenario_name, base_directory / scenario_name))), flush=True)
