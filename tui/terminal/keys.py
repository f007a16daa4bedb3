"""Key names in settings, events and hints, and the text of keys and pastes."""

import re

from textual.events import Key

from harness_tui.core.text import strip_control_chars

EDITING_KEYS = frozenset(
    ("enter", "tab", "backspace", "delete", "left", "right", "up", "down", "home", "end", "ctrl+j", "shift+enter")
)
"""The prompt's own keys, which no command may take."""

TYPING_IDLE_SECONDS = 1.0
"""The user counts as typing until this long after the last key."""
_KEY_ALIASES = {
    "esc": "escape",
    "control": "ctrl",
    "meta": "alt",
    "option": "alt",
    "pgup": "pageup",
    "pgdn": "pagedown",
}
_NAMED_KEY_PATTERN = r"f\d{1,2}|escape|pageup|pagedown|insert"
_KEY_PATTERN = re.compile(
    rf"(alt\+)?(ctrl\+)?(shift\+)?({_NAMED_KEY_PATTERN}|home|end|up|down|left|right|tab|space|[a-z0-9])"
)


def parse_key(key_spec: str) -> str | None:
    """Return Textual's name for `key_spec`, or None if it cannot be bound to a command."""
    *modifiers, last = (_KEY_ALIASES.get(word, word) for word in re.split(r"\s*[-+]\s*", key_spec.strip().lower()))
    key = "+".join([*sorted(modifiers), last])
    types_text = re.fullmatch(r"(shift\+)?(.|space)", key)
    return key if _KEY_PATTERN.fullmatch(key) and key not in EDITING_KEYS and not types_text else None


def format_key(key: str) -> str:
    return key.replace("escape", "esc")


def get_typed_text(key: Key) -> str:
    """Return the text that `key` types; empty for a shortcut or a control key."""
    return "" if re.match(r"(ctrl|alt|super)\+", key.key) else strip_control_chars(key.character or "").strip("\t\n")


class SanitizedPaste(str):
    """Text that `sanitize_paste` has already processed on the input thread."""


def sanitize_paste(text: str) -> str:
    return (
        text
        if isinstance(text, SanitizedPaste)
        else strip_control_chars(text.replace("\r\n", "\n").replace("\r", "\n"))
    )
