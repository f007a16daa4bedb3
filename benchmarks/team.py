"""Benchmark large teams through the installed command: python -m benchmarks.team [memory|speedup|typing|board ...]"""

import argparse
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.side_by_side.run import check_condition
from benchmarks.side_by_side.scenarios import LONG_REPLY
from harness_tui.core.agent.session_store import open_store
from harness_tui.core.team.task_store import TaskStore
from tests.support.model_server import ModelServer, Reply, Request
from tests.support.project import COMMAND, Project, call_tool
from tests.support.terminal import Terminal, measure_cpu_seconds, measure_memory
from tests.team.support import (
    combine_calls,
    create_task_call,
    get_agent_name,
    run_worker_script,
    spawn_and_wake_calls,
    spawn_teammate_call,
    write_file_call,
)

TeamMetrics = dict[str, float]
MERGED_TASK_COUNT = 30


@contextmanager
def create_temp_project(file_count: int = 20) -> Iterator[Project]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory).resolve(), server)
        for n in range(file_count):
            project.write_file(f"pkg{n % 50}/module_{n}.py", f"VALUE = {n}\n" * 40)
        project.run_git("config", "--global", "gc.auto", "0")  # its background process would run during the measurement
        project.commit_all()
        yield project
        check_condition(not server.violations, f"invalid requests: {server.violations[:1]}")


def create_team_script(
    teammate_count: int, task_count: int, task_seconds: float, has_checks: bool = True
) -> Callable[[Request], Reply]:
    """Return a script in which each task takes three replies, with a total model latency of `task_seconds`."""
    plan = [create_task_call(f"part {n}", check=f"test -s task_{n}.txt" * has_checks) for n in range(1, task_count + 1)]
    start = combine_calls(*plan, *(spawn_teammate_call(f"mate{n}") for n in range(teammate_count)))

    def make_reply(request: Request) -> Reply:
        if get_agent_name(request) == "lead":
            return Reply("Waiting.") if request.results else start
        task_id = ["", *re.findall(r"Your task is (task_\d+)", request.user_text)][-1]
        if not task_id or f"{task_id} completed" in request.news:
            return Reply("Finished.")
        if "Your task is" in request.news:
            reply = call_tool("bash", command="cat pkg0/module_0.py")
        else:
            reply = (
                write_file_call(f"{task_id}.txt")
                if "VALUE" in request.news
                else call_tool("complete_task", task_id=task_id)
            )
        reply.delay = task_seconds / 3
        return reply

    return make_reply


def run_team(
    teammate_count: int, task_count: int, task_seconds: float, file_count: int, sample_memory: bool = False
) -> TeamMetrics:
    """Run a team in the default mode, which uses the sandbox, and return its metrics."""
    with create_temp_project(file_count) as project:
        project.script = create_team_script(teammate_count, task_count, task_seconds)
        started, cpu, peak = time.monotonic(), measure_cpu_seconds(), 0.0
        process = project.start_cli("-p", "Go")
        while sample_memory and process.poll() is None:
            peak = max(peak, measure_memory().pss)
            time.sleep(0.05)
        output = process.communicate()
        elapsed = time.monotonic() - started
        check_condition(
            process.returncode == 0 and len(list(project.root.glob("task_*.txt"))) == task_count,
            f"not all landed: {output}",
        )
        return {"wall s": elapsed, "CPU s": measure_cpu_seconds() - cpu} | (
            {"peak MiB, all processes": peak} if sample_memory else {}
        )


def measure_large_team() -> TeamMetrics:
    """32 teammates merge 64 tasks."""
    return run_team(32, 64, task_seconds=3, file_count=200, sample_memory=True)


def measure_speedup() -> TeamMetrics:
    """Eight tasks of 30 s model time, in a repository of 5,000 files."""
    one, eight = (run_team(size, 8, task_seconds=30, file_count=5000)["wall s"] for size in (1, 8))
    return {"one teammate s": one, "eight teammates s": eight, "times sooner": one / eight}


def measure_echo_latency(terminal: Terminal) -> TeamMetrics:
    rng = random.Random(0)
    text, typed_at = "qz" + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=90)), []
    started, cpu = time.monotonic(), measure_cpu_seconds()
    for key in text:
        time.sleep(rng.uniform(0.07, 0.15))
        typed_at.append(terminal.send_keys(key))
    cpu_percent = 100 * (measure_cpu_seconds() - cpu) / (time.monotonic() - started)
    times = [(terminal.wait_for_text(text[: n + 1]) - typed_at[n]) * 1000 for n in range(2, len(text))]
    return {
        "echo p50 ms": statistics.median(times),
        "echo p95 ms": statistics.quantiles(times, n=20)[-1],
        "CPU %": cpu_percent,
    }


