"""Detects conflicts between tasks in progress before they are merged."""

import asyncio
import logging
from collections.abc import Callable

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.worktrees.events import OverlapChanged, WorktreeEvent
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.three_way_merge import merge_trees


class _WorktreeSnapshot(Struct, frozen=True):
    base: str
    tree: str
    paths: frozenset[str]


class OverlapDetector:
    """The backups of worktrees are compared in the background, and merged only where they touch the same files."""

    def __init__(self, session: Session, worktrees: WorktreeManager, is_exempt: Callable[[str], bool]) -> None:
        """A task for which `is_exempt` holds is compared with no other."""
        self._is_exempt = is_exempt
        self._session = session
        self._worktrees = worktrees
        self._stale_task_ids: dict[str, None] = {}
        self._snapshots_by_task: dict[str, _WorktreeSnapshot] = {}
        self._reported_conflicts: dict[tuple[str, str], tuple[str, ...]] = {}
        self._scan_task: asyncio.Task[None] | None = None
        session.subscribe(WorktreeEvent, self._on_worktree_event)

    def on_backup(self, task: str) -> None:
        if self._is_exempt(task):
            return
        self._stale_task_ids[task] = None
        if self._scan_task is None and len(self._stale_task_ids.keys() | self._snapshots_by_task.keys()) > 1:
            self._scan_task = self._session.run_in_background(self._scan_stale_worktrees())

    def _on_worktree_event(self, event: WorktreeEvent) -> None:
        if event.kind in ("landed", "removed", "released"):
            self._stale_task_ids.pop(event.task, None)
            self._snapshots_by_task.pop(event.task, None)
            for pair in [pair for pair in self._reported_conflicts if event.task in pair]:
                self._emit_overlap(pair, ())

    async def _scan_stale_worktrees(self) -> None:
        try:
            while self._stale_task_ids:
                task = next(iter(self._stale_task_ids))
                del self._stale_task_ids[task]
                try:
                    await self._scan_worktree(task)
                except (HarnessError, OSError) as error:  # it was removed meanwhile, or its merge will report the error
                    logging.getLogger(__name__).info("The worktree of %s was not read: %s", task, error)
        finally:
            self._scan_task = None

    async def _scan_worktree(self, task: str) -> None:
        checkout = await self._worktrees.find_checkout(task)
        if checkout is None:
            return
        workspace, record = checkout.workspace, checkout.record
        base, tree = record.base, record.backup_tree or record.head
        if (previous_snapshot := self._snapshots_by_task.get(task)) and previous_snapshot.tree == tree:
            return
        snapshot = _WorktreeSnapshot(
            base, tree, frozenset(change.path for change in await diff_trees(workspace.git, base, tree))
        )
        if checkout.record.state != "ready":
            return
        self._snapshots_by_task[task] = snapshot
        for other, other_snapshot in list(self._snapshots_by_task.items()):
            if other == task:
                continue
            conflicts: list[str] = []
            if shared := snapshot.paths & other_snapshot.paths:
                merge = await merge_trees(workspace.git, f"{base}^{{tree}}", tree, other_snapshot.tree)
                conflicts = [path for path in merge.conflicted_paths if path in shared]
            if task in self._snapshots_by_task and other in self._snapshots_by_task:
                self._emit_overlap((min(task, other), max(task, other)), tuple(map(workspace.format_path, conflicts)))

    def _emit_overlap(self, pair: tuple[str, str], files: tuple[str, ...]) -> None:
        if self._reported_conflicts.pop(pair, ()) != files:
            self._session.emit(OverlapChanged(pair, files))
        if files:
            self._reported_conflicts[pair] = files
