"""Decides whether a change introduced a syntax error."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.host.local.diagnostics.line_map import LineMap
from harness_tui.core.host.local.diagnostics.syntax.data_formats import parse_json, parse_toml, parse_yaml
from harness_tui.core.host.local.diagnostics.syntax.failure import ParseFailure
from harness_tui.core.host.local.diagnostics.syntax.python import parse_python

_PARSERS: dict[str, Callable[[str, Path], ParseFailure | None]] = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), parse_python),
    **dict.fromkeys((".json", ".jsonc"), parse_json),
    **dict.fromkeys((".yaml", ".yml"), parse_yaml),
    ".toml": parse_toml,
}
_PYTHON_TEMPLATE = re.compile(r"^\s*\{%|\{\{\s*cookiecutter\b", re.MULTILINE)


class SyntaxRequest(Struct, frozen=True):
    path: str
    old_text: str  # both texts have LF line endings and no byte order mark
    new_text: str


class SyntaxVerdict(Struct, frozen=True):
    is_valid: bool = True
    new_failure: ParseFailure | None = None


def has_parser(path: Path) -> bool:
    return path.suffix.lower() in _PARSERS


def check_syntax(request: SyntaxRequest) -> SyntaxVerdict:
    """Parse the new text, and the old one if that fails. `has_parser` must be true of the path."""
    path = Path(request.path)
    parse = _PARSERS[path.suffix.lower()]
    try:
        if not (failure := parse(request.new_text, path)):
            return SyntaxVerdict()
        old_failure = parse(request.old_text, path)
    except (RecursionError, MemoryError):  # the nesting exceeds this parser's limit, which proves nothing
        return SyntaxVerdict()
    if parse is parse_python and _is_python_template(request.new_text, failure):
        return SyntaxVerdict()
    is_new = not old_failure or _is_introduced(old_failure, failure, LineMap(request.old_text, request.new_text))
    return SyntaxVerdict(False, failure if is_new else None)


def to_diagnostic(path: Path, failure: ParseFailure) -> Diagnostic:
    return Diagnostic(path, failure.line, failure.column, failure.message)


def _is_python_template(text: str, failure: ParseFailure) -> bool:
    return bool(_PYTHON_TEMPLATE.search("".join(text.split("\n")[failure.line - 1 : failure.line])))


def _is_introduced(old: ParseFailure, new: ParseFailure, lines: LineMap) -> bool:
    """A parser stops at the first error, so `new` may be an older one that `old` was hiding."""
    if not lines.select_new_errors([to_diagnostic(Path(), old)], [to_diagnostic(Path(), new)]):
        return False
    return new.line not in lines.unchanged_new_lines or new.line < lines.new_by_old.get(old.line, 0)
