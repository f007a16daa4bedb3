"""The loop that feeds the scheduler, carries out its decisions and publishes each entry's progress."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from harness_tui.core.agent.session import Session
from harness_tui.core.locks import InterprocessLock, run_shielded
from harness_tui.core.merge import messages
from harness_tui.core.merge.events import WaitReason
from harness_tui.core.merge.journal import MergeJournal
from harness_tui.core.merge.landed_checks import LandedCheckSelector
from harness_tui.core.merge.live_queue import LiveQueue
from harness_tui.core.merge.pending_merge import MergeOutcome, NeedsApproval, Outdated, PendingMerge
from harness_tui.core.merge.pipeline.batch_writer import BatchWriter
from harness_tui.core.merge.pipeline.candidate_trees import CandidateTrees, WorkspaceState
from harness_tui.core.merge.pipeline.check_runs import CheckRuns
from harness_tui.core.merge.pipeline.waiting_merges import WaitingMerges
from harness_tui.core.merge.scheduling.model import CheckKey, Entry, Rejection
from harness_tui.core.merge.write_access import MergeWriteAuthorizer
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import CheckRunner

_MIN_DEFAULT_SLOTS, _MAX_DEFAULT_SLOTS = 2, 8

_MAX_CLUSTER_CHECK_COUNT = 16  # each also waits for a slot


class MergePipeline:
    """The merge lock is held to build a tree and to write one, never during a check or a prompt."""

    def __init__(
        self,
        session: Session,
        workspace: Workspace,
        worktrees: WorktreeManager,
        lock: InterprocessLock,
        journal: MergeJournal,
        live_queue: LiveQueue,
        write_authorizer: MergeWriteAuthorizer,
        get_check_runner: Callable[[], CheckRunner],
    ) -> None:
        self._session = session
        self._worktrees = worktrees
        self._lock = lock
        self._live_queue = live_queue
        self.write_authorizer = write_authorizer
        self._merges = merges = WaitingMerges()
        self.scheduler = merges.scheduler
        self._trees = trees = CandidateTrees(workspace, journal, live_queue.records, merges)
        self._runs = CheckRuns(session, workspace, lock, live_queue.records, merges, trees, get_check_runner)
        self.landed_checks = LandedCheckSelector(session, workspace, worktrees.records)
        self._writer = BatchWriter(
            session.id,
            workspace,
            worktrees,
            lock,
            journal,
            live_queue,
            write_authorizer,
            self.landed_checks,
            merges,
            trees,
        )
        self._arrival_count = 0
        self._reported_breakages: set[tuple[CheckKey, str]] = set()
        self._loop_task: asyncio.Task[None] | None = None
        self._landing_task: asyncio.Task[None] | None = None
        live_queue.listeners.append(merges.changed.set)

    @contextmanager
    def expect_arrival(self) -> Iterator[None]:
        """Make new checks wait briefly during the block, which prepares a task."""
        self._arrival_count += 1
        try:
            yield
        finally:
            self._arrival_count -= 1
            self._merges.changed.set()

    def release_paths(self, task: str) -> None:
        """Stop reserving the conflicted paths of `task`, which will not be submitted again soon."""
        self.scheduler.release_paths(task)
        self._merges.changed.set()

    async def read_workspace(self) -> WorkspaceState:
        """Return the current workspace, with no landing half written."""
        requested_at = time.monotonic()
        async with self._lock:
            return await self._trees.read_workspace(requested_at)

    async def process_merge(self, merge: PendingMerge, needs_approval: bool) -> MergeOutcome:
        """Queue `merge`, and return once it has landed or needs its author. A cancellation withdraws it.

        With `needs_approval` it does not land: the outcome of passing its checks is `NeedsApproval`.
        """
        self._register_checks(merge)
        entry = Entry(
            merge.task,
            merge.live_entry.position,
            tuple(merge.checks),
            frozenset(change.path for change in merge.submission.changes),
            frozenset(merge.live_entry.details.conflicted_paths),
            needs_approval,
            merge.is_isolated,
        )
        outcome = self._merges.add_merge(entry, merge)
        if self._loop_task is None or self._loop_task.done():
            self._loop_task = self._session.run_in_background(self._run_loop())
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            await run_shielded(self._withdraw_entry(entry, outcome))
            raise

    def _register_checks(self, merge: PendingMerge) -> None:
        durations, shared_command = self.scheduler.durations, self._session.settings.merge.check.strip()
        for key, check in merge.checks.items():
            if check.command == shared_command:
                self.scheduler.shared_checks.add(key)
            if durations.get_usual_seconds(key) is None:
                for seconds in self._live_queue.records.list_durations(check.command):
                    durations.record_duration(key, seconds)

    async def _withdraw_entry(self, entry: Entry, outcome: asyncio.Future[MergeOutcome]) -> None:
        """Return once no check runs on `entry`. If it is being written, the write finishes first."""
        run_tasks = self._runs.list_tasks(entry)
        if entry in self.scheduler.entries:
            self._merges.finish_entry(entry, Outdated())
        await asyncio.gather(outcome, *run_tasks, return_exceptions=True)

    async def _run_loop(self) -> None:
        changed = self._merges.changed
        while True:
            changed.clear()
            try:
                self._apply_decisions()
            except Exception as error:  # such as a full disk; no author may be left waiting
                self._merges.fail_entries(error)
                while self.scheduler.runs:
                    self._runs.cancel_run(self.scheduler.runs.pop())
            if not self._merges and not self.scheduler.runs:
                return
            delay_seconds = self.scheduler.get_wake_time() - time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay_seconds == math.inf else delay_seconds):
                    await changed.wait()

    def _apply_decisions(self) -> None:
        scheduler = self.scheduler
        self._live_queue.read_records()
        for entry in scheduler.entries:
            entry.position = self._merges.get_merge(entry).live_entry.position
        scheduler.barrier_position = self._live_queue.barrier_position
        scheduler.is_arrival_expected = self._arrival_count > 0
        settings = self._session.settings
        default_count = _MAX_CLUSTER_CHECK_COUNT if self._runs.uses_workers else _get_default_slot_count()
        scheduler.max_parallel_checks = settings.merge.max_parallel_checks or default_count
        decisions = scheduler.decide()
        for run in decisions.started_runs:
            self._runs.start_run(run)
        for run in decisions.cancelled_runs:
            self._runs.cancel_run(run)
        for entry, key in decisions.flaky_failures:
            merge = self._merges.get_merge(entry)
            merge.notes.append("; warning: the check is flaky, also without this task")
            text = messages.describe_flaky_workspace(merge.checks[key])
            self._worktrees.emit_event(entry.task, "workspace_flaky", text)
        for rejection in decisions.rejections:
            self._reject_entry(rejection)
        for entry in decisions.released_entries:
            self._merges.finish_entry(entry, NeedsApproval())
        if scheduler.list_landable_batches() and (self._landing_task is None or self._landing_task.done()):
            self._landing_task = self._session.run_in_background(self._writer.land_batches())
            self._landing_task.add_done_callback(lambda _: self._merges.changed.set())
        self._publish_progress()

    def _reject_entry(self, rejection: Rejection) -> None:
        entry, outcome = rejection.entry, self._runs.build_rejection_outcome(rejection)
        landed_checks = self._merges.get_merge(entry).landed_checks  # the attempt reports those, after a comparison
        if not isinstance(outcome, Exception) and outcome.check.command not in landed_checks:
            breakage = (rejection.check, outcome.workspace_tree)
            is_new_breakage = outcome.cause == "workspace" and breakage not in self._reported_breakages
            if is_new_breakage:  # the lead hears of it once, however many tasks it stops
                self._reported_breakages.add(breakage)
            text = messages.describe_failure(outcome.check, outcome.result, outcome.cause)
            self._worktrees.emit_event(
                entry.task, "workspace_broken" if is_new_breakage else "check_failed", text, outcome.result.output
            )
        self._merges.finish_entry(entry, outcome)

    def _publish_progress(self) -> None:
        scheduler, checks_by_entry = self.scheduler, self._runs.describe_runs()
        batch_by_entry = {entry: batch for batch in scheduler.batches for entry in batch.entries}
        ready_entries = scheduler.list_ready_entries()
        for entry in scheduler.entries:
            batch, checks = batch_by_entry.get(entry), tuple(checks_by_entry.get(entry, ()))
            wait_reason: WaitReason = ""
            if batch and not checks and entry.has_passed and batch is not scheduler.batches[0]:
                wait_reason = "batch_ahead"
            elif not batch and not checks and entry.position >= scheduler.barrier_position:
                wait_reason = "other_app"
            self._live_queue.update_entry(
                live_entry := self._merges.get_merge(entry).live_entry,
                "checking" if checks or (batch and live_entry.phase == "checking" and not wait_reason) else "queued",
                batch=batch and batch.number,
                checks=checks,
                wait_reason=wait_reason,
                is_ready=entry in ready_entries,
            )


def _get_default_slot_count() -> int:
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cpu_count, _MIN_DEFAULT_SLOTS), _MAX_DEFAULT_SLOTS)
