"""Sanitizes and formats text from models, tools and files for display and storage."""

import re
import shlex
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHELL_QUOTING = re.compile(r"""\\.|'[^']*(?:'|\Z)|"(?:[^"\\]|\\.)*(?:"|\Z)""", re.DOTALL)


def strip_control_chars(text: str) -> str:
    """Remove escape sequences and control characters (so any partial sequence's ESC), except newline and tab."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text)) if _CONTROL_CHARACTER.search(text) else text


def escape_control_chars(text: str) -> str:
    """Replace control characters with backslash escapes, so that an approval prompt hides no part of `text`."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which SQLite and the UTF-8 encoder reject, with question marks."""
    return text.encode(errors="replace").decode()


def one_line(text: str, max_chars: int) -> str:
    """Collapse whitespace and truncate `text` to `max_chars`. The cost does not depend on the length of `text`."""
    text = text.lstrip()
    line = " ".join(text[: 8 * max_chars].split())
    return line if len(line) <= max_chars and len(text) <= 8 * max_chars else line[: max_chars - 1].rstrip() + "…"


def format_code_block(text: str, language: str = "") -> str:
    """Wrap `text` in a Markdown code fence that is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def find_unclosed_quote(command: str) -> str:
    """Return the quote character that is open at the end of the shell text `command`, or an empty string."""
    last = ["", *_SHELL_QUOTING.findall(command + "x")][-1]
    return last[0] if last.startswith(("'", '"')) and last.endswith("x") else ""


def quote_for_shell(words: Iterable[str], preceding_text: str) -> str:
    """Return `words`, quoted so that they are literal after the shell text `preceding_text`."""
    words = list(words)
    if len(words) == 1 and shlex.quote(words[0]) == words[0]:
        return words[0]
    quote = find_unclosed_quote(preceding_text)
    return f"{quote}{shlex.join(words)}{quote}"


def expand_short_name(name: str, names: Iterable[str]) -> str:
    """Return the one entry of `names` that is `PREFIX:name`, or else `name`."""
    matches = [each for each in names if each.partition(":")[2] == name]
    return matches[0] if name and len(matches) == 1 else name


def pluralize(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(names: Iterable[str], max_items: int = 20) -> str:
    """Join the first `max_items` of `names` with commas, and append the count of the remainder."""
    names = list(names)
    return ", ".join(names[:max_items]) + (f" and {len(names) - max_items:,} more" if len(names) > max_items else "")


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}"


def measure_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the number of leading items that are equal in `first` and `second`."""
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
