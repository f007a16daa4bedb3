"""Benchmark checkpoints, worktrees and merges in repositories of 5,000 and 50,000 files, multiplied by `--scale`.

Each result is the elapsed time, followed by the longest stall of the engine's event loop during it.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.support.model_server import ModelServer
from tests.support.project import Project

FILES_PER_DIRECTORY = 25


def get_module_path(index):
    directory = index // FILES_PER_DIRECTORY
    return f"src/area{directory // FILES_PER_DIRECTORY}/package{directory}/module{index}.py"


def import_commit(project, file_count):
    """Import a commit of `file_count` modules directly into a pack file, since `git add` is too slow."""
    sources = {
        get_module_path(index): f"def function_{index}():\n    return {index}\n" * 30 for index in range(file_count)
    }
    stream = ["commit refs/heads/main\ncommitter test <test@example.invalid> 0 +0000\ndata 0\n"]
    for path, text in (sources | {".gitattributes": "* text=auto\n"}).items():
        stream.append(f"M 644 inline {path}\ndata {len(text)}\n{text}")
    project.run_git("init", "-qb", "main")
    command = ["git", "fast-import", "--quiet", "--depth=0"]
    subprocess.run(command, cwd=project.root, env=project.env, input="".join(stream), text=True, check=True)


def populate_project(project, file_count):
    import_commit(project, file_count)
    project.run_git("reset", "-q", "--hard")
    time.sleep(1.1)  # git rereads a file whose mtime is not older than the index
    project.run_git("status")


async def run_benchmark(project):
    times, lags = {}, [0.0]

    async def record_loop_lag():
        while True:
            started = time.thread_time()
            await asyncio.sleep(0.01)
            lags.append(time.thread_time() - started)

    @contextmanager
    def record_duration(label):
        started, lags[:] = time.perf_counter(), [0.0]
        yield
        times[label] = f"{(time.perf_counter() - started) * 1000:,.0f} ({max(lags) * 1000:,.0f})"

    lag_task = asyncio.create_task(record_loop_lag())
    driver = await project.open_engine(interactive=False)
    session, lead = driver.session, driver.session.lead
    worktrees, merge_queue, rewinder = session.part(WorktreeManager), session.part(MergeQueue), session.part(Rewinder)
    for index, label in enumerate(("first checkpoint", "later checkpoint")):
        await driver.run_turn()
        with record_duration(label):
            for step in session.callbacks.before_change:
                await step(lead)
        project.write_file(get_module_path(index), "changed = True\n")
        await driver.run_turn()
        await session.part(CheckpointRecorder).record_pending_changes()
    with record_duration("/diff"):
        assert (await rewinder.format_session_diff()).count("+changed = True") == 2
    with record_duration("rewind, with its preview"):
        assert await rewinder.apply_plan(await rewinder.plan_rewind((await rewinder.list_points())[-1].entry_id))
    for index, label in enumerate(("first worktree", "worktree after a landing")):
        with record_duration(label):
            worktree = await worktrees.open(lead, f"task_{index}")
        await asyncio.sleep(1.1)
        (worktree.path / get_module_path(100 + index)).write_text("landed = True\n")
        project.write_file(get_module_path(200 + index), "edited_meanwhile = True\n")
        with record_duration(f"{'later' if index else 'first'} landing (merge, check, write)"):
            assert len((await merge_queue.merge_task(lead, f"task_{index}", "true")).files) == 1
    with record_duration("undoing a task"):
        assert len(await merge_queue.undo_merge("task_0")) == 1
    with record_duration("closing"):
        await driver.close()
    lag_task.cancel()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1)
    sizes, columns = [file_count * parser.parse_args().scale for file_count in (5_000, 50_000)], []
    for file_count in sizes:
        with (
            tempfile.TemporaryDirectory() as directory,
            ModelServer(lambda request: project.handle_request(request)) as server,  # noqa: B023
        ):
            project = Project(Path(directory).resolve(), server)
            populate_project(project, file_count)
            columns.append(asyncio.run(run_benchmark(project)))
    print(f"{'ms, by files':40}" + "".join(f"{file_count:>16,}" for file_count in sizes))
    for label in columns[0]:
        print(f"{label:40}" + "".join(f"{column[label]:>16}" for column in columns))


if __name__ == "__main__":
    main()
