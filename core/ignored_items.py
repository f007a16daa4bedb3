"""Collects the configuration items that have no effect, for `doctor` and for the notice at start."""

from collections.abc import Callable, Collection, Iterable

from harness_tui.core.instructions.diagnostics import list_file_warnings
from harness_tui.core.mcp.server_config import find_ignored_entries
from harness_tui.core.proxies import list_proxy_errors
from harness_tui.core.safety.hooks.hooks import list_hook_errors
from harness_tui.core.safety.permissions.rule_loader import find_ignored_rules
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import IgnoredItem, format_ignored_items
from harness_tui.core.settings.unread_files import find_unread_files
from harness_tui.core.text import format_list

IgnoredItemFinder = Callable[[Config], Iterable[IgnoredItem]]

FINDERS: tuple[IgnoredItemFinder, ...] = (
    lambda config: config.ignored_items,
    find_unread_files,
    find_ignored_entries,
)
"""Each finder runs in a worker thread, only reads files, and includes untrusted ones (`Config.all_layers`)."""


def describe_ignored_items(config: Config, tool_names: Collection[str], include_cosmetic: bool = True) -> list[str]:
    """Return the sentences that name every ignored item of `config`. A rule may name any of `tool_names`.

    `include_cosmetic` adds those that only affect display. Raises `SettingsError` for an unreadable deny or ask rule.
    """
    items = [item for find in FINDERS for item in find(config)]
    items += find_ignored_rules(config, {*tool_names, "connect_mcp"})
    errors = [
        *list_hook_errors(config),
        *list_file_warnings(config, tool_names, include_cosmetic),
        *list_proxy_errors(config.env),
    ]
    return [*format_ignored_items(items, config.paths), *errors]


def condense_plugin_reports(config: Config, sentences: Iterable[str]) -> list[str]:
    """Replace the `sentences` about installed plugins, whose files the user does not maintain, with one sentence."""
    plugins = [plugin for plugin in config.plugins if not (plugin.is_from_flag or plugin.is_in_project)]
    prefixes = {plugin.name: (f"{plugin.root}/", f"{config.paths.format_path(plugin.root)}/") for plugin in plugins}
    kept: list[str] = []
    names: dict[str, None] = {}
    for sentence in sentences:
        mentioned = [name for name, paths in prefixes.items() if any(path in sentence for path in paths)]
        names |= dict.fromkeys(mentioned)
        # A sentence about a blocking hook explains a later refusal.
        if not mentioned or "it blocks" in sentence:
            kept.append(sentence)
    summary = f"Parts of these plugins have no effect: {format_list(names, 10)}. `harness-tui doctor` lists them."
    return [*kept, summary] if names else kept
