"""Copies of the user's dependencies and large data, for a check that neither a mount nor a sandbox restricts."""

import os
import shutil
import stat
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.files.traversal import walk_files
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper
from harness_tui.core.merge.checks.inputs import may_contain_paths


class PrivateCopies:
    """The copies persist in `directory`, so that a later check copies only the files that differ."""

    def __init__(self, directory: Path, main_root: Path, check_root: Path) -> None:
        self._directory = directory
        self._main_root = main_root
        self._check_root = check_root

    def link_copies(self, data_paths: Sequence[str], dependencies: Sequence[str]) -> None:
        """Update the copies, link each of `data_paths` into the tree, and point its `dependencies` at theirs."""
        # Node resolves packages only in a directory that is named `node_modules`, so each copy keeps its name.
        copies = {
            path: self._directory / f"{zlib.crc32(os.fsencode(path)):08x}" / Path(path).name
            for path in (*data_paths, *dependencies)
        }
        for obsolete in {*self._directory.glob("*")} - {copy.parent for copy in copies.values()}:
            remove_path(obsolete)
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            source = (self._main_root / path).resolve()
            self._sync_entry(source, copy, source)
        for path in data_paths:
            (self._check_root / path).symlink_to(copies[path])
        for path in dependencies:
            for source in {self._main_root / path, (self._main_root / path).resolve()}:
                _redirect_references(self._check_root / path, WorktreePathMapper(source, copies[path]))

    def _sync_entry(self, source: Path, target: Path, source_root: Path) -> None:
        with suppress(FileNotFoundError, PermissionError):  # deleted meanwhile, or unreadable
            status = source.lstat()
            if stat.S_ISDIR(status.st_mode):
                if target.is_symlink() or not target.is_dir():
                    remove_path(target)
                    target.mkdir()
                names = {entry.name for entry in source.iterdir()}
                for obsolete in [entry for entry in target.iterdir() if entry.name not in names]:
                    remove_path(obsolete)
                for name in names:
                    self._sync_entry(source / name, target / name, source_root)
            elif stat.S_ISLNK(status.st_mode):
                remove_path(target)
                destination = Path(os.path.normpath(source.parent / source.readlink()))
                if destination.is_relative_to(source_root):
                    target.symlink_to(os.path.relpath(destination, source.parent))
                else:
                    mapper = WorktreePathMapper(self._main_root, self._check_root)
                    target.symlink_to(mapper.map_path(destination) or destination)
            elif stat.S_ISREG(status.st_mode) and not _is_same_version(status, target):
                remove_path(target)
                shutil.copy2(source, target)


def _is_same_version(status: os.stat_result, copy: Path) -> bool:
    with suppress(OSError):
        other = copy.lstat()
        return (status.st_size, status.st_mode, status.st_mtime_ns) == (other.st_size, other.st_mode, other.st_mtime_ns)
    return False


def _redirect_references(directory: Path, mapper: WorktreePathMapper) -> None:
    """Point the links, scripts and `.pth` files in `directory` at the copy that `mapper` maps to."""
    for file in list(walk_files(directory)):
        if file.is_symlink():
            if (destination := file.readlink()).is_relative_to(mapper.main_root):
                file.unlink()
                file.symlink_to(mapper.worktree_root / destination.relative_to(mapper.main_root))
        elif file.is_file() and may_contain_paths(file) and b"\0" not in (content := file.read_bytes()):
            file.chmod(file.stat().st_mode | 0o200)
            file.write_bytes(mapper.rewrite_paths(content))
