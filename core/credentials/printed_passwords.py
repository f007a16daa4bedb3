"""Finds the passwords in output that only their names reveal, for files that no scan has read."""

from collections.abc import Iterator
from itertools import islice, takewhile

from harness_tui.core.credentials.short_passwords import find_short_passwords
from harness_tui.core.lazy_imports import compile_lazily

_MAX_LINES = 500
_PREFIX_CHARS, _SUFFIX_CHARS = 60, 200
_NAME = r"pass(?:word|wd|phrase|code)|[_-](?:pass|pwd)|secret|api_?key"  # a bare `pass` is also a test result
_ASSIGNED_NAME = compile_lazily(rf"""(?i)(?:{_NAME})["']?[ \t]*[=:>]""")
_CSV_HEADER = compile_lazily(r'(?im)^(?=.*passw)"?\w[\w ]*"?([,;\t])(?:"?\w[\w ]*"?\1)*"?\w[\w ]*"?\r?$')
_LINE_NUMBER = compile_lazily(r"(?m)^ *\d+\t(?=.*[,;])")
_CALL_OR_SUBSCRIPT = compile_lazily(r".*[(\[].*[(),\]]|.*\(")
# A type, a constant, a variable or an attribute, with the punctuation that ends an argument list.
_EXPRESSION = compile_lazily(
    r"&?((?i:none|null|nil|undefined|true|false|str|string|bytes|bool|boolean|int|any|unknown|buffer|value)!?"
    r"|[A-Za-z_]*(?i:pass|pwd|secret|key)[A-Za-z_]*|[a-z]+(_[a-z]+)+|(self|this|_[a-z_]+)(\.[A-Za-z_]+)+)[)\]:;,]*"
    r"|[A-Za-z_.]+\[|:(test_\w+|[A-Za-z_:]+)"  # a subscript; the rest of a `::` path, or a bind parameter
)
_STATUS = compile_lazily(
    r"(?i)(in)?(valid|correct)|wrong|missing|empty|blank|expired|timeout|configured|provided|present|changed|updated"
    r"|accepted|rejected|denied|mismatch|success|[~^]?\d+\.\d+\.\d+|\d+\.\d+m?s"  # also versions and durations
)
_TEST_COUNT_NAME = compile_lazily(r"(?i)(tests|checks)[_-]pass")


def find_printed_passwords(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each password assignment in `text`, and of each row under a CSV header."""
    excerpts = (get_excerpt(text, match.start()) for match in islice(_ASSIGNED_NAME.finditer(text), _MAX_LINES))
    for name, value in find_short_passwords("output", "\n".join(excerpts)):
        if _is_password_name(name) and not _is_ordinary_value(value):
            yield name, value
    if "passw" in text.lower() and (header := _CSV_HEADER.search(text := _LINE_NUMBER.sub("", text))):
        lines = text[header.start() :].splitlines()[:_MAX_LINES]
        rows = takewhile(lambda line: line.count(header[1]) >= header[0].count(header[1]), lines)
        yield from find_short_passwords("output.csv", "\n".join(rows))


def get_excerpt(text: str, offset: int) -> str:
    """Return the part of a line around `offset`."""
    prefix, suffix = text[max(offset - _PREFIX_CHARS, 0) : offset], text[offset : offset + _SUFFIX_CHARS]
    return prefix.rpartition("\n")[2] + suffix.partition("\n")[0]


def _is_password_name(name: str) -> bool:
    return bool(_ASSIGNED_NAME.search(f"{name}=")) and not _TEST_COUNT_NAME.fullmatch(name)


def _is_ordinary_value(value: str) -> bool:
    """Whether `value` is source code, a status or a redaction placeholder."""
    return " hidden]" in value or any(each.fullmatch(value) for each in (_CALL_OR_SUBSCRIPT, _EXPRESSION, _STATUS))
