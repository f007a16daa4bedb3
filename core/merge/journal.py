"""Journalled writes into the workspace. After a crash, a write is completed or rolled back, for all its tasks."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.files import list_loose_refs
from harness_tui.core.host.local.git.staged_write import ConcurrentModificationError, StagedWrite, read_current_versions
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.locks import run_shielded
from harness_tui.core.merge.queue_store import QueueStore
from harness_tui.core.text import format_list, pluralize
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import MergeRecord, list_changed_files
from harness_tui.core.worktrees.workspace import Workspace

_Write = Sequence[tuple[int, MergeRecord]]
"""The ids and records of one write: a task's landings with the same `undo_trees`, or a batch of chained trees."""


class MergeJournal:
    """The caller holds the merge lock and calls `recover` first, so at most one write is ever unfinished."""

    def __init__(
        self,
        session: Session,
        workspace: Workspace,
        checkpoints: CheckpointRecorder,
        worktrees: WorktreeManager,
        queue_store: QueueStore,
    ) -> None:
        self._session = session
        self._checkpoints = checkpoints
        self._workspace = workspace
        self._git = workspace.git
        self._worktrees = worktrees
        self._worktree_store = worktrees.records
        self._queue_store = queue_store

    async def apply_merges(
        self,
        merge_records: Sequence[MergeRecord],
        on_recorded: Callable[[], object],
        list_objects_in_use: Callable[[], Collection[str]],
    ) -> None:
        """Write a batch into the workspace. `on_recorded` runs in the transaction that records it.

        Garbage collection keeps the result of `list_objects_in_use`. Raises `ConcurrentModificationError` if a file
        differs from its expected version.
        """
        await self._collect_garbage(lambda: {*_list_trees(merge_records), *list_objects_in_use()})
        await self._write_changes(
            merge_records,
            lambda: [(self._worktree_store.begin_merge(each), each) for each in merge_records],
            on_recorded,
        )

    async def undo_merges(self, task: str, undo_trees: tuple[str, str], branch: str) -> list[str]:
        """Write the change between `undo_trees`, record every landing of `task` as undone, and return the paths."""
        write = [
            (merge_id, replace(merge_record, undo_trees=undo_trees, origin=branch))
            for merge_id, merge_record in self._worktree_store.list_task_merges(task)
        ]

        def begin_write() -> _Write:
            if not self._worktree_store.find_completed_merge(task):
                raise HarnessError(f"{task} was reopened meanwhile, so it was not undone.", "busy")
            for merge_id, merge_record in write:
                self._worktree_store.set_merge_state(merge_id, "undoing", merge_record)
            return write

        return await self._write_changes([write[-1][1]], begin_write, lambda: None)

    async def recover(self) -> None:
        """Complete an interrupted write, or roll it back if the user has since changed a file that was pending."""
        if not (write := sorted(self._worktree_store.list_unfinished_merges(), key=lambda each: each[0])):
            return
        changes = await self._list_changes([merge_record for _, merge_record in write])
        current_versions = await read_current_versions(self._git, changes)
        interrupted_write = StagedWrite(self._git, changes, self._get_staging_directory(merge_id=None))
        differing = (each for each in changes if current_versions[each.path] != each.new_version)
        pending = [
            each
            for each in differing
            if current_versions[each.path] == each.old_version
            or interrupted_write.is_pending(each)
            or not each.new_version
        ]
        remaining_write = StagedWrite(self._git, pending, self._get_staging_directory(write[0][0]))
        try:
            if pending and await self._workspace.get_current_branch() != write[0][1].origin:
                raise ConcurrentModificationError([])
            await remaining_write.prepare()
            await run_shielded(asyncio.to_thread(remaining_write.commit))
        except (ConcurrentModificationError, OSError):
            await self._roll_back(write, changes)
        else:
            self._record_success(write)
        remaining_write.discard()
        interrupted_write.discard()

    async def _list_changes(self, merge_records: Sequence[MergeRecord]) -> list[TreeChange]:
        trees = _list_trees(merge_records)
        return await diff_trees(self._git, trees[0], trees[-1])

    async def _write_changes(
        self, merge_records: Sequence[MergeRecord], begin_write: Callable[[], _Write], on_recorded: Callable[[], object]
    ) -> list[str]:
        changes = await self._list_changes(merge_records)
        staged_write = StagedWrite(self._git, changes, self._get_staging_directory(merge_id=None))

        async def commit_changes() -> None:
            async with self._workspace.store.objects.retain_objects(dict.fromkeys(_list_trees(merge_records))):
                with self._session.store.transaction(durable=True):
                    write = begin_write()
            try:
                await asyncio.to_thread(staged_write.commit)
            except ConcurrentModificationError:
                self._record_failure(write)
                raise
            except OSError:
                await self._roll_back(write, changes)
                raise
            try:
                with self._session.store.transaction():
                    self._record_success(write)
                    on_recorded()
            except Exception:
                if self._worktree_store.list_unfinished_merges():
                    await self._roll_back(write, changes)
                raise

        paths = [self._git.root / change.path for change in changes]
        async with self._checkpoints.record_file_changes(paths, format_list(each.task for each in merge_records)):
            try:
                await staged_write.prepare()
                await run_shielded(commit_changes())
            finally:
                if not self._worktree_store.list_unfinished_merges():
                    staged_write.discard()
        return [change.path for change in changes]

    async def _roll_back(self, write: _Write, changes: Sequence[TreeChange]) -> None:
        current_versions = await read_current_versions(self._git, changes)
        reverse_write = StagedWrite(
            self._git,
            [each.invert() for each in changes if current_versions[each.path] == each.new_version],
            self._get_staging_directory(write[0][0]),
        )
        await reverse_write.prepare()
        await run_shielded(asyncio.to_thread(reverse_write.commit))
        reverse_write.discard()
        self._record_failure(write)
        for _, merge_record in write:
            operation = "undo" if any(merge_record.undo_trees) else "landing"
            self._worktrees.emit_event(
                merge_record.task, "rolled_back", f"The {operation} could not be finished, and was taken back."
            )

    def _record_success(self, write: _Write) -> None:
        with self._session.store.transaction(durable=True):
            for merge_id, merge_record in write:
                task = merge_record.task
                if any(merge_record.undo_trees):
                    self._worktree_store.set_merge_state(merge_id, "undone", merge_record)
                    if merge_id == write[-1][0]:
                        text = f"Undone: {pluralize(len(list_changed_files(write)), 'file')} restored."
                        self._worktrees.emit_event(task, "undone", text)
                    continue
                self._worktree_store.set_merge_state(
                    merge_id, "landed", replace(merge_record, landed_ns=time.time_ns())
                )
                self._queue_store.delete_entry(task)
                if record := self._worktree_store.find_worktree(task):
                    self._worktree_store.update(
                        task, state="landed", base=merge_record.head or record.head, conflicts=()
                    )
                self._worktrees.emit_event(task, "landed", f"{merge_record.summary}.")
                self._worktrees.schedule_removal(task)

    def _record_failure(self, write: _Write) -> None:
        with self._session.store.transaction():
            for merge_id, merge_record in write:
                if any(merge_record.undo_trees):
                    self._worktree_store.set_merge_state(merge_id, "landed", replace(merge_record, undo_trees=("", "")))
                else:
                    self._worktree_store.cancel_merge(merge_id)

    async def _collect_garbage(self, list_pending_objects: Callable[[], Collection[str]]) -> None:
        """Bound the private store. A failure leaves it as it was, and does not stop the landing."""
        store = self._workspace.store

        def list_roots() -> set[str]:
            return {
                *list_pending_objects(),
                *self._worktree_store.list_retained_objects(),
                *list_loose_refs(store.directory).values(),
            }

        try:
            if await store.objects.needs_collection():
                await store.synchronize()
                await store.objects.collect_garbage(list_roots)
        except (GitError, OSError) as error:
            logging.getLogger(__name__).warning("Garbage collection in %s failed: %s", store.directory, error)

    def _get_staging_directory(self, merge_id: int | None) -> Path:
        """Return a directory on the workspace's filesystem, so that installing a file is a rename.

        A recovery passes `merge_id` to get a separate directory.
        """
        return self._workspace.ensure_worktrees_directory() / (
            ".staging" if merge_id is None else f".staging-{merge_id}"
        )


def _list_trees(merge_records: Sequence[MergeRecord]) -> list[str]:
    """Return the trees that a write goes through, from the workspace before it to the workspace after it."""
    return [
        tree
        for each in merge_records
        for tree in (each.undo_trees if any(each.undo_trees) else (each.tree_before, each.tree_after))
    ]
