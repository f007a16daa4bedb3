"""Finds the passwords in a data file that only their names reveal, such as `password: swordfish`."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from harness_tui.core.credentials.formats import has_letters_and_digits, is_attribute_reference, is_default_password
from harness_tui.core.lazy_imports import compile_lazily

_MIN_LENGTH, _MIN_TOKEN_LENGTH = 4, 6
_NAME = r"passw(?:or)?d|pass(?:phrase|code)?|pwd|secret|token|(?:api|access|private|secret|auth|license|master)[_-]?key"
_ASSIGNMENT = compile_lazily(
    rf"""(?i)(?<![\w.-])([\w.-]{{0,60}}(?:{_NAME}))["']?[ \t]*[=:>][ \t]*"""
    r"""(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'<{\[][^\s"<]*)(?=[ \t]*(?:["<#\r\n]|$)))"""
)
_COLUMN_NAME = compile_lazily(rf"(?i)[\w -]*(?:{_NAME})")
_OTHER_NAME = compile_lazily(
    r"(?i).*((by|com|multi|over|under|sur)_?pass|(next|prev|page|start|end|stop)_?token|(render|first|second|low|high)_?pass|(existing|pull|tls)_?secret)"
)
_LEXICAL_TOKEN_NAME = compile_lazily(r"(?i)(?!.*(auth|api|access|bot|refresh|secret)).*token")
_AMBIGUOUS_NAME = compile_lazily(r"(?i)pass|pwd")  # also a test result, and the working directory
_ACCOUNT_WORD = compile_lazily(r"(?i)user|login|mail|host|account|auth|admin|smtp|database|\bdb\b")
_SCHEMA_VALUE = compile_lazily(
    r"(?i)true|false|null|none|string|text|varchar.*|number|integer|boolean|object|required|optional|hidden|enabled"
    r"|pass(ed)?|fail(ed)?|skip(ped)?|error|pending|\d+\.\d+%?"
    r"|disabled|always|never|todo|unset|[*&!%$|>].*\W|[*&!][a-z_]+|[~.]*/.*|.*\.(key|pem|json|txt|ya?ml)|\w+://.*"
)
_LABEL_WORD = compile_lazily(r"(?i)pass(word|phrase)|secret|token|\b(your|the|enter|must|is|an?|to|of|for|not)\b")
_EXEMPT_PATH = compile_lazily(
    r"(?i)(^|/)(_*(tests?|specs?|fixtures?|mocks?|snapshots?)_*|testdata|examples?|locales?|i18n|l10n|lang|translations?)/"
    r"|(^|/|messages_)(?!db|ci|qa|s3|my|pg|pw)[a-z]{2}([_-][a-z]{2})?\.(json|ya?ml|properties)$|(^|/)strings\.xml$|fixture"
)


def is_fixture_path(path: str) -> bool:
    """Whether the relative `path` is that of a test, a fixture or a translation."""
    return bool(_EXEMPT_PATH.search(path))


def find_short_passwords(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in `text`, unless the relative `path` is that of a fixture or a translation."""
    if is_fixture_path(path):
        return
    has_account = cache(lambda: bool(_ACCOUNT_WORD.search(text)))
    for name, value in _parse_columns(text) if path.lower().endswith(".csv") else _parse_assignments(text):
        if len(value) < _MIN_LENGTH or is_default_password(value) or is_attribute_reference(value):
            continue
        if _OTHER_NAME.fullmatch(name) or _SCHEMA_VALUE.fullmatch(value) or value.lower() in name.lower():
            continue
        if " " in value and ("pass" not in name.lower() or _LABEL_WORD.search(value)):
            continue
        is_token = len(value) >= _MIN_TOKEN_LENGTH and has_letters_and_digits(value)
        if is_token or not (
            _LEXICAL_TOKEN_NAME.fullmatch(name) or (_AMBIGUOUS_NAME.fullmatch(name) and not has_account())
        ):
            yield name, value


def _parse_assignments(text: str) -> Iterator[tuple[str, str]]:
    for name, double_quoted, single_quoted, unquoted in _ASSIGNMENT.findall(text):
        yield name, double_quoted or single_quoted or unquoted.rstrip(",;}")


def _parse_columns(text: str) -> Iterator[tuple[str, str]]:
    header = text.partition("\n")[0]
    with suppress(csv.Error):
        for row in csv.DictReader(text.splitlines(), delimiter=max(",;\t", key=header.count), restval=""):
            yield from ((name, value.strip()) for name, value in row.items() if name and _COLUMN_NAME.fullmatch(name))
