"""Benchmark a cluster of namespaces on this machine, as root: python -m benchmarks.cluster [calls|loss|speedup ...]"""

import argparse
import asyncio
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.side_by_side.run import check_condition
from harness_tui.core.host.cluster.transport.cluster import DaskCluster
from tests.cluster.probe_service import open_probe_service
from tests.support.cluster import SCHEDULER_ADDRESS, open_cluster_project
from tests.support.model_server import Reply
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    get_agent_name,
    list_agent_requests,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

MAX_ADDED_MS = 10
MAX_KILLED_SECONDS = 2
MAX_FROZEN_SECONDS = 15
MIN_SPEEDUP = 3.2
CALL_COUNT = 40
ROUND_TRIP_MS = 20
TOOL_CALLS = {
    "read_file": lambda index: call_tool("read_file", path=f"module_{index}.py"),
    "grep": lambda index: call_tool("grep", pattern=f"VALUE = {index}$"),
    "bash": lambda index: call_tool("bash", command=f"cat module_{index}.py"),
    "write_file": lambda index: write_file_call(f"new_{index}.txt", f"{index}\n"),
}


@contextmanager
def open_project(worker_count, round_trip_ms=0, worker_timeout=120):
    with (
        tempfile.TemporaryDirectory() as directory,
        open_cluster_project(Path(directory), worker_timeout=worker_timeout) as (machines, project),
    ):
        for index in range(CALL_COUNT):
            project.write_file(f"module_{index}.py", f"VALUE = {index}\n")
        project.commit_all()
        if worker_count:
            machines.start(worker_count, slots=2)
            machines.round_trip_seconds = round_trip_ms / 1000
            machines.configure_project(project, machines.address if round_trip_ms else SCHEDULER_ADDRESS)
        yield machines, project


def get_cpu_ms(process):
    return 1000 * sum(process.cpu_times()[:2])


def time_tool_calls(worker_count, round_trip_ms=0):
    """Return each tool's median time from a reply to the next request, and the CPU time per call, in ms."""
    with open_project(worker_count, round_trip_ms) as (machines, project):
        calls = [(tool, build_call(index)) for tool, build_call in TOOL_CALLS.items() for index in range(CALL_COUNT)]
        cpu_samples = []

        def sample_cpu(reply, _):
            processes = [psutil.Process(engine.pid), *(machines.scheduler.list_processes() if worker_count else ())]
            cpu_samples.append([*map(get_cpu_ms, processes)])
            return reply

        first, *others = (reply for _, reply in calls)
        lead = [combine_calls(create_task_call("Work"), spawn_teammate_call("ada"))]
        replies = [partial(sample_cpu, first), *others, partial(sample_cpu, complete_task_call(1))]
        set_agent_scripts(project, lead=lead, ada=replies)
        engine = project.start_cli("-p", "Go")
        output = engine.communicate()
        check_condition(len(list(project.root.glob("new_*"))) == CALL_COUNT, f"the task did not land: {output}")
        samples = defaultdict(list)
        for (tool, _), (before, after) in zip(calls, pairwise(list_agent_requests(project, "ada")), strict=False):
            samples[tool].append(1000 * (after.received_at - before.finished_at))
    cpu_ms = [(end - start) / len(calls) for start, end in zip(*cpu_samples, strict=True)]
    return {tool: statistics.median(values) for tool, values in samples.items()}, cpu_ms


def measure_calls():
    local, [local_cpu] = time_tool_calls(0)
    near, [engine_cpu, scheduler_cpu] = time_tool_calls(1)
    far, _ = time_tool_calls(1, ROUND_TRIP_MS)
    for tool in TOOL_CALLS:
        yield f"{tool}, local", local[tool], "ms", None
        yield f"{tool}, added on a worker", near[tool] - local[tool], "ms", MAX_ADDED_MS
        added_ms = far[tool] - local[tool] - ROUND_TRIP_MS
        yield f"{tool}, added beyond a round trip of {ROUND_TRIP_MS} ms", added_ms, "ms", MAX_ADDED_MS
    yield "Engine CPU per round, local", local_cpu, "ms", None
    yield "Engine CPU per round, on a worker", engine_cpu, "ms", None
    yield "Scheduler CPU per round", scheduler_cpu, "ms", None


def measure_loss():
    async def time_loss(machines, cause_loss):
        cluster = DaskCluster(SCHEDULER_ADDRESS, machines.credentials_file)
        lease = await cluster.acquire_lease(partial(open_probe_service, "benchmark"), label="benchmark")
        started_at = time.monotonic()
        cause_loss()
        await lease.wait_until_ended()
        seconds = time.monotonic() - started_at
        await cluster.close()
        return seconds

    with open_project(1, worker_timeout=6) as (machines, _):
        [worker] = machines.workers
        faults = {
            "Killed": (worker.signal_process, partial(machines.start_worker, worker), MAX_KILLED_SECONDS),
            "Frozen": (worker.freeze, worker.thaw, MAX_FROZEN_SECONDS),
            "Partitioned": (partial(machines.partition, worker), partial(machines.heal, worker), MAX_FROZEN_SECONDS),
        }
        for name, (cause_loss, repair, limit) in faults.items():
            samples = []
            for _ in range(3):
                samples.append(asyncio.run(time_loss(machines, cause_loss)))
                repair()
            yield f"{name} worker known after, worst of 3", max(samples), "s", limit


def time_team(worker_count, task_count=16, teammate_count=8, task_seconds=12):
    def make_reply(request):
        if get_agent_name(request) == "lead":
            plan = [create_task_call(f"part {n}", check=f"test -s task_{n + 1}.txt") for n in range(task_count)]
            team = [spawn_teammate_call(f"mate{n}") for n in range(teammate_count)]
            return Reply("Waiting.") if request.results else combine_calls(*plan, *team)
        if not (match := re.search(r"Your task is task_(\d+)", request.news)):
            return Reply("Finished.")
        command = f"sleep {task_seconds}; echo done >task_{match[1]}.txt"
        return combine_calls(call_tool("bash", command=command), complete_task_call(match[1]))

    with open_project(worker_count) as (_, project):
        project.script = make_reply
        started_at = time.monotonic()
        result = project.run_cli("-p", "Go", timeout=900)
        check_condition(len(list(project.root.glob("task_*.txt"))) == task_count, f"not all landed: {result.stderr}")
        return time.monotonic() - started_at


def measure_speedup():
    """16 tasks whose command waits for 12 s, so that slots limit them, and not this machine's CPUs."""
    one, four = time_team(1), time_team(4)
    yield "16 tasks on one worker of 2 slots", one, "s", None
    yield "16 tasks on four", four, "s", None
    yield "Times sooner", one / four, "", -MIN_SPEEDUP


def main():
    benchmarks = {"calls": measure_calls, "loss": measure_loss, "speedup": measure_speedup}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(benchmarks))
    has_missed = False
    print("| Measurement | Result | Target |\n|---|---:|---|")
    for name in parser.parse_args().names or benchmarks:
        for label, value, unit, limit in benchmarks[name]():  # a negative limit is a minimum
            is_missed = bool(limit) and (value > limit if limit > 0 else value < -limit)
            target = f"at {'most' if limit > 0 else 'least'} {abs(limit)}" if limit else ""
            print(f"| {label} | {value:.2f} {unit} | {target}{' (missed)' * is_missed} |", flush=True)
            has_missed |= is_missed
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
