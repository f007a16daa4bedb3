"""The tool lists of agent, skill and command files: which calls they permit, and their enforcement."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, SettingsError
from harness_tui.core.events import TurnEnded
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.events import PermissionDenied
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.rule_loader import check_tool_name
from harness_tui.core.safety.permissions.rule_variants import list_rule_variants
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, PermissionRule, parse_rule, split_rules
from harness_tui.core.safety.tool_names import CLAUDE_ONLY_TOOLS, find_similar_tool


class ToolPolicy(Struct, frozen=True):
    """A call must match a rule in each of `allow_lists`, and none of `deny_rules`."""

    source: str
    allow_lists: tuple[tuple[PermissionRule, ...], ...]
    deny_rules: tuple[PermissionRule, ...]

    def permits_tool(self, tool: str) -> bool:
        """Return whether any call of `tool` can be permitted."""
        is_allowed = all(_select_rules(rules, tool) is not None for rules in self.allow_lists)
        return is_allowed and not any(rule.matches_tool(tool) and not rule.pattern for rule in self.deny_rules)


def build_tool_policy(
    source: str,
    root: Path,
    tool_names: Collection[str],
    allow_lists: Iterable[Iterable[str]],
    deny_list: Iterable[str],
) -> ToolPolicy:
    """Parse the tool lists of the file `source`, whose path patterns are relative to `root`.

    Raises `SettingsError` if an entry of `deny_list` is malformed or names none of `tool_names`.
    """
    allow_lists = [split_rules(rule_texts) for rule_texts in allow_lists]
    negated = [text[1:] for rule_texts in allow_lists for text in rule_texts if text.startswith("!")]
    denied_rules: list[PermissionRule] = []
    for text in split_rules([*deny_list, *negated]):
        rule = parse_rule(text, "deny", source, root)
        if intended := _find_intended_tool(rule, tool_names):
            rule = parse_rule(f"{intended}({rule.pattern})", "deny", source, root)
        if tool_names:
            check_tool_name(rule, tool_names)
        denied_rules += list_rule_variants(replace(rule, base_directories=(root,)))
    allowed = tuple(tuple(_parse_valid_rules(rule_texts, source, root)) for rule_texts in allow_lists)
    return ToolPolicy(source, allowed, tuple(denied_rules))


def list_unknown_tools(rule_texts: Iterable[str], tool_names: Collection[str]) -> list[str]:
    """Return the entries of a tool list that are malformed or name none of `tool_names` and no MCP tool."""
    return list(_find_unknown_tools(tuple(rule_texts), tuple(tool_names)))


@lru_cache(256)
def _find_unknown_tools(rule_texts: tuple[str, ...], tool_names: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, since many files have the same list, and each is checked by the session and by the report at start."""
    return tuple(
        text
        for text in split_rules(rule_texts)
        if not any(
            _matches_known_tool(rule, tool_names) for rule in _parse_valid_rules([text.removeprefix("!")], "", Path())
        )
    )


