"""Retry policies, and the rate limiter that all agents on one provider share."""

import asyncio
import math
import random
import time

from harness_tui.core.models.errors import FailureKind, RetryableError
from harness_tui.core.models.exchange import OutageError, OutageKind, StreamListener

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
MAX_RETRY_AFTER_SECONDS = 60  # a limit per minute has reset by then; a longer delay is an outage
MIN_OUTAGE_SECONDS = 90  # a server that asks for short delays is retried as long as backoff would retry it
OVERLOADS_BEFORE_FALLBACK = 3
MAX_INITIAL_CONNECT_ATTEMPTS = 3  # a wrong URL should fail quickly

_RETRY_POLICIES: dict[FailureKind, tuple[int, str, str]] = {
    "limited": (12, "is limiting the rate", "wait a while, or run fewer agents at once"),
    "overloaded": (10, "is overloaded", "try again later, or set `fallback_model` or FALLBACK_MODEL_ID"),
    "failed": (10, "failed", "try again later"),
    "dropped": (10, "broke off its reply", "check the network and try again"),
    "stalled": (3, "went silent", "try again, or raise the provider's `stall_seconds`"),
    "unreachable": (10, "cannot be reached", "check the base URL and the network, and that the server is running"),
    "malformed_response": (3, "sent something that is not a model's reply", "check the base URL"),
}
"""For each kind of failure: the maximum attempts, a description of the server's behaviour, and a hint."""
_OUTAGE_KINDS: dict[FailureKind, OutageKind] = {"limited": "rate_limit", "overloaded": "overload"}


class RateLimiter:
    """Delays every request after a rate limit error, then releases them one by one until the server recovers."""

    def __init__(self) -> None:
        self._blocked_until = self._next_request_at = self._interval_seconds = 0.0

    def increase_backoff(self, seconds: float) -> None:
        now = time.monotonic()
        if now >= self._blocked_until:
            self._interval_seconds = min(
                MAX_BACKOFF_SECONDS / 6, self._interval_seconds * 2 or INITIAL_BACKOFF_SECONDS / 2
            )
        self._blocked_until = max(self._blocked_until, now + seconds)

    def decrease_backoff(self) -> None:
        self._interval_seconds = (
            self._interval_seconds / 2 if self._interval_seconds > INITIAL_BACKOFF_SECONDS / 8 else 0
        )

    @property
    def blocked_seconds(self) -> float:
        return max(0, self._blocked_until - time.monotonic())

    async def wait(self) -> None:
        while (delay := max(self._blocked_until, self._next_request_at) - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        self._next_request_at = time.monotonic() + self._interval_seconds


class RetryState:
    """Retry state of one model request."""

    def __init__(self, host: str, rate_limiter: RateLimiter, listener: StreamListener, fail_fast: bool) -> None:
        self._host = host
        self._rate_limiter = rate_limiter
        self._listener = listener
        self._fail_fast = fail_fast
        self._failures: list[FailureKind] = []
        self._total_delay_seconds = 0.0

    async def begin_attempt(self) -> None:
        if not self._failures and (seconds := self._rate_limiter.blocked_seconds):
            self._listener.on_retry(f"{self._host} {_RETRY_POLICIES['limited'][1]}", 1, seconds)
        await self._rate_limiter.wait()

    def record_failure(self, failure: RetryableError) -> None:
        self._failures.append(failure.kind)

    def count_failures(self, kind: FailureKind) -> int:
        return self._failures.count(kind)

    def _should_fail_over(self, failure: RetryableError, delay_seconds: float) -> bool:
        is_overloaded = self._failures[-OVERLOADS_BEFORE_FALLBACK:] == ["overloaded"] * OVERLOADS_BEFORE_FALLBACK
        is_slow = failure.kind in _OUTAGE_KINDS and self._total_delay_seconds + delay_seconds > MAX_RETRY_AFTER_SECONDS
        return self._listener.has_outage() or ((is_overloaded or is_slow) and self._listener.has_fallback())

    def report_immediate_retry(self, reason: str) -> None:
        """Report that a modified request is sent without delay."""
        self._listener.on_retry(reason, len(self._failures) or 1, 0)

    async def wait_before_retry(self, failure: RetryableError, has_responded: bool) -> None:
        """Wait before the next attempt. Raises `OutageError` if no attempts remain, or if another model is faster."""
        max_attempts, description, hint = _RETRY_POLICIES[failure.kind]
        if failure.kind == "unreachable" and not has_responded:
            max_attempts = MAX_INITIAL_CONNECT_ATTEMPTS
            hint = (
                "if you trust its certificate, name that in SSL_CERT_FILE" if "certificate" in failure.detail else hint
            )
        reason = f"{self._host} {description}" + (f" ({failure.detail})" if failure.detail else "")
        count = self.count_failures(failure.kind)
        outage_kind = _OUTAGE_KINDS.get(failure.kind, "failure")
        if (delay_seconds := failure.retry_after_seconds or 0) > MAX_RETRY_AFTER_SECONDS:
            message = f"{reason} and asks to wait {math.ceil(delay_seconds / 60):,} minutes; try again then."
            raise OutageError(message, outage_kind, delay_seconds, f"{reason}.")
        short_outage = (
            failure.kind != "limited"
            and (failure.retry_after_seconds or 0) >= 1
            and self._total_delay_seconds < MIN_OUTAGE_SECONDS
        )
        backoff = min(MAX_BACKOFF_SECONDS, INITIAL_BACKOFF_SECONDS * 2 ** (count - 1)) * random.uniform(0.8, 1)
        seconds = backoff if failure.retry_after_seconds is None else failure.retry_after_seconds
        is_exhausted = (count >= max_attempts and not short_outage) or (self._fail_fast and len(self._failures) > 1)
        if is_exhausted or self._should_fail_over(failure, seconds):
            message = f"{reason}, also at attempt {len(self._failures)}; {hint}."
            raise OutageError(message, outage_kind, description=f"{reason}.")
        if failure.kind == "limited":
            self._rate_limiter.increase_backoff(seconds)
        self._listener.on_retry(reason, len(self._failures), seconds)
        self._total_delay_seconds += seconds
        await asyncio.sleep(seconds)
