"""Manages the session's MCP servers, whose connections all agents share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event, UserRequest
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.mcp import names
from harness_tui.core.mcp.catalog import McpCatalog
from harness_tui.core.mcp.connection_context import McpConnectionContext, McpRelay
from harness_tui.core.mcp.server import McpServer, McpServerState
from harness_tui.core.mcp.server_config import McpServerDeclaration, list_declared_servers

if TYPE_CHECKING:
    from harness_tui.core.mcp.connection import McpConnection

T = TypeVar("T")


class McpServerStatus(Struct, frozen=True):
    name: str
    state: McpServerState
    error: str = msgspec.field(name="problem")
    transport: str
    target: str
    source: str
    prefix: str
    catalog: McpCatalog


class McpServerChanged(Event, frozen=True):
    status: McpServerStatus


class McpServerManager:
    def __init__(self, session: Session, executor: Executor) -> None:
        self._session = session
        self._executor = executor
        self.servers_by_name: dict[str, McpServer] = {}
        self.prefixes: dict[str, str] = {}
        self._callers: dict[str, list[Agent]] = {}
        self._pending_user_requests: dict[str, set[asyncio.Task[object]]] = {}
        self.add(list_declared_servers(session.config))

    def add(self, servers: Iterable[McpServerDeclaration]) -> None:
        """Register `servers`, replacing any with the same name. Must be called before the session opens."""
        session = self._session
        for each in servers:
            ask_user = partial(self._ask_user, each.name) if session.requests.interactive else None
            self.servers_by_name[each.name] = McpServer(
                each,
                McpConnectionContext(session.config, self._executor, ask_user),
                self._on_server_changed,
            )
            self._callers[each.name] = []
            self._pending_user_requests[each.name] = set()
        self.prefixes = names.build_server_prefixes(self.servers_by_name)

    def set_relay(self, relay: McpRelay) -> None:
        """Reach the servers of type `sdk` through `relay`. Must be called before the session opens."""
        for server in self.servers_by_name.values():
            server.context.relay = relay

    def get(self, name: str) -> McpServer:
        """Return the server with this name or prefix, ignoring case. Raises `HarnessError` if there is none."""
        aliases = {each.casefold(): each for each in self.servers_by_name} | {
            prefix[5:-2]: each for each, prefix in self.prefixes.items()
        }
        if found := self.servers_by_name.get(name) or self.servers_by_name.get(
            aliases.get(name) or aliases.get(name.casefold(), name)
        ):
            return found
        available_text = (
            f"there are: {', '.join(self.servers_by_name)}" if self.servers_by_name else "none is configured"
        )
        if any(trust_item.setting.startswith("mcp_servers.") for trust_item in self._session.config.untrusted_items):
            available_text += ". The project's own servers are ignored until the user trusts it"
        raise HarnessError(f"There is no MCP server named {name!r}; {available_text}.", "not_found")

    def find_server_for_tool(self, tool_name: str) -> McpServer | None:
        return next(
            (self.servers_by_name[name] for name, prefix in self.prefixes.items() if tool_name.startswith(prefix)), None
        )

    def list_statuses(self) -> list[McpServerStatus]:
        return [self.get_status(server) for server in self.servers_by_name.values()]

    def get_status(self, server: McpServer) -> McpServerStatus:
        name = server.name
        declaration = server.declaration
        location_fields = (server.config.type, self._session.config.redact(declaration.target), declaration.source)
        return McpServerStatus(name, server.state, server.error, *location_fields, self.prefixes[name], server.catalog)

    async def send_request(
        self, server: McpServer, agent: Agent, operation: Callable[["McpConnection"], Awaitable[T]]
    ) -> T:
        """Run `operation`. Its user requests are attributed to `agent` and cancelled with the last call."""
        callers = self._callers[server.name]
        callers.append(agent)
        try:
            return await server.send_request(operation)
        finally:
            callers.remove(agent)
            for request_task in () if callers else self._pending_user_requests[server.name]:
                request_task.cancel()

    async def _ask_user(self, name: str, request: UserRequest) -> object:
        session = self._session
        callers = self._callers[name]
        if not callers:
            return await session.requests.ask(session.lead, request, object, blocking=False)
        request_task = asyncio.create_task(session.requests.ask(callers[-1], request, object))
        self._pending_user_requests[name].add(request_task)
        try:
            await asyncio.wait([request_task])
            return None if request_task.cancelled() else request_task.result()
        finally:
            request_task.cancel()
            self._pending_user_requests[name].discard(request_task)

    def _on_server_changed(self, server: McpServer) -> None:
        self._session.emit(McpServerChanged(self.get_status(server)))
        if server.state in ("failed", "needs-auth") and not self._callers[server.name]:
            self._alert_server_error(server)

    def _alert_server_error(self, server: McpServer) -> None:
        self._session.emit_alert(f"MCP server {server.name}: {server.error.splitlines()[0]}")

    async def start_servers(self) -> None:
        for server in self.servers_by_name.values():
            if server.declaration.error:
                self._alert_server_error(server)
            elif server.config.always_load:
                server.start()
        if not self._session.requests.interactive:
            for server in self.servers_by_name.values():
                await server.wait_until_ready()  # a headless run must get the same tools and commands every time

    async def close_servers(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers_by_name.values()))
