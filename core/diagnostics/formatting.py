"""Formats errors and symbol locations for the model."""

from collections.abc import Callable, Sequence
from pathlib import Path

from harness_tui.core.host.diagnostics import Diagnostic, SymbolLocation
from harness_tui.core.text import one_line, pluralize, strip_control_chars

MAX_ERRORS = 10
MAX_LOCATIONS = 200
_MAX_TEXT_CHARS = 300

Redact = Callable[[str], str]


def format_errors(heading: str, errors: Sequence[Diagnostic], directory: Path, redact: Redact) -> str:
    """List the first `MAX_ERRORS` of `errors` under `heading`, with paths relative to `directory`."""
    lines = [
        f"{_format_path(error.path, directory)}:{error.line}:{error.column}: {_format_text(error.message, redact)}"
        + (f" [{_format_text(error.code, redact)}]" if error.code else "")
        for error in errors[:MAX_ERRORS]
    ]
    omitted = [f"[and {len(errors) - MAX_ERRORS:,} more]"] * (len(errors) > MAX_ERRORS)
    return "\n".join([heading, *lines, *omitted])


def format_locations(locations: Sequence[SymbolLocation], directory: Path, redact: Redact) -> str:
    """List the first `MAX_LOCATIONS` of `locations` as grep does."""
    lines = [
        f"{_format_path(each.path, directory)}:{each.line}:{_format_text(each.text, redact)}"
        for each in locations[:MAX_LOCATIONS]
    ]
    if (omitted_count := len(locations) - MAX_LOCATIONS) > 0:
        lines.append(f"[and {pluralize(omitted_count, 'more line')}]")
    return "\n".join(lines)


def _format_path(path: Path, directory: Path) -> str:
    return str(path.relative_to(directory) if path.is_relative_to(directory) else path)


def _format_text(text: str, redact: Redact) -> str:
    """Redaction precedes truncation, which could leave a part of a secret that is no longer recognised."""
    return one_line(strip_control_chars(redact(text)), _MAX_TEXT_CHARS)
