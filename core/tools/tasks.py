"""The task board tools. Each tool that changes the board stores the change and its result in one transaction."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, field

from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import LEAD_ONLY, TEAM_AGENT_KINDS, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.team.formatting import format_task_instructions, format_task_line
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.review.policy import format_reviewer, list_configured_reviewers, parse_reviewer
from harness_tui.core.team.task_completion import TaskCompleter
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import USER, TaskChanges, TaskStatus, format_task_ids
from harness_tui.core.worktrees.manager import WorktreeManager

if TYPE_CHECKING:
    from harness_tui.core.team.attempts.launcher import AttemptLauncher
    from harness_tui.core.team.review.service import ReviewService

_MAX_HISTORY_ENTRIES = 5
_MAX_LISTED_BY_STATUS: dict[TaskStatus, int] = {"in_progress": 100, "pending": 200, "completed": 50, "cancelled": 20}


class EmptyArgs(Args, frozen=True):
    pass


class TaskIdArgs(Args, frozen=True):
    task_id: str


class CreateTaskArgs(Args, frozen=True):
    subject: str
    description: str = ""
    blocked_by: tuple[str, ...] = field(default=(), name="blockedBy")
    check: Annotated[str, Meta(description="Command that must pass in its worktree before the work lands")] = ""
    unsandboxed: Annotated[bool, Meta(description="The check must leave the sandbox")] = False
    owner: Annotated[str, Meta(description="Spawned already, or in this reply")] = ""
    review: Annotated[str, Meta(description="Who must approve it: lead, user or an agent")] = ""
    models: Annotated[tuple[str, ...], Meta(description="Best-of-N, if the user asks: one attempt each")] = ()


class GetTaskArgs(Args, frozen=True):
    task_id: str
    diff: bool = False


class UpdateTaskArgs(Args, frozen=True):
    task_id: str
    subject: str | None = None
    description: str | None = None
    blocked_by: tuple[str, ...] | None = field(default=None, name="blockedBy")
    check: str | None = None
    owner: str | None = None
    status: TaskStatus | None = None
    feedback: str = ""


class ReviewTaskArgs(Args, frozen=True):
    task_id: str
    approve: bool
    feedback: str = ""


class CreateWorktreeArgs(Args, frozen=True):
    name: str
    task_id: str


class TaskTools:
    def __init__(
        self,
        worktrees: WorktreeManager,
        task_board: LiveTaskBoard,
        task_service: TaskService,
        completer: TaskCompleter,
        custom_agents: CustomAgents,
        get_reviews: Callable[[], ReviewService],
        get_attempt_launcher: Callable[[], AttemptLauncher],
    ) -> None:
        self._get_attempt_launcher = get_attempt_launcher
        self._custom_agents = custom_agents
        self._get_reviews = get_reviews
        self._worktrees = worktrees
        self._task_board = task_board
        self._task_service = task_service
        self._completer = completer

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "create_task",
                "Add a task to the team's board. Ids count up from task_1. Its owner sees only this text.",
                CreateTaskArgs,
                "coordinate",
                self._create_task,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "list_tasks", "List the board.", EmptyArgs, "coordinate", self._list_tasks, agent_kinds=TEAM_AGENT_KINDS
            ),
            Tool("get_task", "Read a task.", GetTaskArgs, "coordinate", self._get_task, agent_kinds=TEAM_AGENT_KINDS),
            Tool(
                "update_task",
                "Edit, assign or cancel a task. Status pending gives back or adopts it, or reopens it for its author.",
                UpdateTaskArgs,
                "coordinate",
                self._update_task,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "claim_task",
                "Take a ready task yourself.",
                TaskIdArgs,
                "coordinate",
                self._claim_task,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "complete_task",
                "Run your task's check and land its work.",
                TaskIdArgs,
                "coordinate",
                self._complete_task,
                agent_kinds=TEAM_AGENT_KINDS,
            ),
            Tool(
                "review_task",
                "Approve a task in review, or return it with feedback.",
                ReviewTaskArgs,
                "coordinate",
                self._review_task,
                agent_kinds=LEAD_ONLY,
            ),
            Tool(
                "create_worktree",
                "Give a pending task a named worktree. Teammates get one anyway.",
                CreateWorktreeArgs,
                "coordinate",
                self._create_worktree,
                agent_kinds=LEAD_ONLY,
            ),
        ]

    async def _create_task(self, call: Call, args: CreateTaskArgs) -> ToolOutcome:
        if (reviewer := parse_reviewer(args.review)) not in ("", LEAD, USER):
            self._custom_agents.get_reviewer(reviewer)
        if args.models:
            await self._get_attempt_launcher().validate_request(call, args.models, args.owner)
        if args.unsandboxed:
            await self._task_service.authorize_unsandboxed_check(call, args.check)
        with call.session.store.transaction():
            task = self._task_service.create(
                call.agent.name,
                args.subject,
                args.description,
                args.blocked_by,
                args.check,
                args.unsandboxed,
                args.owner,
                reviewer,
            )
            blocked = f", blocked by {format_task_ids(task.open_blockers)}" if task.open_blockers else ""
            owner = f" for {task.owner}" if task.owner else ""
            text = f"{task.id} created{owner}{blocked}: {task.subject}"
            if args.review and (others := {*list_configured_reviewers(call.session.config)} - {reviewer}):
                text += (
                    f"\nThe settings still require a review by {' and '.join(map(format_reviewer, sorted(others)))}."
                )
            if args.models:
                attempts = self._get_attempt_launcher().start_attempts(task, args.models)
                attempt_list = ", ".join(f"{each.id} on {each.attempt_model}" for each in attempts)
                text += f"\nIts attempts: {attempt_list}. End your turn, and you are woken when you are needed."
            return call.finish(ToolOutcome(text, summary=task.id))

    async def _list_tasks(self, call: Call, args: EmptyArgs) -> ToolOutcome:
        session = call.session
        tasks = []
        overflow_lines = []
        for status, max_count in _MAX_LISTED_BY_STATUS.items():
            status_tasks, total = self._task_board.list_by_status(session.id, status, max_count)
            tasks += status_tasks
            overflow_lines += [f"{total - max_count:,} more are {status}; get_task reads any task."] * (
                total > max_count
            )
        lines = [
            format_task_line(task, session.id) for task in sorted(tasks, key=lambda task: task.sort_key)
        ] + overflow_lines
        if call.agent.role.kind == "lead" and not all(task.is_in_session(session.id) for task in tasks):
            lines.append("Teammates leave another conversation's tasks alone, until you set their status to pending.")
        return ToolOutcome("\n".join(lines) or "The board is empty.", summary=f"{len(tasks)} listed")

    async def _get_task(self, call: Call, args: GetTaskArgs) -> str:
        task = self._task_board.get(self._task_service.resolve_task_id(args.task_id, call.agent.name))
        lines = [format_task_line(task, call.session.id), *format_task_instructions(task).splitlines()[1:]]
        lines += [f"Depends on: {format_task_ids(task.blockers)}"] if task.blockers else []
        lines += map(format_task_line, self._task_board.list_attempts(task))
        lines += self._task_board.list_open_feedback(task) if task.is_open else []
        patch = [await self._worktrees.get_diff(task.id) or "It has no recorded changes."] if args.diff else []
        return "\n".join(
            [
                *lines,
                "History: "
                + "; ".join(
                    each.text.rstrip(".") for each in self._task_board.list_history(task)[-_MAX_HISTORY_ENTRIES:]
                ),
                *patch,
            ]
        )

    async def _update_task(self, call: Call, args: UpdateTaskArgs) -> ToolOutcome:
        changes = TaskChanges(
            subject=args.subject,
            description=args.description,
            check=args.check,
            blockers=args.blocked_by,
            status=args.status,
            owner=args.owner,
            feedback=args.feedback,
        )
        with call.session.store.transaction():
            task = self._task_service.update(
                self._task_service.resolve_task_id(args.task_id, call.agent.name), call.agent.name, changes
            )
            return call.finish(format_task_line(task, call.session.id))

    async def _claim_task(self, call: Call, args: TaskIdArgs) -> ToolOutcome:
        with call.session.store.transaction():
            task = self._task_service.claim(
                self._task_service.resolve_task_id(args.task_id, call.agent.name), call.agent.name
            )
            return call.finish(f"Claimed. {self._task_service.build_assignment_message(task)}")

    async def _complete_task(self, call: Call, args: TaskIdArgs) -> ToolOutcome:
        return await self._completer.complete_task(call, args.task_id)

    async def _review_task(self, call: Call, args: ReviewTaskArgs) -> ToolOutcome:
        return await self._get_reviews().review_task(call, args.task_id, args.approve, args.feedback)

    async def _create_worktree(self, call: Call, args: CreateWorktreeArgs) -> str:
        task = self._task_board.get(args.task_id)
        if task.status != "pending":
            raise HarnessError(
                f"Only a pending task can be given a worktree, and {task.id} is {task.status}.", "invalid_state"
            )
        if task.attempt_count:
            raise HarnessError(f"{task.id} gets the worktree of the attempt that wins.", "invalid_state")
        if call.session.mode == "plan":
            raise DeniedError("Plan mode changes nothing, so it makes no worktree; submit your plan first.")
        if not args.name.strip():
            raise HarnessError("The name cannot be empty.", "invalid_argument")
        worktree = await self._worktrees.open(call.agent, task.id, args.name)
        return f"{worktree.name} is the worktree of {task.id}, at {worktree.path}. Whoever claims the task works there."
