"""Finds the words that differ between the removed and the added lines of one change."""

import itertools
import re
from collections.abc import Sequence

from harness_tui.core.text import measure_common_prefix

CharRange = tuple[int, int]

_TOKEN_PATTERN = r"[A-Za-z0-9_\u00c0-\u1fff]+|\s+|."  # each CJK character is a token, since no spaces delimit words
_MAX_TOKEN_PAIRS = 10_000  # difflib is quadratic
_MAX_LINE_LENGTH = 20_000
_MIN_SIMILARITY = 0.4  # below this, emphasis would cover most of both lines


def align_lines(removed: Sequence[str], added: Sequence[str]) -> list[tuple[int, int]]:
    """Return the indexes of `removed` and `added` as ordered pairs that match similar lines; -1 for no partner."""
    old_words, new_words = ([set(re.findall(r"\w+|\S", line[:500])) for line in side] for side in (removed, added))
    candidates = sorted(
        (-len(old & new) / max(len(old | new), 1), abs(old_index - new_index), old_index, new_index)
        for old_index, old in enumerate(old_words)
        for new_index, new in enumerate(new_words)
    )
    anchors: list[tuple[int, int]] = []
    for negated_similarity, _, old_index, new_index in candidates:
        if -negated_similarity >= _MIN_SIMILARITY and all((old_index - a) * (new_index - b) > 0 for a, b in anchors):
            anchors.append((old_index, new_index))
    pairs: list[tuple[int, int]] = []
    bounds = [(-1, -1), *sorted(anchors), (len(removed), len(added))]
    for (old_start, new_start), (old_end, new_end) in itertools.pairwise(bounds):
        pairs += itertools.zip_longest(range(old_start + 1, old_end), range(new_start + 1, new_end), fillvalue=-1)
        pairs.append((old_end, new_end))
    return pairs[:-1]


def find_changed_ranges(old: str, new: str) -> tuple[list[CharRange], list[CharRange]]:
    """Return the changed character ranges of `old` and of `new`; none if the lines are mostly different."""
    import difflib  # slow to import

    if max(len(old), len(new)) > _MAX_LINE_LENGTH:
        return [], []
    old_tokens, new_tokens = _split_tokens(old), _split_tokens(new)
    prefix = measure_common_prefix(old_tokens, new_tokens)
    suffix = measure_common_prefix(old_tokens[prefix:][::-1], new_tokens[prefix:][::-1])
    old_offset = new_offset = sum(map(len, old_tokens[:prefix]))
    old_tokens, new_tokens = (tokens[prefix : len(tokens) - suffix] for tokens in (old_tokens, new_tokens))
    opcodes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old_tokens), 0, len(new_tokens))]
    if len(old_tokens) * len(new_tokens) <= _MAX_TOKEN_PAIRS:
        opcodes = difflib.SequenceMatcher(None, old_tokens, new_tokens, autojunk=False).get_opcodes()
    old_ranges: list[CharRange] = []
    new_ranges: list[CharRange] = []
    for tag, old_start, old_end, new_start, new_end in opcodes:
        old_text, new_text = "".join(old_tokens[old_start:old_end]), "".join(new_tokens[new_start:new_end])
        if tag != "equal" or old_text.isspace():  # a space between two changed words joins their ranges
            _append_range(old_ranges, old_offset, old_offset + len(old_text))
            _append_range(new_ranges, new_offset, new_offset + len(new_text))
        old_offset += len(old_text)
        new_offset += len(new_text)
    changed_length = sum(len(old[start:end].strip()) for start, end in old_ranges)
    shortest, longest = sorted((len(old.strip()), len(new.strip())))
    common_length = len(old.strip()) - changed_length
    is_similar = common_length >= _MIN_SIMILARITY * shortest and common_length >= longest / 5
    return (old_ranges, new_ranges) if is_similar else ([], [])


def _split_tokens(line: str) -> list[str]:
    """Split `line` into words and symbols. Each character of its indentation is a token."""
    text = line.lstrip()
    return [*line[: len(line) - len(text)], *re.findall(_TOKEN_PATTERN, text)]


def _append_range(ranges: list[CharRange], start: int, end: int) -> None:
    if start < end:
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))
