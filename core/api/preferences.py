"""Saves the user's preferences. It needs no engine, and blocks, so front ends call it on a worker thread."""

from typing import Any

from harness_tui.core.settings.files import update_yaml, write_private_file
from harness_tui.core.settings.paths import Paths

__all__ = ["save_theme", "write_private_file"]


def save_theme(paths: Paths, name: str) -> None:
    def set_theme(settings: dict[str, Any]) -> None:
        settings["ui"] = (settings.get("ui") or {}) | {"theme": name}

    update_yaml(paths.user_settings_file, set_theme)
