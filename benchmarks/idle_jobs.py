"""Measure the app's idle CPU usage in a terminal, with 100 schedules and 20 jobs that print nothing."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.app import open_terminal
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import Project

DURATION_SECONDS = 65  # longer than the scheduler's longest sleep
TARGET_CPU_PERCENT = 1.0


def get_cpu_seconds(app):
    total = 0
    for process in [app, *app.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def main():
    month = (time.localtime().tm_mon + 5) % 12 + 1
    jobs = [Call("bash", {"command": f"sleep {9000 + n}", "run_in_background": True}) for n in range(20)]
    crons = [Call("schedule_cron", {"cron": f"{n % 60} 9 1 {month} *", "prompt": f"Report {n}"}) for n in range(100)]
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory).resolve(), server)
        project.set_replies(Reply(calls=jobs + crons), "All set.")
        with open_terminal(project, "--permission-mode", "bypass", "Set up", size=(160, 48)) as screen:
            screen.wait_for_text("All set.")
            screen.wait_for_text("20 running")
            assert [result.split(":")[0] for result in project.results[-1:]] == ["cron_100"]
            (app,) = psutil.Process().children()
            time.sleep(3)
            before = get_cpu_seconds(app)
            time.sleep(DURATION_SECONDS)
            cpu_percent = 100 * (get_cpu_seconds(app) - before) / DURATION_SECONDS
    print(
        "| Schedules | Jobs | Idle CPU | Target |\n|---:|---:|---:|---:|\n"
        f"| 100 | 20 | {cpu_percent:.2f}% | {TARGET_CPU_PERCENT:.0f}% |"
    )
    sys.exit(cpu_percent >= TARGET_CPU_PERCENT)


if __name__ == "__main__":
    main()
