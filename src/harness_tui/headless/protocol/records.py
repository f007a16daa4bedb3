"""Formats the protocol's records that describe the session."""

from collections.abc import Sequence

from harness_tui import __version__
from harness_tui.core.api.headless import get_model_id
from harness_tui.core.api.mcp import McpServerStatus
from harness_tui.core.api.scripts import SessionCatalog, to_claude_tool_name
from harness_tui.core.api.usage import ContextBreakdown
from harness_tui.core.models.messages import Json
from harness_tui.core.settings.modes import to_claude_mode_name

CLAUDE_CODE_VERSION = "2.1.361"
"""The version whose protocol this one is compared with. The SDK turns features off below a minimum."""

_VERSIONS = {"claude_code_version": CLAUDE_CODE_VERSION, "harness_tui_version": __version__}
_BUILT_IN_AGENTS = (("general-purpose", "Does one self-contained job."), ("Explore", "Only reads and searches."))


def format_init(catalog: SessionCatalog, servers: Sequence[McpServerStatus]) -> Json:
    """Return the record that starts each turn."""
    return {
        "type": "system",
        "subtype": "init",
        "cwd": str(catalog.workspace),
        "model": get_model_id(catalog.model),
        "tools": [to_claude_tool_name(name) for name in catalog.tool_names],
        "mcp_servers": [{"name": each.name, "status": _format_state(each)} for each in servers],
        "permissionMode": to_claude_mode_name(catalog.mode),
        "slash_commands": ["clear", *(each.name for each in catalog.commands)],
        "agents": [name for name, _ in (*_BUILT_IN_AGENTS, *catalog.agents)],
        "skills": catalog.skill_names,
        "plugins": [{"name": name, "path": path} for name, path in catalog.plugins],
        "output_style": "default",
        **_VERSIONS,
    }


def format_server_info(catalog: SessionCatalog) -> Json:
    """Return the response to `initialize`."""
    model_id = get_model_id(catalog.model)
    return {
        "commands": [
            {"name": each.name, "description": each.description, "argumentHint": each.hint} for each in catalog.commands
        ],
        "agents": [{"name": name, "description": text} for name, text in (*_BUILT_IN_AGENTS, *catalog.agents)],
        "models": [{"value": catalog.model, "displayName": model_id, "description": "The current model"}],
        "output_style": "default",
        "available_output_styles": ["default"],
        "account": {},
        "current_permission_mode": to_claude_mode_name(catalog.mode),
        "hook_on_failure_supported": True,
        "session_state": "idle",
        **_VERSIONS,
    }


def format_mcp_status(server: McpServerStatus) -> Json:
    tools = [{"name": tool.name, "description": tool.description} for tool in server.catalog.tools]
    status = {"name": server.name, "status": _format_state(server), "tools": tools}
    return status | ({"error": server.error} if server.error else {})


def format_context_usage(breakdown: ContextBreakdown) -> Json:
    return {
        "categories": [{"name": name, "tokens": count, "color": ""} for name, count in breakdown.tokens_by_category],
        "totalTokens": breakdown.used_tokens,
        "maxTokens": breakdown.window,
        "rawMaxTokens": breakdown.window,
        "percentage": round(100 * breakdown.used_tokens / breakdown.window, 1),
        "model": get_model_id(breakdown.model),
        "isAutoCompactEnabled": True,
        **{key: [] for key in ("memoryFiles", "mcpTools", "agents", "gridRows")},
    }


def format_user_text(text: str, **fields: object) -> Json:
    return {"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": text}]}, **fields}


def _format_state(server: McpServerStatus) -> str:
    return "pending" if server.state == "connecting" else server.state
