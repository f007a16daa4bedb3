"""Runs teammates' tasks on a scratch cluster."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from harness_tui.core.cluster.events import AgentHostChanged
from harness_tui.core.events import ToolOutput
from tests.support.project import call_tool
from tests.team.support import create_task_call, set_agent_scripts, spawn_teammate_call


def bash_call(command, **arguments):
    return call_tool("bash", command=command, **arguments)


def script_tasks(project, check="", **scripts):
    """Make the lead create one task for each teammate in `scripts`, in order, and spawn it."""
    options = {"check": check} if check else {}
    lead = [create_task_call(f"Work of {name}", **options) for name in scripts]
    lead += [spawn_teammate_call(name, task_id=f"task_{number}") for number, name in enumerate(scripts, 1)]
    set_agent_scripts(project, lead=lead, **scripts)


async def open_cluster_engine(project, machines, files=(), settings=(), **options):
    """Commit `files`, and return the driver of an engine that uses the cluster `machines`."""
    for name, text in {"a.txt": "old\n", **dict(files)}.items():
        project.write_file(name, text)
    project.commit_all()
    project.write_settings(**dict(settings))
    machines.configure_project(project)
    return await project.open_engine(**{"mode": "auto", "interactive": False, **options})


def list_worker_names(driver, agent_name):
    """Return each worker that the agent has been assigned to, in order."""
    events = driver.get_events(AgentHostChanged)
    return [event.worker_name for event in events if event.agent == agent_name and event.worker_name]


async def wait_for_output(driver, text, timeout=60):
    await driver.wait_for_event(ToolOutput, lambda event: text in event.text, timeout)


def find_files_with(directory, text):
    """Return the files under `directory` that contain `text` in plain form. A worker may delete files meanwhile."""
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(directory) for name in names):
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink() and text.encode() in path.read_bytes():
                found.append(path)
    return found


async def dump_objects(machine):
    """Return the content of every git object that `machine` has received."""
    script = "for each in .local/share/harness-tui/*/projects/*/tree/*/.git; do "
    script += "git --git-dir=$each cat-file --batch-all-objects --batch; done"
    return (await asyncio.to_thread(machine.run, "bash", "-c", f"cd; {script}", errors="replace", check=False)).stdout
