"""The engine's access to a cluster. Dask is imported on first use, and runs in a thread of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from harness_tui.core.host.cluster.transport.interface import (
    ClusterStatus,
    Lease,
    LeaseLostError,
    SchedulerUnreachableError,
    ServiceFactory,
)
from harness_tui.core.host.cluster.transport.lease import RemoteLease
from harness_tui.core.host.cluster.transport.membership import import_dask_module

if TYPE_CHECKING:
    from harness_tui.core.host.cluster.transport.dask_client import DaskThread, Grant, SchedulerConnection

_RETRY_DELAY_SECONDS = 0.5
_WAIT_REPORT_SECONDS = 0.5  # a free slot is granted sooner
_RELEASE_TIMEOUT_SECONDS = 5  # after which disconnecting ends the leases


class DaskCluster:
    """Implements `Cluster`, for the scheduler at `address`."""

    def __init__(self, address: str, credentials_file: Path) -> None:
        self._address = address
        self._credentials_file = credentials_file
        self._thread: DaskThread | None = None
        self._connection: SchedulerConnection | None = None
        self._connect_task: asyncio.Task[SchedulerConnection] | None = None
        self._leases: set[RemoteLease] = set()
        self._is_closed = False

    async def acquire_lease(
        self,
        create_service: ServiceFactory,
        *,
        label: str,
        priority: int = 0,
        callbacks: object = None,
        on_wait: Callable[[str], None] | None = None,
    ) -> Lease:
        last_reason = ""

        def report_wait(reason: str) -> None:
            nonlocal last_reason
            if on_wait and reason != last_reason:
                on_wait(last_reason := reason)

        while True:
            try:
                connection = await self._get_connection()
                if lease := await self._wait_for_slot(connection, label, priority, callbacks, report_wait):
                    await self._open_service(lease, create_service)
                    return lease
            except SchedulerUnreachableError:
                report_wait(f"the scheduler at {self._address}")
            except LeaseLostError:
                if self._is_closed:
                    raise
            await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def get_status(self) -> ClusterStatus:
        module, thread = await self._load_dask()
        status: ClusterStatus = await thread.run_coroutine(module.request_status(self._address, self._credentials_file))
        return status

    async def close(self) -> None:
        self._is_closed = True
        if self._connect_task:
            self._connect_task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_TIMEOUT_SECONDS):
                await asyncio.gather(*(lease.release() for lease in self._leases))
        if thread := self._thread:
            self._thread = None
            if self._connection:
                await thread.run_coroutine(self._connection.close())
            await asyncio.gather(*(lease.wait_until_ended() for lease in self._leases))
            thread.stop()

    async def _load_dask(self) -> tuple[ModuleType, DaskThread]:
        module = await asyncio.to_thread(import_dask_module, "dask_client")
        if self._is_closed:
            raise LeaseLostError("The connection to the cluster is closed.")
        self._thread = self._thread or module.DaskThread()
        return module, self._thread

    async def _get_connection(self) -> SchedulerConnection:
        if self._connection and not self._connection.is_lost:
            return self._connection
        if not self._connect_task or self._connect_task.done():
            self._connect_task = asyncio.create_task(self._connect())
            self._connect_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([task := self._connect_task])
        if task.cancelled():
            raise LeaseLostError("The connection to the cluster is closed.")
        return task.result()

    async def _connect(self) -> SchedulerConnection:
        module, thread = await self._load_dask()
        connection: SchedulerConnection = module.SchedulerConnection(self._address)
        await thread.run_coroutine(connection.open(self._credentials_file))
        self._connection = connection
        return connection

    async def _wait_for_slot(
        self,
        connection: SchedulerConnection,
        label: str,
        priority: int,
        callbacks: object,
        report_wait: Callable[[str], None],
    ) -> RemoteLease | None:
        """Return None if the request was lost with its worker or scheduler."""
        loop = asyncio.get_running_loop()
        if not (thread := self._thread):
            return None
        granted: asyncio.Future[Grant] = loop.create_future()
        holder = thread.run_coroutine(
            connection.hold_lease(label, priority, lambda grant: loop.call_soon_threadsafe(granted.set_result, grant))
        )
        try:
            futures: list[asyncio.Future[Grant] | asyncio.Future[LeaseLostError]] = [granted, holder]
            while not (await asyncio.wait(futures, timeout=_WAIT_REPORT_SECONDS, return_when="FIRST_COMPLETED"))[0]:
                report_wait("a free slot" if connection.status.workers else "a worker to join the cluster")
        except BaseException:
            holder.cancel()
            raise
        if holder.done():
            holder.result()
            return None
        grant = granted.result()
        lease = RemoteLease(
            grant.name,
            lambda *request: thread.run_coroutine(connection.send_request(grant, *request)),
            holder,
            callbacks,
        )
        self._leases.add(lease)
        holder.add_done_callback(lambda _: self._leases.discard(lease))
        return lease

    async def _open_service(self, lease: RemoteLease, create_service: ServiceFactory) -> None:
        try:
            await lease.open_service(create_service)
        except BaseException:
            await lease.release()
            raise


async def request_status(address: str, credentials_file: Path) -> ClusterStatus:
    """Ask the scheduler once. Raises `ClusterError` if this machine cannot use the cluster."""
    cluster = DaskCluster(address, credentials_file)
    try:
        return await cluster.get_status()
    finally:
        await cluster.close()
