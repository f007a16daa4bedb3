"""Processes large byte strings in slices. A single call over all the data would hold the GIL and block the UI."""

import re
from collections.abc import Iterator

SLICE_BYTES = 2**20


def iter_slices(data: bytes | bytearray, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    end = len(data) if end is None else end
    return (bytes(data[offset : min(offset + SLICE_BYTES, end)]) for offset in range(start, end, SLICE_BYTES))


def find_bytes(data: bytes, needle: bytes, start: int = 0) -> int:
    for offset in range(start, len(data), SLICE_BYTES):
        if (found := data.find(needle, offset, offset + SLICE_BYTES + len(needle) - 1)) >= 0:
            return found
    return -1


def count_occurrences(data: bytes, needle: bytes, start: int = 0, end: int | None = None) -> int:
    end = len(data) if end is None else end
    return sum(
        data.count(needle, offset, min(offset + SLICE_BYTES + len(needle) - 1, end))
        for offset in range(start, end, SLICE_BYTES)
    )


def search_pattern(data: bytes, pattern: re.Pattern[bytes], start: int, max_match_bytes: int) -> re.Match[bytes] | None:
    """Search `data` from `start`. `max_match_bytes` is the maximum length of a match, including lookahead."""
    for offset in range(start, len(data), SLICE_BYTES):
        if (
            match := pattern.search(data, offset, offset + SLICE_BYTES + max_match_bytes)
        ) and match.start() < offset + SLICE_BYTES:
            return match
    return None
