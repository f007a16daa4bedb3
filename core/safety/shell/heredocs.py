"""Reads here-document delimiters and bodies."""

import re
import sys
from dataclasses import dataclass

from harness_tui.core.safety.shell.scanner import (
    WORD_END_PATTERN,
    CommandGroup,
    Heredoc,
    ShellScanner,
    UnsupportedSyntaxError,
)

_AMBIGUOUS_END_MESSAGE = "the end of its here-document is unclear"


@dataclass(frozen=True)
class PendingHeredoc:
    """A here-document whose body starts after the current line."""

    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    heredoc: Heredoc
    parent_group: CommandGroup  # for the commands in it


def read_delimiter(scanner: ShellScanner) -> tuple[str, bool]:
    """Return the delimiter, and whether it is quoted."""
    match = scanner.expect_pattern(rf"""(?:(['"])([\w .-]+)\1|(\\?)(\w[\w.-]*)){WORD_END_PATTERN}""")
    return match[2] or match[4], bool(match[1] or match[3])


def read_heredoc_body(scanner: ShellScanner, pending: PendingHeredoc, in_substitution: bool) -> str:
    """Read the body of `pending`. Within `$(...)`, bash also ends it at a line with the delimiter and a `)`."""
    start = "^" + r"\t*" * pending.strips_tabs + re.escape(pending.delimiter)
    if not (end := re.compile(rf"{start}(\n|\Z)", re.MULTILINE).search(scanner.text, scanner.position)):
        raise UnsupportedSyntaxError(_AMBIGUOUS_END_MESSAGE)
    body = scanner.text[scanner.position : end.start()]
    scanner.position = end.end()
    if not pending.is_quoted and "\\\n" in body:
        if pending.strips_tabs or body.endswith("\\\n"):
            raise UnsupportedSyntaxError(_AMBIGUOUS_END_MESSAGE)
        body = re.sub(r"(\\[^\n])|\\\n", r"\1", body)
    if re.search(start + (r"($|.*\))" if in_substitution else "$"), body, re.MULTILINE):
        raise UnsupportedSyntaxError(_AMBIGUOUS_END_MESSAGE)
    if in_substitution and sys.platform == "darwin" and ")" in re.sub(r"""\([^()'"`\\#]*\)""", "", body):
        raise UnsupportedSyntaxError(
            _AMBIGUOUS_END_MESSAGE
        )  # the bash of macOS ends `$(...)` at the first bracket that seems to close it
    return re.sub(r"(?m)^\t+", "", body) if pending.strips_tabs else body
