"""Benchmark the merge queue through installed commands: python -m benchmarks.merge_queue [ROW ...] [--command PATH ...]

Each command runs each row in a new repository, in the default mode, with a scripted model. A release without a merge
queue gets no `merge` settings.
"""

import argparse
import json
import os
import random
import re
import shlex
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from benchmarks.side_by_side.run import check_condition
from benchmarks.team import create_team_script, create_temp_project
from tests.support.model_server import Reply, Request
from tests.support.project import COMMAND, Project, call_tool
from tests.team.support import combine_calls, create_task_call, get_agent_name, spawn_teammate_call

COMMAND_VARIABLE = "HARNESS_BENCHMARK_COMMAND"
REJECT_BROKEN = "test -z \"$(find . -maxdepth 1 -name '*.broken')\""
GENERATE_LOCK_FILE = "echo task_*.txt > deps.lock"
HUNG_SECONDS = "86400"
SETUP_TIMEOUT_SECONDS = 3600
Metrics = dict[str, float]


@dataclass(frozen=True)
class Options:
    command: str
    check_seconds: float
    file_count: int
    is_cpu_bound: bool
    hung_timeout_seconds: float
    steady_check_count: int

    @property
    def sleeping_check(self) -> str:
        return f"sleep {self.check_seconds} && {REJECT_BROKEN}"


@dataclass(frozen=True)
class Completion:
    task: str
    outcome: str  # landed, failed, conflict, or an unexpected result's text
    received_at: float


class ScriptedTeam:
    """A lead creates a task for each of `checks`. A teammate runs one command for its task, and completes it."""

    def __init__(self, checks: list[str], teammate_count: int) -> None:
        tasks = (create_task_call(f"part {number}", check=check) for number, check in enumerate(checks, 1))
        self._plan = combine_calls(*tasks, *(spawn_teammate_call(f"mate{n}") for n in range(teammate_count)))
        self.get_command: Callable[[str], str] = lambda task: f"echo {task} > {task}.txt"
        self.before_first_completion: Callable[[str], object] = lambda task: None
        self.work_seconds = 0.0
        self.retries = False  # after a failure or conflict, the teammate works again
        self.completions: list[Completion] = []
        self.first_completion_at = 0.0
        self.is_finished = threading.Event()
        self._submitted_tasks: set[str] = set()

    def handle_request(self, request: Request) -> Reply:
        if get_agent_name(request) == "lead":
            return Reply("Waiting.") if request.results else self._plan
        task = ["", *re.findall(r"Your task is (task_\d+)", request.user_text)][-1]
        call_id, result = [("", ""), *request.results.items()][-1]
        if result and result in request.news and call_id.startswith("work"):
            return self._complete_task(task)
        if result and result in request.news and call_id.startswith("complete"):
            self.completions.append(Completion(call_id.split("-")[1], _classify_result(result), time.monotonic()))
            if self.completions[-1].outcome != "landed" and not self.retries:
                self.is_finished.wait()
        if not task or any((each.task, each.outcome) == (task, "landed") for each in self.completions):
            return Reply("Finished.")
        self.is_finished.wait(self.work_seconds)
        return _name_call(call_tool("bash", command=f"{self.get_command(task)}; echo done"), f"work-{task}")

    def count_outcomes(self, outcome: str, since: float = 0) -> int:
        return sum(each.outcome == outcome and each.received_at >= since for each in self.completions)

    def _complete_task(self, task: str) -> Reply:
        if task not in self._submitted_tasks:
            self._submitted_tasks.add(task)
            self.before_first_completion(task)
        self.first_completion_at = self.first_completion_at or time.monotonic()
        return _name_call(call_tool("complete_task", task_id=task), f"complete-{task}")


def _name_call(reply: Reply, prefix: str) -> Reply:
    reply.calls[0].id = f"{prefix}-{os.urandom(4).hex()}"
    return reply


def _classify_result(text: str) -> str:
    patterns = {
        "landed": r"^task_\d+ completed",
        "failed": "failed with status",
        "conflict": "conflicts with your work",
    }
    return next((outcome for outcome, pattern in patterns.items() if re.search(pattern, text)), text)


@cache
def has_merge_queue(command: str) -> bool:
    with create_temp_project(1) as project:
        argv = [command, "tasks", "add", "--json", "probe"]
        return "phase" in json.loads(subprocess.check_output(argv, cwd=project.root, env=project.env))


