"""Saves a worktree's untracked files. Secrets, very large files and nested repositories are kept outside git."""

import asyncio
import errno
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness_tui.core.durable import create_directories, sync_paths
from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.client import encode_nul_separated
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.worktrees.worktree import LocalWorktree
from harness_tui.core.host.worktrees import SavedFiles
from harness_tui.core.settings.paths import Paths
from harness_tui.core.text import format_list

OUTPUT_SUFFIX = ".output"  # of a saved directory that holds only what commands generated
MAX_OUTPUT_BYTES = 250 * 10**6
_MIN_OUTPUT_BYTES = 10**6  # less than this is saved permanently, with the rest
_MAX_STORED_BYTES = 100 * 10**6


def get_saved_directory(paths: Paths) -> Path:
    """Return the parent of all saved files. Unlike the store, it is hidden from sandboxed commands."""
    return paths.project / "saved"


async def save_files(worktree: LocalWorktree, tree: str, paths: Sequence[str], limit_output: bool) -> SavedFiles:
    """See `WorktreeOperations.save_untracked_files`."""
    sizes = await asyncio.to_thread(_measure_storable_files, worktree, paths)
    output_paths, description = await _save_command_output(worktree, sizes) if limit_output else (set(), "")
    sizes = {path: size for path, size in sizes.items() if path not in output_paths}
    stored_paths = list(sizes) if sum(sizes.values()) <= _MAX_STORED_BYTES else []
    if stored_paths:
        with worktree.git.use_temporary_index() as scratch:
            await scratch.run("read-tree", tree)
            stdin = encode_nul_separated(stored_paths)
            await scratch.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=stdin)
            tree = await scratch.read_output("write-tree", "--missing-ok")
    if moved_paths := sorted({*paths} - output_paths - {*stored_paths}):
        directory = await asyncio.to_thread(move_files, worktree.root, moved_paths, worktree.repository.saved_directory)
        description += f" Secret, very large and nested repository files were moved to {directory}."
    return SavedFiles(tree, description)


async def _save_command_output(worktree: LocalWorktree, sizes: dict[str, int]) -> tuple[set[str], str]:
    """Move the ignored files that no file tool wrote into bounded storage. Return them and a description."""
    saved_directory = worktree.repository.saved_directory
    sizes = {path: size for path, size in sizes.items() if path not in worktree.spec.written_ignored_paths}
    if sum(sizes.values()) < _MIN_OUTPUT_BYTES or not (paths := await worktree.git.filter_ignored_paths(sizes)):
        return set(), ""
    directory = await asyncio.to_thread(move_files, worktree.root, paths, saved_directory, OUTPUT_SUFFIX)
    limit = f"{MAX_OUTPUT_BYTES // 10**6} MB"
    text = f" Ignored command output was moved to {directory}; the newest {limit} of such output is kept."
    if deleted_names := await asyncio.to_thread(_evict_output, saved_directory, directory):
        text += f" Deleted: {format_list(deleted_names)}."
    return paths, text


def _measure_storable_files(worktree: LocalWorktree, paths: Sequence[str]) -> dict[str, int]:
    """Return the size of each of `paths` that is a file and not secret."""
    files, is_secret = WorkingTreeFiles(worktree.root), worktree.repository.is_secret
    return {path: status.st_size for path in paths if (status := files.stat_file(path)) and not is_secret(path)}


def move_files(root: Path, relative_paths: Iterable[str], saved_directory: Path, suffix: str = "") -> Path:
    """Move files and directories from the worktree `root` into a new child of `saved_directory`, and return that."""
    output_directory = saved_directory / f"{root.name}-{os.urandom(4).hex()}{suffix}"
    for path in relative_paths:
        source, target = root / path, output_directory / path
        if not os.path.lexists(source):
            continue
        create_directories(target.parent)
        try:
            source.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _move_across_filesystems(source, target)
        else:
            _sync_tree(target)
    return output_directory


def _evict_output(saved_directory: Path, newest_directory: Path) -> list[str]:
    """Delete the oldest output directories past `MAX_OUTPUT_BYTES`, except `newest_directory`. Return their names."""
    older_directories = set(saved_directory.glob(f"*{OUTPUT_SUFFIX}")) - {newest_directory}
    total_bytes, deleted_names = _measure_size(newest_directory), []
    for directory in sorted(older_directories, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        total_bytes += _measure_size(directory)
        if total_bytes > MAX_OUTPUT_BYTES:
            remove_path(directory)
            deleted_names.append(directory.name)
    return deleted_names


def _measure_size(directory: Path) -> int:
    return sum(path.lstat().st_size for path in directory.rglob("*"))


def _move_across_filesystems(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
        _sync_tree(target)
        shutil.rmtree(source)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
        _sync_tree(target)
        source.unlink()


def _sync_tree(path: Path) -> None:
    sync_paths([path, path.parent, *(() if path.is_symlink() else path.rglob("*"))])
