"""Plan approval. A teammate that requires a plan is read-only until it is approved. An approval covers one task."""

import asyncio

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import HarnessError
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import PlanDecision, PlanReviewRequest
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.request_store import TeamRequest, TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import USER, validate_required_text, validate_text_length

PLAN_REQUIRED_RESTRICTION = (
    "Your plan gate is closed: you can only read (no tests) until a plan that you send with submit_plan is approved."
)


class PlanReviewService:
    def __init__(
        self,
        session: Session,
        jobs: JobManager,
        change_notifier: TeamChangeNotifier,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        mailbox: Mailbox,
    ) -> None:
        self._session = session
        self._jobs = jobs
        self._roster = roster
        self._mailbox = mailbox
        self._request_store = request_store
        self._user_review_tasks: dict[str, asyncio.Task[None]] = {}
        change_notifier.listeners.append(self._escalate_open_plans)

    def require_plan_approval(self, name: str) -> None:
        """Make teammate `name` read-only until a new plan is approved, and withdraw its open plan."""
        member = self._roster.get(name)
        if member.is_plan_approved or not member.requires_plan:  # its running jobs have write access
            self._session.store.call_after_commit(
                lambda: self._jobs.stop_agent_jobs(name, " when the plan gate closed")
            )
        self._roster.update(name, requires_plan=True, is_plan_approved=False)
        self._request_store.close("plan", name, "withdrawn")

    def submit_plan(self, call: Call, plan: str) -> ToolOutcome:
        """Send a teammate's `plan` to the lead for review. It replaces any open or approved plan."""
        member = self._roster.get(call.agent.name)
        with self._session.store.transaction():
            self.require_plan_approval(member.name)
            self._roster.update(member.name, reminder_count=0)
            request = self._request_store.open("plan", member.name, member.task, validate_required_text(plan, "plan"))
            task_suffix = f" for {member.task}" if member.task else ""
            text = f"{request.id}: my plan{task_suffix}. Answer with review_plan.\n\n{request.text}"
            self._mailbox.send_message(
                self._session.lead, text, True, member.name, display_text=f"My plan{task_suffix}:\n\n{request.text}"
            )
            output = call.finish(f"{request.id}: your plan is with the lead.")
        call.agent.awaits_message = True
        return output

    def record_decision(self, request_id: str, reviewer: str, decision: PlanDecision) -> TeamRequest:
        """Store the `decision` of `reviewer` (the lead or the user) and notify the teammate.

        Raises `HarnessError` if `request_id` is not an open plan request.
        """
        with self._session.store.transaction():
            request = self._request_store.get(request_id)
            if request.kind != "plan":
                raise HarnessError(
                    f"{request.id} is a shutdown request, which only {request.teammate} can answer.", "denied"
                )
            if request.status != "open":
                raise HarnessError(f"{request.id} is already {request.status}.", "invalid_state")
            self._request_store.close("plan", request.teammate, "approved" if decision.approve else "rejected")
            self._roster.update(request.teammate, is_plan_approved=decision.approve)
            outcome = f"{request.id} was {'approved' if decision.approve else 'rejected'} by the {reviewer}."
            feedback = (
                f"\nFeedback: {validate_text_length(decision.feedback, 'feedback')}"
                if decision.feedback.strip()
                else ""
            )
            instruction = "Go ahead." if decision.approve else "Revise the plan, and send it with submit_plan."
            self._mailbox.send_message(
                self._session.agents[request.teammate], f"{outcome} {instruction}{feedback}", wake=True
            )
            if reviewer != LEAD:
                self._mailbox.send_to_lead(f"{outcome} It needs no review.{feedback}", wake=False)
        return request

    def list_open_reviews(self) -> list[PlanReviewRequest]:
        return [
            PlanReviewRequest(request.id, request.teammate, request.task, request.text)
            for request in self._request_store.get_open_requests("plan").values()
        ]

    def _escalate_open_plans(self) -> None:
        """Ask the user to review each plan that is still open when the lead becomes idle."""
        session = self._session
        reviews = {review.id: review for review in self.list_open_reviews()}
        for request_id in self._user_review_tasks.keys() - reviews.keys():
            self._user_review_tasks.pop(request_id).cancel()
        if session.running and session.requests.interactive and not session.lead.busy:
            for request_id in sorted(reviews.keys() - self._user_review_tasks.keys()):
                self._user_review_tasks[request_id] = session.run_in_background(
                    self._request_user_review(reviews[request_id])
                )

    async def _request_user_review(self, review: PlanReviewRequest) -> None:
        agent = self._session.agents[review.teammate]
        decision = await self._session.requests.ask(agent, review, PlanDecision, blocking=False)
        if decision and self._request_store.get(review.id).status == "open":
            self.record_decision(review.id, USER, decision)
