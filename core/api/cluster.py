"""The operations of `harness-tui cluster`. They need no engine."""

import itertools
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from harness_tui.core.host.cluster.deployment import daemons
from harness_tui.core.host.cluster.deployment.deployer import Deployer
from harness_tui.core.host.cluster.transport import membership
from harness_tui.core.host.cluster.transport.cluster import request_status
from harness_tui.core.host.cluster.transport.interface import ClusterError, WorkerContext
from harness_tui.core.host.cluster.transport.interface import ClusterStatus as ClusterStatus
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.sandbox.probe import probe_sandbox
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.files import update_yaml, write_private_file
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.section import canonicalize_key

Reporter = Callable[[str], None]


def initialize_cluster(paths: Paths, address: str) -> bool:
    """Save `address` as `cluster.address`, and create credentials unless there are some. Return whether it did."""
    membership.require_dask()
    save_address(paths, membership.format_address(*membership.parse_address(address)))
    return create_credentials(paths)


def create_credentials(paths: Paths) -> bool:
    if paths.cluster_credentials_file.exists():
        return False
    write_private_file(paths.cluster_credentials_file, membership.generate_credentials())
    return True


def save_address(paths: Paths, address: str) -> None:
    """Set `cluster.address` in the user's settings, or remove it if `address` is empty."""

    def set_address(data: dict[str, Any]) -> None:
        section_key = next((key for key in data if canonicalize_key(str(key)) == "cluster"), "cluster")
        section = data[section_key] = data.get(section_key) or {}
        address_key = next((key for key in section if canonicalize_key(str(key)) == "address"), "address")
        section[address_key] = address
        if not address:
            del section[address_key]
        if not section:
            del data[section_key]

    update_yaml(paths.user_settings_file, set_address)


def get_address(config: Config) -> str:
    """Return `cluster.address`. Raises `ClusterError` if it is not set."""
    if not config.settings.cluster.address:
        membership.require_dask()
        raise ClusterError(
            "No cluster is configured. Run `harness-tui cluster up HOST...` or `harness-tui cluster init HOST:PORT`.",
            "not_found",
        )
    return config.settings.cluster.address


async def get_cluster_status(config: Config) -> ClusterStatus:
    """Raises `ClusterError` if this machine cannot use the configured cluster."""
    return await request_status(get_address(config), config.paths.cluster_credentials_file)


def get_version() -> str:
    """Return the version that members must share. Raises `ClusterError` if this installation cannot be one."""
    membership.require_dask()
    return membership.compute_version()


async def start_cluster(
    config: Config, destinations: Sequence[str], worker_arguments: tuple[str, ...], report: Reporter
) -> list[str]:
    """Start the scheduler and workers over SSH, and save `cluster.address` if there is none. Return the failures."""
    membership.require_dask()
    deployer = _create_deployer(config, report)
    settings = config.settings.cluster
    create_credentials(config.paths)
    address = await deployer.start_cluster(settings.address, destinations, worker_arguments, settings.worker_timeout)
    if address and not settings.address:
        save_address(config.paths, address)
        report(f"Saved cluster.address in {config.paths.user_settings_file}.")
    return deployer.failures


async def stop_cluster(config: Config, hosts: Sequence[str], report: Reporter) -> list[str]:
    """Stop what `start_cluster` started on `hosts`, or everywhere, with the address it chose. Return the failures."""
    deployer = _create_deployer(config, report)
    if not deployer.deployment.members and not hosts:
        report("Nothing that `cluster up` started is running.")
        return []
    await deployer.stop_cluster(hosts)
    if not hosts and (address := config.settings.cluster.address):
        if address == deployer.deployment.chosen_address:
            save_address(config.paths, "")
            report("Removed cluster.address, so tasks and checks run on this machine.")
        else:
            report(f"Tasks wait for the scheduler at {address} until you remove cluster.address from your settings.")
    return deployer.failures


def handle_daemon_request(config: Config, request: bytes) -> str:
    """Serve one JSON request that `cluster up` or `cluster down` sent to this machine."""
    manager = daemons.DaemonManager(config.paths.state, _build_environment(config))
    return msgspec.json.encode(manager.handle_request(msgspec.json.decode(request, type=daemons.Request))).decode()


def _create_deployer(config: Config, report: Reporter) -> Deployer:
    return Deployer(config.paths, _build_environment(config), report)


def _build_environment(config: Config) -> dict[str, str]:
    return {name: value for name, value in config.process_env.items() if name not in config.key_names}


async def run_scheduler(
    address: str, credentials_file: Path, worker_timeout_seconds: float, report: Reporter, is_verbose: bool
) -> None:
    """Serve until cancelled."""
    module = membership.import_dask_module("dask_scheduler")
    await module.run_scheduler(address, credentials_file, worker_timeout_seconds, report, is_verbose)


async def run_worker(
    config: Config,
    address: str,
    credentials_file: Path,
    report: Reporter,
    *,
    name: str,
    slots: int | None,
    port: int,
    is_verbose: bool,
) -> None:
    """Serve until cancelled. Raises `ClusterError` with the reason if this machine is refused."""
    module = membership.import_dask_module("dask_worker")
    executor = Executor(config)
    try:
        sandbox = await probe_sandbox(executor, config)
    finally:
        await executor.close()
    problem = f"it has no working sandbox, since {sandbox.error} {sandbox.remedy}" if sandbox.error else ""
    with _lock_data_directory(config.paths) as directory:
        name = name or socket.gethostname().partition(".")[0]
        context = WorkerContext(name, slots or _count_default_slots(), directory, config.process_env)
        runner = module.WorkerRunner(address, context, port, problem, report)
        await runner.run(credentials_file, is_verbose)


def _count_default_slots() -> int:
    """Return half the usable CPUs, since a build or a test suite usually runs several processes."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(2, cpu_count // 2)


@contextmanager
def _lock_data_directory(paths: Paths) -> Iterator[Path]:
    """Yield the first data directory that no other worker has. It is outside `paths.state`, which is secret."""
    for index in itertools.count(1):
        directory = paths.home / f".local/share/harness-tui/worker-{index}"
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            lock = FileLock(directory / "worker.lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            yield directory
        return
