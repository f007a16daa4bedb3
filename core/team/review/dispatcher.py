"""Runs one job for each task in review: it asks the next reviewer, or lands the task once all have approved.

The jobs are derived from stored state, so they resume after a kill, and follow decisions made by other processes.
"""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from harness_tui.core.agent import session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.review.landing import ApprovedTaskLander
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.policy import format_reviewer
from harness_tui.core.team.review.review_store import ReviewRecord
from harness_tui.core.team.review.reviewers import ReviewerRequests
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import Task, format_task_id

_PEER_POLL_SECONDS = 1.0  # while another process lands a task; it may die without a signal


@dataclass(frozen=True)
class _Job:
    record: ReviewRecord  # the state that it serves
    future: asyncio.Task[None]


class ReviewDispatcher:
    def __init__(
        self,
        session: Session,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        mailbox: Mailbox,
        ledger: ReviewLedger,
        requests: ReviewerRequests,
        lander: ApprovedTaskLander,
    ) -> None:
        self._session = session
        self._change_notifier = change_notifier
        self._task_board = task_board
        self._roster = roster
        self._mailbox = mailbox
        self._ledger = ledger
        self._requests = requests
        self._lander = lander
        self._jobs: dict[str, _Job] = {}
        self._working_futures: set[asyncio.Task[None]] = set()  # those that end without the user
        self._adopted_task_ids: set[str] = set()  # approved here, while their own conversation is closed
        change_notifier.listeners.append(self._reconcile_reviews)
        task_board.start_watching()

    def retry_stalled_reviews(self) -> None:
        for task, record in self._list_reviews():
            if record.stall_reason:
                self._ledger.set_stall_reason(task.id, record.revision, "")

    def dispatch_decision(self, task: Task) -> None:
        """Act at once on a decision that was just made on `task`, which may be another conversation's."""
        if task.session != self._session.id and not session_store.is_session_open(self._session.paths, task.session):
            self._adopted_task_ids.add(task.id)
        self._change_notifier.notify_changed()
        self._change_notifier.flush()

    async def wait_for_landing(self, task: Task) -> None:
        if (job := self._jobs.get(task.id)) and job.record.is_approved and not job.record.stall_reason:
            await asyncio.wait([job.future])

    def has_active_work(self) -> bool:
        """Return whether a review will advance without the user, or the lead has yet to be told of one."""
        return bool(self._ledger.records.list_reports(self._session.id)) or any(
            not (record.needs_user or (record.is_approved and task.open_blockers))
            for task, record in self._list_reviews()
        )

    async def wait_for_jobs(self) -> bool:
        """Wait until a job that does not need the user ends. Return False if there is none."""
        self._change_notifier.notify_changed()
        self._change_notifier.flush()
        if futures := set(self._working_futures):
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        return bool(futures)

    def list_undecided_reviews(self) -> list[str]:
        return [
            f"{task.id} is still in review. {record.stall_reason or _describe_wait(record)}"
            for task, record in self._list_reviews()
            if record.stall_reason or not (record.needs_user or (record.is_approved and task.open_blockers))
        ]

    def list_waiting_reviews(self) -> list[str]:
        return [
            f"{task.id} waits for your review: run `harness-tui tasks diff {task.id}`, then `tasks approve` or "
            f"`tasks reject`. {record.work.test_failure.partition(chr(10))[0] if record.work else ''}".rstrip()
            for task, record in self._list_reviews()
            if record.needs_user and not record.stall_reason
        ]

    async def close(self) -> None:
        """Stop the jobs before the executor does, since a killed check would count as a failed one."""
        futures = {*self._working_futures, *(job.future for job in self._jobs.values())}
        for future in futures:
            future.cancel()
        await asyncio.gather(*futures, return_exceptions=True)

    async def add_review_tool(self, agent: Agent) -> None:
        if agent.role.kind == "lead" and agent.small_context and self._jobs:
            self._requests.add_review_tool(agent)

    def _list_reviews(self) -> list[tuple[Task, ReviewRecord]]:
        tasks = self._task_board.list_tasks_in_review()
        reviews = [(task, self._ledger.records.get_record(task)) for task in tasks if not task.is_attempt]
        return [
            (task, record)
            for task, record in reviews
            if task.session == self._session.id or (task.id in self._adopted_task_ids and record.is_approved)
        ]

    def _reconcile_reviews(self) -> None:
        if not self._session.running:
            return
        self._deliver_reports()
        reviews = {task.id: (task, record) for task, record in self._list_reviews()}
        for task_id, job in list(self._jobs.items()):
            if task_id not in reviews or reviews[task_id][1] != job.record:
                del self._jobs[task_id]
                is_landed = job.record.is_approved and self._task_board.get(task_id).status == "completed"
                if job.record.needs_user or not (is_landed or self._requests.has_agent_decided(task_id)):
                    job.future.cancel()
        for task, record in reviews.values():
            if task.id not in self._jobs and (coroutine := self._create_job(task, record)):
                future = self._session.run_in_background(coroutine)
                self._jobs[task.id] = _Job(record, future)
                if not record.needs_user:
                    self._working_futures.add(future)
                    future.add_done_callback(self._working_futures.discard)

    def _create_job(self, task: Task, record: ReviewRecord) -> Coroutine[Any, Any, None] | None:
        if record.needs_user:
            return self._requests.ask_user(task) if self._session.requests.interactive else None
        if record.reviewers:
            return self._run_model_review(task, record)
        if self._ledger.is_landing(task):
            self._change_notifier.notify_after(_PEER_POLL_SECONDS)
            return None
        return None if task.open_blockers else self._lander.land_task(task.id)

    async def _run_model_review(self, task: Task, record: ReviewRecord) -> None:
        reviewer = record.reviewers[0]
        reason = f"It was left undecided by {format_reviewer(reviewer)}."
        try:
            await (self._requests.ask_lead(task) if reviewer == LEAD else self._requests.ask_agent(task, reviewer))
        except (HarnessError, OSError) as error:
            reason += f" {self._session.format_error(error)}"
        if self._session.running and self._ledger.records.get_record(task) == record:
            self._ledger.set_stall_reason(task.id, record.revision, reason)

    def _deliver_reports(self) -> None:
        session = self._session
        if not self._ledger.records.list_reports(session.id):
            return
        with session.store.transaction():
            for report in self._ledger.records.list_reports(session.id):
                task = self._task_board.get(format_task_id(report.task_number))
                text, should_wake = report.text, report.wakes_lead
                if task.status == "pending" and task.owner not in ("", LEAD):
                    if task.owner in session.agents:
                        self._roster.reactivate_teammate(task.owner)
                    else:
                        self._task_board.set_pending(task, session.id, f"no longer kept for {task.owner}, which left")
                        text, should_wake = f"{text}\n{task.owner} has shut down, so the task needs another.", True
                if self._roster.list_current_members():
                    self._mailbox.set_idle_report_pending(True)
                self._mailbox.send_to_lead(text, should_wake)
            self._ledger.records.delete_reports(session.id)
        self._change_notifier.notify_changed()


def _describe_wait(record: ReviewRecord) -> str:
    return f"It waits for {format_reviewer(record.reviewers[0])}." if record.reviewers else "It is approved."
