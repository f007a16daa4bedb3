"""Replaces text as the model sees it, preserving line endings, byte order marks and undecodable bytes.

File content is passed as UTF-8 bytes, which may include invalid sequences.
"""

import itertools
import re
from collections.abc import Iterator

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files import byte_slices, diffs
from harness_tui.core.host.local.files.edit_diagnostics import explain_mismatch
from harness_tui.core.host.local.files.encoding import (
    BOM,
    MAX_BYTES,
    REPLACEMENT_CHARACTER,
    decode_lossless,
    encode_lossless,
    is_utf8,
    normalize_newlines,
    replace_undecodable,
)
from harness_tui.core.host.local.files.splices import Splice

MAX_REPLACEMENTS = 200_000

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_NEXT_LINE_END = re.compile(rb"\r\n|\r|\n")
_ANY_LINE_END = rb"(?:\r\n|(?<!\r)\n|\r(?!\n))"
_ANY_UNDECODABLE = rb"(?>\xef\xbf\xbd|[\x80-\xff])"
_MAX_LISTED_MATCHES = 8
_LINE_END_SEARCH_BYTES = 4000


def plan_replacement(data: bytes, old_text: str, new_text: str, replace_all: bool, name: str) -> list[Splice]:
    """Return the splices that replace `old_text` in `data`. Raises `HarnessError` if it is missing or ambiguous."""
    old_text = replace_undecodable(normalize_newlines(old_text))
    new_text = normalize_newlines(new_text)
    # Only a BOM after the start of the file can be edited.
    if not (old_text.startswith("\ufeff") and byte_slices.find_bytes(data, BOM, 1) > 0):
        old_text = old_text.removeprefix("\ufeff")
        new_text = new_text.removeprefix("\ufeff")
    if not old_text:
        raise HarnessError(
            "old_text is empty. Quote the text to replace, or use write_file for a new file.", "invalid_argument"
        )
    if old_text == new_text:
        raise HarnessError("old_text and new_text are the same, so there is nothing to change.", "invalid_argument")
    line_endings = _detect_line_endings(data)
    max_matches = MAX_REPLACEMENTS if replace_all else _MAX_LISTED_MATCHES
    spans = list(
        itertools.islice(_find_matches(data, old_text, line_endings, overlapping=not replace_all), max_matches + 1)
    )
    if not spans:
        raise HarnessError(explain_mismatch(data, old_text, new_text, name, line_endings[0]), "no_match")
    if len(spans) > 1 and not replace_all:
        raise HarnessError(_format_ambiguity_error(data, spans, name, line_endings[0]), "ambiguous_match")
    if len(spans) > max_matches or len(spans) * (len(new_text) - len(old_text)) > MAX_BYTES:
        raise HarnessError(f"old_text occurs too often in {name} for this tool; use sed.", "limit_exceeded")
    is_non_utf8 = not new_text.isascii() and not is_utf8(data)
    splices: list[Splice] = []
    replacement_cache: dict[tuple[bytes, bytes], bytes] = {}
    for start, end in spans:
        nearest = _NEXT_LINE_END.search(data, start, start + _LINE_END_SEARCH_BYTES) if len(line_endings) > 1 else None
        key = (
            data[start:end],
            nearest[0] if nearest and nearest.end() < start + _LINE_END_SEARCH_BYTES else line_endings[0],
        )
        if key not in replacement_cache:
            replacement_cache[key] = encode_lossless(
                _build_replacement(
                    decode_lossless(key[0]), old_text, new_text, decode_lossless(key[1]), name if is_non_utf8 else ""
                )
            )
        splices.append(Splice(start, end, replacement_cache[key]))
    return splices


def plan_overwrite(data: bytes, content: str, name: str) -> list[Splice]:
    """Return the splices that replace `data` with `content`, keeping the BOM and, unless it has a CR, line endings."""
    if REPLACEMENT_CHARACTER in content and not is_utf8(data):
        raise HarnessError(
            f"{name} is not UTF-8, and {REPLACEMENT_CHARACTER} would replace its characters; use edit_file.",
            "invalid_encoding",
        )
    new_text = (
        encode_lossless(content)
        if "\r" in content
        else encode_lossless(content).replace(b"\n", _detect_line_endings(data)[0])
    )
    new_text = BOM + new_text.removeprefix(BOM) if data.startswith(BOM) else new_text
    return [] if new_text == data else [Splice(0, len(data), new_text)]