class ToolPolicyEnforcer:
    """Refuses the calls that the policy of an agent's role, or of a skill in its turn, does not permit."""

    def __init__(self, session: Session, file_policy: FilePolicy, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._file_policy = file_policy
        self._permissions = permissions
        self._role_policies: dict[Role, ToolPolicy] = {}
        self._turn_policies: dict[str, list[ToolPolicy]] = {}
        session.subscribe(TurnEnded, lambda ended: self._turn_policies.pop(ended.agent, None))

    def restrict_role(self, role: Role, policy: ToolPolicy) -> None:
        self._role_policies[role] = policy

    def restrict_turn(self, agent: Agent, policy: ToolPolicy) -> None:
        """Apply `policy` to `agent` and its subagents until its turn ends."""
        self._turn_policies.setdefault(agent.name, []).append(policy)

    @contextmanager
    def restore_on_exit(self, agent: Agent) -> Iterator[None]:
        """Remove, at the end of the block, the policies that it added to the turn of `agent`."""
        previous = list(self._turn_policies.get(agent.name, ()))
        try:
            yield
        finally:
            self._turn_policies[agent.name] = previous

    def is_tool_available(self, role: Role, tool: str) -> bool:
        return role not in self._role_policies or self._role_policies[role].permits_tool(tool)

    def list_read_denials(self, agent: Agent) -> list[PermissionRule]:
        """Return the `Read(...)` rules that are denied to `agent`."""
        return [rule for rule in self.list_deny_rules(agent) if rule.tool == "read_file" and rule.pattern]

    def list_deny_rules(self, agent: Agent) -> list[PermissionRule]:
        return [rule for policy in self._list_policies(agent) for rule in policy.deny_rules]

    def filter_readable(self, agent: Agent, is_readable: Callable[[Path], bool]) -> Callable[[Path], bool]:
        """Return `is_readable`, narrowed by the `Read(...)` rules that are denied to `agent`."""
        if not (rules := self.list_read_denials(agent)):
            return is_readable
        return lambda path: (
            is_readable(path) and not any(self._file_policy.rule_matches_path(rule, str(path)) for rule in rules)
        )

    def _list_policies(self, agent: Agent | None) -> Iterator[ToolPolicy]:
        while agent and agent.role.purpose != "hook":
            yield from self._turn_policies.get(agent.name, ())
            if policy := self._role_policies.get(agent.role):
                yield policy
            agent = agent.parent

    async def check_call(self, call: Call) -> None:
        if call.request.name in call.agent.role.granted_tools:
            return
        for policy in self._list_policies(call.agent):
            if violation := await path_lookup.evaluate_on_host(
                call.agent.host, partial(self._find_violation, policy, call)
            ):
                reason, request = f"Denied. {policy.source} {violation}.", call.request
                self._session.emit(PermissionDenied(call.agent.name, request.name, request.id, call.arguments, reason))
                raise DeniedError(reason)

    def _find_violation(self, policy: ToolPolicy, call: Call) -> str:
        for rule in policy.deny_rules:
            is_file_rule = rule.tool in (*READ_TOOLS, *WRITE_TOOLS) and bool(rule.pattern)
            if not is_file_rule and not rule.matches_tool(call.request.name):
                continue
            if self._covers_path(rule, call) if is_file_rule else self._permissions.rule_matches_call(rule.text, call):
                return f"disallows {rule.text}"
        for allow_list in policy.allow_lists:
            rules = _select_rules(allow_list, call.request.name)
            if rules is None or (rules and not self._matches_allow_patterns(rules, call)):
                return f"allows only {', '.join(rule.text for rule in allow_list) or 'no tools'}"
        return ""

    def _covers_path(self, denied_rule: PermissionRule, call: Call) -> bool:
        """A path that may not be read may not be changed either."""
        tools = WRITE_TOOLS if denied_rule.tool in WRITE_TOOLS else (*READ_TOOLS, *WRITE_TOOLS)
        path = call.arguments.get("path")
        if call.request.name not in tools or not isinstance(path, str):
            return False
        return self._file_policy.rule_matches_any_alias(denied_rule, call.path(path))

    def _matches_allow_patterns(self, rules: list[PermissionRule], call: Call) -> bool:
        tool, arguments = call.request.name, call.arguments
        rules = [replace(rule, verdict="allow") for rule in rules]
        if tool == "bash":
            return _allows_command(rules, str(arguments.get("command", "")))
        if tool == "web_fetch":
            return any(rule.matches_url(str(arguments.get("url", ""))) for rule in rules)
        if tool in (*READ_TOOLS, *WRITE_TOOLS):
            path = path_lookup.get_real_path(
                call.path(str(arguments.get("pattern" if tool == "glob" else "path", ".")))
            )
            return any(self._file_policy.rule_matches_path(rule, path) for rule in rules)
        return any(rule.matches_call(tool, arguments) for rule in rules)


def _select_rules(allow_list: tuple[PermissionRule, ...], tool: str) -> list[PermissionRule] | None:
    """Return the rules whose patterns limit `tool`: empty if it is allowed whole, and None if it is not listed."""
    if tool.startswith("mcp__") and any(rule.tool == "connect_mcp" for rule in allow_list):
        return []
    rules = [rule for rule in allow_list if rule.matches_tool(tool)]
    return (rules if all(rule.pattern for rule in rules) else []) if rules else None


def _allows_command(rules: list[PermissionRule], command: str) -> bool:
    """Return whether a rule matches every simple command in `command`, and no redirection writes a file."""
    from harness_tui.core.safety.permissions.command_rules import allows_exact_command, allows_part
    from harness_tui.core.safety.shell.parser import parse_command

    if any(allows_exact_command(rule, command) for rule in rules):
        return True
    script = parse_command(command)
    writes_file = any(each.is_write and each.target.text != "/dev/null" for each in script.redirects)
    parts = [part for part in script.parts if part.role != "wrapper" and part.program != "cd"]
    is_opaque = bool(script.opaque_reason or script.altered_reason)
    return not (is_opaque or writes_file) and all(any(allows_part(rule, part) for rule in rules) for part in parts)


def _parse_valid_rules(rule_texts: Iterable[str], source: str, root: Path) -> Iterator[PermissionRule]:
    """Yield the valid entries of an allow list. Their verdict is `deny`, so that a tool name may have wildcards."""
    for text in split_rules(rule_texts):
        with suppress(SettingsError):
            yield replace(parse_rule(text, "allow", source, root), verdict="deny", base_directories=(root,))


def _matches_known_tool(rule: PermissionRule, tool_names: Collection[str]) -> bool:
    return rule.tool.startswith("mcp__") or any(map(rule.matches_tool, tool_names))


def _find_intended_tool(rule: PermissionRule, tool_names: Collection[str]) -> str:
    """Return the tool whose name `rule` misspells, or an empty string."""
    if _matches_known_tool(rule, tool_names) or rule.tool in CLAUDE_ONLY_TOOLS:
        return ""
    return find_similar_tool(rule.tool, tool_names)
