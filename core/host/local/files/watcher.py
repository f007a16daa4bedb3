"""Watches user-editable files and directories for changes."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from harness_tui.core.settings.paths import resolve_symlinks

MAX_DIRECTORIES = 2000  # some systems give a user 8,192 watches for all programs
_MAX_DEPTH = 2  # skills/NAME/SKILL.md, commands/GROUP/NAME.md
_DEBOUNCE_MS = 100
_STARTUP_SECONDS = 0.5

ChangeCallback = Callable[[], object]


class FileWatcher:
    """Watches directories non-recursively, so that the cost does not depend on the size of the workspace.

    Paths are strings rather than `Path` objects for speed, since a checkout can change thousands at once.
    """

    def __init__(self) -> None:
        self._callbacks_by_target: dict[str, list[ChangeCallback]] = {}
        # keyed by each target and its ancestor directories
        self._callbacks_by_ancestor: dict[str, list[ChangeCallback]] = {}
        self._restart_event = asyncio.Event()
        self._unwatched_since = time.time()

    def watch_paths(self, paths: Iterable[Path], callback: ChangeCallback) -> None:
        """Call `callback` after any change to one of `paths`, which are files or directories and need not exist yet."""
        for target in (str(each) for path in paths for each in {path, resolve_symlinks(path)}):
            self._callbacks_by_target.setdefault(target, []).append(callback)
            for directory in _iter_path_and_ancestors(target):
                self._callbacks_by_ancestor.setdefault(directory, []).append(callback)
        self._restart_event.set()

    async def run(self) -> None:
        """Watch until cancelled."""
        watch_task = asyncio.create_task(self._run_watch_loop())
        try:
            await asyncio.shield(watch_task)
        finally:
            self._restart_event.set()  # only this event stops the watcher thread, which `awatch` joins
            watch_task.cancel()
            await asyncio.wait([watch_task])

    async def _run_watch_loop(self) -> None:
        from watchfiles import Change, awatch

        while not ((task := asyncio.current_task()) and task.cancelling()):
            self._restart_event.clear()
            directories = await asyncio.to_thread(self._list_watch_directories)
            if not directories:
                await self._restart_event.wait()
                continue
            rescan_task = asyncio.create_task(self._report_missed_changes(directories))
            try:
                async for changes in awatch(
                    *directories,
                    watch_filter=lambda _, path: bool(self._find_callbacks([path])),
                    recursive=False,
                    step=_DEBOUNCE_MS,
                    rust_timeout=0,
                    stop_event=self._restart_event,
                    ignore_permission_denied=True,
                ):
                    self._notify_callbacks(changed_paths := {path for _, path in changes})
                    # A directory that was deleted and recreated, as by a checkout, has lost its watch.
                    if any(kind == Change.deleted and path in directories for kind, path in changes):
                        break
                    if (
                        any(map(os.path.isdir, changed_paths))
                        and await asyncio.to_thread(self._list_watch_directories) != directories
                    ):
                        break
            except FileNotFoundError:
                await asyncio.sleep(_DEBOUNCE_MS / 1000)
            finally:
                self._unwatched_since = time.time() - _STARTUP_SECONDS if rescan_task.done() else self._unwatched_since
                rescan_task.cancel()

    async def _report_missed_changes(self, directories: set[str]) -> None:
        """Report the changes made while the watch was starting, for which there are no events."""

        def list_missed_changes() -> list[str]:
            targets = set(self._callbacks_by_target)
            target_directories = (
                directory for directory in directories if not targets.isdisjoint(_iter_path_and_ancestors(directory))
            )
            files = (entry.path for directory in target_directories for entry in _list_entries(directory))
            return [path for path in (*targets, *files) if _get_change_time(path) >= self._unwatched_since]

        await asyncio.sleep(_STARTUP_SECONDS)
        self._notify_callbacks(await asyncio.to_thread(list_missed_changes))

    def _notify_callbacks(self, changed_paths: Iterable[str]) -> None:
        for callback in self._find_callbacks(changed_paths):
            try:
                callback()
            except Exception:
                logging.getLogger(__name__).exception("Reloading after a change failed")

    def _find_callbacks(self, changed_paths: Iterable[str]) -> list[ChangeCallback]:
        callbacks: list[ChangeCallback] = []
        for path in changed_paths:
            callbacks += self._callbacks_by_ancestor.get(path, ())
            callbacks += (
                each
                for directory in _iter_path_and_ancestors(path)
                for each in self._callbacks_by_target.get(directory, ())
            )
        return list(dict.fromkeys(callbacks))

    def _list_watch_directories(self) -> set[str]:
        """Return the directories to watch, breadth first, up to `MAX_DIRECTORIES`."""
        targets = list(self._callbacks_by_target)
        directories = {next(str(each) for each in Path(target).parents if os.path.isdir(each)) for target in targets}  # noqa: PTH112
        level = list(filter(os.path.isdir, targets))
        for _ in range(_MAX_DEPTH):
            directories.update(level)
            subdirectories = (path for directory in level for path in sorted(_list_subdirectories(directory)))
            level = list(islice(subdirectories, max(MAX_DIRECTORIES - len(directories), 0)))
        return directories.union(level)


def _iter_path_and_ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _get_change_time(path: str) -> float:
    try:
        return os.stat(path).st_ctime  # noqa: PTH116
    except OSError:
        return 0


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def _list_subdirectories(directory: str) -> Iterator[str]:
    return (each.path for each in _list_entries(directory) if os.path.isdir(each))  # noqa: PTH112
