"""Applies `Restrictions` to the rules, and to the decision on an access."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.agent.access import Access, FetchAccess, Read, RunAccess, WriteAccess
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions.decision import PermissionDecision, build_rule_decision, get_root_agent
from harness_tui.core.safety.permissions.path_classifier import is_within_any
from harness_tui.core.safety.permissions.path_rules import compile_pattern
from harness_tui.core.safety.permissions.rules import get_url_host

if TYPE_CHECKING:
    from harness_tui.core.agent.agent import Agent
    from harness_tui.core.safety.permissions.file_policy import FilePolicy
    from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet


class RestrictionCheck:
    """Makes a decision for `agent` stricter where a restriction requires it."""

    def __init__(self, agent: Agent, rule_set: PermissionRuleSet, file_policy: FilePolicy) -> None:
        self._agent = agent
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._restrictions = rule_set.restrictions
        self._switches = rule_set.restrictions.switches

    def check_access(self, access: Access, decision: PermissionDecision) -> PermissionDecision:
        """Apply the restrictions on files outside the working directories, and on domains."""
        if isinstance(access, Read | WriteAccess):
            source = self._switches.get("no_external_reads" if isinstance(access, Read) else "no_external_writes")
            if source and (path := self._find_external_path(access)):
                return PermissionDecision("deny", f"{path} is outside the working directories, which {source} forbids.")
        if isinstance(access, FetchAccess) and (source := self._switches.get("no_unlisted_domains")):
            domain = get_url_host(access.url)
            if not self._restrictions.allows_domain(domain):
                return PermissionDecision("deny", f"{domain} is not an allowed domain under {source}.")
        return decision

    def check_command(
        self, run: RunAccess, decision: PermissionDecision, sandbox_error: str, is_bypass: bool
    ) -> PermissionDecision:
        """Keep `run` in the sandbox where only the sandbox can enforce a restriction."""
        source = self._restrictions.sandbox_limit
        if source and decision.confinement == "no" and decision.verdict != "deny":
            strict_source = self._switches.get("no_unsandboxed_commands")
            if sandbox_error:
                strict_source = strict_source or self._switches.get("sandbox_required")
            if not sandbox_error and not run.unsandboxed and (is_bypass or strict_source):
                decision = replace(decision, confinement="yes", is_unsandboxed_inferred=False)
            elif strict_source or is_bypass:
                remedy = f"There is no sandbox: {sandbox_error}" if sandbox_error else "Run it without unsandboxed."
                return PermissionDecision("deny", f"{strict_source or source} requires the sandbox. {remedy}")
            elif not run.approved:
                reason = f"Outside the sandbox, {source} cannot be enforced."
                return replace(decision, verdict="ask", reason=reason, suggested_rules=(), requires_user=True)
        elif is_bypass and "sandbox_enabled" in self._switches and not (sandbox_error or run.unsandboxed):
            decision = replace(decision, confinement="yes")
        return self._check_working_directory(run, decision)

    def check_prompt(self, decision: PermissionDecision) -> PermissionDecision:
        """Deny what would ask, if prompts are disabled."""
        if decision.verdict == "ask" and (source := self._switches.get("no_prompts")):
            return PermissionDecision("deny", f"{decision.reason} Permission prompts are disabled by {source}.")
        return decision

    def _check_working_directory(self, run: RunAccess, decision: PermissionDecision) -> PermissionDecision:
        """The sandbox always mounts the checkout, so it cannot enforce a deny rule that covers all of it."""
        if decision.confinement == "no" or decision.verdict == "deny":
            return decision
        for rule in self._file_policy.list_file_rules("deny", None, True, ""):
            matches_subtree = rule.pattern and compile_pattern(rule, self._agent.session.paths).matches_subtree
            if matches_subtree and self._file_policy.rule_matches_path(rule, str(run.working_directory)):
                if rule.tool == "read_file":
                    return build_rule_decision(rule, "The working directory")
                decision = replace(decision, confinement="read-only")
        return decision

    def _find_external_path(self, access: Read | WriteAccess) -> str:
        directories = list(self._list_working_directories(isinstance(access, Read)))
        paths = map(path_lookup.get_real_path, [access.path] if isinstance(access, Read) else access.paths)
        return next((path for path in paths if not is_within_any(path, directories)), "")

    def _list_working_directories(self, is_read: bool) -> Iterator[str]:
        yield str(self._agent.session.config.directories.root)
        yield str(self._agent.working_directory)
        yield from self._rule_set.path_classifier.additional_directories
        yield from self._file_policy.temp_directories.get(get_root_agent(self._agent).name, ())
        if is_read:
            yield from self._file_policy.readable_directories
