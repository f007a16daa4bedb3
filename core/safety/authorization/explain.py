"""Evaluates the permission policy for a call without running it."""

from harness_tui.core.agent.access import Access, FetchAccess, Read, RunAccess, ToolAccess, WriteAccess
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.permissions.decision import PermissionDecision
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, parse_rule


async def explain_permission(session: Session, policy: PermissionPolicy, text: str) -> PermissionDecision:
    """Return the decision for `text`: a command, or a call in rule syntax such as `Edit(src/app.py)`."""
    lead, tool, value = session.lead, "bash", text
    try:
        rule = parse_rule(text, "allow", "", session.paths.workspace)
        if rule.tool.startswith("mcp__") or (rule.pattern and rule.tool in session.tools):
            tool, value = rule.tool, rule.pattern
    except SettingsError:
        pass  # a command
    path = session.paths.home / value[2:] if value.startswith("~/") else lead.working_directory / value
    access: Access | None = None
    if tool == "bash":
        access = RunAccess(value, lead.working_directory)
    elif tool in READ_TOOLS:
        access = Read(path)
    elif tool in WRITE_TOOLS:
        access = WriteAccess((path,), _get_empty_diff)
    elif tool == "web_fetch":
        access = FetchAccess(value if "://" in value else f"https://{value.removeprefix('domain:')}")
    elif tool.startswith("mcp__"):
        access = ToolAccess(tool, {})
    tool_decision = policy.decide_tool_call(lead, tool, {} if access else {"agent": value, "name": value})
    access_decision = (
        await policy.decide_access(lead, access, tool)
        if access
        else PermissionDecision("allow", "No rule speaks against it.")
    )
    return tool_decision if tool_decision and access_decision.verdict != "deny" else access_decision


async def _get_empty_diff() -> str:
    return ""