@contextmanager
def start_command(
    options: Options, script: Callable[[Request], Reply], **merge_settings: object
) -> Iterator[tuple[Project, subprocess.Popen[bytes]]]:
    with create_temp_project(options.file_count) as project:
        project.write_file("deps.lock", "\n")
        project.script = script
        if has_merge_queue(options.command):
            project.write_settings(merge=merge_settings)
        argv = [options.command, "-p", "Go"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(argv, cwd=project.root, env=project.env, **streams) as process:
            try:
                yield project, process
            finally:
                process.terminate()


@contextmanager
def start_team(
    options: Options, team: ScriptedTeam, **merge_settings: object
) -> Iterator[tuple[Project, subprocess.Popen[bytes]]]:
    with start_command(options, team.handle_request, **merge_settings) as started:
        try:
            yield started
        finally:
            unexpected = {each.outcome for each in team.completions} - {"landed", "failed", "conflict"}
            started[1].terminate()
            team.is_finished.set()
    check_condition(not unexpected, f"unexpected results: {unexpected}")


def wait_until(process: subprocess.Popen[bytes], condition: Callable[[], object], timeout_seconds: float) -> bool:
    """Return whether `condition` became true in time. `process` must not exit before that."""
    deadline = time.monotonic() + timeout_seconds
    while (is_running := process.poll() is None) and not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    check_condition(is_running or bool(condition()), f"the command exited with status {process.returncode}")
    return bool(condition())


def create_simultaneous_team(checks: list[str]) -> ScriptedTeam:
    """Return a team whose tasks all complete at the same moment."""
    team, barrier = ScriptedTeam(checks, len(checks)), threading.Barrier(len(checks))
    team.before_first_completion = lambda task: barrier.wait(SETUP_TIMEOUT_SECONDS)
    return team


def measure_batch(options: Options, check: str, broken_tasks: set[str], **merge_settings: object) -> Metrics:
    team = create_simultaneous_team([check] * 16)
    team.get_command = lambda task: f"echo {task} > {task}.{'broken' if task in broken_tasks else 'txt'}"
    with start_team(options, team, **merge_settings) as (project, process):
        wait_until(process, lambda: len(team.completions) == 16, SETUP_TIMEOUT_SECONDS)
        failed_tasks = {each.task for each in team.completions if each.outcome != "landed"}
        check_condition(failed_tasks == broken_tasks, f"{failed_tasks} failed instead of {broken_tasks}")
        check_condition(len(list(project.root.glob("task_*"))) == 16 - len(broken_tasks), "the wrong files landed")
        return {"s": team.completions[-1].received_at - team.first_completion_at}


def measure_burst(options: Options) -> Metrics:
    """16 tasks complete together, with one CPU-bound check"""
    program = f"import time\nwhile time.process_time() < {options.check_seconds}: pass"
    check = f"python3 -c {shlex.quote(program)}" if options.is_cpu_bound else options.sleeping_check
    return measure_batch(options, check, set())


def measure_culprits(options: Options) -> Metrics:
    """16 tasks, 2 of them broken; 4 parallel checks"""
    return measure_batch(options, options.sleeping_check, {"task_5", "task_12"}, max_parallel_checks=4)


def measure_steady_state(options: Options) -> Metrics:
    """32 teammates; a task takes twice the check's time; 10% of completions fail; 8 parallel checks"""
    warm_up_seconds, seconds = 5 * options.check_seconds, options.steady_check_count * options.check_seconds
    team = ScriptedTeam([options.sleeping_check] * (32 + 12 * (options.steady_check_count + 5)), 32)
    rng = random.Random(0)
    team.get_command = lambda task: f"rm -f {task}.broken; echo > {task}.{'broken' if rng.random() < 0.1 else 'txt'}"
    team.work_seconds = 2 * options.check_seconds
    team.retries = True
    with start_team(options, team, max_parallel_checks=8) as (project, process):
        wait_until(process, lambda: team.first_completion_at, SETUP_TIMEOUT_SECONDS)
        started_at = team.first_completion_at + warm_up_seconds
        wait_until(process, lambda: time.monotonic() >= started_at + seconds, SETUP_TIMEOUT_SECONDS)
        check_condition(not list(project.root.glob("*.broken")), "a broken task landed")
        return {"landings an hour": team.count_outcomes("landed", started_at) * 3600 / seconds}


def measure_no_check(options: Options) -> Metrics:
    """32 teammates, 64 tasks of 1.5 s model time, no check"""
    script = create_team_script(32, 64, task_seconds=1.5, has_checks=False)
    with start_command(options, script) as (project, process):
        started_at, times_before = time.monotonic(), os.times()
        check_condition(process.wait() == 0, f"the command exited with status {process.returncode}")
        seconds, times = time.monotonic() - started_at, os.times()
        check_condition(len(list(project.root.glob("task_*.txt"))) == 64, "not all tasks landed")
        return {"s": seconds, "CPU s": sum(times[2:4]) - sum(times_before[2:4])}


def measure_hung_check(options: Options) -> Metrics:
    """A task with no check, behind a hung check"""
    team, is_hanging = ScriptedTeam([f"sleep {HUNG_SECONDS}", ""], 2), threading.Event()
    team.before_first_completion = lambda task: task == "task_1" or is_hanging.wait(SETUP_TIMEOUT_SECONDS)

    def has_hung_check() -> bool:
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
            return any(child.cmdline() == ["sleep", HUNG_SECONDS] for child in children)
        return False

    with start_team(options, team) as (_, process):
        wait_until(process, has_hung_check, SETUP_TIMEOUT_SECONDS)
        started_at = time.monotonic()
        is_hanging.set()
        has_landed = wait_until(process, lambda: team.count_outcomes("landed"), options.hung_timeout_seconds)
        return {"s" if has_landed else "s without landing": time.monotonic() - started_at}


def measure_lock_file(options: Options) -> Metrics:
    """Eight tasks that change one lock file"""
    metrics = {}
    for label, commands in (("conflicts", {}), ("with merge.regenerate", {"deps.lock": GENERATE_LOCK_FILE})):
        team = create_simultaneous_team(["test -s deps.lock"] * 8)
        team.get_command = lambda task: f"echo {task} > {task}.txt; {GENERATE_LOCK_FILE}"
        team.work_seconds = options.check_seconds / 5
        team.retries = True
        with start_team(options, team, regenerate=commands) as (project, process):
            wait_until(process, lambda team=team: team.count_outcomes("landed") == 8, SETUP_TIMEOUT_SECONDS)
            check_condition(len((project.root / "deps.lock").read_text().split()) == 8, "the lock file is incomplete")
            metrics[label] = float(team.count_outcomes("conflict"))
    return metrics


def measure_git_alone(options: Options) -> Metrics:
    """What git needs for one task, with no harness: the median of three"""
    samples = defaultdict[str, list[float]](list)
    with create_temp_project(options.file_count) as project:

        def run_step(label: str, *commands: tuple[str, ...]) -> None:
            started_at = time.monotonic()
            for arguments in commands:
                project.run_git(*arguments)
            samples[label].append(time.monotonic() - started_at)

        for name in ("task_1", "task_2", "task_3"):
            worktree = str(project.root.parent / name)
            run_step("s to add a worktree", ("worktree", "add", "-qb", name, worktree))
            Path(worktree, name).write_text(name)
            commit = ("-C", worktree, "commit", "-qm", name)
            run_step("s to commit and merge", ("-C", worktree, "add", "-A"), commit, ("merge", "--no-ff", name))
            run_step("s to remove it", ("worktree", "remove", worktree))
    return {label: statistics.median(seconds) for label, seconds in samples.items()}


ROWS = {
    "burst": measure_burst,
    "culprits": measure_culprits,
    "steady": measure_steady_state,
    "no-check": measure_no_check,
    "hung": measure_hung_check,
    "lock-file": measure_lock_file,
    "git": measure_git_alone,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; the default is all")
    parser.add_argument("--command", action="append", help=f"repeatable; the default is ${COMMAND_VARIABLE}, or ours")
    parser.add_argument("--check-seconds", type=float, default=10)
    parser.add_argument("--files", type=int, default=200, help="in the repository")
    parser.add_argument("--sleep", action="store_true", help="let the check of `burst` sleep instead of using a CPU")
    parser.add_argument("--hung-timeout", type=float, default=60, help="seconds that `hung` waits for the landing")
    parser.add_argument("--steady-checks", type=int, default=30, help="check durations that `steady` measures")
    args = parser.parse_args()
    if unknown_rows := set(args.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown_rows))}")
    for row in args.rows or ROWS:
        print(ROWS[row].__doc__)
        for command in args.command or [os.environ.get(COMMAND_VARIABLE, COMMAND)]:
            options = Options(
                command, args.check_seconds, args.files, not args.sleep, args.hung_timeout, args.steady_checks
            )
            figures = ", ".join(f"{value:.4g} {unit}" for unit, value in ROWS[row](options).items())
            print(f"  {command}: {figures}", flush=True)


if __name__ == "__main__":
    main()
