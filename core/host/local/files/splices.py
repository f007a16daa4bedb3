"""Byte-range replacements. Their diff decodes only the surrounding text, never the whole of a large file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness_tui.core.host.local.files import byte_slices, diffs
from harness_tui.core.host.local.files.encoding import BOM, decode_lossless, replace_undecodable

_MAX_WINDOW_BYTES = 2**18  # the most that is diffed at once
_CONTEXT_BYTES = 2000  # in a larger file, searched on each side of a change for context lines
_LONG_LINE_CONTEXT_BYTES = 200


class Splice(NamedTuple):
    start: int
    end: int
    replacement: bytes


def apply_splices(data: bytes, splices: Sequence[Splice], start: int = 0, end: int | None = None) -> bytearray:
    result = bytearray()
    for splice in [*splices, Splice(len(data) if end is None else end, 0, b"")]:
        for chunk in byte_slices.iter_slices(data, start, splice.start):
            result += chunk
        result += splice.replacement
        start = splice.end
    return result


def format_splice_diff(data: bytes, splices: Sequence[Splice], name: str) -> str:
    hunks: list[str] = []
    counted_offset = lines = added = 0
    for group, start, end in _group_into_windows(data, splices):
        lines = lines + byte_slices.count_occurrences(data, b"\n", counted_offset, start)
        counted_offset = start
        prefix = "…" if start and data[start - 1 : start] != b"\n" else ""
        suffix = "…\n" if end < len(data) and data[end - 1 : end] != b"\n" else ""
        old, new = (
            prefix + decode_lossless(text if start else text.removeprefix(BOM)) + suffix
            for text in (data[start:end], apply_splices(data, group, start, end))
        )
        text = replace_undecodable(diffs.format_hunks(old, new, lines, lines + added))
        hunks.append(text.replace("\r\n", "\n") if "\r" in old and "\r" in new else text)
        added += new.count("\n") - old.count("\n")
    return "".join([diffs.format_header(name), *hunks]) if any(hunks) else ""


def _group_into_windows(data: bytes, splices: Sequence[Splice]) -> Iterator[tuple[Sequence[Splice], int, int]]:
    """Yield groups of adjacent splices, each with the start and end offsets of its context."""
    if len(data) <= _MAX_WINDOW_BYTES:
        yield splices, 0, len(data)
        return
    first = end = 0
    for index, last in enumerate(splices, 1):
        next_start = splices[index].start if index < len(splices) else None
        if (
            next_start is None
            or next_start - last.end > 2 * _CONTEXT_BYTES
            or next_start - splices[first].start > _MAX_WINDOW_BYTES
        ):
            start = _find_context_start(data, splices[first].start, end)
            end = _find_context_end(data, last.end, len(data) if next_start is None else next_start)
            yield splices[first:index], start, end
            first = index


def _find_context_start(data: bytes, offset: int, limit: int) -> int:
    low = max(offset - _CONTEXT_BYTES, limit)
    parts = data[low:offset].rsplit(b"\n", diffs.CONTEXT_LINES + 1)
    if len(parts) <= diffs.CONTEXT_LINES + 1 and (not low or data[low - 1 : low] == b"\n"):
        return low
    return low + len(parts[0]) + 1 if len(parts) > 1 else max(offset - _LONG_LINE_CONTEXT_BYTES, low)


def _find_context_end(data: bytes, offset: int, limit: int) -> int:
    high = min(offset + _CONTEXT_BYTES, limit)
    parts = data[offset:high].split(b"\n", diffs.CONTEXT_LINES + 1)
    if len(parts) <= diffs.CONTEXT_LINES + 1 and high == len(data):
        return high
    return high - len(parts[-1]) if len(parts) > 1 else min(offset + _LONG_LINE_CONTEXT_BYTES, high)
