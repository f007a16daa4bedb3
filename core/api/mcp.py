"""The state of MCP servers, and their connections."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp.elicitation import FormElicitation, FormField, FormResponse, FormValue, UrlElicitation
from harness_tui.core.mcp.manager import McpServerChanged, McpServerStatus
from harness_tui.core.mcp.names import build_tool_names
from harness_tui.core.mcp.server_config import McpServerConfig, McpServerDeclaration, parse_server_declaration

__all__ = [
    "FormElicitation",
    "FormField",
    "FormResponse",
    "FormValue",
    "McpApi",
    "McpServerChanged",
    "McpServerConfig",
    "McpServerDeclaration",
    "McpServerStatus",
    "UrlElicitation",
    "build_tool_names",
    "parse_server_declaration",
]


class McpApi(Facade):
    """An operation that takes a server's name raises `HarnessError` if there is no such server."""

    @operation
    async def list_statuses(self) -> tuple[McpServerStatus, ...]:
        return tuple(self._services.mcp_servers.list_statuses())

    @operation
    async def get_status_and_log(self, name: str) -> tuple[McpServerStatus, tuple[str, ...]]:
        server = self._services.mcp_servers.get(name)
        return self._services.mcp_servers.get_status(server), tuple(server.context.log_lines)

    @operation
    async def connect(self, name: str) -> None:
        """Start a new connection, closing any current one. `McpServerChanged` events report the outcome."""
        server = self._services.mcp_servers.get(name)
        await server.close()
        if not server.is_usable:
            await server.connect()
        server.start()

    @operation
    async def wait_until_ready(self, name: str) -> None:
        """Wait until a connection attempt in progress has succeeded or failed."""
        await self._services.mcp_servers.get(name).wait_until_ready()

    @operation
    async def disconnect(self, name: str) -> None:
        await self._services.mcp_servers.get(name).close()

    @operation
    async def set_enabled(self, name: str, is_enabled: bool) -> None:
        await self._services.mcp_servers.get(name).set_enabled(is_enabled)

    @operation
    async def sign_out(self, name: str) -> None:
        server = self._services.mcp_servers.get(name)
        if not server.config.url or not await server.sign_out():
            raise HarnessError(f"You are not signed in to {name}.", "invalid_state")
