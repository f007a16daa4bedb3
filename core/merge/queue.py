"""The entry point of the merge queue: it lands tasks and undoes them. docs/merge-queue.md describes the policy."""

from __future__ import annotations

import asyncio
import importlib
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.merge.branch_guard import BranchGuard
from harness_tui.core.merge.events import CheckOutputChanged, MergePhase, RunningCheck
from harness_tui.core.merge.live_queue import LiveEntry, LiveQueue
from harness_tui.core.merge.pending_merge import CheckChangedError, MergeRequest, MergeResult
from harness_tui.core.merge.project_check import ProjectCheckMonitor
from harness_tui.core.merge.review.terms import CheckedWork, ReviewRequiredError, ReviewTerms
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import AuthorizedCheck, CheckResult, CheckRunner
    from harness_tui.core.merge.journal import MergeJournal
    from harness_tui.core.merge.pipeline.pipeline import MergePipeline
    from harness_tui.core.merge.review.gate import ReviewGate

__all__ = ["MergeQueue", "MergeResult"]


class MergeQueue:
    """The pipeline, the journal and the check runner are imported on first use, since most sessions land nothing."""

    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        checkpoints: CheckpointRecorder,
        worktrees: WorktreeManager,
        branch_guard: BranchGuard,
        project_check: ProjectCheckMonitor,
        create_check_runner: Callable[[], CheckRunner],
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._checkpoints = checkpoints
        self._branch_guard = branch_guard
        self._project_check = project_check
        self._create_check_runner = create_check_runner
        self._worktrees = worktrees
        self._worktree_store = worktrees.records
        self._pipeline: MergePipeline | None = None
        self.live_queue = LiveQueue(session)

    async def merge_task(
        self,
        agent: Agent,
        task: str,
        check: str = "",
        *,
        call: Call | None = None,
        unsandboxed: bool = False,
        read_check: Callable[[], tuple[str, bool]] | None = None,
        review: ReviewTerms | None = None,
        on_phase: Callable[[MergePhase], object] | None = None,
        on_merged: Callable[[MergeResult], object] | None = None,
    ) -> MergeResult:
        """Run the command `check` and `merge.check` on the work of `task`, and write that work into the workspace.

        `read_check` returns the current values of `check` and `unsandboxed`, for a task that can be edited meanwhile.
        `on_phase` receives progress. `on_merged` runs in the transaction that records the merge. Raises `HarnessError`,
        with instructions for `agent`, if nothing was merged: `ReviewRequiredError` if `review` or a changed test
        calls for an approval first.
        """

        def create_request() -> MergeRequest:
            command, is_unsandboxed = definition = read_check() if read_check else (check, unsandboxed)
            merge_settings = self._session.settings.merge

            def is_check_current() -> bool:
                if self._project_check.is_question_open or self._session.settings.merge != merge_settings:
                    return False
                return not read_check or read_check() == definition

            return MergeRequest(
                agent,
                task,
                command.replace("\r\n", "\n").strip(),
                call,
                is_unsandboxed,
                on_merged or _ignore_argument,
                review or ReviewTerms(),
                is_check_current,
            )

        if merge_result := await self.find_merge_result(task):
            return self._report_result(create_request(), merge_result)

        async def process_entry(entry: LiveEntry) -> MergeResult:
            while True:
                if self._project_check.is_question_open:
                    self.live_queue.update_entry(entry, "queued", batch=None, checks=(), wait_reason="question")
                await self._project_check.wait_until_current()
                with suppress(CheckChangedError):
                    return await self._process_request(create_request(), entry)

        return await self.live_queue.run_entry(task, on_phase or _ignore_argument, process_entry)

    async def find_merge_result(self, task: str) -> MergeResult | None:
        """Return the result of `task`, or None if it is not merged. An interrupted merge is recovered first."""
        await self._recover_interrupted_merges(task)
        found = self._worktree_store.find_completed_merge(task)
        return found and MergeResult(task, found[1].files, found[1].summary)

    def list_undoable_merges(self) -> list[MergeResult]:
        """Return one result for each task that can be undone, with the files of all its landings, newest first."""
        results: dict[str, MergeResult] = {}
        for _, each in self._worktree_store.list_merges("landed", MAX_UNDOABLE_MERGES):
            newer = results.get(each.task) or MergeResult(each.task, (), each.summary)
            results[each.task] = replace(newer, files=tuple(dict.fromkeys((*each.files, *newer.files))))
        return list(results.values())

    async def undo_merge(self, task: str) -> tuple[str, ...]:
        """Revert all landings of `task` in the workspace, keep all later changes, and return the written paths.

        Raises `HarnessError` if `task` is not merged, is too old, or conflicts with later changes.
        """
        from harness_tui.core.merge.undo_plan import plan_undo

        workspace = await self._worktrees.get_workspace()
        journal = self._create_journal(workspace)
        async with self._lock:
            await journal.recover()
            undo_trees = await plan_undo(workspace, self._worktree_store, task)
            paths = await journal.undo_merges(task, undo_trees, await workspace.get_current_branch())
        return tuple(map(workspace.format_path, paths))

    async def recover_on_startup(self) -> None:
        """Recover interrupted merges. The wait has a timeout, since another process may hold the lock."""
        if self._worktree_store.list_unfinished_merges():
            await asyncio.wait([self._session.run_in_background(self._recover_interrupted_merges())], timeout=5)
        if self._session.requests.interactive:
            self.live_queue.start_watching()

    @cached_property
    def check_runner(self) -> CheckRunner:
        return self._create_check_runner()

    @cached_property
    def _lock(self) -> InterprocessLock:
        return InterprocessLock(self._session.paths.project / "locks/landing.lock")

    async def _load_check_runner(self) -> CheckRunner:
        if "check_runner" not in vars(self):  # the import would block the event loop
            await asyncio.to_thread(importlib.import_module, "harness_tui.core.merge.checks.runner")
        return self.check_runner

    def _create_journal(self, workspace: Workspace) -> MergeJournal:
        from harness_tui.core.merge.journal import MergeJournal

        return MergeJournal(self._session, workspace, self._checkpoints, self._worktrees, self.live_queue.records)

    def _get_pipeline(self, workspace: Workspace) -> MergePipeline:
        from harness_tui.core.merge.pipeline.pipeline import MergePipeline
        from harness_tui.core.merge.write_access import MergeWriteAuthorizer

        self._pipeline = self._pipeline or MergePipeline(
            self._session,
            workspace,
            self._worktrees,
            self._lock,
            self._create_journal(workspace),
            self.live_queue,
            MergeWriteAuthorizer(self._permissions, workspace.git),
            lambda: self.check_runner,
        )
        return self._pipeline

    async def _process_request(self, request: MergeRequest, entry: LiveEntry) -> MergeResult:
        if (checkout := await self._worktrees.find_checkout(request.task)) is None:
            checked = await self._check_in_place(request, entry)
            if not request.is_check_current():
                raise CheckChangedError
            return self._report_result(request, checked)
        if result := await self._merge_worktree(request, entry, checkout):
            return result
        result = await self.find_merge_result(request.task)
        assert result
        return self._report_result(request, result)

    async def _merge_worktree(
        self, request: MergeRequest, entry: LiveEntry, checkout: TaskCheckout
    ) -> MergeResult | None:
        from harness_tui.core.merge.attempt import MergeAttempt
        from harness_tui.core.merge.regeneration import Regenerator

        workspace = await self._worktrees.get_workspace()

        async def authorize_landed_check(command: str) -> AuthorizedCheck:
            return await (await self._load_check_runner()).authorize(
                request.agent, command, request.task, call=request.call
            )

        attempt = MergeAttempt(
            request,
            entry,
            checkout,
            workspace,
            self._worktrees,
            self._branch_guard,
            self.live_queue,
            self._get_pipeline(workspace),
            Regenerator(workspace, self._load_check_runner, self._session.settings.merge.regenerate),
            self._create_review_gate(request, entry, workspace),
            authorize_landed_check,
            partial(self._run_on_tree, request, entry, "baseline"),
        )
        return await attempt.run(lambda: self._authorize_checks(request))

    def _create_review_gate(self, request: MergeRequest, entry: LiveEntry, workspace: Workspace) -> ReviewGate:
        from harness_tui.core.merge.review.gate import ReviewGate

        run_check = partial(self._run_on_tree, request, entry, "earlier_tests")
        return ReviewGate(self._session.config, workspace, request.review, run_check)

    async def _run_on_tree(
        self,
        request: MergeRequest,
        entry: LiveEntry,
        purpose: Literal["baseline", "earlier_tests"],
        check: AuthorizedCheck,
        tree: str,
        base_tree: str,
    ) -> CheckResult:
        from harness_tui.core.merge.checks.runner import CheckCandidate

        workspace = await self._worktrees.get_workspace()
        head = (await workspace.store.read_user_refs()).head
        base = await workspace.git.create_commit(base_tree, [head], "The workspace")
        run = partial(self.check_runner.run_on_tree, check, CheckCandidate(tree, base, (request.task,)))
        return await self._run_unscheduled(request, entry, check, run, purpose)

    async def _authorize_checks(self, request: MergeRequest) -> list[AuthorizedCheck]:
        """Return the task's own check and `merge.check`, which may prompt. Raises `DeniedError` for a refused one."""
        shared_command, checks = self._session.settings.merge.check.strip(), []
        reviewed_commands = work.check_commands if (work := request.review.approved_work) else ()
        for command in filter(None, dict.fromkeys((request.check, *reviewed_commands, shared_command))):
            runner = await self._load_check_runner()
            check = await runner.authorize(
                request.agent,
                command,
                request.task,
                unsandboxed=request.unsandboxed and command == request.check,
                approved=command in (shared_command, *reviewed_commands),
                call=request.call,
            )
            checks.append(check)
        return checks

    async def _check_in_place(self, request: MergeRequest, entry: LiveEntry) -> MergeResult:
        """Check a task that has no worktree, whose work is already in the workspace."""
        from harness_tui.core.merge import messages

        if checks := await self._authorize_checks(request):
            for step in self._session.callbacks.before_change:
                await step(request.agent)
        for check in checks:
            result = await self._run_unscheduled(
                request, entry, check, partial(self.check_runner.run_in_place, check), "batch"
            )
            if not result.has_passed:
                text = messages.describe_failure(check, result)
                self._worktrees.emit_event(request.task, "check_failed", text, result.output)
                raise messages.build_check_error(check, result)
            text = messages.describe_pass(check, result)
            self._worktrees.emit_event(request.task, "check_passed", text, result.output)
        if work := await self._find_unapproved_edits(request, entry, checks):
            raise ReviewRequiredError(request.task, replace(work, is_in_place=True))
        return MergeResult(request.task, (), messages.summarize_checks(checks))

    async def _find_unapproved_edits(
        self, request: MergeRequest, entry: LiveEntry, checks: Sequence[AuthorizedCheck]
    ) -> CheckedWork | None:
        """Return the work of a task without a worktree if it needs a review. Without a baseline it has no patch."""
        if (baseline := request.review.baseline) is None:
            return CheckedWork("", "", tuple(each.command for each in checks)) if request.review.is_required else None
        workspace = await self._worktrees.get_workspace()
        gate = self._create_review_gate(request, entry, workspace)
        base_tree = await gate.compute_base_tree(
            baseline, self._worktree_store.list_merges("landed", MAX_UNDOABLE_MERGES)
        )
        return await gate.find_unapproved_work(base_tree, await workspace.snapshots.take_snapshot(), base_tree, checks)

    async def _run_unscheduled(
        self,
        request: MergeRequest,
        entry: LiveEntry,
        check: AuthorizedCheck,
        run: Callable[[Callable[[str], object]], Awaitable[CheckResult]],
        purpose: Literal["batch", "baseline", "earlier_tests"],
    ) -> CheckResult:
        """Call `run`, which runs `check` outside the pipeline, with a listener that publishes its output."""
        command, output = self._session.config.redact(check.command), self.check_runner.create_output_buffer()
        entry.output_readers[command] = output.get_text
        running_check = RunningCheck(command, purpose, time.time())
        self.live_queue.update_entry(entry, "checking", checks=(running_check,), wait_reason="")

        def on_output(text: str) -> None:
            output.append(text)
            self._session.emit(CheckOutputChanged((request.task,)))
            if request.call:
                request.call.stream_output(text)

        return await run(on_output)

    def _report_result(self, request: MergeRequest, merge_result: MergeResult) -> MergeResult:
        with self._session.store.transaction():
            request.on_merged(merge_result)
        return merge_result

    async def _recover_interrupted_merges(self, task: str = "") -> None:
        if any(
            not task or merge_record.task == task for _, merge_record in self._worktree_store.list_unfinished_merges()
        ):
            journal = self._create_journal(await self._worktrees.get_workspace())
            async with self._lock:
                await journal.recover()


def _ignore_argument(_: object) -> None:
    pass