def _detect_line_endings(data: bytes) -> list[bytes]:
    """Return the line endings that occur in `data`, most frequent first."""
    if byte_slices.find_bytes(data, b"\r") < 0:
        return [b"\n"]
    crlf_count = byte_slices.count_occurrences(data, b"\r\n")
    counts = {
        b"\n": byte_slices.count_occurrences(data, b"\n") - crlf_count,
        b"\r\n": crlf_count,
        b"\r": byte_slices.count_occurrences(data, b"\r") - crlf_count,
    }
    return sorted(filter(counts.get, counts), key=lambda end: -counts[end])


def _find_matches(
    data: bytes, old_text: str, line_endings: list[bytes], overlapping: bool
) -> Iterator[tuple[int, int]]:
    position = len(BOM) * data.startswith(BOM)
    needle = old_text.encode()
    if REPLACEMENT_CHARACTER in old_text or ("\n" in old_text and len(line_endings) > 1):
        lines = (
            _ANY_UNDECODABLE.join(map(re.escape, line.split(REPLACEMENT_CHARACTER.encode())))
            for line in needle.split(b"\n")
        )
        pattern = re.compile(_ANY_LINE_END.join(lines))
        while match := byte_slices.search_pattern(data, pattern, position, 2 * len(needle) + 1):
            position = match.start() + 1
            if REPLACEMENT_CHARACTER not in old_text or _is_decoded_match(data, *match.span(), old_text):
                yield match.span()
                position = position if overlapping else match.end()
    else:
        needle = needle.replace(b"\n", line_endings[0])
        while (position := byte_slices.find_bytes(data, needle, position)) >= 0:
            yield position, position + len(needle)
            position += 1 if overlapping else len(needle)


def _is_decoded_match(data: bytes, start: int, end: int, old_text: str) -> bool:
    """Verify a match, since a byte that matched `REPLACEMENT_CHARACTER` may be part of a valid character."""
    parts = (data[max(start - 3, 0) : start], data[start:end], data[end : end + 3])
    return (
        "".join(map(decode_lossless, parts)) == decode_lossless(b"".join(parts))
        and normalize_newlines(replace_undecodable(decode_lossless(parts[1]))) == old_text
    )


def _build_replacement(matched_text: str, old_text: str, new_text: str, line_end: str, non_utf8_name: str) -> str:
    """Return `new_text` with the line endings and undecodable bytes of the corresponding lines of `matched_text`."""
    parts = _LINE_END.split(matched_text)
    raw = parts[::2]
    line_endings = [*parts[1::2], line_end]
    before = old_text.split("\n")
    after = new_text.split("\n")
    lines: list[tuple[str, str]] = []
    position = 0
    for a, b, c, d in diffs.find_line_changes(before, after):
        lines += zip(raw[position:a], line_endings[position:a], strict=True)
        for old_index, line in zip(itertools.count(a), after[c:d]):
            new_line = (
                _preserve_undecodable_bytes(raw[old_index] if old_index < b else "", line, non_utf8_name)
                if non_utf8_name
                else line
            )
            lines.append((new_line, line_endings[old_index] if old_index < b else line_end))
        position = b
    lines += zip(raw[position:], line_endings[position:], strict=True)
    return "".join(line + end for line, end in lines[:-1]) + lines[-1][0]


def _preserve_undecodable_bytes(raw: str, line: str, name: str) -> str:
    start = diffs.count_common_prefix(display_text := replace_undecodable(raw), line)
    end = diffs.count_common_suffix(display_text, line, min(len(display_text), len(line)) - start)
    added = line[start : len(line) - end]
    if not added.isascii():
        raise HarnessError(
            f"{name} is not UTF-8, so only ASCII can be added to it safely. "
            f"Leave {REPLACEMENT_CHARACTER} and other characters out of what you change, "
            "or convert the file with iconv.",
            "invalid_encoding",
        )
    return raw[:start] + added + raw[len(raw) - end :]


def _format_ambiguity_error(data: bytes, spans: list[tuple[int, int]], name: str, line_end: bytes) -> str:
    gaps = itertools.pairwise([0, *(start for start, _ in spans[:_MAX_LISTED_MATCHES])])
    line_offsets = itertools.accumulate(byte_slices.count_occurrences(data, line_end[-1:], *gap) for gap in gaps)
    lines = ", ".join(dict.fromkeys(str(number + 1) for number in line_offsets))
    count_text = f"more than {_MAX_LISTED_MATCHES}" if len(spans) > _MAX_LISTED_MATCHES else len(spans)
    return (
        f"old_text occurs {count_text} times in {name} (lines {lines}), so nothing was changed. "
        "Add the text around it to make it unique, or set replace_all."
    )
