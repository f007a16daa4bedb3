"""Snapshots of the user's checkout, from which tasks start and into which they are merged."""

import asyncio
from collections.abc import Callable, Sequence

from harness_tui.core.host.local.git.client import Git, Repository
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY, FileSignature, Snapshotter, WorkingTreeFiles
from harness_tui.core.locks import CoalescedCall

MAX_UNTRACKED_BYTES = 100 * 10**6
MAX_TRACKED_BYTES = 10**9


def build_matching_arguments(patterns: Sequence[str], prefix: str) -> tuple[str, ...]:
    """Return the git command that lists the untracked files matching `patterns`, which are relative to `prefix`."""
    anchored = (f"/{prefix}{each.lstrip('/')}" if "/" in each.rstrip("/") else each for each in patterns)
    skipped = (f":(exclude,glob)**/{name}/**" for name in (WORKTREES_DIRECTORY, "node_modules", ".venv"))
    return ("ls-files", "-z", "--others", "--ignored", *(f"--exclude={each}" for each in anchored), "--", ".", *skipped)


class WorkspaceSnapshots(Snapshotter):
    """The user's checkout, without secret files and very large files."""

    def __init__(
        self,
        git: Git,
        repository: Repository,
        is_secret: Callable[[str], bool],
        get_generation: Callable[[], FileSignature],
    ) -> None:
        """`get_generation` changes when the store deletes objects, which the index may name."""
        super().__init__(git, source=repository, is_excluded=is_secret, max_file_bytes=MAX_TRACKED_BYTES)
        self.oversized_paths: list[str] = []  # missing or outdated in the latest snapshot
        self._prefix = repository.prefix
        self._get_generation = get_generation
        self._generation: FileSignature | None = None
        self._take_shared_snapshot = CoalescedCall(super().take_snapshot)
        self.list_untracked_paths = CoalescedCall(self._list_untracked_paths)

    async def take_snapshot(self, only_paths: Sequence[str] | None = None) -> str:
        """Concurrent callers share one scan."""
        return await (self._take_shared_snapshot() if only_paths is None else super().take_snapshot(only_paths))

    async def list_matching_files(self, patterns: Sequence[str]) -> list[str]:
        """Return the untracked files that match the gitignore `patterns`, which are relative to the workspace."""
        if not patterns:
            return []
        await self.ensure_snapshot()
        async with self.lock:
            return await self.git.read_fields(*build_matching_arguments(patterns, self._prefix))

    async def _list_untracked_paths(self) -> tuple[str, ...]:
        """Return the paths that no snapshot holds. A directory with only such files is one entry."""
        await self.ensure_snapshot()
        async with self.lock:
            return tuple(await self.git.read_fields("ls-files", "-z", "--others", "--directory"))

    async def _seed_index(self) -> None:
        if (generation := self._get_generation()) != self._generation:
            self.discard_index()
        await super()._seed_index()
        self._generation = generation

    async def list_changed_paths(self, rules: Sequence[str]) -> list[str]:
        paths, files = await super().list_changed_paths(rules), WorkingTreeFiles(self.git.root)

        def measure_large_files() -> dict[str, int]:
            sizes = ((path, status.st_size) for path in paths if (status := files.stat_file(path)))
            return {path: size for path, size in sizes if size > MAX_UNTRACKED_BYTES}

        sizes = await asyncio.to_thread(measure_large_files)
        untracked = await self.select_untracked(set(sizes))
        self.oversized_paths = [path for path, size in sizes.items() if path in untracked or size > MAX_TRACKED_BYTES]
        return [path for path in paths if path not in untracked]
