"""Reveals a recursive deletion of the worktrees' directory, even one that is interrupted inside a worktree.

`rm -r` and `git clean` delete entries in the order of the directory's listing. The sentinel is an empty file that is
listed before its worktree, so it is deleted before any file of the worktree is.
"""

import os
from contextlib import suppress
from pathlib import Path

_MAX_CANDIDATES = 500  # where listings are in the order of a hash, all fail with a probability of one in this many


class DeletionSentinel:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = f".sentinel-{root.name}@"
        self._path: Path | None = None
        self._has_failed = False

    def is_deleted(self) -> bool:
        return self._path is not None and not os.path.lexists(self._path)

    def create_first_candidate(self) -> None:
        """Call this before the worktree is created, since some filesystems list entries in the order of creation."""
        with suppress(OSError):
            self._root.with_name(f"{self._prefix}0").touch()

    def ensure_file(self) -> None:
        """Create the sentinel, unless it exists or no name is listed early enough."""
        if self._has_failed or (self._path and not self.is_deleted()):
            return
        self._path = None
        with suppress(OSError, ValueError):  # the worktree is being deleted
            for index in range(_MAX_CANDIDATES):
                candidate = self._root.with_name(f"{self._prefix}{index}")
                os.close(os.open(candidate, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644))
                names = os.listdir(self._root.parent)  # noqa: PTH208
                if names.index(candidate.name) < names.index(self._root.name):
                    self._path = candidate
                    return
                candidate.unlink()
            self._has_failed = True

    def remove_files(self) -> None:
        self._path, self._has_failed = None, False
        with suppress(OSError):
            for name in os.listdir(self._root.parent):  # noqa: PTH208
                if name.startswith(self._prefix):
                    self._root.with_name(name).unlink()
