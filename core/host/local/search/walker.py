"""Walks a directory tree as git does: including hidden files, excluding ignored ones, not following symlinks."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from harness_tui.core.host.local.search import gitignore, globs
from harness_tui.core.settings.paths import Paths

MAX_ENTRIES = 2_000_000
EntryKind = Literal["files", "directories", "both"]


class FileList(Struct, frozen=True):
    paths: list[str]  # relative and sorted; directories end in a slash
    is_complete: bool


class DirectoryWalker:
    """Yields entries with their relative paths. `path_filter` runs before the ignore rules, since it is cheaper.

    Paths are yielded in sorted order, so that a caller can stop early and no long sort holds the GIL.
    """

    def __init__(self, root: Path, ignore_root: Path, home: Path) -> None:
        self.root = root
        self._ignore_root = ignore_root
        self._home = home
        self.stop_event = threading.Event()
        self.is_complete = False

    def iter_entries(
        self, path_filter: Callable[[str], object] | None = None, max_depth: int | None = None
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        rules = gitignore.build_rule_stack(self.root, self._ignore_root, self._home)
        found = _scan_directory(str(self.root))
        scanned_count = len(found)
        open_directories = [("", rules or (), found, iter(sorted(found)))]
        while open_directories:
            if scanned_count > MAX_ENTRIES or self.stop_event.is_set():
                return
            prefix, stack, found, keys = open_directories[-1]
            for key in keys:
                entry = found[key]
                name = entry.name
                is_directory = key[-1] == "/"
                is_selected = path_filter is None or path_filter(prefix + name)
                if (
                    not (is_selected or is_directory)
                    or name == ".git"
                    or gitignore.is_ignored(stack, entry.path, name, is_directory)
                ):
                    continue
                if is_selected:
                    yield prefix + name, entry
                if is_directory and len(open_directories) != max_depth:
                    scanned_count += len(found := _scan_directory(entry.path))
                    is_repository_root = ".git" in found or ".git/" in found
                    if rules is not None and (is_repository_root or ".gitignore" in found):
                        stack = gitignore.push_directory_rules(stack, Path(entry.path), self._home, is_repository_root)
                    open_directories.append((prefix + key, stack, found, iter(sorted(found))))
                    break
            else:
                open_directories.pop()
        self.is_complete = True


async def find_paths(
    root: Path,
    paths: Paths,
    pattern: str = "",
    kind: EntryKind = "both",
    is_allowed: Callable[[Path], bool] | None = None,
    max_results: int | None = None,
) -> FileList:
    """List the paths under the resolved directory `root` that match `pattern`, or all paths if it is empty."""
    patterns = globs.expand_braces(pattern)
    path_filter = globs.compile_globs(patterns).fullmatch if pattern else None
    max_depth = 1 + max(each.count("/") for each in patterns) if pattern and "**" not in pattern else None
    walker = DirectoryWalker(root, gitignore.find_ignore_root(root, paths.workspace), paths.home)
    matches = (
        f"{path}/" if is_directory else path
        for path, entry in walker.iter_entries(path_filter, max_depth)
        if kind != ("files" if (is_directory := _is_directory(entry)) else "directories")
        and (is_allowed is None or is_allowed(Path(os.path.realpath(entry.path) if entry.is_symlink() else entry.path)))
    )
    try:
        return FileList(await asyncio.to_thread(list, islice(matches, max_results)), walker.is_complete)
    finally:
        walker.stop_event.set()


def _scan_directory(directory: str) -> dict[str, os.DirEntry[str]]:
    """Return the entries of `directory` keyed by name, with a trailing slash for directories."""
    try:
        with os.scandir(directory) as entries:
            return {f"{each.name}/" if each.is_dir(follow_symlinks=False) else each.name: each for each in entries}
    except OSError:
        return {}


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symlink loop
        return False
