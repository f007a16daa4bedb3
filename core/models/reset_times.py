"""Finds when a rate limit resets, in the headers and the text of an error response."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress

from harness_tui.core.models import error_patterns as patterns

# With shorter delays a team would use up its attempts within one rate limit period.
_MIN_INFERRED_DELAY_SECONDS = 10
_MAX_DELAY_SECONDS = 366 * 86400
_SECONDS_PER_UNIT = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MIN_UNIX_SECONDS, _MIN_UNIX_MILLISECONDS = 1e9, 1e12
_NUMBER = r"\d+(\.\d+)?"


def find_retry_delay(headers: Mapping[str, str], error_text: str, is_rate_limit: bool) -> float | None:
    """Return the seconds that the server asks to wait, or None if backoff should apply.

    The rate limit headers count only if `is_rate_limit`, since servers send them with every response.
    """
    if (seconds := _parse_retry_after(headers)) is None:
        match = re.search(patterns.RETRY_DELAY, error_text) or re.search(patterns.RESET_FIELD, error_text)
        values = [match[1]] if match else _list_exhausted_resets(headers) if is_rate_limit else []
        if (seconds := max(map(_parse_reset, values), default=0)) < _MIN_INFERRED_DELAY_SECONDS:
            return None
    return min(seconds, _MAX_DELAY_SECONDS)


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(_NUMBER, value := headers.get(name, "").strip()):
            return float(value) * unit
    from email.utils import parsedate_to_datetime

    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _list_exhausted_resets(headers: Mapping[str, str]) -> list[str]:
    """Return the reset header of each limit that has nothing remaining."""
    return [
        value
        for name, value in headers.items()
        if "ratelimit" in name
        and "reset" in name
        and (name == "anthropic-ratelimit-unified-reset" or headers.get(name.replace("reset", "remaining")) == "0")
    ]


def _parse_reset(value: str) -> float:
    """Return the seconds until `value`: a duration, a Unix time or an RFC 3339 time. Return 0 if it is none of them."""
    if re.fullmatch(_NUMBER, value := value.strip()):
        number = float(value) / (1000 if float(value) >= _MIN_UNIX_MILLISECONDS else 1)
        return number - time.time() if number >= _MIN_UNIX_SECONDS else number
    from datetime import datetime

    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(value.upper()).timestamp() - time.time()
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|[dhms])", value)
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)
