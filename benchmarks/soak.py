"""Measure resource growth of a running team: python -m benchmarks.soak [SECONDS] [--rate N] [--headless]

Four teammates, in the default mode, edit files, run commands, exchange messages and merge checked tasks. When no
tasks remain the lead creates more, periodically after a measurement. Times are per task since the previous row.
"""

import argparse
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.side_by_side.run import check_condition
from benchmarks.team import create_temp_project
from tests.support.model_server import Reply, Request
from tests.support.project import COMMAND, Project, call_tool
from tests.support.terminal import Terminal
from tests.team.support import combine_calls, create_task_call, get_agent_name, spawn_teammate_call

TEAMMATE_NAMES = ("ada", "lin", "max", "zoe")
TASKS_PER_BATCH = 12
ROW_COUNT = 12
COLUMNS = ("seconds", "tasks", "MiB", "app ms", "others ms", "descriptors", "threads", "processes")
DISK_COLUMNS = ("our files", "our MiB", ".git MiB")


class SoakScenario:
    def __init__(self, project: Project, duration_seconds: float, tasks_per_minute: float) -> None:
        self._project, self._duration_seconds, self._tasks_per_minute, self._start_time = (
            project,
            duration_seconds,
            tasks_per_minute,
            time.monotonic(),
        )
        self._task_by_teammate: dict[str, str] = {}
        self._row_count, self._last_sample = 0, (0, 0.0, 0.0)
        self.pid = self.task_count = 0
        self.finished_event = threading.Event()
        project.script, project.side_script = self._make_reply, lambda request: Reply("The team is landing tasks.")
        print(*(f"{name:>11}" for name in (*COLUMNS, *DISK_COLUMNS)), flush=True)

    def _make_reply(self, request: Request) -> Reply:
        del self._project.server.requests[:-20]
        return (
            self._make_lead_reply(request) if get_agent_name(request) == "lead" else self._make_teammate_reply(request)
        )

    def _make_lead_reply(self, request: Request) -> Reply:
        first, elapsed = not self.task_count, time.monotonic() - self._start_time
        if not first and "run out of work" not in request.news:
            return Reply("Waiting.")
        if not first and elapsed >= self._duration_seconds * min(1, self._row_count / ROW_COUNT):
            self._print_sample()
        if not first and elapsed >= self._duration_seconds:
            self.finished_event.set()
            return Reply("The soak is over.")
        self.task_count += TASKS_PER_BATCH
        batch = (create_task_call(f"part {n}", check="test -s pkg0/module_0.py") for n in range(TASKS_PER_BATCH))
        return combine_calls(*batch, *map(spawn_teammate_call, TEAMMATE_NAMES if first else ()))

    def _make_teammate_reply(self, request: Request) -> Reply:
        name = get_agent_name(request)
        if assignment := re.search(r"Your task is (task_(\d+))", request.news):
            self._task_by_teammate[name] = assignment[1]
            neighbour = TEAMMATE_NAMES[TEAMMATE_NAMES.index(name) - 1]
            edit = call_tool("bash", command=f"cat pkg1/*.py; echo {assignment[1]} > {name}.txt")
            reply = combine_calls(edit, call_tool("send_message", to=neighbour, content=f"I have {assignment[1]}."))
            reply.delay = max(0, self._start_time + int(assignment[2]) * 60 / self._tasks_per_minute - time.monotonic())
            return reply
        if task_id := self._task_by_teammate.pop(name, ""):
            return call_tool("complete_task", task_id=task_id)
        return Reply("Finished.")

    def _print_sample(self) -> None:
        time.sleep(1)  # the last worktrees are still being removed
        app, self._row_count = psutil.Process(self.pid), self._row_count + 1
        cpu = app.cpu_times()
        before, self._last_sample = (
            self._last_sample,
            (self.task_count, cpu.user + cpu.system, cpu.children_user + cpu.children_system),
        )
        tasks, *seconds = (now - then for now, then in zip(self._last_sample, before, strict=True))
        row = (
            *(time.monotonic() - self._start_time, self.task_count, app.memory_info().rss / 2**20),
            *(1000 * each / tasks for each in seconds),
            *(app.num_fds(), app.num_threads(), len(app.children(recursive=True))),
            *(*_measure_disk_usage(self._project.home), _measure_disk_usage(self._project.root / ".git")[1]),
        )
        print(*(f"{value:>11.1f}" if isinstance(value, float) else f"{value:>11}" for value in row), flush=True)


def _measure_disk_usage(directory: Path) -> tuple[int, float]:
    sizes = []
    for path in directory.rglob("*"):
        with suppress(OSError):
            sizes.append(path.lstat().st_blocks * 512)
    return len(sizes), sum(sizes) / 2**20


def run_headless(project: Project, soak: SoakScenario) -> None:
    process = project.start_cli("-p", "Go")
    soak.pid = process.pid
    output = process.communicate()
    check_condition(process.returncode == 0 and soak.finished_event.is_set(), f"the run failed: {output}")


def run_in_terminal(project: Project, soak: SoakScenario) -> None:
    with Terminal([COMMAND, "Go"], project.env, project.root, 160, 48) as terminal:
        terminal.wait_for_text("›")
        soak.pid, tasks, last_progress_time = terminal.session_process.pid, 0, time.monotonic()
        while not soak.finished_event.is_set():
            screen = terminal.dump_screen(delay_seconds=1)
            terminal.output.clear()
            if tasks != soak.task_count:
                tasks, last_progress_time = soak.task_count, time.monotonic()
            check_condition(terminal.process.poll() is None, f"the app has ended:\n{screen}")
            check_condition(time.monotonic() - last_progress_time < 300, f"the team is stuck:\n{screen}")
        terminal.wait_for_text("The soak is over.")
        terminal.wait_for_text(f"Tasks {soak.task_count}/{soak.task_count}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=60)
    parser.add_argument("--rate", type=float, default=float("inf"), help="tasks a minute, at most")
    parser.add_argument("--headless", action="store_true", help="rather than the app in a terminal")
    options = parser.parse_args()
    with create_temp_project() as project:
        (run_headless if options.headless else run_in_terminal)(
            project, SoakScenario(project, options.seconds, options.rate)
        )
