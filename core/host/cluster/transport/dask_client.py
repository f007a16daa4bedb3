# mypy: allow-untyped-calls
"""One connection of the engine to the scheduler. Every coroutine here runs in a `DaskThread`."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from distributed import Client

from harness_tui.core.host.cluster.transport import dask_runtime, dask_worker
from harness_tui.core.host.cluster.transport.dask_runtime import DaskThread as DaskThread
from harness_tui.core.host.cluster.transport.interface import (
    ClusterStatus,
    LeaseLostError,
    SchedulerLostError,
    SchedulerUnreachableError,
    WorkerLostError,
)
from harness_tui.core.host.cluster.transport.messages import Operation

_PING_INTERVAL_SECONDS = 2


class Grant(NamedTuple):
    """A worker's announcement that it holds a lease."""

    address: str
    name: str
    token: str


class _SingleUseClient(Client):
    on_disconnect: Callable[[], None]

    async def _reconnect(self) -> None:
        """Dask would reconnect without its tasks and subscriptions. A new connection is made instead."""
        self.scheduler_comm = None
        self.on_disconnect()


async def request_status(address: str, credentials_file: Path) -> ClusterStatus:
    """Raises `ClusterError` if this machine cannot use the cluster."""
    dask_runtime.configure_dask()
    report = await dask_runtime.request_report(address, dask_runtime.load_security(credentials_file))
    dask_runtime.check_version(address, report)
    return report.cluster


class SchedulerConnection:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: _SingleUseClient
        self._monitor_task: asyncio.Task[None]
        self._lost = asyncio.Event()
        self._events: dict[str, asyncio.Queue[dict[str, Any]]] = {}  # by lease id
        self.status = ClusterStatus((), (), ())  # at the last ping

    @property
    def is_lost(self) -> bool:
        return self._lost.is_set()

    async def open(self, credentials_file: Path) -> None:
        """Raises `ClusterError` if this machine cannot use the cluster."""
        dask_runtime.configure_dask()
        security = dask_runtime.load_security(credentials_file)
        report = await dask_runtime.request_report(self._address, security)
        dask_runtime.check_version(self._address, report)
        self.status = report.cluster
        timeout_seconds = max(dask_runtime.RESPONSE_TIMEOUT_SECONDS, report.worker_timeout_seconds)
        client = self._client = _SingleUseClient(
            dask_runtime.format_url(self._address),
            security=security,
            asynchronous=True,
            set_as_default=False,
            timeout=timeout_seconds,
            connection_limit=dask_runtime.MAX_CONNECTIONS,
        )
        client.on_disconnect = self._lost.set
        try:
            await asyncio.wait_for(client, timeout_seconds)
        except Exception:
            await self._close_client()
            raise SchedulerUnreachableError(f"The scheduler at {self._address} did not answer.") from None
        client.subscribe_topic(dask_runtime.LEASE_TOPIC, self._handle_lease_event)
        client.subscribe_topic("all", self._handle_cluster_event)
        self._monitor_task = asyncio.create_task(self._monitor_scheduler(timeout_seconds))

    async def close(self) -> None:
        self._lost.set()
        await self._monitor_task

    async def hold_lease(self, label: str, priority: int, on_grant: Callable[[Grant], object]) -> LeaseLostError:
        """Queue for a slot, pass its grant to `on_grant`, and hold it until cancelled or until it is lost."""
        if self.is_lost:
            return self._create_scheduler_error()
        lease_id = uuid.uuid4().hex
        events = self._events[lease_id] = asyncio.Queue()
        # `_data_producer` makes the task wait on the scheduler for any free slot, instead of at one busy worker.
        future = self._client.submit(
            dask_worker.hold_lease,
            lease_id,
            key=("lease", lease_id, label.encode(errors="replace").decode()),
            priority=priority,
            fifo_timeout=0,
            retries=0,
            _data_producer=True,
        )
        assert future._state  # `distributed.wait` would need a default client
        outcome = asyncio.ensure_future(future._state.wait())
        outcome.add_done_callback(lambda _: events.put_nowait({}))
        grant = None
        try:
            while event := await events.get():
                if "token" in event and not grant:
                    on_grant(grant := Grant(event["address"], event["name"], event["token"]))
                elif grant and ("token" in event or event["worker"] == grant.address):
                    break
        finally:
            outcome.cancel()
            del self._events[lease_id]
            if not self.is_lost:
                future.release()
        return await self._identify_loss(grant.name if grant else "")

    async def send_request(self, grant: Grant, operation: Operation, call_id: int, piece: bytes) -> bytes:
        """Send one request, once. Raises `LeaseLostError` unless the lease answers it."""
        with suppress(Exception):  # Dask raises several types for a closed connection, client or worker
            arguments = (grant.token, operation, call_id, piece)
            responses = await self._client.run(dask_worker.handle_request, *arguments, workers=[grant.address])
            if (response := responses[grant.address]) is not None:
                return bytes(response)
        raise await self._identify_loss(grant.name)

    async def _identify_loss(self, worker_name: str) -> LeaseLostError:
        """Ask whether the scheduler still answers, since a call's connection may fail before the client's own does."""
        if not self.is_lost:
            await self._ping_scheduler(None)
        if self.is_lost:
            return self._create_scheduler_error()
        return WorkerLostError(f"Worker {worker_name} was lost: it exited, froze or became unreachable.")

    def _create_scheduler_error(self) -> SchedulerLostError:
        return SchedulerLostError(f"The connection to the scheduler at {self._address} was lost.")

    async def _ping_scheduler(self, timeout_seconds: float | None) -> None:
        """Update `status`, or mark the connection as lost. Returns early if something else marks it."""
        ping = asyncio.create_task(self._update_status())
        lost = asyncio.create_task(self._lost.wait())
        try:
            await asyncio.wait([ping, lost], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
            if not ping.done() or ping.exception():
                self._lost.set()
        finally:
            ping.cancel()
            lost.cancel()

    async def _update_status(self) -> None:
        response = await getattr(self._client.scheduler, dask_runtime.STATUS_OPERATION)()
        self.status = msgspec.json.decode(response, type=dask_runtime.SchedulerReport).cluster

    async def _monitor_scheduler(self, timeout_seconds: float) -> None:
        """Detect a frozen scheduler, whose kernel still acknowledges TCP segments. After any loss, end the leases."""
        while not self.is_lost:
            try:
                await asyncio.wait_for(self._lost.wait(), _PING_INTERVAL_SECONDS)
            except TimeoutError:
                await self._ping_scheduler(timeout_seconds)
        for events in self._events.values():
            events.put_nowait({})
        await self._close_client()

    async def _close_client(self) -> None:
        stream = self._client.scheduler_comm
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), 1)
        if stream and stream.comm:
            stream.comm.abort()

    def _handle_lease_event(self, event: tuple[float, dict[str, Any]]) -> None:
        if events := self._events.get(event[1]["lease"]):
            events.put_nowait(event[1])

    def _handle_cluster_event(self, event: tuple[float, dict[str, Any]]) -> None:
        if event[1].get("action") == "remove-worker":
            for events in self._events.values():
                events.put_nowait(event[1])
