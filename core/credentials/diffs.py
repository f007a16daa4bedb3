"""Finds the values in the diff hunks of files that have a credential file's name."""

import re
from collections.abc import Iterator

from harness_tui.core.credentials.files import has_credential_name, is_sanitizable
from harness_tui.core.credentials.formats import Span, find_occurrences

_OTHER_SECRET_NAMES = frozenset({".envrc", ".netrc", ".pgpass", ".pypirc", ".git-credentials", ".dev.vars"})
_HEADER = re.compile(r"^(?:--- ([^\t\r\n]++)[^\n]*\n)?\+\+\+ ([^\t\r\n]++)[^\n]*\n", re.MULTILINE)
_HUNK_LINE = re.compile(r"(?!\+\+\+ |--- .*\n\+\+\+ )(?:@@+ [-+\d, ]+@@+|[-+ ]|\\.*|(?=\r?\n))([^\r\n]*)\r?\n?")
_NAME_PREFIX = re.compile(r"""[-+\s#]*+(?:export +)?["']?[\w.-]{1,80}["']?[ \t]*(?:=(?!=*$)|:(?!//))[ \t]*""")
_HARMLESS_VALUE = re.compile(r"\W*+|\d{1,5}|true|false|#.*|\[[\w. -]+\]|-----.*|.*\[(secret \w+|key) hidden\]\W*")


def find_hunk_values(text: str) -> Iterator[Span]:
    """Yield the span of each value in the hunks of credential files in the unified diff `text`."""
    for index in find_occurrences(text, "+++ "):
        if index and text[index - 1] != "\n":
            continue
        previous_line_start = text.rfind("\n", 0, max(index - 1, 0)) + 1
        header = _HEADER.match(text, previous_line_start) or _HEADER.match(text, index)
        if not header or not any(_is_credential_path(path) for path in header.groups("")):
            continue
        position = header.end()
        while line := _HUNK_LINE.match(text, position):
            position = line.end()
            prefix = _NAME_PREFIX.match(text, *line.span(1))
            start = prefix.end() if prefix else line.end(1) - len(line[1].lstrip())
            if not _HARMLESS_VALUE.fullmatch(text, start, line.end(1)):
                yield start, line.end(1)


def _is_credential_path(path: str) -> bool:
    name = path.strip('"').rpartition("/")[2]
    return name in _OTHER_SECRET_NAMES or (has_credential_name(name) and not is_sanitizable(name))
