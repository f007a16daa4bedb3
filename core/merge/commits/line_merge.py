"""A three-way merge of lines that, unlike git's, also accepts changes to adjacent lines.

Git would refuse to separate a task's change from the user's edit of the line beside it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class LineEdit(NamedTuple):
    """Replaces the base's lines from index `start` up to `end` with `lines`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


class LineMerge(NamedTuple):
    content: bytes
    duplicate_count: int  # edits of the change that the target already had
    adjacent_count: int  # pairs of edits with no unchanged line between them


def split_lines(content: bytes) -> list[bytes]:
    """Split after each line feed only, as git does."""
    return _LINE.findall(content)


def parse_edits(diff: bytes, new_content: bytes) -> list[LineEdit]:
    """Return the edits of `diff`, a diff without context lines whose new side is `new_content`."""
    new_lines = split_lines(new_content)
    edits = []
    for match in _HUNK_HEADER.finditer(diff):
        old_line, old_count, new_line, new_count = (int(group or 1) for group in match.groups())
        start = old_line - 1 if old_count else old_line
        edits.append(LineEdit(start, start + old_count, tuple(new_lines[new_line - 1 : new_line - 1 + new_count])))
    return edits


def merge_edits(base: bytes, target: Sequence[LineEdit], change: Sequence[LineEdit]) -> LineMerge | None:
    """Apply both the `target` and the `change` edits to `base`. Return None if they conflict."""
    base_lines = split_lines(base)
    target_edits = set(target)
    new_edits = [edit for edit in change if edit not in target_edits]
    lines: list[bytes] = []
    previous = None
    adjacent_count = 0
    for edit in sorted([*target, *new_edits]):
        if previous and edit.start <= previous.end:
            if edit.start < previous.end or previous.start == edit.end:  # the latter: two insertions at one index
                return None
            if previous in target_edits and _continues_block(base_lines[previous.start : previous.end], previous, edit):
                return None
            adjacent_count += 1
        lines += [*base_lines[previous.end if previous else 0 : edit.start], *edit.lines]
        previous = edit
    lines += base_lines[previous.end if previous else 0 :]
    if not all(line.endswith(b"\n") for line in lines[:-1]):
        return None
    return LineMerge(b"".join(lines), len(change) - len(new_edits), adjacent_count)


def _continues_block(block: Sequence[bytes], removal: LineEdit, insertion: LineEdit) -> bool:
    """Return whether `insertion` is indented under `block`, which `removal` deletes, like a line of its body."""
    if removal.lines or insertion.start != insertion.end:
        return False
    block_indents, inserted_indents = _list_indents(block), _list_indents(insertion.lines)
    return bool(block_indents and inserted_indents) and inserted_indents[0] > min(block_indents)


def _list_indents(lines: Sequence[bytes]) -> list[int]:
    return [len(line) - len(line.lstrip()) for line in lines if line.strip()]
