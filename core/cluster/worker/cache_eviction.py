"""Bounds a worker's project caches. A cache is deleted whole, and only while it has no lease."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.files.removal import remove_path

MAX_PROJECT_COUNT = 16
MAX_IDLE_SECONDS = 30 * 86400
MAX_PACK_COUNT = 200  # each one slows every git command
_MEASURE_INTERVAL_SECONDS = 600
_SAVED_FILES = "state/saved"  # what agents left and git cannot take, which is never deleted


class CacheEvictor:
    """`projects_directory` has one directory per project, and `is_in_use` tells whether one has a lease."""

    def __init__(self, projects_directory: Path, is_in_use: Callable[[Path], bool]) -> None:
        self._projects_directory = projects_directory
        self._trash_directory = projects_directory.with_name("trash")
        self._is_in_use = is_in_use
        self._measure_times: dict[Path, float] = {}
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def handle_lease_end(self, directory: Path, max_bytes: float) -> None:
        """Record the use of `directory`, and apply the limits in the background."""
        self._tasks.add(task := asyncio.create_task(self.apply_limits(directory, max_bytes)))
        task.add_done_callback(self._tasks.discard)

    async def apply_limits(self, used_directory: Path, max_bytes: float) -> None:
        async with self._lock:
            try:
                with suppress(FileNotFoundError):  # after an earlier lease's end
                    os.utime(used_directory)
                if await self._is_oversized(used_directory, max_bytes):
                    self._move_to_trash(used_directory)
                caches = [each.parent for each in self._projects_directory.glob("*/tree")]
                for index, directory in enumerate(sorted(caches, key=os.path.getmtime, reverse=True)):
                    if index >= MAX_PROJECT_COUNT or time.time() - directory.stat().st_mtime > MAX_IDLE_SECONDS:
                        self._move_to_trash(directory)
                if self._trash_directory.exists():
                    await asyncio.to_thread(remove_path, self._trash_directory)
            except OSError:
                logging.getLogger(__name__).exception("Deleting a cache in %s failed", self._projects_directory)

    async def _is_oversized(self, directory: Path, max_bytes: float) -> bool:
        now = time.monotonic()
        if self._is_in_use(directory) or not directory.exists() or now < self._measure_times.get(directory, 0):
            return False
        pack_count = sum(1 for _ in directory.glob("tree/*/.git/objects/pack/*.pack"))
        is_oversized = pack_count > MAX_PACK_COUNT or await asyncio.to_thread(_measure_bytes, directory) > max_bytes
        self._measure_times[directory] = now + (0 if is_oversized else _MEASURE_INTERVAL_SECONDS)
        return is_oversized

    def _move_to_trash(self, directory: Path) -> None:
        """It does not suspend, so no lease can begin between the test and the renames."""
        if self._is_in_use(directory):
            return
        self._trash_directory.mkdir(exist_ok=True)
        target = Path(tempfile.mkdtemp(dir=self._trash_directory))
        saved_files = directory / _SAVED_FILES
        if not saved_files.exists():
            directory.replace(target)
            return
        for index, path in enumerate([*directory.iterdir(), *saved_files.parent.iterdir()]):
            if not saved_files.is_relative_to(path):
                path.replace(target / str(index))


def _measure_bytes(directory: Path) -> float:
    """Return the disk usage of `directory` without its saved files. Hard links share the size of their file."""
    total = 0.0
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if Path(parent, name) != directory / _SAVED_FILES]
        for name in names:
            with suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                total += status.st_blocks * 512 / (status.st_nlink or 1)
    return total
