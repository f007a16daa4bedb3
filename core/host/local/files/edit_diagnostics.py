"""Diagnoses why an edit's `old_text` does not match, so that the model can correct the call."""

import bisect
import difflib
import re
import unicodedata

from harness_tui.core.host.local.files import byte_slices
from harness_tui.core.host.local.files.encoding import (
    REPLACEMENT_CHARACTER,
    decode_lossless,
    normalize_newlines,
    replace_undecodable,
)
from harness_tui.core.settings.config import REDACTED_KEY_PLACEHOLDER

_QUOTES_AND_DASHES = re.compile("['\"‘’“”–—−-]")
_LINE_NUMBER_PREFIX = re.compile(r"^ *\d+\t", re.MULTILINE)
_ASCII_PUNCTUATION_TABLE = str.maketrans("‘’“”–—−\u00a0", "''\"\"--- ")
_MAX_EXCERPT_LINES = 14
_MAX_LINE_CHARS = 240
_MAX_FUZZY_SEARCH_BYTES = 400_000  # larger files get no fuzzy line matching
_CONTEXT_BYTES = 20_000  # decoded on each side of the best match
_MAX_PROBES = 20
_MIN_COMMON_BYTES = 12


def explain_mismatch(data: bytes, old_text: str, new_text: str, name: str, line_end: bytes) -> str:
    """Return the error message. `old_text` and `new_text` use LF; `line_end` is the file's most common line ending."""

    def contains_text(text: str) -> bool:
        return byte_slices.find_bytes(data, replace_undecodable(text).encode().replace(b"\n", line_end)) >= 0

    message = f"old_text was not found in {name}, so nothing was changed."
    if (unnumbered := _LINE_NUMBER_PREFIX.sub("", old_text)) != old_text and contains_text(unnumbered):
        return f"{message} It includes read_file's line numbers; leave them out."
    if REDACTED_KEY_PLACEHOLDER in old_text and not contains_text(REDACTED_KEY_PLACEHOLDER):
        return (
            f"{message} {REDACTED_KEY_PLACEHOLDER} only stands for a key; leave it out, and change the text around it."
        )
    if len(new_text) > 20 and contains_text(new_text):
        message += " new_text is there already: was this edit made before?"
    expected_lines = old_text.strip("\n").split("\n")
    if (location := _locate_best_match(data, expected_lines)) is None:
        return f"{message} Nothing like it is there; read the file again."
    offset, index = location
    start = max(offset - (context_bytes := _CONTEXT_BYTES + 4 * len(old_text)), 0)
    before, after = (
        normalize_newlines(replace_undecodable(decode_lossless(part)))
        for part in (data[start:offset], data[offset : offset + context_bytes])
    )
    lines = (before + after).removeprefix("\ufeff").split("\n")
    line_offset = byte_slices.count_occurrences(data, line_end[-1:], 0, start)
    return f"{message} {_format_comparison(lines, max(before.count(chr(10)) - index, 0), expected_lines, line_offset)}"