def measure_typing() -> TeamMetrics:
    """Eight teammates stream 100 tokens a second each in the team view."""
    start = combine_calls(*(spawn_and_wake_calls(f"mate{n}") for n in range(8)))

    def make_reply(request: Request) -> Reply:
        if get_agent_name(request) == "lead":
            return Reply("Waiting.") if request.results else start
        return Reply(LONG_REPLY * 3, tokens_per_second=100)

    with create_temp_project() as project, Terminal([COMMAND, "Go"], project.env, project.root, 160, 48) as terminal:
        project.script = make_reply
        terminal.wait_for_text("8/8 working")
        terminal.send_keys("\x14")
        terminal.wait_for_text("zoom in")
        check_condition(
            terminal.dump_screen(delay_seconds=2).count("╭ mate") == 8, "the team view does not show eight panes"
        )
        metrics = measure_echo_latency(terminal)
        check_condition(sum(request.finished_at is None for request in project.requests) == 8, "a stream ended early")
        return metrics


def create_chain_script(task_count: int) -> Callable[[Request], Reply]:
    """Four teammates, of whom one at a time has a task."""
    start = combine_calls(*(spawn_teammate_call(f"mate{n}") for n in range(4)))

    def make_reply(request: Request) -> Reply:
        if get_agent_name(request) == "lead":
            return Reply("Waiting.") if request.results else start
        return (
            Reply("Later.", delay=600)
            if f"Your task is task_{task_count + 1}:" in request.news
            else run_worker_script(request)
        )

    return make_reply


def measure_large_board(scale: int = 1) -> TeamMetrics:
    """2,000 tasks multiplied by the scale, each depending on the previous one."""
    size = 2000 * scale
    with create_temp_project() as project:
        paths = project.load_config().paths
        with closing(open_store(paths)) as store:
            board = TaskStore(store, paths)
            with store.transaction():
                for n in range(size):
                    board.add(f"part {n + 1}", "user", "", "Some detail. " * 40, blockers=[str(n)] * (n > 0))
            started = time.monotonic()
            check_condition(
                project.run_cli("tasks", "--json").stdout.count('"id"') == size, "the listing is incomplete"
            )
            metrics = {"tasks --json ms": time.monotonic() - started}
            with Terminal([COMMAND], project.env, project.root, 160, 48) as terminal:
                metrics["launch to board ms"] = terminal.wait_for_text(f"Tasks 0/{size}") - terminal.started_at
                terminal.dump_screen(delay_seconds=2)
                started = time.monotonic()
                board.add("one more", "user")
                metrics["added elsewhere to shown ms"] = terminal.wait_for_text(f"Tasks 0/{size + 1}") - started
                started = terminal.send_keys("/tasks\r")
                metrics["/tasks ms"] = terminal.wait_for_text(f"1/{size + 2}") - started
                started = terminal.send_keys(f"part {size - 1}")
                metrics["filter ms"] = terminal.wait_for_text(f"{size - 1} part {size - 1}") - started
                terminal.send_keys("\x1b")
                terminal.dump_screen(delay_seconds=1)
                project.script = create_chain_script(MERGED_TASK_COUNT)
                cpu = measure_cpu_seconds()
                terminal.send_keys("Go\r")
                terminal.wait_for_text(f"Tasks {MERGED_TASK_COUNT}/", timeout=300)
                metrics["CPU ms a landed task"] = (measure_cpu_seconds() - cpu) / MERGED_TASK_COUNT
        return {name: seconds * 1000 for name, seconds in metrics.items()}


SCENARIOS = {
    "memory": measure_large_team,
    "speedup": measure_speedup,
    "typing": measure_typing,
    "board": measure_large_board,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SCENARIOS)
    parser.add_argument("--scale", type=int, default=1, help="of the board")
    options = parser.parse_args()
    for name in options.names:
        print(SCENARIOS[name].__doc__)
        for label, value in (measure_large_board(options.scale) if name == "board" else SCENARIOS[name]()).items():
            print(f"  {label:<30}{value:>10.1f}", flush=True)
