"""Makes the work of the chosen attempt the work of its task. It needs only the database, so any process can do it."""

from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.config import Config
from harness_tui.core.store.database import Store
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.policy import list_reviewers
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import Task
from harness_tui.core.worktrees.store import WorktreeStore


class AttemptPromoter:
    def __init__(self, config: Config, store: Store, task_board: TaskStore, ledger: ReviewLedger) -> None:
        self._config = config
        self._store = store
        self._task_board = task_board
        self._ledger = ledger

    def promote_attempt(self, raw_attempt_id: str, reason: str) -> Task:
        """Give the attempt's worktree, checked work and teammate to its task, close all attempts, and return the task.

        The task is then in review, or approved if it needs none. `reason` completes "task_1b won: ".
        Raises `HarnessError` if the attempt has not passed its checks, or if it is closed.
        """
        with self._store.transaction(durable=True):
            attempt = self._task_board.get(raw_attempt_id)
            if not (attempt.is_attempt and attempt.is_in_review):
                state = "has not passed its checks yet" if attempt.is_open else "is closed"
                raise HarnessError(f"{attempt.id} cannot be chosen: it {state}.", "invalid_state")
            _, record, work = self._ledger.get_review(attempt.id)
            history_text = f"{attempt.id} ({attempt.attempt_model}) won: {reason}"
            task = self._task_board.close_attempts_with_winner(attempt, history_text)
            WorktreeStore(self._store).transfer_worktree(attempt.id, task.id)
            others = "The other attempts keep their worktrees." * (len(self._task_board.list_attempts(task)) > 1)
            self._ledger.records.add_report(task, f"{history_text}. It goes on as {task.id}. {others}".rstrip(), False)
            reviewers = list_reviewers(self._config, task, [LEAD] * bool(work.test_failure))
            return self._ledger.open_review(task, work, reviewers, record.mode)
