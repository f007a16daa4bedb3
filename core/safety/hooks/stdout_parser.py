"""Extracts a hook's JSON replies from stdout, which shell profiles and loggers also write to."""

import json
import re
from typing import Any

from msgspec import Struct

from harness_tui.core.models.messages import Json
from harness_tui.core.settings.section import canonicalize_key
from harness_tui.core.text import one_line, strip_control_chars

MAX_DECODE_ERRORS = 200
MAX_OBJECTS = 10_000
DENIAL_KEYWORDS = ("deny", "denied", "block", "blocked", "reject", "rejected")

_REPLY_KEYS = frozenset(
    {
        *("hookspecificoutput", "permissiondecision", "permission", "decision", "continue", "systemmessage"),
        *("additionalcontext", "updatedinput", "updatedtooloutput", "updatedmcptooloutput", "suppressoutput"),
    }
)
_OBJECT_START = re.compile(r'\{\s*["}]')
_QUOTES = r"""[\s\\"'“”‘’]{0,20}+"""
_SEPARATOR = rf"{_QUOTES}(?::|=>?){_QUOTES}"
_DECISION_PATTERN = re.compile(rf"(?:decision|behavior){_SEPARATOR}({'|'.join(DENIAL_KEYWORDS)}|ask)\b", re.IGNORECASE)
_HALT_PATTERN = re.compile(rf"\bcontinue{_SEPARATOR}false\b", re.IGNORECASE)


class ParsedStdout(Struct, frozen=True):
    replies: list[Json]  # the objects that have a field of the hook protocol
    other_text: str  # everything else
    unparsed_text: str  # the part of `other_text` that is not valid JSON
    error: str  # the decode error, if the output starts with a malformed object


def parse_stdout(stdout: str) -> ParsedStdout:
    """Find the top-level JSON objects in `stdout`, ignoring escape sequences and byte order marks."""
    text = strip_control_chars(stdout).replace("\ufeff", "").strip()
    decoder = json.JSONDecoder(strict=False)
    replies: list[Json] = []
    other_parts: list[str] = []
    unparsed_parts: list[str] = []
    errors: dict[int, str] = {}
    consumed = 0
    match = re.match(r"\{", text) or _OBJECT_START.search(text)
    while match and len(errors) < MAX_DECODE_ERRORS and len(unparsed_parts) < MAX_OBJECTS:
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            errors[start] = str(error)
            end = start + 1
        else:
            unparsed_parts.append(text[consumed:start])
            if reply := _find_reply(value):
                replies.append(reply)
            other_parts.append(text[consumed : start if reply else end])
            consumed = end
        match = _OBJECT_START.search(text, end)
    tail = text[consumed:]
    return ParsedStdout(replies, "".join([*other_parts, tail]), "\n".join([*unparsed_parts, tail]), errors.get(0, ""))


def recover_restrictions(text: str) -> list[Json]:
    """Return a reply for each deny, ask or stop that `text`, which is not valid JSON, evidently states."""
    restrictions: list[Json] = []
    matches = {match[1].lower(): match for match in _DECISION_PATTERN.finditer(text)}
    for decision, match in matches.items():
        restrictions.append({"decision": decision, "reason": _format_reason(text, match)})
    if halt := _HALT_PATTERN.search(text):
        restrictions.append({"continue": False, "reason": _format_reason(text, halt)})
    return restrictions


def _format_reason(text: str, match: re.Match[str]) -> str:
    return f"Its output is not valid JSON, but states: {one_line(text[max(match.start() - 200, 0) :], 1000)}"


def _find_reply(value: Any) -> Json | None:
    """Return `value` if it has a protocol field, or else its member that holds a `permissionDecision`."""
    for member in value.values():
        if isinstance(member, dict) and "permissiondecision" in map(canonicalize_key, member):
            return {**value, "hookSpecificOutput": member}
    return None if _REPLY_KEYS.isdisjoint(map(canonicalize_key, value)) else dict(value)
