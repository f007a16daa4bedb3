"""Quarantines protected paths that a command creates. A mount cannot protect a missing file or a link."""

import asyncio
import math
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.sandbox.unsafe_git_paths import find_unsafe_git_paths
from harness_tui.core.safety.secrets.names import CONFIGURATION_NAMES

DOTENV_ATTRIBUTION_SECONDS = 10
"""A `.env` that appears later than this after a command's start is attributed to the user: servers run for hours."""


class ProtectedPathMonitor:
    def __init__(self, executor: Executor, quarantine_directory: Path, exempt_paths: set[Path]) -> None:
        """`exempt_paths` are the paths that a permitted call is about to create."""
        self._executor, self._quarantine_directory, self._exempt_paths = executor, quarantine_directory, exempt_paths
        self._scan_lock = asyncio.Lock()
        self._expected_targets: dict[Path, str | None] = {}  # a link's target, or None for a missing path
        self._new_repositories: set[Path] = set()  # kept, but still writable by running commands
        self._watch_start_time = 0.0
        self.is_active = False  # whether a command that can write the watched directories may be running

    @property
    def is_watching(self) -> bool:
        return bool(self._expected_targets)

    def watch_paths(self, directories: list[Path], files: list[Path]) -> None:
        self._watch_start_time = time.monotonic()
        self.is_active = True
        for path in chain(files, *map(_list_protected_paths, directories)):
            if link_target := _read_link_target(path):
                self._expected_targets.setdefault(path, link_target)
            elif link_target is None and path not in self._exempt_paths:
                self._expected_targets[path] = None

    async def quarantine_path(self, path: Path) -> str:
        """Quarantine `path`, which a command has created, and return a report."""
        async with self._scan_lock:
            destination = await self._move_to_quarantine(path)
        return f"{path.name} is under an Edit rule, so the new one was set aside as {destination}."

    def stop_watching(self) -> None:
        self.is_active = False
        self._expected_targets.clear()
        self._new_repositories.clear()

    async def quarantine_new_paths(self, written_bytes: float) -> list[str]:
        """Quarantine the protected paths that are new, and return a report for each.

        `written_bytes` bounds what sandboxed processes wrote since the last call. A larger path is the user's.
        """
        reports = []
        async with self._scan_lock:
            for path, link_target in list(self._expected_targets.items()):
                if _read_link_target(path) == link_target:
                    continue
                if path in self._exempt_paths or (
                    link_target is None and self._is_created_by_user(path, written_bytes)
                ):
                    self._expected_targets.pop(path, None)
                    continue
                async for each in self._find_paths_to_quarantine(path, link_target, written_bytes):
                    name = each.relative_to(path.parent)
                    reports.append(
                        f"{name} is protected, so the new one was set aside as {await self._move_to_quarantine(each)}."
                    )
                if link_target is not None and not os.path.lexists(path):
                    path.symlink_to(link_target)
        return reports

    def _is_created_by_user(self, path: Path, written_bytes: float) -> bool:
        if path.name == ".env" and (
            time.monotonic() - self._watch_start_time > DOTENV_ATTRIBUTION_SECONDS or path.is_dir()
        ):
            return True
        first_seen = path not in self._new_repositories
        return (
            first_seen and written_bytes < math.inf and not path.is_symlink() and written_bytes < _get_total_bytes(path)
        )

    async def _find_paths_to_quarantine(
        self, path: Path, link_target: str | None, written_bytes: float
    ) -> AsyncIterator[Path]:
        if link_target is not None or path.is_symlink():
            if os.path.lexists(path):
                yield path
        elif path.name == ".git" and path.is_dir():
            self._new_repositories.add(path)
            if written_bytes:
                async for unsafe_path in find_unsafe_git_paths(self._executor, path):
                    yield unsafe_path
        elif written_bytes == math.inf or _get_total_bytes(path):  # an empty path has no known author yet
            yield path

    async def _move_to_quarantine(self, path: Path) -> Path:
        """Return the new location of `path`. It is renamed first, since a move across file systems is slow."""
        self._quarantine_directory.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._quarantine_directory))
        path.parent.chmod(path.parent.stat().st_mode | 0o200)
        renamed = path.rename(path.with_name(f"{path.name}.set-aside-{directory.name}"))
        try:
            return Path(await asyncio.to_thread(shutil.move, renamed, directory / path.name))
        except OSError:
            return renamed


@lru_cache(256)
def _list_protected_paths(directory: Path) -> tuple[Path, ...]:
    """Cached, since constructing and hashing a `Path` costs more than the system call that checks it."""
    return tuple(directory / name for name in (*CONFIGURATION_NAMES, ".env"))


def _read_link_target(path: Path) -> str | None:
    """Return the target of the link `path`, "" if it is another kind of file, or None if it is missing."""
    return str(path.readlink()) if path.is_symlink() else "" if path.exists() else None


def _get_total_bytes(path: Path) -> int:
    with suppress(OSError):
        return sum(each.lstat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    return 0
