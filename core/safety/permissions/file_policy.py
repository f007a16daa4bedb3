"""Decides read and write access to files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions.decision import (
    BYPASS_DECISION,
    PermissionDecision,
    build_rule_decision,
    get_effective_mode,
    get_read_only_reason,
    get_root_agent,
)
from harness_tui.core.safety.permissions.path_classifier import PathProtection, is_within, is_within_any
from harness_tui.core.safety.permissions.path_rules import compile_pattern, escape_path_pattern
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import WRITE_TOOLS, PermissionRule, RuleVerdict
from harness_tui.core.safety.secrets.names import has_secret_name

DEFAULT_ALLOW = PermissionDecision("allow", "It is in the workspace.")
_MAX_SUGGESTED_RULES = 5


class FilePolicy:
    def __init__(self, session: Session, rule_set: PermissionRuleSet) -> None:
        self._paths = session.paths
        self._rule_set = rule_set

        skills = (
            self._paths.config / "skills",
            session.config.directories.claude / "skills",
            self._paths.home / ".agents/skills",
        )
        self.readable_directories = {
            str(directory)
            for directory in (self._paths.output_directory, *skills, Path(__file__).parents[3] / "skills")
        }
        self._approvable_writes: set[str] = set()  # real paths under an ask rule that a tool or a landing may create
        self.temp_directories: dict[str, list[str]] = {}  # each agent's temporary directories
        self.unrestorable_paths: list[str] = []  # what no checkpoint could restore, and so commands may only read
        self.mirror_roots: set[str] = set()  # where workers have the repository's root

    def decide_read(self, agent: Agent, path: Path, tool: str = "read_file") -> PermissionDecision:
        path_classifier, aliases = self._rule_set.path_classifier, self._get_path_aliases(path)
        display_path, real_path = path_classifier.format_path(aliases[-1]), aliases[-1]
        if rule := self._find_restricting_rule("deny", aliases, False, tool):
            return build_rule_decision(rule, display_path)
        if get_effective_mode(agent) == "bypass":
            return DEFAULT_ALLOW
        if rule := self._find_restricting_rule("ask", aliases, False, tool):
            return build_rule_decision(rule, display_path)
        if (
            self._is_always_readable(real_path)
            or self._is_in_temp_directory(agent, real_path)
            or is_within_any(real_path, path_classifier.readable_secrets)
        ):
            return DEFAULT_ALLOW
        protection = self._get_protection(aliases, is_write=False)
        if not protection and is_within_any(
            real_path, [path_classifier.root, str(agent.working_directory), *path_classifier.additional_directories]
        ):
            return DEFAULT_ALLOW
        if rule := self._find_allow_rule(agent, aliases, False, tool, protection):
            return build_rule_decision(rule, display_path)
        return PermissionDecision(
            "ask", f"{display_path} {protection or 'is outside the workspace'}.", self._suggest_rules("Read", aliases)
        )

    def decide_write(
        self, agent: Agent, paths: Sequence[Path], tool: str = "edit_file", is_merge: bool = False
    ) -> PermissionDecision:
        if reason := get_read_only_reason(agent):
            return PermissionDecision("deny", reason)
        path_lookup.prefetch_paths(paths)
        linked_protections = self._rule_set.path_classifier.find_linked_protections(is_write=True)
        decisions = [self._decide_path_write(agent, path, tool, is_merge, linked_protections) for path in paths]
        if denial := next((each for each in decisions if each.verdict == "deny"), None):
            return denial
        ask_decisions = [each for each in decisions if each.verdict == "ask"]
        if not ask_decisions:
            return decisions[0] if decisions else DEFAULT_ALLOW
        reasons = list(dict.fromkeys(each.reason for each in ask_decisions))
        rules = tuple(dict.fromkeys(rule for each in ask_decisions for rule in each.suggested_rules))
        can_suggest_rules = all(each.suggested_rules for each in ask_decisions) and len(rules) <= _MAX_SUGGESTED_RULES
        overflow_note = (
            f" And {len(reasons) - _MAX_SUGGESTED_RULES} more." if len(reasons) > _MAX_SUGGESTED_RULES else ""
        )
        combined_reason = " ".join(reasons[:_MAX_SUGGESTED_RULES]) + overflow_note
        return PermissionDecision(
            "ask",
            combined_reason,
            rules if can_suggest_rules else (),
            any(each.requires_user for each in ask_decisions),
        )

    def find_restricting_rule(self, verdict: RuleVerdict, path: Path, is_write: bool) -> PermissionRule | None:
        """Return the first `verdict` rule that covers reading or writing `path`, or None."""
        return self._find_restricting_rule(
            verdict, self._get_path_aliases(path), is_write, "edit_file" if is_write else "read_file"
        )

    def is_unapproved_under_rule(self, path: str) -> bool:
        """Whether `path` is under an Edit deny or ask rule, and no write to it has been put to the user."""
        aliases = (path, f"{path}/") if Path(path).is_dir() else (path,)
        is_restricted = any(
            self._find_restricting_rule(verdict, aliases, True, "edit_file") for verdict in ("deny", "ask")
        )
        return is_restricted and not any(is_within(approved, path) for approved in self._approvable_writes)

    def is_always_readable(self, path: Path) -> bool:
        return self._is_always_readable(self._get_path_aliases(path)[-1]) and not self.is_hidden(path)

    def is_hidden(self, path: Path) -> bool:
        aliases = self._get_path_aliases(path)
        is_restricted = any(
            self._find_restricting_rule(verdict, aliases, False, "read_file") for verdict in ("deny", "ask")
        )
        return is_restricted or (
            not self._is_always_readable(aliases[-1])
            and self._get_protection(aliases, False) not in (PathProtection.NONE, PathProtection.AGENT_CONFIG)
        )

    def build_read_filter(self, agent: Agent, root: Path) -> Callable[[Path], bool]:
        """Return a predicate for the files under `root` that a search by `agent` may report."""
        path_classifier, is_bypass = self._rule_set.path_classifier, get_effective_mode(agent) == "bypass"
        verdicts: tuple[RuleVerdict, ...] = ("deny",) if is_bypass else ("deny", "ask")
        rules = [
            rule for verdict in verdicts for rule in self.list_file_rules(verdict, None, False, "grep") if rule.pattern
        ]
        deny_matchers = [compile_pattern(rule, self._paths).regex.match for rule in rules]
        real_root = path_lookup.get_real_path(root)
        linked_protections = tuple(path_classifier.find_linked_protections(is_write=False))
        approved = path_classifier.get_protection(real_root, is_write=False)

        def is_readable(file: Path) -> bool:
            path = str(file)
            if deny_matchers and any(
                match(name) for name in path_classifier.list_equivalent_paths(path) for match in deny_matchers
            ):
                return False
            if is_bypass or path == real_root:
                return True
            if (
                is_within(path, real_root)
                and path_classifier.get_protection(path, False) in (PathProtection.NONE, approved)
                and not path.startswith(linked_protections)
            ):
                return True
            return self.decide_read(agent, file, "grep").verdict == "allow"

        return is_readable

    def list_file_rules(
        self, verdict: RuleVerdict, agent: Agent | None, is_write: bool, tool: str
    ) -> list[PermissionRule]:
        """Return the `verdict` rules for reading or writing. A `Read` deny rule also denies writes."""
        tools = {"edit_file" if is_write else "read_file", tool}
        implied_tools = (
            (*WRITE_TOOLS, "read_file")
            if is_write and verdict == "deny"
            else WRITE_TOOLS
            if is_write and verdict == "ask"
            else ()
        )
        return [
            rule
            for rule in self._rule_set.get_rules(verdict, agent)
            if rule.tool in tools or (rule.pattern and rule.tool in implied_tools)
        ]

    def rule_matches_path(self, rule: PermissionRule, path: str) -> bool:
        if not rule.pattern:
            return True
        paths = self._rule_set.path_classifier.list_equivalent_paths(self.to_engine_path(path))
        return any(map(compile_pattern(rule, self._paths).matches, paths))

    def to_engine_path(self, path: str) -> str:
        """Return this machine's path for a path in a worker's mirror of the repository, or else `path`."""
        for root in self.mirror_roots:
            if is_within(path, root):
                return f"{self._rule_set.path_classifier.repository}{path[len(root) :]}"
        return path

    def rule_matches_any_alias(self, rule: PermissionRule, path: Path) -> bool:
        return any(self.rule_matches_path(rule, name) for name in self._get_path_aliases(path))

    def _decide_path_write(
        self, agent: Agent, path: Path, tool: str, is_merge: bool, linked_protections: dict[str, PathProtection]
    ) -> PermissionDecision:
        path_classifier = self._rule_set.path_classifier
        aliases = self._get_path_aliases(path)
        mode = get_effective_mode(agent)
        display_path, real_path = path_classifier.format_path(aliases[-1]), aliases[-1]
        if rule := self._find_restricting_rule("deny", aliases, True, tool):
            return build_rule_decision(rule, display_path)
        if is_within_any(real_path, path_classifier.origin_roots):
            return PermissionDecision(
                "deny", f"{real_path} is in the main checkout. Edit files under {agent.working_directory} instead."
            )
        is_in_checkout = path_classifier.is_in_same_checkout(
            self._paths.workspace if is_merge else agent.working_directory, real_path
        )
        if (
            not is_in_checkout
            and not is_merge
            and is_within(real_path, path_classifier.workspace)
            and get_root_agent(agent).role.kind == "teammate"
        ):
            return PermissionDecision(
                "deny", f"{real_path} is not in your directory. Edit files under {agent.working_directory} instead."
            )
        if rule := self._find_restricting_rule("ask", aliases, True, tool):
            self._approvable_writes.add(real_path)
        if mode == "bypass":
            return BYPASS_DECISION
        if rule:
            return build_rule_decision(rule, display_path)
        if self._is_in_temp_directory(agent, real_path):
            return PermissionDecision("allow", "It is in the agent's temporary directory.")
        protection = self._get_protection(aliases, True, linked_protections)
        is_in_workspace = is_in_checkout or (
            is_within_any(real_path, path_classifier.additional_directories)
            and not is_within(real_path, path_classifier.workspace)
        )
        if is_in_workspace and not protection and mode in ("auto", "acceptEdits"):
            return PermissionDecision("allow", f"Edits in the workspace are allowed in {mode} mode.")
        if rule := self._find_allow_rule(agent, aliases, True, tool, protection):
            return build_rule_decision(rule, display_path)
        if is_in_workspace and not protection:
            return PermissionDecision(
                "ask", f"Edits need approval in {mode} mode.", self._suggest_rules("Edit", aliases)
            )
        location = (
            "is in another checkout" if is_within(real_path, path_classifier.workspace) else "is outside the workspace"
        )
        return PermissionDecision(
            "ask", f"{display_path} {protection or location}.", self._suggest_rules("Edit", aliases)
        )

    def _get_path_aliases(self, path: Path) -> tuple[str, ...]:
        """Return the normalised `path`, then its real path if that differs."""
        try:
            return tuple(dict.fromkeys((os.path.normpath(path), path_lookup.get_real_path(path))))
        except ValueError:  # a NUL: no file has that name
            return (os.path.normpath(path),)

    def _is_always_readable(self, real_path: str) -> bool:
        directory = real_path
        while directory and directory not in self.readable_directories:
            directory = directory.rpartition("/")[0]
        return bool(directory) and not has_secret_name(real_path) and "/.git/" not in real_path

    def _is_in_temp_directory(self, agent: Agent, real_path: str) -> bool:
        return is_within_any(real_path, self.temp_directories.get(get_root_agent(agent).name, ()))

    def _get_protection(
        self, aliases: Sequence[str], is_write: bool, linked_protections: dict[str, PathProtection] | None = None
    ) -> PathProtection:
        path_classifier = self._rule_set.path_classifier
        for name in reversed(aliases):
            if protection := path_classifier.get_protection(name, is_write):
                return protection
        linked_protections = (
            path_classifier.find_linked_protections(is_write) if linked_protections is None else linked_protections
        )
        return next(
            (protection for target, protection in linked_protections.items() if is_within(aliases[-1], target)),
            PathProtection.NONE,
        )

    def _find_restricting_rule(
        self, verdict: RuleVerdict, aliases: Sequence[str], is_write: bool, tool: str
    ) -> PermissionRule | None:
        rules = self.list_file_rules(verdict, None, is_write, tool)
        return next((rule for rule in rules if any(self.rule_matches_path(rule, name) for name in aliases)), None)

    def _find_allow_rule(
        self, agent: Agent, aliases: Sequence[str], is_write: bool, tool: str, protection: PathProtection
    ) -> PermissionRule | None:
        """Return an allow rule if all `aliases` have one. A protected file needs a rule that names it explicitly."""
        rules = self.list_file_rules("allow", agent, is_write, tool)
        if protection:
            rules = [rule for rule in rules if rule.pattern and self._is_explicit_rule(rule)]
        found = [next((rule for rule in rules if self.rule_matches_path(rule, name)), None) for name in aliases]
        return found[-1] if all(found) else None

    def _is_explicit_rule(self, rule: PermissionRule) -> bool:
        pattern = compile_pattern(rule, self._paths)
        return "*" not in rule.pattern or bool(self._get_protection([pattern.literal_prefix], is_write=True))

    def _suggest_rules(self, tool: str, aliases: Sequence[str]) -> tuple[str, ...]:
        path_classifier, rules = self._rule_set.path_classifier, []
        for name in aliases:
            display_path = path_classifier.format_path(path_classifier.list_equivalent_paths(name)[-1])
            prefix = "" if display_path.startswith("~/") else "/" if display_path[0] == "/" else "./"
            rules.append(f"{tool}({prefix}{escape_path_pattern(display_path)})")
        return tuple(rules)
