"""Reads a plugin's manifest and marketplace entry: its name, options, and the locations of its components."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.plugins.files import (
    MANIFEST_FILE,
    get_object,
    read_json_object,
    resolve_inside,
    try_read_json_object,
)
from harness_tui.core.settings.plugins.locator import PluginLocation
from harness_tui.core.settings.plugins.plugin import format_option_variable
from harness_tui.core.settings.section import to_list

_METADATA_KEYS = (
    *("$schema", "name", "displayName", "version", "description", "author", "homepage", "repository", "license"),
    *("keywords", "category", "tags", "metadata", "source", "strict", "defaultEnabled", "icon"),
)
_DEFAULT_FILES = {"hooks": "hooks/hooks.json", "mcpServers": ".mcp.json", "lspServers": ".lsp.json"}
_MARKDOWN_KEYS = ("skills", "commands", "agents")
_SUPPORTED_KEYS = (*_METADATA_KEYS, *_DEFAULT_FILES, *_MARKDOWN_KEYS, "userConfig", "dependencies")
_UNREAD_PATHS = {
    **dict.fromkeys(
        ("output-styles", "themes", "monitors", "monitors.json", "workflows", "settings.json"), "not supported"
    ),
    **dict.fromkeys(
        (f".claude-plugin/{name}" for name in (*_MARKDOWN_KEYS, "hooks", ".mcp.json")),
        "it belongs in the plugin's root, beside .claude-plugin",
    ),
    "hooks.json": "a plugin's hooks are read from hooks/hooks.json",
}


class PluginManifest:
    def __init__(self, location: PluginLocation, ignored_items: list[IgnoredItem]) -> None:
        """Problems are appended to `ignored_items`. Raises `SettingsError` if the manifest is not a JSON object."""
        self.root = location.root
        self._location = location
        self._ignored_items = ignored_items
        self._path = self.root / MANIFEST_FILE
        self._documents = {self._path: read_json_object(self._path), location.entry_file: location.entry}
        self._read_paths: set[Path] = set()
        self.name = re.sub(r"[^\w.-]+", "-", self.get_text("name") or self.root.name).strip("-.")[:64] or "plugin"

    def get_text(self, key: str) -> str:
        """Return the manifest's value for `key`, or else the marketplace entry's."""
        return next((str(each[key]) for each in self._documents.values() if each.get(key)), "")

    def list_markdown_paths(self, key: str) -> tuple[Path, ...]:
        """Return the files and directories of `skills`, `commands` or `agents`.

        Declared paths replace the default directory. For skills they add to it, unless plugins share the root.
        """
        declarations = [(file, each) for file, value in self._list_values(key) for each in _list_declared_paths(value)]
        paths = [path for file, value in declarations if (path := self._resolve_path(file, key, value))]
        default = self.root / key
        if not declarations or (key == "skills" and not self._location.is_marketplace_root):
            if default.exists():
                paths.append(default)
            elif key == "skills" and not declarations and (self.root / "SKILL.md").exists():
                paths.append(self.root)
        elif not self._location.is_marketplace_root:
            files = (file.resolve() for file in sorted(default.rglob("*.md")) if file.stem.lower() != "readme")
            for file in (file for file in files if not any(map(file.is_relative_to, paths))):
                name = os.path.relpath(file, self.root)
                self._ignored_items.append(IgnoredItem(declarations[0][0], name, f"`{key}` does not list it"))
        return tuple(dict.fromkeys(paths))

    def list_sections(self, key: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield each file that declares `hooks`, `mcpServers` or `lspServers`, with those entries."""
        default = [(self._path, _DEFAULT_FILES[key])] if os.path.lexists(self.root / _DEFAULT_FILES[key]) else []
        declarations = [(file, each) for file, value in self._list_values(key) for each in to_list(value)]
        read_paths = set()
        for file, value in (*default, *declarations):
            if isinstance(value, str) and value.endswith((".mcpb", ".dxt")):
                self._ignored_items.append(IgnoredItem(file, key, "MCP bundles are not supported"))
            elif isinstance(value, dict):
                yield file, self._unwrap_section(file, value, key)
            elif (path := self._resolve_path(file, key, value)) and path not in read_paths:
                read_paths.add(path)
                yield path, self._unwrap_section(path, try_read_json_object(path, self._ignored_items), key)
        self._read_paths |= read_paths

    def resolve_options(self, configured: Mapping[str, Any], env: Mapping[str, str]) -> tuple[dict[str, str], set[str]]:
        """Return the variable of each option that has a value, and the names of those that are sensitive."""
        variables, sensitive_names = {}, set()
        for file, document in self._documents.items():
            for key, option in get_object(document, "userConfig").items():
                name, fields = format_option_variable(key), option if isinstance(option, dict) else {}
                value = env.get(name, configured.get(key, fields.get("default")))
                if value is None and fields.get("required"):
                    reason = "required, and not set; export CLAUDE_PLUGIN_OPTION_<KEY>, or set it in `pluginConfigs`"
                    self._ignored_items.append(IgnoredItem(file, f"userConfig.{key}", reason))
                    continue
                variables[name] = ",".join(
                    str(each).lower() if isinstance(each, bool) else str(each) for each in to_list(value)
                )
                if fields.get("sensitive"):
                    sensitive_names.add(name)
        return variables, sensitive_names

    def list_dependencies(self) -> Iterator[tuple[Path, str]]:
        """Yield the declaring file and the name of each plugin that this one requires."""
        for file, value in self._list_values("dependencies"):
            for each in to_list(value):
                yield file, str(each.get("name") if isinstance(each, dict) else each).partition("@")[0]

    def report_unsupported_parts(self) -> None:
        """Report the keys and files that have no effect. Call it after `list_sections`."""
        for file, document in self._documents.items():
            unsupported_keys = (key for key in document if key not in _SUPPORTED_KEYS)
            self._ignored_items += [IgnoredItem(file, key, "not supported") for key in unsupported_keys]
        for name, reason in _UNREAD_PATHS.items():
            if os.path.lexists(path := self.root / name) and path not in self._read_paths:
                self._ignored_items.append(IgnoredItem(path, "", reason))

    def _list_values(self, key: str) -> list[tuple[Path, Any]]:
        return [(file, document[key]) for file, document in self._documents.items() if document.get(key) is not None]

    def _resolve_path(self, file: Path, key: str, value: object) -> Path | None:
        try:
            return resolve_inside(self.root, value)
        except SettingsError as error:
            self._ignored_items.append(IgnoredItem(file, key, str(error)))
            return None

    def _unwrap_section(self, file: Path, content: dict[str, Any], key: str) -> dict[str, Any]:
        """Return the entries of `content`, which are under `key` or else at its top level."""
        content = {name: value for name, value in content.items() if name not in ("$schema", "description")}
        if key not in content and "modules" not in content:
            return content
        self._ignored_items += [IgnoredItem(file, name, "not supported") for name in content if name != key]
        if not isinstance(content.get(key, {}), dict):
            self._ignored_items.append(IgnoredItem(file, key, "expected an object"))
        return get_object(content, key)


def _list_declared_paths(value: Any) -> list[Any]:
    """`commands` may also map names to objects that have a `source`."""
    if isinstance(value, dict):
        return [each.get("source") if isinstance(each, dict) else each for each in value.values()]
    return to_list(value)
