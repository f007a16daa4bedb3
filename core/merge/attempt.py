"""Takes one task from its worktree through the pipeline, and does whatever only its author or the user can.

Everything that may prompt or take long for a single task happens here, where it holds no other task.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge import messages
from harness_tui.core.merge.branch_guard import BranchGuard
from harness_tui.core.merge.events import WaitReason
from harness_tui.core.merge.live_queue import LiveEntry, LiveQueue
from harness_tui.core.merge.pending_merge import (
    CheckFailed,
    Conflicted,
    MergeOutcome,
    MergeRequest,
    MergeResult,
    NeedsApproval,
    Outdated,
    PendingMerge,
    Rewritten,
)
from harness_tui.core.merge.pipeline.pipeline import MergePipeline
from harness_tui.core.merge.regeneration import RegenerationError, Regenerator
from harness_tui.core.merge.review.gate import ReviewGate, TreeCheckRunner
from harness_tui.core.merge.review.terms import ReviewRequiredError
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.submission import Submission, WorkSubmitter
from harness_tui.core.worktrees.three_way_merge import merge_trees
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import AuthorizedCheck
    from harness_tui.core.merge.scheduling.model import CheckKey

MAX_WRITE_ATTEMPTS = 5


class MergeAttempt:
    def __init__(
        self,
        request: MergeRequest,
        entry: LiveEntry,
        checkout: TaskCheckout,
        workspace: Workspace,
        worktrees: WorktreeManager,
        branch_guard: BranchGuard,
        live_queue: LiveQueue,
        pipeline: MergePipeline,
        regenerator: Regenerator,
        review_gate: ReviewGate,
        authorize_landed_check: Callable[[str], Awaitable[AuthorizedCheck]],
        run_baseline: TreeCheckRunner,
    ) -> None:
        self._authorize_landed_check = authorize_landed_check
        self._run_baseline = run_baseline
        self._request = request
        self._entry = entry
        self._checkout = checkout
        self._workspace = workspace
        self._worktrees = worktrees
        self._branch_guard = branch_guard
        self._live_queue = live_queue
        self._pipeline = pipeline
        self._regenerator = regenerator
        self._review_gate = review_gate
        self._is_review_pending = False  # for the latest submission
        self._submitter = WorkSubmitter(workspace, checkout)
        self._merge: PendingMerge | None = None
        self._regenerated: dict[str, Submission] = {}  # by the tree of the work as its author left it
        self._write_attempt_count = 0

    async def run(self, authorize_checks: Callable[[], Awaitable[Sequence[AuthorizedCheck]]]) -> MergeResult | None:
        """Return the result of the landing, or None if another process has landed the task.

        Raises `HarnessError`, with instructions for the author, if the task cannot land, and
        `ReviewRequiredError` if somebody has to approve it first.
        """
        await self._restore_confirmations()
        try:
            while True:
                await self._confirm_branch()
                if self._worktrees.records.find_completed_merge(self._request.task):
                    return None
                with self._pipeline.expect_arrival():
                    async with self._checkout.lock:
                        work = await self._submitter.submit_work()
                    merge = await self._prepare_merge(work, authorize_checks)
                    needs_approval = await self._needs_approval(merge)
                outcome = await self._pipeline.process_merge(merge, needs_approval)
                if isinstance(outcome, MergeResult):
                    return outcome
                self._set_wait_reason("preparing")
                await self._handle_outcome(merge, work, outcome)
        finally:
            if not self._entry.is_resolving:
                self._pipeline.release_paths(self._request.task)

    async def _restore_confirmations(self) -> None:
        """The author confirmed these before the review, perhaps in another process, and is not here to do it again."""
        if work := self._request.review.approved_work:
            changes = await diff_trees(self._workspace.git, work.base_tree, work.tree)
            self._checkout.confirmed_reverts.update(change.path for change in changes)
            self._checkout.reported_secret_paths.update(work.secret_paths)

    def _set_wait_reason(self, wait_reason: WaitReason, **details: object) -> None:
        self._live_queue.update_entry(
            self._entry, "queued", batch=None, checks=(), is_ready=False, wait_reason=wait_reason, **details
        )

    async def _confirm_branch(self) -> None:
        if await self._workspace.get_current_branch() != self._checkout.record.origin:
            self._set_wait_reason("question")
            await self._branch_guard.confirm_target_branch(self._request.agent, self._workspace, self._checkout)
            if self._merge:
                self._merge.solo_passes.clear()
        self._set_wait_reason("preparing")

    async def _prepare_merge(
        self, work: Submission, authorize_checks: Callable[[], Awaitable[Sequence[AuthorizedCheck]]]
    ) -> PendingMerge:
        submission, origin = self._regenerated.get(work.tree, work), self._checkout.record.origin
        if self._merge is None:
            checks: dict[CheckKey, AuthorizedCheck] = {check.key: check for check in await authorize_checks()}
            self._merge = PendingMerge(self._request, self._entry, checks, submission, origin)
            self._merge.is_isolated = self._request.review.has_rivals
            if approved := self._request.review.approved_work:
                self._merge.waived_commands.update(approved.waived_commands)
        self._merge.submission = submission
        self._merge.origin = origin
        await self._add_landed_checks(self._merge)
        return self._merge

    async def _add_landed_checks(self, merge: PendingMerge) -> None:
        await self._pipeline.landed_checks.add_affected_checks(merge, merge.submission.changes)
        authorized_commands = {check.command for check in merge.checks.values()}
        for command, task in [each for each in merge.landed_checks.items() if each[0] not in authorized_commands]:
            try:
                check = await self._authorize_landed_check(command)
                merge.checks[check.key] = check
            except DeniedError:
                merge.waive_landed_check(command)
                merge.notes.append(f"; warning: the check of {task} was not permitted, and may now fail")

    async def _needs_approval(self, merge: PendingMerge) -> bool:
        """Return whether somebody has to agree after the checks. Raises `DeniedError` if the write is forbidden."""
        authorizer, changes = self._pipeline.write_authorizer, merge.submission.changes
        verdict = await authorizer.get_verdict(self._request, changes)
        if verdict == "deny":
            await authorizer.authorize_write(self._request, changes)
        gate, trees = self._review_gate, (merge.submission.base_tree, merge.submission.tree)
        self._is_review_pending = await gate.may_need_review(*trees, merge.list_own_checks())
        if await gate.is_approved(*trees):
            merge.accepts_edits = False  # a check's rewrite would change the approved patch
        return self._is_review_pending or (verdict == "ask" and merge.approved_changes is None)

    async def _handle_outcome(self, merge: PendingMerge, work: Submission, outcome: MergeOutcome) -> None:
        """Do what `outcome` requires before the next submission. Raises `HarnessError` if the author has to act."""
        match outcome:
            case Conflicted():
                await self._resolve_conflict(merge, work, outcome)
            case CheckFailed() if outcome.check.command in merge.landed_checks:
                await self._handle_broken_check(merge, work, outcome)
            case CheckFailed():
                await self._report_failure(merge, work, outcome)
            case Rewritten(edits):
                merge.has_workspace_rules = True
                if await self._update_worktree(merge, work, edits) or merge.is_isolated:
                    merge.accepts_edits &= not edits
                else:  # the edited files also hold other tasks' changes
                    merge.is_isolated = True
            case NeedsApproval() if self._is_review_pending:
                await self._pass_review_gate(merge, work)
            case NeedsApproval():
                await self._request_approval(merge)
            case Outdated(workspace_tree, paths) if paths:
                self._write_attempt_count += 1
                is_in_no_snapshot = workspace_tree == (await self._pipeline.read_workspace()).tree
                if is_in_no_snapshot or self._write_attempt_count == MAX_WRITE_ATTEMPTS:
                    raise HarnessError(
                        f"Nothing landed: in the workspace, {format_list(map(self._workspace.format_path, paths))} "
                        "keeps changing, or is a file that git ignores or we may not read, and it is never "
                        "overwritten. Leave it out of your work, or tell the lead.",
                        "file_changed",
                    )

    async def _pass_review_gate(self, merge: PendingMerge, work: Submission) -> None:
        """Raise `ReviewRequiredError` if the checked work needs a reviewer. A conflict is resolved before that."""
        submission, state = merge.submission, await self._pipeline.read_workspace()
        result = await merge_trees(self._workspace.git, submission.base_tree, submission.tree, state.tree)
        if result.conflicted_paths:
            await self._resolve_conflict(merge, work, Conflicted(state.tree, result.conflicted_paths))
            return
        checks = merge.list_own_checks()
        if unapproved := await self._review_gate.find_unapproved_work(
            submission.base_tree, submission.tree, state.tree, checks
        ):
            if submission is not work:
                await self._write_regenerated_work(work, submission)
            secret_paths = tuple(self._checkout.reported_secret_paths)
            raise ReviewRequiredError(self._request.task, replace(unapproved, secret_paths=secret_paths))

    async def _write_regenerated_work(self, work: Submission, submission: Submission) -> None:
        """Give the worktree the regenerated files, since what lands after a review is taken from there."""
        checkout = self._checkout
        async with checkout.lock:
            if (await checkout.commit(f"Work of {checkout.task}"))[1] == work.tree:
                await checkout.merge_snapshot(submission.base_tree)
                merged_tree = await checkout.get_commit_tree(checkout.record.head)
                await checkout.apply_edits(await diff_trees(self._workspace.git, merged_tree, submission.tree))
                await checkout.commit("Regenerate the conflicted files")

    async def _request_approval(self, merge: PendingMerge) -> None:
        """Ask for approval of the work as it would be written now. After a conflict, nothing is asked."""
        git, submission, state = self._workspace.git, merge.submission, await self._pipeline.read_workspace()
        result = await merge_trees(git, submission.base_tree, submission.tree, state.tree)
        if result.conflicted_paths or state.branch != merge.origin:
            merge.approved_changes = ()  # the next submission finds the obstacle, and asks after that
            return
        changes = await diff_trees(git, state.tree, result.tree)
        self._set_wait_reason("question")
        await self._pipeline.write_authorizer.authorize_write(self._request, changes)
        merge.approved_changes = changes

    async def _resolve_conflict(self, merge: PendingMerge, work: Submission, conflict: Conflicted) -> None:
        """Regenerate the conflicted files, or else mark the conflict in the worktree and raise `HarnessError`."""
        details = self._entry.details
        paths = tuple(dict.fromkeys([*details.conflicted_paths, *conflict.paths]))
        self._set_wait_reason("regenerating", conflicted_paths=paths, conflict_count=details.conflict_count + 1)
        try:
            submission = await self._regenerator.regenerate(self._request, work, conflict.workspace_tree)
            hint = self._regenerator.describe_generators(conflict.paths)
        except RegenerationError as error:
            submission, hint = None, str(error)
        if submission:
            self._regenerated = {work.tree: submission}
            merge.notes.append(self._regenerator.describe_regeneration(conflict.paths))
            return
        self._regenerated = {}
        self._set_wait_reason("preparing")
        async with self._checkout.lock:
            marked = await self._submitter.merge_into_worktree(
                conflict.workspace_tree, self._request.agent.get_output_path
            )
        if marked:
            self._entry.is_resolving = True
            text = f"Conflict with the workspace in {format_list(marked.paths)}."
            self._worktrees.emit_event(self._request.task, "conflict", text)
            raise HarnessError(f"{marked.message}\n{hint}".rstrip(), "merge_conflict")

    async def _handle_broken_check(self, merge: PendingMerge, work: Submission, failure: CheckFailed) -> None:
        """Waive a landed task's check if the workspace fails it too. Otherwise tell the author, and then a reviewer."""
        selector, command = self._pipeline.landed_checks, failure.check.command
        landed_task = merge.landed_checks[command]
        if not (await self._run_baseline(failure.check, failure.workspace_tree, failure.workspace_tree)).has_passed:
            selector.retire_check(command)
            merge.notes.append(f"; the check of {landed_task} fails without this task too, and no longer applies")
        else:
            headline = messages.describe_broken_check(failure.check, failure.result, landed_task)
            if not self._review_gate.has_broken_checks and selector.record_failure(merge.task, command, work.changes):
                self._worktrees.emit_event(merge.task, "check_failed", headline, failure.result.output)
                await self._update_worktree(merge, work, ())
                raise messages.build_broken_check_error(headline, failure.result)
            self._review_gate.add_broken_check(command, f"{headline}\n{failure.result.output}".rstrip())
        merge.waive_landed_check(command)

    async def _report_failure(self, merge: PendingMerge, work: Submission, failure: CheckFailed) -> NoReturn:
        paths = {change.path for change in merge.submission.changes}
        edits = await diff_trees(self._workspace.git, failure.checked_tree, failure.result.tree)
        await self._update_worktree(merge, work, [edit for edit in edits if edit.path in paths])
        artifact_paths = self._checkout.record.artifact_stamps
        excluded_paths = [path for path in failure.result.excluded_paths if path not in artifact_paths]
        raise messages.build_check_error(
            failure.check, failure.result, failure.cause, list(map(self._workspace.format_path, excluded_paths))
        )

    async def _update_worktree(self, merge: PendingMerge, work: Submission, edits: Sequence[TreeChange]) -> bool:
        """Merge the workspace into the worktree unless it conflicts, and return whether `edits` could be applied."""
        state = await self._pipeline.read_workspace()
        result = await merge_trees(self._workspace.git, work.base_tree, work.tree, state.tree)
        async with self._checkout.lock:
            await self._worktrees.restore_deleted(self._checkout)
            if not result.conflicted_paths and state.branch == merge.origin:
                await self._submitter.merge_into_worktree(state.tree, self._request.agent.get_output_path)
            return not edits or await self._checkout.apply_edits(edits)
