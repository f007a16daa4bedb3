"""`--permission-prompt-tool`: sends each permission request to a tool of an MCP server."""

import msgspec

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.mcp.manager import McpServerManager
from harness_tui.core.models.messages import Json, ToolCall
from harness_tui.core.text import one_line


class PermissionPromptTool:
    def __init__(self, session: Session, servers: McpServerManager, name: str) -> None:
        self._session = session
        self._servers = servers
        self._name = name

    async def connect(self) -> None:
        """Connect to the tool's server. Raises `SettingsError` if no server has the tool."""
        if server := self._servers.find_server_for_tool(self._name):
            await server.connect()
        if not server or self._name not in self._session.tools:
            raise SettingsError(
                f"--permission-prompt-tool: no MCP server has the tool {self._name}; write mcp__SERVER__TOOL."
            )

    async def send_request(self, agent: Agent, request: Json) -> Json:
        """Return the JSON object in the tool's result for `request`. Raises `HarnessError` if there is none."""
        if (tool := self._session.tools.get(self._name)) is None:
            raise HarnessError(f"{self._name} is no longer available.", "unavailable")
        arguments = {key: request[key] for key in ("tool_name", "input", "tool_use_id")}
        result = await tool.run(Call(agent, ToolCall(request["tool_use_id"], self._name, arguments), 0), arguments)
        outcome = ToolOutcome(result) if isinstance(result, str) else result
        try:
            return msgspec.json.decode("" if outcome.is_error else outcome.text, type=Json)
        except msgspec.DecodeError:
            raise HarnessError(f"{self._name} returned no decision: {one_line(outcome.text, 200)}") from None
