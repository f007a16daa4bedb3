"""A backup of the ignored files that snapshots omit, as in `build`, `node_modules` or a large nested repository.

A file enters the checkpoint store only when it is changed or deleted. Until then the backup holds a copy of it.
A hard link would be cheaper, but it does not outlive a write in place, and tools such as gzip refuse a linked file.
"""

import asyncio
import os
import shutil
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness_tui.core.checkpoints.attribution import TimeInterval
from harness_tui.core.checkpoints.backup_candidates import BackupGaps, BackupScanner, is_written_during
from harness_tui.core.checkpoints.build_artifacts import is_compiled_program
from harness_tui.core.checkpoints.file_scan import ScannedFile
from harness_tui.core.checkpoints.ignored_selection import OPEN_FILE_QUOTA, FileQuota
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.host.local.processes.executor import MEGABYTE
from harness_tui.core.safety.shell.effects import MAX_CHECKPOINT_FILE_BYTES

BACKUP_QUOTA = FileQuota(20_000, 500 * MEGABYTE)
_MAX_SMALL_DELETIONS = 5000
_MIN_GENERATED_BYTES = 100_000  # smaller build output is saved even if an agent's command wrote it
_MAX_SINGLE_GAPS = 50  # large files that are protected without their directory
_STALE_SECONDS = 7 * 24 * 3600


