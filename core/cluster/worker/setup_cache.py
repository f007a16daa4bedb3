"""Keeps what `worktrees.setup` built, for the next worktree that has the same lock files."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.checks.undeclared_packages import MANIFEST_PATTERNS
from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.worktrees.provisioning.relocation import rewrite_provisioned_paths
from harness_tui.core.host.worktrees import WorktreeSpec
from harness_tui.core.locks import InterprocessLock, run_shielded

MAX_ENTRY_COUNT = 3
_LOCK_FILE_PATTERNS = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.json", "pylock*.toml"),
    *("npm-shrinkwrap.json", "go.sum", "go.mod", "Cargo.toml", "Gemfile", "pom.xml", "*.gradle", "*.gradle.kts"),
    *("Package.resolved", "composer.json", *MANIFEST_PATTERNS),
)
_LOCK_FILE_PATTERN = re.compile(
    "(^|/)({})$".format("|".join(re.escape(each).replace(r"\*", "[^/]*") for each in _LOCK_FILE_PATTERNS))
)


class SetupCache:
    """A project with no lock file or manifest is never cached, since nothing would tell when its output is stale."""

    def __init__(self, directory: Path, git: Git) -> None:
        self._directory = directory
        self._git = git
        self._lock = InterprocessLock(directory.with_suffix(".lock"))

    async def restore_output(self, worktree: WorktreeSpec, command: str) -> bool:
        """See `RemoteHost.restore_setup_output`."""
        async with self._lock:
            if not ((entry := await self._find_entry(worktree, command)) and entry.is_dir()):
                return False
            await run_shielded(asyncio.to_thread(_restore_entry, entry, worktree.root))
            return True

    async def save_output(self, worktree: WorktreeSpec, command: str, paths: Sequence[str]) -> None:
        """See `RemoteHost.save_setup_output`."""
        async with self._lock:
            if paths and (entry := await self._find_entry(worktree, command)) and not entry.exists():
                with suppress(OSError):  # the next worktree runs the command instead
                    await run_shielded(asyncio.to_thread(_save_entry, entry, worktree.root, paths))

    async def _find_entry(self, worktree: WorktreeSpec, command: str) -> Path | None:
        """Return the directory for `command`, the lock files, and the scripts that it names. It may not exist."""
        words = {os.path.normpath(worktree.prefix + word.strip("'\";")) for word in command.split()}
        lock_files, scripts = list[str](), list[str]()
        for line in await self._git.read_fields("ls-tree", "-rz", worktree.head):
            path = line.partition("\t")[2]
            if path in words:
                scripts.append(line)
            if _LOCK_FILE_PATTERN.search(path):
                lock_files.append(line)
        digest = hashlib.sha256(os.fsencode("\0".join([command, *lock_files, *scripts]))).hexdigest()
        return self._directory / digest[:16] if lock_files else None


def _save_entry(entry: Path, root: Path, paths: Sequence[str]) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    for old_entry in sorted(entry.parent.iterdir(), key=os.path.getmtime, reverse=True)[MAX_ENTRY_COUNT - 1 :]:
        remove_path(old_entry.replace(old_entry.with_suffix(".deleted")))
    with tempfile.TemporaryDirectory(dir=entry.parent) as temporary_directory:
        staged_entry = Path(temporary_directory, "entry")
        (staged_entry / "files").mkdir(parents=True)
        _copy_paths(root, staged_entry / "files", paths)
        (staged_entry / "paths").write_bytes(os.fsencode("\0".join([str(root), *paths])))
        staged_entry.replace(entry)


def _restore_entry(entry: Path, root: Path) -> None:
    old_root, *paths = os.fsdecode((entry / "paths").read_bytes()).split("\0")
    _copy_paths(entry / "files", root, paths)
    rewrite_provisioned_paths(root, paths, Path(old_root), root)
    os.utime(entry)


def _copy_paths(source_root: Path, target_root: Path, paths: Sequence[str]) -> None:
    for path in paths:
        source, target = source_root / path, target_root / path
        if os.path.lexists(target) or not os.path.lexists(source) or target.parent.resolve() != target.parent:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
