"""The state transitions of a review. They need only the database, so any process can make them."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.merge.review.terms import CheckedWork
from harness_tui.core.merge.shared_queue import SharedQueue
from harness_tui.core.settings.modes import Mode
from harness_tui.core.store.database import Store
from harness_tui.core.team.review.policy import format_reviewer
from harness_tui.core.team.review.review_store import ReviewRecord, ReviewStore
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import USER, Task, format_task_id, format_task_ids, validate_text_length
from harness_tui.core.text import format_list, one_line
from harness_tui.core.worktrees.store import WorktreeStore

_MAX_QUOTED_CHARS = 1000
_NO_FEEDBACK_TEXT = "Changes were requested, with no details. Ask the lead what should change."


class ApprovalOutcome(Struct, frozen=True):
    text: str
    is_landed: bool = False


class ReviewLedger:
    def __init__(self, store: Store, task_board: TaskStore, queue: SharedQueue) -> None:
        self._store = store
        self._task_board = task_board
        self._queue = queue
        self.records = ReviewStore(store)

    def get_review(self, raw_task_id: str, revision: int | None = None) -> tuple[Task, ReviewRecord, CheckedWork]:
        """Raises `HarnessError` if the task is not in review, or if its patch is no longer that of `revision`."""
        task = self._task_board.get(raw_task_id)
        record = self.records.get_record(task)
        if task.attempt_count:
            passed_ids = [each.id for each in self._task_board.list_attempts(task) if each.is_in_review]
            passed_text = format_list(passed_ids) or "none"
            raise HarnessError(f"Name an attempt at {task.id}. Passed so far: {passed_text}.", "invalid_argument")
        if not (task.is_in_review and record.work):
            raise HarnessError(f"{task.id} is not in review: it is {task.status.replace('_', ' ')}.", "invalid_state")
        if revision not in (None, record.revision):
            raise HarnessError(f"The patch of {task.id} has changed meanwhile; review the new one.", "file_changed")
        return task, record, record.work

    def find_landable_review(self, raw_task_id: str) -> tuple[Task, ReviewRecord] | None:
        task = self._task_board.get(raw_task_id)
        record = self.records.get_record(task)
        is_landable = task.is_in_review and record.is_approved and not (record.stall_reason or task.open_blockers)
        return (task, record) if is_landable else None

    def describe_approval_outcome(self, raw_task_id: str) -> ApprovalOutcome:
        """Return what has become of a task since its approval."""
        task = self._task_board.get(raw_task_id)
        record = self.records.get_record(task)
        if task.status == "completed":
            merge = WorktreeStore(self._store).find_completed_merge(task.id)
            unblocked_ids = list(map(format_task_id, self._task_board.list_unblocked_by(task)))
            unblocked = f" Unblocked: {format_list(unblocked_ids)}." if unblocked_ids else ""
            return ApprovalOutcome(
                f"{task.id} completed: {merge[1].summary if merge else 'approved'}.{unblocked}", True
            )
        if not task.is_in_review:
            feedback = self._task_board.list_open_feedback(task)[-1:] if task.is_open else []
            return ApprovalOutcome("\n".join([f"{task.id} did not land, and has left review.", *feedback]))
        if record.stall_reason:
            return ApprovalOutcome(f"{task.id} stays in review. {record.stall_reason}")
        if record.reviewers:
            reviewer = format_reviewer(record.reviewers[0])
            return ApprovalOutcome(f"{task.id} did not land: its patch has changed, so {reviewer} reviews it again.")
        condition = f"after {format_task_ids(task.open_blockers)}" if task.open_blockers else "once its checks pass"
        return ApprovalOutcome(f"{task.id} is approved, and lands {condition}.")

    def is_landing(self, task: Task) -> bool:
        """Return whether a live process has `task` in the merge queue."""
        entries = self._queue.records.list_entries()
        return any(entry.task == task.id and self._queue.is_owner_alive(entry.owner) for entry in entries)

    def open_review(self, task: Task, work: CheckedWork, reviewers: Sequence[str], mode: Mode) -> Task:
        """Put `task` in review. Its owner keeps it, but is free to claim another."""
        with self._store.transaction(durable=True):
            old = self.records.get_record(task)
            record = ReviewRecord(work, old.work, tuple(reviewers), (), old.revision + 1, "", mode, old.baseline)
            if work.test_failure:
                headline, _, output = work.test_failure.partition("\n")
                self._task_board.add_history_entry(task.number, headline, "protected_tests_failed", output)
            text = f"sent for review to {format_reviewer(reviewers[0])}" if reviewers else "queued to land"
            return self._save_review(task, record, "handed in for comparison" if task.is_attempt else text)

    def validate_reviewer(self, task: Task, record: ReviewRecord, reviewer: str) -> None:
        """Raise `DeniedError` unless `reviewer` may decide on `task` now. The user always may."""
        if reviewer == USER:
            return
        if reviewer == task.owner == LEAD:
            raise DeniedError(f"{task.id} is your own task, so you cannot review it.")
        if not (record.reviewers or record.approvers):
            raise HarnessError(f"{task.id} needs no review, and lands by itself.", "invalid_state")
        expected = record.reviewers[0] if record.reviewers else record.approvers[-1]
        if reviewer != expected:
            raise DeniedError(f"{task.id} is for {format_reviewer(expected)} to review, so you cannot decide on it.")

    def approve_task(self, raw_task_id: str, reviewer: str, comments: str = "", remaining_tree: str = "") -> Task:
        """Record an approval: of `remaining_tree` if changes were dropped. The user's needs no other."""
        with self._store.transaction(durable=True):
            task, record, work = self.get_review(raw_task_id)
            self.validate_reviewer(task, record, reviewer)
            record = replace(
                record,
                work=replace(work, tree=remaining_tree or work.tree),
                reviewers=() if reviewer == USER else record.reviewers[1:],
                approvers=(*record.approvers, reviewer),
                stall_reason="",
            )
            text = f"approved by {format_reviewer(reviewer)}"
            if comments := validate_text_length(comments, "feedback").strip():
                self._task_board.add_history_entry(task.number, f"Comments from {reviewer}", "review", comments)
                if reviewer != LEAD:
                    self.records.add_report(task, f"{task.id} was {text}, who added:\n{comments}", reviewer == USER)
            return self._save_review(task, record, text)

    def reject_task(self, raw_task_id: str, reviewer: str, feedback: str, remaining_tree: str = "") -> Task:
        """Return the task to its author with `feedback`. Raises `HarnessError` if it is already landing."""
        with self._store.transaction(durable=True):
            task, record, work = self.get_review(raw_task_id)
            self.validate_reviewer(task, record, reviewer)
            if self.is_landing(task):
                raise HarnessError(f"{task.id} is approved and in the merge queue; reopen it once it lands.", "busy")
            work = replace(work, tree=remaining_tree or work.tree)
            self.records.save_record(task, replace(record, work=work, reviewers=(reviewer,), stall_reason=""))
            reason = f"{format_reviewer(reviewer)} requested changes"
            return self.return_task(task, reviewer, reason, feedback.strip() or _NO_FEEDBACK_TEXT)

    def return_task(self, task: Task, sender: str, reason: str, feedback: str) -> Task:
        """Reserve `task` for its author, who receives it with `feedback` once it has no other task."""
        with self._store.transaction():
            text = f"returned to {task.owner}, since {reason}"
            task = self._task_board.set_pending(task, task.session, text, owner=task.owner)
            self._task_board.add_feedback(task, sender, feedback)
            if task.owner == LEAD:
                self.records.add_report(task, f"{task.id} is back with you, since {reason}:\n{feedback}", True)
            else:
                self.records.add_report(task, f"{task.id} was {text}: {one_line(feedback, _MAX_QUOTED_CHARS)}", False)
            return task

    def set_stall_reason(self, raw_task_id: str, revision: int, reason: str) -> None:
        """Record why the review does not advance, or with an empty `reason`, that it is tried again."""
        with self._store.transaction():
            task = self._task_board.get(raw_task_id)
            record = self.records.get_record(task)
            if task.is_in_review and record.revision == revision:
                history_text = f"left in review: {reason.rstrip('.')}" if reason else "sent for review again"
                self._save_review(task, replace(record, stall_reason=reason), history_text)

    def _save_review(self, task: Task, record: ReviewRecord, history_text: str) -> Task:
        self.records.save_record(task, record)
        if not self.is_landing(task):
            self._queue.records.hold_for_review(task.id)
            self._store.call_after_commit(self._queue.notify_changed)
        return self._task_board.mark_in_review(task, history_text)
