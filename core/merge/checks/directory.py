"""A pool of directories in which trees are checked out. Each update writes only the files that differ."""

import asyncio
import itertools
import json
import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.client import Git, GitError, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import Snapshotter, WorkingTreeFiles, copy_index
from harness_tui.core.host.local.git.trees import TreeChange, diff_trees
from harness_tui.core.locks import run_shielded
from harness_tui.core.merge.checks.build_caches import BuildCaches
from harness_tui.core.merge.checks.private_copies import PrivateCopies


@dataclass(frozen=True)
class DirectoryStatus:
    untracked_paths: Sequence[str]
    modified_paths: Sequence[str]  # tracked files that were edited or deleted


@asynccontextmanager
async def acquire_directory(pool: Path, git: Git) -> AsyncIterator["CheckDirectory"]:
    """Lock the first directory of `pool` that neither this nor another process is using."""
    pool.mkdir(parents=True, exist_ok=True)
    for index in itertools.count():
        lock = FileLock(pool / f"{index}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            yield CheckDirectory(pool.resolve() / str(index), git)
        finally:
            lock.release()
        return


class CheckDirectory:
    def __init__(self, directory: Path, git: Git) -> None:
        """`git` runs in the main checkout, and can read the trees that will be checked out."""
        self._directory = directory
        self.root = directory / "tree" / git.root.name  # some tools derive a project name from the directory's
        self.git = replace(git, root=self.root, index=directory / "index")
        self._snapshots = Snapshotter(self.git)
        self._caches = BuildCaches(directory / "caches", self.root)
        self._clean_marker = directory / "clean"  # holds the indexed tree and the edited paths, if they are known
        self._indexed_tree = ""
        self.private_copies = PrivateCopies(directory / "inputs", git.root, self.root)

    async def check_out_tree(self, tree: str, changes: Sequence[TreeChange]) -> None:
        """Make the directory hold exactly `tree`. The files of `changes` get the current modification time."""
        changed_paths = [change.path for change in changes if change.new_version]
        try:
            marker = self._clean_marker.read_bytes()  # missing if the directory is new, or its check was killed
            self._clean_marker.unlink()
            await self._update_files(marker, tree, changed_paths)
        except (HarnessError, OSError, ValueError):  # also if a power failure has left the index unreadable
            await run_shielded(asyncio.to_thread(remove_path, self._directory))
            self.root.mkdir(parents=True)
            await self.git.run("read-tree", "--reset", "-u", tree)
        self._indexed_tree = tree

    async def restore_caches(self, command: str) -> None:
        await run_shielded(asyncio.to_thread(self._caches.restore, command))

    async def create_git_directory(
        self, common_directory: Path, head: str, unstaged_changes: Sequence[TreeChange], hidden_paths: Collection[str]
    ) -> None:
        """Let git commands see the checked-out tree as staged changes to the commit `head`, except `unstaged_changes`.

        Files in `hidden_paths` are marked so that git does not report the sandbox's placeholder as a change.
        """
        directory = self.root / ".git"
        directory.mkdir(exist_ok=True)
        (directory / "HEAD").write_text(f"{head}\n")
        (directory / "commondir").write_bytes(os.fsencode(f"{common_directory}\n"))
        await copy_index(self._snapshots.index, directory / "index")
        git = replace(self.git, index=directory / "index")
        if unstaged_changes:
            await git.run("read-tree", "--reset", head)
            if added := [change.path for change in unstaged_changes if not change.old_version]:
                pathspecs = encode_nul_separated(f":(literal){path}" for path in added)
                await git.run("add", "-Nf", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=pathspecs)
            await git.run("update-index", "-q", "--refresh", ok_exit_codes=(0, 1))
        if hidden_paths and (
            tracked := await git.read_fields("ls-files", "-z", "--", *(f":(literal){each}" for each in hidden_paths))
        ):
            await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=encode_nul_separated(tracked))

    async def write_tree(self, paths: Sequence[str]) -> str:
        """Return the checked-out tree with the current content of `paths`."""
        self._indexed_tree = ""
        return await self._snapshots.take_snapshot(only_paths=paths)

    async def read_status(self) -> DirectoryStatus:
        options = ("-z", "-t", "--others", "--directory", "--modified")
        fields = await self.git.read_fields("ls-files", *options)
        return DirectoryStatus(
            untracked_paths=[field[2:].rstrip("/") for field in fields if field.startswith("?")],
            modified_paths=[field[2:] for field in fields if field.startswith("C")],
        )

    async def list_untracked(self) -> list[str]:
        return [path.rstrip("/") for path in await self.git.read_fields("ls-files", "-z", "--others", "--directory")]

    async def clean(self, command: str, input_paths: Collection[str] | None, status: DirectoryStatus | None) -> None:
        """Save the build caches that are not `input_paths`, and delete all other untracked files.

        `status` is None if the check did not run to its end, and `input_paths` if it did not start.
        """
        with suppress(GitError, OSError):  # without the marker, the next check starts from an empty directory
            untracked = status.untracked_paths if status else await self.list_untracked()
            if input_paths is not None:
                created_paths = [path for path in untracked if path not in input_paths]
                await asyncio.to_thread(self._caches.save, command, created_paths)
            await asyncio.to_thread(self._remove_files, untracked)
            state = (
                [self._indexed_tree, psutil.boot_time(), status.modified_paths]
                if status and self._indexed_tree
                else None
            )
            self._clean_marker.write_text(json.dumps(state) if state else "")

    async def _update_files(self, marker: bytes, tree: str, changed_paths: Sequence[str]) -> None:
        """Write `changed_paths`, and the files in which `tree` differs from the state in `marker`."""
        previous_tree, boot_time, edited_paths = json.loads(marker) if marker else ("", 0, ())
        if boot_time != psutil.boot_time():  # the state is unknown, or a power failure may have emptied files
            await self.git.run("read-tree", "--reset", "-u", tree)
            await asyncio.to_thread(self._touch_files, changed_paths)
            return
        if differences := await diff_trees(self.git, previous_tree, tree):
            records = (f"{each.new_version or '0' + each.old_version[6:]}\t{each.path}" for each in differences)
            await self.git.run("update-index", "-z", "--index-info", stdin=encode_nul_separated(records))
        outdated_paths = {*edited_paths, *changed_paths, *(each.path for each in differences)}
        deleted_paths = {each.path for each in differences if not each.new_version}
        await run_shielded(asyncio.to_thread(self._remove_tracked_files, outdated_paths))
        if paths := encode_nul_separated(sorted(outdated_paths - deleted_paths)):
            await self.git.run("checkout-index", "-fuz", "--stdin", stdin=paths)

    def _remove_tracked_files(self, paths: Collection[str]) -> None:
        """Delete `paths`, and the directories that become empty."""
        for path in list(filter(WorkingTreeFiles(self.root).stat_path, paths)):
            remove_path(self.root / path)
            with suppress(OSError):
                for parent in Path(path).parents[:-1]:
                    (self.root / parent).rmdir()

    def _touch_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(OSError):
                os.utime(self.root / path, follow_symlinks=False)

    def _remove_files(self, paths: Sequence[str]) -> None:
        files = WorkingTreeFiles(self.root)
        for path in filter(files.stat_path, (*paths, ".git")):
            remove_path(self.root / path)
        for sibling in self.root.parent.iterdir():
            if sibling != self.root:
                remove_path(sibling)
