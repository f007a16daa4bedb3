"""Lands an approved task without its author, and records the outcome on the board."""

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.errors import ErrorCode, HarnessError
from harness_tui.core.merge.queue import MergeQueue, MergeResult
from harness_tui.core.merge.review.terms import ReviewRequiredError
from harness_tui.core.team.events import TaskPhaseChanged
from harness_tui.core.team.formatting import describe_merged_files
from harness_tui.core.team.mailbox import BOARD_SENDER
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.policy import format_reviewer, list_reviewers
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.worktrees.store import WorktreeStore

_AUTHOR_ERROR_CODES: tuple[ErrorCode, ...] = ("check_failed", "conflict_markers", "interrupted", "merge_conflict")
"""The errors that the author has to act on. After any other, the task stays approved and can be tried again."""


class ApprovedTaskLander:
    def __init__(self, session: Session, merge_queue: MergeQueue, task_board: TaskStore, ledger: ReviewLedger) -> None:
        self._session = session
        self._merge_queue = merge_queue
        self._task_board = task_board
        self._ledger = ledger

    async def land_task(self, raw_task_id: str) -> None:
        """Check and land the approved patch. If that fails, the task's state and history say why."""
        session = self._session
        task, record, work = self._ledger.get_review(raw_task_id)

        def record_completion(result: MergeResult) -> None:
            if (current := self._task_board.get(task.id)).status != "completed":
                self._task_board.complete(current, task.owner)
                files = describe_merged_files(result.files, session.paths.workspace)
                text = f"{task.owner} completed {task.id}: {result.summary}.{files}"
                self._ledger.records.add_report(task, text, wakes_lead=task.owner == LEAD)
                if task.session == session.id:
                    session.lead.add_notice(f"{task.id} by {task.owner}: {result.summary}", "success")

        if work.is_in_place:
            with session.store.transaction():
                record_completion(MergeResult(task.id, (), "approved, and already in the workspace"))
            return
        try:
            if not (
                WorktreeStore(session.store).find_worktree(task.id)
                or await self._merge_queue.find_merge_result(task.id)
            ):
                raise HarnessError("Its worktree was removed; `harness-tui rescue` lists the saved work.", "not_found")
            await self._merge_queue.merge_task(
                session.lead,
                task.id,
                read_check=lambda: ((current := self._task_board.get(task.id)).check, current.unsandboxed),
                review=record.build_terms(is_required=bool(record.approvers)),
                on_phase=lambda phase: session.emit(TaskPhaseChanged(task.id, phase)),
                on_merged=record_completion,
            )
        except Exception as error:
            with session.store.transaction():
                self._record_failure(task.id, record.revision, error)
        finally:
            session.emit(TaskPhaseChanged(task.id, ""))

    def _record_failure(self, task_id: str, revision: int, error: Exception) -> None:
        task = self._task_board.get(task_id)
        record = self._ledger.records.get_record(task)
        if not (task.is_in_review and record.revision == revision):
            return
        if isinstance(error, ReviewRequiredError):
            added_reviewers = [*record.approvers, *[LEAD] * bool(error.work.test_failure)]
            reviewers = list_reviewers(self._session.config, task, added_reviewers)
            self._task_board.add_history_entry(task.number, "The patch has changed since it was approved.", "review")
            self._ledger.open_review(task, error.work, reviewers, record.mode)
            return
        text = self._session.config.redactor.redact(self._session.format_error(error))
        if isinstance(error, HarnessError) and error.code in _AUTHOR_ERROR_CODES:
            approval = f"approved by {format_reviewer(record.approvers[-1])}" if record.approvers else "chosen"
            feedback = f"It was {approval}, but did not land. {text}"
            self._ledger.return_task(task, BOARD_SENDER, "it did not land after its approval", feedback)
        else:
            self._ledger.set_stall_reason(task.id, revision, f"It is approved, but did not land. {text}")
