"""The host's operations on task worktrees.

Code travels as git objects: an operation takes and returns ids of objects in the engine's private store. A host with a
store of its own receives the objects that an argument names before it starts, and sends back those of its result.
Paths of files are strings relative to the worktree's root, as git spells them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from harness_tui.core.errors import HarnessError

FileSignature = tuple[int, ...]
"""Changes whenever the file does, and is empty if the file does not exist."""

WorktreeState = Literal["intact", "deleted", "unlinked", "unregistered", "symlink"]
"""An unlinked worktree lacks its `.git` file. In an unregistered one, that does not lead to its registration."""


class TreeChange(NamedTuple):
    """Each side is `MODE OBJECT`, or empty where there is no file."""

    path: str
    old_version: str
    new_version: str

    def invert(self) -> "TreeChange":
        return TreeChange(self.path, self.new_version, self.old_version)


class WorktreeDeletedError(HarnessError):
    """The worktree lacks its `.git` file, so a file that is missing may not be its author's deletion."""

    code = "worktree_broken"


class WorktreeSpec(Struct, frozen=True):
    """All that an operation needs to know about a worktree. The engine stores it."""

    name: str
    root: Path
    ref: str  # of its branch
    head: str  # the commit that the engine last recorded
    prefix: str = ""  # the agent's working directory under `root`: empty, or ending in a slash
    provisioned_paths: tuple[str, ...] = ()  # never part of a snapshot
    artifact_stamps: Mapping[str, FileSignature] = {}  # not part of a snapshot while the file has this signature
    suspect_paths: tuple[str, ...] = ()  # not part of a snapshot while the file is empty
    written_ignored_paths: tuple[str, ...] = ()  # listed as unmerged even inside build output


class WorktreeStatus(Struct, frozen=True):
    state: WorktreeState
    is_provisioned: bool  # every provisioned path exists
    has_stash: bool
    is_head_attached: bool  # to its branch
    has_git_index: bool  # the one that the agent's git commands use is readable
    branch_commit: str  # empty if the branch is missing
    head_commit: str  # empty if HEAD is missing or unborn


class WorktreeSnapshot(Struct, frozen=True):
    tree: str
    started_ns: int  # by the clock of the worktree's filesystem
    secret_paths: tuple[str, ...]  # new files that are left out because they are secret
    unreadable_paths: tuple[str, ...]  # new or changed files that could not be read


class UntrackedFiles(Struct, frozen=True):
    """What the latest snapshot lacks."""

    unmerged_paths: tuple[str, ...]  # a directory that holds only such files is one entry
    generated_paths: tuple[str, ...]  # provisioned paths, dependencies, caches and build output
    files: tuple[str, ...]  # each file under `unmerged_paths`; a nested repository is one, with a trailing slash
    empty_directories: tuple[str, ...]


class FileState(Struct, frozen=True):
    signature: FileSignature
    size: int
    modified_ns: int
    predates_boot: bool  # it was last modified before the machine started


class SavedFiles(Struct, frozen=True):
    tree: str  # the given tree, plus the files that could be stored in git
    description: str  # sentences about the files that were moved elsewhere


class WorktreeOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows.

    Snapshots use a private index, so the agent's `git diff` is unaffected by them.
    """

    async def create_worktree(self, worktree: WorktreeSpec) -> int:
        """Check out `worktree.head`, replacing whatever is at its root. Return the filesystem's time afterwards."""

    async def restore_worktree(self, worktree: WorktreeSpec, tree: str) -> int:
        """Write the files of `tree` that a deleted or unlinked worktree lacks, link it, and return the time.

        Files that exist are kept. It first waits until a deletion in progress has ended.
        """

    async def repair_links(self, worktree: WorktreeSpec) -> bool:
        """Link an existing worktree and its registration again. Return whether the project has been moved.

        If it has, the paths inside provisioned files are updated.
        """

    async def provision_worktree(
        self, worktree: WorktreeSpec, untracked_paths: Sequence[str], copy_paths: Sequence[str]
    ) -> tuple[str, ...]:
        """Add `copy_paths` and the dependencies among the main checkout's `untracked_paths`. Return the new paths."""

    async def create_package_stubs(self, worktree: WorktreeSpec) -> None:
        """Make the provisioned packages look installed, so that a package manager leaves them alone."""

    async def copy_stale_dependents(self, worktree: WorktreeSpec) -> None:
        """After an install, copy the provisioned packages that depend on one that it has changed."""

    async def copy_upgrade_dependents(self, worktree: WorktreeSpec, names: Sequence[str]) -> None:
        """Before an install of `names`, copy the provisioned packages that depend on one that it may change."""

    async def has_install_script(self, worktree: WorktreeSpec) -> bool:
        """Return whether a Makefile, shell script or `package.json` runs an install of Node packages."""

    async def restore_lock_file_name(self, worktree: WorktreeSpec) -> None:
        """Replace the worktree's name in `package-lock.json` with the main checkout's."""

    async def build_environment(self, worktree: WorktreeSpec) -> dict[str, str]:
        """Return the variables that make commands use the worktree in place of the main checkout."""

    async def get_status(self, worktree: WorktreeSpec) -> WorktreeStatus:
        """Inspect the worktree without reading its files. This is cheap enough for every step of an agent."""

    async def take_snapshot(self, worktree: WorktreeSpec) -> WorktreeSnapshot:
        """Store the current files as a tree, which is not flushed to disk. Raises `WorktreeDeletedError`."""

    async def has_missing_files(self, worktree: WorktreeSpec, tree: str, since_ns: int) -> bool:
        """Return whether a file of `tree` was deleted after the filesystem's time `since_ns`. No process is started."""

    async def store_ignored_files(self, worktree: WorktreeSpec) -> str:
        """Return a tree of `worktree.written_ignored_paths`, or "" if it would be empty. It is not flushed to disk.

        Secret files, files over 10 MB, dependencies and provisioned files are left out.
        """

    async def set_head(self, worktree: WorktreeSpec, reset_index: bool = False) -> None:
        """Move the branch, HEAD and index that the agent's git commands use to `worktree.head`. No file changes.

        Without `reset_index`, that commit must have the tree of the latest snapshot.
        """

    async def reset_index(self, worktree: WorktreeSpec) -> None:
        """Make the next snapshot start from `worktree.head`, and not from the latest snapshot."""

    async def stage_changes(self, worktree: WorktreeSpec, changes: Sequence[TreeChange]) -> tuple[str, ...]:
        """Prepare `changes` for `install_changes`, which then needs no more disk space.

        If any file differs from its old version, nothing is staged and those paths are returned.
        """

    async def install_changes(self, worktree: WorktreeSpec) -> tuple[str, ...]:
        """Write and flush the staged changes. If a file has changed since, write none and return those paths."""

    async def relabel_conflicts(self, worktree: WorktreeSpec, paths: Sequence[str], labels: Mapping[str, str]) -> None:
        """Replace the commit ids in the conflict markers of `paths` with their `labels`."""

    async def remove_from_index(self, worktree: WorktreeSpec, paths: Sequence[str]) -> None:
        """Make the next snapshot treat `paths` as new files, which it may exclude."""

    async def list_untracked_files(self, worktree: WorktreeSpec) -> UntrackedFiles: ...

    async def filter_ignored_paths(self, worktree: WorktreeSpec, paths: Sequence[str]) -> tuple[str, ...]:
        """Return those `paths` that an ignore rule matches, whether tracked or not."""

    async def filter_differing(self, worktree: WorktreeSpec, paths: Sequence[str]) -> tuple[str, ...]:
        """Return those `paths` that are missing or different in the checkout that provisioned the worktree."""

    async def stat_files(self, worktree: WorktreeSpec, paths: Sequence[str]) -> dict[str, FileState]:
        """Return the state of each of `paths` that is a file or a symlink."""

    async def read_clock(self, worktree: WorktreeSpec) -> int:
        """Return the current time of the worktree's filesystem, in nanoseconds."""

    async def move_files(self, worktree: WorktreeSpec, paths: Sequence[str]) -> Path:
        """Move `paths` into a new directory of saved files, flush it, and return it."""

    async def save_untracked_files(self, worktree: WorktreeSpec, tree: str, limit_output: bool) -> SavedFiles:
        """Save each unmerged file: in a copy of `tree`, or else in a directory of saved files.

        With `limit_output`, large ignored output of commands goes to storage of bounded size.
        """

    async def remove_worktree(self, worktree: WorktreeSpec, reuse: bool = False) -> None:
        """Delete the worktree, its registration and its branch. With `reuse`, its files may start another one."""

    async def clear_pool(self) -> None:
        """Start deleting the files that this engine, or one that has ended, kept for reuse, and wait briefly."""
