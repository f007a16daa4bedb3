"""Drops the attempts that fail or overrun, promotes a lone survivor, and has one chosen among several.

Like the team's coordinator, it works from stored state, so it continues after a kill and follows other processes.
"""

import asyncio
import time
from dataclasses import dataclass

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.attempts.comparison import AttemptComparer, format_comparison
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.review.attempt_promotion import AttemptPromoter
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import Task, format_task_ids
from harness_tui.core.team.wait_reasons import TeammateStatusReader
from harness_tui.core.text import one_line
from harness_tui.core.worktrees.events import WorktreeEvent

MAX_FAILED_CHECKS = 3
_MAX_REASON_CHARS = 500


@dataclass(frozen=True)
class _ChoiceJob:
    candidates: tuple[Task, ...]
    future: asyncio.Task[None]


class AttemptSupervisor:
    def __init__(
        self,
        session: Session,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        statuses: TeammateStatusReader,
        mailbox: Mailbox,
        task_service: TaskService,
        comparer: AttemptComparer,
        promoter: AttemptPromoter,
    ) -> None:
        self._session = session
        self._change_notifier = change_notifier
        self._task_board = task_board
        self._roster = roster
        self._statuses = statuses
        self._mailbox = mailbox
        self._task_service = task_service
        self.comparer = comparer
        self._promoter = promoter
        self._deadlines: dict[str, float] = {}  # by task, from the time at which this process first saw an attempt pass
        self._choice_jobs: dict[str, _ChoiceJob] = {}
        self._comparing_task_ids: set[str] = set()  # their comparison is being built
        session.subscribe(WorktreeEvent, lambda event: change_notifier.notify_changed())  # for failed checks

    def reconcile_attempts(self) -> bool:
        """Advance every best-of-N task of the session. Return True if one will advance further without the lead."""
        tasks = self._task_board.list_tasks_with_attempts(self._session.id)
        candidates_by_task = {task.id: self._reconcile_task(task) for task in tasks}
        for task_id, job in list(self._choice_jobs.items()):
            if candidates_by_task.get(task_id) != job.candidates:
                self._choice_jobs.pop(task_id).future.cancel()
                self._comparing_task_ids.discard(task_id)
                self._mailbox.withdraw_unread(self._session.lead, _format_heading(task_id))
        for task in tasks:
            if (candidates := candidates_by_task[task.id]) and task.id not in self._choice_jobs:
                self._comparing_task_ids.add(task.id)
                future = self._session.run_in_background(self._request_choice(task))
                self._choice_jobs[task.id] = _ChoiceJob(candidates, future)
        self._stop_finished_teammates()
        return bool(self._comparing_task_ids)

    def drop_attempt(self, attempt: Task, reason: str) -> None:
        """Close `attempt` as failed. Its worktree stays."""
        reason = one_line(self._session.config.redact(reason), _MAX_REASON_CHARS).rstrip(".")
        self._task_board.close_attempt(attempt, "failed", f"dropped out: {reason}")
        self._session.lead.add_notice(f"{attempt.id} ({attempt.attempt_model}) dropped out: {reason}.", "warning")

    async def wait_for_comparisons(self) -> bool:
        """Wait until a pending comparison has been sent to the lead of a headless run. Return False if none is."""
        futures = [job.future for job in self._choice_jobs.values() if not job.future.done()]
        if futures and not self._session.requests.interactive:
            await asyncio.wait(futures)
            return True
        return False

    def list_undecided_tasks(self) -> list[str]:
        return [
            f"{task_id} has not landed: nobody chose among {format_task_ids(tuple(e.number for e in job.candidates))}. "
            "Compare them with `harness-tui tasks diff ID`, and land one with `harness-tui tasks approve ID`."
            for task_id, job in self._choice_jobs.items()
        ]

    def _reconcile_task(self, task: Task) -> tuple[Task, ...]:
        """Return the attempts among which somebody has to choose now, if any."""
        attempts = [each for each in self._task_board.list_attempts(task) if each.is_open]
        passed = tuple(each for each in attempts if each.is_in_review)
        is_overdue = self._is_overdue(task, passed)
        running_count = 0
        for attempt in (each for each in attempts if not each.is_in_review):
            if reason := self._find_drop_reason(attempt, bool(passed), is_overdue):
                self.drop_attempt(attempt, reason)
            else:
                running_count += 1
        if running_count:
            return ()
        if not passed:
            self._report_failure(task)
        elif len(passed) == 1:
            self._promoter.promote_attempt(passed[0].id, "it is the only attempt left")
        elif is_overdue or task.id in self._choice_jobs or not any(map(self._is_owner_busy, passed)):
            return passed  # each has written its report, which the comparison shows
        return ()

    def _is_overdue(self, task: Task, passed: tuple[Task, ...]) -> bool:
        """Once an attempt has passed, the others get as long again as it took, and at least the grace period."""
        if not passed:
            self._deadlines.pop(task.id, None)
            return False
        if task.id not in self._deadlines:
            grace_seconds = self._session.settings.team.attempt_grace_minutes * 60
            duration_seconds = min(map(self.comparer.get_duration_seconds, passed))
            self._deadlines[task.id] = time.monotonic() + max(grace_seconds, duration_seconds)
        remaining_seconds = self._deadlines[task.id] - time.monotonic()
        if remaining_seconds > 0:
            self._change_notifier.notify_after(remaining_seconds)
        return remaining_seconds <= 0

    def _find_drop_reason(self, attempt: Task, has_passed_rival: bool, is_overdue: bool) -> str:
        member, agent = self._roster.find(attempt.owner), self._session.agents.get(attempt.owner)
        if not (member and agent):
            return f"it was {self._task_board.get_last_change(attempt.number)}"
        if has_passed_rival and member.state in ("halted", "failed"):
            return member.reason
        if self._task_board.count_history_entries(attempt, "check_failed") >= MAX_FAILED_CHECKS:
            return f"its check failed {MAX_FAILED_CHECKS} times"
        is_idle = member.state == "active" and not (agent.busy or agent.inbox.has_turn_trigger)
        if is_idle and self._statuses.find_failed_completion(agent):
            return "it stopped after complete_task failed"
        return "it ran out of time after another had passed" if is_overdue else ""

    def _is_owner_busy(self, attempt: Task) -> bool:
        agent = self._session.agents.get(attempt.owner)
        return bool(agent and agent.busy)

    def _report_failure(self, task: Task) -> None:
        lines = [
            f"- {each.id} ({each.attempt_model}) {self._task_board.get_last_change(each.number)}"
            for each in self._task_board.list_attempts(task)
        ]
        self._task_board.set_pending(task, task.session, "put on hold: no attempt is left", on_hold=True)
        instruction = "get_task with diff shows an attempt's work. Give the task to a teammate, or cancel it."
        heading = f"No attempt at {task.id} is left, so nothing landed, and the task is on hold."
        self._mailbox.send_to_lead("\n".join([heading, *lines, instruction]), wake=True)

    async def _request_choice(self, task: Task) -> None:
        """Ask the user to choose. Without one, or if the front end cannot ask, the lead chooses."""
        session, heading = self._session, _format_heading(task.id)
        try:
            request = await self.comparer.build_request(task)
            comparison = format_comparison(request.attempts)
        except (HarnessError, OSError) as error:
            request, comparison = None, f"They could not be compared. {session.format_error(error)}"
        self._comparing_task_ids.discard(task.id)
        self._change_notifier.notify_changed()
        instruction = "review_task with an attempt's id and approve true chooses it; get_task with diff shows its work."
        if request and session.requests.interactive:
            text = f"{heading} The user is choosing one; do so only if asked to.\n{comparison}\n{instruction}"
            self._mailbox.send_message(session.lead, text, wake=False, display_text=heading)
            if attempt_id := await session.requests.ask(session.lead, request, str, blocking=False):
                try:
                    self._promoter.promote_attempt(attempt_id, "the user chose it")
                except HarnessError as error:  # another process has decided meanwhile
                    session.emit_alert(str(error), "error")
                return
        self._mailbox.send_to_lead(f"{heading} Choose one.\n{comparison}\n{instruction}", wake=True)

    def _stop_finished_teammates(self) -> None:
        """Shut down the teammates of closed attempts. The winner's stays, for review feedback and rework."""
        for member in self._roster.list_current_members():
            attempt = self._task_board.find(member.attempt) if member.attempt else None
            if attempt and attempt.attempt_outcome not in ("", "won"):
                self._task_service.reset_task_state(member.name)
                self._roster.stop_member(member.name)


def _format_heading(task_id: str) -> str:
    return f"Several attempts at {task_id} have passed."
