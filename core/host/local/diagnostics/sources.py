"""Reads, lists and searches a project's source files. Every function blocks, so call it in a thread."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import FileVersion
from harness_tui.core.host.local.files.encoding import (
    Encoding,
    normalize_newlines,
    open_regular_file,
    replace_undecodable,
)
from harness_tui.core.host.local.search import gitignore
from harness_tui.core.host.local.search.walker import DirectoryWalker
from harness_tui.core.settings.paths import Paths

MAX_SOURCE_BYTES = 2 * 10**6
_MAX_SCANNED_ENTRIES = 300_000
_SKIPPED_DIRECTORIES = frozenset({"node_modules", "__pycache__", "site-packages", "venv"})
_PROJECT_FILE = re.compile(
    r"(pyproject|ty|Cargo)\.toml|([tj]sconfig.*|package|pyrightconfig)\.json|go\.(mod|work|sum)|Cargo\.lock"
)
_DEPENDENCY_DIRECTORIES = ("node_modules", "node_modules/@*", ".venv/lib/*/site-packages", "venv/lib/*/site-packages")


class SourceSnapshot(Struct, frozen=True):
    sources: dict[str, FileVersion]
    environment: dict[str, FileVersion]  # project files, and the directories of installed packages


def read_source(path: Path) -> str | None:
    """Return the text with LF line endings and no BOM; "" if it is missing; None if it is binary or too large."""
    try:
        with open_regular_file(path, path.name) as file:
            data = file.read(MAX_SOURCE_BYTES + 1) or b""
        encoding = Encoding.detect(data)
        if len(data) > MAX_SOURCE_BYTES or encoding.is_binary(data):
            return None
        text = encoding.decode(data)
    except FileNotFoundError:
        return ""
    except (OSError, HarnessError, UnicodeError):
        return None
    # A letter in place of each byte of a legacy encoding keeps identifiers valid.
    return normalize_newlines(text if (valid := replace_undecodable(text)) == text else valid.replace("\ufffd", "x"))


def take_snapshot(root: Path, extensions: Collection[str]) -> SourceSnapshot:
    """Record the versions of the files under `root`, including those that git ignores, such as generated code."""
    snapshot = SourceSnapshot({}, {})
    suffixes = tuple(extensions)
    directories = [str(root)]
    entry_count = 0
    while directories and entry_count < _MAX_SCANNED_ENTRIES:
        with suppress(OSError), os.scandir(directories.pop()) as iterator:
            entries = {entry.name: entry for entry in iterator}
            entry_count += len(entries)
            if "CACHEDIR.TAG" in entries or "pyvenv.cfg" in entries:
                continue
            for name, entry in entries.items():
                if entry.is_dir(follow_symlinks=False):
                    if name[0] != "." and name not in _SKIPPED_DIRECTORIES:
                        directories.append(entry.path)
                elif name.lower().endswith(suffixes):
                    _record_version(snapshot.sources, entry.path)
                elif _PROJECT_FILE.fullmatch(name):
                    _record_version(snapshot.environment, entry.path)
    for pattern in _DEPENDENCY_DIRECTORIES:
        for directory in root.glob(pattern):
            _record_version(snapshot.environment, str(directory))
    return snapshot


def _record_version(versions: dict[str, FileVersion], path: str) -> None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        versions[path] = status.st_ctime_ns, status.st_size


def iter_files_with_words(
    root: Path,
    paths: Paths,
    words: Collection[str],
    is_selected: Callable[[str], object],
    is_readable: Callable[[Path], bool],
    timeout: float,
) -> Iterator[tuple[Path, str]]:
    """Yield each file that has one of `words`, with its text, until `timeout`. Files that git ignores are skipped.

    `root` is a directory or a file, and `is_selected` receives a file's name or relative path.
    """
    deadline = time.monotonic() + timeout
    pattern = compile_words(words)
    walker = DirectoryWalker(root, gitignore.find_ignore_root(root, paths.workspace), paths.home)
    files = (Path(entry.path) for _, entry in walker.iter_entries(is_selected) if not entry.is_symlink())
    for path in files if root.is_dir() else [root] * bool(is_selected(root.name)):
        if time.monotonic() > deadline:
            return
        text = read_source(path) or ""
        if any(word in text for word in words) and pattern.search(text) and is_readable(path):
            yield path, text


def compile_words(words: Collection[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w$])(?:{'|'.join(map(re.escape, words))})(?![\w$])")
