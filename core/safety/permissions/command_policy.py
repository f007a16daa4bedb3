"""Decides whether a command may run, and whether it runs in the sandbox."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions import command_rules
from harness_tui.core.safety.permissions.command_analysis import CommandAnalysis, quote_command
from harness_tui.core.safety.permissions.command_matcher import CommandRuleMatcher
from harness_tui.core.safety.permissions.command_paths import (
    METADATA_ONLY_PROGRAMS,
)
from harness_tui.core.safety.permissions.decision import (
    BYPASS_DECISION,
    PermissionDecision,
    build_rule_decision,
    get_effective_mode,
    get_read_only_reason,
)
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import (
    is_within,
    is_within_any,
)
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import PermissionRule
from harness_tui.core.safety.shell import read_only_commands
from harness_tui.core.safety.shell.script import CommandPart, ShellWord

_ALLOW_SANDBOXED = PermissionDecision("allow", "It runs in the sandbox.", confinement="yes")


class CommandPermissionCheck:
    """Checks the command `run` of `agent`. `sandbox_error` is why no sandbox is available, or empty."""

    def __init__(
        self,
        agent: Agent,
        run: RunAccess,
        sandbox_error: str,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        list_known_secrets: Callable[[], Sequence[str]],
    ) -> None:
        self._list_known_secrets = list_known_secrets
        self._agent = agent
        self._run = run
        self._sandbox_error = sandbox_error
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._mode = get_effective_mode(agent)
        self.analysis = CommandAnalysis(agent, run, sandbox_error, rule_set, file_policy)
        self._matcher = CommandRuleMatcher(agent, run, self.analysis, rule_set, file_policy)

    def get_decision(self) -> PermissionDecision:
        if denial := self._matcher.match_restricting_rule("deny"):
            return denial
        restriction, is_bypass = get_read_only_reason(self._agent), self._mode == "bypass"
        possible_match = self._matcher.check_possible_match("deny")
        if possible_match and is_bypass:
            return PermissionDecision("deny", f"{possible_match.reason} Write the command out plainly.")
        if restriction and (write_reason := self.analysis.get_write_reason()):
            return PermissionDecision(
                "deny", f"{restriction} This command is not known to be read-only: {write_reason}."
            )
        if restriction and self._run.unsandboxed and not self._sandbox_error and not is_bypass:
            return PermissionDecision("deny", f"{restriction} Run it without unsandboxed.")
        if is_bypass:
            return BYPASS_DECISION
        if self._run.approved:
            return self._with_confinement(
                PermissionDecision("allow", "It was approved beforehand."), self._run.unsandboxed
            )
        ask_decision = (
            possible_match or self._matcher.match_restricting_rule("ask") or self._matcher.check_possible_match("ask")
        )
        if restriction:
            auto_decision = _ALLOW_SANDBOXED if self._mode == "auto" and not self._sandbox_error else None
            decision = ask_decision or auto_decision or self._decide_by_rules(False) or self._decide_by_parts(False)
            return replace(decision, confinement="no" if self._sandbox_error else "read-only")
        return (
            self._with_confinement(ask_decision, self._should_run_unsandboxed())
            if ask_decision
            else self._decide_unrestricted()
        )

    def has_unsandboxed_allow_rule(self) -> bool:
        return self._decide_by_rules(is_unsandboxed=True) is not None

    def _decide_unrestricted(self) -> PermissionDecision:
        is_unsandboxed = self._should_run_unsandboxed()
        if is_unsandboxed and (decision := self._decide_by_rules(is_unsandboxed=True)):
            return decision
        if self._sandbox_error or not self._run.unsandboxed:
            if decision := self._decide_by_rules(is_unsandboxed=False):
                return self._with_confinement(decision, False)
            if self._mode == "auto" and not self._sandbox_error and not self._describe_risk():
                return _ALLOW_SANDBOXED
        return self._with_confinement(self._decide_by_parts(is_unsandboxed), is_unsandboxed)

    def _with_confinement(self, decision: PermissionDecision, is_unsandboxed: bool) -> PermissionDecision:
        confined: Literal["no", "yes"] = "no" if is_unsandboxed or self._sandbox_error else "yes"
        return replace(
            decision, confinement=confined, is_unsandboxed_inferred=is_unsandboxed and not self._run.unsandboxed
        )

    def _should_run_unsandboxed(self) -> bool:
        """Infer the need for host access, so that one prompt covers everything that the command needs."""
        if self._sandbox_error:
            return False
        return self._run.unsandboxed or self.analysis.needs_host_access or self.analysis.references_blocked_file()

    def _describe_risk(self) -> str:
        """Return why the command needs approval even in the sandbox, or an empty string."""
        if self.analysis.script.opaque_reason:
            return f"What it runs is not certain: {self.analysis.script.opaque_reason}."
        part = next(filter(self._discards_without_allow_rule, self.analysis.script.parts), None)
        return f"{quote_command(part)} can discard work." if part else ""

    def _discards_without_allow_rule(self, part: CommandPart) -> bool:
        owner = part.parent if part.role == "nested" and part.parent else part
        return self.analysis.is_destructive(part) and (
            bool(self.analysis.script.altered_reason) or not self._find_allow_rule(owner, False)
        )

    def _decide_by_rules(self, is_unsandboxed: bool) -> PermissionDecision | None:
        """Return an allow decision if rules cover every part. Leaving the sandbox needs a rule with a pattern."""
        rules = [rule for rule in self._matcher.get_command_rules("allow") if rule.pattern or not is_unsandboxed]
        for rule in rules:
            if not rule.pattern or command_rules.allows_exact_command(rule, self._run.command):
                return build_rule_decision(rule)
        if not rules or self.analysis.script.opaque_reason or self.analysis.script.altered_reason:
            return None
        matched_rules = [
            found for part in self.analysis.script.parts if (found := self._find_allow_rule(part, is_unsandboxed))
        ]
        if (
            matched_rules
            and not self._list_uncovered_parts(is_unsandboxed)
            and not self._redirect_needs_approval(is_unsandboxed)
        ):
            return build_rule_decision(matched_rules[0])
        return None

    def _decide_by_parts(self, is_unsandboxed: bool) -> PermissionDecision:
        script, command = self.analysis.script, self._run.command
        uncovered, redirect = self._list_uncovered_parts(is_unsandboxed), self._redirect_needs_approval(is_unsandboxed)
        requested_unsandboxed = self._run.unsandboxed and not self._sandbox_error
        if not (uncovered or redirect or requested_unsandboxed or self.analysis.get_write_reason()):
            return PermissionDecision("allow", "It only reads.")
        if (
            self._mode == "auto"
            and not self._sandbox_error
            and not is_unsandboxed
            and not get_read_only_reason(self._agent)
        ):
            uncovered, redirect = list(filter(self._discards_without_allow_rule, script.parts)), False
        suggestions = [command_rules.suggest_allow_rule(part, is_unsandboxed) for part in uncovered]
        rules = tuple(dict.fromkeys(rule for each in suggestions for rule in each))
        if (
            redirect
            or script.altered_reason
            or not suggestions
            or any(part.parent or self.analysis.discards_in_other_directory(part) for part in uncovered)
            or not all(suggestions)
        ):
            is_static = all(
                word.is_static for part in script.parts if self.analysis.is_destructive(part) for word in part.words
            )
            rules = command_rules.suggest_exact_rule(command) if is_static else ()
        read_reason = next(
            filter(None, (self._get_read_approval_reason(part, is_unsandboxed) for part in uncovered)), ""
        )
        if is_unsandboxed:
            reason = "Outside the sandbox, it would have the network and all your files."
        elif self._sandbox_error and self._mode == "auto":
            reason = read_reason or f"There is no sandbox: {self._sandbox_error}"
        else:
            reason = "" if self._mode == "auto" else read_reason or f"Commands need approval in {self._mode} mode."
        return PermissionDecision(
            "ask", f"{self._describe_risk()} {reason}".strip(), () if script.opaque_reason else rules
        )

    def _find_allow_rule(self, part: CommandPart, is_unsandboxed: bool) -> PermissionRule | None:
        if part.role == "wrapper" or (is_unsandboxed and not self.analysis.uses_checkout_repository(part)):
            return None
        rules = [
            rule
            for rule in self._matcher.get_command_rules("allow")
            if rule.pattern and command_rules.allows_part(rule, part)
        ]
        if rules and self.analysis.discards_in_other_directory(part):
            rules = [rule for rule in rules if rule.pattern.endswith((" *", ":*"))]  # the same words name other files
        if rules and (is_unsandboxed or self._sandbox_error) and self._accesses_protected_path(part, is_unsandboxed):
            rules = [rule for rule in rules if "*" not in rule.pattern]  # `cat *` was not written with keys in mind
        return next(iter(rules), None)

    def _accesses_protected_path(self, part: CommandPart, is_unsandboxed: bool) -> bool:
        referenced = any(
            self.analysis.is_protected_path(*each) for each in self.analysis.path_resolver.list_part_files(part)
        )
        return referenced or (is_unsandboxed and bool(self._get_read_approval_reason(part, is_unsandboxed)))

    def _list_uncovered_parts(self, is_unsandboxed: bool) -> list[CommandPart]:
        """Return the parts that no rule allows and that are not read-only."""
        return [
            part
            for part in self.analysis.script.parts
            if part.role == "direct"
            and not self._find_allow_rule(part, is_unsandboxed)
            and (not read_only_commands.is_read_only(part) or self._get_read_approval_reason(part, is_unsandboxed))
        ]

    def _get_read_approval_reason(self, part: CommandPart, is_unsandboxed: bool) -> str:
        """Return why the read-only `part` still needs approval, or an empty string."""
        if not read_only_commands.is_read_only(part):
            return ""
        has_host_access, words = is_unsandboxed or bool(self._sandbox_error), read_only_commands.list_path_words(part)
        if has_host_access and not self.analysis.uses_checkout_repository(part):
            return "It uses a repository other than the workspace's."
        if has_host_access and any(
            not word.is_static and "$(" not in word.source and word.text != "$?" for word in part.words
        ):
            return f"{quote_command(part)} depends on a variable."
        for word in [*words, *([ShellWord("~", "~")] if part.program == "cd" and not words else [])]:
            if (paths := self.analysis.path_resolver.resolve_paths(word, part.directories)) is None and has_host_access:
                return f"What {quote_command(part)} reads is decided only when it runs."
            for path in filter(path_lookup.has_entry, paths or ()):
                if (decision := self._file_policy.decide_read(self._agent, path)).verdict != "allow" and (
                    part.program not in METADATA_ONLY_PROGRAMS
                    or not is_within(path_lookup.get_real_path(path), self._rule_set.path_classifier.workspace)
                ):
                    return decision.reason
        if has_host_access and read_only_commands.reads_recursively(part) and self._may_traverse_secret(part, words):
            return f"{quote_command(part)} would read secrets on its way."
        return ""

    def _may_traverse_secret(self, part: CommandPart, words: list[ShellWord]) -> bool:
        referenced = [
            path
            for word in words
            for path in self.analysis.path_resolver.resolve_paths(word, part.directories) or ()
            if path_lookup.exists(path)
        ]
        directories = [
            path_lookup.get_real_path(path)
            for path in referenced or self.analysis.path_resolver.resolve_directories(part.directories) or [Path("/")]
        ]
        hidden = self._list_known_secrets()
        return any(is_within_any(path, directories) for path in hidden) or "-R" in "".join(part.args)

    def _redirect_needs_approval(self, is_unsandboxed: bool) -> bool:
        for redirect in self.analysis.script.redirects:
            if (paths := self.analysis.path_resolver.resolve_paths(redirect.target, redirect.directories)) is None:
                return True
            for path in paths:
                private = not is_unsandboxed and self.analysis.is_in_private_tmp(path_lookup.get_real_path(path))
                decision = (
                    self._file_policy.decide_write(self._agent, [path])
                    if redirect.is_write
                    else self._file_policy.decide_read(self._agent, path)
                )
                if decision.verdict != "allow" and not private:
                    return True
        return False
