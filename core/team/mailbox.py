"""Messages between agents and from the board. Inboxes are stored, so each message is delivered once, in order."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.truncation import truncate_to_file
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import EntryAppended, TurnEnded
from harness_tui.core.models.messages import AssistantMessage, UserMessage
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import validate_required_text
from harness_tui.core.team.wait_reasons import TeammateStatusReader

BOARD_SENDER = "board"
MAX_UNREAD_MESSAGES = 1000
MAX_REPORT_CHARS = 8000  # kept small, because the lead may receive many reports at once
_IDLE_REPORT_PENDING_KEY = "team/owed"
_MAX_RECOVERY_ENTRIES = 50


class Mailbox:
    def __init__(
        self,
        session: Session,
        change_notifier: TeamChangeNotifier,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        statuses: TeammateStatusReader,
    ) -> None:
        self._session = session
        self._change_notifier = change_notifier
        self._request_store = request_store
        self._statuses = statuses
        self._roster = roster
        # by teammate: the entry id and text of the reply not yet forwarded to the lead
        self._pending_replies: dict[str, tuple[int, str]] = {}
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.subscribe(TurnEnded, self._on_turn_ended)

    def send(self, sender: Agent, recipient_name: str, content: str) -> list[str]:
        """Send `content` to `recipient_name`, or to all agents for "*", and return the recipients' names.

        A broadcast does not wake the lead. Raises `HarnessError` if there is no valid recipient or an inbox is full.
        """
        content = validate_required_text(content, "message")
        broadcast = recipient_name.strip() == "*"
        shutdown_requests = self._request_store.get_open_requests("shutdown")
        if broadcast:
            everyone = (LEAD, *(member.name for member in self._roster.list_current_members()))
            names = [name for name in everyone if name != sender.name and name not in shutdown_requests]
        else:
            names = [
                LEAD
                if recipient_name.strip().removeprefix("@").lower() == LEAD
                else self._roster.get(recipient_name).name
            ]
        if not names or names == [sender.name]:
            raise HarnessError("That message has no recipient other than you.", "invalid_argument")
        if names[0] in shutdown_requests:
            raise HarnessError(f"{names[0]} is shutting down, and would not read it.", "invalid_state")
        with self._session.store.transaction():
            for name in names:
                recipient = self._session.agents[name]
                if sum(item.triggers_turn for item in recipient.inbox.items) >= MAX_UNREAD_MESSAGES:
                    raise HarnessError(
                        f"{name} has {MAX_UNREAD_MESSAGES:,} unread messages, so nothing was sent.", "limit_exceeded"
                    )
                self.send_message(recipient, content, wake=not (broadcast and name == LEAD), sender=sender.name)
        return names

    def send_message(
        self, recipient: Agent, text: str, wake: bool, sender: str = BOARD_SENDER, display_text: str = ""
    ) -> None:
        """Redact `text` and post it to the inbox of `recipient`. With `wake`, it starts a turn."""
        redact = self._session.config.redact
        recipient.post_message(
            UserMessage(redact(text), origin="mail", sender=sender, display_text=redact(display_text)), wake
        )
        if wake and recipient.role.kind == "teammate":
            self.set_idle_report_pending(True)

    def queue_initial_prompt(self, teammate: Agent, prompt: str, should_wake: bool) -> None:
        """Queue `prompt` without starting a turn. The coordinator starts it, so the first request includes the task."""
        teammate.inbox.put(UserMessage(self._session.config.redact(prompt), origin="mail", sender=LEAD), should_wake)
        self._change_notifier.notify_changed()

    def withdraw_unread(self, recipient: Agent, text_prefix: str) -> None:
        """Remove the unread board messages of `recipient` that start with `text_prefix`."""
        for item in recipient.inbox.items:
            if item.message.sender == BOARD_SENDER and item.message.text.startswith(text_prefix):
                recipient.inbox.remove(item)

    def send_to_lead(self, text: str, wake: bool, sender: str = BOARD_SENDER) -> None:
        self.send_message(self._session.lead, text, wake, sender)

    @property
    def is_idle_report_pending(self) -> bool:
        """Whether a teammate was given work since the lead was last told that the team is idle."""
        return self._session.load_value(_IDLE_REPORT_PENDING_KEY, bool, False)

    def set_idle_report_pending(self, is_pending: bool) -> None:
        self._session.save_value(_IDLE_REPORT_PENDING_KEY, is_pending)

    def _on_entry_appended(self, event: EntryAppended) -> None:
        reply = event.entry
        agent = self._session.agents.get(event.agent)
        if isinstance(reply, AssistantMessage) and agent and agent.role.kind == "teammate" and not reply.calls:
            self._pending_replies[agent.name] = (event.id, reply.text)

    def _on_turn_ended(self, event: TurnEnded) -> None:
        if pending_reply := self._pending_replies.pop(event.agent, None):
            is_incomplete = event.outcome in ("interrupted", "failed")
            if agent := self._session.agents.get(event.agent):
                self._report_reply(agent, pending_reply[0], "" if is_incomplete else pending_reply[1])

    async def forward_pending_reply(self, agent: Agent) -> None:
        if reply := self._pending_replies.pop(agent.name, None):
            self._report_reply(agent, *reply)

    async def forward_reply_on_input(self, agent: Agent, message: UserMessage) -> list[UserMessage]:
        """Forward the reply after which `agent` goes on with `message`, before any wait lets later events pass it."""
        await self.forward_pending_reply(agent)
        return []

    async def forward_unreported_replies(self) -> None:
        """Forward the replies that were stored but not reported before the previous process exited, oldest first."""
        replies = [
            (entry_id, member.name, entry.text)
            for member in self._roster.list_current_members()
            for entry_id, entry in self._session.agents[member.name].conversation.read_history(
                limit=_MAX_RECOVERY_ENTRIES
            )
            if entry_id > member.last_reported_entry_id and isinstance(entry, AssistantMessage) and not entry.calls
        ]
        for entry_id, name, text in sorted(replies):
            self._report_reply(self._session.agents[name], entry_id, text)

    def _report_reply(self, agent: Agent, entry_id: int, text: str) -> None:
        with self._session.store.transaction():
            self._roster.update(agent.name, last_reported_entry_id=entry_id)
            if text.strip():
                self.send_to_lead(
                    truncate_to_file(text, MAX_REPORT_CHARS, agent.get_output_path(f"reply-{entry_id}")),
                    False,
                    agent.name,
                )
            task, member = self._statuses.find_failed_completion(agent), self._roster.find(agent.name)
            if task and member and task != member.attempt:  # an attempt drops out instead
                instruction = "Answer it or fix the task; otherwise it is told to try again."
                self.send_to_lead(
                    f"{agent.name} has stopped, after complete_task failed for {task}. {instruction}", wake=True
                )
