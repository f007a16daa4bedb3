"""Names and descriptions for a prompt, in a bounded number of characters."""

from collections.abc import Sequence

from harness_tui.core.text import one_line

_DESCRIPTION_LENGTH_LIMITS = (1024, 400, 200, 100, 50)


def format_listing(heading: str, items: Sequence[tuple[str, str]], max_chars: int, overflow_hint: str) -> str:
    """Format `items` within `max_chars`: first shorten descriptions, then drop items and add `overflow_hint`."""
    if not items:
        return ""
    for length in _DESCRIPTION_LENGTH_LIMITS:
        if sum(len(name) + min(len(text), length) + 5 for name, text in items) <= max_chars:
            return "\n".join([heading, *(f"- {name}: {one_line(text, length)}" for name, text in items)])
    names = []
    for name, _ in items:
        if (max_chars := max_chars - len(name) - 2) < 0:
            break
        names.append(name)
    suffix = f" and {len(items) - len(names):,} more" if len(names) < len(items) else ""
    return f"{heading}\n{', '.join(names)}{suffix}. {overflow_hint}"
