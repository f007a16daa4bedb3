"""Snapshots of a task's worktree."""

import asyncio
from collections.abc import Callable, Sequence

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import Snapshotter, WorkingTreeFiles


class WorktreeSnapshots(Snapshotter):
    """A task's work, without new secret files. An edit to a secret file that git already tracks is part of it."""

    def __init__(self, git: Git, is_excluded: Callable[[str], bool], is_secret: Callable[[str], bool]) -> None:
        super().__init__(git, is_excluded=is_excluded)
        self._is_secret = is_secret
        self.secret_paths: list[str] = []  # new files that the latest snapshot omitted
        self.unreadable_paths: list[str] = []  # new or changed files that it could not read

    async def list_changed_paths(self, rules: Sequence[str]) -> list[str]:
        if not (paths := await super().list_changed_paths(rules)):
            self.secret_paths, self.unreadable_paths = [], []
            return []
        secret_paths = await asyncio.to_thread(lambda: set(filter(self._is_secret, paths)))
        untracked = await self.select_untracked(secret_paths)
        self.secret_paths = sorted(path for path in untracked if not self.is_excluded(path))
        self.unreadable_paths = await asyncio.to_thread(self._select_unreadable, paths)
        return [path for path in paths if path not in untracked]

    def _select_unreadable(self, paths: Sequence[str]) -> list[str]:
        files = WorkingTreeFiles(self.git.root)
        return [
            path
            for path in paths
            if (status := files.stat_file(path)) and not files.is_readable(path, status) and not self.is_excluded(path)
        ]
