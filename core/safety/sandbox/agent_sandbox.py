"""Per-agent sandbox state. Polls for listening ports and new protected files while a process runs."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from harness_tui.core.agent.agent import Agent
from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.safety.events import ForwardedPort
from harness_tui.core.safety.sandbox.backend import SandboxBackend
from harness_tui.core.safety.sandbox.bubblewrap import BubblewrapBackend
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.port_forwarding import (
    MAX_PORTS,
    PortForwarder,
    format_port_notice,
    list_listening_ports,
)
from harness_tui.core.safety.sandbox.proxy.server import SandboxProxy
from harness_tui.core.safety.sandbox.quarantine import ProtectedPathMonitor
from harness_tui.core.settings.safety import SandboxSettings

_INITIAL_POLL_SECONDS, _MAX_POLL_SECONDS = 0.25, 4.0
_STARTUP_GRACE_SECONDS = 10  # seconds in which a command that is starting may not be visible yet
_MAX_UNOBSERVED_SECONDS = 3600  # where processes cannot be seen, a command counts as running until it is reviewed


class AgentSandbox:
    def __init__(
        self,
        agent: Agent,
        executor: Executor,
        backend: SandboxBackend,
        path_monitor: ProtectedPathMonitor,
        on_ports_changed: Callable[[], None],
        authorize_connection: ConnectionAuthorizer | None,
    ) -> None:
        """`authorize_connection` is None with `sandbox.network`, where commands need no proxy."""
        self.proxy = SandboxProxy(backend, authorize_connection) if authorize_connection else None
        self.executor = executor
        self.is_on_users_machine = True
        self.backend, self.path_monitor = backend, path_monitor
        self._command_start_times: dict[object, float] = {}  # the commands that are not reviewed yet
        self._agent, self._on_ports_changed = agent, on_ports_changed
        self._port_forwarders: dict[int, PortForwarder] = {}
        self._pending_notices: list[str] = []
        self._written_bytes: dict[str, int] | None = None  # at the last poll; reset when a command starts or ends
        self._poll_task: asyncio.Task[None] | None = None

    @property
    def ports(self) -> list[ForwardedPort]:
        return [
            ForwardedPort(self._agent.name, port, forwarder.host_port)
            for port, forwarder in sorted(self._port_forwarders.items())
        ]

    def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AbstractAsyncContextManager[LaunchSpec]:
        """Wrap `launch` to run under `filesystem_policy`. A check overrides this to relocate the policy."""
        return self.backend.wrap_launch(launch, filesystem_policy, settings, required_paths)

    def handle_command_start(self, command: object) -> None:
        """Start polling with backoff. The kernel reports neither a new listener nor a namespace's last exit."""
        self._command_start_times[command], self._written_bytes = time.monotonic(), None
        if self._poll_task:
            self._poll_task.cancel()
        self._poll_task = self._agent.session.run_in_background(self._poll_until_idle())

    async def handle_command_end(self, command: object) -> None:
        self._command_start_times.pop(command, None)
        self._written_bytes = None
        if not await self.poll_state() and self._poll_task:
            self._poll_task.cancel()

    async def poll_state(self) -> bool:
        """Quarantine new protected paths and update port forwarding. Return whether a process may be running."""
        has_processes = self.backend.has_processes()
        self._written_bytes = self._written_bytes if has_processes else None
        for report in await self.path_monitor.quarantine_new_paths(
            self._measure_written_bytes() if has_processes else math.inf
        ):
            self._pending_notices.append(
                f"[{report} To create it, use write_file or unsandboxed: true, which ask the user.]"
            )
            self._agent.add_notice(f"A command was running in the sandbox. {report}", "warning")
        if isinstance(self.backend, BubblewrapBackend) and not self.backend.has_network:
            self._sync_port_forwarders(
                self.backend, list_listening_ports(self.backend.init_pid) if has_processes else set()
            )
        cutoff_time = time.monotonic() - (
            _STARTUP_GRACE_SECONDS if isinstance(self.backend, BubblewrapBackend) else _MAX_UNOBSERVED_SECONDS
        )
        self._command_start_times = {
            command: started for command, started in self._command_start_times.items() if started > cutoff_time
        }
        if not has_processes and not self._command_start_times and not self.backend.has_processes():
            self.path_monitor.stop_watching()
        return has_processes or bool(self._command_start_times)

    def pop_notices(self) -> list[str]:
        notices, self._pending_notices = self._pending_notices, []
        return notices

    async def close(self) -> None:
        if self._poll_task:
            self._poll_task.cancel()
        await self.poll_state()  # while the user's files can still be distinguished
        if self.proxy:
            await self.proxy.close()
        await self.backend.close()
        await self.poll_state()

    async def _poll_until_idle(self) -> None:
        interval_seconds = _INITIAL_POLL_SECONDS
        await asyncio.sleep(interval_seconds)
        while await asyncio.shield(self.poll_state()):
            await asyncio.sleep(interval_seconds)
            interval_seconds = min(interval_seconds * 1.25, _MAX_POLL_SECONDS)

    def _measure_written_bytes(self) -> float:
        """Return an upper bound on the bytes that sandboxed processes wrote since the last poll."""
        before, now = self._written_bytes, self.backend.get_written_bytes()
        self._written_bytes = now
        return sum(now.values()) - sum(before.values()) if before and now and before.keys() == now.keys() else math.inf

    def _sync_port_forwarders(self, backend: BubblewrapBackend, ports: set[int]) -> None:
        before = self.ports
        for port in self._port_forwarders.keys() - ports:
            self._port_forwarders.pop(port).close()
        for port in sorted(ports - self._port_forwarders.keys())[: MAX_PORTS - len(self._port_forwarders)]:
            forwarder = self._port_forwarders[port] = PortForwarder(self._agent.session, self.executor, backend, port)
            if forwarder.host_port != port and self.is_on_users_machine:
                self._pending_notices.append(f"[{format_port_notice(port, forwarder.host_port)}]")
        if self.ports != before:
            self._on_ports_changed()
