# mypy: allow-untyped-calls
"""Dask's worker. A lease is an idle task that occupies one of its threads, and a call arrives by `Client.run`.

A command is never a task, because Dask runs a task again when it loses the result.
"""

import asyncio
import errno
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from distributed import Security, Worker, WorkerPlugin, get_worker
from tornado.ioloop import PeriodicCallback

from harness_tui.core.host.cluster.transport import dask_runtime
from harness_tui.core.host.cluster.transport.interface import ClusterError, SchedulerUnreachableError, WorkerContext
from harness_tui.core.host.cluster.transport.lease_server import LeaseServer
from harness_tui.core.host.cluster.transport.membership import compute_version, find_source_ip, format_address
from harness_tui.core.host.cluster.transport.messages import Operation

T = TypeVar("T")

_REJOIN_DELAY_SECONDS = 1
_JOIN_TIMEOUT_SECONDS = 60


class _LeaseTable(WorkerPlugin):
    """The leases of one Dask worker. Its methods run in Dask's thread, and each `LeaseServer` in `main_loop`."""

    name = "harness-leases"

    def __init__(self, context: WorkerContext, main_loop: asyncio.AbstractEventLoop, timeout_seconds: float) -> None:
        self._context = context
        self._main_loop = main_loop
        self._timeout_seconds = timeout_seconds
        self._last_contact = time.monotonic()
        self._servers: dict[str, LeaseServer] = {}  # by token
        self._end_events: dict[str, asyncio.Event] = {}  # by lease id
        self._tasks: set[asyncio.Task[None]] = set()

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if start == "executing" and finish in ("released", "cancelled"):
            self._end_events.setdefault(key[1], asyncio.Event()).set()
        elif finish == "forgotten":
            self._end_events.pop(key[1], None)

    def teardown(self, worker: Worker) -> None:
        self.end_leases()

    def record_contact(self, age_seconds: float) -> None:
        """Record that the scheduler answered a message that was sent `age_seconds` ago."""
        self.check_liveness()
        self._last_contact = max(self._last_contact, time.monotonic() - age_seconds)

    def check_liveness(self) -> None:
        """End every lease before the scheduler can have given up on this worker.

        Otherwise a call that was sent to a frozen or partitioned worker would run after the engine reported it lost.
        """
        if time.monotonic() - self._last_contact > self._timeout_seconds - 1:
            self.end_leases()

    def end_leases(self) -> None:
        self._servers.clear()
        for event in self._end_events.values():
            event.set()

    async def wait_until_empty(self) -> None:
        await asyncio.gather(*self._tasks)

    async def hold_lease(self, worker: Worker, lease_id: str) -> None:
        task = asyncio.create_task(self._serve_lease(worker, lease_id))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:  # the worker is closing
            self.end_leases()
            raise

    async def _serve_lease(self, worker: Worker, lease_id: str) -> None:
        ended = self._end_events.setdefault(lease_id, asyncio.Event())
        token = secrets.token_hex(16)  # new for each run of the task, so that no call reaches a second run
        server = self._servers[token] = LeaseServer(self._context)
        grant = {"lease": lease_id, "token": token, "address": worker.address, "name": self._context.name}
        worker.log_event(dask_runtime.LEASE_TOPIC, grant)
        await ended.wait()
        self._servers.pop(token, None)
        await self._run_in_main_loop(server.end())

    async def handle_request(self, token: str, operation: Operation, call_id: int, piece: bytes) -> bytes | None:
        self.check_liveness()
        if server := self._servers.get(token):
            return await self._run_in_main_loop(server.handle_request(operation, call_id, piece))
        return None

    def _run_in_main_loop(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._main_loop))


class _LeaseWorker(dask_runtime.WithoutHttpServer, Worker):
    def __init__(self, url: str, leases: _LeaseTable, **options: Any) -> None:
        self.leases = leases
        super().__init__(url, plugins=(leases,), **options)
        self.periodic_callbacks["lease-liveness"] = PeriodicCallback(leases.check_liveness, 500)

    def _update_latency(self, latency: float) -> None:
        """Dask calls this when the scheduler has answered a heartbeat."""
        super()._update_latency(latency)
        self.leases.record_contact(latency)


