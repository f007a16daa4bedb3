"""Synchronous path queries for code that decides from many paths, such as the permission check.

Under `evaluate_on_host` they describe that host's files. Elsewhere they describe this machine's, which is what the
sandbox and the search filter need, since those run beside the files.
"""

import os
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, cast

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import FileOperations, PathInfo
from harness_tui.core.host.interface import Host
from harness_tui.core.settings import files as settings_files

T = TypeVar("T")
AnyPath = str | os.PathLike[str]


class _CacheMiss(BaseException):
    """Aborts an evaluation until `fetch` has run. It is no `Exception`, so that evaluated code does not catch it."""

    def __init__(self, fetch: Callable[[], Awaitable[None]]) -> None:
        self.fetch = fetch


class _HostCache:
    def __init__(self, files: FileOperations) -> None:
        self._files = files
        self._infos: dict[str, PathInfo] = {}
        self._results: dict[Hashable, Any] = {}

    def get_info(self, path: AnyPath) -> PathInfo:
        self.require_paths([path])
        return self._infos[os.fspath(path)]

    def require_paths(self, paths: Iterable[AnyPath]) -> None:
        if missing := [name for path in paths if (name := os.fspath(path)) not in self._infos]:
            raise _CacheMiss(partial(self._fetch_paths, missing))

    def get_result(self, key: Hashable, operation: Callable[[FileOperations], Awaitable[T]]) -> T:
        if key not in self._results:
            raise _CacheMiss(partial(self._fetch_result, key, operation))
        if isinstance(result := self._results[key], HarnessError):
            raise result
        return cast(T, result)

    async def _fetch_paths(self, paths: Sequence[str]) -> None:
        self._infos = {**await self._files.resolve_paths(paths), **self._infos}

    async def _fetch_result(self, key: Hashable, operation: Callable[[FileOperations], Awaitable[object]]) -> None:
        try:
            self._results[key] = await operation(self._files)
        except HarnessError as error:
            self._results[key] = error


class _ThreadState(threading.local):
    """Not a context variable, since a task that an evaluation starts must not inherit its cache."""

    cache: _HostCache | None = None


_state = _ThreadState()


async def evaluate_on_host(host: Host, evaluate: Callable[[], T]) -> T:
    """Return `evaluate()`, with this module's queries answered by `host`.

    For a remote host, a query that is not cached aborts `evaluate`, which is called again once the host has answered.
    So it must be idempotent, and should pass the paths that it expects to need to `prefetch_paths` first.
    """
    if host.is_local:
        return evaluate()
    cache = _HostCache(host.files)
    while True:
        _state.cache = cache
        try:
            return evaluate()
        except _CacheMiss as miss:
            fetch = miss.fetch
        finally:
            _state.cache = None
        await fetch()


def prefetch_paths(paths: Iterable[AnyPath]) -> None:
    """Resolve `paths` in one call to a remote host. For the local host, `paths` is not even iterated."""
    if cache := _state.cache:
        cache.require_paths(paths)


def run_query(key: Hashable, run_locally: Callable[[], T], operation: Callable[[FileOperations], Awaitable[T]]) -> T:
    """Return the result of `operation` on a remote host, cached under `key`, or else of `run_locally`."""
    cache = _state.cache
    return cache.get_result(key, operation) if cache else run_locally()


def get_real_path(path: AnyPath) -> str:
    cache = _state.cache
    return cache.get_info(path).real_path if cache else os.path.realpath(path)


def get_entry_size(path: AnyPath) -> int | None:
    """Return the size of the directory entry `path` without following a symlink, or None if there is none."""
    if cache := _state.cache:
        return cache.get_info(path).size
    try:
        return os.lstat(path).st_size
    except (OSError, ValueError):
        return None


def has_entry(path: AnyPath) -> bool:
    """Return whether `path` exists, or is a dangling symlink."""
    return get_entry_size(path) is not None


def exists(path: AnyPath) -> bool:
    cache = _state.cache
    return cache.get_info(path).exists if cache else os.path.exists(path)  # noqa: PTH110


def is_file(path: AnyPath) -> bool:
    cache = _state.cache
    return cache.get_info(path).is_file if cache else os.path.isfile(path)  # noqa: PTH113


def is_directory(path: AnyPath) -> bool:
    cache = _state.cache
    return cache.get_info(path).is_directory if cache else os.path.isdir(path)  # noqa: PTH112


def find_repository_root(directory: Path) -> Path | None:
    candidates = (directory, *directory.parents)
    prefetch_paths(f"{each}/.git" for each in candidates)
    return next((each for each in candidates if exists(f"{each}/.git")), None)


def is_secret_file(path: str, detect_locally: Callable[[str], bool]) -> bool:
    cache = _state.cache
    return cache.get_info(path).is_secret if cache else detect_locally(path)


def read_text(path: Path, max_bytes: int) -> str | None:
    """See `FileOperations.read_text`."""
    return run_query(
        ("text", path, max_bytes),
        lambda: settings_files.read_text(path, max_bytes),
        lambda files: files.read_text(path, max_bytes),
    )


def expand_glob(pattern: str, directory: Path, max_matches: int) -> Sequence[str]:
    """Return at most `max_matches` matches of the shell pattern `pattern`, relative to `directory`."""
    import glob

    matches = run_query(
        ("glob", pattern, directory, max_matches),
        lambda: tuple(islice(glob.iglob(pattern, root_dir=directory), max_matches)),  # noqa: PTH207
        lambda files: files.expand_glob(pattern, directory, max_matches),
    )
    prefetch_paths(directory / match for match in matches)
    return matches
