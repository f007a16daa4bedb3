"""One worktree on this machine: its directory, private index and registration."""

import asyncio
import math
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.client import Git, GitError, Repository, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles, read_file_signature
from harness_tui.core.host.local.git.staged_write import ConcurrentModificationError, StagedWrite
from harness_tui.core.host.local.git.trees import resolve_tree
from harness_tui.core.host.local.worktrees import missing_files
from harness_tui.core.host.local.worktrees.deletion_sentinel import DeletionSentinel
from harness_tui.core.host.local.worktrees.ignored_files import IgnoredFileStore
from harness_tui.core.host.local.worktrees.registration import WorktreeRegistration
from harness_tui.core.host.local.worktrees.snapshots import WorktreeSnapshots
from harness_tui.core.host.worktrees import (
    FileSignature,
    TreeChange,
    WorktreeDeletedError,
    WorktreeSnapshot,
    WorktreeSpec,
    WorktreeState,
    WorktreeStatus,
)
from harness_tui.core.locks import run_shielded

_DELETION_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class WorktreeRepository:
    """The git store of this machine's worktrees, and the checkout from which they are provisioned."""

    git: Git  # its directory is the store
    main: Repository
    state_directory: Path  # for private indexes
    saved_directory: Path
    is_secret: Callable[[str], bool]
    get_pack_stamp: Callable[[], FileSignature]  # changes when objects that an index names may have been deleted


