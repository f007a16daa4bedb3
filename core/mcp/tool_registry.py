"""Tracks which MCP tools each agent has. Connections are shared, but an agent's prompt has only its own tools."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from harness_tui.core.agent.access import ToolAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.system_prompt import update_tool_specs
from harness_tui.core.agent.tool import AnyTool, Call, Tool, ToolOutcome
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import AgentLeft
from harness_tui.core.mcp import names
from harness_tui.core.mcp.catalog import McpCatalog, RemoteTool, normalize_schema
from harness_tui.core.mcp.manager import McpServerChanged, McpServerManager
from harness_tui.core.mcp.schemas import rename_invalid_parameters
from harness_tui.core.mcp.server import McpServer
from harness_tui.core.models.exchange import ToolSpec
from harness_tui.core.models.messages import Json, create_note, encode_json
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer

CONNECT_TOOL_NAME = "connect_mcp"
STARTUP_WAIT_SECONDS = 10
"""How long an agent's first request waits for preloaded servers. Slower servers are added to a later request."""

MAX_CHAT_TOOLS = 128
"""Chat Completions servers reject a request with more tools."""

MAX_ALERTED_WARNINGS = 5
_SCHEMA_BYTES_PER_TOKEN = 1.5  # schema bytes per token of context window: over a third of the window
ToolPatternsByServer = dict[str, tuple[str, ...]]
"""The tool name patterns that an agent requested, keyed by server name."""


