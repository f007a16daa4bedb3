"""Permission modes, and Claude Code's names for them."""

from typing import Literal

from harness_tui.core.errors import SettingsError

Mode = Literal["plan", "ask", "auto", "bypass", "acceptEdits", "dontAsk"]
"""The last two are Claude Code's forms of `ask`: one allows edits, and the other denies whatever would ask."""

PERMISSIVENESS = {"plan": 0, "dontAsk": 1, "ask": 1, "acceptEdits": 2, "auto": 3, "bypass": 4}

_MODES_BY_NAME: dict[str, Mode] = {
    "plan": "plan",
    "ask": "ask",
    "auto": "auto",
    "bypass": "bypass",
    "default": "ask",
    "manual": "ask",
    "acceptedits": "acceptEdits",
    "dontask": "dontAsk",
    "bypasspermissions": "bypass",
}


def to_claude_mode_name(mode: Mode) -> str:
    return {"ask": "default", "bypass": "bypassPermissions"}.get(mode, mode)


def parse_mode(name: str) -> Mode:
    if mode := _MODES_BY_NAME.get(name.strip().lower()):
        return mode
    raise SettingsError(f"There is no permission mode {name!r}; use plan, ask, auto or bypass.")
