"""todo_write, ask_user, compact and submit_plan."""

from harness_tui.core.agent.compaction.compactor import ContextCompactor
from harness_tui.core.agent.todos import Todo, TodoTracker
from harness_tui.core.agent.tool import TEAM_AGENT_KINDS, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.agent.user_requests import QuestionRequest
from harness_tui.core.errors import HarnessError
from harness_tui.core.safety.authorization.modes import PermissionModeTracker
from harness_tui.core.safety.requests import PlanAnswer, PlanRequest
from harness_tui.core.team.plan_review import PlanReviewService

MAX_OPTIONS = 9


class TodoArgs(Args, frozen=True):
    todos: tuple[Todo, ...]


class AskUserArgs(Args, frozen=True):
    question: str
    options: tuple[str, ...] = ()


class CompactArgs(Args, frozen=True):
    focus: str = ""


class SubmitPlanArgs(Args, frozen=True):
    plan: str


class PlanningTools:
    def __init__(self, compactor: ContextCompactor, todos: TodoTracker) -> None:
        self._compactor = compactor
        self._todos = todos

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "todo_write",
                "Replace your checklist, which the user sees. For work of 3+ steps; one in_progress. "
                "Send with other calls.",
                TodoArgs,
                "coordinate",
                self._write_todos,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "ask_user",
                "Ask the user something that only they can decide, and wait.",
                AskUserArgs,
                "coordinate",
                self._ask_user,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "compact",
                "Replace the conversation so far by a summary, to free context between phases.",
                CompactArgs,
                "coordinate",
                self._request_compaction,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
        ]

    async def _write_todos(self, call: Call, args: TodoArgs) -> ToolOutcome:
        progress = f"{sum(todo.status == 'completed' for todo in args.todos)} of {len(args.todos)} done"
        with call.session.store.transaction():
            self._todos.set_todos(call.agent, args.todos)
            return call.finish(ToolOutcome(f"Saved: {progress}.", summary=progress))

    async def _ask_user(self, call: Call, args: AskUserArgs) -> ToolOutcome:
        if not args.question.strip() or len(args.options) > MAX_OPTIONS:
            raise HarnessError(f"Give a question, and at most {MAX_OPTIONS} options.", "invalid_argument")
        answer = await call.session.requests.ask(call.agent, QuestionRequest(args.question, args.options), str)
        if answer:
            return ToolOutcome(f"The user answered: {answer}", summary=answer, keep_in_context=True)
        reason = "The user did not answer" if call.session.requests.can_ask else "Nobody is there to answer"
        return ToolOutcome(
            f"{reason}. Take the safest reasonable choice, and say which you took.", True, summary="no answer"
        )

    async def _request_compaction(self, call: Call, args: CompactArgs) -> str:
        self._compactor.request_summary(call.agent, args.focus)
        return "A summary replaces the older conversation before your next step."


class PlanSubmissionTools:
    def __init__(self, modes: PermissionModeTracker, plans: PlanReviewService) -> None:
        self._modes = modes
        self._plans = plans

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "submit_plan",
                "Submit a Markdown plan for approval, when you may only read until then.",
                SubmitPlanArgs,
                "coordinate",
                self._submit_plan,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
        ]

    async def _submit_plan(self, call: Call, args: SubmitPlanArgs) -> ToolOutcome:
        session = call.session
        agent = call.agent
        if not args.plan.strip():
            raise HarnessError("The plan is empty; write it out in Markdown.", "invalid_argument")
        if agent.role.kind == "teammate":
            return self._plans.submit_plan(call, args.plan)
        if not session.requests.can_ask:
            return ToolOutcome(
                "Nobody is there to approve a plan. Give it in full as your final reply.", True, summary="no answer"
            )
        request = PlanRequest(args.plan, self._modes.mode_after_plan)
        answer = await session.requests.ask(agent, request, PlanAnswer) or PlanAnswer(None)
        if answer.mode is None:
            agent.add_notice(
                "You rejected the plan." + (f" ({answer.text})" if answer.text else ""), "warning", echo=True
            )
            feedback = (
                f"They said: {answer.text}\nRevise it and submit it again."
                if answer.text
                else "Ask what should change."
            )
            return ToolOutcome(
                f"The user rejected the plan. {feedback}", is_error=True, summary="rejected", error_code="denied"
            )
        if answer.mode != session.mode:
            session.set_mode(answer.mode)
        agent.add_notice(f"You approved the plan. The mode is {session.mode}.", "success", echo=True)
        if answer.text.strip() not in ("", args.plan.strip()):
            return ToolOutcome(
                f"The user edited and approved the plan. Carry out their version:\n\n{answer.text}", summary="edited"
            )
        return ToolOutcome("The user approved the plan. Carry it out.", summary="approved")
