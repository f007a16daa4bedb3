"""The policy's decision on one access, before the user is asked."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.safety.permissions.rules import PermissionRule, RuleVerdict
from harness_tui.core.settings.modes import Mode


class PermissionDecision(Struct, frozen=True):
    verdict: RuleVerdict
    reason: str  # a sentence
    suggested_rules: tuple[str, ...] = ()  # that would allow it from now on
    requires_user: bool = False  # a hook's allow does not skip this prompt
    confinement: Literal["no", "yes", "read-only"] = "no"
    is_unsandboxed_inferred: bool = False  # unsandboxed by inference, not at the agent's request
    is_user_decision: bool = False


BYPASS_DECISION = PermissionDecision("allow", "The mode is bypass.")


def build_rule_decision(rule: PermissionRule, subject: str = "It") -> PermissionDecision:
    return PermissionDecision(rule.verdict, f"{subject} matches {rule}.", requires_user=rule.verdict == "ask")


def get_effective_mode(agent: Agent) -> Mode:
    """Return the mode for `agent`. `auto` becomes `ask` if the workspace contains the home directory."""
    session = agent.session
    role_mode = agent.role.permission_mode
    if agent.parent and agent.role.purpose != "hook" and role_mode != "dontAsk":
        role_mode = agent.parent.role.permission_mode or role_mode  # a teammate's mode also binds its subagents
    if role_mode and session.mode not in ("plan", "dontAsk"):
        return role_mode
    includes_home = session.mode in ("auto", "acceptEdits") and session.paths.workspace_contains_home
    return "ask" if includes_home else session.mode


def get_read_only_reason(agent: Agent) -> str:
    """Return why `agent` is read-only, or an empty string if it is not."""
    if inherited := agent.restriction or (agent.parent and get_read_only_reason(agent.parent)):
        return inherited
    return format_plan_mode_notice(agent) if agent.session.mode == "plan" else ""


def format_plan_mode_notice(agent: Agent) -> str:
    submit = ""
    if agent.role.kind == "lead" and not agent.small_context:
        can_ask = agent.session.requests.can_ask
        submit = " Call submit_plan when you have a plan." if can_ask else " Give your answer or plan as your reply."
    return f"Plan mode is on, so you may only read and run read-only commands.{submit}"


def get_root_agent(agent: Agent) -> Agent:
    """Return the lead or teammate at the top of the parent chain of `agent`."""
    return get_root_agent(agent.parent) if agent.parent else agent
