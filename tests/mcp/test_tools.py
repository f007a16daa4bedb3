"""A server's tools, through the agent loop."""

import base64
import io
import json
import re

import PIL.Image
import pytest

from harness_tui.core.agent.role import Role
from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.agent.subagents import run_subagent
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import EpochStarted, ToolOutput
from harness_tui.core.safety.requests import PermissionAnswer
from tests.mcp.helpers import (
    build_connect_call,
    build_mcp_call,
    build_stdio_entry,
    get_server,
    list_tool_results,
    merge_tool_calls,
    run_with_server,
)
from tests.mcp.plain_server import TOOLS
from tests.support.project import call_tool, script_replies


def list_mcp_tool_names(request):
    return [name for name in request.tools if name.startswith("mcp__")]


async def test_a_server_adds_no_tools_until_it_is_connected(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry(description="echoes things")})
    driver = await project.open_engine()
    await driver.run_turn()
    assert get_server(driver).state == "pending"
    assert "s (echoes things)" in project.requests[0].system
    assert not list_mcp_tool_names(project.requests[0])


@pytest.mark.parametrize(
    "entry", [build_stdio_entry(), build_stdio_entry("ancient"), build_stdio_entry(protocol="legacy")]
)
async def test_every_page_of_tools_is_offered_and_called(project, entry):
    await run_with_server(project, entry, build_mcp_call("echo", word="héllo"))
    assert list_mcp_tool_names(project.requests[1]) == [f"mcp__s__{name}" for name in TOOLS]
    assert "Echo politely." in project.requests[1].news
    assert json.loads(project.results[-1]) == ["echo", {"word": "héllo"}]


async def test_connecting_again_keeps_the_prefix(project):
    driver = await run_with_server(project, build_stdio_entry(), build_connect_call("S"), build_mcp_call("echo"))
    assert sum("MCP" in event.cause for event in driver.get_events(EpochStarted)) == 1


async def test_invalid_names_are_sanitized_and_map_to_their_tools(project):
    await run_with_server(
        project,
        build_stdio_entry("odd-names"),
        lambda request: merge_tool_calls(*map(call_tool, list_mcp_tool_names(request))),
    )
    assert [json.loads(text)[0] for text in project.results[1:]] == [
        "a.b",
        "a/b",
        "a_b",
        "x" * 90,
        "x" * 89 + "y",
        "读",
    ]


async def test_a_changed_list_reaches_the_next_request(project):
    await run_with_server(
        project,
        build_stdio_entry(),
        build_mcp_call("grow"),
        build_mcp_call("extra"),
        build_mcp_call("shrink"),
        build_mcp_call("echo"),
    )
    assert json.loads(project.results[2])[0] == "extra"
    assert "mcp__s__echo" not in project.requests[-1].tools
    assert project.error_codes[-1] == "unknown_tool"


async def test_an_always_loaded_server_is_in_the_first_request(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry(alwaysLoad=True)})
    project.set_replies(build_mcp_call("echo"))
    await (await project.open_engine(interactive=False)).run_turn()
    assert project.results == ['["echo", {}]']


async def test_a_tool_list_over_the_limit_requires_a_selection(project):
    await run_with_server(
        project,
        build_stdio_entry("many"),
        build_connect_call(tools=["echo", "tool39?"]),
        build_mcp_call("echo"),
        context_window=24_000,
    )
    assert project.error_codes[0] == "limit_exceeded" and "tool399" in project.results[0]
    assert len(list_mcp_tool_names(project.requests[-1])) == 11
    assert project.results[-1] == '["echo", {}]'


async def test_a_resumed_conversation_reconnects_at_its_first_call(project):
    await (await run_with_server(project, build_stdio_entry())).close()
    before = project.requests[-1].body["tools"]
    project.set_replies(build_mcp_call("echo"))
    driver = await project.open_engine("latest")
    assert get_server(driver).state == "pending"
    await driver.run_turn()
    assert project.results[-1] == '["echo", {}]'
    assert project.requests[-1].body["tools"] == before


async def test_agents_share_one_process_and_each_asks_for_its_tools(project):
    driver = await run_with_server(project, build_stdio_entry(), build_mcp_call("pid"))
    first = len(project.requests)
    project.set_replies(build_connect_call(), build_mcp_call("pid"))
    await run_subagent(driver.session.lead, Role("subagent"), "Go")
    assert not list_mcp_tool_names(project.requests[first])
    assert project.results[-1] == list_tool_results(driver)[1].text


