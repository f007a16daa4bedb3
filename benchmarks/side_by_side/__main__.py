"""Give harness-tui and its peers the same scripted work, and print what it cost each.

    python -m benchmarks.side_by_side --subjects harness pi --scenarios launch rounds

Every run has its own network and PID namespaces, holding only the subject and the scripted server: nothing can leave,
and nothing outlives the run. Subjects take turns, after one uncounted warm-up each, and the table shows medians.
"noise" is the CPU that the rest of the machine used meanwhile. Linux only; needs git, ip, util-linux and npm.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.side_by_side.peers import DEFAULT_DIRECTORY, SUBJECTS
from benchmarks.side_by_side.run import BenchmarkRun, Metrics, check_condition
from benchmarks.side_by_side.scenarios import SCENARIOS
from tests.support.terminal import measure_cpu_seconds

TIMEOUT_SECONDS = 180


def make_repo(repo: Path) -> None:
    repo.mkdir(parents=True)
    for n in range(20):
        (repo / f"module_{n}.py").write_text(f"def answer() -> int:\n    return {n}\n")
    git = ["git", "-c", "user.name=rig", "-c", "user.email=rig@example.invalid"]
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], cwd=repo, env={"PATH": os.environ["PATH"]}, check=True)


def run_in_namespaces(name: str, scenario: str, peers_directory: Path, temp_directory: Path) -> Metrics | str:
    """Run `scenario` in new namespaces, and return its metrics or an error message."""
    unshare = [
        "unshare",
        "--net",
        "--pid",
        "--mount-proc",
        "--kill-child",
        *(["--map-root-user"] if os.geteuid() else []),
    ]
    inner = [
        sys.executable,
        "-m",
        "benchmarks.side_by_side",
        "--inside",
        name,
        scenario,
        SUBJECTS[name].get_executable(peers_directory),
        str(temp_directory / name),
    ]
    try:
        result = subprocess.run(
            [*unshare, *inner], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"not finished after {TIMEOUT_SECONDS} s"
    return result.stderr[-6000:] if result.returncode else json.loads(result.stdout)


def run_scenario(name: str, scenario: str, executable: str, temp_directory: str) -> None:
    check_condition(os.getpid() == 1, "not in a fresh namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}, check=True)
    run = BenchmarkRun(SUBJECTS[name], executable, Path(temp_directory))

    def get_background_cpu_seconds() -> float:
        return sum(psutil.cpu_times()[:3]) - max(measure_cpu_seconds(), run.final_cpu_seconds) - time.process_time()

    before, started = get_background_cpu_seconds(), time.monotonic()
    metrics = SCENARIOS[scenario](run)
    print(
        json.dumps(
            metrics
            and metrics | {"noise, cores": max(0, get_background_cpu_seconds() - before) / (time.monotonic() - started)}
        )
    )


def format_table(results: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(result["subject"] for result in results))
    rows: dict[str, dict[str, list[float]]] = {}
    for result in results:
        for metric, value in result["metrics"].items():
            rows.setdefault(f"{result['scenario']}: {metric}", {}).setdefault(result["subject"], []).append(value)

    def format_cell(values: list[float] | None) -> str:
        if not values:
            return "-"
        median = statistics.median(values)
        return f"{median:,.0f}" if median >= 100 else f"{median:.3g}"

    lines = [["", *names], *([label, *(format_cell(row.get(name)) for name in names)] for label, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=["harness", "claude", "codex", "pi"])
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=DEFAULT_DIRECTORY, help="where the peers are installed")
    parser.add_argument("--json", type=Path, help="write every run here")
    args = parser.parse_args()
    peers_directory = args.peers.resolve()
    for name in args.subjects:
        if not SUBJECTS[name].is_installed(peers_directory):
            SUBJECTS[name].install(peers_directory)
    results: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(prefix="rig-") as directory:
        temp_directory = Path(directory)
        for name in args.subjects:
            make_repo(temp_directory / name / "repo")
            run_in_namespaces(name, "first-reply", peers_directory, temp_directory)
        for scenario, _, name in itertools.product(args.scenarios, range(args.repeat), args.subjects):
            outcome = run_in_namespaces(name, scenario, peers_directory, temp_directory)
            print(name, scenario, outcome, file=sys.stderr)
            metrics, error = ({"FAILED": 1}, outcome) if isinstance(outcome, str) else (outcome, None)
            results.append(
                {
                    "subject": name,
                    "package": SUBJECTS[name].package,
                    "scenario": scenario,
                    "metrics": metrics,
                    "error": error,
                }
            )
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))
    print(format_table(results))
    return any(result["error"] for result in results)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        run_scenario(*sys.argv[2:])
    else:
        sys.exit(main())
