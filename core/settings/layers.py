"""One file's settings, and the merging of several files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from harness_tui.core.settings.schema import Settings

LayerData = dict[str, Any]


class SettingsLayer(Struct, frozen=True):
    path: Path
    root: Path  # what `/x` in one of its rules is relative to
    from_repository: bool
    data: LayerData  # the sections of `Settings`, and `env` from Claude Code's files
    is_managed: bool = False
    plugin: str = ""  # the name of the plugin that has the file
    variables: dict[str, str] = field(default_factory=dict)  # what that plugin's hooks and servers receive

    @property
    def settings(self) -> Settings:
        return merge_layers([self])

    def replace_data(self, data: LayerData) -> "SettingsLayer":
        return msgspec.structs.replace(self, data=data)

    def remove_key(self, section: str, key: str) -> "SettingsLayer":
        """Return a copy without `key` in `section`."""
        remaining = {name: value for name, value in self.data.get(section, {}).items() if name != key}
        return self.replace_data(self.data | {section: remaining})


class PluginSettings(Struct, frozen=True):
    """The keys of one of Claude Code's settings files that concern plugins."""

    path: Path
    root: Path  # the base directory of its relative paths
    from_repository: bool
    is_managed: bool
    values: dict[str, Any]


def merge_layers(layers: Iterable[SettingsLayer]) -> Settings:
    merged: LayerData = {}
    for layer in layers:
        merged = _merge_data(merged, layer.data)
    return msgspec.convert(merged, Settings, strict=False)


def _merge_data(base: LayerData, override: LayerData) -> LayerData:
    """Concatenate lists and merge sections. A server's or provider's entry is replaced whole."""
    merged = dict(base)
    for key, value in override.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = old | value if key in ("mcp_servers", "language_servers", "providers") else _merge_data(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            value = old + value
        merged[key] = value
    return merged