async def hold_lease(lease_id: str) -> None:
    """The task of a lease. It returns when the lease has ended and its service is closed."""
    worker = get_worker()
    assert isinstance(worker, _LeaseWorker)
    await worker.leases.hold_lease(worker, lease_id)


async def handle_request(
    token: str, operation: Operation, call_id: int, piece: bytes, dask_worker: _LeaseWorker
) -> bytes | None:
    """The function that the engine passes to `Client.run`. Returns None if the lease has ended."""
    return await dask_worker.leases.handle_request(token, operation, call_id, piece)


class WorkerRunner:
    """Keeps this process in the cluster. A Dask worker closes when it loses its scheduler, so each join makes one.

    `problem` is why this machine cannot serve leases, if so. The scheduler then refuses it, and shows the reason.
    """

    def __init__(
        self, address: str, context: WorkerContext, port: int, problem: str, report: Callable[[str], None]
    ) -> None:
        self._address = address
        self._context = context
        self._port = port
        self._problem = problem
        self._report = report
        self._main_loop = asyncio.get_running_loop()
        self._worker: _LeaseWorker | None = None

    async def run(self, credentials_file: Path, is_verbose: bool) -> None:
        """Serve until cancelled. Raises `ClusterError` if the scheduler refuses the first join."""
        dask_runtime.configure_dask(is_verbose)
        security = dask_runtime.load_security(credentials_file)
        compute_version()
        thread = dask_runtime.DaskThread()
        has_joined = False
        last_error_type: type[ClusterError] | None = None
        try:
            while True:
                try:
                    worker = await thread.run_coroutine(self._join(security))
                except ClusterError as error:
                    is_unreachable = isinstance(error, SchedulerUnreachableError)
                    if self._problem and is_unreachable:
                        raise ClusterError(f"Worker {self._context.name} cannot start: {self._problem}") from None
                    if not has_joined and not is_unreachable:
                        raise
                    if type(error) is not last_error_type:
                        self._report(f"{error} Retrying.")
                    last_error_type = type(error)
                    await asyncio.sleep(_REJOIN_DELAY_SECONDS)
                    continue
                has_joined = True
                last_error_type = None
                self._report(f"Worker {self._context.name} joined {self._address}; slots: {self._context.slots}.")
                await thread.run_coroutine(worker.finished())
                await thread.run_coroutine(self._leave())
                self._report("The connection to the scheduler ended, and every lease with it.")
        finally:
            await thread.run_coroutine(self._leave())
            thread.stop()

    async def _join(self, security: Security) -> _LeaseWorker:
        report = await dask_runtime.request_report(self._address, security)
        context = self._context
        details = {"name": context.name, "version": compute_version(), "problem": self._problem}
        worker = self._worker = _LeaseWorker(
            dask_runtime.format_url(self._address),
            _LeaseTable(context, self._main_loop, report.worker_timeout_seconds),
            security=security,
            host=f"tls://{format_address(find_source_ip(self._address), self._port)}",
            nthreads=context.slots,
            memory_limit=0,
            dashboard=False,
            death_timeout=_JOIN_TIMEOUT_SECONDS,
            local_directory=str(context.data_directory),
            startup_information={key: lambda _, value=value: value for key, value in details.items()},
        )
        try:
            await worker
        except (RuntimeError, TimeoutError) as error:
            raise await self._explain_failed_join(error.__cause__, security) from None
        worker.leases.record_contact(0)
        return worker

    async def _explain_failed_join(self, cause: BaseException | None, security: Security) -> ClusterError:
        name = self._context.name
        if isinstance(cause, OSError) and cause.errno in (errno.EADDRINUSE, errno.EACCES):
            return ClusterError(f"Worker {name} cannot listen on port {self._port}: {cause.strerror}.")
        for refusal in (await dask_runtime.request_report(self._address, security)).cluster.refused_workers:
            if refusal.name == name and "Unexpected response" in str(cause):
                return ClusterError(f"The scheduler refused worker {name}: {refusal.reason}")
        return SchedulerUnreachableError(f"Worker {name} could not register at {self._address}: {cause!r}.")

    async def _leave(self) -> None:
        if worker := self._worker:
            worker.leases.end_leases()
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.close(timeout=1), dask_runtime.CONNECT_TIMEOUT_SECONDS)
            await worker.leases.wait_until_empty()
            self._worker = None