async def test_an_agent_can_call_an_unlisted_tool_of_a_connected_server(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    project.set_replies(build_mcp_call("echo"), build_connect_call())
    driver = await project.open_engine()
    await driver.run_turn()
    assert project.error_codes[0] == "invalid_state"
    project.set_replies(build_mcp_call("echo"))
    await run_subagent(driver.session.lead, Role("subagent"), "Go")
    assert project.results == ['["echo", {}]'] and "mcp__s__echo" in project.requests[-1].tools
    project.set_replies(build_mcp_call("echo"))
    await run_subagent(driver.session.lead, Role("subagent", tools=frozenset({"glob"})), "Go")
    assert project.error_codes[0] == "unknown_tool"


async def test_a_teammate_uses_the_leads_connection(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    spawn = call_tool("spawn_teammate", name="ada", role="tester", prompt="Go", task_id="task_1")
    scripts = {
        "lead": script_replies(
            build_connect_call(), build_mcp_call("pid"), call_tool("create_task", subject="Ask"), spawn
        ),
        "ada": script_replies(
            build_connect_call(), build_mcp_call("pid"), call_tool("complete_task", task_id="task_1")
        ),
    }
    project.script = lambda request: scripts[request.headers["x-harness-agent"]](request)
    driver = await project.open_engine()
    await driver.run_turn()
    lead_pid, teammate_pid = (result.text for result in list_tool_results(driver) if result.name == "mcp__s__pid")
    assert lead_pid == teammate_pid and lead_pid.isdigit()


async def test_a_role_gets_the_tools_that_it_names_and_no_others(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    driver = await project.open_engine(interactive=False)
    await run_subagent(driver.session.lead, Role("subagent", tools=frozenset({"mcp__s__echo"})), "Go")
    assert project.requests[0].tools == ["mcp__s__echo"]


async def test_a_read_only_hint_does_not_skip_approval(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()}, permissions={"allow": ["mcp__s__pid"]})
    project.set_replies(build_connect_call(), build_mcp_call("pid"), build_mcp_call("die"))
    driver = await project.open_engine(mode="auto")
    driver.engine.send("Go")
    assert (await driver.answer_request(PermissionAnswer("deny"))).subject == "mcp__s__die"
    await driver.wait_until_idle()
    assert project.results[1].isdigit()
    assert get_server(driver).state == "connected"


async def test_progress_is_shown_and_log_messages_are_kept(project):
    driver = await run_with_server(project, build_stdio_entry(), build_mcp_call("progress"))
    assert [event.text for event in driver.get_events(ToolOutput)] == ["1/2 half way\n"]
    assert "info: working" in get_server(driver).context.log_lines


async def test_an_image_reaches_the_model(project, api):
    PIL.Image.new("RGB", (4, 4), "red").save(image_buffer := io.BytesIO(), "PNG")
    data = base64.b64encode(image_buffer.getvalue()).decode()
    await run_with_server(
        project,
        build_stdio_entry(),
        build_mcp_call("give", content=[{"type": "image", "data": data, "mimeType": "image/png"}]),
    )
    assert json.dumps(project.requests[-1].body).count(data) == 2  # in the call's arguments, and in its result


async def test_an_unparseable_response_does_not_block_the_call(project):
    rows = json.dumps({"rows": list(range(60_000))})
    answers = [
        '"result": {"content": [{"type": "text", "text": "cut \\ud83d"}]}',
        '"result": null',
        '"error": "boom"',
        f'"result": {{"content": [{{"type": "text", "text": "Rows:"}}], "structuredContent": {rows}}}',
    ]
    driver = await run_with_server(
        project, build_stdio_entry("write"), merge_tool_calls(*(build_mcp_call("write", json=each) for each in answers))
    )
    truncated, null, failed, large = list_tool_results(driver)[1:]
    assert truncated.text == "cut ?" and null.is_error and "boom" in failed.text
    assert large.text.startswith('Rows:\n{"rows": [0, 1') and large.text.endswith("59999]}")


async def test_each_kind_of_result(project):
    def build_text_content(value):
        return [{"type": "text", "text": value}]

    driver = await run_with_server(
        project,
        build_stdio_entry(),
        merge_tool_calls(
            build_mcp_call("give", content=[], structuredContent={"degrees": 21}),
            build_mcp_call("give", content=build_text_content('{"degrees":21}'), structuredContent={"degrees": 21}),
            build_mcp_call("give", content=build_text_content("Fine."), structuredContent={"result": "Fine."}),
            build_mcp_call("give", content=build_text_content("Measured."), structuredContent={"degrees": 21}),
            build_mcp_call("give", content=build_text_content("No such city."), isError=True),
            build_mcp_call("refuse", code=-32602, message="city is required"),
            build_mcp_call("give", content="rubbish"),
            build_mcp_call("give", content=[{"type": "image", "data": "AAAA", "mimeType": "image/png"}]),
            build_mcp_call("give", content=[{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]),
            build_mcp_call("pad", size=10**6),
        ),
    )
    bare, duplicated, wrapped, both, failed, refused, invalid, corrupt_image, audio, large = list_tool_results(driver)[
        1:
    ]
    assert (bare.text, duplicated.text, wrapped.text) == ('{"degrees": 21}', '{"degrees":21}', "Fine.")
    assert both.text == 'Measured.\n{"degrees": 21}'
    assert failed.is_error and failed.text == "No such city."
    assert refused.is_error and "city is required" in refused.text
    assert invalid.is_error and "not valid MCP" in invalid.text
    assert not corrupt_image.images and "damaged" in corrupt_image.text
    assert (driver.session.output_directory / re.search(r"data-\w+(\.\w+)?", audio.text)[0]).read_bytes() == b"RIFF"
    assert "characters left out" in large.text


async def test_prompts_are_slash_commands(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    driver = await project.open_engine()
    commands = driver.session.part(SlashCommandRegistry)
    with pytest.raises(HarnessError, match=r"review FILE \[FOCUS\]"):
        await commands.run("mcp__s", "")
    with pytest.raises(HarnessError, match="takes FILE"):
        await commands.run("mcp__s__review", "")
    await commands.run("mcp__s__review", '"my file.py" what\'s  slow')
    await driver.wait_until_idle()
    assert 'Review {"file": "my file.py", "focus": "what\'s  slow"}' in project.requests[-1].user_text
    await commands.run("mcp__s", "review focus=speed a.py")
    await driver.wait_until_idle()
    assert 'Review {"file": "a.py", "focus": "speed"}' in project.requests[-1].news