def _format_comparison(lines: list[str], first_index: int, expected_lines: list[str], line_offset: int) -> str:
    """Compare `expected_lines` with `lines` from `first_index`. `line_offset` file lines precede `lines`."""
    lines = lines[: first_index + len(expected_lines) + 1]
    pairs = enumerate(zip(expected_lines, lines[first_index:], strict=False), first_index)
    differing = (
        (number, expected, actual)
        for number, (expected, actual) in pairs
        if expected != actual and not (number == first_index and actual.endswith(expected))
    )
    number, expected, actual = next(differing, (first_index, "", ""))
    start = max(first_index - 1, number - _MAX_EXCERPT_LINES // 2, 0)
    nearest = (
        f"{line_offset + index + 1}\t{_format_excerpt(line, expected if index == number else '')}"
        for index, line in enumerate(lines[start:][:_MAX_EXCERPT_LINES], start)
    )
    cause = (
        f"Line {line_offset + number + 1} {_describe_difference(expected, actual, number == first_index)}."
        if expected != actual
        else "The blank lines around it differ."
    )
    return "\n".join([f"{cause} The nearest lines:", *nearest])


def _locate_best_match(data: bytes, expected_lines: list[str]) -> tuple[int, int] | None:
    """Return the byte offset of the best match for one of `expected_lines`, and the index of that line."""
    last_first = reversed(list(enumerate(expected_lines)))  # a repeated line keeps its first index
    pieces = {
        piece.strip().encode(): index for index, line in last_first for piece in line.split(REPLACEMENT_CHARACTER)
    }
    probes = sorted((piece for piece in pieces.items() if piece[0]), key=lambda piece: -len(piece[0]))[:_MAX_PROBES]
    present = []
    for order, (line, _) in enumerate(probes):
        if len(line) > 3 and (match_count := byte_slices.count_occurrences(data, line)):
            present.append((match_count, order))
            if match_count == 1:
                break
    if present:
        line, index = probes[min(present)[1]]
        return byte_slices.find_bytes(data, line), index
    for line, index in probes[:2]:
        offsets = (
            _find_longest_affix(data, line),
            _find_similar_line(data, line) if len(data) <= _MAX_FUZZY_SEARCH_BYTES else None,
        )
        for offset in offsets if len(line) > _MAX_LINE_CHARS else reversed(offsets):
            if offset is not None:
                return offset, index
        if (offset := _find_ignoring_punctuation(data, line)) is not None:
            return offset, index
    return None


def _find_similar_line(data: bytes, line: bytes) -> int | None:
    offsets = dict[str, int]()
    offset = 0
    for each in data.splitlines(keepends=True):
        offsets.setdefault(decode_lossless(each).strip()[:_MAX_LINE_CHARS].lower(), offset)
        offset += len(each)
    close_matches = difflib.get_close_matches(line.decode()[:_MAX_LINE_CHARS].lower(), offsets, n=1)
    return offsets[close_matches[0]] if close_matches else None


def _find_longest_affix(data: bytes, line: bytes) -> int | None:
    """Return the offset of the longest matching prefix or suffix of `line`. One typo leaves half of it intact."""
    start = _measure_matching_prefix(data, line)
    end = bisect.bisect(range(1, len(line) + 1), False, key=lambda size: byte_slices.find_bytes(data, line[-size:]) < 0)
    if max(start, end) < max(len(line) // 3, _MIN_COMMON_BYTES):
        return None
    return byte_slices.find_bytes(data, line[:start] if start >= end else line[-end:])


def _find_ignoring_punctuation(data: bytes, line: bytes) -> int | None:
    """Return the offset of the rarest part of `line`, if every part between its quotes and dashes is in `data`."""
    parts = [part.encode() for part in _QUOTES_AND_DASHES.split(line.decode())[:_MAX_PROBES] if part.strip()]
    match_count, rarest = min(((byte_slices.count_occurrences(data, part), part) for part in parts), default=(0, b""))
    return byte_slices.find_bytes(data, rarest) if match_count else None


def _measure_matching_prefix(data: bytes, line: bytes) -> int:
    return bisect.bisect(range(1, len(line) + 1), False, key=lambda size: byte_slices.find_bytes(data, line[:size]) < 0)


def _format_excerpt(line: str, expected: str) -> str:
    """Return `line`, or if it is long, the part around its first difference from `expected`."""
    if len(line) <= _MAX_LINE_CHARS:
        return line
    line_bytes = line.encode()
    expected_bytes = expected.strip().encode()
    size = _measure_matching_prefix(line_bytes, expected_bytes)
    offset = (
        (_find_longest_affix(line_bytes, expected_bytes) or _find_ignoring_punctuation(line_bytes, expected_bytes) or 0)
        if size < _MIN_COMMON_BYTES
        else line_bytes.find(expected_bytes[:size]) + size
    )
    start = max(len(decode_lossless(line_bytes[:offset])) - _MAX_LINE_CHARS // 2, 0)
    return "…" * (start > 0) + line[start : start + _MAX_LINE_CHARS] + "…" * (start + _MAX_LINE_CHARS < len(line))


def _describe_difference(expected: str, actual: str, is_first: bool) -> str:
    """Describe how `actual` differs from `expected`. With `is_first`, `expected` may start mid-line."""
    if expected.rstrip() == actual.rstrip() or (is_first and actual.rstrip().endswith(expected.rstrip())):
        return "differs in trailing whitespace"
    if "".join(expected.split()) in "".join(actual.split()) and expected.strip():
        if ("\t" in actual) != ("\t" in expected):
            actual_whitespace, expected_whitespace = ("tabs", "spaces") if "\t" in actual else ("spaces", "tabs")
            return f"has {actual_whitespace} where old_text has {expected_whitespace}"
        if expected.split() == actual.split():
            return "differs in indentation or other whitespace"
    if (
        expected.translate(_ASCII_PUNCTUATION_TABLE).strip() in actual.translate(_ASCII_PUNCTUATION_TABLE)
        and expected.strip() not in actual
    ):
        return "has another kind of quote, dash or space"
    if (
        expected.strip()
        and expected.strip() not in actual
        and _normalize_visible_text(expected.strip()) in _normalize_visible_text(actual)
    ):
        code_points = ", ".join(f"U+{ord(each):04X}" for each in sorted({*expected} ^ {*actual}) if not each.isascii())
        return f"differs in characters that are invisible or look alike ({code_points[:80]})"
    return "differs in letter case" if expected.lower() == actual.lower() else "differs"


def _normalize_visible_text(text: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
