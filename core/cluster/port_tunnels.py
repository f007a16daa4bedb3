"""Makes the servers of one lease reachable on the user's loopback, through calls to the worker."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.messages import WorkerPort
from harness_tui.core.host.cluster.transport.interface import Lease, LeaseLostError
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.events import ForwardedPort, PortsChanged
from harness_tui.core.safety.sandbox.port_forwarding import format_port_notice, listen_on_loopback

_READ_BYTES = 2**19


class PortTunnels:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lease: Lease | None = None
        self._find_agent: Callable[[], Agent | None] = lambda: None
        self._servers: dict[WorkerPort, asyncio.Server] = {}
        self._connection_ids = itertools.count()
        self._connection_tasks: set[asyncio.Task[None]] = set()

    async def serve_lease(self, lease: Lease, find_agent: Callable[[], Agent | None]) -> None:
        """Forward ports until `lease` ends. `find_agent` returns the agent that works there, if any."""
        self._lease = lease
        self._find_agent = find_agent
        try:
            await lease.wait_until_ended()
        finally:
            self._lease = None
            for task in self._connection_tasks:
                task.cancel()
            if self._servers:
                await self.set_ports(())

    async def set_ports(self, ports: Sequence[WorkerPort]) -> None:
        """The worker calls this."""
        agent, lease = self._find_agent(), self._lease
        for port in self._servers.keys() - ports:
            self._servers.pop(port).close()
        for port in ports:
            if agent and lease and port not in self._servers:
                listener = listen_on_loopback(port.command_port)
                accept = partial(self._accept_connection, lease, port)
                self._servers[port] = await asyncio.start_server(accept, sock=listener, limit=_READ_BYTES)
                if (host_port := listener.getsockname()[1]) != port.command_port:
                    agent.post_message(create_note(format_port_notice(port.command_port, host_port)), False)
        forwarded_ports = tuple(
            ForwardedPort(agent.name if agent else "", port.command_port, server.sockets[0].getsockname()[1])
            for port, server in self._servers.items()
        )
        self._session.emit(PortsChanged(forwarded_ports, source=f"lease-{id(self)}"))

    def _accept_connection(
        self, lease: Lease, port: WorkerPort, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._connection_tasks.add(task := asyncio.create_task(self._forward_connection(lease, port, reader, writer)))
        task.add_done_callback(self._connection_tasks.discard)

    async def _forward_connection(
        self, lease: Lease, port: WorkerPort, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection_id = next(self._connection_ids)

        def call_worker(method: str, *args: object) -> Awaitable[bytes]:
            return lease.call(f"ports.{method}", connection_id, *args)

        async def upload_data() -> None:
            while data := await reader.read(_READ_BYTES):
                await call_worker("write_data", data)
            await call_worker("write_data", b"")

        with closing(writer), suppress(OSError, LeaseLostError):
            await call_worker("open_connection", port)
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(upload_data())
                    while data := await call_worker("read_data"):
                        writer.write(data)
                        await writer.drain()
                    writer.write_eof()
            except* (OSError, LeaseLostError):
                pass  # either side may reset the connection
            await call_worker("close_connection")
