"""Tests the connection to every MCP server, for `doctor`."""

import asyncio

from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.mcp.connection_context import McpConnectionContext
from harness_tui.core.mcp.server import McpServer
from harness_tui.core.mcp.server_config import McpServerDeclaration, list_declared_servers
from harness_tui.core.settings.config import Config
from harness_tui.core.text import pluralize


async def probe_servers(config: Config) -> list[tuple[str, bool, str]]:
    """Return the name, success flag and status message of each trusted server."""
    executor = Executor(config)
    try:
        return list(
            await asyncio.gather(
                *(
                    _probe_server(each, McpConnectionContext(config, executor, None))
                    for each in list_declared_servers(config)
                )
            )
        )
    finally:
        await executor.close()


async def _probe_server(declaration: McpServerDeclaration, context: McpConnectionContext) -> tuple[str, bool, str]:
    server = McpServer(declaration, context)
    try:
        server.start()
        await server.wait_until_ready()
        if server.state == "connected":
            tools = f"{pluralize(len(server.catalog.tools), 'tool')} ({server.catalog.server_info})."
            return declaration.name, True, " ".join([tools, *server.catalog.warnings, *declaration.warnings])
        if server.state == "disabled":
            return declaration.name, True, f"Disabled in {declaration.source}."
        hint = f" Check its entry in {declaration.source}." if server.is_usable and server.state == "failed" else ""
        error, _, log = server.error.partition("\n")
        return declaration.name, False, f"{error}{hint} {' '.join(log.split())}".rstrip()
    finally:
        await server.close()
