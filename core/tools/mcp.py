"""The `connect_mcp` tool, which adds an MCP server's tools to an agent."""

from typing import Annotated

from msgspec import Meta

from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.mcp.tool_registry import CONNECT_TOOL_NAME, McpToolRegistry
from harness_tui.core.text import pluralize

_MAX_LISTED_TOOLS = 50


class ConnectMcpArgs(Args, frozen=True):
    name: str
    tools: Annotated[tuple[str, ...], Meta(description="Only these")] = ()


class McpTools:
    def __init__(self, mcp_tools: McpToolRegistry) -> None:
        self._mcp_tools = mcp_tools

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                CONNECT_TOOL_NAME,
                "Get an MCP server's tools.",
                ConnectMcpArgs,
                "coordinate",
                self._connect_mcp,
                parallel=True,
            ),
        ]

    async def _connect_mcp(self, call: Call, args: ConnectMcpArgs) -> ToolOutcome:
        tool_names = await self._mcp_tools.connect(call.agent, args.name.strip(), args.tools)
        suffix = f" and {len(tool_names) - _MAX_LISTED_TOOLS:,} more" if len(tool_names) > _MAX_LISTED_TOOLS else ""
        text = (
            f"You now have: {', '.join(tool_names[:_MAX_LISTED_TOOLS])}{suffix}." if tool_names else "It has no tools."
        )
        return ToolOutcome(f"Connected to {args.name}. {text}", summary=pluralize(len(tool_names), "tool"))
