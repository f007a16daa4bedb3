"""Parses JSON from a small model's reply, which may wrap it in code fences and prose."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from harness_tui.core.models.messages import Json

_MAX_PARSE_ATTEMPTS = 100


class EvaluationResult(Struct, frozen=True):
    ok: bool
    reason: str


def parse_evaluation(reply: str) -> EvaluationResult | None:
    """Return the first object in `reply` that has a boolean `ok`."""
    found = next((each for each in _iter_json_values(reply, r'\{\s*"') if isinstance(each.get("ok"), bool)), None)
    return EvaluationResult(found["ok"], str(found.get("reason") or "")) if found else None


def parse_json_objects(reply: str) -> list[Json]:
    """Return the first list of objects in `reply`."""
    return [item for item in next(_iter_json_values(reply, r"\[\s*\{"), []) if isinstance(item, dict)]


def _iter_json_values(reply: str, start_pattern: str) -> Iterator[Any]:
    for match in itertools.islice(re.finditer(start_pattern, reply), _MAX_PARSE_ATTEMPTS):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(reply, match.start())[0]
