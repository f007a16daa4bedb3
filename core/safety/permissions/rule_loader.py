"""Builds the permission rules of a configuration, and finds those that have no effect."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.path_classifier import is_within
from harness_tui.core.safety.permissions.path_rules import compile_pattern
from harness_tui.core.safety.permissions.rule_variants import list_rule_variants
from harness_tui.core.safety.permissions.rules import (
    READ_TOOLS,
    VERDICTS,
    WRITE_TOOLS,
    PermissionRule,
    RuleVerdict,
    parse_rule,
    split_rules,
)
from harness_tui.core.safety.tool_names import (
    CLAUDE_ONLY_TOOLS,
    find_similar_tool,
    to_claude_tool_name,
    to_native_tool_name,
)
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layers import SettingsLayer
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.restrictions import Restrictions, SettingsScope

PERSONAL_RULE_SOURCE = "saved for this project"


def parse_valid_rule(text: str, verdict: RuleVerdict, source: str, root: Path, paths: Paths) -> PermissionRule:
    """Like `parse_rule`, and also raises `SettingsError` for an invalid path pattern."""
    rule = parse_rule(text, verdict, source, root)
    for variant in list_rule_variants(rule):
        if rule.tool in (*READ_TOOLS, *WRITE_TOOLS) and ("[" in variant.pattern or "\\" in variant.pattern):
            compile_pattern(variant, paths)  # only these can be malformed, and compiling takes an import
    return rule


def check_tool_name(rule: PermissionRule, tool_names: Collection[str]) -> None:
    """Raise `SettingsError` if `rule` is a deny or ask rule that names none of `tool_names` and no known tool."""
    if rule.verdict == "allow" or rule.tool.startswith(("mcp__", "*")) or rule.tool in ("mcp*", "mcp_*"):
        return
    if not any(map(rule.matches_tool, (*tool_names, "connect_mcp", *CLAUDE_ONLY_TOOLS))):
        intended = to_claude_tool_name(to_native_tool_name(find_similar_tool(rule.tool, tool_names)))
        hint = f"did you mean {intended}?" if intended else "a command goes in Bash(...), and a path in Read(...)."
        raise SettingsError(f"{rule.source}: the {rule.verdict} rule {rule.text} names no tool; {hint}")


def _split_joined_rules(text: str) -> list[str]:
    """Return the rules of an entry such as `Read(a), Read(b)`, or `text` alone."""
    rules = split_rules([text]) if text.count("(") > 1 else []
    return rules if rules and all(re.fullmatch(r"\w+\(.*\)", rule) for rule in rules) else [text]


def load_layer_rules(
    config: Config, layer: SettingsLayer, ignored_items: list[IgnoredItem]
) -> Iterator[PermissionRule]:
    """Yield the rules of `layer`, and append its invalid allow rules to `ignored_items`.

    Raises `SettingsError` for an invalid deny or ask rule.
    """
    paths, project = config.paths, config.directories.project
    source = PERSONAL_RULE_SOURCE if layer.path == paths.personal_settings_file else paths.format_path(layer.path)
    is_project_layer = layer.root in project and not layer.is_managed
    for verdict in VERDICTS:
        # A relative pattern that restricts covers each directory that it could have been written for.
        bases: tuple[Path, ...] = (layer.root,) if is_project_layer else (paths.workspace,)
        if verdict != "allow":
            bases = tuple(dict.fromkeys((*(bases if is_project_layer else project), paths.workspace)))
        texts = layer.data.get("permissions", {}).get(verdict, ())
        for text in texts if verdict == "allow" else chain.from_iterable(map(_split_joined_rules, texts)):
            try:
                for rule in list_rule_variants(parse_valid_rule(text, verdict, source, layer.root, paths)):
                    yield replace(rule, base_directories=bases)
            except SettingsError:
                if verdict != "allow":
                    raise
                ignored_items.append(IgnoredItem(layer.path, text, "not a rule of the form Tool or Tool(pattern)"))


def load_sandbox_rules(
    config: Config, restrictions: Restrictions, additional_directories: Collection[str]
) -> Iterator[PermissionRule]:
    """Yield a deny rule for each denied path of `sandbox.filesystem`."""
    paths = config.paths
    lowest_scope = (
        SettingsScope.MANAGED if "no_unmanaged_read_paths" in restrictions.switches else SettingsScope.REPOSITORY
    )
    for entry in restrictions.path_entries:
        if entry.kind == "allow_read":
            continue
        text = f"{'Read' if entry.kind == 'deny_read' else 'Edit'}(//{entry.pattern.lstrip('/')})"
        source = entry.source.replace(f"{paths.workspace}/", "")
        rule = replace(parse_valid_rule(text, "deny", source, paths.workspace, paths), is_sandbox_rule=True)
        pattern = compile_pattern(rule, paths)
        # Denying a directory that contains the project, such as `~`, leaves the project and the interpreter open.
        required = [*map(str, (config.directories.root, paths.project)), sys.prefix, sys.base_prefix]
        required += additional_directories if entry.scope != SettingsScope.MANAGED else ()
        exceptions = [
            path
            for path in required
            if pattern.matches_subtree
            and any(path != directory and is_within(path, directory) for directory in pattern.base_directories)
        ]
        for allowed in restrictions.path_entries if entry.kind == "deny_read" else ():
            path = re.sub(r"\\(.)", r"\1", re.sub(r"(/\*+)+$", "", allowed.pattern))
            if (
                allowed.kind == "allow_read"
                and allowed.scope >= max(entry.scope, lowest_scope)
                and pattern.matches(path)
            ):
                exceptions += [path, os.path.realpath(path)]
        yield from list_rule_variants(replace(rule, exceptions=tuple(dict.fromkeys(exceptions))))


def find_ignored_rules(config: Config, tool_names: Collection[str]) -> list[IgnoredItem]:
    """Return the rules that have no effect and whose absence is safe.

    Raises `SettingsError` for a deny or ask rule that is invalid or names none of `tool_names`.
    """
    ignored_items: list[IgnoredItem] = []
    for layer in config.all_layers:
        for rule in load_layer_rules(config, layer, ignored_items):
            check_tool_name(rule, tool_names)
            if rule.tool in (*READ_TOOLS, *WRITE_TOOLS) and rule.pattern.startswith("!"):
                ignored_items.append(IgnoredItem(layer.path, rule.text, "negated patterns are not supported"))
            if rule.verdict != "allow":
                continue
            if rule.tool in CLAUDE_ONLY_TOOLS:
                ignored_items.append(IgnoredItem(layer.path, rule.text, "harness-tui has no such tool"))
            elif rule.tool not in tool_names and "*" not in rule.tool and not rule.tool.startswith("mcp__"):
                reason = "no tool has that name, so it has no effect; a command goes in Bash(...)"
                ignored_items.append(IgnoredItem(layer.path, rule.text, reason))
    return ignored_items
