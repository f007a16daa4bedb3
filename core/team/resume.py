"""Recovery after a restart: reports interrupted teammates to the user, and open plan requests to the lead."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import ToolOutcome
from harness_tui.core.events import Notice
from harness_tui.core.models.messages import ToolCall, create_note
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.roster import TeamRoster

RETRY_NOTE = "Your last turn ended with an error. Continue where it stopped."
_HISTORY_LIMIT = 100
_ATOMIC_TOOLS = {
    "create_task",
    "update_task",
    "claim_task",
    "spawn_teammate",
    "send_message",
    "request_plan",
    "review_plan",
    "request_shutdown",
}


async def recover_call(agent: Agent, request: ToolCall) -> ToolOutcome | None:
    """Return an error result for an interrupted atomic tool call, or None for any other tool.

    These tools store their change and their result in one transaction, so a call without a result had no effect.
    """
    if request.name not in _ATOMIC_TOOLS:
        return None
    text = "The call was interrupted before it had any effect. Repeat it if it is still needed."
    return ToolOutcome(text, is_error=True, summary="interrupted", error_code="interrupted")


def _has_failed_last_turn(agent: Agent) -> bool:
    """Read the stored history, in which only notices can follow the end of the last turn."""
    for _, entry in reversed(agent.conversation.read_history(limit=_HISTORY_LIMIT)):
        if not isinstance(entry, Notice) or entry.ends_turn:
            return isinstance(entry, Notice) and entry.level == "error"
    return False


class TeamResumer:
    def __init__(
        self,
        session: Session,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        mailbox: Mailbox,
    ) -> None:
        self._session = session
        self._task_board = task_board
        self._roster = roster
        self._request_store = request_store
        self._mailbox = mailbox
        self._should_retry_lead = False

    async def resume_team(
        self,
    ) -> None:
        session = self._session
        lead_failed = session.resumed and _has_failed_last_turn(session.lead)
        self._should_retry_lead = lead_failed and not session.requests.interactive
        members = self._roster.list_current_members() if session.resumed else []
        if not members:
            return
        interrupted_names = self._roster.store.get_working_agent_names()
        tasks_by_owner = self._task_board.get_tasks_by_owner(session.id)
        names = [
            f"{member.name} ({tasks_by_owner[member.name].id})" if member.name in tasks_by_owner else member.name
            for member in members
            if member.name in interrupted_names
        ]
        with session.store.transaction():
            if names:
                session.lead.add_notice(
                    f"Interrupted when the app stopped, and now carrying on: {', '.join(names)}.", "warning"
                )
            # The lead does not resume automatically, and the team may be waiting for its turn.
            if LEAD in interrupted_names or lead_failed:
                self._mailbox.set_idle_report_pending(True)
                for plan in self._request_store.get_open_requests("plan").values():
                    self._mailbox.send_to_lead(
                        f"{plan.id}, the plan of {plan.teammate}, still waits for review_plan.", wake=True
                    )

    async def retry_failed_turn(self) -> bool:
        """Repeat the lead's failed turn if a resumed headless run would otherwise end without having started one."""
        lead = self._session.lead
        if not self._should_retry_lead or lead.last_turn or lead.busy:
            return False
        lead.post_message(create_note(RETRY_NOTE))
        return lead.busy
