"""Resolves the relative paths in the settings of a directory above the workspace."""

import os
import shlex

from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.layers import SettingsLayer

_PATH_SETTINGS = (("permissions", "additional_directories"), ("sandbox", "writable"), ("sandbox", "readable"))


def resolve_relative_paths(layer: SettingsLayer, directories: ConfigDirectories) -> SettingsLayer:
    """Return `layer` with its paths and setup command starting at its own directory, not at the workspace."""
    if layer.root not in directories.project[:-1]:
        return layer
    data = dict(layer.data)
    for section, key in _PATH_SETTINGS:
        if paths := data.get(section, {}).get(key):
            resolved = [path if path.startswith(("~", "$")) else str(layer.root / path) for path in paths]
            data[section] = data[section] | {key: resolved}
    if (command := data.get("worktrees", {}).get("setup", "").strip()) and layer.root.is_relative_to(directories.root):
        directory = shlex.quote(os.path.relpath(layer.root, directories.project[-1]))
        data["worktrees"] = data["worktrees"] | {"setup": f"cd {directory} || exit; {command}"}
    return layer.replace_data(data)
