"""Converts command-line options to settings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness_tui.core.settings.flags import Flags
from harness_tui.core.settings.layers import LayerData, SettingsLayer
from harness_tui.core.settings.schema import Settings

_CLAUDE_SECTIONS = ("permissions", "sandbox", "hooks")
_CLAUDE_KEY_ALIASES = {"effortLevel": "effort", "fallbackModel": "fallback_model"}


def split_settings_document(content: LayerData) -> tuple[LayerData, LayerData]:
    """Return the keys of a JSON `--settings` value that are in Claude Code's format, and those in ours."""
    content = {_CLAUDE_KEY_ALIASES.get(key, key): value for key, value in content.items()}
    native_keys = [key for key in content if key in Settings.__struct_fields__ and key not in _CLAUDE_SECTIONS]
    return {k: v for k, v in content.items() if k not in native_keys}, {key: content[key] for key in native_keys}


def list_option_settings(flags: Flags, lower_layers: Sequence[SettingsLayer]) -> Iterator[tuple[Path, LayerData]]:
    """Yield the name and the layer data of each option in `flags` that overrides `lower_layers`."""
    if flags.effort:
        model_names = [name for layer in lower_layers for name in layer.data.get("models", {})]
        effort = {"effort": flags.effort}
        yield Path("--effort"), {**effort, "models": dict.fromkeys(model_names, effort)}
    if models := list(flags.fallback_models):
        yield Path("--fallback-model"), {"fallback_model": models if len(models) > 1 else models[0]}
    if flags.disallowed_tools:
        yield Path("--disallowedTools"), {"permissions": {"deny": list(flags.disallowed_tools)}}
    if flags.additional_directories:
        yield Path("--add-dir"), {"permissions": {"additional_directories": list(flags.additional_directories)}}
    if flags.bare:
        yield Path("--bare"), {"memory": {"extract": False, "recall": 0}}


def remove_discovered_settings(layer: SettingsLayer, flags: Flags, is_source_excluded: bool) -> SettingsLayer:
    """Return `layer`, which comes from a settings file, without the parts that `flags` exclude.

    `is_source_excluded` is set for the user's own settings.yaml if `--setting-sources` omits `user`. That file
    still supplies providers, models and restrictions.
    """
    is_isolated = flags.bare or is_source_excluded
    excluded_keys = {"hooks": is_isolated, "mcp_servers": is_isolated or flags.strict_mcp_config}
    layer = layer.replace_data({key: value for key, value in layer.data.items() if not excluded_keys.get(key)})
    if is_source_excluded and "permissions" in layer.data:
        permissions = layer.data["permissions"]
        return layer.replace_data(layer.data | {"permissions": {k: permissions.get(k, []) for k in ("deny", "ask")}})
    return layer


def preload_servers(servers: LayerData) -> LayerData:
    """Return the entries of `--mcp-config` with `alwaysLoad` on by default, since a script expects their tools."""
    return {name: _preload_server(entry) if isinstance(entry, dict) else entry for name, entry in servers.items()}


def _preload_server(entry: LayerData) -> LayerData:
    if entry.get("type") == "sdk":  # `claude-agent-sdk` repeats the name in the entry
        entry = {key: value for key, value in entry.items() if key != "name"}
    return entry if "always_load" in entry else {"alwaysLoad": True} | entry
