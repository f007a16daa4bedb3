"""Recognises a restriction under a misspelt or misplaced key of Claude Code's settings."""

import difflib
import re
from collections.abc import Collection
from typing import Any

from harness_tui.core.settings.section import canonicalize_key

_DENY_KEY_PATTERN = re.compile(
    r"(always|never)?(deny|denied|denies|disallow(ed)?|block(ed)?|black|forbid(den)?|never(allow)?)"
    r"(list|rules?|tools?|commands?|paths?|files?|patterns?|permissions?)?"
)
_ASK_KEY_PATTERN = re.compile(r"(always)?(asks?|confirm|requireapproval)(list|rules?|tools?|commands?)?")
_SECTIONS = ("permissions", "sandbox", "filesystem", "network", "hooks", "tools", "security", "settings", "rules")
_GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit", "TaskCompleted")


def find_misplaced_restriction(key: str, value: Any, restricting_keys: Collection[str]) -> tuple[str, str] | None:
    """Return the dotted key of a restriction at or below the unknown `key`, and the key that it should have.

    `restricting_keys` are the dotted names of the supported restrictions.
    """
    name = canonicalize_key(key.rpartition(".")[2])
    if value in (None, "", [], {}):
        return None
    if _DENY_KEY_PATTERN.fullmatch(name) or sorted(name) == sorted("deny"):
        return key, "permissions.deny"
    if _ASK_KEY_PATTERN.fullmatch(name):
        return key, "permissions.ask"
    if name == "defaultmode" and canonicalize_key(str(value)) in ("plan", "ask", "default", "dontask"):
        return key, "permissions.defaultMode"
    known_keys = (*restricting_keys, *(f"hooks.{event}" for event in _GUARD_EVENTS))
    keys_by_name = {canonicalize_key(each.rpartition(".")[2]): each for each in known_keys}
    if close_names := difflib.get_close_matches(name, keys_by_name, n=1, cutoff=0.92):
        return key, keys_by_name[close_names[0]]
    if difflib.get_close_matches(name, _SECTIONS, cutoff=0.8):
        for section in value if isinstance(value, list) else [value]:
            for child_name, child in section.items() if isinstance(section, dict) else ():
                if found := find_misplaced_restriction(f"{key}.{child_name}", child, restricting_keys):
                    return found
    return None
