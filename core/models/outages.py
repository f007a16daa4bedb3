"""A circuit breaker for each model, shared by all agents: which models are unavailable, and until when."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from harness_tui.core.models.exchange import OutageError

INITIAL_RETRY_SECONDS = 30.0
MAX_RETRY_SECONDS = 300.0
_MAX_SLEEP_SECONDS = 30  # the event loop's clock stops while the machine is suspended


@dataclass
class Outage:
    """One model's unavailability, from its first failure until its next complete reply. Times are Unix timestamps."""

    error: OutageError
    started_at: float
    retry_at: float = 0
    failure_count: int = 0
    is_half_open: bool = False  # requests are allowed again, and the next result decides
    is_probing: bool = False
    has_paused_agent: bool = False
    announced_state: str | None = None  # the spec of the model that the user was told replaces it; "" for a pause

    @property
    def has_reset_time(self) -> bool:
        """Whether the server named `retry_at`."""
        return self.error.retry_after_seconds is not None

    @property
    def is_due(self) -> bool:
        return time.time() >= self.retry_at


class OutageTracker:
    def __init__(self) -> None:
        self.outages_by_spec: dict[str, Outage] = {}
        self._changed = asyncio.Event()

    def is_available(self, spec: str) -> bool:
        """Return whether a request may be sent to the model `spec`. A reset time that has passed allows it."""
        outage = self.outages_by_spec.get(spec)
        if outage and outage.has_reset_time and outage.is_due:
            outage.is_half_open = True
        return outage is None or outage.is_half_open

    def record_failure(self, spec: str, error: OutageError) -> None:
        """Block the model `spec`. Failures of requests that were already in flight count as the same failure."""
        now = time.time()
        outage = self.outages_by_spec.setdefault(spec, Outage(error, now, is_half_open=True))
        if not (outage.is_half_open or outage.is_due):
            return
        if error.kind != outage.error.kind or (error.retry_after_seconds or 0) > MAX_RETRY_SECONDS:
            outage.announced_state = None
        backoff_seconds = min(MAX_RETRY_SECONDS, INITIAL_RETRY_SECONDS * 2 ** min(outage.failure_count, 20))
        outage.error = error
        outage.retry_at = now + (backoff_seconds if error.retry_after_seconds is None else error.retry_after_seconds)
        outage.failure_count += 1
        outage.is_half_open = False

    def record_success(self, spec: str) -> Outage | None:
        """End and return the outage of `spec`. A reply that began before the last failure does not end it."""
        outage = self.outages_by_spec.get(spec)
        return self.outages_by_spec.pop(spec) if outage and outage.is_half_open else None

    def allow_requests(self, specs: Iterable[str]) -> None:
        """Allow requests to each of `specs` before its `retry_at`, and wake the paused agents."""
        for outage in filter(None, map(self.outages_by_spec.get, specs)):
            outage.is_half_open = True
            outage.has_paused_agent = False
        self._changed.set()
        self._changed = asyncio.Event()

    def end_pauses(self) -> None:
        """Allow requests to every model, unless a fallback has replaced each unavailable one."""
        if any(outage.has_paused_agent or not outage.announced_state for outage in self.outages_by_spec.values()):
            self.allow_requests(self.outages_by_spec)

    async def wait_for_change(self, deadline: float) -> None:
        """Return at the Unix time `deadline`, or at the next `allow_requests`."""
        changed = self._changed
        while not changed.is_set() and (remaining_seconds := deadline - time.time()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(remaining_seconds, _MAX_SLEEP_SECONDS)):
                    await changed.wait()
