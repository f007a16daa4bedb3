"""Publishes the ports that a lease's commands listen on, and serves the engine's connections to them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from harness_tui.core.cluster.messages import WorkerPort
from harness_tui.core.host.cluster.transport.interface import LeaseContext, LeaseLostError
from harness_tui.core.safety.events import ForwardedPort
from harness_tui.core.safety.sandbox.port_forwarding import MAX_PORTS

_READ_BYTES = 2**19
_INITIAL_POLL_SECONDS = 0.25
_MAX_POLL_SECONDS = 4.0
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PortPublisher:
    """The sandbox reports the ports in its network namespaces. Those of other commands are found by polling."""

    def __init__(self, context: LeaseContext) -> None:
        self._context = context
        self._sandbox_ports: Sequence[ForwardedPort] = ()
        self._direct_addresses: dict[int, str] = {}  # by port
        self._published_ports: tuple[WorkerPort, ...] = ()
        self._publish_task: asyncio.Task[None] | None = None
        self._poll_task: asyncio.Task[None] | None = None

    def set_sandbox_ports(self, ports: Sequence[ForwardedPort]) -> None:
        self._sandbox_ports = ports
        self._start_publishing()

    async def start_polling(self, list_process_ids: Callable[[], list[int]]) -> None:
        """Poll with backoff until `list_process_ids` is empty. Call it before each command."""
        if self._poll_task:
            self._poll_task.cancel()
        self._poll_task = asyncio.create_task(self._poll_processes(list_process_ids))

    def close(self) -> None:
        for task in filter(None, (self._poll_task, self._publish_task)):
            task.cancel()

    async def _poll_processes(self, list_process_ids: Callable[[], list[int]]) -> None:
        interval_seconds = _INITIAL_POLL_SECONDS
        while True:
            await asyncio.sleep(interval_seconds)
            process_ids = list_process_ids()
            self._direct_addresses = await asyncio.to_thread(_find_listening_addresses, process_ids)
            self._start_publishing()
            if not process_ids and interval_seconds > 1:  # the command may have been slow to start
                return
            interval_seconds = min(interval_seconds * 1.25, _MAX_POLL_SECONDS)

    def _list_ports(self) -> tuple[WorkerPort, ...]:
        ports = [WorkerPort(each.sandbox_port, "127.0.0.1", each.host_port) for each in self._sandbox_ports]
        relayed_ports = {each.host_port for each in self._sandbox_ports}
        ports += [
            WorkerPort(port, ip, port) for port, ip in self._direct_addresses.items() if port not in relayed_ports
        ]
        return tuple(ports[:MAX_PORTS])

    def _start_publishing(self) -> None:
        if not self._publish_task or self._publish_task.done():
            self._publish_task = asyncio.create_task(self._publish_ports())

    async def _publish_ports(self) -> None:
        """One call at a time, since concurrent calls may arrive in any order."""
        with suppress(LeaseLostError):
            while (ports := self._list_ports()) != self._published_ports:
                await self._context.call_engine("port_tunnels.set_ports", ports)
                self._published_ports = ports


def _find_listening_addresses(process_ids: Sequence[int]) -> dict[int, str]:
    """Return the IP address for each TCP port that the processes listen on in this network namespace."""
    found = {}
    for process_id in process_ids:
        with suppress(psutil.Error):
            for each in psutil.Process(process_id).net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr:
                    found[each.laddr.port] = _LOOPBACK_BY_WILDCARD.get(each.laddr.ip, each.laddr.ip)
    return dict(sorted(found.items()))


class PortConnections:
    """The worker's end of each tunnel. The engine pulls and pushes, so a slow reader slows its writer."""

    def __init__(self) -> None:
        self._streams: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    async def open_connection(self, connection_id: int, port: WorkerPort) -> None:
        self._streams[connection_id] = await asyncio.open_connection(port.ip, port.worker_port, limit=_READ_BYTES)

    async def read_data(self, connection_id: int) -> bytes:
        """Return the next bytes, or none at the end."""
        return await self._streams[connection_id][0].read(_READ_BYTES)

    async def write_data(self, connection_id: int, data: bytes) -> None:
        """Send `data`, or the end of the stream if it is empty."""
        writer = self._streams[connection_id][1]
        writer.write(data) if data else writer.write_eof()
        await writer.drain()

    async def close_connection(self, connection_id: int) -> None:
        if streams := self._streams.pop(connection_id, None):
            streams[1].close()

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1][1].close()
