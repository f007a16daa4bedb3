"""Writes the batches that have passed into the workspace, with one journalled write for all of their tasks."""

import time
from collections.abc import Sequence

from harness_tui.core.host.local.git.staged_write import ConcurrentModificationError
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.merge import messages
from harness_tui.core.merge.journal import MergeJournal
from harness_tui.core.merge.landed_checks import LandedCheckSelector
from harness_tui.core.merge.live_queue import LiveQueue
from harness_tui.core.merge.pending_merge import CheckChangedError, MergeOutcome, MergeResult, NeedsApproval, Outdated
from harness_tui.core.merge.pipeline.candidate_trees import CandidateTree, CandidateTrees, MergeStep
from harness_tui.core.merge.pipeline.waiting_merges import WaitingMerges
from harness_tui.core.merge.scheduling.model import Batch, Entry
from harness_tui.core.merge.write_access import MergeWriteAuthorizer
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import MergeRecord
from harness_tui.core.worktrees.workspace import Workspace


class BatchWriter:
    def __init__(
        self,
        session_id: str,
        workspace: Workspace,
        worktrees: WorktreeManager,
        lock: InterprocessLock,
        journal: MergeJournal,
        live_queue: LiveQueue,
        write_authorizer: MergeWriteAuthorizer,
        landed_checks: LandedCheckSelector,
        merges: WaitingMerges,
        trees: CandidateTrees,
    ) -> None:
        self._session_id = session_id
        self._landed_checks = landed_checks
        self._workspace = workspace
        self._worktrees = worktrees
        self._lock = lock
        self._journal = journal
        self._live_queue = live_queue
        self._write_authorizer = write_authorizer
        self._merges = merges
        self._scheduler = merges.scheduler
        self._trees = trees

    async def land_batches(self) -> None:
        """Land the leading batches that have passed, or return the entries that prevent it to their authors."""
        try:
            async with self._lock:
                await self._trees.sync_with_other_landings()
                if batches := self._scheduler.list_landable_batches():
                    await self._land_batches(batches)
        except Exception as error:  # it would recur at once, so the entries cannot stay
            for entry in [each for batch in self._scheduler.list_landable_batches() for each in batch.entries]:
                self._merges.finish_entry(entry, error)

    async def _land_batches(self, batches: Sequence[Batch]) -> None:
        if (tree := await self._trees.build_tree(batches[-1].candidate, time.monotonic())) is None:
            return
        steps = {entry: tree.steps[entry] for batch in batches for entry in batch.entries}
        branch = await self._workspace.get_current_branch()
        preceding: list[MergeRecord] = []
        for index, batch in enumerate(batches):
            passed_commands = self._list_passed_commands(batches[index:])
            for entry in batch.entries:
                step = steps[entry]
                if obstacle := await self._find_obstacle(entry, batch, step, branch):
                    self._merges.finish_entry(entry, obstacle)
                elif await self._landed_checks.add_affected_checks(
                    step.merge, step.changes, preceding, passed_commands
                ):
                    self._merges.finish_entry(entry, Outdated())
                elif (record := self._build_record(step)).check:
                    preceding.append(record)
        if self._scheduler.list_landable_batches()[: len(batches)] != list(batches):
            return
        results = {entry: self._build_result(entry, step, batches) for entry, step in steps.items()}
        self._scheduler.record_landing(batches)
        self._merges.changed.set()
        try:
            await self._write_steps(steps, results)
        except Exception as error:
            self._scheduler.invalidate_candidates()
            for entry, step in steps.items():
                self._merges.finish_entry(entry, _get_failure_outcome(error, tree, step, len(steps)))
        else:
            self._trees.record_landing(tree.tree)
            for entry, result in results.items():
                self._merges.finish_entry(entry, result)

    def _list_passed_commands(self, batches: Sequence[Batch]) -> set[str]:
        return {
            check.command
            for batch in batches
            for entry in batch.candidate.entries
            if entry in self._merges
            for key, check in self._merges.get_merge(entry).checks.items()
            if batch.candidate.has_passed(key)
        }

    def _build_record(self, step: MergeStep, files: tuple[str, ...] = (), summary: str = "") -> MergeRecord:
        """The approval to run a check outside the sandbox covers no other task's code, so that one is not recorded."""
        merge = step.merge
        check = "" if merge.request.unsandboxed else merge.request.check
        return MergeRecord(
            merge.task,
            merge.origin,
            step.tree_before,
            step.tree_after,
            files,
            summary,
            head=merge.submission.head,
            check=check,
            session=check and self._session_id,
        )

    async def _find_obstacle(
        self, entry: Entry, batch: Batch, step: MergeStep, branch: str
    ) -> MergeOutcome | Exception | None:
        """Return why `step` cannot be written now, or None if it can."""
        merge, checked_tree = step.merge, self._trees.find_tree(batch.candidate)
        if branch != merge.origin or self._worktrees.records.find_completed_merge(entry.task):
            return Outdated()
        if not merge.request.is_check_current():
            return CheckChangedError()
        if entry.checks and checked_tree and (checked_changes := checked_tree.steps[entry].changes) != step.changes:
            return Outdated(checked_tree.workspace.tree, [change.path for change in checked_changes])
        verdict = await self._write_authorizer.get_verdict(merge.request, step.changes)
        if verdict == "allow":
            await self._write_authorizer.authorize_write(merge.request, step.changes)  # for the audit log
        elif verdict == "deny" or merge.approved_changes != step.changes:
            return NeedsApproval()
        return None

    def _build_result(self, entry: Entry, step: MergeStep, batches: Sequence[Batch]) -> MergeResult:
        trees = [tree for batch in reversed(batches) if (tree := self._trees.find_tree(batch.candidate))]
        results = {
            key: tree.passes[key]
            for tree in trees
            for key in entry.checks
            if entry in tree.steps and key in tree.passes
        }
        for key, result in results.items():
            text = messages.describe_pass(step.merge.checks[key], result)
            self._worktrees.emit_event(entry.task, "check_passed", text, result.output)
        files = tuple(self._workspace.format_path(change.path) for change in step.changes)
        summary = messages.summarize_landing(self._workspace, step.merge, step.changes, results.values())
        return MergeResult(entry.task, files, summary)

    async def _write_steps(self, steps: dict[Entry, MergeStep], results: dict[Entry, MergeResult]) -> None:
        merge_records = []
        for entry, step in steps.items():
            self._live_queue.update_entry(step.merge.live_entry, "applying", checks=(), wait_reason="")
            merge_records.append(self._build_record(step, results[entry].files, results[entry].summary))

        def notify_authors() -> None:
            for entry, step in steps.items():
                step.merge.request.on_merged(results[entry])

        await self._journal.apply_merges(merge_records, notify_authors, self._trees.list_objects_in_use)


def _get_failure_outcome(
    error: Exception, tree: CandidateTree, step: MergeStep, step_count: int
) -> MergeOutcome | Exception:
    """Return the outcome of `step`, one of `step_count` in a write that failed. Only its cause gets `error`."""
    if isinstance(error, ConcurrentModificationError):
        paths = [path for path in error.paths if step_count == 1 or any(each.path == path for each in step.changes)]
        if paths:
            return Outdated(tree.workspace.tree, paths)
    if step_count == 1:
        return error
    step.merge.is_isolated = step.merge.has_failed_write or not isinstance(error, ConcurrentModificationError)
    step.merge.has_failed_write = True
    return Outdated()
