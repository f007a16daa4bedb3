"""Parses and evaluates schedule expressions: five cron fields in local time, `@daily` and similar, or `@every 5m`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from harness_tui.core.errors import HarnessError

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
INTERVAL_PREFIX = "@every "

_SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_DURATION_PATTERN = (
    r"(\d{1,9}(?:\.\d{1,3})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)(?![a-z])"
)
INTERVAL_PATTERN = re.compile(rf"{_DURATION_PATTERN}(?:{_DURATION_PATTERN})*", re.IGNORECASE)
_MAX_INTERVAL_SECONDS = 366 * 86400
_MAX_EXPRESSION_LENGTH = 400
_FIELD_RANGES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "1 to 31",
    "month": "1 to 12, or jan to dec",
    "day-of-week": "0 to 7, or sun to sat",
}
_FULL_NAME_PATTERN = re.compile(
    r"\b(?:sunday|monday|tues(?:day)?|wednesday|thur(?:s|sday)?|friday|saturday"
    r"|january|february|march|april|june|july|august|sept(?:ember)?|october|november|december)\b"
)


def parse_expression(raw_expression: str) -> tuple[str, str]:
    """Return the normalized expression and its English description. Raises `HarnessError` if it is invalid."""
    from cronsim import CronSim, CronSimError

    text = " ".join(raw_expression[: _MAX_EXPRESSION_LENGTH + 1].strip().strip("'\"`").lower().split())
    if len(raw_expression) > _MAX_EXPRESSION_LENGTH:
        raise HarnessError(
            f"The cron expression is over {_MAX_EXPRESSION_LENGTH} characters long; shorten it.", "limit_exceeded"
        )
    if text.startswith(INTERVAL_PREFIX):
        seconds = _parse_interval(text.removeprefix(INTERVAL_PREFIX))
        unit, size = next((unit, size) for unit, size in _SECONDS_PER_UNIT.items() if seconds % size == 0)
        return (
            f"{INTERVAL_PREFIX}{seconds}s",
            f"Every {unit}" if seconds == size else f"Every {seconds // size} {unit}s",
        )
    if text.startswith("@") and text not in ALIASES:
        raise HarnessError(
            f"{text} is not known; use five fields, {', '.join(ALIASES)}, or @every 5m.", "invalid_argument"
        )
    text = ALIASES.get(text) or _FULL_NAME_PATTERN.sub(lambda name: name[0][:3], text).replace("?", "*")
    text = re.sub(r"(?<=[a-z])-sun\b", "-7", text)
    if (field_count := len(text.split())) != len(_FIELD_RANGES):
        raise HarnessError(
            f"{raw_expression!r} has {field_count} fields, and cron takes five: {' '.join(_FIELD_RANGES)}.",
            "invalid_argument",
        )
    try:
        cron = CronSim(text, datetime(2000, 1, 1))
    except CronSimError as error:
        raise HarnessError(_format_parse_error(text, str(error)), "invalid_argument") from None
    if next(cron, None) is None:
        raise HarnessError(
            f"{text!r} never happens: no date has that day, month and day of the week.", "invalid_argument"
        )
    return text, str(CronSim(text, datetime(2000, 1, 1)).explain())


def compute_next_due(expression: str, after_timestamp: float, timezone: tzinfo) -> float:
    """Return the first time after `after_timestamp` that matches `expression`.

    A time that a DST transition skips is due at the transition. A time that it repeats is due once.
    """
    from cronsim import CronSim

    if expression.startswith(INTERVAL_PREFIX):
        return after_timestamp + _parse_interval(expression.removeprefix(INTERVAL_PREFIX))
    times = (each.timestamp() for each in CronSim(expression, datetime.fromtimestamp(after_timestamp, timezone)))
    return next(each for each in times if each > after_timestamp)


def get_local_timezone(env: Mapping[str, str]) -> tzinfo:
    """Return the local time zone with its DST rules, which `datetime.astimezone` omits."""
    from zoneinfo import ZoneInfo

    name = env.get("TZ", "").removeprefix(":") or "/etc/localtime"
    with suppress(OSError, ValueError, KeyError):
        if not name.startswith("/"):
            return ZoneInfo(name)
        with Path(name).open("rb") as file:
            return ZoneInfo.from_file(file)
    return datetime.now().astimezone().tzinfo or UTC


def _parse_interval(text: str) -> int:
    if not INTERVAL_PATTERN.fullmatch(text):
        raise HarnessError(f"{text!r} is not an interval; write one like 30s, 5m, 1h30m or 2d.", "invalid_argument")
    sizes = {unit[0]: size for unit, size in _SECONDS_PER_UNIT.items()}
    seconds = round(sum(float(number) * sizes[unit[0]] for number, unit in re.findall(_DURATION_PATTERN, text)))
    if not 1 <= seconds <= _MAX_INTERVAL_SECONDS:
        raise HarnessError("The interval must be between one second and one year.", "invalid_argument")
    return seconds


def _format_parse_error(text: str, error: str) -> str:
    fields = dict(zip(_FIELD_RANGES, text.split(), strict=True))
    name = error.removeprefix("Bad ")
    if name not in fields:
        return f"{text!r} is not a cron expression: {error}."
    if name == "day-of-month" and fields[name].isdecimal() and 1 <= int(fields[name]) <= 31:
        return f"{text!r} never happens: month {fields['month']} has no day {fields[name]}."
    return (
        f"{text!r} has a bad {name}, {fields[name]!r}: "
        f"it takes {_FIELD_RANGES[name]}, in lists, rising ranges or steps."
    )
