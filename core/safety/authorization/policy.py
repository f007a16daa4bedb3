"""Decides any access from the permission mode and the rules."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.agent.access import (
    Access,
    ConfirmationAccess,
    FetchAccess,
    Read,
    RunAccess,
    SearchAccess,
    ToolAccess,
    WriteAccess,
)
from harness_tui.core.agent.agent import Agent
from harness_tui.core.host.interface import Host
from harness_tui.core.host.path_lookup import evaluate_on_host, run_query
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.authorization.remote_policy import RemotePolicy
from harness_tui.core.safety.permissions.decision import (
    BYPASS_DECISION,
    PermissionDecision,
    build_rule_decision,
    get_effective_mode,
    get_read_only_reason,
)
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.restrictions import RestrictionCheck
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import PermissionRule, get_url_host
from harness_tui.core.safety.sandbox.manager import SandboxManager

if TYPE_CHECKING:
    from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService


class PermissionPolicy:
    """Evaluates the rules without asking the user."""

    def __init__(
        self,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        sandbox: SandboxManager,
        get_sensitive_files: Callable[[], "SensitiveFileService"],
    ) -> None:
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._sandbox = sandbox
        self._get_sensitive_files = get_sensitive_files

    async def decide_access(
        self, agent: Agent, access: Access, tool: str = "", arguments: Json | None = None
    ) -> PermissionDecision:
        """Return the decision on `access`. `tool` and `arguments` are those of the call that needs it."""
        await self._rule_set.load_nested_rules()
        host = agent.host
        if isinstance(host, RemotePolicy) and isinstance(access, Read | WriteAccess | RunAccess):
            if not host.is_engine_access(access):
                return await host.decide_access(agent, access, tool)
            host = agent.session.host
        decision = await self._decide_by_rules(agent, host, access, tool, arguments)
        if decision.verdict == "deny" or not self._rule_set.restrictions.switches:
            return decision
        check = self._create_restriction_check(agent)
        return check.check_prompt(await evaluate_on_host(host, lambda: check.check_access(access, decision)))

    def _create_restriction_check(self, agent: Agent) -> RestrictionCheck:
        return RestrictionCheck(agent, self._rule_set, self._file_policy)

    async def _decide_by_rules(
        self, agent: Agent, host: Host, access: Access, tool: str, arguments: Json | None
    ) -> PermissionDecision:
        session = agent.session
        match access:
            case Read(path):
                tool = tool if tool in ("glob", "grep") else "read_file"
                return await evaluate_on_host(host, lambda: self._file_policy.decide_read(agent, path, tool))
            case WriteAccess(paths, is_merge=is_merge):
                tool = tool if tool == "write_file" else "edit_file"
                host = session.host if is_merge else host
                return await evaluate_on_host(
                    host, lambda: self._file_policy.decide_write(agent, paths, tool, is_merge)
                )
            case RunAccess():
                decision = await self._decide_command(agent, access)
                if decision.verdict != "deny" and "git" in access.command:
                    decision = await self._check_git_reads(agent, access, decision)
                restrictions = self._rule_set.restrictions
                needs_sandbox = restrictions.sandbox_limit or "sandbox_enabled" in restrictions.switches
                sandbox_error = (await self._sandbox.get_status()).error if needs_sandbox else ""
                return self._create_restriction_check(agent).check_command(
                    access, decision, sandbox_error, get_effective_mode(agent) == "bypass"
                )
            case FetchAccess(url, private):
                name = get_url_host(url)
                ask_reason = f"{name} is this machine or a private address." if private else f"It contacts {name}."
                return self._apply_rules(
                    agent,
                    lambda rule: (
                        rule.matches_url(url) and not (private and rule.verdict == "allow" and name not in rule.pattern)
                    ),
                    PermissionDecision("ask", ask_reason, (f"WebFetch(domain:{name})",)),
                )
            case SearchAccess(query, search_host):
                search_decision = PermissionDecision("ask", f"It sends the query to {search_host}.", ("WebSearch",))
                return self._apply_rules(
                    agent, lambda rule: rule.matches_call("web_search", {"query": query}), search_decision
                )
            case ToolAccess(name, tool_arguments):
                tool_decision = PermissionDecision("ask", "What a server's tool does cannot be checked.", (name,))
                decision = self._apply_rules(agent, lambda rule: rule.matches_call(name, tool_arguments), tool_decision)
                if decision.verdict == "deny" or not (reason := get_read_only_reason(agent)):
                    return decision
                return (
                    replace(tool_decision, suggested_rules=(), requires_user=True)
                    if session.mode == "plan" and not agent.restriction
                    else PermissionDecision("deny", reason)
                )
            case ConfirmationAccess(name, _, ask_reason):
                if reason := get_read_only_reason(agent):
                    return PermissionDecision("deny", reason)
                confirm_decision = PermissionDecision("ask", ask_reason, (name,))
                return self._apply_rules(agent, lambda rule: rule.matches_call(name, arguments or {}), confirm_decision)

    def decide_tool_call(self, agent: Agent, tool: str, arguments: Json) -> PermissionDecision | None:
        """Return the decision of a deny or ask rule that matches `tool` and `arguments`, or None."""

        def matches_call(rule: PermissionRule) -> bool:
            return not rule.command_directory and rule.matches_call(tool, arguments)

        rule = self._rule_set.find_first_rule("deny", agent, matches_call)
        if not rule and get_effective_mode(agent) != "bypass":
            rule = self._rule_set.find_first_rule("ask", agent, matches_call)
        return self._create_restriction_check(agent).check_prompt(build_rule_decision(rule)) if rule else None

    async def _decide_command(self, agent: Agent, run: RunAccess) -> PermissionDecision:
        is_bypass = get_effective_mode(agent) == "bypass"
        if is_bypass and not self._rule_set.get_rules("deny") and not get_read_only_reason(agent):
            return BYPASS_DECISION
        from harness_tui.core.safety.permissions.command_policy import CommandPermissionCheck

        sandbox_error = BYPASS_DECISION.reason if is_bypass else (await self._sandbox.get_status()).error
        if not is_bypass and (sandbox_error or run.unsandboxed or self._rule_set.get_rules("allow", agent)):
            checkout = self._rule_set.path_classifier.get_checkout_root(run.working_directory)
            await agent.host.files.scan_for_secrets(Path(checkout))

        def list_known_secrets() -> Sequence[str]:
            list_locally = self._get_sensitive_files().list_known_secrets
            return run_query("secrets", list_locally, lambda files: files.list_known_secrets())

        def get_decision() -> PermissionDecision:
            check = CommandPermissionCheck(
                agent, run, sandbox_error, self._rule_set, self._file_policy, list_known_secrets
            )
            return check.get_decision()

        return await evaluate_on_host(agent.host, get_decision)

    async def _check_git_reads(self, agent: Agent, run: RunAccess, decision: PermissionDecision) -> PermissionDecision:
        """Return `decision`, or a stricter one if git would print a stored version of a file under a `Read` rule."""
        never_asks = run.approved or get_effective_mode(agent) == "bypass"
        rules = self._file_policy.list_file_rules("deny", None, False, "")
        rules += [] if never_asks else self._file_policy.list_file_rules("ask", None, False, "")
        if not (rules := [rule for rule in rules if rule.pattern]):
            return decision
        is_sandboxed = decision.confinement != "no"
        try:
            paths = await agent.host.search.list_files_printed_by_git(run.command, run.working_directory, is_sandboxed)
        except TimeoutError:
            reason = "Checking git's output against the Read rules timed out. Select fewer commits or paths."
            return replace(decision, verdict="deny" if never_asks else "ask", reason=reason, requires_user=True)
        matches = ((rule, path) for rule in rules for path in paths if self._file_policy.rule_matches_path(rule, path))
        if not (match := await asyncio.to_thread(lambda: next(matches, None))):
            return decision
        rule, path = match
        name = os.path.relpath(path, run.working_directory)
        reason = f"git would print {name}, which matches {rule}. Use --stat, or select other paths after `--`."
        return replace(decision, verdict=rule.verdict, reason=reason, suggested_rules=(), requires_user=True)

    def _apply_rules(
        self, agent: Agent, matches: Callable[[PermissionRule], bool], default_decision: PermissionDecision
    ) -> PermissionDecision:
        if rule := self._rule_set.find_first_rule("deny", agent, matches):
            return build_rule_decision(rule)
        if get_effective_mode(agent) == "bypass":
            return BYPASS_DECISION
        rule = self._rule_set.find_first_rule("ask", agent, matches) or self._rule_set.find_first_rule(
            "allow", agent, matches
        )
        return build_rule_decision(rule) if rule else default_decision
