"""Translates glob patterns to regular expressions without catastrophic backtracking."""

import re
import unicodedata
from collections.abc import Callable

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.unicode_paths import HOMOGLYPHS, fold_name

MAX_ALTERNATIVES = 256
MAX_PATTERN_LENGTH = 2000

_TOKEN = re.compile(r"\\.|\[[!^]?\]?[^\]]*\]|\*+|.", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_MAGIC = re.compile(r"[*?\[{\\]")


def has_magic(pattern: str) -> bool:
    return bool(_MAGIC.search(pattern))


def expand_braces(pattern: str) -> list[str]:
    """Expand `*.{c,h}` to `*.c` and `*.h`. Raises `HarnessError` above `MAX_ALTERNATIVES` or `MAX_PATTERN_LENGTH`."""
    expanded: list[str] = []
    pending = [pattern]
    while pending:
        if len(expanded) + len(pending) > MAX_ALTERNATIVES or len(pattern) > MAX_PATTERN_LENGTH:
            raise HarnessError("The glob is too long or has too many alternatives; simplify it.", "limit_exceeded")
        each = pending.pop()
        if match := _BRACES.search(each):
            pending += (each[: match.start()] + choice + each[match.end() :] for choice in match[1].split(",")[::-1])
        else:
            expanded.append(each)
    return expanded


def translate_glob(pattern: str, translate_segment: Callable[[str], str] | None = None) -> str:
    """Return a regular expression for a whole relative path. `**` matches any number of directories."""
    translate_segment = translate_segment or _translate_segment
    fragments = [""]
    *directories, name = pattern.split("/")
    for directory in [*directories, "**"] if name == "**" else directories:
        if directory == "**":
            fragments.append("")
        else:
            fragments[-1] += f"{translate_segment(directory)}/"
    fragments[-1] += translate_segment("?*" if name == "**" else name)
    return _join_with_wildcard(fragments, "(?:[^/]*/)*")


def compile_globs(patterns: list[str]) -> re.Pattern[str]:
    """Compile the patterns of a search, for `fullmatch`."""
    return re.compile("|".join(translate_glob(pattern, _translate_spellings) for pattern in patterns) or "(?!)")


def _translate_spellings(segment: str) -> str:
    """Also match `segment` with literal brackets, in either Unicode normal form, and with lookalike characters."""
    forms = {segment, segment.replace("[", "\\[")} if "\\[" not in segment else {segment}
    for form in list(forms):
        tokens = _TOKEN.findall(fold_name(form))
        folded = "".join(f"[{token}{HOMOGLYPHS[token]}]" if token in HOMOGLYPHS else token for token in tokens)
        forms |= {folded, unicodedata.normalize("NFD", folded)}
    if len(forms) == 1:
        return _translate_segment(segment)
    return f"(?>(?:{'|'.join(map(_translate_segment, sorted(forms)))})(?![^/]))"


def _translate_segment(pattern: str) -> str:
    fragments = [""]
    for token in _TOKEN.findall(pattern):
        if token[0] == "*":
            fragments.append("")
        elif token[0] == "[" and len(token) > 2:
            fragments[-1] += _translate_character_class(token)
        else:
            fragments[-1] += (
                "[^/]" if token == "?" else re.escape(token[1:] if token[0] == "\\" and token[1:] else token)
            )
    return _join_with_wildcard(fragments, "[^/]*")


def _join_with_wildcard(fragments: list[str], wildcard: str) -> str:
    """Join `fragments` with `wildcard`. The earliest match of each middle fragment suffices, so groups are atomic."""
    if len(fragments) == 1:
        return fragments[0]
    return fragments[0] + "".join(f"(?>{wildcard}?{run})" for run in fragments[1:-1]) + wildcard + fragments[-1]


def _translate_character_class(token: str) -> str:
    negated = token[1] in "!^"
    members = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
    ranges = "".join(f"{re.escape(low)}-{re.escape(high or low)}" for low, high in members if (high or low) >= low)
    return f"[^/{ranges}]" if negated else f"[{ranges}]" if ranges else "(?!)"
