"""The connection state of one MCP server. It connects on first use, and reconnects after a lost connection."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp.catalog import McpCatalog
from harness_tui.core.mcp.connection_context import (
    ConnectionLostError,
    McpConnectionContext,
    SessionExpiredError,
    SignInRequiredError,
)
from harness_tui.core.mcp.server_config import McpServerDeclaration

if TYPE_CHECKING:
    from harness_tui.core.mcp.connection import McpConnection

T = TypeVar("T")
McpServerState = Literal["pending", "connecting", "connected", "failed", "needs-auth", "disabled"]
_ERROR_LOG_TAIL_LINES = 5
_REFRESH_DEBOUNCE_SECONDS = 0.1


class McpServer:
    def __init__(
        self,
        declaration: McpServerDeclaration,
        context: McpConnectionContext,
        on_change: Callable[[McpServer], None] = lambda server: None,
    ) -> None:
        self.declaration = declaration
        self.name = declaration.name
        self.config = declaration.server_config
        self.context = context
        self.state: McpServerState = (
            "failed" if declaration.error else "disabled" if self.config.disabled else "pending"
        )
        self.error = declaration.error
        self.catalog = McpCatalog()
        self._on_change = on_change
        self._connection: McpConnection | None = None
        self._connection_task: asyncio.Task[None] | None = None
        # includes tasks that are still closing their connection
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._connect_finished = asyncio.Event()
        self._refresh_lock = asyncio.Lock()
        context.log("\n".join(declaration.warnings))

    @property
    def is_usable(self) -> bool:
        return not self.declaration.error and not self.config.disabled

    def start(self) -> None:
        """Start connecting in the background, unless already connected or connecting."""
        if self._connection_task is None and self.is_usable:
            self._connect_finished = asyncio.Event()
            self._connection_task = asyncio.create_task(self._run_connection())
            self._connection_tasks.add(self._connection_task)
            self._connection_task.add_done_callback(self._connection_tasks.discard)
            self._set_state("connecting")

    async def wait_until_ready(self) -> None:
        """Wait until the current connection attempt, if any, has succeeded or failed."""
        while self.state == "connecting":
            await self._connect_finished.wait()

    async def connect(self) -> McpConnection:
        """Return the connection. Raises `HarnessError` if the server is unavailable.

        Concurrent callers share one attempt, which continues if one of them is cancelled.
        """
        self.start()
        await self.wait_until_ready()
        if self._connection is None:
            reason = f"It is disabled in {self.declaration.source}." if self.config.disabled else self.error
            raise HarnessError(
                f"The MCP server {self.name} is not available. {reason or 'The user disconnected it.'}", "unavailable"
            )
        return self._connection

    async def send_request(self, operation: Callable[[McpConnection], Awaitable[T]]) -> T:
        """Run `operation`. It is retried only after `SessionExpiredError`, when the server has not processed it."""
        try:
            return await self._send_request_once(operation)
        except SessionExpiredError:
            return await self._send_request_once(operation)

    async def refresh_catalog(self) -> None:
        """Fetch the catalog again if the server has reported a change."""
        async with self._refresh_lock:
            if (connection := self._connection) is None or not connection.lists_changed.is_set():
                return
            try:
                async with self.context.timeouts.enforce_timeout(self.config.startup_timeout / 1000):
                    catalog = await connection.fetch_catalog()
            except (HarnessError, TimeoutError) as error:
                self.context.log(f"Its changed lists could not be read. {error}")
                return
            if connection is self._connection and catalog != self.catalog:
                self.catalog = catalog
                self._on_change(self)

    async def close(self) -> None:
        if self._connection_task:
            self._disconnect("pending")
        if self._connection_tasks:
            await asyncio.wait(self._connection_tasks)

    async def set_enabled(self, is_enabled: bool) -> None:
        """Turn the server on or off for this session. Unlike after `close`, a call does not reconnect it."""
        self.config = replace(self.config, disabled=not is_enabled)
        await self.close()
        self._set_state("pending" if is_enabled else "disabled", self.declaration.error)

    async def sign_out(self) -> bool:
        await self.close()
        await _load_sdk()
        from harness_tui.core.mcp import connection as connection_module
        from harness_tui.core.mcp import oauth

        with connection_module.translate_errors():
            return await oauth.sign_out(self.config, self.context)

    async def _send_request_once(self, operation: Callable[[McpConnection], Awaitable[T]]) -> T:
        connection = await self.connect()
        timeout_seconds = self.config.timeout / 1000
        try:
            async with self.context.timeouts.enforce_timeout(timeout_seconds):
                return await operation(connection)
        except TimeoutError:
            reason = f"The MCP server {self.name} timed out after {timeout_seconds:g} s, and was told to stop"
            raise HarnessError(f"{reason}. The call may have had an effect.", "timeout") from None
        except (ConnectionLostError, SessionExpiredError) as error:
            if connection is self._connection:
                self._handle_failure(error)
            if isinstance(error, SessionExpiredError):
                raise
            reason = (
                f"The connection to the MCP server {self.name} was lost during the call, which may have had an effect"
            )
            raise HarnessError(f"{reason}. The next call reconnects. {self.error}".rstrip(), "unavailable") from None
        except HarnessError as error:
            raise HarnessError(f"The MCP server {self.name} could not do that. {error}", error.code) from None

    async def _run_connection(self) -> None:
        """Own one connection for its lifetime, because the SDK requires the same task to open and close it."""
        current_task = asyncio.current_task()
        try:
            await _load_sdk()
            from harness_tui.core.mcp.connection import open_connection

            def on_disconnect(reason: str) -> None:
                if self._connection_task is current_task:
                    self._handle_failure(ConnectionLostError(reason))

            watchdog = asyncio.create_task(self._enforce_startup_timeout(on_disconnect))
            try:
                async with open_connection(self.name, self.config, self.context, on_disconnect) as connection:
                    self.catalog = await connection.fetch_catalog()
                    self._connection = connection
                    self._set_state("connected")
                    await self._watch_catalog_changes(connection)
            finally:
                watchdog.cancel()
        except Exception as error:
            if self._connection_task is current_task:
                self._handle_failure(error)

    async def _enforce_startup_timeout(self, on_disconnect: Callable[[str], None]) -> None:
        timeout_seconds = self.config.startup_timeout / 1000
        try:
            async with self.context.timeouts.enforce_timeout(timeout_seconds):
                await self._connect_finished.wait()
        except TimeoutError:
            on_disconnect(f"It did not answer within {timeout_seconds:g} s.")

    async def _watch_catalog_changes(self, connection: McpConnection) -> None:
        listener_task = asyncio.create_task(connection.listen_for_changes())
        try:
            while await connection.lists_changed.wait():
                await self.refresh_catalog()
                await asyncio.sleep(_REFRESH_DEBOUNCE_SECONDS)  # a server may report a change after every list request
        finally:
            listener_task.cancel()

    def _handle_failure(self, error: Exception) -> None:
        if isinstance(error, SignInRequiredError):
            self._disconnect("needs-auth", str(error))
            return
        warnings = self.declaration.warnings
        log_tail = [
            line[:300]
            for line in dict.fromkeys(list(self.context.log_lines)[-_ERROR_LOG_TAIL_LINES:])
            if line not in warnings
        ]
        error_message = " ".join([str(error), *warnings]) + (
            "\nIts log ends:\n" + "\n".join(log_tail) if log_tail else ""
        )
        self._disconnect("failed", self.context.config.redact(error_message))

    def _disconnect(self, state: McpServerState, error_message: str = "") -> None:
        connection_task = self._connection_task
        self._connection_task = None
        self._connection = None
        if connection_task and connection_task is not asyncio.current_task():
            connection_task.cancel()
        self._set_state(state, error_message)

    def _set_state(self, state: McpServerState, error_message: str = "") -> None:
        self.state = state
        self.error = error_message
        if state != "connecting":
            self._connect_finished.set()
        self._on_change(self)


async def _load_sdk() -> None:
    """Import the SDK in a thread, because the import would block the event loop for about 0.3 s."""
    await asyncio.to_thread(importlib.import_module, f"{__package__}.connection")
