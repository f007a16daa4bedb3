"""The review operations of the tools and the API."""

from collections.abc import Sequence

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.merge.review.terms import CheckedWork
from harness_tui.core.merge.review_feedback import ReviewDecision
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.review.attempt_promotion import AttemptPromoter
from harness_tui.core.team.review.dispatcher import ReviewDispatcher
from harness_tui.core.team.review.landing import ApprovedTaskLander
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.patches import ReviewPatches
from harness_tui.core.team.review.policy import format_reviewer
from harness_tui.core.team.review.reviewers import ReviewerRequests
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import Task, parse_id_number
from harness_tui.core.worktrees.manager import WorktreeManager


class ReviewService:
    """Built when a session first has a task in review, since most never do."""

    def __init__(
        self,
        session: Session,
        custom_agents: CustomAgents,
        worktrees: WorktreeManager,
        merge_queue: MergeQueue,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        mailbox: Mailbox,
    ) -> None:
        self._session = session
        self.ledger = ledger = ReviewLedger(session.store, task_board, merge_queue.live_queue)
        self.patches = ReviewPatches(session, worktrees)
        self.promoter = AttemptPromoter(session.config, session.store, task_board, ledger)
        self.requests = ReviewerRequests(
            session, custom_agents, worktrees, task_board, mailbox, ledger, self.patches, self.promoter
        )
        self.lander = ApprovedTaskLander(session, merge_queue, task_board, ledger)
        self.dispatcher = ReviewDispatcher(
            session, change_notifier, task_board, roster, mailbox, ledger, self.requests, self.lander
        )
        if session.requests.interactive:
            change_notifier.listeners.append(merge_queue.live_queue.refresh)

    def open_review(self, task: Task, work: CheckedWork, reviewers: Sequence[str]) -> Task:
        return self.ledger.open_review(task, work, reviewers, self._session.mode)

    async def submit_user_decision(self, raw_task_id: str, revision: int, decision: ReviewDecision) -> None:
        """Record `decision` on the patch `revision`. An approved task then lands in the background."""
        self.dispatcher.dispatch_decision(await self.requests.record_user_decision(raw_task_id, revision, decision))

    async def review_task(self, call: Call, raw_task_id: str, is_approved: bool, feedback: str) -> ToolOutcome:
        """Record the calling agent's decision. The lead's call returns once an approved task has left the queue."""
        task = self.requests.record_agent_decision(call.agent, raw_task_id, is_approved, feedback)
        self.dispatcher.dispatch_decision(task)
        if not is_approved:
            return ToolOutcome(f"{task.id} goes back to {task.owner} with your feedback.", summary="changes requested")
        if task.number != parse_id_number(raw_task_id) and (
            reviewers := self.ledger.records.get_record(task).reviewers
        ):
            text = f"That attempt won. As {task.id}, it now goes to {format_reviewer(reviewers[0])} for review."
            return ToolOutcome(text, summary="chosen")
        if call.agent.role.kind != "lead":
            return ToolOutcome(f"{task.id} is approved.", summary="approved")
        call.agent.set_activity("running", f"landing {task.id}")
        await self.dispatcher.wait_for_landing(task)
        outcome = self.ledger.describe_approval_outcome(task.id)
        return ToolOutcome(outcome.text, summary="approved" if outcome.is_landed else "approved, not landed")
