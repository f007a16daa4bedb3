"""Spawns teammates, requests plans from them, and shuts them down."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.system_prompt import update_tool_specs
from harness_tui.core.errors import HarnessError, TurnHaltedError
from harness_tui.core.models.messages import ToolCall
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.plan_review import PLAN_REQUIRED_RESTRICTION, PlanReviewService
from harness_tui.core.team.request_store import TeamRequest, TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import format_task_ids, validate_required_text
from harness_tui.core.team.teammate_roles import takes_unowned_tasks

SHUTDOWN_HALT_REASON = "shutdown"
START_TEAMMATE_INSTRUCTION = (
    "A prompt alone starts no work: to have it done, call create_task, or send_message if it needs no edits."
)
_RECIPIENT_PARAMETERS = {
    "create_task": "owner",
    "update_task": "owner",
    "spawn_teammate": "name",
    "send_message": "to",
    "request_plan": "teammate",
}
"""For each tool that can give a teammate work, the parameter that names the teammate."""
_REQUIRED_TEAMMATE_TOOLS = ("complete_task", "send_message", "submit_plan")


class TeamService:
    def __init__(
        self,
        session: Session,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        mailbox: Mailbox,
        task_service: TaskService,
        plans: PlanReviewService,
    ) -> None:
        self._session = session
        self._plans = plans
        self._task_board = task_board
        self._task_service = task_service
        self._roster = roster
        self._mailbox = mailbox
        self._request_store = request_store
        self.context_provider = ContextProvider("your team", self._describe_team, resend_on_change=False)
        self.identity_provider = ContextProvider("your role", self._describe_identity)

    def spawn_teammate(
        self,
        name: str,
        role: str,
        prompt: str,
        task_id: str,
        require_plan: bool,
        model: str,
        agent_name: str = "",
        effort: str = "",
        has_worktree: bool = False,
    ) -> str:
        """Create or reuse teammate `name`, and return a confirmation. It stays idle while `task_id` is blocked.

        `model` and `effort` replace those of the agent file `agent_name`.
        """
        profile = None
        if agent_name:
            profile, file_model, file_effort = self._roster.roles.load_agent_file(agent_name, has_worktree)
            if not self._roster.find(name):  # an existing teammate keeps what /model and /effort chose
                model = model.strip() or file_model
                effort = effort.strip() or file_effort
        with self._session.store.transaction():
            existing_member = self._roster.find(name)
            agent = self._roster.add_teammate(name, role, model, effort, profile)
            self._request_store.close("shutdown", agent.name, "withdrawn")
            if existing_member and not self._task_service.find_open_attempt(agent.name):
                self._roster.update(agent.name, attempt="")
            if require_plan:
                self._plans.require_plan_approval(agent.name)
            text, is_blocked = self._reserve_task(agent, task_id) if task_id.strip() else ("", False)
            # A new teammate without a task could only reply that it is waiting, so its prompt waits instead.
            awaits_task = takes_unowned_tasks(self._roster.get(agent.name), agent.role)
            is_deferred = awaits_task and not (task_id.strip() or existing_member or require_plan)
            self._mailbox.queue_initial_prompt(
                agent, validate_required_text(prompt, "prompt"), should_wake=not (is_blocked or is_deferred)
            )
            self._mailbox.set_idle_report_pending(True)
            if task_id.strip() and not is_blocked:
                self._task_service.dispatch_task(agent, self._task_board.get(task_id))
        confirmation = f"{agent.name} {'is awake again' if existing_member else 'has joined'}{text}."
        if is_deferred and not self._has_upcoming_work(agent.name):
            return f"{confirmation} {START_TEAMMATE_INSTRUCTION}"
        if is_deferred:
            confirmation += " It starts with its first task or message."
        if profile and not awaits_task:
            confirmation += " It cannot edit files, so it takes only the tasks that you assign to it."
        return f"{confirmation} Do not poll: you are woken when you are needed, even after your last reply."

    def _has_upcoming_work(self, name: str) -> bool:
        """Return whether a pending task, or a later call of the lead's current reply, is left to start teammate `name`.

        Each other idle teammate without a task or message of its own takes one unowned task first.
        """
        session = self._session
        pending_tasks = [task for task in self._task_board.list_open_tasks(session.id) if task.status == "pending"]
        recipients = {task.owner.lower() for task in pending_tasks}
        unowned_count = sum(not task.owner for task in pending_tasks)
        for call in session.lead.conversation.list_pending_calls():
            recipient = _get_work_recipient(call)
            recipients.add(recipient)
            if call.name == "create_task":
                unowned_count += not recipient
            elif recipient and call.arguments.get("task_id"):
                unowned_count -= 1
        if not recipients.isdisjoint((name.lower(), "*")):
            return True
        agents = (session.agents.get(member.name) for member in self._roster.list_current_members())
        idle_names = {agent.name.lower() for agent in agents if agent and not (agent.busy or agent.task)}
        return unowned_count > len(idle_names - recipients - {name.lower()})

    def request_plan(self, name: str, subject: str) -> str:
        """Make teammate `name` read-only and ask it for a plan. `subject` is a task id or free text."""
        with self._session.store.transaction():
            agent = self._session.agents[self._roster.get(name).name]
            self._plans.require_plan_approval(agent.name)
            task = self._task_board.find(subject)
            plan_subject = task.title if task else validate_required_text(subject, "task")
            self._mailbox.send_message(
                agent, f"Send me a plan for: {plan_subject}\n{PLAN_REQUIRED_RESTRICTION}", wake=True, sender=LEAD
            )
            has_no_task = not self._task_board.find_task_by_owner(self._session.id, agent.name)
            if task and has_no_task and task.status == "pending" and not self._reserve_task(agent, task.id)[1]:
                self._task_service.dispatch_task(agent, task)
        return f"{agent.name} can now only read, until you approve its plan. The plan will wake you."

    def request_shutdown(self, name: str) -> TeamRequest:
        with self._session.store.transaction():
            name = self._roster.get(name).name
            return self._request_store.get_open_requests("shutdown").get(name) or self._request_store.open(
                "shutdown", name
            )

    def stop_teammate(self, name: str) -> None:
        """Request the shutdown of teammate `name` and interrupt its current step. Used for the user's stop action."""
        self._session.agents[self.request_shutdown(name).teammate].interrupt()

    def _reserve_task(self, agent: Agent, task_id: str) -> tuple[str, bool]:
        """Reserve `task_id` for `agent`. Return a suffix for the confirmation, and whether the task is blocked."""
        task = self._task_board.get(task_id)
        owned_task = self._task_board.find_task_by_owner(self._session.id, agent.name)
        if owned_task and owned_task.id != task.id:
            raise HarnessError(
                f"{agent.name} holds {owned_task.id} already, and can hold only one task at a time.", "busy"
            )
        if not owned_task:
            if not task.is_open or (task.status == "in_progress" and task.session == self._session.id):
                self._task_board.claim(task.id, self._session.id, agent.name)  # raises an error that gives the reason
            task = self._task_service.assign(task, LEAD, agent.name)
        if task.open_blockers:
            return f", and will get {task.id}, which is blocked by {format_task_ids(task.open_blockers)}", True
        return f", and has {task.id}", False

    async def halt_if_shutdown_requested(self, agent: Agent) -> None:
        if agent.role.kind == "teammate" and agent.name in self._request_store.get_open_requests("shutdown"):
            raise TurnHaltedError("Shutting down, as asked.", SHUTDOWN_HALT_REASON)

    async def add_required_tools(self, agent: Agent) -> None:
        """Add the tools needed to finish a task, since a small-context model starts with file and shell tools only."""
        if agent.role.kind == "teammate" and agent.small_context:
            update_tool_specs(
                agent, (self._session.tools[name].spec for name in _REQUIRED_TEAMMATE_TOOLS), "it joined the team"
            )

    def _describe_identity(self, agent: Agent) -> str:
        """This is not in the system prompt, so that teammates share its cache entry."""
        member = self._roster.find(agent.name) if agent.role.kind == "teammate" else None
        return f"You are {member.name}. Your role: {member.role}" if member else ""

    def _describe_team(self, agent: Agent) -> str:
        members = self._roster.list_current_members() if agent.role.kind != "subagent" else []
        lines = (f"- {member.name}: {member.role[:200]}" for member in members)
        return "The teammates (list_teammates says what each is doing):\n" + "\n".join(lines) if members else ""


def _get_work_recipient(call: ToolCall) -> str:
    """Return the lower-case name of the teammate that `call` gives a task or message, or an empty string."""
    if call.name == "spawn_teammate" and not call.arguments.get("task_id"):
        return ""
    recipient = call.arguments.get(_RECIPIENT_PARAMETERS.get(call.name, "")) or ""
    return str(recipient).strip().removeprefix("@").lower()
