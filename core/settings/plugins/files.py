"""Reads the JSON files of plugins and marketplaces, and reports those that are invalid."""

import os
from pathlib import Path
from typing import Any

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.files import check_regular_file, parse_mapping, read_text
from harness_tui.core.settings.ignored_items import IgnoredItem, create_ignored_file_item

MANIFEST_FILE = ".claude-plugin/plugin.json"
MARKETPLACE_FILE = ".claude-plugin/marketplace.json"


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in `path`; empty if the file is missing. Raises `SettingsError` if it is invalid."""
    check_regular_file(path)
    return parse_mapping(read_text(path) or "", path, is_json=True)


def try_read_json_object(path: Path, ignored_items: list[IgnoredItem]) -> dict[str, Any]:
    """Return the object in `path`. If the file is invalid, append it to `ignored_items` and return an empty one."""
    try:
        return read_json_object(path)
    except SettingsError as error:
        ignored_items.append(create_ignored_file_item(path, error))
        return {}


def resolve_inside(root: Path, relative_path: object) -> Path:
    """Return the real path of `relative_path`, which must exist inside the real path `root`. Raises `SettingsError`."""
    if not isinstance(relative_path, str) or not relative_path.isprintable():
        raise SettingsError("expected a relative path")
    path = Path(os.path.realpath(root / relative_path.removeprefix("${CLAUDE_PLUGIN_ROOT}/")))
    if not path.is_relative_to(root):
        raise SettingsError(f"{relative_path} is outside {root}")
    if not os.path.exists(path):  # noqa: PTH110
        raise SettingsError(f"{relative_path} does not exist in {root}")
    return path


def get_object(container: Any, key: str) -> dict[str, Any]:
    """Return `container[key]` if both are JSON objects, and otherwise an empty one."""
    value = container.get(key) if isinstance(container, dict) else None
    return value if isinstance(value, dict) else {}
