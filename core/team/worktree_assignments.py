"""Sets each agent's working directory and write restriction from the task board before every request and tool call.

Assignments are derived from the board, so they are not stored.
"""

import asyncio

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, HarnessError, TurnHaltedError
from harness_tui.core.host.remote import RemoteHost, get_loss_error
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.merge.review.terms import WorkspaceBaseline
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.store.database import StoreError
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import WorktreesUnavailable
from harness_tui.core.team.follow_ups import FollowUpTracker
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.plan_review import PLAN_REQUIRED_RESTRICTION
from harness_tui.core.team.review.policy import list_reviewers
from harness_tui.core.team.review.review_store import ReviewStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_hosts import TaskHosts
from harness_tui.core.team.tasks import Task
from harness_tui.core.team.teammate_roles import READ_ONLY_TEAMMATE_RESTRICTION
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.undone_work import restore_undone_work

NO_TASK_RESTRICTION = "You hold no task, so you can only read. Claim one with claim_task, or end your turn."
LEFT_WORKTREE_RESTRICTION = (
    "You have left the task's worktree since you wrote this call, so it was not run in the workspace."
)
WORKTREE_HALT_REASON = "worktree"


class WorktreeAssignments:
    def __init__(
        self,
        session: Session,
        sandbox: SandboxManager,
        worktrees: WorktreeManager,
        merge_queue: MergeQueue,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        mailbox: Mailbox,
        follow_ups: FollowUpTracker,
        hosts: TaskHosts,
    ) -> None:
        self._hosts = hosts
        self._follow_ups = follow_ups
        self._session = session
        self._sandbox = sandbox
        self._worktrees = worktrees
        self._merge_queue = merge_queue
        self._mailbox = mailbox
        self._task_board = task_board
        self._roster = roster
        self._agents_by_task: dict[str, Agent] = {}
        self._assignment_released = asyncio.Event()
        self._release_tasks: dict[str, asyncio.Task[None]] = {}
        change_notifier.listeners.append(self._release_idle_assignments)

    def release_assignment(self, agent: Agent, is_merged: bool = False) -> None:
        """Move `agent` back to the workspace. Unmerged work remains on the task's branch."""
        task = agent.task
        directory = agent.working_directory
        is_host_lost = bool(get_loss_error(agent.host))
        self._hosts.leave_host(agent, reports_loss=not is_merged)
        agent.task = ""
        agent.working_directory = self._session.paths.workspace
        agent.env = {}
        if agent.role.kind == "teammate":
            agent.restriction = NO_TASK_RESTRICTION
        elif directory != agent.working_directory and not is_merged:
            agent.restriction = LEFT_WORKTREE_RESTRICTION
        if self._agents_by_task.get(task) is agent:
            del self._agents_by_task[task]
            self._assignment_released.set()
            has_work = directory != agent.working_directory and not is_merged and not is_host_lost
            if has_work or self._hosts.has_slot(task):
                self._release_tasks[task] = self._session.run_in_background(self._release_worktree(task, has_work))

    async def _release_worktree(self, task: str, has_work: bool) -> None:
        try:
            if has_work:
                await self._worktrees.release(task)
        finally:
            await self._hosts.release_slot(task)

    async def restore_assignments(self) -> None:
        """Reassign the ready worktrees at startup, before any agent is told its working directory.

        A teammate that needs a slot gets its worktree at its next step, so that startup never waits for a cluster.
        """
        session = self._session
        for name, task in self._task_board.get_tasks_by_owner(session.id).items():
            if name in session.agents and self._hosts.needs_slot(session.agents[name]):
                continue
            merge_result = await self._merge_queue.find_merge_result(task.id)
            record = self._worktrees.records.find_worktree(task.id)
            if not merge_result and record and record.state == "ready" and (agent := session.agents.get(name)):
                try:
                    await self._assign_worktree(agent, task)
                except _WorktreeUnavailableError as error:
                    agent.post_message(create_note(str(error)), trigger_turn=False)

    async def on_before_request(self, agent: Agent) -> None:
        try:
            await self._sync_assignment(agent, may_change_files=False)
        except _WorktreeUnavailableError as error:
            if agent.role.kind == "teammate":
                raise TurnHaltedError(str(error), WORKTREE_HALT_REASON) from None
            agent.conversation.append(create_note(str(error)))
        if agent.restriction == LEFT_WORKTREE_RESTRICTION:
            agent.restriction = ""

    async def on_before_tool(self, call: Call) -> None:
        agent = call.agent
        if agent.parent and agent.parent.role.kind == "teammate":
            agent.restriction = agent.restriction or self._get_write_restriction(agent.parent)
        await self._hosts.prefetch_call(call)
        tool = self._session.tools.get(call.request.name)
        await self._sync_assignment(agent, may_change_files=not (tool and tool.effect == "read"))

    async def _sync_assignment(self, agent: Agent, may_change_files: bool) -> None:
        if agent.role.kind == "subagent":
            if loss_error := get_loss_error(agent.host):  # its parent moves to another worker
                raise TurnHaltedError(str(loss_error), WORKTREE_HALT_REASON)
            return
        task = self._task_board.find_task_by_owner(self._session.id, agent.name)
        worktree_task = task or self._follow_ups.find_task(agent.name)
        if agent.task != (worktree_task.id if worktree_task else "") or await self._is_unusable(
            agent, may_change_files
        ):
            self.release_assignment(agent)
            if task:
                await self._assign_worktree(agent, task)
            elif worktree_task:
                await self._begin_follow_up(agent, worktree_task)
        if task and not task.open_blockers and self._task_board.is_worktree_outdated(task):
            await self._update_worktree(agent, task)
        if agent.role.kind == "teammate":
            agent.restriction = self._get_write_restriction(agent)

    async def _is_unusable(self, agent: Agent, may_change_files: bool) -> bool:
        """Return whether the worktree of `agent` must be opened again. A worker is asked only before a change."""
        host = agent.host
        if not isinstance(host, RemoteHost):
            return await self._worktrees.is_damaged(agent.task)
        if host.error or self._worktrees.find_task_by_directory(agent.working_directory) != agent.task:
            return True
        try:
            return may_change_files and await self._worktrees.is_damaged(agent.task)
        except HarnessError:
            if not host.error:
                raise
            return True

    def _get_write_restriction(self, agent: Agent) -> str:
        task = self._task_board.find_task_by_owner(self._session.id, agent.name)
        member = self._roster.find(agent.name)
        file_restriction = (
            READ_ONLY_TEAMMATE_RESTRICTION if member and member.profile and member.profile.read_only else ""
        )
        if (follow_up_task := self._follow_ups.find_task(agent.name)) and follow_up_task.id == agent.task:
            return file_restriction
        if not (task and member and task.id == agent.task):
            return NO_TASK_RESTRICTION
        return PLAN_REQUIRED_RESTRICTION if member.requires_plan and not member.is_plan_approved else file_restriction

    async def _begin_follow_up(self, agent: Agent, task: Task) -> None:
        """Give `agent` a current worktree of its completed `task`. Without one it can still answer a question."""
        try:
            await self._assign_worktree(agent, task)
        except _WorktreeUnavailableError as error:
            self._follow_ups.end_follow_up(agent.name)
            agent.conversation.append(create_note(f"You can only read in this turn. {error.reason}"))
        else:
            await self._update_worktree(agent, task)

    async def _assign_worktree(self, agent: Agent, task: Task) -> None:
        while task.id in self._agents_by_task:
            self._assignment_released.clear()
            await self._assignment_released.wait()
        if release := self._release_tasks.get(task.id):
            await asyncio.wait([release])
            self._release_tasks.pop(task.id, None)
        agent.restriction = ""  # the setup command is the user's, so it needs no plan approval
        try:
            await self._enter_worktree(agent, task)
        except (StoreError, TurnHaltedError):
            raise
        except (HarnessError, OSError) as error:
            self._hosts.leave_host(agent)
            await self._hosts.release_slot(task.id)
            raise self._put_task_on_hold(agent, task, self._session.format_error(error)) from None
        agent.task = task.id
        self._agents_by_task[task.id] = agent

    async def _enter_worktree(self, agent: Agent, task: Task) -> None:
        is_teammate = agent.role.kind == "teammate"
        records = self._worktrees.records
        if records.find_worktree(task.id) is None:
            self._task_board.mark_worktree_current(task)  # a new worktree starts from the current workspace
            has_landed = records.list_task_merges(task.id) or records.find_unrestored_merge(task.id)
            if not (is_teammate or has_landed or await self._is_isolated_for_review(task)):
                await self._record_baseline(task)
                return
        if is_teammate and not await self._worktrees.is_available():
            self._session.emit(WorktreesUnavailable())
            return
        if agent.busy:
            agent.set_activity("running", f"preparing the worktree of {task.id}")
        self._sandbox.record_host_tmp()
        worktree = await self._hosts.open_worktree(agent, task.id, self._release_unused_slot)
        if warning := await restore_undone_work(self._worktrees, task.id):
            agent.post_message(create_note(warning), trigger_turn=False)
        agent.working_directory = worktree.path
        agent.env = dict(worktree.env)

    async def _is_isolated_for_review(self, task: Task) -> bool:
        """Return whether the lead needs a worktree for `task`, so that its work stays out until it is approved."""
        return bool(list_reviewers(self._session.config, task)) and await self._worktrees.is_available()

    async def _record_baseline(self, task: Task) -> None:
        """Store the workspace in which the lead begins `task`, which has the earlier versions of its tests."""
        reviews = ReviewStore(self._session.store)
        has_check = task.check or self._session.settings.merge.check
        if not has_check or reviews.get_record(task).baseline or not await self._worktrees.is_available():
            return
        workspace = await self._worktrees.get_workspace()
        merge_id = max((each for each, _ in self._worktrees.records.list_merges("landed", 1)), default=0)
        baseline = WorkspaceBaseline(await workspace.snapshots.take_snapshot(), merge_id)
        async with workspace.store.objects.retain_objects([baseline.tree]):
            reviews.save_record(task, replace(reviews.get_record(task), baseline=baseline))

    async def _update_worktree(self, agent: Agent, task: Task) -> None:
        """Merge into an existing worktree the changes that landed after its creation, such as those of its blockers."""
        agent.set_activity("running", f"updating the worktree of {task.id}")
        try:
            files = await self._worktrees.update_from_workspace(task.id)
            error_text = (
                files and f"It conflicts with your work in {format_list(files)}; complete_task will mark where."
            )
        except HarnessError as error:
            error_text = str(error)
        with self._session.store.transaction():
            self._task_board.mark_worktree_current(task)
            if error_text:
                agent.post_message(
                    create_note(f"Your worktree lacks what has landed since it was made. {error_text}"),
                    trigger_turn=False,
                )

    def _put_task_on_hold(self, agent: Agent, task: Task, reason: str) -> "_WorktreeUnavailableError":
        """Put `task` on hold, since the next owner would fail in the same way. Return the error to raise."""
        session = self._session
        is_teammate = agent.role.kind == "teammate"
        text = f"{task.id} is on hold, since its worktree cannot be used. {reason}"
        agent.restriction = NO_TASK_RESTRICTION if is_teammate else LEFT_WORKTREE_RESTRICTION
        with session.store.transaction():
            if (owned_task := self._task_board.find_task_by_owner(session.id, agent.name)) and owned_task.id == task.id:
                self._task_board.set_pending(owned_task, session.id, f"put on hold: {reason}", on_hold=True)
                if is_teammate:
                    self._roster.update(agent.name, task="")
                    instruction = "Once that is fixed, set its status to pending with update_task."
                    self._mailbox.send_to_lead(f"{text}\n{instruction}", wake=True)
        return _WorktreeUnavailableError(text, reason)

    def _release_idle_assignments(self) -> None:
        tasks_by_owner = self._task_board.get_tasks_by_owner(self._session.id) if self._agents_by_task else {}
        for task, agent in list(self._agents_by_task.items()):
            if not agent.busy and (agent.name not in tasks_by_owner or tasks_by_owner[agent.name].id != task):
                self.release_assignment(agent)

    def _release_unused_slot(self) -> None:
        if agent := next(filter(self._hosts.is_slot_unused, self._agents_by_task.values()), None):
            self.release_assignment(agent)

    async def wait_for_releases(self) -> None:
        self._release_idle_assignments()
        await asyncio.gather(*self._release_tasks.values(), return_exceptions=True)


class _WorktreeUnavailableError(DeniedError):
    """A task's worktree cannot be opened. Its owner never falls back to the main checkout."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(text)
        self.reason = reason
