# mypy: allow-untyped-calls
"""Dask's scheduler, which refuses a worker that cannot serve leases, and reports its status."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from distributed import Scheduler
from distributed.comm.core import Comm

from harness_tui.core.host.cluster.transport import dask_runtime
from harness_tui.core.host.cluster.transport.interface import ClusterError, ClusterStatus, RefusedWorker, WorkerStatus
from harness_tui.core.host.cluster.transport.membership import (
    compute_version,
    format_address,
    is_local_host,
    parse_address,
)
from harness_tui.core.host.local.processes.descriptors import raise_descriptor_limit

_MAX_REFUSALS = 100


class _LeaseScheduler(dask_runtime.WithoutHttpServer, Scheduler):
    def __init__(self, report: Callable[[str], None], **options: Any) -> None:
        super().__init__(**options)
        self.rpc.limit = dask_runtime.MAX_CONNECTIONS
        self._report = report
        self._refusals: dict[str, str] = {}  # by worker name, until that worker joins
        self.handlers[dask_runtime.STATUS_OPERATION] = self._encode_report

    async def add_worker(self, comm: Comm, *, address: str, extra: dict[str, Any], **options: Any) -> None:
        name = extra.get("name", address)
        previous_reason = self._refusals.pop(name, "")
        if reason := await self._find_refusal_reason(address, extra):
            self._refusals = dict([*self._refusals.items(), (name, reason)][-_MAX_REFUSALS:])
            if reason != previous_reason:
                self._report(f"Refused worker {name}: {reason}")
            await comm.write({"status": "error", "message": reason, "time": time.time()})
            return
        self._report(f"Worker {name} joined from {address}.")
        await super().add_worker(comm, address=address, extra=extra, **options)  # returns when its connection ends
        self._report(f"Worker {name} left.")

    async def _find_refusal_reason(self, address: str, extra: dict[str, Any]) -> str:
        if "version" not in extra:
            return "it was not started by `harness-tui cluster worker`."
        if extra["version"] != compute_version():
            return f"it runs harness-tui {extra['version']}, and the scheduler runs {compute_version()}."
        if extra["problem"]:
            return str(extra["problem"])
        try:
            self.rpc.reuse(address, await self.rpc.connect(address, timeout=dask_runtime.RESPONSE_TIMEOUT_SECONDS))
        except OSError:
            return f"the scheduler cannot connect to {address}. Open a port for it, and pass that as --port."
        return ""

    def _encode_report(self) -> bytes:
        workers = (
            WorkerStatus(address, each.extra["name"], each.nthreads, _list_labels(each.processing))
            for address, each in self.workers.items()
        )
        status = ClusterStatus(
            tuple(sorted(workers, key=lambda worker: worker.name)),
            _list_labels({*self.queued, *self.unrunnable}),
            tuple(RefusedWorker(*item) for item in self._refusals.items()),
        )
        return msgspec.json.encode(dask_runtime.SchedulerReport(compute_version(), self.worker_ttl or 0, status))


def _list_labels(tasks: set[Any]) -> tuple[str, ...]:
    return tuple(str(task.key[-1]) for task in sorted(tasks, key=lambda task: task.priority or ()))


def _select_listen_host(host: str) -> str:
    """Return `host` if it is an IP address of this machine, or else the wildcard address.

    A name may resolve to a loopback address here and to another one elsewhere, and an address may be translated.
    """
    host = "127.0.0.1" if host == "localhost" else host
    is_ip_address = ":" in host or host.replace(".", "").isdigit()
    if is_ip_address and is_local_host(host):
        return host
    return "::" if ":" in host else "0.0.0.0"


async def run_scheduler(
    address: str, credentials_file: Path, worker_timeout_seconds: float, report: Callable[[str], None], is_verbose: bool
) -> None:
    """Serve until cancelled, and pass each event to `report`. Raises `ClusterError` if it cannot start."""
    dask_runtime.configure_dask(is_verbose)
    host, port = parse_address(address)
    security = dask_runtime.load_security(credentials_file)
    raise_descriptor_limit()
    with tempfile.TemporaryDirectory(prefix="harness-scheduler-") as directory:
        scheduler = _LeaseScheduler(
            report,
            host=f"tls://{format_address(_select_listen_host(host), port)}",
            security=security,
            dashboard=False,
            worker_ttl=worker_timeout_seconds,
            local_directory=directory,
        )
        try:
            await scheduler
        except RuntimeError as error:
            reason = getattr(error.__cause__, "strerror", None) or error.__cause__
            raise ClusterError(f"The scheduler cannot listen on port {port}: {reason}.") from None
        report(f"The scheduler is listening at {address}.")
        try:
            await scheduler.finished()
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(scheduler.close(), dask_runtime.CONNECT_TIMEOUT_SECONDS)
