"""A cache of Markdown files of one kind, which reloads only the changed ones."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions.front_matter import F, get_first_line, read_document
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.settings.config import Config

if TYPE_CHECKING:
    from harness_tui.core.settings.plugins.plugin import Plugin

MAX_FILES = 10_000
MAX_WARNINGS = 10
_MAX_SEARCH_DEPTH = 16

T = TypeVar("T")


class SearchRoot(Struct, frozen=True):
    directory: Path
    origin: str  # "user", "project", "plugin" or "bundled"
    project_root: Path | None = None  # the project directory that contains a project's `directory`
    plugin: "Plugin | None" = None  # for a plugin, `directory` may be one file

    def qualify_name(self, name: str) -> str:
        return self.plugin.qualify_name(name) if self.plugin else name

    def expand_text(self, text: str) -> str:
        return self.plugin.expand_text(text) if self.plugin else text


class MarkdownFile(Struct, Generic[F], frozen=True):
    path: Path
    search_root: SearchRoot
    front_matter: F
    first_line: str  # the first line of its body
    modified_at: float
    body_hash: int
    inline_body: str | None = None  # set if a flag defines it, so that `path` is only a name


class MarkdownFileCache(Generic[F, T]):
    """Builds an item from each file. The build function raises `SettingsError` for an invalid file.

    If a function that lists warnings is given, the first load raises no alerts, since the engine reports them at start.
    """

    def __init__(
        self,
        session: Session,
        include_policy: IncludePolicy,
        front_matter_type: type[F],
        build_item: Callable[[MarkdownFile[F]], T],
        list_warnings: Callable[[T], Iterable[str]] | None = None,
    ) -> None:
        self._list_warnings = list_warnings
        self._is_first_load = True
        self._warning_count = 0  # in the current load
        self._session = session
        self._include_policy = include_policy
        self._front_matter_type = front_matter_type
        self._build_item = build_item
        self._cache: dict[str, tuple[tuple[int, ...], T | None, list[str]]] = {}
        self.diagnostics: list[tuple[Path, str]] = []
        self.errors: dict[str, str] = {}  # why each invalid file is left out

    def load(self, files: Iterable[tuple[str, SearchRoot]]) -> list[T]:
        """Return the items of `files`. An invalid file is reported and skipped, and a duplicate counts once.

        Paths are strings, since constructing a `Path` costs more than checking that a file is unchanged.
        """
        previous_cache = self._cache
        self._cache = {}
        self.diagnostics = []
        self.errors = {}
        self._warning_count = 0
        items, seen = [], set[tuple[int, ...]]()
        for file_path, search_root in files:
            try:
                stat_result = os.stat(file_path)  # noqa: PTH116
            except OSError as error:
                self._report_diagnostic(file_path, f"{file_path} cannot be read: {error.strerror}.")
                continue
            fingerprint = (stat_result.st_dev, stat_result.st_ino, stat_result.st_mtime_ns, stat_result.st_size)
            if fingerprint in seen:
                continue
            if len(seen) == MAX_FILES:
                self._report_diagnostic(
                    file_path, f"Only {MAX_FILES:,} files of a kind are read; {file_path} and the rest are left out."
                )
                break
            if file_path in previous_cache and previous_cache[file_path][0] == fingerprint:
                self._cache[file_path] = previous_cache[file_path]
            elif self._can_read(file_path, search_root):
                self._cache[file_path] = (fingerprint, *self._load_item(file_path, search_root, stat_result))
            else:
                continue
            seen.add(fingerprint)
            _, item, diagnostics = self._cache[file_path]
            if item is not None:
                items.append(item)
            else:
                self.errors[file_path] = diagnostics[-1]
            for diagnostic in diagnostics:
                self._report_diagnostic(file_path, diagnostic)
        self._is_first_load = False
        return items

    def read_body(self, file: MarkdownFile[F]) -> str:
        """Return the current body of `file`. Bodies are not cached, since most are never used."""
        if file.inline_body is not None:
            return self._session.config.redact(file.inline_body)
        if not self._can_read(str(file.path), file.search_root):
            raise SettingsError(f"{file.path} now leads to a secret or out of the project, so it was not read.")
        return self._session.config.redact(read_document(file.path, self._front_matter_type)[1])

    def _report_diagnostic(self, file_path: str, diagnostic: str) -> None:
        self.diagnostics.append((Path(file_path), diagnostic))
        if self._is_first_load and self._list_warnings:
            self._include_policy.mark_reported(diagnostic)
        elif self._warning_count < MAX_WARNINGS:
            self._warning_count += self._include_policy.warn_once(diagnostic)
        else:
            self._include_policy.warn_once("More files have faults; /skills and /memory list them all.")

    def _can_read(self, path: str, search_root: SearchRoot) -> bool:
        """Return whether `path` may be read. Only a link can lead outside the project."""
        if search_root.origin not in ("project", "plugin") or os.path.realpath(path) == path:
            return True
        is_external_plugin = search_root.plugin is not None and not search_root.plugin.is_in_project
        trusted_root = None if is_external_plugin else self._session.config.directories.root
        return self._include_policy.can_include(Path(path), trusted_root, Path(path))

    def _load_item(
        self, file_path: str, search_root: SearchRoot, stat_result: os.stat_result
    ) -> tuple[T | None, list[str]]:
        warnings: list[str] = []
        try:
            file, warnings = load_markdown_file(file_path, search_root, self._front_matter_type, stat_result)
            item = self._build_item(file)
            return item, [*warnings, *(self._list_warnings(item) if self._list_warnings else ())]
        except SettingsError as error:
            return None, [*warnings, str(error)]


def load_markdown_file(
    file_path: str, search_root: SearchRoot, front_matter_type: type[F], stat_result: os.stat_result
) -> tuple[MarkdownFile[F], list[str]]:
    """Return the file at `file_path` and its warnings. Raises `SettingsError` if it is invalid."""
    return _parse_markdown_file(
        file_path,
        search_root,
        front_matter_type,
        stat_result.st_mtime,
        (stat_result.st_ino, stat_result.st_size, stat_result.st_ctime_ns),
    )


@lru_cache(maxsize=2000)
def _parse_markdown_file(
    file_path: str, search_root: SearchRoot, front_matter_type: Any, mtime: float, version: tuple[int, ...]
) -> tuple[MarkdownFile[Any], list[str]]:
    """Cached by `version`, since the session and the report at start both read every file."""
    path = Path(file_path)
    front_matter, body, warnings = read_document(path, front_matter_type)
    return MarkdownFile(path, search_root, front_matter, get_first_line(body), mtime, hash(body)), warnings


def list_search_roots(
    config: Config, subdirectory: str, extra_config_directories: Iterable[str] = ()
) -> tuple[list[SearchRoot], list[SearchRoot]]:
    """Return the user's and the project's directories named `subdirectory`, each highest precedence first."""
    paths, directories = config.paths, config.directories
    config_directories = [".harness", ".claude", *extra_config_directories]
    user_directories = [directories.claude if home == ".claude" else paths.home / home for home in config_directories]
    user = [home / subdirectory for home in (paths.config, *user_directories)]
    project = [
        SearchRoot(source / home / subdirectory, "project", root)
        for root in reversed(directories.project)
        for source in (root, *paths.list_counterparts(root))
        for home in config_directories
    ]
    flags = config.flags
    return [SearchRoot(directory, "user") for directory in user if "user" in flags.setting_sources], [
        each for each in project if each.directory not in user and "project" in flags.setting_sources
    ]


def list_plugin_roots(config: Config, get_paths: Callable[["Plugin"], Iterable[Path]]) -> list[SearchRoot]:
    return [SearchRoot(path, "plugin", plugin=plugin) for plugin in config.plugins for path in get_paths(plugin)]


def list_markdown_files(search_root: SearchRoot) -> Iterable[str]:
    if search_root.plugin and search_root.directory.is_file():
        return [str(search_root.directory)]
    return find_markdown_files(search_root.directory)


def list_visible_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, without hidden files such as editor backups."""
    try:
        with os.scandir(directory) as found:
            return sorted((entry for entry in found if not entry.name.startswith(".")), key=lambda entry: entry.name)
    except OSError:
        return []


def find_markdown_files(
    directory: Path | str, depth: int = _MAX_SEARCH_DEPTH, seen: set[str] | None = None
) -> Iterator[str]:
    seen = set() if seen is None else seen
    for entry in list_visible_entries(directory):
        if entry.name.lower().endswith(".md"):
            yield entry.path
        elif depth and os.path.isdir(entry) and (real_path := os.path.realpath(entry)) not in seen:  # noqa: PTH112
            seen.add(real_path)
            yield from find_markdown_files(entry.path, depth - 1, seen)
