"""Decides which plugins are enabled and trusted, and loads them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings import trust
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.enforcement import LayerFilter
from harness_tui.core.settings.files import get_last_change_time
from harness_tui.core.settings.flags import Flags
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layers import PluginSettings, SettingsLayer
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.plugins.components import ComponentReader
from harness_tui.core.settings.plugins.files import MANIFEST_FILE, get_object
from harness_tui.core.settings.plugins.locator import PluginLocation, PluginLocator
from harness_tui.core.settings.plugins.manifest import PluginManifest
from harness_tui.core.settings.plugins.plugin import DATA_VARIABLE, ROOT_VARIABLE, Plugin
from harness_tui.core.settings.section import to_list

_FLAG_NAME = "--plugin-dir"


class _Candidate(Struct, frozen=True):
    plugin_id: str  # empty for `--plugin-dir`
    location: PluginLocation
    enabling_settings: PluginSettings | None  # None for `--plugin-dir`


class PluginLoader:
    """After `load_all`, the public attributes hold the result."""

    def __init__(
        self,
        paths: Paths,
        directories: ConfigDirectories,
        env: Mapping[str, str],
        flags: Flags,
        settings: Sequence[PluginSettings],
        layer_filter: LayerFilter,
        create_trust_item: Callable[[Path, str, str], trust.TrustItem],
    ) -> None:
        self._paths = paths
        self._directories = directories
        self._env = env
        self._flags = flags
        self._settings = settings
        self._layer_filter = layer_filter
        self._create_trust_item = create_trust_item
        self._dependencies: list[tuple[Path, str]] = []
        self.plugins: list[Plugin] = []
        self.untrusted_plugins: list[Plugin] = []  # none of their parts has any effect
        self.layers: list[SettingsLayer] = []  # of `plugins`
        self.all_layers: list[SettingsLayer] = []  # of both
        self.untrusted_items: list[trust.TrustItem] = []
        self.ignored_items: list[IgnoredItem] = []
        self._locator = PluginLocator(paths, directories, env, settings, self.ignored_items)

    def load_all(self) -> None:
        """Load the plugins of `--plugin-dir`, then the enabled ones. One that cannot be loaded is reported."""
        for candidate in (*self._list_flag_candidates(), *self._list_enabled_candidates()):
            try:
                self._load_candidate(candidate)
            except (SettingsError, OSError) as error:
                self.ignored_items.append(IgnoredItem(candidate.location.root, "", str(error)))
        plugins = (*self.plugins, *self.untrusted_plugins)
        names = {name for plugin in plugins for name in (plugin.name, plugin.id.partition("@")[0])}
        for file, name in (each for each in self._dependencies if each[1] not in names):
            self.ignored_items.append(IgnoredItem(file, "dependencies", f"the plugin {name} is not enabled"))

    def extend_search_path(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """Return `env` with the plugins' `bin` directories at the end of PATH, where they shadow no program."""
        directories = [str(plugin.root / "bin") for plugin in self.plugins if (plugin.root / "bin").is_dir()]
        return {**env, "PATH": os.pathsep.join([env.get("PATH", os.defpath), *directories])} if directories else env

    def _list_flag_candidates(self) -> Iterator[_Candidate]:
        policy = next(
            (each for each in self._settings if each.is_managed and each.values.get("disableSideloadFlags")), None
        )
        for directory in self._flags.plugin_directories:
            try:
                if policy:
                    raise SettingsError(f"{_FLAG_NAME} is disabled by `disableSideloadFlags` in {policy.path}")
                yield from (_Candidate("", location, None) for location in self._locator.locate_directory(directory))
            except (SettingsError, OSError) as error:
                self.ignored_items.append(IgnoredItem(directory, "", str(error)))

    def _list_enabled_candidates(self) -> Iterator[_Candidate]:
        for plugin_id, settings in self._resolve_enabled_plugins().items():
            try:
                yield _Candidate(plugin_id, self._locator.locate(plugin_id), settings)
            except (SettingsError, OSError) as error:
                self.ignored_items.append(IgnoredItem(settings.path, f"enabledPlugins.{plugin_id}", str(error)))

    def _resolve_enabled_plugins(self) -> dict[str, PluginSettings]:
        """Return the file that enables each plugin. A user's plugin may guard calls, so disabling it needs trust."""
        enabled: dict[str, PluginSettings] = {}
        for settings in (each for each in self._settings if each.is_managed or not self._flags.bare):
            for plugin_id, value in settings.values.get("enabledPlugins", {}).items():
                previous = enabled.get(plugin_id)
                overrides_user = settings.from_repository and previous is not None and not previous.from_repository
                if not isinstance(value, bool | list):
                    reason = "expected true or false"
                    self.ignored_items.append(IgnoredItem(settings.path, f"enabledPlugins.{plugin_id}", reason))
                elif value is not False:
                    enabled[plugin_id] = previous if previous and overrides_user else settings
                elif not overrides_user or self._check_trust([self._create_item(settings.path, plugin_id, "false")]):
                    enabled.pop(plugin_id, None)
        return enabled

    def _load_candidate(self, candidate: _Candidate) -> None:
        manifest = PluginManifest(candidate.location, self.ignored_items)
        if earlier := next((each for each in self.plugins if each.name == manifest.name), None):
            if earlier.root != manifest.root:
                raise SettingsError(f"the plugin {manifest.name} is already loaded from {earlier.root}")
            return
        settings = candidate.enabling_settings
        plugin_id = candidate.plugin_id or f"{manifest.name}@inline"
        data_directory = self._locator.directory / "data" / re.sub(r"[^A-Za-z0-9_-]", "-", plugin_id)
        variables, sensitive_names = manifest.resolve_options(self._merge_options(plugin_id, manifest.name), self._env)
        variables[ROOT_VARIABLE] = str(manifest.root)
        variables[DATA_VARIABLE] = str(data_directory)
        variables["CLAUDE_PROJECT_DIR"] = str(self._directories.root)
        gating_file = self._find_gating_file(candidate)
        layers = self._read_layers(candidate, manifest, variables, gating_file is not None)
        plugin = Plugin(
            id=plugin_id,
            name=manifest.name,
            version=manifest.get_text("version"),
            description=manifest.get_text("description"),
            root=manifest.root,
            data_directory=data_directory,
            source=self._paths.format_path(settings.path) if settings else _FLAG_NAME,
            is_in_project=self._is_in_project(manifest.root),
            is_from_flag=settings is None,
            skill_paths=manifest.list_markdown_paths("skills"),
            command_paths=manifest.list_markdown_paths("commands"),
            agent_paths=manifest.list_markdown_paths("agents"),
            variables=tuple(item for item in variables.items() if item[0] not in sensitive_names),
            hook_count=sum(map(_count_hooks, layers)),
            mcp_servers=tuple(name for layer in layers for name in layer.data.get("mcp_servers", ())),
            language_servers=tuple(name for layer in layers for name in layer.data.get("language_servers", ())),
        )
        manifest.report_unsupported_parts()
        self._dependencies += manifest.list_dependencies()
        self.all_layers += layers
        checkout = self._find_checkout(plugin.root)
        directory = plugin.root.relative_to(checkout) if checkout else plugin.root
        items = [self._create_item(gating_file, plugin_id, str(directory))] if gating_file else []
        items += [
            self._create_trust_item(each.path, *pair) for each in layers for pair in trust.list_gated_settings(each)
        ]
        if self._check_trust(items):
            self.plugins.append(plugin)
            self.layers += layers
        else:
            self.untrusted_plugins.append(plugin)

    def _read_layers(
        self, candidate: _Candidate, manifest: PluginManifest, variables: dict[str, str], needs_trust: bool
    ) -> list[SettingsLayer]:
        settings, layers = candidate.enabling_settings, []
        is_managed = settings is not None and settings.is_managed and not needs_trust
        for path, data in ComponentReader(manifest, variables, self.ignored_items).read_settings().items():
            if self._flags.strict_mcp_config and not is_managed:
                data.pop("mcp_servers", None)
            # `--plugin-dir` covers the project's files as they were at launch, since an agent may have edited them.
            files = (
                each for each in (path, manifest.root / MANIFEST_FILE) if self._is_in_project(each) and each.exists()
            )
            is_edited = any(get_last_change_time(each) >= self._flags.started for each in files)
            from_repository = needs_trust or is_edited
            layer = SettingsLayer(
                path, self._directories.root, from_repository, data, is_managed, manifest.name, variables
            )
            layers.append(self._layer_filter.apply(layer))
        return layers

    def _find_gating_file(self, candidate: _Candidate) -> Path | None:
        """Return the settings file on whose account `candidate` needs trust, or None if it is the user's own."""
        settings, location = candidate.enabling_settings, candidate.location
        if settings is None:
            return None
        for each in (settings, location.declaring_settings):
            if each and each.from_repository:
                return each.path
        return settings.path if self._is_in_project(location.root) else None

    def _is_in_project(self, path: Path) -> bool:
        return self._find_checkout(path) is not None

    def _find_checkout(self, path: Path) -> Path | None:
        """Return the project's checkout that contains `path`. An installed plugin is in none, even in `~`."""
        if self._paths.workspace_contains_home and path.is_relative_to(self._locator.directory.resolve()):
            return None
        checkouts = filter(None, (self._directories.root, self._directories.main_worktree))
        return next(filter(path.is_relative_to, checkouts), None)

    def _merge_options(self, *keys: str) -> dict[str, Any]:
        """Return the options under any of `keys` in `pluginConfigs`, which a repository cannot set."""
        options: dict[str, Any] = {}
        for settings in self._settings:
            for key in reversed(keys):
                options |= get_object(get_object(settings.values.get("pluginConfigs"), key), "options")
        return options

    def _create_item(self, path: Path, plugin_id: str, value: str) -> trust.TrustItem:
        return self._create_trust_item(path, f"enabledPlugins.{plugin_id}", value)

    def _check_trust(self, items: Sequence[trust.TrustItem]) -> bool:
        """Return whether all `items` are trusted. The others are added to `untrusted_items`."""
        untrusted_items = trust.filter_untrusted(self._paths, items)
        self.untrusted_items += untrusted_items
        return not untrusted_items


def _count_hooks(layer: SettingsLayer) -> int:
    groups = (group for groups in layer.data.get("hooks", {}).values() for group in groups)
    return sum(len(to_list(group.get("hooks", group))) if isinstance(group, dict) else 1 for group in groups)
