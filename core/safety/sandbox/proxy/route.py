"""What the proxy knows about one command."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_MAX_REPORTED_HOSTS = 5


class CommandRoute:
    def __init__(
        self, agent_name: str, command: str, user_env: Mapping[str, str], tool_proxies: Mapping[str, str]
    ) -> None:
        """`user_env` has the user's proxy variables. `tool_proxies` has those of configuration files, by tool."""
        self.agent_name = agent_name
        self.command = command
        self.user_env = user_env
        self.tool_proxies = tool_proxies
        self.ended = asyncio.Event()  # its descendants may still connect
        self.notices: dict[str, str] = {}  # for the model, by the authority of a failed connection
        self.has_connected = False
        self._waiting_count = 0
        self._wait_start_time = 0.0
        self._waited_seconds = 0.0

    @property
    def waited_seconds(self) -> float:
        """For how long at least one connection has waited for a decision."""
        return self._waited_seconds + (time.monotonic() - self._wait_start_time if self._waiting_count else 0)

    @contextmanager
    def measure_wait(self) -> Iterator[None]:
        if not self._waiting_count:
            self._wait_start_time = time.monotonic()
        self._waiting_count += 1
        try:
            yield
        finally:
            if self._waiting_count == 1:
                self._waited_seconds = self.waited_seconds
            self._waiting_count -= 1

    def record_failure(self, authority: str, message: str) -> None:
        if authority in self.notices or len(self.notices) < _MAX_REPORTED_HOSTS:
            self.notices[authority] = f"[{message}]"
