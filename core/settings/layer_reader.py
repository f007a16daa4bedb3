"""Reads the settings files, ours and Claude Code's, in order of precedence."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.files import check_regular_file, read_mapping
from harness_tui.core.settings.flag_layers import (
    list_option_settings,
    preload_servers,
    remove_discovered_settings,
    split_settings_document,
)
from harness_tui.core.settings.flags import SETTING_SOURCES, Flags, SettingSource
from harness_tui.core.settings.ignored_items import IgnoredItem, create_ignored_file_item
from harness_tui.core.settings.layers import LayerData, PluginSettings, SettingsLayer
from harness_tui.core.settings.managed_sources import list_managed_sources
from harness_tui.core.settings.modes import parse_mode
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.restrictions import Restrictions, SettingsScope
from harness_tui.core.settings.schema import Settings
from harness_tui.core.settings.section import format_validation_error, normalise_keys

_PROJECT_FILE_SOURCES = {
    ".claude/settings.json": "project",
    ".harness/settings.yaml": "project",
    ".claude/settings.local.json": "local",
}

_GRANTING_KEYS = (("permissions", "allow"), ("permissions", "additional_directories"), ("sandbox", "allowed_domains"))


class LayerReader:
    """`projects` has the `Paths` of each project directory, and of the main worktree."""

    def __init__(self, paths: Paths, directories: ConfigDirectories, projects: Mapping[Path, Paths]) -> None:
        self._paths = paths
        self._directories = directories
        self._projects = projects
        self.layers: list[SettingsLayer] = []  # lowest precedence first
        self.restrictions = Restrictions()
        self.plugin_settings: list[PluginSettings] = []  # lowest precedence first
        self.ignored_items: list[IgnoredItem] = []
        self.settings_files: list[Path] = []  # each file that may contain rules, whether or not it exists

    def read_all(self, flags: Flags) -> None:
        """Raises `SettingsError` for an error in one of our files, or for a restriction that cannot be read."""
        paths, sources = self._paths, flags.setting_sources
        if flags.default_mode:
            data = {"permissions": {"default_mode": flags.default_mode}}
            self._add_layer(Path("--permission-mode"), paths.workspace, SettingsScope.USER, data)
        self._read_discovered_files(sources)
        self.layers = [
            remove_discovered_settings(layer, flags, layer.path == paths.user_settings_file and "user" not in sources)
            for layer in self.layers
        ]
        self._add_flag_settings(flags)
        self._add_managed_settings()

    def _read_discovered_files(self, sources: Collection[SettingSource]) -> None:
        paths, directories = self._paths, self._directories
        state_file = directories.claude_state_file
        state = self._read_optional_file(state_file) if "user" in sources or "local" in sources else {}
        if "user" in sources:
            self._add_claude_settings(directories.claude / "settings.json", directories.claude, SettingsScope.USER)
            self._add_servers(state_file, directories.claude, SettingsScope.USER, state)
            if paths.workspace != paths.home:
                self._add_server_file(paths.home / ".mcp.json", directories.claude, SettingsScope.USER)
        self._add_native_settings(paths.user_settings_file, paths.config, SettingsScope.USER)
        main_worktree = directories.main_worktree
        if main_worktree and main_worktree not in directories.origin_project and "local" in sources:
            # These files are untracked, so a linked worktree has no copy of them.
            self._add_local_settings(main_worktree, directories.project[0])
        superprojects = [each for each in directories.origin_project if not paths.list_counterparts(each)]
        for directory in (*superprojects, *directories.project):
            for path in self._list_versions(directory / ".mcp.json") if "project" in sources else ():
                self._add_server_file(path, directory, SettingsScope.REPOSITORY)
            checkouts = (*paths.list_counterparts(directory), directory) if "local" in sources else ()
            owners = [each for each in checkouts if each in self._projects]
            for owner in owners:
                self._add_project_state(state, owner)
            self.read_directory(directory, sources)
            for owner in owners:
                self._add_native_settings(self._projects[owner].personal_settings_file, directory, SettingsScope.USER)

    def read_directory(self, directory: Path, sources: Collection[SettingSource] = SETTING_SOURCES) -> None:
        """Read only the settings files of `sources` in `directory`. Raises `SettingsError` like `read_all`."""
        for name in (name for name, source in _PROJECT_FILE_SOURCES.items() if source in sources):
            add_settings = self._add_native_settings if name.endswith(".yaml") else self._add_claude_settings
            for path in self._list_versions(directory / name):
                add_settings(path, directory, SettingsScope.REPOSITORY)

    def _add_flag_settings(self, flags: Flags) -> None:
        """The user typed these, so they need no trust. Managed settings still override them."""
        workspace, scope = self._paths.workspace, SettingsScope.USER
        if flags.disable_slash_commands:
            self.restrictions.switches |= dict.fromkeys(("no_skills", "no_bundled_skills"), "--disable-slash-commands")
        for document in flags.settings:
            path = document.path
            root = path.parent if path.is_absolute() else workspace
            is_yaml = path.suffix in (".yaml", ".yml")
            claude_content, content = ({}, document.content) if is_yaml else split_settings_document(document.content)
            self._add_claude_settings(path, root, scope, claude_content)
            self._add_native_settings(path, root, scope, content)
        for document in flags.mcp_configs:
            self._add_layer(document.path, workspace, scope, {"mcp_servers": preload_servers(document.content)})
        for option, data in list(list_option_settings(flags, self.layers)):
            self._add_native_settings(option, workspace, scope, data)

    def _list_versions(self, path: Path) -> list[Path]:
        """Return `path` and, in a conversation's worktree, the main checkout's file if that differs, which prevails."""
        counterparts = self._paths.list_counterparts(path)
        return [path, *(each for each in counterparts if not _has_same_content(path, each))]

    def _add_local_settings(self, directory: Path, root: Path) -> None:
        self._add_claude_settings(directory / ".claude/settings.local.json", root, SettingsScope.REPOSITORY)
        self._add_native_settings(self._projects[directory].personal_settings_file, root, SettingsScope.USER)

    def _add_managed_settings(self) -> None:
        managed, root = self._directories.managed, self._directories.root
        first_index, has_policy = len(self.layers), False
        for source in list_managed_sources(self._directories):
            start_index = len(self.layers)
            for path, content in source.items():
                # Claude Code uses only the first source with a policy. Here the others still restrict.
                self._add_claude_settings(path, root, SettingsScope.MANAGED, content, may_grant=not has_policy)
            self.layers[first_index:] = self.layers[start_index:] + self.layers[first_index:start_index]
            has_policy = len(self.layers) > first_index
            self.restrictions.close_managed_allowlists()
        if os.path.lexists(server_file := managed / "managed-mcp.json"):
            self.restrictions.switches["no_unmanaged_mcp_servers"] = str(server_file)
            self._add_server_file(server_file, root, SettingsScope.MANAGED)

    def _read_settings_file(self, path: Path) -> LayerData:
        """A file that is the user's and also a project's, as in the home directory, is read once, as the user's."""
        if path in self.settings_files:
            return {}
        self.settings_files.append(path)
        self._report_irregular_file(path)
        return read_mapping(path)

    def _add_native_settings(
        self, path: Path, root: Path, scope: SettingsScope, content: LayerData | None = None
    ) -> None:
        """Add `content`, or else what the file `path` holds."""
        if not (content := self._read_settings_file(path) if content is None else content):
            return
        try:
            layer = self._add_layer(path, root, scope, normalise_keys(content, Settings))
            parse_mode(layer.settings.permissions.default_mode)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SettingsError(
                f"{path}: {format_validation_error(error)}; docs/settings.md lists what each setting takes."
            ) from None

    def _add_claude_settings(
        self, path: Path, root: Path, scope: SettingsScope, content: LayerData | None = None, may_grant: bool = True
    ) -> None:
        """Add `content`, or else what the file `path` holds. Without `may_grant`, what it allows is ignored."""
        if not (content := self._read_settings_file(path) if content is None else content):
            return
        from harness_tui.core.settings.claude_settings import ClaudeSettingsReader

        reader = ClaudeSettingsReader(path, root, self._paths.home, scope, self.restrictions)
        data = reader.read(content)
        for section, key in () if may_grant else _GRANTING_KEYS:
            if data.get(section, {}).pop(key, None):
                self.ignored_items.append(IgnoredItem(path, f"{section}.{key}", "another managed source ranks higher"))
        layer = self._add_layer(path, root, scope, data)
        self.ignored_items += reader.ignored_items
        if values := reader.plugin_values:
            self.plugin_settings.append(PluginSettings(path, root, layer.from_repository, layer.is_managed, values))

    def _add_project_state(self, state: LayerData, directory: Path) -> None:
        """Read what Claude Code's state file records for `directory`."""
        state_file = self._directories.claude_state_file
        projects = state.get("projects") or {}
        entry = projects.get(str(directory)) or {} if isinstance(projects, dict) else None
        if not isinstance(entry, dict):
            self.ignored_items.append(IgnoredItem(state_file, "projects", "expected an object for each project"))
            return
        self._add_servers(state_file, self._directories.claude, SettingsScope.USER, entry)
        for key, subject in (("disabledMcpjsonServers", "mcp_json_servers"), ("disabledMcpServers", "mcp_servers")):
            if isinstance(names := entry.get(key), list) and names:
                entries = [{"serverName": name} for name in names] if subject == "mcp_servers" else names
                self.restrictions.denylists.setdefault(subject, []).extend(entries)
                self.restrictions.switches[subject] = f"`{key}` in {state_file}"

    def _add_server_file(self, path: Path, root: Path, scope: SettingsScope) -> None:
        content = self._read_optional_file(path)
        unknown_keys = [key for key in content if key not in ("mcpServers", "$schema")]
        self.ignored_items += [
            IgnoredItem(path, key, "servers are read only from `mcpServers`") for key in unknown_keys
        ]
        self._add_servers(path, root, scope, content)

    def _add_servers(self, path: Path, root: Path, scope: SettingsScope, content: LayerData) -> None:
        servers = content.get("mcpServers")
        if servers and isinstance(servers, dict):
            self._add_layer(path, root, scope, {"mcp_servers": servers})
        elif servers:
            self.ignored_items.append(IgnoredItem(path, "mcpServers", "expected an object"))

    def _add_layer(self, path: Path, root: Path, scope: SettingsScope, data: LayerData) -> SettingsLayer:
        self.layers.append(
            SettingsLayer(path, root, scope == SettingsScope.REPOSITORY, data, scope == SettingsScope.MANAGED)
        )
        return self.layers[-1]

    def _read_optional_file(self, path: Path) -> dict[str, Any]:
        """Read a file that contains no permission rules. If it is invalid, it is reported and skipped."""
        self._report_irregular_file(path)
        try:
            return read_mapping(path)
        except SettingsError as error:
            self.ignored_items.append(create_ignored_file_item(path, error))
            return {}

    def _report_irregular_file(self, path: Path) -> None:
        try:
            check_regular_file(path)
        except SettingsError as error:
            self.ignored_items.append(create_ignored_file_item(path, error))


def _has_same_content(first: Path, second: Path) -> bool:
    try:
        return first.is_file() and second.is_file() and first.read_bytes() == second.read_bytes()
    except OSError:
        return False
