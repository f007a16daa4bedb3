"""Finds the directory of an enabled plugin, from Claude Code's records and the marketplaces in the settings."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layers import PluginSettings
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.plugins.files import (
    MANIFEST_FILE,
    MARKETPLACE_FILE,
    get_object,
    read_json_object,
    resolve_inside,
    try_read_json_object,
)
from harness_tui.core.settings.section import to_list

_ID_PATTERN = re.compile(r"(\w[\w.+ -]{0,127})@(\w[\w.+ -]{0,127})")
_COMPONENT_PATHS = (MANIFEST_FILE, "skills", "commands", "agents", "hooks", "SKILL.md", ".mcp.json", ".lsp.json")


class PluginLocation(Struct, frozen=True):
    root: Path  # a real path
    entry: dict[str, Any] = field(default_factory=dict)  # its entry in the marketplace
    entry_file: Path = Path()
    is_marketplace_root: bool = False  # several plugins then share `root`
    declaring_settings: PluginSettings | None = None  # the file that names its marketplace, if Claude Code has none


class _Marketplace(Struct, frozen=True):
    source: dict[str, Any]
    root: Path
    file: Path
    content: dict[str, Any]
    declaring_settings: PluginSettings | None = None

    @property
    def is_local(self) -> bool:
        return self.source.get("source") in ("directory", "file")

    def list_entries(self) -> list[dict[str, Any]]:
        return [entry for entry in to_list(self.content.get("plugins")) if isinstance(entry, dict)]

    def find_entry_root(self, entry: dict[str, Any]) -> Path | None:
        """Return the directory of `entry`; None if its source is remote. Raises `SettingsError` if it is invalid."""
        if not isinstance(source := entry.get("source"), str):
            return None
        base = get_object(self.content, "metadata").get("pluginRoot")
        if isinstance(base, str):
            with suppress(SettingsError):
                return resolve_inside(self.root, f"{base}/{source}")
        return resolve_inside(self.root, source)

    def locate(self, root: Path, entry: dict[str, Any]) -> PluginLocation:
        is_shared = isinstance(source := entry.get("source"), str) and os.path.normpath(source) == "."
        return PluginLocation(root, entry, self.file, is_shared, self.declaring_settings)


class PluginLocator:
    def __init__(
        self,
        paths: Paths,
        directories: ConfigDirectories,
        env: Mapping[str, str],
        settings: Sequence[PluginSettings],
        ignored_items: list[IgnoredItem],
    ) -> None:
        """`settings` has the lowest precedence first. Invalid files are appended to `ignored_items`."""
        self._paths = paths
        self._directories = directories
        self._settings = settings
        self._ignored_items = ignored_items
        self._marketplaces: dict[str, _Marketplace] = {}
        override = env.get("CLAUDE_CODE_PLUGIN_CACHE_DIR", "").strip()
        self.directory = paths.expand_path(override, paths.home) if override else directories.claude / "plugins"

    def locate(self, plugin_id: str) -> PluginLocation:
        """Return the location of `plugin_id`. Raises `SettingsError`, with a clause that says why it has none."""
        if not (match := _ID_PATTERN.fullmatch(plugin_id)):
            raise SettingsError("expected a name of the form PLUGIN@MARKETPLACE")
        name, marketplace = match[1], self._get_marketplace(match[2])
        self._check_policies(marketplace.source)
        entry = next((each for each in marketplace.list_entries() if each.get("name") == name), {})
        installed_root = self._find_installed_root(plugin_id)
        if marketplace.is_local or not installed_root:
            try:
                if root := marketplace.find_entry_root(entry):
                    return marketplace.locate(root, entry)
            except SettingsError:
                if not installed_root:
                    raise
        if root := installed_root or _find_newest_version(self.directory / "cache" / match[2] / name):
            return marketplace.locate(root, entry)
        raise SettingsError("not installed; run `claude plugin install`, or pass a copy with --plugin-dir")

    def locate_directory(self, directory: Path) -> list[PluginLocation]:
        """Return the plugin in `directory`, or those that it contains. Raises `SettingsError` if there is none."""
        root = Path(os.path.realpath(directory))
        if not root.is_dir():
            raise SettingsError("not a directory; unpack an archive first")
        if not (root / MANIFEST_FILE).exists():
            marketplace = _Marketplace({}, root, root / MARKETPLACE_FILE, read_json_object(root / MARKETPLACE_FILE))
            if locations := list(self._locate_entries(marketplace)):
                return locations
            if manifests := sorted(root.glob(f"*/{MANIFEST_FILE}")):
                return [PluginLocation(manifest.parents[1].resolve()) for manifest in manifests]
        if not any((root / name).exists() for name in _COMPONENT_PATHS):
            raise SettingsError(f"not a plugin, since it has none of {', '.join(_COMPONENT_PATHS)}")
        return [PluginLocation(root)]

    def _locate_entries(self, marketplace: _Marketplace) -> Iterator[PluginLocation]:
        for entry in marketplace.list_entries():
            try:
                if not (root := marketplace.find_entry_root(entry)):
                    raise SettingsError("its source is not in this directory")
                yield marketplace.locate(root, entry)
            except SettingsError as error:
                self._ignored_items.append(IgnoredItem(marketplace.file, str(entry.get("name")), str(error)))

    @cached_property
    def _known_marketplaces(self) -> dict[str, Any]:
        return try_read_json_object(self.directory / "known_marketplaces.json", self._ignored_items)

    @cached_property
    def _installations(self) -> dict[str, Any]:
        return get_object(
            try_read_json_object(self.directory / "installed_plugins.json", self._ignored_items), "plugins"
        )

    def _get_marketplace(self, name: str) -> _Marketplace:
        if name not in self._marketplaces:
            self._marketplaces[name] = self._read_marketplace(name)
        return self._marketplaces[name]

    def _read_marketplace(self, name: str) -> _Marketplace:
        """Claude Code's record prevails, and then the user's settings, so a repository cannot redirect a name."""
        record, declaring_settings = get_object(self._known_marketplaces, name), None
        by_precedence = self._settings[::-1]
        for settings in sorted(by_precedence, key=lambda each: each.from_repository):
            if not record and (record := get_object(settings.values.get("extraKnownMarketplaces"), name)):
                declaring_settings = settings
        source = get_object(record, "source")
        is_local = source.get("source") in ("directory", "file")
        raw_path = source.get("path") if is_local else None if declaring_settings else record.get("installLocation")
        base_directory = declaring_settings.root if declaring_settings else self.directory
        path = self.directory / "marketplaces" / name
        if isinstance(raw_path, str) and raw_path.isprintable():
            path = self._paths.expand_path(raw_path, base_directory)
        path = Path(os.path.realpath(path))
        file = path if os.path.isfile(path) else path / MARKETPLACE_FILE  # noqa: PTH113
        root = file.parents[1] if file.parent.name == ".claude-plugin" else file.parent
        return _Marketplace(source, root, file, try_read_json_object(file, self._ignored_items), declaring_settings)

    def _find_installed_root(self, plugin_id: str) -> Path | None:
        """Return the directory that is installed for this project, or else for the user, or else for another one."""
        directories = self._directories
        projects = set(map(str, (*directories.project, *directories.origin_project, directories.main_worktree)))
        records = [each for each in to_list(self._installations.get(plugin_id)) if isinstance(each, dict)]
        records.sort(key=lambda each: (str(each.get("projectPath")) not in projects - {"None"}, "projectPath" in each))
        install_paths = (each.get("installPath") for each in records)
        roots = (
            self._paths.expand_path(each, self.directory) for each in install_paths if isinstance(each, str) and each
        )
        return next((root.resolve() for root in roots if os.path.isdir(root)), None)  # noqa: PTH112

    def _check_policies(self, source: dict[str, Any]) -> None:
        """Raise `SettingsError` if managed settings forbid the marketplace at `source`."""
        for settings in (each for each in self._settings if each.is_managed):
            for key, is_allowlist in (("strictKnownMarketplaces", True), ("blockedMarketplaces", False)):
                rules = settings.values.get(key)
                if rules is not None and any(_matches_source(rule, source) for rule in to_list(rules)) != is_allowlist:
                    raise SettingsError(f"its marketplace is disabled by `{key}` in {settings.path}")


def _find_newest_version(directory: Path) -> Path | None:
    """Return the latest copy in the cache `directory` that Claude Code has not marked for removal."""
    versions = [each for each in directory.glob("*") if each.is_dir() and not (each / ".orphaned_at").exists()]
    return max(versions, key=lambda each: each.stat().st_mtime).resolve() if versions else None


def _matches_source(rule: Any, source: dict[str, Any]) -> bool:
    """Whether `rule`, an entry of a managed list of marketplaces, covers `source`."""
    if not isinstance(rule, dict) or not source:
        return False
    host, repository = _split_address(source)
    for key, subject in (("hostPattern", host), ("pathPattern", "" if host else str(source.get("path", "")))):
        if key in rule:
            with suppress(re.error):
                return bool(subject and re.search(str(rule[key]), subject))
            return False
    rule_host, rule_repository = _split_address(rule)
    is_same_owner = rule_repository.endswith("/*") and repository.startswith(rule_repository[:-1])
    has_same_address = rule_host == host and (rule_repository == repository or is_same_owner)
    qualifiers = [key for key in rule if key not in (("source", "repo", "url") if host else ())]
    return has_same_address and all(rule[key] == source.get(key) for key in qualifiers)


def _split_address(source: dict[str, Any]) -> tuple[str, str]:
    """Return the host and the path of a marketplace's `repo` or `url`; both are empty for a local one."""
    address = f"github.com/{source['repo']}" if "repo" in source else str(source.get("url", ""))
    match = re.fullmatch(r"(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+)?[:/]?(.*?)(?:\.git)?/?", address.lower())
    return (match[1], match[2]) if match else ("", "")
