"""Presents a task in review to the user, the lead or a reviewer agent, and records what they decide."""

import asyncio
import os
from dataclasses import dataclass

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.subagents import SubagentAssignment
from harness_tui.core.agent.system_prompt import update_tool_specs
from harness_tui.core.agent.truncation import truncate_to_file
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.merge.review.checked_patches import drop_changes
from harness_tui.core.merge.review_feedback import ReviewDecision, format_feedback
from harness_tui.core.merge.review_requests import ReviewRequest
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.review.attempt_promotion import AttemptPromoter
from harness_tui.core.team.review.ledger import ReviewLedger
from harness_tui.core.team.review.patches import ReviewPatches
from harness_tui.core.team.tasks import USER, Task, validate_required_text, validate_text_length
from harness_tui.core.worktrees.manager import WorktreeManager

_REVIEW_TOOL = "review_task"
_MAX_LEAD_BRIEF_CHARS = 12_000
_MAX_AGENT_BRIEF_CHARS = 100_000
_REVIEWER_RESTRICTION = "You are a reviewer, so you can only read. Put what should change in review_task's feedback."


@dataclass
class _AgentReview:
    task_id: str
    reviewer: str
    revision: int
    has_decided: bool = False


class ReviewerRequests:
    def __init__(
        self,
        session: Session,
        custom_agents: CustomAgents,
        worktrees: WorktreeManager,
        task_board: LiveTaskBoard,
        mailbox: Mailbox,
        ledger: ReviewLedger,
        patches: ReviewPatches,
        promoter: AttemptPromoter,
    ) -> None:
        self._promoter = promoter
        self._session = session
        self._custom_agents = custom_agents
        self._worktrees = worktrees
        self._task_board = task_board
        self._mailbox = mailbox
        self._ledger = ledger
        self._patches = patches
        self._agent_reviews: dict[SubagentAssignment, _AgentReview] = {}

    async def build_request(self, raw_task_id: str) -> ReviewRequest:
        """Raises `HarnessError` if the task is not in review."""
        return await self._patches.build_request(*self._ledger.get_review(raw_task_id))

    async def ask_user(self, task: Task) -> None:
        """Queue the review for the user. The answer is a decision, or the text of a request for changes."""
        session, request = self._session, await self.build_request(task.id)
        author = session.agents.get(task.owner, session.lead)
        answer = await session.requests.ask(author, request, object, blocking=False)
        decision = ReviewDecision(False, answer) if isinstance(answer, str) else answer
        if isinstance(decision, ReviewDecision):
            await self.record_user_decision(task.id, request.revision, decision)

    async def ask_lead(self, task: Task) -> None:
        """Mail the review to the lead, and return when its turn has ended."""
        lead, heading = self._session.lead, _format_heading(task)
        brief = await self._build_brief(task, min(_MAX_LEAD_BRIEF_CHARS, lead.model.window // 2))
        with self._session.store.transaction():
            self._mailbox.withdraw_unread(lead, heading)
            self._mailbox.send_message(lead, f"{heading}\n\n{brief}", wake=True, display_text=heading)
        try:
            await lead.wait_until_idle()
        except asyncio.CancelledError:  # somebody has decided, or the next start sends it again
            self._mailbox.withdraw_unread(lead, heading)
            raise

    async def ask_agent(self, task: Task, reviewer: str) -> None:
        """Run the agent file `reviewer`, read-only, in the task's worktree. Raises `HarnessError` if it fails."""
        lead, definition = self._session.lead, self._custom_agents.get_reviewer(reviewer)
        model = self._session.models.resolve(
            lead.resolve_delegate_model(self._custom_agents.select_model_name(definition))
        )
        review = _AgentReview(task.id, reviewer, self._ledger.get_review(task.id)[1].revision)
        brief = await self._build_brief(task, min(_MAX_AGENT_BRIEF_CHARS, model.window))
        checkout = await self._worktrees.find_checkout(task.id)
        directory = checkout.working_directory if checkout else self._session.paths.workspace
        assignment = SubagentAssignment(task.id, directory, _REVIEWER_RESTRICTION, frozenset({_REVIEW_TOOL}))
        self._agent_reviews[assignment] = review
        try:
            await self._custom_agents.run(
                lead, definition, f"{_format_heading(task)}\n\n{brief}", assignment=assignment
            )
        finally:
            del self._agent_reviews[assignment]

    def has_agent_decided(self, task_id: str) -> bool:
        return any(review.task_id == task_id and review.has_decided for review in self._agent_reviews.values())

    def add_review_tool(self, agent: Agent) -> None:
        update_tool_specs(agent, [self._session.tools[_REVIEW_TOOL].spec], "a task needs its review")

    async def record_user_decision(self, raw_task_id: str, revision: int, decision: ReviewDecision) -> Task:
        """Raises `HarnessError` if `revision` is outdated, or the changes of `decision` cannot be dropped."""
        task, _, work = self._ledger.get_review(raw_task_id, revision)
        if self._ledger.is_landing(task):
            raise HarnessError(f"{task.id} is already approved, and in the merge queue.", "busy")
        feedback = await self._format_feedback(decision, has_paths=bool(work.tree))
        tree = await drop_changes(self._worktrees, task.id, work, decision.dropped) if decision.dropped else ""
        with self._session.store.transaction(durable=True):
            self._ledger.get_review(task.id, revision)
            if decision.approved and task.is_attempt:
                task = self._promoter.promote_attempt(task.id, "the user chose it")
            record_decision = self._ledger.approve_task if decision.approved else self._ledger.reject_task
            return record_decision(task.id, USER, feedback, tree)

    def record_agent_decision(self, agent: Agent, raw_task_id: str, is_approved: bool, feedback: str) -> Task:
        """Raises `DeniedError` unless `agent` is the task's reviewer, and has been given its current patch."""
        review = next((each for key, each in self._agent_reviews.items() if key.agent is agent), None)
        task, record, _ = self._ledger.get_review(raw_task_id, review.revision if review else None)
        if agent.role.kind != "lead" and not (review and review.task_id == task.id):
            raise DeniedError(f"You are not the reviewer of {task.id}.")
        reviewer = review.reviewer if review else LEAD
        self._ledger.validate_reviewer(task, record, reviewer)
        if record.previous_work and any(
            each.message.text.startswith(_format_heading(task)) for each in agent.inbox.items
        ):
            raise HarnessError(f"The patch of {task.id} has changed; read your next message first.", "file_changed")
        feedback = self._session.config.redact(feedback)
        if is_approved and task.is_attempt:
            task = self._promoter.promote_attempt(task.id, "the lead chose it")
        elif is_approved:
            task = self._ledger.approve_task(task.id, reviewer, feedback)
        else:
            task = self._ledger.reject_task(task.id, reviewer, validate_required_text(feedback, "feedback"))
        if review:
            review.has_decided = agent.awaits_message = True
        return task

    async def _format_feedback(self, decision: ReviewDecision, has_paths: bool) -> str:
        """Return the text of `decision`, with paths relative to the author's working directory."""
        if has_paths and (prefix := (await self._worktrees.get_workspace()).repository.prefix):
            decision = replace(
                decision,
                comments=tuple(replace(each, path=os.path.relpath(each.path, prefix)) for each in decision.comments),
                dropped=tuple(replace(each, path=os.path.relpath(each.path, prefix)) for each in decision.dropped),
            )
        text = self._session.config.redactor.redact(format_feedback(decision))
        return validate_text_length(text, "feedback")

    async def _build_brief(self, task: Task, max_chars: int) -> str:
        request = await self.build_request(task.id)
        brief = self._patches.format_brief(task, request, self._task_board.list_open_feedback(task))
        path = self._session.lead.get_output_path(f"review-{task.id}-{request.revision}")
        return truncate_to_file(brief, max_chars, path)


def _format_heading(task: Task) -> str:
    return f"{task.id} by {task.owner} is in review, and lands only if you approve it. Answer with review_task."
