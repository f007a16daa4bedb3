"""Files that are too large to copy at every turn are held open during it. A deleted one can then be read."""

import asyncio
import os
import shutil
import stat
import tempfile
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import EXECUTABLE_MODE, TreeChange


class OpenFileBackup:
    """Unlike a hard link, an open file changes nothing that another program could notice."""

    def __init__(self) -> None:
        self._files: dict[str, BinaryIO] = {}

    def open_files(self, repository: CheckpointRepository, paths: Sequence[str]) -> None:
        """Hold `paths` open too, until `close_files`."""
        for path in filter(repository.covers_path, paths):
            if path not in self._files:
                with suppress(OSError):
                    descriptor = os.open(repository.git.root / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                    self._files[path] = os.fdopen(descriptor, "rb")

    def close_files(self, repository: CheckpointRepository, except_paths: Container[str] = ()) -> None:
        """Close the files that were replaced, or are not in `except_paths`.

        A deleted one stays open until `release_files`, since a job can delete it after `store_deleted_files`.
        """
        files = WorkingTreeFiles(repository.git.root)
        for path, file in list(self._files.items()):
            held_status, status = os.fstat(file.fileno()), files.stat_path(path)
            is_current = status and path in except_paths and os.path.samestat(status, held_status)
            if not is_current and (status or held_status.st_nlink):
                self.release_files([path])

    def release_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            if file := self._files.pop(path, None):
                file.close()

    def close(self) -> None:
        self.release_files(list(self._files))

    async def store_deleted_files(
        self, repository: CheckpointRepository, created_paths: Sequence[str]
    ) -> list[TreeChange]:
        """Store the open files that were deleted, and return their changes.

        A file that was renamed to one of `created_paths` counts as deleted, since a rewind deletes that path.
        """
        changes = []
        files = WorkingTreeFiles(repository.git.root)
        for path, file in list(self._files.items()):
            if os.path.lexists(repository.git.root / path):
                continue
            status = os.fstat(file.fileno())
            created = filter(None, map(files.stat_file, created_paths))
            if not status.st_nlink or any(os.path.samestat(status, each) for each in created):
                with tempfile.NamedTemporaryFile(dir=repository.git.temp_directory) as copy:
                    file.seek(0)
                    await asyncio.to_thread(shutil.copyfileobj, file, copy)
                    copy.flush()
                    id_ = await repository.git.read_output("hash-object", "-w", "--no-filters", copy.name)
                changes.append(
                    TreeChange(path, f"{EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else '100644'} {id_}", "")
                )
        return changes
