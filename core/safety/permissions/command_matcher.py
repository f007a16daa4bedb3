"""Selects the rules that apply to a command, and finds a deny or ask rule that it matches."""

import os

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.safety.permissions import command_rules
from harness_tui.core.safety.permissions.command_analysis import CommandAnalysis
from harness_tui.core.safety.permissions.decision import (
    PermissionDecision,
    build_rule_decision,
)
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import PermissionRule, RuleVerdict
from harness_tui.core.safety.permissions.script_rules import ScriptRuleMatcher, split_script_pattern


class CommandRuleMatcher:
    def __init__(
        self,
        agent: Agent,
        run: RunAccess,
        analysis: CommandAnalysis,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
    ) -> None:
        self._agent = agent
        self._run = run
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._analysis = analysis
        self._rules_by_verdict: dict[RuleVerdict, list[PermissionRule]] = {}

    def match_restricting_rule(self, verdict: RuleVerdict) -> PermissionDecision | None:
        """Return the decision of a matching `verdict` rule. The command is parsed only if such rules exist."""
        for rule in self.get_command_rules(verdict):
            if command_rules.matches_any_part(rule, self._run.command, self._analysis.script):
                return build_rule_decision(rule)
            if not command_rules.may_match_at_runtime(rule, self._analysis.script) and any(
                command_rules.matches_any_part(rule, self._run.command, script)
                for script in self._analysis.expansions or ()
            ):
                return build_rule_decision(rule)
        script_matcher = ScriptRuleMatcher(self._rule_set.path_classifier, self._run.working_directory)
        for rule in self._rule_set.get_rules(verdict, self._agent):
            if rule.matches_tool("bash") and split_script_pattern(rule):
                scripts = (self._analysis.script, *(self._analysis.expansions or ()))
                if any(script_matcher.matches_script(rule, script) for script in scripts):
                    return build_rule_decision(rule)
        if self._has_path_patterns(verdict):
            expanded = (
                each
                for script in self._analysis.expansions or ()
                for each in self._analysis.path_resolver.list_script_files(script)
            )
            for path, is_write in dict.fromkeys((*self._analysis.referenced_files, *expanded)):
                if (found := self._file_policy.find_restricting_rule(verdict, path, is_write)) and found.pattern:
                    return build_rule_decision(
                        found, self._rule_set.path_classifier.format_path(os.path.normpath(path))
                    )
        return None

    def check_possible_match(self, verdict: RuleVerdict) -> PermissionDecision | None:
        for rule in self.get_command_rules(verdict):
            if command_rules.may_match_at_runtime(rule, self._analysis.script):
                cause = self._analysis.script.opaque_reason or "some of its words are decided only when it runs"
                return PermissionDecision("ask", f"It may fall under {rule}: {cause}.", requires_user=True)
        if (self.get_command_rules(verdict) or self._has_path_patterns(verdict)) and self._analysis.expansions is None:
            reason = f"Its variables have too many possible values to check against the {verdict} rules."
            return PermissionDecision("ask", reason, requires_user=True)
        return None

    def get_command_rules(self, verdict: RuleVerdict) -> list[PermissionRule]:
        if verdict not in self._rules_by_verdict:
            rules = [rule for rule in self._rule_set.get_rules(verdict, self._agent) if rule.matches_tool("bash")]
            rules = [rule for rule in rules if self._analysis.runs_inside(rule.command_directory)]
            if rules and not self._analysis.script.opaque_reason and not self._analysis.script.has_arithmetic:
                names = command_rules.collect_first_words(self._run.command, self._analysis.script)
                rules = [rule for rule in rules if command_rules.may_apply_to_programs(rule, names)]
            self._rules_by_verdict[verdict] = rules
        return self._rules_by_verdict[verdict]

    def _has_path_patterns(self, verdict: RuleVerdict) -> bool:
        return any(
            rule.pattern
            for is_write in (False, True)
            for rule in self._file_policy.list_file_rules(verdict, None, is_write, "")
        )