class FileBackup:
    """`directory` mirrors the paths below `root`, so a session that resumes after a crash needs no other record."""

    def __init__(self, root: Path, directory: Path) -> None:
        self._root, self._directory = root, directory
        self._saved_files: dict[str, tuple[int, int, int]] = {}  # the signature of each
        self._created_directories: set[str] = set()  # by the running `save_files`
        self._is_loaded = False

    def __contains__(self, path: str) -> bool:
        return path in self._saved_files

    def save_files(self, paths: Sequence[str], call_intervals: Sequence[TimeInterval]) -> BackupGaps:
        """Update the backup to hold the files below `paths`, starting with the likeliest to be hand-made.

        Large build output and repositories that were made during `call_intervals` are an agent's, and are left out.
        So are large compiled programs in build output. The copy of a changed or deleted file stays until
        `release_files`, since a running job can write after the caller's `list_changed_paths`.
        """
        self._load_directory()
        self._created_directories = set()
        gaps = BackupGaps([], [], [], [])
        old_files, self._saved_files = self._saved_files, {}
        quota, open_quota = BACKUP_QUOTA, OPEN_FILE_QUOTA
        for scanned, location in BackupScanner(self._root, call_intervals, gaps).list_candidates(paths):
            path, size_bytes = scanned.path, scanned.size_bytes
            if location.is_build_output and self._is_generated(scanned, call_intervals):
                continue
            # No file takes over half of what is left, so that a large one does not displace many small ones.
            file = [(size_bytes, path)]
            remaining = quota.file_count and size_bytes <= quota.size_bytes // 2 and quota.subtract_files(file)
            if remaining and (path in old_files or self._save_file(path)):
                self._saved_files[path] = old_files.get(path, (size_bytes, scanned.modified_ns, scanned.mode))
                quota = remaining
            elif remaining and not os.access(self._root / path, os.R_OK):
                continue
            elif location.is_build_output:
                gaps.build_paths.append(location.top_path)
                if size_bytes > MAX_CHECKPOINT_FILE_BYTES and (remaining := open_quota.subtract_files(file)):
                    open_quota = remaining
                    gaps.large_build_files.append(path)
            else:
                is_listed_alone = size_bytes > MAX_CHECKPOINT_FILE_BYTES and len(gaps.data_paths) < _MAX_SINGLE_GAPS
                gaps.data_paths.append(path if is_listed_alone else location.top_path)
        dropped_files = {path: signature for path, signature in old_files.items() if path not in self._saved_files}
        self._saved_files |= dropped_files
        self.release_files(dropped_files.keys() - self.list_changed_paths(dropped_files))
        return BackupGaps(*(list(dict.fromkeys(each)) for each in gaps))

    def list_changed_paths(self, only_paths: Iterable[str] | None) -> list[str]:
        """Return the saved files, or those of `only_paths`, that have been changed or deleted."""
        self._load_directory()
        files = WorkingTreeFiles(self._root)
        return [
            path
            for path in (self._saved_files if only_paths is None else filter(self.__contains__, only_paths))
            if not (status := files.stat_file(files.spelling.resolve(path)))
            or _get_signature(status) != self._saved_files[path]
        ]

    def filter_small_deletions(self, paths: Iterable[str]) -> list[str]:
        """Return those of the changed `paths` that were deleted and are cheap to store."""
        small_paths = (path for path in paths if self._saved_files[path][0] <= _MIN_GENERATED_BYTES)
        return [path for path in small_paths if not os.path.lexists(self._root / path)][:_MAX_SMALL_DELETIONS]

    async def store_changes(self, git: Git, paths: Sequence[str]) -> tuple[list[TreeChange], list[str]]:
        """Store both versions of the changed `paths`. Return the changes, and the paths whose old content is lost."""
        if not paths:
            return [], []
        restorable_paths, existing_paths, lost_paths = await asyncio.to_thread(self._classify_paths, paths)
        old_versions = await _store_files(replace(git, root=self._directory), restorable_paths)
        new_versions = await _store_files(git, existing_paths)
        changes = (TreeChange(path, old, new_versions.get(path, "")) for path, old in old_versions.items())
        return [change for change in changes if change.old_version != change.new_version], lost_paths

    def release_files(self, paths: Iterable[str]) -> None:
        """Remove `paths` from the backup, once their changes are recorded or a snapshot covers them."""
        self._remove_files([path for path in paths if self._saved_files.pop(path, None)])

    def discard(self) -> None:
        """Delete this backup, and those beside it that crashed sessions left long ago."""
        shutil.rmtree(self._directory, ignore_errors=True)
        with suppress(OSError):
            for other in self._directory.parent.iterdir():
                if other.stat().st_mtime < time.time() - _STALE_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)

    def _load_directory(self) -> None:
        """Adopt what an interrupted process saved. A copy is not flushed, so an empty one may be incomplete."""
        if not self._is_loaded:
            self._is_loaded = True
            for directory, directory_names, file_names in os.walk(self._directory):
                for file in (Path(directory, name) for name in (*directory_names, *file_names)):
                    if not stat.S_ISDIR((status := file.lstat()).st_mode) and status.st_size:
                        path = str(file.relative_to(self._directory))
                        self._saved_files[path] = _get_signature(status)

    def _is_generated(self, file: ScannedFile, call_intervals: Sequence[TimeInterval]) -> bool:
        """Return whether the build output `file` is large, and either compiled or written by an agent's command."""
        return file.size_bytes > _MIN_GENERATED_BYTES and (
            is_written_during(file.modified_ns, call_intervals) or is_compiled_program(self._root / file.path)
        )

    def _save_file(self, path: str) -> bool:
        """Return False if `path` cannot be copied, as when the disk is full."""
        source, target = self._root / path, self._directory / path
        try:
            self._clear_target(path)
            shutil.copy2(source, target, follow_symlinks=False)
        except OSError:
            return not os.path.lexists(source)
        return True

    def _clear_target(self, path: str) -> None:
        """Create the parents of `path` in the backup, and remove what is in its way, following no symbolic link."""
        self._create_directory(path.rpartition("/")[0])
        target = self._directory / path
        with suppress(FileNotFoundError):
            (shutil.rmtree if stat.S_ISDIR(target.lstat().st_mode) else os.unlink)(target)

    def _create_directory(self, path: str) -> None:
        if path not in self._created_directories:
            directory = self._directory / path
            if path:
                self._create_directory(path.rpartition("/")[0])
            if directory.is_symlink() or not directory.is_dir():
                directory.unlink(missing_ok=True)
                directory.mkdir(parents=True, mode=0o700)
            self._created_directories.add(path)

    def _remove_files(self, paths: Iterable[str]) -> None:
        files = WorkingTreeFiles(self._directory)
        for path in filter(files.stat_file, paths):
            (self._directory / path).unlink(missing_ok=True)

    def _classify_paths(self, paths: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
        """Return the `paths` to store, those of them that still exist, and those that cannot be restored."""
        files, saved_files = WorkingTreeFiles(self._root), WorkingTreeFiles(self._directory)
        restorable_paths, existing_paths, lost_paths = [], [], []
        for path in paths:
            status, saved_status = files.stat_file(path), saved_files.stat_file(path)
            if status and stat.S_ISREG(status.st_mode) and self._is_routine_change(path, status):
                continue
            is_case_renamed = not status and files.stat_file(files.spelling.resolve(path))
            if not saved_status or is_case_renamed or (status and not files.is_readable(path, status)):
                lost_paths.append(path)
            else:
                restorable_paths.append(path)
                existing_paths += [path] if status else []
        return restorable_paths, existing_paths, lost_paths

    def _is_routine_change(self, path: str, status: os.stat_result) -> bool:
        """Return whether a program was rebuilt, or a log appended to."""
        old_size = self._saved_files[path][0]
        if not path.endswith(".log") or status.st_size <= old_size:
            return is_compiled_program(self._root / path)
        with suppress(OSError), (self._root / path).open("rb") as new, (self._directory / path).open("rb") as old:
            return all(chunk == new.read(len(chunk)) for chunk in iter(lambda: old.read(MEGABYTE), b""))
        return False


def _get_signature(status: os.stat_result) -> tuple[int, int, int]:
    """Unlike `read_file_signature`, this is the same for a file and its copy."""
    return status.st_size, status.st_mtime_ns, status.st_mode


async def _store_files(git: Git, paths: Sequence[str]) -> dict[str, str]:
    """Write the files `paths` of the working tree of `git` to its store, and return the version of each."""
    if not paths:
        return {}
    with git.use_temporary_index() as scratch:
        await scratch.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=encode_nul_separated(paths))
        entries = (entry.partition("\t") for entry in await scratch.read_fields("ls-files", "-z", "--stage"))
        return {path: header.rpartition(" ")[0] for header, _, path in entries}
