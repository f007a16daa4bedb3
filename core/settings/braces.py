"""Brace expansion in patterns that users write."""

import re

from harness_tui.core.errors import SettingsError

MAX_ALTERNATIVES = 256
_INNERMOST_GROUP_PATTERN = re.compile(r"(?<![\\$])\{([^{}]*,[^{}]*|\w+)\}")


def expand_braces(pattern: str, source: str) -> list[str]:
    """Return `pattern` with each `{a,b}` group expanded.

    Raises `SettingsError`, naming `source`, for more than `MAX_ALTERNATIVES` results.
    """
    results: list[str] = []
    pending = [pattern]
    while pending:
        if len(results) + len(pending) > MAX_ALTERNATIVES:
            raise SettingsError(f"{source}: {pattern[:80]} has more than {MAX_ALTERNATIVES} alternatives; split it.")
        text = pending.pop()
        if group := _INNERMOST_GROUP_PATTERN.search(text):
            options = reversed(group[1].split(","))
            pending += [text[: group.start()] + option.strip() + text[group.end() :] for option in options]
        else:
            results.append(text)
    return list(dict.fromkeys(results))
