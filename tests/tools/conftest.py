import asyncio
import os

import psutil
import pytest

from harness_tui.core.events import EntryAppended
from harness_tui.core.models.messages import ToolResult
from tests.support.project import call_tool


class ToolCaller:
    """Runs one tool call at a time through the scripted model."""

    def __init__(self, project, driver):
        self.project, self.driver = project, driver

    def start_call(self, tool, /, **args):
        self.project.set_replies(call_tool(tool, **args))
        self.driver.engine.send("Go")

    async def wait_for_result(self):
        event = await self.driver.wait_for_event(EntryAppended, lambda event: isinstance(event.entry, ToolResult))
        await self.driver.session.lead.wait_until_idle()
        return event.entry

    async def __call__(self, tool, /, **args):
        self.start_call(tool, **args)
        return await self.wait_for_result()


@pytest.fixture
async def tool_caller(project):
    return ToolCaller(project, await project.open_engine())


def list_project_processes(project):
    """Return the live processes whose working directory is the project root, except a checkpoint's git."""
    return [
        process
        for process in psutil.process_iter(["cwd", "status", "name"])
        if process.info["cwd"] == str(project.root)
        and process.info["name"] != "git"
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


async def unblock_command(project):
    """Unblock `blocking_command` by writing to the `gate` FIFO."""
    writer = await asyncio.create_subprocess_exec("sh", "-c", 'echo > "$0"', project.root / "gate")
    try:
        await asyncio.wait_for(writer.wait(), 60)
    finally:
        if writer.returncode is None:
            writer.kill()


@pytest.fixture
def blocking_command(project):
    """Return a command that blocks until `unblock_command` is called."""
    os.mkfifo(project.root / "gate")
    return "read _ < gate"
