"""The team tools. Each tool that changes the team stores the change and its result in one transaction."""

import time

from harness_tui.core.agent import session_store
from harness_tui.core.agent.tool import LEAD_ONLY, TEAM_AGENT_KINDS, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.team.events import PlanDecision
from harness_tui.core.team.formatting import SHARED_DIRECTORY_NOTICE, describe_teammate_status
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.plan_review import PlanReviewService
from harness_tui.core.team.team_service import TeamService
from harness_tui.core.team.wait_reasons import TeammateStatusReader
from harness_tui.core.tools.tasks import EmptyArgs
from harness_tui.core.worktrees.manager import WorktreeManager


class SpawnTeammateArgs(Args, frozen=True):
    name: str
    role: str
    prompt: str
    task_id: str = ""
    require_plan: bool = False
    model: str = ""
    agent: str = ""
    effort: str = ""


class SendMessageArgs(Args, frozen=True):
    to: str
    content: str


class RequestPlanArgs(Args, frozen=True):
    teammate: str
    task: str


class ReviewPlanArgs(Args, frozen=True):
    request_id: str
    approve: bool
    feedback: str = ""


class RequestShutdownArgs(Args, frozen=True):
    teammate: str


class TeamTools:
    def __init__(
        self,
        worktrees: WorktreeManager,
        statuses: TeammateStatusReader,
        mailbox: Mailbox,
        plans: PlanReviewService,
        team: TeamService,
    ) -> None:
        self._worktrees = worktrees
        self._statuses = statuses
        self._mailbox = mailbox
        self._plans = plans
        self._team = team

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "spawn_teammate",
                "Start a lasting teammate, or wake an idle one. It needs a task (create_task), claims any ready, "
                "unowned one itself, and works in a worktree; the result lands in the workspace, uncommitted. "
                "`agent` names an agent file. Propose a team first, unless the user asked for one.",
                SpawnTeammateArgs,
                "coordinate",
                self._spawn_teammate,
                agent_kinds=LEAD_ONLY,
            ),
            Tool(
                "list_teammates",
                "What each teammate is doing.",
                EmptyArgs,
                "coordinate",
                self._list_teammates,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "send_message",
                "Message a teammate, lead, or * for all.",
                SendMessageArgs,
                "coordinate",
                self._send_message,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "request_plan",
                "Make a teammate read-only until you approve its plan.",
                RequestPlanArgs,
                "coordinate",
                self._request_plan,
                agent_kinds=LEAD_ONLY,
            ),
            Tool(
                "review_plan",
                "Approve or reject a teammate's plan.",
                ReviewPlanArgs,
                "coordinate",
                self._review_plan,
                agent_kinds=LEAD_ONLY,
            ),
            Tool(
                "request_shutdown",
                "Stop a teammate; its work is kept.",
                RequestShutdownArgs,
                "coordinate",
                self._request_shutdown,
                agent_kinds=LEAD_ONLY,
            ),
        ]

    async def _spawn_teammate(self, call: Call, args: SpawnTeammateArgs) -> ToolOutcome:
        session = call.session
        has_worktree = await self._worktrees.is_available()
        shared_directory_note = "" if has_worktree else f" {SHARED_DIRECTORY_NOTICE}"
        with session.store.transaction():
            text = self._team.spawn_teammate(
                args.name,
                args.role,
                args.prompt,
                args.task_id,
                args.require_plan,
                args.model,
                args.agent.strip(),
                args.effort,
                has_worktree,
            )
            return call.finish(f"{text}{shared_directory_note}")

    async def _list_teammates(self, call: Call, args: EmptyArgs) -> str:
        session = call.session
        lines = []
        for status in self._statuses.list_teammate_statuses():
            agent = session.agents.get(status.name)
            details = [status.task or "no task", describe_teammate_status(status, agent.activity if agent else None)]
            if agent and agent.busy:
                details[-1] += f" for {time.time() - agent.activity.started_at:.0f} s"
            if status.worker:
                details.append(f"on {status.worker}")
            if agent:
                details.append(f"{agent.token_estimator.tokens / agent.model.window:.0%} context")
            if (cost := session.usage_tracker.get_totals(status.name).cost) is not None:
                details.append(f"${cost:.2f}")
            lines.append(f"{status.name} ({status.role[:80]}): {', '.join(details)}")
        return "\n".join(lines) or "There are no teammates."

    async def _send_message(self, call: Call, args: SendMessageArgs) -> ToolOutcome:
        with call.session.store.transaction():
            return call.finish(f"Sent to {', '.join(self._mailbox.send(call.agent, args.to, args.content))}.")

    async def _request_plan(self, call: Call, args: RequestPlanArgs) -> ToolOutcome:
        with call.session.store.transaction():
            return call.finish(self._team.request_plan(args.teammate, args.task))

    async def _review_plan(self, call: Call, args: ReviewPlanArgs) -> ToolOutcome:
        with call.session.store.transaction():
            request = self._plans.record_decision(
                args.request_id, session_store.LEAD, PlanDecision(args.approve, args.feedback)
            )
            verdict = "approved" if args.approve else "rejected"
            name = request.teammate
            return call.finish(
                ToolOutcome(f"{request.id} {verdict}; {name} is told.", summary=f"{verdict} {name}'s plan")
            )

    async def _request_shutdown(self, call: Call, args: RequestShutdownArgs) -> ToolOutcome:
        with call.session.store.transaction():
            request = self._team.request_shutdown(args.teammate)
            return call.finish(f"{request.id}: {request.teammate} shuts down after its current step.")