class McpToolRegistry:
    def __init__(self, session: Session, tool_policies: ToolPolicyEnforcer, servers: McpServerManager) -> None:
        self._session = session
        self._tool_policies = tool_policies
        self._servers = servers
        self.is_tool_enabled: Callable[[str], bool] = lambda name: True  # replaced if a flag selects tools
        # Keyed by server name, then by the remote tool name.
        self._tools: dict[str, tuple[McpCatalog, dict[str, AnyTool]]] = {}
        self._patterns_by_agent: dict[str, ToolPatternsByServer] = {}
        # by agent: the conversation epoch in which its tools were last synchronized
        self._synced_epochs: dict[str, int] = {}
        self.context_provider = ContextProvider("MCP servers", self._format_context, in_system_prompt=True)
        session.subscribe(McpServerChanged, self._register_server_tools)
        session.subscribe(AgentLeft, self._on_agent_left)

    async def connect(self, agent: Agent, name: str, patterns: Sequence[str] = ()) -> list[str]:
        """Give `agent` the tools of server `name` that match `patterns`, from its next request. Return their names.

        Raises `HarnessError` if the server is unavailable, no tool matches, or the tools exceed the model's limits.
        """
        server = self._servers.get(name)
        await self._servers.send_request(server, agent, lambda connection: server.refresh_catalog())
        patterns_by_server = self._get_tool_patterns(agent)
        patterns = (*patterns_by_server.get(server.name, ()), *patterns) if patterns else ("*",)
        specs = self._select_tools(agent, server, patterns)
        all_tool_names = ", ".join(self._tools[server.name][1])
        if all_tool_names and not specs:
            raise HarnessError(
                f"None of {server.name}'s tools matches, or is meant for you. It has: {all_tool_names}.", "not_found"
            )
        if not self._fits_in_window(agent, server, specs):
            raise HarnessError(
                f"{len(specs)} more tools are too many for this model. Call {CONNECT_TOOL_NAME} again, "
                f"with the few that you need as `tools`. {server.name} has: {all_tool_names}.",
                "limit_exceeded",
            )
        patterns_by_server[server.name] = tuple(dict.fromkeys(patterns))
        self._session.save_value(f"mcp/{agent.name}", patterns_by_server)
        self._synced_epochs.pop(agent.name, None)
        return [spec.name for spec in specs]

    def _format_context(self, agent: Agent) -> str:
        if (
            not self._servers.servers_by_name
            or agent.small_context
            or not agent.role.allows_tool(self._session.tools[CONNECT_TOOL_NAME])
        ):
            return ""
        server_labels = [
            f"{server.name} ({server.config.description[:200]})" if server.config.description else server.name
            for server in self._servers.servers_by_name.values()
            if server.is_usable
        ]
        return (
            f"MCP servers, whose tools {CONNECT_TOOL_NAME} gives you: {', '.join(server_labels)}."
            if server_labels
            else ""
        )

    def _get_tool_patterns(self, agent: Agent) -> ToolPatternsByServer:
        if agent.name not in self._patterns_by_agent:
            preloaded = {
                name: ("*",)
                for name, server in self._servers.servers_by_name.items()
                if self._is_preloaded(agent, server)
            }
            stored = self._session.load_value(f"mcp/{agent.name}", ToolPatternsByServer, {})
            self._patterns_by_agent[agent.name] = preloaded | {
                name: stored[name] for name in stored if name in self._servers.servers_by_name
            }
        return self._patterns_by_agent[agent.name]

    def _is_preloaded(self, agent: Agent, server: McpServer) -> bool:
        """Return whether `server` has `always_load` set or is named in the definition of `agent`."""
        is_named_by_role = any(
            self._servers.find_server_for_tool(f"{name}__") is server for name in agent.role.tools or ()
        )
        # `--tools` selects built-in tools only, so the servers must not depend on one of those.
        is_unreachable = self._session.config.flags.tools is not None and not self.is_tool_enabled(CONNECT_TOOL_NAME)
        may_use_servers = agent.role.tools is None or CONNECT_TOOL_NAME in agent.role.tools
        return is_named_by_role or ((server.config.always_load or is_unreachable) and may_use_servers)

    def _select_tools(self, agent: Agent, server: McpServer, patterns: Sequence[str]) -> list[ToolSpec]:
        role_tools = agent.role.tools
        allowed = (
            ["*"]
            if role_tools is None or CONNECT_TOOL_NAME in role_tools
            else [*role_tools, *(f"{name}__*" for name in role_tools)]
        )
        exact = set(patterns)
        globs = [each for each in patterns if not set("*?[").isdisjoint(each)]
        return [
            tool.spec
            for remote_name, tool in self._tools[server.name][1].items()
            if any(name in exact or any(fnmatchcase(name, each) for each in globs) for name in (remote_name, tool.name))
            and any(fnmatchcase(tool.name, each) for each in allowed)
            and self._tool_policies.is_tool_available(agent.role, tool.name)
            and self.is_tool_enabled(tool.name)
        ]

    def _fits_in_window(self, agent: Agent, server: McpServer, specs: list[ToolSpec]) -> bool:
        """Return whether `specs` fit the model's limits. Compaction cannot shrink tool definitions."""
        total = [
            *specs,
            *(spec for spec in agent.conversation.prompt.tools if not self._servers.find_server_for_tool(spec.name)),
        ]
        for name, patterns in self._get_tool_patterns(agent).items():
            prefix = self._servers.prefixes[name]
            if name != server.name:
                prompt_tools = [spec for spec in agent.conversation.prompt.tools if spec.name.startswith(prefix)]
                pending = name in self._tools and not self._servers.servers_by_name[name].config.always_load
                total += (
                    self._select_tools(agent, self._servers.servers_by_name[name], patterns)
                    if pending
                    else prompt_tools
                )
        too_many = agent.model.provider.api == "chat" and len(total) > MAX_CHAT_TOOLS
        return not too_many and len(encode_json(total)) <= agent.model.window * _SCHEMA_BYTES_PER_TOKEN

    async def sync_agent_tools(self, agent: Agent) -> None:
        if not self._servers.servers_by_name:
            return
        if agent.name not in self._patterns_by_agent:
            await self._start_preloaded_servers(agent)
        servers = [self._servers.servers_by_name[name] for name in self._get_tool_patterns(agent)]
        for server in servers:
            await server.refresh_catalog()  # a tool that the last call added must be in this request
        if self._synced_epochs.get(agent.name) != agent.conversation.epoch:
            for server in servers:
                if server.name in self._tools:
                    self._add_tools_to_prompt(agent, server)
            self._synced_epochs[agent.name] = agent.conversation.epoch

    async def _start_preloaded_servers(self, agent: Agent) -> None:
        self._get_tool_patterns(agent)
        preloaded = [server for server in self._servers.servers_by_name.values() if self._is_preloaded(agent, server)]
        for server in preloaded:
            if server.state == "pending":
                server.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(STARTUP_WAIT_SECONDS if self._session.requests.interactive else None):
                for server in preloaded:
                    if server.state == "connecting":
                        agent.set_activity("thinking", f"connecting to {server.name}")
                        await server.wait_until_ready()

    def _add_tools_to_prompt(self, agent: Agent, server: McpServer) -> None:
        prefix = self._servers.prefixes[server.name]
        patterns_by_server = self._get_tool_patterns(agent)
        specs = self._select_tools(agent, server, patterns_by_server[server.name])
        if not self._fits_in_window(agent, server, specs):
            del patterns_by_server[server.name]
            text = (
                f"The MCP server {server.name} has too many tools to offer at once; {CONNECT_TOOL_NAME} can pick some."
            )
            agent.add_notice(text, "warning")
            agent.conversation.append(create_note(text))
            return
        is_new = not any(spec.name.startswith(prefix) for spec in agent.conversation.prompt.tools)
        update_tool_specs(
            agent, specs, f"the MCP server {server.name} {'was connected' if is_new else 'changed'}", prefix
        )
        if is_new and specs and server.catalog.instructions:
            text = f"The MCP server {server.name} says:\n{server.catalog.instructions}"
            agent.conversation.append(create_note(text, f"the MCP server {server.name}"))

    def _register_server_tools(self, event: McpServerChanged) -> None:
        status = event.status
        catalog, old = self._tools.get(status.name, (None, {}))
        if status.state != "connected" or status.catalog == catalog:
            return
        if warnings := [each for each in status.catalog.warnings if not catalog or each not in catalog.warnings]:
            suffix = f" `harness-tui doctor` lists all {len(warnings)}." if len(warnings) > MAX_ALERTED_WARNINGS else ""
            self._session.emit_alert(f"MCP server {status.name}: {' '.join(warnings[:MAX_ALERTED_WARNINGS])}{suffix}")
        for tool in old.values():
            del self._session.tools[tool.name]
        local_names = names.build_tool_names(status.prefix, (remote_tool.name for remote_tool in status.catalog.tools))
        server = self._servers.servers_by_name[status.name]
        tools = {
            remote_tool.name: self._build_tool(server, remote_tool, local_names[remote_tool.name])
            for remote_tool in status.catalog.tools
        }
        self._tools[status.name] = (status.catalog, tools)
        self._session.add_tools(*tools.values())
        self._synced_epochs.clear()

    def _build_tool(self, server: McpServer, remote_tool: RemoteTool, name: str) -> AnyTool:
        """Wrap `remote_tool`. The server's annotations, such as the read-only hint, are untrusted and ignored."""
        schema, original_names = rename_invalid_parameters(normalize_schema(remote_tool.schema))
        return Tool(
            name,
            remote_tool.description,
            dict,
            "execute" if remote_tool.operation == "call" else "read",
            partial(self._run_tool, server, remote_tool, original_names),
            lambda call, arguments: [ToolAccess(name, _restore_parameter_names(arguments, original_names))],
            agent_kinds=frozenset(),
            schema=schema,
        )

    async def _run_tool(
        self, server: McpServer, remote_tool: RemoteTool, original_names: dict[str, str], call: Call, arguments: Json
    ) -> ToolOutcome:
        arguments = _restore_parameter_names(arguments, original_names)
        directory = self._session.output_directory
        return await self._servers.send_request(
            server,
            call.agent,
            lambda connection: connection.run_tool(remote_tool, arguments, directory, call.stream_output),
        )

    async def resolve_missing_tool(self, call: Call) -> AnyTool | None:
        """Resolve a tool that a resumed conversation lists before its server starts, or another agent named."""
        agent = call.agent
        name = call.request.name
        if (server := self._servers.find_server_for_tool(name)) is None:
            return None
        prompt_tools = tuple(
            spec.name
            for spec in agent.conversation.prompt.tools
            if self._servers.find_server_for_tool(spec.name) is server
        )
        if name in prompt_tools:
            await self._servers.send_request(server, agent, lambda connection: server.refresh_catalog())
            self._get_tool_patterns(agent).setdefault(server.name, prompt_tools)
        elif not agent.role.allows_tool(self._session.tools[CONNECT_TOOL_NAME]):
            return None
        elif server.state == "connected":
            await self.connect(agent, server.name, [name])
        else:
            raise HarnessError(
                f"The MCP server {server.name} is not connected; call {CONNECT_TOOL_NAME} first.", "invalid_state"
            )
        return self._session.tools.get(name)

    def _on_agent_left(self, event: AgentLeft) -> None:
        self._patterns_by_agent.pop(event.agent, None)
        self._synced_epochs.pop(event.agent, None)


def _restore_parameter_names(arguments: Json, original_names: dict[str, str]) -> Json:
    return {original_names.get(name, name): value for name, value in arguments.items()}
