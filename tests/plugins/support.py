"""Writes plugins and marketplaces as Claude Code stores them."""

import json

from tests.instructions.support import build_document


def write_files(directory, files):
    """Write `files`, which maps relative paths to text or to JSON values, and return `directory`."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return directory


def build_hooks(command, event="SessionStart", **fields):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command, **fields}]}]}}


def write_plugin(directory, name="kit", files=None, **manifest):
    """Write a plugin with the skill `greet`, and a SessionStart hook that creates the file `started`."""
    default_files = {
        ".claude-plugin/plugin.json": {"name": name, **manifest},
        "skills/greet/SKILL.md": build_document("Greet from ${CLAUDE_PLUGIN_ROOT}.", description="Greets."),
        "hooks/hooks.json": build_hooks("touch started"),
    }
    return write_files(directory, default_files | (files or {}))


def write_marketplace(directory, *entries):
    return write_files(directory, {".claude-plugin/marketplace.json": {"name": "shop", "plugins": entries}})


def build_marketplace_setting(path):
    return {"extraKnownMarketplaces": {"shop": {"source": {"source": "directory", "path": str(path)}}}}


def install_plugin(project, files=None, is_enabled=True, **manifest):
    """Install `kit@shop` for the user, and return its directory."""
    root = write_plugin(project.home / ".claude/plugins/cache/shop/kit/1.0.0", files=files, **manifest)
    records = {
        "plugins/installed_plugins.json": {"version": 2, "plugins": {"kit@shop": [{"installPath": str(root)}]}},
        "plugins/known_marketplaces.json": {"shop": {"source": {"source": "github", "repo": "acme/shop"}}},
        "settings.json": {"enabledPlugins": {"kit@shop": True}} if is_enabled else {},
    }
    write_files(project.home / ".claude", records)
    return root
