"""Helpers that run tool calls through the real engine, one at a time."""

import functools
import subprocess
from pathlib import Path

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.events import RequestOpened
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from tests.support.project import call_tool
from tests.support.requirements import require_dependency


@functools.cache
def is_bubblewrap_available():
    try:
        argv = ["bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-all", "true"]
        return subprocess.run(argv, capture_output=True).returncode == 0
    except OSError:
        return False


def require_sandbox():
    require_dependency(is_bubblewrap_available(), "a working bubblewrap")


def load_common_commands():
    """Return the (label, command) pairs in commands.txt."""
    lines = Path(__file__).with_name("commands.txt").read_text().splitlines()
    return [tuple(line.replace("⏎", "\n").split("\t")) for line in lines if not line.startswith("#")]


async def run_tool(project, driver, tool, **args):
    """Run `tool` with `args`, and return the result that the model receives."""
    project.set_replies(call_tool(tool, **args))
    driver.engine.send("Go")
    await driver.session.lead.wait_until_idle()  # `settled` would wait for a server that the call started
    return project.results[-1]


async def run_bash(project, driver, command, **args):
    return await run_tool(project, driver, "bash", command=command, **args)


async def start_call_until_prompt(project, driver, tool, **args):
    """Start a tool call that requires approval, and return its `RequestOpened` event."""
    project.set_replies(call_tool(tool, **args))
    driver.engine.send("Go")
    return await driver.wait_for_event(RequestOpened)


async def run_tool_with_answer(project, driver, answer, tool, **args):
    """Reply to the call's approval request with `answer`. Return the request and the tool result."""
    opened = await start_call_until_prompt(project, driver, tool, **args)
    driver.engine.answer(opened.id, answer)
    await driver.wait_until_idle()
    return opened.request, project.results[-1]


async def decide_command(driver, command, unsandboxed=False):
    """Return the permission decision for `command` without running it."""
    lead = driver.session.lead
    return await lead.session.part(PermissionPolicy).decide_access(
        lead, RunAccess(command, lead.working_directory, unsandboxed)
    )