class LocalWorktree:
    def __init__(self, repository: WorktreeRepository, spec: WorktreeSpec) -> None:
        assert repository.git.directory
        self.repository = repository
        self.spec = spec  # the latest that an operation was given
        self.root = spec.root
        self.git = replace(repository.git, root=spec.root, index=repository.state_directory / f"wt-{spec.name}.index")
        self.snapshots = WorktreeSnapshots(self.git, self._is_excluded_path, repository.is_secret)
        self.registration = WorktreeRegistration(repository.git.directory, spec.name, spec.root, spec.ref)
        self.ignored_files = IgnoredFileStore(self.git, repository.is_secret)
        self._sentinel = DeletionSentinel(spec.root)
        self.is_clean = False  # saving its untracked files, which precedes its removal, found none
        self._pack_stamp: FileSignature | None = None
        self._staging_directory = spec.root.with_name(f".staging-wt-{spec.name}")
        self._staged_write: StagedWrite | None = None

    async def create(self, pooled_directory: Path | None) -> None:
        """`pooled_directory` holds the `files` and `index` of a finished worktree, so only differences are written."""
        self._sentinel.create_first_candidate()
        if pooled_directory:
            (pooled_directory / "files").replace(self.root)
            (pooled_directory / "index").replace(self.snapshots.index)
            pooled_directory.rmdir()

        def register_worktree() -> None:  # nothing is flushed: the next start rewrites what a power failure damages
            self.registration.link_worktree(self.repository.main.directory, durable=False)
            self.registration.write_branch(self.spec.head, durable=False)
            self._sentinel.ensure_file()

        await run_shielded(asyncio.to_thread(register_worktree))
        await self.reset_index(self.spec.head, write_files=True)
        await self.publish_head()

    async def restore(self, tree: str) -> None:
        """The link is written last, so an interrupted restoration is repeated."""
        await self._wait_for_deletion()  # `rm -rf` may have yet to delete files that would be taken for survivors
        self._sentinel.create_first_candidate()
        self.root.mkdir(parents=True, exist_ok=True)
        await self.reset_index(tree)
        async with self.snapshots.lock:
            paths = await self.git.read_fields("ls-files", "-z", "--deleted")
            await self.git.run("checkout-index", "-u", "-z", "--stdin", stdin=encode_nul_separated(paths))
        self._sentinel.ensure_file()
        await asyncio.to_thread(self.registration.link_worktree, self.repository.main.directory)

    async def has_missing_files(self, tree: str, since_ns: int) -> bool:
        assert self.git.objects
        if await missing_files.has_missing_files(self.git.objects, self.root, tree, since_ns, self._is_excluded_path):
            return True
        self._sentinel.ensure_file()  # `git clean -fdx` deletes it, and no worktree
        return False

    async def _wait_for_deletion(self) -> None:
        """Wait until the number of files stops falling. Ignored files count, since `rm -rf` spends its time on them."""
        previous_count = math.inf
        while 0 < (count := await asyncio.to_thread(_count_entries, self.root)) < previous_count:
            previous_count = count
            await asyncio.sleep(_DELETION_POLL_SECONDS)

    async def get_status(self) -> WorktreeStatus:
        spec, registration = self.spec, self.registration
        is_attached = registration.is_head_attached()
        branch_commit = head_commit = registration.read_branch()
        if not (is_attached and branch_commit == spec.head):
            names = os.fsencode(f"{spec.ref}\nworktrees/{spec.name}/HEAD")
            output = await self.repository.git.read_output("cat-file", "--batch-check=%(objectname)", stdin=names)
            branch_commit, head_commit = ("" if " " in line else line for line in output.splitlines())  # "NAME missing"
        return WorktreeStatus(
            self._read_state(),
            all(os.path.lexists(self.root / path) for path in spec.provisioned_paths),
            registration.has_stash(),
            is_attached,
            registration.has_index(),
            branch_commit,
            head_commit,
        )

    def _read_state(self) -> WorktreeState:
        if self.root.is_symlink():
            return "symlink"
        if self.registration.is_linked():
            return "intact"
        if os.path.lexists(self.root / ".git"):
            return "unregistered"
        return "unlinked" if self.root.is_dir() else "deleted"

    async def take_snapshot(self) -> WorktreeSnapshot:
        self._require_link()
        started_ns = self.read_clock()
        if self.repository.get_pack_stamp() != self._pack_stamp or not self.snapshots.index.exists():
            await self.reset_index(self.spec.head)
        tree = await self.snapshots.take_snapshot()
        while self.snapshots.deletion_count:  # the whole worktree may be in the course of being deleted
            await self._wait_for_deletion()
            if self._sentinel.is_deleted():  # the deletion was interrupted; without the link, it is restored
                (self.root / ".git").unlink(missing_ok=True)
            self._require_link()
            previous_tree, tree = tree, await self.snapshots.take_snapshot()
            if tree == previous_tree:
                break
        self._require_link()
        self._sentinel.ensure_file()
        return WorktreeSnapshot(
            tree, started_ns, tuple(self.snapshots.secret_paths), tuple(self.snapshots.unreadable_paths)
        )

    def _require_link(self) -> None:
        if not os.path.lexists(self.root / ".git"):
            raise WorktreeDeletedError(f"The worktree {self.root} was deleted. Try again, and it is restored.")

    async def reset_index(self, revision: str, write_files: bool = False) -> None:
        pack_stamp = self.repository.get_pack_stamp()
        await self.snapshots.reset_index(await resolve_tree(self.git, revision), write_files=write_files)
        self._pack_stamp = pack_stamp
        (self.root / self.spec.prefix).mkdir(parents=True, exist_ok=True)

    async def publish_head(self) -> None:
        """Set the agent's branch and HEAD to `spec.head`, and its index to a copy of the private one."""
        registration, head = self.registration, self.spec.head

        def write_files() -> None:
            registration.write_branch(head)
            if registration.find_registered_root() == self.root:
                registration.attach_head()
                shutil.copy2(self.snapshots.index, registration.directory / "index.new")  # git needs its mtime
                (registration.directory / "index.new").replace(registration.directory / "index")

        await run_shielded(asyncio.to_thread(write_files))

    async def stage_changes(self, changes: Sequence[TreeChange]) -> tuple[str, ...]:
        staged_write = StagedWrite(self.git, changes, self._staging_directory)
        self._staged_write = None
        try:
            await staged_write.prepare()
            self._staged_write = staged_write
        except ConcurrentModificationError as error:
            return tuple(error.paths)
        finally:
            if self._staged_write is None:
                staged_write.discard()
        return ()

    async def install_changes(self) -> tuple[str, ...]:
        staged_write, self._staged_write = self._staged_write, None
        assert staged_write
        try:
            await run_shielded(asyncio.to_thread(staged_write.commit))
        except ConcurrentModificationError as error:
            return tuple(error.paths)
        finally:
            staged_write.discard()
        return ()

    def read_clock(self) -> int:
        os.utime(self.root)
        return self.root.stat().st_ctime_ns

    async def move_to_pool(self, pooled_directory: Path, reuse: bool) -> bool:
        """Rename the files and the index into `pooled_directory`.

        Returns whether they can start another worktree, which requires `reuse`.
        """
        async with self.snapshots.lock:
            with suppress(GitError, OSError):
                if reuse and not self.is_clean:
                    await self.git.run("clean", "-ffdxq")
                pooled_directory.mkdir(parents=True)
                self.root.replace(pooled_directory / "files")
                self.snapshots.index.replace(pooled_directory / "index")
                return reuse
        return False

    async def delete(self) -> None:
        """Delete the worktree's files, index, registration and branch."""
        async with self.snapshots.lock:
            self.snapshots.discard_index()
        for directory in filter(os.path.lexists, (self.root, self._staging_directory, self.registration.directory)):
            await asyncio.to_thread(remove_path, directory)
        self.registration.delete_branch()
        self._sentinel.remove_files()

    def _is_excluded_path(self, path: str) -> bool:
        spec = self.spec
        if path in spec.artifact_stamps:
            return spec.artifact_stamps[path] == read_file_signature(self.root / path)
        if path in spec.suspect_paths and (status := WorkingTreeFiles(self.root).stat_file(path)):
            return not status.st_size
        return path in spec.provisioned_paths


def _count_entries(root: Path) -> int:
    return sum(1 + len(files) for _, _, files in os.walk(root))
