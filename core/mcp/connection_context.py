"""The dependencies of one server connection (log, timeouts, executor, user prompts), and its error types."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import UserRequest
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.models.messages import Json
from harness_tui.core.settings.config import Config
from harness_tui.core.text import strip_control_chars

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_LOG_LINES = 500
_MAX_LOG_LINE_LENGTH = 2000

UserRequestCallback = Callable[[UserRequest], Awaitable[object]]
McpRelay = Callable[[str, Json], Awaitable[object]]
"""Sends a JSON-RPC message to the named server inside the driving script, and returns its response."""


class SignInRequiredError(HarnessError):
    """The server requires OAuth, and the user is unavailable or declined."""

    code = "sign_in_required"


class SessionExpiredError(HarnessError):
    """The server no longer recognizes the MCP session, and did not process the request."""


class ConnectionLostError(HarnessError):
    """The connection was lost, possibly after the server processed the request."""


class PausableTimeouts:
    """Timeouts for server operations, which are suspended while the server waits for the user."""

    def __init__(self) -> None:
        self._active_timeouts: dict[asyncio.Timeout, float] = {}
        self._pause_count = 0

    @asynccontextmanager
    async def enforce_timeout(self, seconds: float) -> AsyncIterator[None]:
        async with asyncio.timeout(None if self._pause_count else seconds) as timeout:
            self._active_timeouts[timeout] = seconds
            try:
                yield
            finally:
                del self._active_timeouts[timeout]

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Suspend all timeouts. Each restarts with its full duration on exit."""
        self._adjust_pause_count(1)
        try:
            yield
        finally:
            self._adjust_pause_count(-1)

    def _adjust_pause_count(self, delta: int) -> None:
        self._pause_count += delta
        now = asyncio.get_running_loop().time()
        for timeout, seconds in self._active_timeouts.items():
            if not timeout.expired():
                timeout.reschedule(None if self._pause_count else now + seconds)


@dataclass
class McpConnectionContext:
    config: Config
    executor: Executor
    ask_user: UserRequestCallback | None  # None in a headless run
    timeouts: PausableTimeouts = field(default_factory=PausableTimeouts)
    log_lines: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_LOG_LINES))
    relay: McpRelay | None = None

    def log(self, text: str) -> None:
        for line in text.splitlines()[-MAX_LOG_LINES:]:
            if line.strip():
                self.log_lines.append(strip_control_chars(self.config.redact(line)[:_MAX_LOG_LINE_LENGTH]))
