import json
import sys
from pathlib import Path

from harness_tui.core.events import EntryAppended
from harness_tui.core.mcp.manager import McpServerManager
from harness_tui.core.models.messages import ToolResult
from tests.support.model_server import Call, Reply
from tests.support.project import call_tool


def build_stdio_entry(*behaviors, **entry):
    """Return a server configuration entry that runs `plain_server.py` with `behaviors`."""
    return {
        "command": sys.executable,
        "args": ["-IS", str(Path(__file__).with_name("plain_server.py")), *behaviors],
    } | entry


def build_connect_call(name="s", **arguments):
    return call_tool("connect_mcp", name=name, **arguments)


def build_mcp_call(tool, /, **arguments):
    return call_tool(f"mcp__s__{tool}", **arguments)


def merge_tool_calls(*replies):
    return Reply(calls=[Call(each.name, each.args) for reply in replies for each in reply.calls])


def write_mcp_json(project, **servers):
    return project.write_file(".mcp.json", json.dumps({"mcpServers": servers}))


async def run_with_server(project, entry, *replies, **flags):
    """Run a turn that connects to `entry` as server `s` and then sends `replies`. Return the driver."""
    project.write_settings(mcp_servers={"s": entry})
    project.set_replies(build_connect_call(), *replies)
    driver = await project.open_engine(**flags)
    assert (await driver.run_turn()).outcome == "done"
    return driver


def list_tool_results(driver):
    return [event.entry for event in driver.get_events(EntryAppended) if isinstance(event.entry, ToolResult)]


def get_server(driver, name="s"):
    return driver.session.part(McpServerManager).get(name)
