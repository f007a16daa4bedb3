"""Determines what an idle teammate is waiting for."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.models.messages import AssistantMessage, ToolResult, UserMessage
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.events import TeammateStatus, WaitReason
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import Task, format_task_ids

JOB_WAIT_TIMEOUT_SECONDS = 600
"""A job that runs longer is probably a server, so its teammate no longer counts as waiting for it."""


class TeammateStatusReader:
    def __init__(
        self,
        session: Session,
        jobs: JobManager,
        change_notifier: TeamChangeNotifier,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
    ) -> None:
        self._session = session
        self._jobs = jobs
        self._change_notifier = change_notifier
        self._task_board = task_board
        self._roster = roster
        self._request_store = request_store

    def list_teammate_statuses(
        self,
    ) -> list[TeammateStatus]:
        session = self._session
        members = self._roster.list_members()
        if not members:
            return []
        tasks_by_owner = self._task_board.get_tasks_by_owner(session.id)
        plans = self._request_store.get_open_requests("plan")
        shutdowns = self._request_store.get_open_requests("shutdown")
        result = []
        for member in members:
            name = member.name
            task = tasks_by_owner.get(member.name)
            agent = session.agents.get(member.name)
            wait: tuple[WaitReason, str] = ("plan", plans[name].id) if name in plans else ("", "")
            if agent and member.state == "active" and not agent.busy and name not in plans:
                wait = self._get_wait_reason(agent, task)
            task_id = task.id if task else ""
            worker = agent.assigned_host.name if agent and isinstance(agent.assigned_host, RemoteHost) else ""
            result.append(
                TeammateStatus(
                    name, member.role, member.state, member.reason, task_id, *wait, name in shutdowns, worker
                )
            )
        return result

    def _get_wait_reason(self, agent: Agent, task: Task | None) -> tuple[WaitReason, str]:
        session = agent.session
        next_task = task or self._task_board.find_reserved_task(session.id, agent.name)
        if next_task and next_task.open_blockers:
            return "task", format_task_ids(next_task.open_blockers)
        if task and (awaited_agent := session.agents.get(self.get_awaited_agent_name(agent))) and awaited_agent.busy:
            return "reply", awaited_agent.name
        for job in self._jobs.list_jobs() if task else ():
            if (job.agent, job.state, job.wakes_agent) == (
                agent.name,
                "running",
                True,
            ) and job.elapsed_seconds < JOB_WAIT_TIMEOUT_SECONDS:
                self._change_notifier.notify_after(JOB_WAIT_TIMEOUT_SECONDS - job.elapsed_seconds)
                return "job", job.id
        return "", ""

    def get_awaited_agent_name(self, agent: Agent) -> str:
        """Return the name of the agent whose reply the idle `agent` probably expects, or ""."""
        return LEAD if self.find_failed_completion(agent) else _get_last_recipient(agent)

    def find_failed_completion(self, agent: Agent) -> str:
        """Return the id of the task whose `complete_task` failed in the last turn of `agent`.

        Return "" if there is none, or if the agent then started a job or sent a message.
        """
        task = self._task_board.find_task_by_owner(agent.session.id, agent.name)
        reply_count = 0
        if task is None or task.open_blockers or _get_last_recipient(agent):
            return ""
        for message in reversed(agent.conversation.messages):
            if isinstance(message, AssistantMessage):
                reply_count += not message.calls
                if reply_count != 1 or any(call.arguments.get("run_in_background") for call in message.calls):
                    break
            elif isinstance(message, ToolResult) and message.name == "complete_task":
                return task.id if reply_count and message.is_error and message.summary != "interrupted" else ""
        return ""


def _get_last_recipient(agent: Agent) -> str:
    """Return the recipient if the last tool call of `agent` was `send_message`, which was probably a question."""
    for message in reversed(agent.conversation.messages):
        if isinstance(message, UserMessage) and message.origin != "note":
            break
        if isinstance(message, AssistantMessage) and message.calls:
            last = message.calls[-1]
            recipient_name = str(last.arguments.get("to", "")) if last.name == "send_message" else ""
            return next(
                (name for name in agent.session.agents if name.lower() == recipient_name.strip(" @").lower()), ""
            )
    return ""
