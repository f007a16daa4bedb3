"""Parses Python, including syntax that is newer than this interpreter."""

import ast
import re
import sys
import warnings
from pathlib import Path

from harness_tui.core.host.local.diagnostics.syntax.failure import ParseFailure

_FILE_NAME = "<edited file>"
_TYPE_PARAMETERS = r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\])++\]"
_NEWER_SYNTAX = (
    # The release that accepts it on its own, its pattern, and older syntax that takes its place
    ((3, 13), rf"^([ \t]*(?:async\s+)?(?:def|class)\s+\w+)\s*{_TYPE_PARAMETERS}(?=\s*[(:])", r"\1"),
    ((3, 13), rf"^([ \t]*(?:[^\n#]*[:;][ \t]*)?)type[ \t]+(\w+)[ \t]*(?:{_TYPE_PARAMETERS})?(?=[ \t]*=)", r"\1\2"),
    ((3, 14), r"^([ \t]*except\b\*?)[ \t]*([\w.]+(?:[ \t]*,[ \t]*[\w.]+)+,?)(?=[ \t]*:)", r"\1 (\2)"),
    ((3, 15), r"^([ \t]*)lazy[ \t]+(?=(?:import|from)\b)", r"\1"),
)
_UNPACKING_MESSAGE = re.compile(r"unpacking cannot be used in (dict )?comprehension")
_STRING_OR_COMMENT = re.compile(r"""#[^\n]*|(?:(?<!\w)([a-zA-Z]{1,2}))?('''|\"\"\"|'|")""")
_FIELD_TOKEN = re.compile(rf"{_STRING_OR_COMMENT.pattern}|[\[\](){{}}:]")


def parse_python(text: str, path: Path) -> ParseFailure | None:
    """Return the first error that no Python release up to 3.15 would accept."""
    if not (failure := _compile_source(text)):
        return None
    older_text = _replace_interpolated_strings(text) if sys.version_info < (3, 14) else text
    for version, pattern, replacement in _NEWER_SYNTAX:
        if sys.version_info < version:
            older_text = _replace_keeping_lines(pattern, replacement, older_text)
    remaining = failure if older_text == text else _compile_source(older_text)
    while remaining and sys.version_info < (3, 15) and _UNPACKING_MESSAGE.search(remaining.message):
        previous_text, older_text = older_text, _remove_unpacking(older_text, remaining.line)
        remaining = None if older_text == previous_text else _compile_source(older_text)
    if not remaining:
        return None
    return failure if (failure.line, failure.message) == (remaining.line, remaining.message) else remaining


def _compile_source(text: str) -> ParseFailure | None:
    warnings.filterwarnings("ignore", module=_FILE_NAME)  # `catch_warnings` is not thread-safe
    try:
        compile(text, _FILE_NAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return ParseFailure(error.lineno or 1, max(error.offset or 1, 1), f"{type(error).__name__}: {error.msg}")
    except ValueError:  # a NUL character
        return None
    return None


def _remove_unpacking(text: str, line_number: int) -> str:
    """Remove the first `*` or `**` that starts an element of a display on the line."""
    lines = text.split("\n")
    lines[line_number - 1] = re.sub(r"(^|[\[({])\s*\*\*?", r"\1", lines[line_number - 1], count=1)
    return "\n".join(lines)


def _replace_keeping_lines(pattern: str, replacement: str, text: str) -> str:
    def expand_match(match: re.Match[str]) -> str:
        expanded = match.expand(replacement)
        return expanded + " \\\n" * (match[0].count("\n") - expanded.count("\n"))

    return re.sub(pattern, expand_match, text, flags=re.MULTILINE)


def _replace_interpolated_strings(text: str) -> str:
    """Replace each t-string, and each f-string that needs Python 3.12, with a plain string of as many lines."""
    parts = []
    copied = position = 0
    while match := _STRING_OR_COMMENT.search(text, position):
        position = match.end()
        if not (quote := match[2]):
            continue
        prefix = (match[1] or "").lower()
        fields: list[str] = []
        if (position := _skip_string(text, position, prefix, quote, fields)) < 0:
            break
        newer_tokens = (quote, "\\", "#", "{", "! ", *("\n" * (len(quote) == 1)))
        if prefix in ("t", "tr", "rt") or any(token in field for field in fields for token in newer_tokens):
            parts += [text[copied : match.start()], '"""', "\n" * text.count("\n", match.start(), position), ' """ ']
            copied = position
    return "".join([*parts, text[copied:]])


def _skip_string(text: str, position: int, prefix: str, quote: str, fields: list[str]) -> int:
    """Return the index after the string whose body starts at `position`, or -1. Its fields are added to `fields`."""
    is_interpolated = prefix.strip("r") in ("f", "t")
    while 0 <= position < len(text):
        character = text[position]
        if text.startswith(quote, position):
            return position + len(quote)
        if character == "\n" and len(quote) == 1:
            break
        if character == "\\":
            position += 1 if text.startswith("{", position + 1) else 2
        elif character != "{" or not is_interpolated:
            position += 1
        elif text.startswith("{{", position):
            position += 2
        else:
            start = position + 1
            position = _skip_expression(text, start)
            fields.append(text[start:position])
    return -1


def _skip_expression(text: str, position: int) -> int:
    """Return the index of the `}` or `:` that ends the expression of a replacement field, or -1."""
    depth = 0
    while position >= 0 and (match := _FIELD_TOKEN.search(text, position)):
        token = match[0]
        position = match.end()
        if match[2]:
            position = _skip_string(text, position, (match[1] or "").lower(), match[2], [])
        elif token in "}:" and not depth:
            return match.start()
        else:
            depth += (token in "[({") - (token in "])}")
    return -1
