"""Converts a plugin's hooks, MCP servers and language servers to settings."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.language_servers import LanguageServerSettings
from harness_tui.core.settings.layers import LayerData
from harness_tui.core.settings.plugins.manifest import PluginManifest
from harness_tui.core.settings.plugins.plugin import (
    DATA_VARIABLE,
    OPTION_PATTERN,
    ROOT_VARIABLE,
    VARIABLE_PATTERN,
    expand_variables,
    format_option_variable,
    rewrite_option_references,
)
from harness_tui.core.settings.section import format_validation_error, to_list
from harness_tui.core.text import quote_for_shell

_DIRECTORY_PATTERN = re.compile(rf"\$\{{({ROOT_VARIABLE}|{DATA_VARIABLE})\}}|\$({ROOT_VARIABLE})\b")
_LANGUAGE_SERVER_KEYS = {
    **{key: key for key in ("command", "args", "env", "settings")},
    "extensionToLanguage": "extensions",
    "initializationOptions": "initialization_options",
}


class ComponentReader:
    """`variables` has the plugin's directories and options. Problems are appended to `ignored_items`."""

    def __init__(
        self, manifest: PluginManifest, variables: Mapping[str, str], ignored_items: list[IgnoredItem]
    ) -> None:
        self._manifest = manifest
        self._variables = variables
        self._ignored_items = ignored_items

    def read_settings(self) -> dict[Path, LayerData]:
        """Return the layer data of each file that declares a hook or a server."""
        data_by_file: dict[Path, LayerData] = {}
        for file, events in self._manifest.list_sections("hooks"):
            for event, groups in events.items():
                hooks = data_by_file.setdefault(file, {}).setdefault("hooks", {})
                hooks.setdefault(event, []).extend(self._expand_hooks(to_list(groups)))
        for key, section, convert_entry in (
            ("mcpServers", "mcp_servers", self._convert_mcp_server),
            ("lspServers", "language_servers", self._convert_language_server),
        ):
            for file, entries in self._manifest.list_sections(key):
                for name, entry in entries.items():
                    if self._has_options(file, name, entry) and (converted := convert_entry(file, name, entry)):
                        servers = data_by_file.setdefault(file, {}).setdefault(section, {})
                        servers[f"plugin:{self._manifest.name}:{name}"] = converted
        return data_by_file

    def _expand_hooks(self, value: Any, is_shell_command: bool = True) -> Any:
        """Expand the plugin's directories, so that the trust dialog shows them and its scripts are write-protected.

        In a shell command, an option stays a variable, so that its value is neither displayed nor parsed as code.
        """
        if isinstance(value, dict):
            has_shell = value.get("args") is None
            return {
                key: self._expand_hooks(each, key == "hooks" or (key == "command" and has_shell))
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [self._expand_hooks(each, is_shell_command) for each in value]
        if not isinstance(value, str):
            return value
        if not is_shell_command:
            return expand_variables(value, self._variables)
        command = rewrite_option_references(value)
        return _DIRECTORY_PATTERN.sub(
            lambda match: quote_for_shell([self._variables[match[1] or match[2]]], command[: match.start()]), command
        )

    def _has_options(self, file: Path, name: str, entry: Any) -> bool:
        """Whether each option that `entry` refers to has a value. If not, `entry` is reported."""
        keys = [key for key in OPTION_PATTERN.findall(str(entry)) if format_option_variable(key) not in self._variables]
        if keys:
            self._ignored_items.append(IgnoredItem(file, name, f"{format_option_variable(keys[0])} is not set"))
        return not keys

    def _convert_mcp_server(self, file: Path, name: str, entry: Any) -> Any:
        """Its other variables are expanded with those of any MCP server, after its command line is displayed."""
        if not entry:
            self._ignored_items.append(IgnoredItem(file, name, "expected an object with a `command` or a `url`"))
        empty_options = {variable: value for variable, value in self._variables.items() if not value}
        return _map_strings(entry, partial(expand_variables, variables=empty_options))

    def _convert_language_server(self, file: Path, name: str, entry: Any) -> dict[str, Any] | None:
        if not isinstance(entry, dict) or not (entry.get("command") and entry.get("extensionToLanguage")):
            self._ignored_items.append(IgnoredItem(file, name, "expected `command` and `extensionToLanguage`"))
            return None
        if entry.get("transport", "stdio") != "stdio":
            self._ignored_items.append(IgnoredItem(file, name, "only the stdio transport is supported"))
            return None
        unsupported_keys = (key for key in entry if key not in (*_LANGUAGE_SERVER_KEYS, "transport"))
        self._ignored_items += [IgnoredItem(file, f"{name}.{key}", "not supported") for key in unsupported_keys]
        entry = _map_strings(entry, partial(expand_variables, variables=self._variables))
        for variable in dict.fromkeys(VARIABLE_PATTERN.findall(str(entry))):
            self._ignored_items.append(IgnoredItem(file, f"${{{variable}}}", "not expanded for a language server"))
        fields = {field: entry[key] for key, field in _LANGUAGE_SERVER_KEYS.items() if entry.get(key) is not None}
        fields["command"] = to_list(fields["command"])
        try:
            settings = msgspec.convert(fields, LanguageServerSettings, strict=False)
        except msgspec.ValidationError as error:
            self._ignored_items.append(IgnoredItem(file, name, format_validation_error(error)))
            return None
        return fields | {"env": {key: self._variables[key] for key in (ROOT_VARIABLE, DATA_VARIABLE)} | settings.env}


def _map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(each, transform) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_strings(each, transform) for each in value]
    return transform(value) if isinstance(value, str) else value
