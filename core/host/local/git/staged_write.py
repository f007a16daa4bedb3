"""Writes changes into a directory that another process may be editing."""

import asyncio
import errno
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harness_tui.core.durable import list_parent_directories, replace_file, sync_paths
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.case_resolution import DiskSpelling
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import FileSignature, WorkingTreeFiles, read_file_signature
from harness_tui.core.host.local.git.trees import (
    EXECUTABLE_MODE,
    SYMLINK_MODE,
    TreeChange,
    add_to_index,
    format_git_path,
)
from harness_tui.core.locks import run_concurrently
from harness_tui.core.text import format_list

_MAX_HASHED_BYTES = 10**7


class ConcurrentModificationError(HarnessError):
    """The files at `paths` differ from their expected versions. Nothing was written."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"Nothing was written, since {format_list(map(format_git_path, paths))} changed meanwhile. Try again."
        )
        self.paths = paths


async def read_current_versions(git: Git, changes: Sequence[TreeChange]) -> dict[str, str]:
    """Return the current version of the path of each of `changes`, or "" for a missing file."""
    files = WorkingTreeFiles(git.root)
    found = dict.fromkeys((change.path for change in changes), "")

    def list_uncertain_changes() -> list[TreeChange]:
        uncertain_changes = []
        for change in changes:
            if status := files.stat_file(change.path):
                if _is_exact_copy(git.root / change.path, status, change.old_version):
                    found[change.path] = change.old_version
                else:
                    uncertain_changes.append(change)
        return uncertain_changes

    if present := await asyncio.to_thread(list_uncertain_changes):
        with git.use_temporary_index() as scratch:
            # How git reads a file's mode and line ends depends on the version that it already has.
            await add_to_index(scratch, {change.path: change.old_version for change in present})
            options = ("--add", "--remove", "--replace", "--info-only", "-z", "--stdin")
            await scratch.run("update-index", *options, stdin=encode_nul_separated(change.path for change in present))
            for entry in await scratch.read_fields("ls-files", "-z", "--stage"):
                header, _, path = entry.partition("\t")
                found[path] = header.rpartition(" ")[0]
    return found


class StagedWrite:
    """A write in two phases: `prepare` does all that is slow or may fail, and `commit` renames each file.

    A file leaves the staging directory when it is installed, which shows the progress after a crash. `prepare` flushes
    the staged files and `commit` the directories, so after a power failure each file is its old or its new version.
    """

    def __init__(
        self,
        git: Git,
        changes: Sequence[TreeChange],
        staging_directory: Path,
        is_private: Callable[[str], bool] = lambda path: False,
    ) -> None:
        """A new file whose path satisfies `is_private` gets permissions for its owner only."""
        self._is_private = is_private
        self._git, self._root, self._changes, self._staging_directory = git, git.root, changes, staging_directory
        self._file_signatures: dict[str, FileSignature] = {}

    async def prepare(self) -> None:
        """Stage and flush the new versions. Raises `ConcurrentModificationError` if a target file differs."""
        await asyncio.to_thread(self.discard)
        self._staging_directory.mkdir(parents=True)
        await run_concurrently(self._stage_files(), self.verify_unchanged())
        await asyncio.to_thread(self._copy_original_attributes)
        await asyncio.to_thread(self._sync_staging)

    async def _stage_files(self) -> None:
        if written := {change.path: change.new_version for change in self._changes if change.new_version}:
            with self._git.use_temporary_index() as scratch:
                await add_to_index(scratch, written)
                await scratch.run("checkout-index", "--all", f"--prefix={self._staging_directory}/")

    async def verify_unchanged(self) -> None:
        """Raise `ConcurrentModificationError` unless each file is the old version of its change."""
        self._file_signatures = await asyncio.to_thread(self._read_signatures)
        current = await read_current_versions(self._git, self._changes)
        modified_paths = [change.path for change in self._changes if current[change.path] != change.old_version]
        if modified_paths := modified_paths or await asyncio.to_thread(self._find_path_conflicts):
            raise ConcurrentModificationError(modified_paths)

    def commit(self) -> None:
        """Install the staged files. Raises `ConcurrentModificationError` if a target changed since `prepare`."""
        if modified_paths := [
            path for path, current in self._read_signatures().items() if current != self._file_signatures[path]
        ]:
            raise ConcurrentModificationError(modified_paths)
        for change in self._changes:
            if not change.new_version:
                self._delete_file(change.path)
        self._rename_directories()
        for change in self._changes:
            if change.new_version:
                self._install_file(change.path)
        sync_paths(list_parent_directories(self._root, (change.path for change in self._changes)))

    def is_pending(self, change: TreeChange) -> bool:
        """Return whether the file of `change` is staged and not yet installed."""
        return os.path.lexists(self._staging_directory / change.path)

    def discard(self) -> None:
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    def _sync_staging(self) -> None:
        paths = [change.path for change in self._changes if change.new_version]
        sync_paths(
            [
                *(self._staging_directory / path for path in paths),
                *list_parent_directories(self._staging_directory, paths),
            ]
        )

    def _read_signatures(self) -> dict[str, FileSignature]:
        return {change.path: read_file_signature(self._root / change.path) for change in self._changes}

    def _find_path_conflicts(self) -> list[str]:
        """Return the files that occupy a path needed for a directory, or the reverse."""
        files, found = WorkingTreeFiles(self._root), []
        deleted = {change.path for change in self._changes if not change.new_version}
        for change in self._changes:
            path = files.spelling.resolve(change.path)
            if path != change.path and path not in deleted and files.stat_file(path):
                found.append(path)  # the filesystem ignores case, so writing would replace this file
            ancestor = next(str(each) for each in Path(path).parents if not each.name or files.stat_path(str(each)))
            if ancestor != "." and not files.is_directory(ancestor):
                found += [] if ancestor in deleted else [ancestor]
            elif not os.access(self._root / ancestor, os.W_OK):
                raise PermissionError(errno.EACCES, "The directory is read-only", str(self._root / ancestor))
            elif path not in deleted and files.is_directory(path):
                descendants = (str(each.relative_to(self._root)) for each in (self._root / path).rglob("*"))
                found += [each for each in descendants if not files.is_directory(each) and each not in deleted]
        return found

    def _copy_original_attributes(self) -> None:
        """Give staged files the owner, permissions and line endings of the originals, which git does not store."""
        for change in self._changes:
            if (
                self._is_private(change.path)
                and not change.old_version
                and not change.new_version.startswith(SYMLINK_MODE)
            ):
                staged = self._staging_directory / change.path
                staged.chmod(staged.stat().st_mode & stat.S_IRWXU)
            if (
                not change.old_version
                or not change.new_version
                or SYMLINK_MODE in (change.old_version[:6], change.new_version[:6])
            ):
                continue
            original, staged = self._root / change.path, self._staging_directory / change.path
            if change.old_version[7:] == change.new_version[7:]:
                shutil.copyfile(original, staged)
            elif _is_crlf_stored_as_lf(original, change.old_version):
                staged.write_bytes(staged.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
            original_stat = original.stat()
            mode = stat.S_IMODE(original_stat.st_mode)
            if change.old_version[:6] != change.new_version[:6]:
                mode = mode | (mode & 0o444) >> 2 if change.new_version.startswith(EXECUTABLE_MODE) else mode & ~0o111
            with suppress(PermissionError):
                os.chown(staged, original_stat.st_uid, original_stat.st_gid)
            staged.chmod(mode)

    def _delete_file(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)
        with suppress(OSError):
            for directory in Path(path).parents[:-1]:
                if (self._root / directory) == Path.cwd():
                    break
                (self._root / directory).rmdir()

    def _rename_directories(self) -> None:
        """Finish a case-only rename of a directory that outlived the deletions because it holds other files."""
        spelling = DiskSpelling(self._root)
        if not spelling.ignores_case:
            return
        old = {str(parent) for each in self._changes if not each.new_version for parent in Path(each.path).parents[:-1]}
        new = {str(parent) for each in self._changes if each.new_version for parent in Path(each.path).parents[:-1]}
        for directory, on_disk in spelling.find_aliases(sorted(new, reverse=True)).items():  # children first
            if on_disk in old and on_disk not in new and (source := self._root / on_disk).is_dir():
                source.rename(source.with_name(Path(directory).name))

    def _install_file(self, path: str) -> None:
        staged, target = self._staging_directory / path, self._root / path
        if target.is_dir() and not target.is_symlink():
            for directory, _, _ in os.walk(target, topdown=False):
                Path(directory).rmdir()
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            staged.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            temporary_file = target.with_name(f".{target.name[:40]}.harness.tmp")
            temporary_file.unlink(missing_ok=True)
            shutil.copy(staged, temporary_file, follow_symlinks=False)
            replace_file(temporary_file, target)
            staged.unlink()


def _is_crlf_stored_as_lf(original: Path, version: str) -> bool:
    """Whether the file has CRLF throughout, and `version` is the same text with LF."""
    data = original.read_bytes()
    if not 0 < data.count(b"\r\n") == data.count(b"\n"):
        return False
    return _has_content(version, data.replace(b"\r\n", b"\n"))


def _is_exact_copy(path: Path, status: os.stat_result, version: str) -> bool:
    """Whether the regular file at `path` has the mode and the very bytes of `version`."""
    mode = EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else "100644"
    with suppress(OSError):
        if stat.S_ISREG(status.st_mode) and version.startswith(mode) and status.st_size <= _MAX_HASHED_BYTES:
            return _has_content(version, path.read_bytes())
    return False


def _has_content(version: str, data: bytes) -> bool:
    import hashlib

    id_ = version.split()[1]
    return hashlib.new("sha1" if len(id_) == 40 else "sha256", b"blob %d\0%b" % (len(data), data)).hexdigest() == id_
