"""Reads and writes user-edited configuration files."""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.errors import SettingsError

MAX_BYTES = 32 * 2**20  # ~/.claude.json grows to megabytes
_ADDITIVE_KEYS = frozenset(
    {"permissions", "deny", "ask", "sandbox", "filesystem", "denyRead", "denyWrite", "hooks", "PreToolUse"}
)
_STRUCTURAL_NO_BREAK_SPACE = re.compile(r"""^[ \t]*(?:-|["']?[\w.-]+["']?:)?[ \t]*\xa0""", re.MULTILINE)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str | None:
    """Return the text of `path` with LF line ends and no BOM, or None if it is not a file.

    Raises `SettingsError` if it is unreadable, not UTF-8, or larger than `max_bytes`.
    """
    try:
        if not path.is_file():
            return None
        if path.stat().st_size > max_bytes:
            raise SettingsError(f"{path} is larger than {max_bytes // 1024:,} KB; make it smaller.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None


def check_regular_file(path: Path) -> None:
    """Raise `SettingsError` if something other than a regular file is at `path`."""
    if os.path.lexists(path) and not os.path.isfile(path):  # noqa: PTH113
        kind = "a directory" if os.path.isdir(path) else "a broken link or a special file"  # noqa: PTH112
        raise SettingsError(f"{path} is {kind}, not a regular file.")


def get_last_change_time(file: Path) -> float:
    """Return the latest ctime of `file` and of the links leading to it. No program can set a ctime back."""
    try:
        return max(
            [file.stat().st_ctime, *(each.lstat().st_ctime for each in (file, *file.parents) if each.is_symlink())]
        )
    except OSError:
        return math.inf


def read_mapping(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the JSON or YAML file `path`; empty if the file is missing or blank.

    Raises `SettingsError` if it is invalid.
    """
    return parse_mapping(read_text(path) or "", path, is_json=path.suffix == ".json")


def parse_mapping(text: str, path: Path, is_json: bool) -> dict[str, Any]:
    """Return the top-level mapping of the JSON or YAML `text`. Raises `SettingsError`, which names `path`."""
    if not text.strip():
        return {}
    if match := _STRUCTURAL_NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, match.start()) + 1
        raise SettingsError(f"{path}, line {line} has a no-break space, as pasting from a web page leaves; retype it.")
    try:
        data = json.loads(text, object_pairs_hook=_merge_repeated_keys) if is_json else _parse_yaml(path, text)
    except json.JSONDecodeError as error:
        raise SettingsError(f"{path}, line {error.lineno}: {error.msg}; fix the JSON there.") from None
    except RecursionError:
        raise SettingsError(f"{path} is nested too deeply; flatten it.") from None
    if not isinstance(data, dict | None):
        raise SettingsError(f"{path} must hold `name: value` pairs.")
    return data or {}


def _merge_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. In plain JSON a repeated key would discard the earlier restrictions."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        previous = result.get(key) if key in _ADDITIVE_KEYS else None
        if isinstance(previous, list) and isinstance(value, list):
            value = previous + value
        elif isinstance(previous, dict) and isinstance(value, dict):
            value = _merge_repeated_keys([*previous.items(), *value.items()])
        result[key] = value
    return result


def _parse_yaml(path: Path, text: str) -> Any:
    import yaml

    from harness_tui.core.settings.yaml_text import load_yaml

    try:
        return load_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(f"{path}, line {line}: {error.problem}; fix the YAML there.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SettingsError(f"{path}: {str(error).splitlines()[0]}; fix the YAML.") from None


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, readable only by the user."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_file_atomically(path, text.encode(), mode=0o600)


def update_yaml(path: Path, mutate: Callable[[dict[str, Any]], object]) -> None:
    """Apply `mutate` to the data of the YAML file `path`, and save it with its comments and formatting.

    Raises `SettingsError` if the file is invalid or cannot take the change.
    """
    from harness_tui.core.settings.yaml_writer import rewrite_yaml

    data = read_mapping(path)
    mutate(data)
    try:
        text = rewrite_yaml(read_text(path) or "", data)
    except ValueError as error:
        raise SettingsError(f"{path} was not changed, since {error}. Edit it by hand.") from None
    uses_crlf = path.is_file() and b"\r\n" in path.read_bytes()
    write_private_file(path, text.replace("\n", "\r\n") if uses_crlf else text)
