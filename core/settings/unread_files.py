"""Finds files that look like configuration but are not read."""

import os
from collections.abc import Iterator

from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import IgnoredItem

_SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json", ".harness/settings.yaml")
_WRONG_NAME_REASON = f"settings are read only from {', '.join(_SETTINGS_FILES)}"
_UNREAD_FILES = {
    **dict.fromkeys(
        (".harness/settings.yml", ".harness/settings.json", ".harness/settings.local.yaml"), _WRONG_NAME_REASON
    ),
    **dict.fromkeys((".claude/settings.yaml", ".claude/settings.jsonc", ".claude/hooks.json"), _WRONG_NAME_REASON),
    **dict.fromkeys((".claude/mcp.json", ".claude/.mcp.json"), "servers are read from .mcp.json, beside .claude"),
    **dict.fromkeys((".claude/output-styles", ".claude/workflows"), "not supported"),
    **dict.fromkeys(
        (".codex/config.toml", ".codex/hooks.json", ".codex/agents", ".codex/rules", "AGENTS.override.md"),
        "Codex's configuration is not read; docs/switching.md lists the equivalents",
    ),
    ".codex/skills": "skills are read from .agents/skills",
    ".claudeignore": "not supported; add Read(...) rules to `permissions.deny`",
}


def find_unread_files(config: Config) -> Iterator[IgnoredItem]:
    """Yield the misnamed and unsupported files, and the settings of directories above the repository."""
    paths, directories = config.paths, config.directories
    reasons = {directory / name: reason for directory in directories.project for name, reason in _UNREAD_FILES.items()}
    reasons[paths.config / "settings.yml"] = "the file must be named settings.yaml"
    reasons[directories.claude / "settings.local.json"] = "read only in a project"
    reasons[directories.claude / "output-styles"] = "not supported"
    plugin_roots = [plugin.root for plugin in (*config.plugins, *config.untrusted_plugins)]
    for directory in directories.project:
        if not any(root.is_relative_to(directory) for root in plugin_roots):
            reasons[directory / ".claude-plugin"] = "a plugin is loaded only by `enabledPlugins` or --plugin-dir"
    for directory in directories.project[0].parents:
        if not paths.home.is_relative_to(directory) and directory != directories.main_worktree:
            reason = "it is in a parent directory that is not part of this git repository"
            reasons |= dict.fromkeys((directory / name for name in (*_SETTINGS_FILES, ".mcp.json")), reason)
    for path, reason in reasons.items():
        if path not in config.settings_files and os.path.lexists(path):
            yield IgnoredItem(path, "", reason)
