"""The check result, patch, duration and cost of each attempt at a task, for whoever chooses one."""

from collections.abc import Sequence

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.usage import get_task_cost
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.patches import parse_patch
from harness_tui.core.merge.review_requests import AttemptChoiceRequest, AttemptSummary
from harness_tui.core.models.messages import AssistantMessage
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.patches import ReviewPatches
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import Task
from harness_tui.core.text import one_line, pluralize
from harness_tui.core.worktrees.manager import WorktreeManager

_MAX_SUMMARY_CHARS = 300


class AttemptComparer:
    def __init__(
        self,
        session: Session,
        worktrees: WorktreeManager,
        task_board: TaskStore,
        ledger: ReviewLedger,
        patches: ReviewPatches,
    ) -> None:
        self._session = session
        self._worktrees = worktrees
        self._task_board = task_board
        self._ledger = ledger
        self._patches = patches

    async def build_request(self, task: Task) -> AttemptChoiceRequest:
        """Return the comparison of the attempts at `task` that have passed, followed by those that dropped out."""
        attempts = self._task_board.list_attempts(task)
        summaries = [await self._summarize_passed(each) for each in attempts if each.is_in_review]
        if not summaries:
            raise HarnessError(f"No attempt at {task.id} has passed its checks yet.", "invalid_state")
        summaries += [await self._summarize_failed(each) for each in attempts if each.attempt_outcome == "failed"]
        return AttemptChoiceRequest(task.id, task.subject, tuple(summaries))

    async def _summarize_passed(self, attempt: Task) -> AttemptSummary:
        _, record, work = self._ledger.get_review(attempt.id)
        request = await self._patches.build_request(attempt, record, work)
        summary = f"{request.notice.partition(chr(10))[0]} {self._get_report(attempt)}".strip()
        return AttemptSummary(
            attempt.id,
            _format_model(attempt),
            request.patch,
            request.check_status,
            self.get_duration_seconds(attempt),
            request.cost,
            summary,
        )

    async def _summarize_failed(self, attempt: Task) -> AttemptSummary:
        return AttemptSummary(
            attempt.id,
            _format_model(attempt),
            await self._worktrees.get_diff(attempt.id),
            "failed",
            self.get_duration_seconds(attempt),
            get_task_cost(self._session.store, attempt.id),
            f"It {self._task_board.get_last_change(attempt.number)}.",
        )

    def get_duration_seconds(self, attempt: Task) -> float:
        """Return the time from the first claim of `attempt` to its latest change of state."""
        changes = [entry for entry in self._task_board.list_history(attempt) if not entry.kind]
        started = next((entry for entry in changes if entry.text.startswith("claimed by ")), changes[-1])
        return changes[-1].timestamp - started.timestamp

    def _get_report(self, attempt: Task) -> str:
        agent = self._session.agents.get(attempt.owner)
        messages = reversed(agent.conversation.messages if agent else ())
        report = next((each.text for each in messages if isinstance(each, AssistantMessage) and each.text), "")
        return self._session.config.redact(report)


def format_comparison(attempts: Sequence[AttemptSummary]) -> str:
    """Return one line for each of `attempts`, for a model."""
    return "\n".join(map(_format_summary, attempts))


def _format_summary(attempt: AttemptSummary) -> str:
    files = parse_patch(attempt.patch)
    added_count, removed_count = sum(each.added_count for each in files), sum(each.removed_count for each in files)
    facts = [
        "no check" if attempt.check_status == "none" else f"check {attempt.check_status}",
        f"{pluralize(len(files), 'file')} +{added_count} -{removed_count}",
        f"{attempt.duration_seconds:.0f} s",
        "cost unknown" if attempt.cost is None else f"${attempt.cost:.2f}",
    ]
    summary = one_line(attempt.summary, _MAX_SUMMARY_CHARS)
    return f"- {attempt.id} ({attempt.model}): {', '.join(facts)}. {summary}".rstrip()


def _format_model(attempt: Task) -> str:
    return attempt.attempt_model.partition(":")[2]
