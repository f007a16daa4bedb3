"""Lets a teammate change its completed task, or one in review, when the user writes to it.

The message alone reopens nothing, since it may be a question. For that turn the teammate works in a worktree of the
task, and the first change to a file there reopens the task.
"""

import re
from dataclasses import dataclass

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.events import TurnEnded
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.safety.permissions.decision import get_root_agent
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.review.review_store import ReviewStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_reopening import TaskReopener
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import MAX_TEXT_LENGTH, USER, Task, parse_id_number
from harness_tui.core.text import one_line
from harness_tui.core.worktrees.manager import WorktreeManager

_MAX_QUOTED_CHARS = 1000


@dataclass
class _FollowUp:
    task_id: str
    text: str  # the user's message
    initial_tree: str = ""  # of the worktree, before the first call that could change it


class FollowUpTracker:
    def __init__(
        self,
        session: Session,
        worktrees: WorktreeManager,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        mailbox: Mailbox,
        reopener: TaskReopener,
        task_service: TaskService,
    ) -> None:
        self._session = session
        self._worktrees = worktrees
        self._task_board = task_board
        self._roster = roster
        self._mailbox = mailbox
        self._reopener = reopener
        self._task_service = task_service
        self._follow_ups: dict[str, _FollowUp] = {}  # by teammate
        session.subscribe(TurnEnded, lambda event: self.end_follow_up(event.agent))

    def find_task(self, name: str) -> Task | None:
        """Return the task that teammate `name` may change in this turn without holding it."""
        follow_up = self._follow_ups.get(name)
        task = self._task_board.find(follow_up.task_id) if follow_up else None
        return task if task and self._is_available(task, name) else None

    def end_follow_up(self, name: str) -> None:
        self._follow_ups.pop(name, None)

    async def on_input(self, agent: Agent, message: UserMessage) -> list[UserMessage]:
        """Begin a follow-up on the task of `agent` that the user's `message` names, or else on its latest one."""
        if agent.role.kind != "teammate" or message.origin != "user" or self._session.mode == "plan":
            return []
        named_tasks = map(self._task_board.find, re.findall(r"(?i)\btask[-_ ]?\d+", message.text[:MAX_TEXT_LENGTH]))
        own_tasks = [
            *self._task_board.list_tasks_in_review(),
            self._task_board.find_last_completed(self._session.id, agent.name),
        ]
        latest_tasks = sorted(filter(None, own_tasks), key=lambda each: -each.status_changed_at)
        task = next(
            (
                each
                for each in (*named_tasks, self.find_task(agent.name), *latest_tasks)
                if each and self._is_available(each, agent.name)
            ),
            None,
        )
        if task is None:
            return []
        previous = self._follow_ups.get(agent.name)
        if previous and previous.task_id == task.id:
            previous.text += f"\n{message.text}"
            return []
        self._follow_ups[agent.name] = _FollowUp(task.id, message.text)
        return [
            create_note(
                f"If the user's next message asks for a change, make it and call complete_task for {task.id}: your "
                "first edit reopens that task. If it is only a question, answer it and change nothing."
            )
        ]

    async def on_before_tool(self, call: Call) -> None:
        agent = get_root_agent(call.agent)
        if not (task := self.find_task(agent.name)):
            return
        follow_up, tool_name = self._follow_ups[agent.name], call.request.name
        follow_up.initial_tree = follow_up.initial_tree or await self._snapshot_tree(task)
        if parse_id_number(str(call.arguments.get("task_id", ""))) != task.number:
            return
        if tool_name == "claim_task" or (tool_name == "complete_task" and await self._has_changes(agent, task, True)):
            self._reopen_task(agent)

    async def on_after_tool(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        agent = get_root_agent(call.agent)
        if task := self.find_task(agent.name):
            effect = tool.effect if (tool := self._session.tools.get(call.request.name)) else "execute"
            is_edit = effect == "write" and not output.is_error
            if effect in ("write", "execute") and await self._has_changes(agent, task, is_edit):
                self._reopen_task(agent)
        return output

    def _is_available(self, task: Task, name: str) -> bool:
        is_own = (task.session, task.owner) == (self._session.id, name) and not task.open_blockers
        is_landed = task.status == "completed" or (
            task.status == "pending" and self._task_board.find_author(task) == name
        )
        is_undecided = task.is_in_review and not ReviewStore(self._session.store).get_record(task).is_approved
        return (
            is_own and (is_landed or is_undecided) and not self._task_board.find_task_by_owner(self._session.id, name)
        )

    async def _has_changes(self, agent: Agent, task: Task, default: bool) -> bool:
        """Return whether the worktree of `task` changed during the follow-up, or `default` if it has none."""
        follow_up = self._follow_ups[agent.name]
        tree = await self._snapshot_tree(task)
        return tree != follow_up.initial_tree if tree else default

    async def _snapshot_tree(self, task: Task) -> str:
        if (checkout := await self._worktrees.find_checkout(task.id)) is None:
            return ""
        async with checkout.lock:
            return await checkout.snapshot_tree()

    def _reopen_task(self, agent: Agent) -> None:
        if not (task := self.find_task(agent.name)):
            return
        text = self._follow_ups[agent.name].text[:MAX_TEXT_LENGTH]
        with self._session.store.transaction():
            if task.status == "completed":
                task = self._reopener.reopen_task(task, USER, agent.name)
            elif task.is_in_review:
                task = self._task_board.set_pending(task, task.session, f"taken out of review by {USER}", agent.name)
            self._task_board.add_feedback(task, USER, text)
            self._task_service.claim(task.id, agent.name)
            self._roster.update(agent.name, is_plan_approved=True)  # the user asked for this change
            quote = one_line(text, _MAX_QUOTED_CHARS)
            self._mailbox.send_to_lead(f"{agent.name} reopened {task.id}, since the user wrote to it: {quote}", False)
        self.end_follow_up(agent.name)
