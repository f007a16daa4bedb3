"""The state and services that the agents of one conversation share."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec

from harness_tui.core.agent import session_store
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.usage import UsageTracker
from harness_tui.core.agent.user_requests import UserRequestQueue
from harness_tui.core.errors import HarnessError, format_os_error
from harness_tui.core.events import Alert, Event, ModeChanged, NoticeLevel, SessionTitled
from harness_tui.core.host.interface import Host
from harness_tui.core.host.local.files.watcher import FileWatcher
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.messages import encode_json, try_decode
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.modes import Mode
from harness_tui.core.settings.schema import Settings
from harness_tui.core.store.database import Store

T = TypeVar("T")
E = TypeVar("E", bound=Event)
AgentT = TypeVar("AgentT")

_log = logging.getLogger(__name__)


class SessionContext(ABC, Generic[AgentT]):
    """The part of a `Session` that its agents use, as `agent.session` and `call.session`.

    The agent type is a parameter, so that `Agent` can depend on this class. Tools and callbacks depend on `Agent`, so
    they belong to `Session`.
    """

    host: Host  # the machine that holds the workspace; set by `bootstrap`

    def __init__(
        self,
        info: session_store.SessionInfo,
        config: Config,
        store: Store,
        models: ModelCatalog,
        listener: Callable[[Event], None],
    ) -> None:
        self.id = info.id
        self.title = info.title
        self.resumed = bool(info.title)
        self.config = config
        self.settings: Settings = config.settings  # with a `merge.check` that the user has approved since
        self.paths = config.paths
        self.store = store
        self.models = models
        self.output_directory = session_store.get_output_directory(store, self.paths, self.id)
        self.mode: Mode = config.initial_mode
        self.start_reason: Literal["startup", "resume", "clear"] = "resume" if self.resumed else "startup"
        self.end_reason: Literal["exit", "resume", "clear"] = "exit"
        self.running = False  # agents start only while it is set
        self.agents: dict[str, AgentT] = {}
        self.requests = UserRequestQueue(config.flags.interactive, self.emit)
        self.usage_tracker = UsageTracker(store, self.id)
        self.watcher = FileWatcher()
        self._listener = listener
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}
        self._services: dict[object, Any] = {}
        self._background_tasks: set[asyncio.Task[Any]] = set()

    @property
    def lead(self) -> AgentT:
        return self.agents[session_store.LEAD]

    def part(self, service_type: Callable[..., T]) -> T:
        """Return the session's instance of `service_type`. This is for embedding programs; core does not call it.

        A type that is not built in is constructed on first use, with the session as its only argument.
        """
        if service_type not in self._services:
            self._services[service_type] = service_type(self)
        return cast(T, self._services[service_type])

    def add_services(self, *services: object) -> None:
        """Make `part` return each of `services` for its type."""
        self._services.update((type(service), service) for service in services)

    def subscribe(self, event_type: type[E], handler: Callable[[E], object]) -> None:
        """Call `handler` for each event of exactly `event_type`."""
        self._handlers.setdefault(event_type, []).append(handler)

    def emit(self, event: Event) -> None:
        """Publish `event`. Inside a transaction, it is published after the commit."""
        self.store.call_after_commit(lambda: self._dispatch_event(event))

    def emit_alert(self, text: str, level: NoticeLevel = "warning") -> None:
        self.emit(Alert(self.config.redact(text), level))

    def format_error(self, error: BaseException) -> str:
        """Return a one-sentence message for `error`. Unexpected errors are logged."""
        if isinstance(error, HarnessError):
            return self.config.redact(str(error))
        if isinstance(error, OSError) and error.strerror:
            return format_os_error(error)
        _log.error("Unexpected failure", exc_info=error)
        return self.config.redact(
            f"Unexpected {type(error).__name__}: {error}. Details are in {self.paths.log_directory}."
        )

    def run_in_background(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `coroutine` until it ends or the session closes. An exception becomes an alert."""
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._on_background_task_done)
        return task

    def load_value(self, name: str, value_type: type[T], default: T) -> T:
        """Return the value that `save_value` stored under `name`, or `default` if it is missing or corrupt."""
        body = session_store.read_value(self.store, self.id, name)
        value = None if body is None else try_decode(msgspec.json.Decoder(value_type).decode, body)
        return default if value is None else value

    def save_value(self, name: str, value: object) -> None:
        session_store.write_value(self.store, self.id, name, encode_json(value))

    def set_mode(self, mode: Mode) -> None:
        if reason := self.config.restrictions.explain_disabled_mode(mode):
            self.emit_alert(reason)
        self.mode = self.config.restrictions.limit_mode(mode)
        self.emit(ModeChanged(self.mode))

    def mark_updated(self, title: str = "", rename: bool = False) -> None:
        """Set the session's update time, and `title` if it has none or with `rename`.

        Only titled sessions are listed.
        """
        title = session_store.format_title(self.config.redact(title))
        if title and (rename or not self.title):
            self.title = title
            self.emit(SessionTitled(self.title))
        session_store.mark_updated(self.store, self.id, self.title)

    @abstractmethod
    def add_agent(
        self, name: str, role: Role, model: str = "", working_directory: Path | None = None, call_id: str = ""
    ) -> AgentT:
        """Create the agent `name`, or load the stored one. May be called inside a transaction."""

    @abstractmethod
    async def remove_agent(self, agent: AgentT) -> None:
        """Stop an agent and free its memory. Its conversation and inbox stay stored."""

    def _dispatch_event(self, event: Event) -> None:
        self._listener(event)
        for handler in self._handlers.get(type(event), ()):
            try:
                handler(event)
            except Exception as error:
                self._listener(Alert(self.format_error(error), "error"))

    def _on_background_task_done(self, task: asyncio.Task[Any]) -> None:
        self._background_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.emit_alert(self.format_error(error), "error")
