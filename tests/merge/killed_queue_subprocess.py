"""Merges a batch with a broken, a conflicting and a regenerated task, and is killed at the point in its argument."""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

from harness_tui.core.agent.role import Role
from harness_tui.core.engine import Engine
from harness_tui.core.host.local.git.staged_write import StagedWrite
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.merge.queue_store import QueueStore
from harness_tui.core.merge.scheduling import estimates
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.worktrees.manager import WorktreeManager

FILES_BY_TASK = {
    "task_1": {"task_1": "good\n", "a.txt": "first\n", "deps.lock": "task_1\n"},
    "task_2": {"task_2": "good\n"},
    "task_3": {"task_3": "broken\n"},
    "task_4": {"task_4": "good\n", "a.txt": "second\n"},
    "task_5": {"task_5": "good\n", "deps.lock": "task_5\n"},
}


def install_kill_hooks(point, records):
    """`point` is a state, a wait reason or a run's purpose of any stored entry, or `file N` of a write."""
    install_file, file_numbers = StagedWrite._install_file, itertools.count(1)

    def install_then_kill(self, path):
        install_file(self, path)
        if self._root == Path.cwd() and point == f"file {next(file_numbers)}":
            os.kill(os.getpid(), signal.SIGKILL)

    def poll_records():
        for record in records.list_entries():
            if point in (record.state, record.details.wait_reason, *(each.purpose for each in record.details.checks)):
                os.kill(os.getpid(), signal.SIGKILL)
        asyncio.get_running_loop().call_later(0.001, poll_records)

    StagedWrite._install_file = install_then_kill
    poll_records()


async def main(point):
    estimates.MAX_GATHER_SECONDS = 60  # all tasks enter the first batch, also on a loaded machine
    engine = Engine(Config.load(Path.cwd(), os.environ, Flags(permission_mode="bypass", interactive=False)), id)
    session = await engine.open()
    agents = {task: session.add_agent(f"owner-{task}", Role("subagent")) for task in FILES_BY_TASK}
    for task, files in FILES_BY_TASK.items():
        directory = (await session.part(WorktreeManager).open(agents[task], task)).path
        for name, text in files.items():
            (directory / name).write_text(text)
    install_kill_hooks(point, QueueStore(session.store))
    merges = (session.part(MergeQueue).merge_task(agent, task) for task, agent in agents.items())
    await asyncio.gather(*merges, return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
