"""An agent, and the start and end of its turns. The lead, teammates and subagents differ only in their `Role`."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from harness_tui.core.agent import agent_store
from harness_tui.core.agent.conversation import Conversation
from harness_tui.core.agent.inbox import Inbox
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session_context import SessionContext
from harness_tui.core.agent.token_estimator import TokenEstimator
from harness_tui.core.errors import SettingsError, TurnHaltedError
from harness_tui.core.events import Activity, ActivityState, EffortChanged, ModelChanged, Notice, NoticeLevel, TurnEnded
from harness_tui.core.host.interface import Host
from harness_tui.core.models.exchange import ProviderUnavailableError
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.models.provider_allowlist import mentions_model
from harness_tui.core.settings.restrictions import parse_effort

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model

SMALL_CONTEXT_TOKENS = 20_000
"""A model with a smaller context window gets a short system prompt and only the file and shell tools."""


class AgentLoop(Protocol):
    """The steps of an agent that involve tools or lifecycle callbacks. `TurnLoop` implements them."""

    async def run_turn(self, agent: Agent) -> str:
        """Run rounds until the model has finished and the inbox is empty. Return the last reply's text."""

    async def resolve_pending_calls(self, agent: Agent) -> None:
        """Give a result to each call that an interruption left without one."""

    async def prepare_model_call(self, agent: Agent, model: Model) -> None:
        """Wait until `agent` may send a request to `model`. Raises `TurnHaltedError` if a limit forbids it."""


