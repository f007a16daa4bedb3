"""Assigns ready tasks, reminds teammates of unfinished tasks, and wakes the lead when it must act.

Reconciliation reads only stored state and which agents are busy, and runs in one transaction. It is therefore safe at
any time, and the first run after a restart completes whatever a crash interrupted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.cluster.events import AgentHostChanged
from harness_tui.core.events import EntryAppended, ModeChanged, TurnEnded
from harness_tui.core.jobs.job import JobsChanged
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import RosterChanged, TeammateStatus
from harness_tui.core.team.formatting import describe_teammate_status, format_task_line
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.resume import RETRY_NOTE
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import Task, format_task_id, parse_id_number
from harness_tui.core.team.team_service import SHUTDOWN_HALT_REASON, START_TEAMMATE_INSTRUCTION
from harness_tui.core.team.teammate_roles import takes_unowned_tasks
from harness_tui.core.team.teammate_store import TeammateRecord
from harness_tui.core.team.wait_reasons import TeammateStatusReader
from harness_tui.core.team.worktree_assignments import WORKTREE_HALT_REASON
from harness_tui.core.text import format_list

if TYPE_CHECKING:
    from harness_tui.core.team.attempts.supervisor import AttemptSupervisor

_ASSIGNMENT_TOOLS = {"create_task", "update_task", "create_worktree", "claim_task", "spawn_teammate", "request_plan"}
_MAX_LISTED_TASKS = 20
_SUSPENDED_TEAMMATES_KEY = "team/suspended"  # session value: the teammates whose provider was unavailable
_NO_OPEN_TASKS_MESSAGE = "No task is left open. Idle teammates cost nothing, and need no shutdown."


class TeamCoordinator:
    def __init__(
        self,
        session: Session,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        statuses: TeammateStatusReader,
        mailbox: Mailbox,
        task_service: TaskService,
        get_attempt_supervisor: Callable[[], AttemptSupervisor],
    ) -> None:
        self._get_attempt_supervisor = get_attempt_supervisor
        self._session = session
        self._request_store = request_store
        self._statuses = statuses
        self._task_board = task_board
        self._task_service = task_service
        self._roster = roster
        self._mailbox = mailbox
        self._change_notifier = change_notifier
        self._last_emitted_statuses: list[TeammateStatus] = []
        self._revoked_agent_names: set[str] = set()  # agents interrupted because their task was revoked
        self._is_assignment_deferred = False
        self.work_predicates: list[Callable[[], bool]] = []  # while one holds, the team is not reported as idle
        self._change_notifier.listeners += [self._reconcile_team, self._emit_roster_changes]
        session.subscribe(TurnEnded, self._on_turn_ended)
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.subscribe(ModeChanged, lambda event: self._change_notifier.notify_changed())
        session.subscribe(AgentHostChanged, lambda event: self._change_notifier.notify_changed())
        session.subscribe(JobsChanged, lambda event: self._change_notifier.notify_changed())

    def _reconcile_team(self, may_wake_lead: bool = True) -> None:
        if not self._session.running or not (members := self._roster.list_members()):
            return
        self._task_board.start_watching()
        with self._session.store.transaction():
            has_attempts = any(member.attempt for member in members)
            has_active_work = has_attempts and self._get_attempt_supervisor().reconcile_attempts()
            agents = self._session.agents
            reserved_only_names = {
                each.name
                for each in members
                if each.name in agents and not takes_unowned_tasks(each, agents[each.name].role)
            }
            tasks_by_owner = self._task_board.get_tasks_by_owner(self._session.id)
            team = self._statuses.list_teammate_statuses()
            idle_agents = list[Agent]()
            finishing_agents = list[Agent]()
            for status in team:
                if agent := self._session.agents.get(status.name) if status.state != "stopped" else None:
                    is_progressing = self._reconcile_teammate(agent, status, tasks_by_owner.get(agent.name))
                    has_active_work |= is_progressing
                    if not (status.task or status.is_shutting_down) and status.state == "active":
                        (finishing_agents if agent.busy or status.wait_reason == "plan" else idle_agents).append(agent)
            if not self._assign_ready_tasks(idle_agents, finishing_agents, reserved_only_names) and not has_active_work:
                self._report_team_idle(may_wake_lead)
            for agent in () if self._is_assignment_deferred else (*idle_agents, *finishing_agents):
                self._session.store.call_after_commit(agent.start_pending_turn)

    def _reconcile_teammate(self, agent: Agent, status: TeammateStatus, task: Task | None) -> bool:
        """Advance one teammate's state. Return True if it is working, or will resume without the lead."""
        member = self._roster.get(agent.name)
        if member.task and member.task != status.task:
            self._revoke_task(agent, member.task)
        if agent.busy:
            return True
        if status.is_shutting_down:
            self._shut_down_teammate(agent)
            return False
        if member.state != "active":
            return member.state == "paused" and task is not None
        if agent.inbox.has_turn_trigger:
            if task:  # a teammate without a task is woken after task assignment
                self._session.store.call_after_commit(agent.start_pending_turn)
            return True
        if status.wait_reason == "task" and task and self._switch_to_reserved_task(agent, task):
            return True
        if status.wait_reason == "task" and task:
            self._roster.update(agent.name, is_blocked=True)
        if status.wait_reason or task is None:
            return status.wait_reason not in ("", "task")
        return self._session.mode == "plan" or self._prompt_to_continue(agent, member, task)

    def _switch_to_reserved_task(self, agent: Agent, blocked_task: Task) -> bool:
        """Give `agent` a ready task that is reserved for it, and reserve `blocked_task` for later. Return whether.

        Otherwise a teammate whose earlier task is reopened could wait for itself.
        """
        session = self._session
        ready = self._task_board.list_ready_tasks(session.id) if session.mode != "plan" else []
        tasks = (self._task_board.get(format_task_id(number)) for number, owner in ready if owner == agent.name)
        if (task := next(tasks, None)) is None:
            return False
        history_text = f"set aside by {agent.name}, which does {task.id} first"
        self._task_board.set_pending(blocked_task, session.id, history_text, agent.name)
        self._mailbox.send_message(agent, f"{blocked_task.id} is blocked, and returns to you later.", wake=False)
        self._task_service.dispatch_task(agent, task)
        return True

    def _prompt_to_continue(self, agent: Agent, member: TeammateRecord, task: Task) -> bool:
        """Remind an idle teammate of its unfinished `task`. Return False if it has reached the reminder limit."""
        limit = self._session.settings.team.nudges
        if member.is_blocked:
            self._roster.update(agent.name, is_blocked=False)
            self._mailbox.send_message(agent, f"{task.id} is no longer blocked; continue it.", wake=True)
        elif member.reminder_count < limit:
            self._roster.update(agent.name, reminder_count=member.reminder_count + 1)
            next_tool_name = "submit_plan" if member.requires_plan and not member.is_plan_approved else "complete_task"
            instruction = f"Continue and call {next_tool_name}. If you cannot, tell the lead why with send_message."
            if awaited_agent := self._statuses.get_awaited_agent_name(agent):
                instruction = (
                    f"{awaited_agent} has your message, and sent no answer. "
                    f"Use your judgment, and call {next_tool_name}."
                )
            self._mailbox.send_message(agent, f"{task.id} is still in progress. {instruction}", wake=True)
        elif task.is_attempt:
            self._get_attempt_supervisor().drop_attempt(task, "it kept stopping with the task unfinished")
        else:
            self._roster.update(agent.name, state="stalled")
            text = f"{agent.name} has stalled on {task.id}: it keeps stopping with the task unfinished."
            self._session.lead.add_notice(text, "warning")
            self._mailbox.send_to_lead(
                f"{text} Send it a message, or give the task to another with update_task.", wake=True
            )
            return False
        return True

    def _revoke_task(self, agent: Agent, revoked_task_id: str) -> None:
        self._task_service.reset_task_state(agent.name)
        event = self._task_board.get_last_change(parse_id_number(revoked_task_id))
        self._mailbox.send_message(
            agent, f"{revoked_task_id} is no longer yours: it was {event}. Leave it.", wake=False
        )
        if agent.busy:
            self._revoked_agent_names.add(agent.name)
            self._session.store.call_after_commit(agent.interrupt)

    def _shut_down_teammate(self, agent: Agent) -> None:
        request = self._request_store.get_open_requests("shutdown")[agent.name]
        self._request_store.close("shutdown", agent.name, "acknowledged")
        release_message = self._task_service.release_tasks(agent.name, "shut down")
        self._roster.stop_member(agent.name)
        self._mailbox.send_to_lead(f"{request.id} acknowledged: I have shut down.{release_message}", False, agent.name)

    def _assign_ready_tasks(
        self, idle_agents: list[Agent], finishing_agents: list[Agent], reserved_only_names: set[str]
    ) -> bool:
        """Assign each idle agent its reserved task, or else the oldest. Return True if any was assigned or deferred.

        An agent whose reserved task is blocked gets another only if no other agent in `idle_agents` or
        `finishing_agents` can take it. The agents in `reserved_only_names` get only reserved tasks. Among idle ones,
        those with a task in review come last, since feedback would wait for their next task.
        """
        ready = (
            self._task_board.list_ready_tasks(self._session.id) if idle_agents and self._session.mode != "plan" else []
        )
        self._is_assignment_deferred = (
            bool(ready or any(agent.inbox.has_turn_trigger for agent in idle_agents))
            and self._is_lead_assigning_tasks()
        )
        if self._is_assignment_deferred:
            return True
        reserved_by_owner = {owner: number for number, owner in reversed(ready)}
        unreserved_numbers = (number for number, owner in ready if not owner)
        candidates = [*idle_agents, *finishing_agents] if ready else []
        authors_in_review = {task.owner for task in self._task_board.list_tasks_in_review()} if ready else set()
        candidates.sort(key=lambda agent: agent in finishing_agents or agent.name in authors_in_review)
        candidates.sort(key=lambda agent: self._task_board.find_reserved_task(self._session.id, agent.name) is not None)
        has_assigned = False
        for agent in candidates:
            number = reserved_by_owner.get(agent.name) or (
                agent.name not in reserved_only_names and next(unreserved_numbers, 0)
            )
            if number and agent in idle_agents:
                self._task_service.dispatch_task(agent, self._task_board.get(format_task_id(number)))
                has_assigned = True
        return has_assigned

    def _is_lead_assigning_tasks(self) -> bool:
        """Return whether the lead's next tool call may assign a task, which an idle teammate must not claim first."""
        calls = self._session.lead.conversation.list_pending_calls()
        return bool(calls) and calls[0].name in _ASSIGNMENT_TOOLS and self._session.lead.activity.state != "needs_you"

    def _on_entry_appended(self, event: EntryAppended) -> None:
        if self._is_assignment_deferred and event.agent == LEAD:
            self._change_notifier.notify_changed()

    def _report_team_idle(self, wake: bool) -> None:
        """Tell the lead that the team is idle. Deferred while the lead is busy, since it may create more tasks."""
        lead = self._session.lead
        if lead.busy or not self._mailbox.is_idle_report_pending or any(each() for each in self.work_predicates):
            return
        open_tasks = self._task_board.list_open_tasks(self._session.id)
        open_numbers = {task.number for task in open_tasks}
        if (
            open_numbers
            and self._session.requests.interactive
            and open_numbers <= self._task_board.list_waiting_for_review()
        ):
            return  # only the user can advance them, and the lead is told after that
        self._mailbox.set_idle_report_pending(False)
        lines = [format_task_line(task) for task in open_tasks[:_MAX_LISTED_TASKS]]
        lines += [f"and {len(open_tasks) - _MAX_LISTED_TASKS} more"] if len(open_tasks) > _MAX_LISTED_TASKS else []
        text = "These tasks are not done:\n" + "\n".join(lines) if open_tasks else _NO_OPEN_TASKS_MESSAGE
        if names := self._list_unstarted_teammates({task.owner for task in open_tasks}):
            text += f"\n{format_list(names)} never started. {START_TEAMMATE_INSTRUCTION}"
        can_continue = lead.last_turn is None or lead.last_turn.outcome in ("done", "interrupted")
        self._mailbox.send_to_lead(f"The team has run out of work. {text}", wake=wake and can_continue)

    def _list_unstarted_teammates(self, owners: set[str]) -> list[str]:
        """Return the teammates that have sent no request, except for the `owners` of open tasks."""
        agents = (self._session.agents.get(member.name) for member in self._roster.list_current_members())
        return [agent.name for agent in agents if agent and not (agent.conversation.messages or agent.name in owners)]

    def _on_turn_ended(self, event: TurnEnded) -> None:
        agent = self._session.agents.get(event.agent)
        if agent is None or agent.role.kind == "subagent" or not self._session.running:
            return
        self._change_notifier.notify_changed()
        was_revoked = agent.name in self._revoked_agent_names
        self._revoked_agent_names.discard(agent.name)
        if event.outcome == "done" or (was_revoked and event.outcome == "interrupted"):
            return
        with self._session.store.transaction():
            if agent.role.kind == "teammate" and event.limit not in (SHUTDOWN_HALT_REASON, WORKTREE_HALT_REASON):
                self._deactivate_teammate(agent, event)
            self._reconcile_team(may_wake_lead=agent.name != LEAD)  # an interrupt must not start a new lead turn

    def _deactivate_teammate(self, agent: Agent, turn_end: TurnEnded) -> None:
        name = agent.name
        attempt = self._task_service.find_open_attempt(name)
        is_temporary = turn_end.provider_unavailable or "budget" in turn_end.limit
        if turn_end.outcome == "interrupted":
            self._roster.update(name, state="paused")
        elif attempt and not (attempt.is_in_review or is_temporary):
            self._get_attempt_supervisor().drop_attempt(attempt, turn_end.text)
        elif turn_end.outcome == "halted":
            self._roster.update(name, state="halted", reason=turn_end.text)
            self._mailbox.send_to_lead(f"{name} has halted. {turn_end.text}", wake="budget" not in turn_end.limit)
        else:
            self._roster.update(name, state="failed", reason=turn_end.text)
            suspended = self._session.load_value(_SUSPENDED_TEAMMATES_KEY, set[str], set()) - {name}
            lead = self._session.lead
            if turn_end.provider_unavailable:
                suspended.add(name)
                task = self._task_board.find_task_by_owner(self._session.id, name)
                claim = f" It keeps {task.id}." if task else ""
            else:
                claim = self._task_service.release_tasks(name, "failed")
            self._session.save_value(_SUSPENDED_TEAMMATES_KEY, suspended)
            text = f"{name} failed. {turn_end.text}{claim}"
            lead.add_notice(text, "error")
            same_outage = turn_end.provider_unavailable and lead.last_turn and lead.last_turn.provider_unavailable
            self._mailbox.send_to_lead(f"{text} A message makes it try again.", wake=not same_outage)

    def resume_failed_teammates(self, reclaim: bool = True) -> None:
        """Restart the teammates that failed because their provider was unavailable.

        With `reclaim`, also restart those that failed for another reason, if the task that they released is unowned.
        """
        failed = [member.name for member in self._roster.list_current_members() if member.state == "failed"]
        if not failed:
            return
        with self._session.store.transaction():
            suspended = self._session.load_value(_SUSPENDED_TEAMMATES_KEY, set[str], set())
            for name in failed:
                assignment_messages = self._reclaim_released_task(name) if reclaim else []
                if assignment_messages or name in suspended:
                    self._roster.reactivate_teammate(name)
                    self._mailbox.send_message(self._session.agents[name], RETRY_NOTE, wake=True)
                    for message in assignment_messages:
                        self._session.agents[name].post_message(message)

    async def reactivate_on_input(self, agent: Agent, message: UserMessage) -> list[UserMessage]:
        if agent.role.kind == "lead" and message.origin == "user":
            self.resume_failed_teammates(reclaim=False)
        if agent.role.kind != "teammate":
            return []
        with self._session.store.transaction():
            self._roster.reactivate_teammate(agent.name)
            if message.origin == "user":
                self._roster.update(agent.name, reminder_count=0)
            return self._reclaim_released_task(agent.name) if message.origin == "user" or message.sender == LEAD else []

    def _reclaim_released_task(self, name: str) -> list[UserMessage]:
        """Reclaim the task that teammate `name` released on failure, so that its retry turn is not read-only."""
        session = self._session
        if (
            session.mode == "plan"
            or self._task_board.find_task_by_owner(session.id, name)
            or self._task_board.find_reserved_task(session.id, name)
        ):
            return []
        unreserved_tasks = (
            self._task_board.get(format_task_id(number))
            for number, owner in self._task_board.list_ready_tasks(session.id)
            if not owner
        )
        task = next((task for task in unreserved_tasks if task.previous_owner == name), None)
        return (
            [create_note(self._task_service.build_assignment_message(self._task_service.claim(task.id, name)))]
            if task
            else []
        )

    def _emit_roster_changes(self) -> None:
        if (team := self._statuses.list_teammate_statuses()) != self._last_emitted_statuses:
            self._last_emitted_statuses = team
            self._session.emit(RosterChanged(tuple(team)))

    async def flush_pending_changes(self) -> bool:
        self._change_notifier.notify_changed()
        self._change_notifier.flush()
        return self._has_attempts() and await self._get_attempt_supervisor().wait_for_comparisons()

    def _has_attempts(self) -> bool:
        return any(member.attempt for member in self._roster.list_members())

    def get_incomplete_reasons(self) -> list[str]:
        team = {status.name: status for status in self._statuses.list_teammate_statuses()}
        reasons = self._get_attempt_supervisor().list_undecided_tasks() if self._has_attempts() else []
        waiting_numbers = self._task_board.list_waiting_for_review() if team else set()
        for task in self._task_board.list_open_tasks(self._session.id) if team else ():
            if task.number in waiting_numbers:
                continue  # the review gives its own reason, unless it waits for the user
            if owner := team.get(task.owner):
                reasons.append(
                    f"{task.id} is unfinished ({owner.name}: {describe_teammate_status(owner, None).rstrip('.')})."
                )
            elif task.previous_owner in team:
                reasons.append(f"{task.id} is unfinished: {task.previous_owner} gave it back.")
            elif task.on_hold and self._task_board.list_attempts(task):
                reasons.append(f"{task.id} is unfinished: no attempt at it is left.")
        return reasons
