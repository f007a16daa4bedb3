"""Accepts the connections of one sandbox, and attributes each to a command by its proxy credentials."""

import asyncio
import itertools
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.safety.sandbox.backend import SandboxBackend
from harness_tui.core.safety.sandbox.proxy.environment import build_proxy_variables, read_tool_proxies
from harness_tui.core.safety.sandbox.proxy.route import CommandRoute

MAX_CONNECTIONS = 256  # at once; further ones wait in the listener's backlog
_MAX_ROUTES = 256
_ACCEPT_RETRY_SECONDS = 1


class SandboxProxy:
    def __init__(self, backend: SandboxBackend, authorize_connection: ConnectionAuthorizer) -> None:
        self._backend = backend
        self._authorize_connection = authorize_connection
        self._password = os.urandom(12).hex()
        self._route_ids = itertools.count(1)
        self._routes: dict[str, CommandRoute] = {}
        self._tool_proxies: dict[str, str] | None = None
        self._accept_task: asyncio.Task[None] | None = None
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def register_command(
        self, agent_name: str, command: str, env: Mapping[str, str], home: Path
    ) -> tuple[CommandRoute, dict[str, str]]:
        """Return the route of `command`, and the variables that send its traffic here. `env` is the user's."""
        if self._tool_proxies is None:
            self._tool_proxies = read_tool_proxies(env, home)
        if len(self._routes) >= _MAX_ROUTES:
            del self._routes[min(self._routes, key=lambda each: not self._routes[each].ended.is_set())]
        route_id = str(next(self._route_ids))
        user_env = {name: value for name, value in env.items() if name.lower().endswith("_proxy")}
        route = self._routes[route_id] = CommandRoute(agent_name, command, user_env, self._tool_proxies)
        address = f"{self._password}@127.0.0.1:{self._backend.open_proxy_port(self._start_accepting)}"
        return route, build_proxy_variables(route_id, address, self._tool_proxies, env)

    async def close(self) -> None:
        self._is_closed = True
        tasks = [*filter(None, [self._accept_task]), *self._connection_tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _find_route(self, credentials: str) -> tuple[CommandRoute, str] | None:
        """Return the route and the tool name in `credentials`, which are `ID[-TOOL]:PASSWORD`, or None to refuse them.

        Only the sandbox reaches a listener in its network namespace, so a client there may omit them.
        """
        from hmac import compare_digest

        user_name, _, password = credentials.partition(":")
        route_id, _, tool = user_name.partition("-")
        if not (self._backend.has_private_loopback or compare_digest(password.encode(), self._password.encode())):
            return None
        latest_route = min(reversed(self._routes.values()), key=lambda each: each.ended.is_set())
        return self._routes.get(route_id, latest_route), tool

    def _start_accepting(self, listener: socket.socket) -> None:
        """Take ownership of `listener`, which replaces that of an earlier network namespace."""
        if self._is_closed:
            listener.close()
            return
        if self._accept_task:
            self._accept_task.cancel()
        listener.setblocking(False)
        self._accept_task = asyncio.create_task(self._accept_connections(listener))
        self._accept_task.add_done_callback(lambda _: listener.close())

    async def _accept_connections(self, listener: socket.socket) -> None:
        while True:
            while len(self._connection_tasks) >= MAX_CONNECTIONS:
                await asyncio.wait(self._connection_tasks, return_when=asyncio.FIRST_COMPLETED)
            try:
                client_socket, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # for example, no descriptor is free
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            task = asyncio.create_task(self._serve_connection(client_socket))
            self._connection_tasks.add(task)
            task.add_done_callback(self._connection_tasks.discard)

    async def _serve_connection(self, client_socket: socket.socket) -> None:
        from harness_tui.core.safety.sandbox.proxy.connection import serve_client  # most commands never connect

        with suppress(OSError):
            await serve_client(client_socket, self._find_route, self._authorize_connection)
