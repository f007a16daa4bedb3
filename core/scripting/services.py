"""Constructs the services that the flags of a script ask for."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.mcp.manager import McpServerManager
from harness_tui.core.mcp.tool_registry import McpToolRegistry
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.scripting.channel import ClientChannel
from harness_tui.core.scripting.tool_selection import ToolSelection


class ScriptServices:
    """Construct it once the session has its built-in tools and context providers."""

    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        permissions: PermissionAuthorizer,
        hooks: Hooks,
        mcp_servers: McpServerManager,
        mcp_tools: McpToolRegistry,
    ) -> None:
        flags = session.config.flags
        self.channel = ClientChannel(session.emit)
        self.tool_selection = ToolSelection(session)
        self.tool_selection.hide_disabled_tools()
        mcp_tools.is_tool_enabled = self.tool_selection.is_enabled
        self.structured_output = None
        self.prompt_tool = None
        if flags.json_schema is not None:
            from harness_tui.core.scripting.structured_output import StructuredOutputCollector  # slow to import

            self.structured_output = StructuredOutputCollector(session, flags.json_schema)
            session.add_tools(self.structured_output.tool)
        if flags.has_client:
            mcp_servers.set_relay(self._relay_mcp_message)
        if flags.client_hooks:
            from harness_tui.core.scripting.client_hooks import register_client_hooks

            register_client_hooks(session, hooks, self.channel, flags.client_hooks)
        if flags.permission_prompt_tool:
            from harness_tui.core.scripting.approvals import ApprovalTransport, ScriptApprover
            from harness_tui.core.scripting.prompt_tool import PermissionPromptTool

            transport: ApprovalTransport = self._send_permission_request
            if flags.permission_prompt_tool != "stdio":
                self.prompt_tool = PermissionPromptTool(session, mcp_servers, flags.permission_prompt_tool)
                transport = self.prompt_tool.send_request
            approver = ScriptApprover(session, rule_set, transport)
            permissions.approver = approver.request_permission
            session.requests.delegate = approver.answer_request

    async def _send_permission_request(self, _: Agent, request: Json) -> Json:
        return await self.channel.send_request({"subtype": "can_use_tool"} | request)

    async def _relay_mcp_message(self, server_name: str, message: Json) -> object:
        request = {"subtype": "mcp_message", "server_name": server_name, "message": message}
        return (await self.channel.send_request(request)).get("mcp_response")