class Agent:
    def __init__(
        self,
        session: SessionContext[Agent],
        loop: AgentLoop,
        id_: int,
        name: str,
        role: Role,
        model: str,
        working_directory: Path,
    ) -> None:
        self.session = session
        self.loop = loop
        self.id = id_
        self.name = name
        self.role = role
        self.preferred_model = session.models.resolve(model)
        session.models.allowlist.approve_spec(self.preferred_model.spec)  # a resumed teammate's was approved earlier
        self.model = self.preferred_model  # a fallback while `preferred_model` has an outage
        self.effort = ""  # if not empty, it replaces the effort that the settings give `model`
        self.working_directory: Path = working_directory
        self.assigned_host: Host | None = None  # set together with a working directory on another machine
        self.env: dict[str, str] = {}  # added to its commands' environment
        self.task = ""  # the task that its usage is billed to
        self.restriction = ""  # if not empty, the reason why the agent is read-only
        self.awaits_message = False  # set by a tool to end the turn without another model request
        self.parent: Agent | None = None
        self.conversation = Conversation(session.store, id_, name, f"{session.id}-{id_}", session.emit)
        self.inbox = Inbox(session.store, id_, name, session.emit)
        self.activity = Activity(name, "idle", "", time.time())
        self.last_text = ""  # the text of this turn's latest reply
        self.round_count = 0  # since the last user message
        self.last_turn: TurnEnded | None = None
        self.token_estimator = TokenEstimator(self.conversation)
        self._turn_task: asyncio.Task[None] | None = None
        self._stopping = False
        self._reported_warnings: set[str] = set()

    @property
    def host(self) -> Host:
        """The machine that holds `working_directory`: `assigned_host`, or else the parent's or the session's."""
        return self.assigned_host or (self.parent or self.session).host

    @property
    def gateway_name(self) -> str:
        """The name that identifies this agent to a gateway."""
        return "subagent" if self.role.kind == "subagent" else self.name

    @property
    def busy(self) -> bool:
        return self._turn_task is not None

    @property
    def small_context(self) -> bool:
        return self.model.window < SMALL_CONTEXT_TOKENS

    def post_message(self, message: UserMessage, trigger_turn: bool = True) -> None:
        """Queue `message` for the next round, as part of the current transaction if there is one."""
        self.inbox.put(message, trigger_turn)
        if message.origin == "user":
            self.session.models.outages.end_pauses()  # the user may have added credit
        if trigger_turn:
            self.session.store.call_after_commit(self.start_pending_turn)

    def start_pending_turn(self) -> None:
        if self.inbox.has_turn_trigger:
            self.try_start_turn(self._run_turn)

    def try_start_turn(self, turn_function: Callable[[], Awaitable[str]]) -> bool:
        """Run `turn_function` as an interruptible turn, with new input queued. Return False if the agent is busy."""
        if self.busy or not self.session.running or self.session.agents.get(self.name) is not self:
            return False
        self.start_turn(turn_function)
        return True

    def start_turn(self, turn_function: Callable[[], Awaitable[str]] | None = None) -> None:
        """Start a turn of an idle agent, even if the session is not running."""
        self._stopping = False
        self._turn_task = asyncio.create_task(self._execute_turn(turn_function or self._run_turn), name=self.name)
        self.set_activity("thinking")

    def interrupt(self) -> None:
        if self._turn_task and not self._stopping:
            self._stopping = True
            # A task that is cancelled before its first step would skip its clean-up.
            asyncio.get_running_loop().call_soon(self._turn_task.cancel)

    async def wait_until_idle(self) -> TurnEnded | None:
        while self._turn_task:
            await asyncio.wait([self._turn_task])
        return self.last_turn

    def add_notice(self, text: str, level: NoticeLevel = "info", echo: bool = False) -> None:
        """Store a notice in this agent's transcript. The model never sees it."""
        if self.role.kind == "lead" and not self.busy and self.last_turn and self.last_turn.outcome == "done":
            self._deliver_earlier_mail()
        self.conversation.append(Notice(self.session.config.redact(text), level, echo=echo))

    def _deliver_earlier_mail(self) -> None:
        """Move mail that starts no turn into the conversation, so that a later notice does not precede it there."""
        items = list(takewhile(lambda each: each.is_passive, self.inbox.items))
        if any(item.message.origin == "mail" for item in items):
            with self.session.store.transaction():
                for item in filter(self.inbox.remove, items):
                    self.conversation.append(item.message)

    def set_activity(self, state: ActivityState, detail: str = "") -> None:
        if (state, detail) != (self.activity.state, self.activity.detail):
            started_at = self.activity.started_at if state == self.activity.state == "thinking" else time.time()
            self.activity = Activity(self.name, state, detail, started_at, str(self.working_directory))
            self.session.emit(self.activity)

    def set_model(self, spec: str, persist: bool = True) -> None:
        """Switch to the model `spec`. With `persist`, the choice is stored with the session."""
        self.preferred_model = self.session.models.resolve(spec)
        self.session.models.allowlist.approve_spec(self.preferred_model.spec)
        if persist:
            self.session.save_value(f"model/{self.name}", self.preferred_model.spec)
        self.set_active_model(self.preferred_model)
        self.session.models.outages.allow_requests([self.model.spec])

    def resolve_delegate_model(self, name: str, base_model: Model | None = None) -> str:
        """Return the spec for a subagent, teammate or hook that requests `name`, and report a substitution once.

        `base_model` replaces `preferred_model`. Raises `SettingsError` for a provider that is unknown or not listed.
        """
        session = self.session
        if (unlisted_spec := session.models.find_unlisted_spec(name)) and self._is_model_approved(unlisted_spec):
            session.models.approve_model(unlisted_spec)
        model = session.models.resolve_preferred_model(name, base_model or self.preferred_model)
        if warning := session.models.describe_substitution(name, model):
            session.store.call_after_commit(lambda: session.lead.warn_once(warning))
        return model.spec

    def _is_model_approved(self, spec: str) -> bool:
        """Whether the user lets agents choose `spec`: by `bypass` mode, by `--trust`, or by naming it in a message."""
        session = self.session
        if session.mode == "bypass" or session.config.flags.trust:
            return True
        entries = (entry for agent in {session.lead, self} for _, entry in agent.conversation.read_history())
        messages = (entry for entry in entries if isinstance(entry, UserMessage) and entry.origin == "user")
        return any(mentions_model(message.display_text or message.text, spec) for message in messages)

    def warn_once(self, text: str) -> None:
        if text not in self._reported_warnings:
            self._reported_warnings.add(text)
            self.add_notice(text, "warning")

    def set_active_model(self, model: Model) -> None:
        """Send the next requests to `model`, without changing `preferred_model`."""
        self.model = model
        self.session.emit(ModelChanged(self.name, model.spec))

    def set_effort(self, effort: str) -> None:
        """Use `effort`, up to the settings' limit, from the next request. Raises `SettingsError` if it is unknown."""
        effort = self.session.config.restrictions.limit_effort(parse_effort(effort))
        if effort != self.effort:
            self.effort = effort
            self.session.emit(EffortChanged(self.name, effort))

    def get_output_path(self, name: str) -> Path:
        """Return a path for output that is too large to send. The agent may read it without approval."""
        return self.session.output_directory / f"{self.id}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.txt"

    async def _run_turn(self) -> str:
        return await self.loop.run_turn(self)

    async def _execute_turn(self, turn_function: Callable[[], Awaitable[str]]) -> None:
        self.last_text = ""
        try:
            self._save_working_flag(working=True)
            turn_end = TurnEnded(self.name, "done", await turn_function())
        except asyncio.CancelledError:
            turn_end = TurnEnded(self.name, "interrupted", "Interrupted.")
        except TurnHaltedError as halt:
            turn_end = TurnEnded(self.name, "halted", str(halt), halt.limit)
        except Exception as error:
            turn_end = TurnEnded(
                self.name,
                "failed",
                self.session.format_error(error),
                misconfigured=isinstance(error, SettingsError),
                provider_unavailable=isinstance(error, ProviderUnavailableError),
            )
        self._stopping = True
        try:
            await self._finalize_turn(turn_end)
        except (Exception, asyncio.CancelledError) as error:
            logging.getLogger(__name__).warning("The end of %s's turn was not stored: %r", self.name, error)
            self.session.emit_alert(turn_end.text if turn_end.outcome == "failed" else str(error), "error")
        self._turn_task = None
        self.last_turn = turn_end
        self.set_activity("idle")
        self.session.emit(turn_end)
        has_user_input = any(item.triggers_turn and item.message.origin == "user" for item in self.inbox.items)
        if turn_end.outcome == "done" or (turn_end.outcome == "interrupted" and has_user_input):
            self.start_pending_turn()

    async def _finalize_turn(self, turn_end: TurnEnded) -> None:
        if not self.session.running and turn_end.outcome == "interrupted":
            return  # the app is closing; the next start reports the turn as interrupted
        await self.loop.resolve_pending_calls(self)
        with self.session.store.transaction():
            if turn_end.outcome == "interrupted" and self.conversation.messages:
                self.conversation.append(create_note("The user interrupted you here."))
            if turn_end.outcome != "done":
                level: NoticeLevel = "error" if turn_end.outcome == "failed" else "warning"
                self.conversation.append(Notice(turn_end.text, level, ends_turn=True))
            self._save_working_flag(working=False)

    def _save_working_flag(self, working: bool) -> None:
        agent_store.set_working(self.session.store, self.id, working)
