"""Truncates long text to its head and tail, and writes the full text to a file."""

import hashlib
from pathlib import Path

_NOTICE_RESERVED_CHARS = 400


def save_text(text: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")


def truncate_to_file(text: str, max_chars: int, path: Path) -> str:
    if len(text) <= max_chars:
        return text
    try:
        save_text(text, path)
        location_note = f"All of it is in {path}; use grep or read_file."
    except OSError as error:
        location_note = f"It could not be saved: {error.strerror}."
    half = max(max_chars - _NOTICE_RESERVED_CHARS, 2) // 2
    head, tail = text[:half], text[-half:]
    head = head[: newline_index + 1] if (newline_index := head.rfind("\n")) > half // 2 else head
    tail = tail[newline_index + 1 :] if 0 <= (newline_index := tail.find("\n")) < half // 2 else tail
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out. {location_note}]\n{tail}"


def derive_file_name(text: str) -> str:
    """Return a file name for `text` that belongs to no tool call."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
