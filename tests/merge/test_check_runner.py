"""The runner checks any tree, concurrently and cancellably, without the author's agent."""

import asyncio
import os
import socket
import sys
import venv
from contextlib import suppress

import psutil
import pytest

from harness_tui.core.merge.checks.output_buffer import MAX_BUFFERED_CHARS, CheckOutputBuffer
from harness_tui.core.merge.checks.runner import CheckCandidate
from tests.support.requirements import require_program


async def create_candidate(merge_fixture, task, files):
    await merge_fixture.open_worktree(task, files)
    checkout = await merge_fixture.worktrees.find_checkout(task)
    return CheckCandidate(await checkout.snapshot_tree(), checkout.record.base, (task, "task_without_worktree"))


@pytest.mark.slow
async def test_one_command_runs_concurrently_on_different_trees(project, open_merge_fixture):
    require_program("bwrap")
    project.write_file("app.py", "VALUE = 1\n")
    project.commit_all()
    venv.create(project.root / ".venv", symlinks=True)
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    runner = merge_fixture.merge_queue.check_runner
    candidates = [
        await create_candidate(merge_fixture, task, {"app.py": source})
        for task, source in (("task_1", "VALUE = (\n"), ("task_2", "VALUE = 2\n"))
    ]
    check = await runner.authorize(None, "python -c 'import app, sys; print(app.VALUE, sys.prefix)'")
    broken, fixed = await asyncio.gather(*(runner.run_on_tree(check, candidate) for candidate in candidates))
    assert "SyntaxError" in broken.output
    assert (fixed.has_passed, fixed.output.split()) == (True, ["2", f"{project.root}/.venv"])


@pytest.mark.parametrize(("mode", "run_count"), [("bypass", 2), pytest.param("auto", 33, marks=pytest.mark.slow)])
async def test_runs_overlap_stream_output_and_end_when_cancelled(project, open_merge_fixture, mode, run_count):
    require_program("bwrap")
    project.write_file("a.txt", "")
    project.commit_all()
    merge_fixture = await open_merge_fixture(mode=mode, interactive=False)
    runner, chunks = merge_fixture.merge_queue.check_runner, asyncio.Queue()
    candidate = await create_candidate(merge_fixture, "task_1", {"a.txt": "started\n"})
    duration = f"765.{os.getpid()}"  # unique among concurrent test processes
    check = await runner.authorize(None, f"(setsid sleep {duration} &); cat a.txt; sleep {duration}", "task_1")
    runs = [asyncio.create_task(runner.run_on_tree(check, candidate, chunks.put_nowait)) for _ in range(run_count)]
    assert [await chunks.get() for _ in runs] == ["started\n"] * run_count
    for run in runs:
        run.cancel()
    await asyncio.wait(runs)
    assert all(run.cancelled() for run in runs)
    assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", duration]]


SERVER_SOURCE = """import socket, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))):
    print("listening", flush=True)
    open(sys.argv[2]).read()
"""


def find_free_fixed_port():
    for port in range(20000 + os.getpid() % 10000, 32000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port below 32000")


@pytest.mark.slow
async def test_a_check_on_the_host_network_cannot_pass_with_another_checks_server(project, open_merge_fixture):
    port, fifo = find_free_fixed_port(), project.home / "release"
    os.mkfifo(fifo)
    project.write_file("server.py", SERVER_SOURCE)
    project.commit_all()
    merge_fixture = await open_merge_fixture(mode="bypass", interactive=False)
    runner, chunks = merge_fixture.merge_queue.check_runner, asyncio.Queue()
    candidate = await create_candidate(merge_fixture, "task_1", {})
    server_check = await runner.authorize(None, f"{sys.executable} server.py {port} {fifo}")
    client_check = await runner.authorize(None, f": </dev/tcp/127.0.0.1/{port}")
    server_run = asyncio.create_task(runner.run_on_tree(server_check, candidate, chunks.put_nowait))
    await chunks.get()
    client_run = asyncio.create_task(runner.run_on_tree(client_check, candidate))
    restart = asyncio.create_task(wait_for_chunk(chunks, "listening"))
    await asyncio.wait([restart, client_run], return_when=asyncio.FIRST_COMPLETED)
    assert not (client_run.done() and client_run.result().has_passed)
    await restart
    await asyncio.to_thread(fifo.write_text, "")
    assert [(await run).has_passed for run in (server_run, client_run)] == [True, False]


async def wait_for_chunk(chunks, text):
    while text not in await chunks.get():
        pass


async def test_regenerate_returns_only_the_requested_files(project, merge_fixture):
    runner, workspace = merge_fixture.merge_queue.check_runner, await merge_fixture.worktrees.get_workspace()
    candidate = await create_candidate(merge_fixture, "task_1", {"web/manifest": "left-pad\n"})
    check = await runner.authorize(None, "cp manifest lock; echo edited > manifest", approved=True)
    result = await runner.regenerate(check, candidate, ["web/lock"], directory="web")
    files = await workspace.git.read_output("show", f"{result.tree}:web/lock", f"{result.tree}:web/manifest")
    assert files.split() == ["left-pad", "left-pad"]


def test_the_output_buffer_is_bounded_and_redacts_across_chunks():
    buffer = CheckOutputBuffer(lambda text: text.replace("hunter2", "[redacted]"))
    for chunk in ("line\n" * MAX_BUFFERED_CHARS, "\x1b[31mhun", "ter2\n"):
        buffer.append(chunk)
    assert buffer.get_text().endswith("line\n[redacted]\n")
    assert len(buffer.get_text()) <= MAX_BUFFERED_CHARS


@pytest.mark.slow
async def test_a_reused_directory_holds_exactly_the_next_tree(project, merge_fixture):
    runner = merge_fixture.merge_queue.check_runner
    file_sets = [{"x/y/z": "1\n", "a.txt": None}, {"x": "2\n", "a.txt": "2\n"}, {"x/y": "3\n", "a.txt": "3\n"}]
    expected_outputs = ["b.txt x x/y x/y/z b 1", "a.txt b.txt x 2 b 2", "a.txt b.txt x x/y 3 b 3"]
    damage = "rm -r b.txt x; mkdir b.txt; ln -s b.txt x"
    check = await runner.authorize(None, f"find * | sort; find * -type f | sort | xargs cat; {damage}")
    candidates = [await create_candidate(merge_fixture, f"task_{index}", each) for index, each in enumerate(file_sets)]
    for index in (0, 1, 2, 2, 0):
        assert (await runner.run_on_tree(check, candidates[index])).output.split() == expected_outputs[index].split()
