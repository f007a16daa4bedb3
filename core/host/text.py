"""Pure functions on the text that a host returns."""

import re
from collections.abc import Iterable

from harness_tui.core.settings.config import REDACTED_KEY_PLACEHOLDER
from harness_tui.core.text import strip_control_chars

TRUNCATION_MARKER = " [line cut]"
_MIN_KEY_FRAGMENT_CHARS = 8
_OVERWRITTEN_LINE = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)


def decode_terminal_output(data: bytes | bytearray) -> str:
    """Decode `data` without escape sequences, keeping only the final state of a line that CR overwrites."""
    text = data.decode(errors="replace")
    return strip_control_chars(_OVERWRITTEN_LINE.sub("", text) if "\r" in text else text)


def redact_truncated_keys(text: str, keys: Iterable[str]) -> str:
    """Redact the fragments of `keys` that line truncation left in `text`, which no longer match a whole key."""
    for key in keys:
        if key[:_MIN_KEY_FRAGMENT_CHARS] in text or key[-_MIN_KEY_FRAGMENT_CHARS:] in text:
            for size in range(len(key) - 1, _MIN_KEY_FRAGMENT_CHARS - 1, -1):
                text = text.replace(f"…{key[-size:]}", f"…{REDACTED_KEY_PLACEHOLDER}")
                for marker in ("…", TRUNCATION_MARKER):
                    text = text.replace(key[:size] + marker, REDACTED_KEY_PLACEHOLDER + marker)
    return text
