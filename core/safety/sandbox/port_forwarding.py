"""Makes the ports that an agent's servers listen on reachable from the user's own loopback."""

import asyncio
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session_context import SessionContext
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.process import Process
from harness_tui.core.safety.sandbox.backend import DescriptorPassthrough
from harness_tui.core.safety.sandbox.bubblewrap import BubblewrapBackend
from harness_tui.core.safety.sandbox.proxy.listener_channel import PROXY_PORT

MAX_PORTS = 16
_TCP_LISTEN_STATE = "0A"


def list_listening_ports(pid: int) -> set[int]:
    """Return the listening TCP ports in the network namespace of `pid`, except the proxy's.

    A table is slow to read, so one with no other socket is skipped.
    """
    ports = set()
    for version, proxy_socket_count in (("", 1), ("6", 0)):
        with suppress(OSError):
            statistics = Path(f"/proc/{pid}/net/sockstat{version}").read_text()
            if re.search(rf"TCP{version}: inuse {proxy_socket_count}\b", statistics):
                continue
            rows = (line.split() for line in Path(f"/proc/{pid}/net/tcp{version}").read_text().splitlines()[1:])
            ports |= {int(row[1].partition(":")[2], 16) for row in rows if row[3] == _TCP_LISTEN_STATE}
    return ports - {PROXY_PORT}


def listen_on_loopback(preferred_port: int) -> socket.socket:
    """Listen on `preferred_port`, or on a free port if that one is taken."""
    try:
        return socket.create_server(("127.0.0.1", preferred_port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def format_port_notice(port: int, host_port: int) -> str:
    return f"The user reaches your port {port} at localhost:{host_port}."


class PortForwarder:
    """Forwards one port. The relay starts at the first connection, since most ports never get one."""

    def __init__(
        self, session: SessionContext[Agent], executor: Executor, backend: BubblewrapBackend, port: int
    ) -> None:
        self._session = session
        self._executor = executor
        self._backend = backend
        self._port = port
        self._listener = listen_on_loopback(port)
        self.host_port: int = self._listener.getsockname()[1]
        self._relay_task: asyncio.Task[Process] | None = None
        asyncio.get_running_loop().add_reader(self._listener, self._on_first_connection)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        if (
            self._relay_task
            and not self._relay_task.cancel()
            and not self._relay_task.cancelled()
            and not self._relay_task.exception()
        ):
            self._relay_task.result().stop()

    def _on_first_connection(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        fd, script = self._listener.fileno(), str(Path(__file__).with_name("relay.py"))
        argv = (*self._backend.build_nsenter_argv("-n"), sys.executable, "-I", "-S", script, str(fd), str(self._port))
        start = self._executor.start(argv, Path("/"), lambda _: None, confinement=DescriptorPassthrough(fd))
        self._relay_task = self._session.run_in_background(start)
