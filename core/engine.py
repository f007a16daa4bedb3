"""The engine's entry point: it takes commands as method calls and reports through events."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress

from harness_tui.core.agent import session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.conversation import read_entries
from harness_tui.core.agent.launch_prompt import build_lead_role
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD, SessionInfo
from harness_tui.core.bootstrap import Services, build_services
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import Entry, Event, InboxChanged, ModeChanged, ModelChanged, SessionOpened
from harness_tui.core.ignored_items import condense_plugin_reports, describe_ignored_items
from harness_tui.core.logs import LogFileHandler
from harness_tui.core.mcp.server_config import McpServerDeclaration
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.messages import Image, UserMessage
from harness_tui.core.models.providers import NoModelError
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import format_ignored_items
from harness_tui.core.store.database import DatabaseCorruptError

LATEST = session_store.LATEST
_NO_SESSION_MESSAGE = "No conversation is open; start one with /clear."
SessionExtensions = Sequence[Callable[[Session], object]]


class Engine:
    """Built and used on one thread, inside its event loop. `listener` is called there, and must not block."""

    def __init__(
        self,
        config: Config,
        listener: Callable[[Event], None],
        extras: SessionExtensions = (),
        mcp_servers: Sequence[McpServerDeclaration] = (),
    ) -> None:
        """Each of `extras` is called with every new session, like a built-in feature.

        Every session gets `mcp_servers`, beside those in the settings.
        """
        self.config = config
        self._listener = listener
        self._extras = extras
        self._mcp_servers = mcp_servers
        self.store = session_store.open_store(config.paths)
        self.models = ModelCatalog(config)
        self._session: Session | None = None
        self._reported_warnings: set[str] = set()
        self._services: Services | None = None
        self._exit_stack = AsyncExitStack()
        self._log_handler = LogFileHandler(config)
        logging.getLogger().addHandler(self._log_handler)

    @property
    def session(self) -> Session:
        if self._session is None:
            raise HarnessError(_NO_SESSION_MESSAGE, "invalid_state")
        return self._session

    @property
    def services(self) -> Services:
        if self._services is None:
            raise HarnessError(_NO_SESSION_MESSAGE, "invalid_state")
        return self._services

    def get_agent(self, name: str) -> Agent:
        if agent := self.session.agents.get(name):
            return agent
        raise HarnessError(f"There is no agent named {name!r}; here are {', '.join(self.session.agents)}.", "not_found")

    async def open(self, resume: str = "", start: bool = True) -> Session:
        """Open a new session, the `LATEST`, or the one whose id starts with `resume`, in place of the current one.

        With `start` unset, no agent wakes until `session.run()`.
        """
        try:
            return await self._open_session(resume, start)
        except DatabaseCorruptError:
            with suppress(DatabaseCorruptError):
                await self._close_session()
            self.store.reopen()
            return await self._open_session(resume, start)

    async def _open_session(self, resume: str, start: bool) -> Session:
        previous = self._session
        model = previous.lead.preferred_model.spec if previous else self._resolve_default_model()
        info = self._select_session(resume)
        if previous and previous.id == info.id:
            return previous
        lock = session_store.lock_session(self.config.paths, info.id)
        if previous:
            previous.end_reason = "resume" if resume else "clear"
        await self._close_session()
        if previous:
            with suppress(SettingsError):  # the watcher has already reported the invalid file
                self.config = self.config.reload()
        flags = self.config.flags
        is_temporary = not flags.persist_session and (not resume or info.id == flags.session_id)
        self._exit_stack.callback(self._discard_if_empty, info.id, is_temporary)
        self._exit_stack.callback(lock.release)
        session = self._session = Session(info, self.config, self.store, self.models, self._listener)
        self._exit_stack.push_async_callback(session.close)
        session.emit(SessionOpened(info.id, info.title, str(self.config.paths.workspace), session.resumed))
        lead = session.add_agent(LEAD, build_lead_role(session), model)
        self._restore_model(lead)
        effort = previous.lead.effort if previous else ""
        lead.set_effort(effort if self.config.flags.effort else session.load_value(f"effort/{LEAD}", str, effort))
        if flags.session_name and not previous:
            session.mark_updated(flags.session_name, rename=True)
        if previous:
            session.mode = self.config.restrictions.limit_mode(previous.mode)
            session.start_reason = "resume" if resume else "clear"
        self._services = build_services(session)
        self._services.mcp_servers.add(self._mcp_servers)
        for extra in self._extras:
            extra(session)
        await session.open()
        self._emit_initial_state(lead)
        await self._report_ignored_items(session)
        if start:
            session.run()
        return session

    def send(self, text: str, to: str = LEAD, images: Sequence[Image] = (), display_text: str = "") -> None:
        """Send a user message to the agent `to`. It starts a turn, or joins the running one at its next round."""
        agent = self.get_agent(to)
        if not text.strip() and not images:
            return
        redact = self.session.config.redact
        with self.store.transaction():
            self.session.mark_updated(display_text or text.strip() or "An image")
            agent.post_message(UserMessage(redact(text), images=tuple(images), display_text=redact(display_text)))

    def interrupt(self, name: str = LEAD) -> None:
        self.get_agent(name).interrupt()

    def answer(self, request_id: int, answer: object) -> None:
        self.session.requests.answer(request_id, answer)

    def read_history(self, name: str = LEAD, before: int | None = None, limit: int = -1) -> list[tuple[int, Entry]]:
        """Return the last `limit` entries before the id `before` of the agent `name`, which may have been removed."""
        id_ = session_store.find_agent_id(self.store, self.session.id, name)
        return read_entries(self.store, id_, before, limit) if id_ else []

    async def close(self) -> None:
        try:
            await self._close_session()
            await self.models.close()
        finally:
            self.store.close()
            logging.getLogger().removeHandler(self._log_handler)

    def _select_session(self, resume: str) -> SessionInfo:
        if resume:
            return session_store.select_session(self.store, resume)
        requested_id = self.config.flags.session_id  # it is in use after /clear
        is_in_use = requested_id and (self._session or session_store.has_session(self.store, requested_id))
        return session_store.create_session(self.store, "" if is_in_use else requested_id)

    def _resolve_default_model(self) -> str:
        """Return the default model's spec. If there is none, the error names each ignored source of keys."""
        try:
            return self.models.resolve("").spec
        except NoModelError as error:
            items = [item for item in self.config.ignored_items if item.source.name.endswith(".env")]
            raise NoModelError(" ".join([str(error), *format_ignored_items(items, self.config.paths)])) from None

    async def _report_ignored_items(self, session: Session) -> None:
        """Alert each sentence once per engine, so that `/clear` does not repeat it."""
        warnings = await asyncio.to_thread(
            describe_ignored_items, self.config, list(session.tools), include_cosmetic=False
        )
        warnings = [*warnings, *self.models.list_setting_errors()]
        for warning in condense_plugin_reports(self.config, warnings) if self.config.flags.interactive else warnings:
            if warning not in self._reported_warnings:
                self._reported_warnings.add(warning)
                session.emit_alert(warning)

    def _restore_model(self, lead: Agent) -> None:
        """Restore the model that `/model` chose in this conversation, unless a flag names another."""
        if not self.config.flags.model and (saved_spec := lead.session.load_value(f"model/{LEAD}", str, "")):
            try:
                lead.set_model(saved_spec)
            except HarnessError as error:
                lead.session.emit_alert(
                    f"This conversation used {saved_spec}, and goes on with {lead.model.spec}. {error}"
                )

    def _emit_initial_state(self, lead: Agent) -> None:
        session = lead.session
        session.emit(ModeChanged(session.mode))
        session.emit(ModelChanged(LEAD, lead.model.spec))
        session.emit(InboxChanged(LEAD, lead.inbox.pending_messages))
        if session.resumed:
            session.emit(session.usage_tracker.build_usage_event(lead))
        if repair := self.store.repair_notice:
            self.store.repair_notice = ""
            session.emit_alert(repair)

    async def _close_session(self) -> None:
        try:
            await self._exit_stack.aclose()
        finally:
            self._session = None
            self._services = None

    def _discard_if_empty(self, session_id: str, is_temporary: bool) -> None:
        if is_temporary or not session_store.read_title(self.store, session_id):
            session_store.delete_session(self.store, self.config.paths, session_id)
