"""Owns an engine and runs API operations on its event loop: the caller's own, or one on a dedicated thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event, TextDelta, ThinkingDelta, ToolOutput
from harness_tui.core.mcp.server_config import McpServerDeclaration

if TYPE_CHECKING:
    from harness_tui.core.engine import Engine, SessionExtensions
    from harness_tui.core.settings.config import Config

T = TypeVar("T")

DELTA_BATCH_SECONDS = 0.05
_DELTA_TYPES = (TextDelta, ThinkingDelta, ToolOutput)


class EngineRunner:
    """Runs the engine on the caller's event loop, and passes each event to `listener` as it is emitted."""

    def __init__(
        self,
        listener: Callable[[Event], None],
        extras: SessionExtensions = (),
        mcp_servers: Sequence[McpServerDeclaration] = (),
    ) -> None:
        self._listener = listener
        self._extras = extras
        self._mcp_servers = mcp_servers
        self._engine: Engine | None = None

    @property
    def engine(self) -> Engine:
        """The current engine, for use on its event loop only. Raises `HarnessError` if none is running."""
        if self._engine is None:
            raise HarnessError("The engine has not started yet; try again in a moment.", "invalid_state")
        return self._engine

    def submit(self, operation: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Run `operation` on the engine's event loop. The result must be awaited."""
        return operation

    async def start(self, config: Config) -> None:
        """Build an engine for `config`, after closing the current one."""
        await self.submit(self._replace_engine(config))

    async def close(self) -> None:
        await self.submit(self._replace_engine(None))

    async def _replace_engine(self, config: Config | None) -> None:
        from harness_tui.core.engine import Engine

        previous = self._engine
        self._engine = None
        if previous:
            await previous.close()
        if config:
            self._engine = Engine(config, self._listener, self._extras, self._mcp_servers)


class EventSink(Protocol):
    """Receives the events of an engine on another thread."""

    def post_events(self, events: tuple[Event, ...]) -> None:
        """Queue a batch for delivery. Called on the engine's thread."""

    def deliver_pending(self) -> None:
        """Deliver every queued batch now. Called on the front end's thread."""


class ThreadedEngineRunner(EngineRunner):
    """Runs the engine on a thread of its own, so that it never delays the front end's event loop.

    Operations start in the order of submission. The events that an operation emitted are delivered before its caller
    resumes.
    """

    def __init__(
        self, sink: EventSink, extras: SessionExtensions = (), mcp_servers: Sequence[McpServerDeclaration] = ()
    ) -> None:
        super().__init__(self._buffer_event, extras)
        self._sink = sink
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="engine", daemon=True)
        self._buffer: list[Event] = []
        self._flush_handle: asyncio.Handle | None = None
        self._closed = False

    def submit(self, operation: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Start `operation` at once. After `close`, the result is a cancelled future.

        Cancelling the result takes effect at the operation's first suspension, so a save just before exit is not lost.
        """
        if self._closed:
            operation.close()
            cancelled: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            cancelled.cancel()
            return cancelled
        if self._thread.ident is None:
            self._thread.start()
        submitted = asyncio.run_coroutine_threadsafe(self._run_and_flush(operation), self._loop)

        def handle_completion(future: asyncio.Future[T]) -> None:
            if future.cancelled():
                with suppress(RuntimeError):  # a closed loop has cancelled its tasks
                    self._loop.call_soon_threadsafe(self._loop.call_soon, submitted.cancel)
            if not self._closed:
                self._sink.deliver_pending()

        future = asyncio.shield(asyncio.wrap_future(submitted))
        future.add_done_callback(handle_completion)
        return future

    async def close(self) -> None:
        """Close the engine and end its thread. No event is delivered from here on."""
        if self._closed:
            return
        self._closed = True
        if self._thread.ident is None:
            self._loop.close()
            return
        try:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._replace_engine(None), self._loop))
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            await asyncio.to_thread(self._thread.join)

    # The remaining methods run on the engine's thread.

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            asyncio.set_event_loop(self._loop)
            self._loop.run_forever()

    async def _run_and_flush(self, operation: Coroutine[Any, Any, T]) -> T:
        try:
            return await operation
        finally:
            self._flush_events()

    def _buffer_event(self, event: Event) -> None:
        """Deltas wait up to `DELTA_BATCH_SECONDS`; any other event is sent at the loop's next iteration."""
        self._buffer.append(event)
        if isinstance(event, _DELTA_TYPES):
            self._flush_handle = self._flush_handle or self._loop.call_later(DELTA_BATCH_SECONDS, self._flush_events)
        elif self._flush_handle is None or isinstance(self._flush_handle, asyncio.TimerHandle):
            self._cancel_flush()
            self._flush_handle = self._loop.call_soon(self._flush_events)

    def _flush_events(self) -> None:
        self._cancel_flush()
        events = tuple(self._buffer)
        self._buffer.clear()
        if events and not self._closed:
            self._sink.post_events(events)

    def _cancel_flush(self) -> None:
        if self._flush_handle:
            self._flush_handle.cancel()
            self._flush_handle = None
