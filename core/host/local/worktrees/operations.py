"""Implements `WorktreeOperations` on this machine."""

import asyncio
import stat
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles, read_file_signature
from harness_tui.core.host.local.worktrees import saved_files, untracked_files
from harness_tui.core.host.local.worktrees.pool import WorktreePool
from harness_tui.core.host.local.worktrees.provisioning.provision import build_env_overrides, provision_tree
from harness_tui.core.host.local.worktrees.provisioning.relocation import rewrite_provisioned_paths
from harness_tui.core.host.local.worktrees.worktree import LocalWorktree, WorktreeRepository
from harness_tui.core.host.worktrees import (
    FileState,
    SavedFiles,
    TreeChange,
    UntrackedFiles,
    WorktreeSnapshot,
    WorktreeSpec,
    WorktreeStatus,
)
from harness_tui.core.locks import run_shielded


class LocalWorktreeOperations:
    """See `WorktreeOperations` for each method."""

    def __init__(
        self,
        get_repository: Callable[[], WorktreeRepository],
        pool: WorktreePool,
        create_artifact_matcher: Callable[[Path], untracked_files.ArtifactMatcher],
        env: Mapping[str, str],
    ) -> None:
        """`get_repository` is first called when a worktree is used, by which time the store must exist."""
        self._get_repository = get_repository
        self._pool = pool
        self._env = env
        self._create_artifact_matcher = create_artifact_matcher
        self._worktrees: dict[tuple[Path, str], LocalWorktree] = {}

    def _get_worktree(self, spec: WorktreeSpec) -> LocalWorktree:
        if (key := (spec.root, spec.ref)) not in self._worktrees:
            self._worktrees[key] = LocalWorktree(self._get_repository(), spec)
        self._worktrees[key].spec = spec
        return self._worktrees[key]

    async def create_worktree(self, worktree: WorktreeSpec) -> int:
        local = self._get_worktree(worktree)
        await local.delete()
        await local.create(self._pool.acquire())
        return local.read_clock()

    async def restore_worktree(self, worktree: WorktreeSpec, tree: str) -> int:
        local = self._get_worktree(worktree)
        await local.restore(tree)
        return local.read_clock()

    async def repair_links(self, worktree: WorktreeSpec) -> bool:
        local, root = self._get_worktree(worktree), worktree.root
        if root.is_symlink() or not (root / ".git").is_file():
            return False
        old_root, main = local.registration.find_registered_root() or root, local.repository.main
        if old_root != root:
            old_directory, new_directory = old_root.parents[1], root.parents[1]
            if f"{old_directory}/".endswith(f"/{main.prefix}"):
                old_directory, new_directory = Path(f"{old_directory}/".removesuffix(main.prefix)), main.root
            paths = worktree.provisioned_paths
            await asyncio.to_thread(rewrite_provisioned_paths, root, paths, old_directory, new_directory)
        await asyncio.to_thread(local.registration.link_worktree, main.directory)
        return old_root != root

    async def provision_worktree(
        self, worktree: WorktreeSpec, untracked_paths: Sequence[str], copy_paths: Sequence[str]
    ) -> tuple[str, ...]:
        main_root = self._get_repository().main.root
        return tuple(
            (await provision_tree(main_root, worktree.root, copy_paths, self._env, untracked_paths)).added_paths
        )

    async def create_package_stubs(self, worktree: WorktreeSpec) -> None:
        from harness_tui.core.host.local.worktrees.provisioning.installs import create_package_stubs

        await self._update_dependencies(create_package_stubs, worktree)

    async def copy_stale_dependents(self, worktree: WorktreeSpec) -> None:
        from harness_tui.core.host.local.worktrees.provisioning.installs import copy_stale_dependents

        await self._update_dependencies(copy_stale_dependents, worktree)

    async def copy_upgrade_dependents(self, worktree: WorktreeSpec, names: Sequence[str]) -> None:
        from harness_tui.core.host.local.worktrees.provisioning.installs import copy_upgrade_dependents

        await self._update_dependencies(partial(copy_upgrade_dependents, names=names), worktree)

    async def has_install_script(self, worktree: WorktreeSpec) -> bool:
        from harness_tui.core.host.local.worktrees.provisioning.installs import has_install_script

        return await has_install_script(self._get_worktree(worktree).git)

    async def restore_lock_file_name(self, worktree: WorktreeSpec) -> None:
        from harness_tui.core.host.local.worktrees.provisioning.lock_file_name import restore_lock_file_name

        await run_shielded(asyncio.to_thread(restore_lock_file_name, self._get_repository().main.root, worktree.root))

    async def _update_dependencies(
        self, update: Callable[[Path, Path, Sequence[str]], None], worktree: WorktreeSpec
    ) -> None:
        main_root = self._get_repository().main.root
        await run_shielded(asyncio.to_thread(update, main_root, worktree.root, worktree.provisioned_paths))

    async def build_environment(self, worktree: WorktreeSpec) -> dict[str, str]:
        main_root = self._get_repository().main.root
        return build_env_overrides(main_root, worktree.root, worktree.root / worktree.prefix, self._env)

    async def get_status(self, worktree: WorktreeSpec) -> WorktreeStatus:
        return await self._get_worktree(worktree).get_status()

    async def take_snapshot(self, worktree: WorktreeSpec) -> WorktreeSnapshot:
        return await self._get_worktree(worktree).take_snapshot()

    async def has_missing_files(self, worktree: WorktreeSpec, tree: str, since_ns: int) -> bool:
        return await self._get_worktree(worktree).has_missing_files(tree, since_ns)

    async def store_ignored_files(self, worktree: WorktreeSpec) -> str:
        local = self._get_worktree(worktree)
        return await local.ignored_files.store_files(worktree, local.repository.get_pack_stamp())

    async def set_head(self, worktree: WorktreeSpec, reset_index: bool = False) -> None:
        local = self._get_worktree(worktree)
        if reset_index:
            await local.reset_index(worktree.head)
        await local.publish_head()

    async def reset_index(self, worktree: WorktreeSpec) -> None:
        await self._get_worktree(worktree).reset_index(worktree.head)

    async def stage_changes(self, worktree: WorktreeSpec, changes: Sequence[TreeChange]) -> tuple[str, ...]:
        return await self._get_worktree(worktree).stage_changes(changes)

    async def install_changes(self, worktree: WorktreeSpec) -> tuple[str, ...]:
        return await self._get_worktree(worktree).install_changes()

    async def relabel_conflicts(self, worktree: WorktreeSpec, paths: Sequence[str], labels: Mapping[str, str]) -> None:
        await asyncio.to_thread(_relabel_conflicts, worktree.root, paths, labels)

    async def remove_from_index(self, worktree: WorktreeSpec, paths: Sequence[str]) -> None:
        snapshots = self._get_worktree(worktree).snapshots
        async with snapshots.lock:
            await snapshots.remove_from_index(paths)

    async def list_untracked_files(self, worktree: WorktreeSpec) -> UntrackedFiles:
        matcher = self._create_artifact_matcher(worktree.root)
        return await untracked_files.list_untracked_files(self._get_worktree(worktree), matcher)

    async def filter_ignored_paths(self, worktree: WorktreeSpec, paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(await self._get_worktree(worktree).git.filter_ignored_paths(paths)))

    async def filter_differing(self, worktree: WorktreeSpec, paths: Sequence[str]) -> tuple[str, ...]:
        main_root = self._get_repository().main.root
        return tuple(await asyncio.to_thread(untracked_files.list_differing_paths, main_root, worktree.root, paths))

    async def stat_files(self, worktree: WorktreeSpec, paths: Sequence[str]) -> dict[str, FileState]:
        return await asyncio.to_thread(_stat_files, worktree.root, paths)

    async def read_clock(self, worktree: WorktreeSpec) -> int:
        return self._get_worktree(worktree).read_clock()

    async def move_files(self, worktree: WorktreeSpec, paths: Sequence[str]) -> Path:
        saved_directory = self._get_repository().saved_directory
        return await asyncio.to_thread(saved_files.move_files, worktree.root, paths, saved_directory)

    async def save_untracked_files(self, worktree: WorktreeSpec, tree: str, limit_output: bool) -> SavedFiles:
        local, untracked = self._get_worktree(worktree), await self.list_untracked_files(worktree)
        local.is_clean = untracked == UntrackedFiles((), (), (), ())
        if not untracked.files:
            return SavedFiles(tree, "")
        return await saved_files.save_files(local, tree, untracked.files, limit_output)

    async def remove_worktree(self, worktree: WorktreeSpec, reuse: bool = False) -> None:
        local = self._get_worktree(worktree)
        await self._pool.release_worktree(local, reuse and local.root.is_dir())
        await local.delete()
        local.snapshots.lock.delete()
        self._worktrees.pop((worktree.root, worktree.ref), None)

    async def clear_pool(self) -> None:
        await self._pool.clear()


def _relabel_conflicts(root: Path, paths: Sequence[str], labels: Mapping[str, str]) -> None:
    files = WorkingTreeFiles(root)
    for path in paths:
        if (status := files.stat_file(path)) and stat.S_ISREG(status.st_mode):
            data = original_data = (root / path).read_bytes()
            for commit, label in labels.items():
                data = data.replace(f" {commit}".encode(), f" {label}".encode())
            if data != original_data:
                write_bytes(root / path, data)


def _stat_files(root: Path, paths: Sequence[str]) -> dict[str, FileState]:
    import psutil

    files, boot_ns = WorkingTreeFiles(root), psutil.boot_time() * 10**9
    return {
        path: FileState(
            read_file_signature(root / path), status.st_size, status.st_mtime_ns, status.st_mtime_ns < boot_ns
        )
        for path in paths
        if (status := files.stat_file(path))
    }
