"""`harness-tui cluster`: sets up, runs and inspects the machines that run the team's builds and tests."""

import argparse
import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_tui.core.api import cluster
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.paths import get_current_directory
from harness_tui.core.text import escape_control_chars, pluralize
from harness_tui.process.installation import pin_installation

_MAX_SLOTS = 1024


def main(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(cluster.get_version())
        return 0
    if arguments == ["daemon"]:  # `up` and `down` run this on the other machine
        print(cluster.handle_daemon_request(_load_config(Path("/")), sys.stdin.buffer.read()))
        return 0
    args = _build_parser().parse_args(arguments)
    status: int = args.run(args) or 0
    return status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="harness-tui cluster",
        description="Run the team's builds and tests on other machines.",
    )
    actions = parser.add_subparsers(required=True, metavar="SUBCOMMAND")

    def add_action(name: str, run: Callable[[argparse.Namespace], int | None], summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        action.set_defaults(run=run)
        return action

    up = add_action("up", _start_cluster, "install and start the scheduler and workers over SSH")
    up.add_argument(
        "hosts", nargs="*", metavar="HOST", help="an SSH alias or [USER@]HOST[:PORT]; by default those of earlier runs"
    )
    down = add_action("down", _stop_cluster, "stop what `up` started")
    down.add_argument("hosts", nargs="*", metavar="HOST", help="stop only the workers on these")
    status = add_action("status", _print_status, "list the workers, and what runs on them")
    status.add_argument("--json", action="store_true", help="print a list of {address, name, slots, tasks}")
    init = add_action("init", _initialize, "save the scheduler's address and create the TLS credentials")
    init.add_argument("address", metavar="HOST:PORT", help="where every member can reach the scheduler")
    scheduler = add_action("scheduler", _run_scheduler, "run the scheduler in the foreground")
    worker = add_action("worker", _run_worker, "run a worker in the foreground")
    worker.add_argument("--name", default="", help="shown in the roster; the host name by default")
    for action in (up, worker):
        action.add_argument(
            "--slots",
            type=_make_range_parser(1, _MAX_SLOTS),
            metavar="N",
            help="how many tasks and checks a worker runs at once; by default half its CPUs, and at least 2",
        )
        action.add_argument(
            "--port", type=_make_range_parser(1, 65535), default=0, help="a worker's port; by default a free one"
        )
    for action in (scheduler, worker):
        action.add_argument("--address", default="", metavar="HOST:PORT", help="instead of cluster.address")
        action.add_argument(
            "--credentials", type=Path, help=argparse.SUPPRESS
        )  # `up` keeps them in the state directory
        action.add_argument("--verbose", action="store_true", help="also print Dask's log")
    scheduler.add_argument("--worker-timeout", type=float, help=argparse.SUPPRESS)  # `up` passes the user's setting
    return parser


def _make_range_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        with suppress(ValueError):
            if minimum <= int(text) <= maximum:
                return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from {minimum} to {maximum}")

    return parse_integer


def _load_config(directory: Path | None = None) -> Config:
    return Config.load(directory or get_current_directory(), os.environ, Flags(interactive=False))


def _initialize(args: argparse.Namespace) -> None:
    paths = _load_config().paths
    is_new = cluster.initialize_cluster(paths, args.address)
    print(f"Saved cluster.address in {paths.user_settings_file}.")
    print(f"{'Created' if is_new else 'Kept'} the credentials in {paths.cluster_credentials_file}.")
    print("Next, run `harness-tui cluster up HOST...`. Without SSH, copy the credentials to each machine, and there")
    print("run this command and then `harness-tui cluster scheduler` or `harness-tui cluster worker`.")


def _start_cluster(args: argparse.Namespace) -> int:
    arguments = tuple(f"--{name}={value}" for name in ("slots", "port") if (value := getattr(args, name)))
    failures = asyncio.run(cluster.start_cluster(_load_config(), args.hosts, arguments, _print_line))
    if not failures:
        _print_status(argparse.Namespace(json=False))
    return _report_failures(failures)


def _stop_cluster(args: argparse.Namespace) -> int:
    return _report_failures(asyncio.run(cluster.stop_cluster(_load_config(), args.hosts, _print_line)))


def _report_failures(failures: list[str]) -> int:
    for failure in failures:
        print(f"harness-tui: {escape_control_chars(failure)}", file=sys.stderr)
    return 1 if failures else 0


def _print_line(text: str) -> None:
    print(escape_control_chars(text), flush=True)


def _print_status(args: argparse.Namespace) -> None:
    config = _load_config()
    status = asyncio.run(cluster.get_cluster_status(config))
    if args.json:
        fields = ("address", "name", "slots", "tasks")
        print(json.dumps([{name: getattr(worker, name) for name in fields} for worker in status.workers], indent=2))
    else:
        print("\n".join(map(escape_control_chars, _format_status(config.settings.cluster.address, status))))


def _format_status(address: str, status: cluster.ClusterStatus) -> list[str]:
    slot_count = sum(worker.slots for worker in status.workers)
    lines = [f"Scheduler at {address}: {pluralize(len(status.workers), 'worker')}, {pluralize(slot_count, 'slot')}."]
    if status.workers:
        rows = [("WORKER", "ADDRESS", "SLOTS", "TASKS")]
        rows += [
            (each.name, each.address.removeprefix("tls://"), f"{len(each.tasks)}/{each.slots}", ", ".join(each.tasks))
            for each in status.workers
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    else:
        lines.append("Tasks wait until a worker joins: run `harness-tui cluster up HOST...`.")
    if status.waiting_tasks:
        lines.append(f"Waiting for a slot: {', '.join(status.waiting_tasks)}")
    return lines + [f"Refused worker {each.name}: {each.reason}" for each in status.refused_workers]


def _run_scheduler(args: argparse.Namespace) -> None:
    config = _load_config()
    timeout_seconds = args.worker_timeout or config.settings.cluster.worker_timeout
    _serve(cluster.run_scheduler(*_get_membership(config, args), timeout_seconds, _print_event, args.verbose))


def _run_worker(args: argparse.Namespace) -> None:
    pin_installation()  # an upgrade must not change the code behind the version that it has announced
    config = _load_config(Path("/"))  # no repository's settings apply to a worker
    options = {"name": args.name, "slots": args.slots, "port": args.port, "is_verbose": args.verbose}
    _serve(cluster.run_worker(config, *_get_membership(config, args), _print_event, **options))


def _get_membership(config: Config, args: argparse.Namespace) -> tuple[str, Path]:
    return args.address or cluster.get_address(config), args.credentials or config.paths.cluster_credentials_file


def _print_event(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop a server
        _print_line(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")


def _serve(server: Coroutine[Any, Any, None]) -> None:
    """Run `server` until SIGINT, SIGTERM or SIGHUP, and wait for its clean-up."""

    async def run_until_signal() -> None:
        task = asyncio.create_task(server)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run_until_signal())
