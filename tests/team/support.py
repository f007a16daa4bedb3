"""Per-agent model scripts, and helpers that read the task board."""

import asyncio
import os
import re
import threading

from harness_tui.core.events import EntryAppended
from harness_tui.core.models.messages import ToolResult, UserMessage
from harness_tui.core.team.events import RosterChanged, TasksChanged
from harness_tui.core.team.live_board import LiveTaskBoard
from tests.support.model_server import Reply
from tests.support.project import call_tool, script_replies


def get_agent_name(request):
    return request.headers["x-harness-agent"]


def set_agent_scripts(project, default_script=None, **scripts):
    """Set a script for each agent name: a function, or a list of replies for `script_replies`."""
    scripts = {name: script if callable(script) else script_replies(*script) for name, script in scripts.items()}
    project.script = lambda request: scripts.get(get_agent_name(request), default_script or script_replies())(request)


def combine_calls(*replies):
    """Return one reply with the tool calls of all `replies`."""
    return Reply(calls=[each for reply in replies for each in reply.calls])


def create_task_call(subject, **args):
    return call_tool("create_task", subject=subject, **args)


def spawn_teammate_call(name, **args):
    return call_tool("spawn_teammate", **{"name": name, "role": "builder", "prompt": "Work.", **args})


def spawn_and_wake_calls(name, **args):
    """Return a reply that spawns a teammate without a task, and starts it with a message."""
    return combine_calls(spawn_teammate_call(name, **args), call_tool("send_message", to=name, content="Start."))


def complete_task_call(number):
    return call_tool("complete_task", task_id=f"task_{number}")


def write_file_call(path, content="x\n"):
    return call_tool("write_file", path=path, content=content)


def run_worker_script(request):
    """Complete any assigned task by writing a file named after its id."""
    if match := re.search(r"Your task is (task_\d+)", request.news):
        return combine_calls(write_file_call(f"{match[1]}.txt"), call_tool("complete_task", task_id=match[1]))
    return Reply("Finished.")


class BlockedReply:
    """A reply that the server blocks on until the test calls `release`."""

    def __init__(self, reply="Done."):
        self.reply, self.request_received, self._released = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.request_received.set()
        self._released.wait(60)
        return self.reply

    async def wait_for_request(self):
        assert await asyncio.to_thread(self.request_received.wait, 60)

    def release(self):
        self._released.set()


def find_files(root, name):
    """Return the paths of the files called `name`. `Path.rglob` would fail if a worktree is removed meanwhile."""
    return [f"{directory}/{name}" for directory, _, names in os.walk(root) if name in names]


def list_agent_requests(project, name):
    return [request for request in project.requests if get_agent_name(request) == name]


def list_tool_results(driver, name="lead"):
    return [entry for _, entry in driver.engine.read_history(name) if isinstance(entry, ToolResult)]


def list_received_mail(driver, name="lead"):
    """Return the (sender, text) of each teammate message in the conversation of agent `name`."""
    entries = (entry for _, entry in driver.engine.read_history(name))
    return [(e.sender, e.text) for e in entries if isinstance(e, UserMessage) and e.origin == "mail"]


def list_task_states(driver):
    return [(task.status, task.owner) for task in driver.session.part(LiveTaskBoard).list_tasks()]


def get_teammate_statuses(driver):
    return {status.name: status for status in driver.get_events(RosterChanged)[-1].team}


async def wait_for_task_status(driver, number, status):
    await driver.wait_for_event(TasksChanged, lambda e: any((t.number, t.status) == (number, status) for t in e.tasks))


async def wait_for_teammate_status(driver, name, **expected):
    def is_match(status):
        return status.name == name and all(getattr(status, key) == value for key, value in expected.items())

    await driver.wait_for_event(RosterChanged, lambda event: any(map(is_match, event.team)))


async def wait_for_tool_result(driver, name, tool):
    def is_match(event):
        return event.agent == name and isinstance(event.entry, ToolResult) and event.entry.name == tool

    return (await driver.wait_for_event(EntryAppended, is_match)).entry_id
