"""Executes the runs that the scheduler starts, and reports their outcomes to it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness_tui.core.agent.session import Session
from harness_tui.core.host.checks import CheckResult
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.merge.events import CheckOutputChanged, RunningCheck
from harness_tui.core.merge.pending_merge import CheckFailed, Rewritten, SoloPass
from harness_tui.core.merge.pipeline.candidate_trees import CandidateTree, CandidateTrees
from harness_tui.core.merge.pipeline.waiting_merges import WaitingMerges
from harness_tui.core.merge.queue_store import QueueStore
from harness_tui.core.merge.scheduling.model import Entry, Rejection, Run, RunOutcome
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import CheckRunner


@dataclass
class _Execution:
    task: asyncio.Task[None]
    command: str = ""  # set once it has started
    started_at: float = 0  # in seconds since the epoch


class CheckRuns:
    def __init__(
        self,
        session: Session,
        workspace: Workspace,
        lock: InterprocessLock,
        records: QueueStore,
        merges: WaitingMerges,
        trees: CandidateTrees,
        get_runner: Callable[[], CheckRunner],
    ) -> None:
        self._session = session
        self._git = workspace.git
        self._lock = lock
        self._records = records
        self._merges = merges
        self._scheduler = merges.scheduler
        self._trees = trees
        self._get_runner = get_runner
        self._executions: dict[Run, _Execution] = {}
        self.uses_workers = bool(session.settings.cluster.address)  # false while checks need this machine's files

    def start_run(self, run: Run) -> None:
        task = self._session.run_in_background(self._execute_run(run, time.monotonic()))
        self._executions[run] = _Execution(task)
        task.add_done_callback(lambda _: self._executions.pop(run))

    def cancel_run(self, run: Run) -> None:
        if execution := self._executions.get(run):
            execution.task.cancel()

    def list_tasks(self, entry: Entry) -> list[asyncio.Task[None]]:
        """Return the asyncio tasks of the runs whose tree contains `entry`."""
        return [each.task for run, each in self._executions.items() if entry in run.candidate.entries]

    def describe_runs(self) -> dict[Entry, list[RunningCheck]]:
        """Return the started runs on which each entry waits."""
        scheduler, checks_by_entry = self._scheduler, dict[Entry, list[RunningCheck]]()
        for run in scheduler.runs:
            if (execution := self._executions.get(run)) and execution.command:
                check = RunningCheck(
                    self._session.config.redact(execution.command),
                    run.purpose,
                    execution.started_at,
                    scheduler.durations.get_usual_seconds(run.check),
                    len(run.candidate.entries),
                    scheduler.is_overdue(run),
                )
                for entry in self._list_waiting_entries(run):
                    checks_by_entry.setdefault(entry, []).append(check)
        return checks_by_entry

    def build_rejection_outcome(self, rejection: Rejection) -> CheckFailed | Exception:
        entry, key, tree = rejection.entry, rejection.check, self._trees.find_tree(rejection.candidate)
        assert tree
        if isinstance(result := tree.failures[key], Exception):
            return result
        check = self._merges.get_merge(entry).checks[key]
        if rejection.cause == "flaky":
            self._records.add_flaky_failure(tree.tree, check.command, result.process_result)
        return CheckFailed(check, rejection.cause, result, tree.tree, tree.workspace.tree)

    def _list_waiting_entries(self, run: Run) -> list[Entry]:
        candidates = [run.candidate]
        if run.purpose == "baseline":
            candidates = [each for each in self._scheduler.candidates if each.baseline is run.candidate]
        return [entry for each in candidates for entry in each.list_owners(run.check) if entry in self._merges]

    async def _execute_run(self, run: Run, requested_at: float) -> None:
        tree = self._trees.find_tree(run.candidate)
        outcome: RunOutcome = "aborted"
        try:
            if tree is None:
                async with self._lock:
                    tree = await self._trees.build_tree(run.candidate, requested_at)
            if tree and (entries := self._list_waiting_entries(run)):
                result = self._find_earlier_result(run, tree) or await self._run_check(run, tree, entries)
                outcome = await self._record_result(run, tree, result)
            elif run.purpose != "baseline":
                self._scheduler.discard_candidate(run.candidate)
        except Exception as error:  # probes find the entry that causes it, whose author then gets the error
            if tree:
                tree.failures[run.check] = error
            else:
                for entry in run.candidate.entries:
                    self._merges.finish_entry(entry, error)
        self._scheduler.record_run_end(run, outcome)
        self._merges.changed.set()

    def _find_earlier_result(self, run: Run, tree: CandidateTree) -> CheckResult | None:
        """Return the result of an earlier submission that stands for the first run on `tree`."""
        if len(tree.steps) != 1 or run.purpose in ("rerun", "baseline"):
            return None
        (step,) = tree.steps.values()
        check = step.merge.checks.get(run.check)
        if check and (failure := self._records.find_flaky_failure(tree.tree, check.command)):
            return CheckResult(failure, tree.tree)
        earlier = step.merge.solo_passes.get(run.check)
        if earlier and (earlier.revision, earlier.changes) == (tree.workspace.revision, step.changes):
            return earlier.result
        return None

    async def _run_check(self, run: Run, tree: CandidateTree, entries: Sequence[Entry]) -> CheckResult:
        from harness_tui.core.merge.checks.runner import CheckCandidate

        runner, merges = self._get_runner(), [self._merges.get_merge(entry) for entry in entries]
        check, output = merges[0].checks[run.check], runner.create_output_buffer()
        if not tree.base_commit:
            submission = merges[0].submission
            tree.base_commit = (
                submission.base
                if submission.base_tree == tree.workspace.tree
                else await self._git.create_commit(tree.workspace.tree, [submission.base], "The workspace")
            )

        def on_started() -> None:
            if not (execution := self._executions[run]).command:
                execution.command = check.command
                execution.started_at = time.time()
                for merge in merges:
                    merge.live_entry.output_readers[self._session.config.redact(check.command)] = output.get_text
                self._scheduler.record_run_start(run)
                self._merges.changed.set()

        def on_output(text: str) -> None:
            output.append(text)
            waiting = [self._merges.get_merge(entry) for entry in self._list_waiting_entries(run)]
            self._session.emit(CheckOutputChanged(tuple(merge.task for merge in waiting)))
            for merge in waiting:
                if merge.request.call and run.purpose in ("batch", "probe"):
                    merge.request.call.stream_output(text)

        tasks = tuple(entry.task for entry in tree.steps) if run.purpose != "baseline" else ()
        result = await runner.run_on_tree(
            check, CheckCandidate(tree.tree, tree.base_commit, tasks), on_output, on_started
        )
        self.uses_workers = bool(self._session.settings.cluster.address) and not result.local_only_inputs
        if result.has_passed and run.started_at is not None:
            self._records.add_duration(check.command, time.monotonic() - run.started_at)
        return result

    async def _record_result(self, run: Run, tree: CandidateTree, result: CheckResult) -> RunOutcome:
        if not result.has_passed:
            tree.failures[run.check] = result
            return "aborted" if result.process_result.timed_out else "failed"
        is_reused = any(
            each.result is result for step in tree.steps.values() for each in step.merge.solo_passes.values()
        )
        tree.passes[run.check] = result
        if not is_reused and run.check not in tree.failures:
            await self._return_rewritten_entries(run, tree, result)
            if len(tree.steps) == 1 and (entry := next(iter(tree.steps))).needs_approval and entry in self._merges:
                step = tree.steps[entry]
                step.merge.solo_passes[run.check] = SoloPass(tree.workspace.revision, step.changes, result)
        return "passed"

    async def _return_rewritten_entries(self, run: Run, tree: CandidateTree, result: CheckResult) -> None:
        """Return the entries whose files their check has rewritten, so that the rewritten files are checked."""
        edits = await diff_trees(self._git, tree.tree, result.tree)
        for entry in run.candidate.list_owners(run.check) if edits else ():
            step = tree.steps[entry]
            paths = {change.path for change in step.changes}
            if step.merge.accepts_edits and (own_edits := [edit for edit in edits if edit.path in paths]):
                self._merges.finish_entry(entry, Rewritten(own_edits))
