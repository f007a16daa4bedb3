"""Runs one task from creation to undo, and is killed at the step in its arguments: `git N` or `file N`."""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

from harness_tui.core.engine import Engine
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.staged_write import StagedWrite
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.worktrees.manager import WorktreeManager

TASK_FILES = {"a.txt": "task\n", "dir/new.txt": "task\n", "z.txt": "task\n"}


def write_task_files(directory):
    (directory / "dir").mkdir(exist_ok=True)
    (directory / "b.txt").unlink(missing_ok=True)
    for name, text in TASK_FILES.items():
        (directory / name).write_text(text)


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def install_kill_hook(kind, step_number):
    steps, run, put = itertools.count(1), Git.run, StagedWrite._install_file

    async def run_then_kill(self, *args, **options):
        if next(steps) == step_number:
            asyncio.get_running_loop().call_later(0.001, kill_self)
        return await run(self, *args, **options)

    def put_then_kill(self, path):
        put(self, path)
        if self._root == Path.cwd() and next(steps) == step_number:
            kill_self()

    if kind == "git":
        Git.run = run_then_kill
    else:
        StagedWrite._install_file = put_then_kill


async def main(undo):
    engine = Engine(Config.load(Path.cwd(), os.environ, Flags(permission_mode="bypass", interactive=False)), id)
    session = await engine.open()
    worktrees = session.part(WorktreeManager)
    directory = (await worktrees.open(session.lead, "task_1")).path
    (await worktrees.find_checkout("task_1")).begin_change()  # as a tool call does
    write_task_files(directory)
    Path("draft.txt").write_text("user\n")
    await session.part(MergeQueue).merge_task(session.lead, "task_1", "echo run >> ~/checks")
    if undo:
        await session.part(MergeQueue).undo_merge("task_1")
    await engine.close()


if __name__ == "__main__":
    install_kill_hook(sys.argv[1], int(sys.argv[2]))
    asyncio.run(main("undo" in sys.argv))
