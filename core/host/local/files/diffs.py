"""Unified diffs in roughly linear time. `difflib` alone is quadratic, so it is used only on small ranges."""

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

LineChange = tuple[int, int, int, int]
"""`(a, b, c, d)`: lines `[a, b)` of the old text were replaced by lines `[c, d)` of the new text."""

CONTEXT_LINES = 3
_COMPARE_BLOCK_SIZE = 2**14
_MAX_DIFFLIB_PAIRS = 40_000  # pairs of lines that difflib may compare
_LARGE_LINE_COUNT = 2000
_NO_NEWLINE_MARKER = "\n\\ No newline at end of file\n"


def format_header(name: str) -> str:
    name = name.replace("\n", "\\n").lstrip("/")
    return f"--- a/{name}\n+++ b/{name}\n"


def format_hunks(old: str, new: str, old_line_offset: int = 0, new_line_offset: int = 0) -> str:
    """Return the hunks that turn `old` into `new`. For excerpts, the offsets count the preceding lines."""
    if old == new:
        return ""
    start = count_common_prefix(old, new)
    end = count_common_suffix(old, new, min(len(old), len(new)) - start)
    stop = len(old) - end
    for _ in range(CONTEXT_LINES + 1):
        start = max(old.rfind("\n", 0, start), 0)
        stop = old.find("\n", stop) + 1 or len(old)
    start += start > 0
    skipped = old.count("\n", 0, start)
    before = _split_lines(old[start:stop])
    after = _split_lines(new[start : stop + len(new) - len(old)])
    groups: list[list[LineChange]] = []
    for change in find_line_changes(before, after):
        if groups and change[0] - groups[-1][-1][1] <= 2 * CONTEXT_LINES:
            groups[-1].append(change)
        else:
            groups.append([change])
    body = (
        line
        for hunk in groups
        for line in _format_hunk(hunk, before, after, old_line_offset + skipped, new_line_offset + skipped)
    )
    return "".join(line if line[-1] == "\n" else line + _NO_NEWLINE_MARKER for line in body)


def format_diff_stat(diff: str) -> str:
    """Return the added and removed line counts of `diff`, such as `+31 −2`."""
    return "+{:,} −{:,}".format(max(diff.count("\n+") - 1, 0), diff.count("\n-"))


def find_line_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[LineChange]:
    """Yield the changed ranges. Lines unique in both texts are anchors, and only the gaps between them are diffed."""
    start = count_common_prefix(old, new)
    end = count_common_suffix(old, new, min(len(old), len(new)) - start)
    for a, b, c, d in _diff_between_anchors(old[start : len(old) - end], new[start : len(new) - end]):
        yield start + a, start + b, start + c, start + d


def _diff_between_anchors(old: Sequence[str], new: Sequence[str]) -> Iterator[LineChange]:
    if len(old) == len(new) > _LARGE_LINE_COUNT and sum(map(str.__ne__, old, new)) < len(old) // 4:
        yield from _diff_range(old, new)  # lines were changed in place
        return
    a = c = 0
    for b, d in [*_find_anchors(old, new), (len(old), len(new))]:
        if (a < b or c < d) and old[a:b] != new[c:d]:
            yield from ((a + i, a + j, c + k, c + m) for i, j, k, m in _diff_range(old[a:b], new[c:d]))
        a = b + 1
        c = d + 1


def count_common_prefix(old: Sequence[str], new: Sequence[str]) -> int:
    size = 0
    step = _COMPARE_BLOCK_SIZE
    max_length = min(len(old), len(new))
    while step:
        if size + step <= max_length and old[size : size + step] == new[size : size + step]:
            size += step
        else:
            step //= 2
    return size


def count_common_suffix(old: Sequence[str], new: Sequence[str], max_length: int) -> int:
    size = 0
    step = _COMPARE_BLOCK_SIZE
    while step:
        if size + step <= max_length and old[-size - step : len(old) - size] == new[-size - step : len(new) - size]:
            size += step
        else:
            step //= 2
    return size


def _split_lines(text: str) -> list[str]:
    *complete_lines, last = text.split("\n")
    return [f"{line}\n" for line in complete_lines] + ([last] if last else [])


def _find_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the index pairs of the longest common subsequence of the lines that are unique in both texts."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_indexes = {line: index for index, line in enumerate(new) if new_counts[line] == 1 == old_counts.get(line)}
    pairs = [(index, new_indexes[line]) for index, line in enumerate(old) if line in new_indexes]
    ends: list[int] = []
    lengths = []
    for _, new_index in pairs:
        lengths.append(length := bisect.bisect_left(ends, new_index))
        ends[length : length + 1] = [new_index]
    run = []
    expected_length = len(ends) - 1
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == expected_length:
            run.append(pair)
            expected_length -= 1
    return run[::-1]


def _diff_range(old: Sequence[str], new: Sequence[str]) -> list[LineChange]:
    if 1 < len(old) * len(new) <= _MAX_DIFFLIB_PAIRS:
        opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        return [(a, b, c, d) for kind, a, b, c, d in opcodes if kind != "equal"]
    if len(old) != len(new):
        return [(0, len(old), 0, len(new))]
    found: list[LineChange] = []
    for index in (index for index, line in enumerate(old) if line != new[index]):
        first = found.pop()[0] if found and found[-1][1] == index else index
        found.append((first, index + 1, first, index + 1))
    return found


def _format_hunk(
    hunk: list[LineChange], old: list[str], new: list[str], old_line_offset: int, new_line_offset: int
) -> Iterator[str]:
    leading_count = min(CONTEXT_LINES, hunk[0][0])
    trailing_count = min(CONTEXT_LINES, len(old) - hunk[-1][1])
    position = hunk[0][0] - leading_count
    stop = hunk[-1][1] + trailing_count
    spans = (
        (old_line_offset, position, stop),
        (new_line_offset, hunk[0][2] - leading_count, hunk[-1][3] + trailing_count),
    )
    yield "@@ -{} +{} @@\n".format(*(f"{line_offset + a + (b > a)},{b - a}" for line_offset, a, b in spans))
    for a, b, c, d in hunk:
        yield from (f" {line}" for line in old[position:a])
        yield from (f"-{line}" for line in old[a:b])
        yield from (f"+{line}" for line in new[c:d])
        position = b
    yield from (f" {line}" for line in old[position:stop])
