"""The user's checkout, as worktrees and merges use it. Its HEAD, index and stash are never written."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git, Repository, prepare_temp_directory
from harness_tui.core.host.local.git.driver_overrides import GitDriverOverrides
from harness_tui.core.host.local.git.files import read_bytes
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY
from harness_tui.core.host.local.git.trees import format_git_path
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.worktrees.layout import RESOLUTION_BARRIER_NAME, hide_from_git
from harness_tui.core.host.local.worktrees.saved_files import get_saved_directory
from harness_tui.core.host.local.worktrees.worktree import WorktreeRepository
from harness_tui.core.locks import CoalescedCall, run_concurrently
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.settings.paths import Paths
from harness_tui.core.worktrees.git_exclude import set_excluded
from harness_tui.core.worktrees.git_store.repository import GitStore
from harness_tui.core.worktrees.git_store.secret_filter import SecretFilter
from harness_tui.core.worktrees.workspace_snapshots import WorkspaceSnapshots

_BRANCH_PREFIX = "ref: refs/heads/"
MIN_GIT_VERSION = (2, 31)  # it has --config-env


class Workspace:
    """`git` runs on the private store, with the user's files. `user_git` runs on the user's own git directory."""

    def __init__(self, paths: Paths, executor: Executor, rule_set: PermissionRuleSet, repository: Repository) -> None:
        self.repository = repository
        self.worktrees_directory = paths.workspace / WORKTREES_DIRECTORY
        self.state_directory = paths.project / "git"
        self.saved_directory = get_saved_directory(paths)
        self.is_secret = SecretFilter(paths, repository.root, rule_set)
        git = Git(executor, repository.root, repository.directory)
        drivers = GitDriverOverrides(git, paths.home)
        self.user_git = replace(git, temp_directory=prepare_temp_directory(paths.project), get_config_overrides=drivers)
        self.store = GitStore(paths, repository, self.user_git, drivers, self.is_secret)
        self.git = self.store.git

        async def get_snapshot_overrides() -> dict[str, str]:
            return await drivers() | await self.store.get_lfs_overrides()

        snapshot_git = replace(
            self.user_git,
            index=self.state_directory / "workspace.index",
            object_directory=self.store.directory / "objects",
            get_config_overrides=get_snapshot_overrides,
        )
        self.snapshots = WorkspaceSnapshots(snapshot_git, repository, self.is_secret, self.store.objects.get_generation)
        self._snapshot_commit: tuple[object, str] = (None, "")
        self.worktree_repository = WorktreeRepository(
            self.git, repository, self.state_directory, self.saved_directory, self.is_secret, self.store.get_pack_stamp
        )

    @property
    def common_directory(self) -> Path:
        """The git common directory in which every snapshot and task commit can be resolved."""
        return self.store.directory

    def format_path(self, path: str) -> str:
        return format_git_path(path, self.repository.prefix)

    async def get_current_branch(self) -> str:
        """Return the name of the user's branch, or `commit ID` for a detached HEAD."""
        head = os.fsdecode(read_bytes(self.repository.directory / "HEAD")).rstrip("\n")
        if head.startswith(_BRANCH_PREFIX) and not head.endswith("/.invalid"):  # a reftable has this placeholder
            return format_git_path(head.removeprefix(_BRANCH_PREFIX))
        name = await self.user_git.read_output("symbolic-ref", "-q", "--short", "HEAD", ok_exit_codes=(0, 1))
        return format_git_path(name) or f"commit {(await self.user_git.resolve_object('HEAD'))[:10]}"

    async def commit_snapshot(self) -> str:
        """Return a commit of the current files on top of the user's HEAD. Tasks that start from one tree share it."""
        tree, refs = await run_concurrently(self.snapshots.take_snapshot(), self.store.read_user_refs())
        key = (tree, refs.head, self.store.get_pack_stamp())
        if self._snapshot_commit[0] != key:
            self._snapshot_commit = (key, await self.git.create_commit(tree, [refs.head], "The workspace"))
        return self._snapshot_commit[1]

    def ensure_worktrees_directory(self) -> Path:
        """Create and return the parent directory of the worktrees, hidden from git.

        Raises `HarnessError` if it is a symlink.
        """
        if self.worktrees_directory.is_symlink():
            raise HarnessError(
                f"{self.worktrees_directory} is a link, and worktrees have to be inside the workspace; remove it."
            )
        self.worktrees_directory.mkdir(exist_ok=True)
        hide_from_git(self.worktrees_directory)
        set_excluded(self.repository, True)
        return self.worktrees_directory

    def remove_empty_worktrees_directory(self) -> None:
        with suppress(OSError):
            names = {entry.name for entry in self.worktrees_directory.iterdir()}
            if not self.worktrees_directory.is_symlink() and names <= {".gitignore", RESOLUTION_BARRIER_NAME}:
                shutil.rmtree(self.worktrees_directory / RESOLUTION_BARRIER_NAME, ignore_errors=True)
                (self.worktrees_directory / ".gitignore").unlink(missing_ok=True)
                self.worktrees_directory.rmdir()
        if not self.worktrees_directory.exists():
            set_excluded(self.repository, False)

    async def require_git_version(self) -> None:
        if (version := await self.user_git.get_version()) < MIN_GIT_VERSION:
            raise HarnessError(
                "Worktrees need git {}.{} or later, and this is {}.{}; upgrade it.".format(*MIN_GIT_VERSION, *version)
            )


class WorkspaceLocator:
    """Finds the user's repository on first use."""

    def __init__(self, paths: Paths, executor: Executor, rule_set: PermissionRuleSet) -> None:
        self._paths, self._executor, self._rule_set = paths, executor, rule_set
        self._find_repository = CoalescedCall(partial(Repository.find, executor, paths.workspace, paths.home))
        self.workspace: Workspace | None = None

    async def find_workspace(self) -> Workspace | None:
        """Return the workspace, or None unless it is in a git repository that supports worktrees."""
        if self.workspace is None:
            repository = await self._find_repository()
            if repository and self.workspace is None:
                self.workspace = Workspace(self._paths, self._executor, self._rule_set, repository)
        return self.workspace

    def get_worktree_repository(self) -> WorktreeRepository:
        assert self.workspace
        return self.workspace.worktree_repository
