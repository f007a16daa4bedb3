"""One file of a review as a list of rows. Rows hold indexes only; `row_renderer.py` styles the visible ones."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from harness_tui.core.api.review import CommentSide, DroppedChange, ReviewComment
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.patches import FilePatch, Hunk, HunkRange
from harness_tui.tui.rendering.hunks import StyledHunk, describe_file_change
from harness_tui.tui.rendering.text import get_plain_text, wrap_line

RowKind = Literal["header", "note", "gap", "line", "comment", "spacer"]
COMMENT_WIDTH = 100  # the most cells of a comment's box

_GIT_CONTEXT_LINES = 3
_SCREEN_ROWS_PER_SLICE = 3  # a longer line becomes several rows, so that no row is taller than the viewport


class DiffRow(Struct, frozen=True, gc=False):
    """A `Struct`, since a file has one for each line and a `NamedTuple` is several times slower to construct."""

    kind: RowKind
    hunk: StyledHunk | None = None
    old_index: int = -1  # in `hunk`; -1 if the row has no line on that side
    new_index: int = -1
    start: int = 0  # the offset of the first character, for a slice of a long line
    end: int | None = None  # None for a line that is not sliced
    hunk_index: int = -1  # in the file; -1 for expanded context. A gap has that of the next hunk
    text: str = ""
    comment: ReviewComment | None = None
    edge: Literal["", "top", "bottom"] = ""  # of a comment's box

    @property
    def line_indexes(self) -> list[int]:
        return sorted({self.old_index, self.new_index} - {-1})


class Geometry(NamedTuple):
    width: int
    is_split: bool


class FileView:
    def __init__(self, patch: FilePatch, old_side: CommentSide) -> None:
        """`old_side` is the side of a comment on a removed line."""
        self.patch = patch
        self.old_side = old_side
        self.is_collapsed = False
        self.comments: Sequence[ReviewComment] = ()
        self.content_lines: list[str] | None = None  # of the new version, once loaded
        self.fingerprint = patch.fingerprint
        is_regular_file = patch.new_mode.startswith("100")
        self.can_expand = bool(is_regular_file and patch.hunks and patch.old_object_id and patch.new_object_id)
        self._expanded_counts: dict[int, tuple[int, int]] = {}  # by gap: lines shown at its start and at its end
        self._layout_key: object = None
        self._uncommented_rows: list[DiffRow] = []
        self._inserted_comments: Sequence[ReviewComment] | None = None
        self._rows: list[DiffRow] = []

    @cached_property
    def hunks(self) -> list[StyledHunk]:
        return [StyledHunk(hunk, self.patch.path) for hunk in self.patch.hunks]

    @cached_property
    def remarks(self) -> list[str]:
        is_crlf = self.hunks and all(hunk.is_crlf for hunk in self.hunks)
        return [*describe_file_change(self.patch), *(["CRLF"] if is_crlf else [])]

    @property
    def number_width(self) -> int:
        last = self.patch.hunks[-1].range if self.patch.hunks else HunkRange(1, 0, 1, 0)
        old_end, new_end = last.old_start + last.old_count, last.new_start + last.new_count
        return max(3, len(str(max(old_end, new_end) + max(len(self.content_lines or ()) - new_end, 0))))

    def is_split(self, geometry: Geometry) -> bool:
        """Return whether the file has two columns. An added or deleted file would leave one of them empty."""
        return geometry.is_split and self.patch.status not in ("added", "deleted")

    def get_code_width(self, geometry: Geometry) -> int:
        """Return the cells left for code in a column, after the cursor, the line numbers and the sign."""
        if self.is_split(geometry):
            return max((geometry.width - 2) // 2 - self.number_width - 3, 4)
        return max(geometry.width - 2 * self.number_width - 5, 4)

    def get_rows(self, geometry: Geometry) -> list[DiffRow]:
        if self.is_collapsed:
            return [DiffRow("header")]
        if (geometry, self._expanded_counts) != self._layout_key:
            self._layout_key = (geometry, dict(self._expanded_counts))
            self._uncommented_rows = self._build_rows(geometry)
            self._inserted_comments = None
        if self.comments != self._inserted_comments:
            self._inserted_comments = self.comments
            self._rows = self._insert_comments(self._uncommented_rows, geometry)
        return self._rows

    def count_matches(self, pattern: re.Pattern[str]) -> int:
        context_hunks = itertools.chain(*map(self._build_context_hunks, self._expanded_counts))
        return sum(len(pattern.findall(text)) for text in (self._search_text, _join_hunk_text(context_hunks)))

    @cached_property
    def _search_text(self) -> str:
        return f"{self.patch.path}\n{_join_hunk_text(self.patch.hunks)}"

    def make_drop(self, hunk_index: int = -1) -> DroppedChange:
        """Return the drop of a hunk, or of the file if `hunk_index` is -1 or the hunk is its whole change."""
        patch = self.patch
        is_whole_file = hunk_index < 0 or (
            len(patch.hunks) == 1
            and patch.status != "renamed"
            and not (patch.status == "modified" and patch.old_mode != patch.new_mode)
        )
        hunk_range = None if is_whole_file else patch.hunks[hunk_index].range
        return DroppedChange(patch.path, patch.old_path, hunk_range, patch.fingerprint)

    def set_content(self, text: str) -> None:
        """Set the new version's `text`, from which context is expanded. Raises `HarnessError` if the hunks differ."""
        lines = text.removesuffix("\n").split("\n")
        for hunk in self.patch.hunks:
            expected = [line[1:] for line in hunk.lines if line[0] in "+ "]
            start = hunk.range.new_start - 1
            is_complete = hunk.range.new_count == len(expected)  # the last hunk of a truncated patch is not
            if is_complete and lines[start : start + len(expected)] != expected:
                raise HarnessError("The file's content does not match the patch, so no more context can be shown.")
        self.content_lines = lines

    def expand_gap(self, gap_index: int, start_count: int, end_count: int) -> None:
        """Show more lines at the start and the end of the gap before hunk `gap_index`. Needs `set_content` first."""
        if gap_index in (0, len(self.hunks)):  # the first and the last gap have a hunk on one side only
            count = start_count + end_count
            start_count, end_count = (count, 0) if gap_index else (0, count)
        size = len(self._get_gap_numbers(gap_index))
        old_start_count, old_end_count = self._expanded_counts.get(gap_index, (0, 0))
        start_count = min(old_start_count + start_count, size - old_end_count)
        self._expanded_counts[gap_index] = (start_count, min(old_end_count + end_count, size - start_count))

    def find_gap_index(self, new_number: int) -> int:
        """Return the index of the gap that holds the unchanged line `new_number`."""
        return sum(hunk.range.new_start <= new_number for hunk in self.patch.hunks)

    def _get_gap_numbers(self, gap_index: int) -> range:
        """Return the new line numbers between the hunks `gap_index - 1` and `gap_index`."""
        hunks = self.patch.hunks
        start = hunks[gap_index - 1].range.new_start + hunks[gap_index - 1].range.new_count if gap_index else 1
        end = hunks[gap_index].range.new_start if gap_index < len(hunks) else len(self.content_lines or ()) + 1
        return range(start, end)

    def _build_context_hunks(self, gap_index: int) -> list[Hunk]:
        """Return the expanded lines at the start and at the end of a gap."""
        numbers = self._get_gap_numbers(gap_index)
        start_count, end_count = self._expanded_counts[gap_index]
        previous = self.patch.hunks[gap_index - 1].range if gap_index else HunkRange(1, 0, 1, 0)
        old_offset = previous.old_start + previous.old_count - numbers.start
        return [
            Hunk(
                HunkRange(start + old_offset, count, start, count),
                tuple(f" {line}" for line in (self.content_lines or [])[start - 1 : start - 1 + count]),
            )
            for start, count in ((numbers.start, start_count), (numbers.stop - end_count, end_count))
        ]

    def _build_rows(self, geometry: Geometry) -> list[DiffRow]:
        body: list[DiffRow] = []
        for hunk_index, hunk in enumerate(self.hunks):
            body += self._build_gap_rows(hunk_index, geometry)
            body += self._build_line_rows(hunk, hunk_index, geometry)
        if self.can_expand:
            body += self._build_gap_rows(len(self.hunks), geometry)
        notes = list(self.patch.trailing_lines)
        if not self.hunks and self.patch.path:
            is_empty = self.patch.status in ("added", "deleted")
            content = "The file is empty." if is_empty else "The content is unchanged."
            notes.insert(0, "Binary content is not shown." if self.patch.is_binary else content)
        body += [DiffRow("note", text=note) for note in notes]
        return [DiffRow("header"), *body, DiffRow("spacer")]

    def _build_gap_rows(self, gap_index: int, geometry: Geometry) -> list[DiffRow]:
        hidden_count = len(self._get_gap_numbers(gap_index)) - sum(self._expanded_counts.get(gap_index, ()))
        may_continue = self.hunks[-1].signs.endswith(" " * _GIT_CONTEXT_LINES)  # less context means the end
        rows = []
        if hidden_count > 0:
            rows = [
                DiffRow("gap", hunk_index=gap_index, text=f"{hidden_count:,} unchanged line{'s' * (hidden_count > 1)}")
            ]
        elif gap_index == len(self.hunks) and self.content_lines is None and may_continue:
            rows = [DiffRow("gap", hunk_index=gap_index, text="rest of the file")]
        if gap_index not in self._expanded_counts:
            return rows
        before, after = (
            self._build_line_rows(StyledHunk(hunk, self.patch.path), -1, geometry)
            for hunk in self._build_context_hunks(gap_index)
        )
        return [*before, *rows, *after]

    def _build_line_rows(self, hunk: StyledHunk, hunk_index: int, geometry: Geometry) -> list[DiffRow]:
        pairs = _pair_sides(hunk) if self.is_split(geometry) else _list_unified_sides(hunk)
        if self.patch.is_symlink:  # its target never ends with a newline
            pairs = [pair for pair in pairs if hunk.signs[max(pair)] != "\\"]
        slice_length = _SCREEN_ROWS_PER_SLICE * self.get_code_width(geometry)
        if max(map(len, hunk.lines), default=0) <= slice_length:
            return [DiffRow("line", hunk, old, new, 0, None, hunk_index) for old, new in pairs]
        rows = []
        for old, new in pairs:
            length = max(len(hunk.lines[index]) - 1 for index in (old, new) if index >= 0)
            if length <= slice_length:
                rows.append(DiffRow("line", hunk, old, new, 0, None, hunk_index))
            else:
                starts = range(0, length, slice_length)
                rows += [DiffRow("line", hunk, old, new, start, start + slice_length, hunk_index) for start in starts]
        return rows

    def _insert_comments(self, rows: list[DiffRow], geometry: Geometry) -> list[DiffRow]:
        """Insert each comment below its last line, or below the header if that line is not displayed or has changed."""
        if not self.comments:
            return rows
        anchors: dict[tuple[CommentSide, int], tuple[int, str]] = {}
        numbers = {comment.last_line for comment in self.comments}
        for row_index, row in enumerate(rows):
            hunk = row.hunk
            if hunk and (hunk.new_numbers[row.new_index] in numbers or hunk.old_numbers[row.old_index] in numbers):
                for index in row.line_indexes:
                    side: CommentSide = self.old_side if hunk.signs[index] == "-" else "new"
                    if hunk.signs[index] != "\\":
                        anchors[side, hunk.get_line_number(index)] = (row_index, format_excerpt_line(hunk, index))
        insertions: dict[int, list[DiffRow]] = {}
        for comment in self.comments:
            row_index, line = anchors.get((comment.side, comment.last_line), (0, ""))
            if line[1:] not in (each[1:] for each in comment.excerpt.split("\n")):
                row_index = 0
            is_detached = bool(comment.first_line and not row_index)
            insertions.setdefault(row_index, []).extend(_build_comment_rows(comment, is_detached, geometry))
        rows = rows.copy()
        for row_index in sorted(insertions, reverse=True):
            rows[row_index + 1 : row_index + 1] = insertions[row_index]
        return rows


def format_excerpt_line(hunk: StyledHunk, index: int) -> str:
    """Return a line with its sign as a comment quotes it, truncated so that minified code does not fill a message."""
    line = hunk.lines[index].removesuffix("\r")
    return line if len(line) <= 300 else f"{line[:300]}…"


def format_comment_title(comment: ReviewComment) -> str:
    if not comment.first_line:
        return "this file"
    first, last = comment.first_line, comment.last_line
    return ("" if comment.side == "new" else "old ") + (f"lines {first}–{last}" if last > first else f"line {first}")


def get_comment_text_width(geometry: Geometry) -> int:
    return max(min(geometry.width - 3, COMMENT_WIDTH) - 4, 4)


def _build_comment_rows(comment: ReviewComment, is_detached: bool, geometry: Geometry) -> list[DiffRow]:
    title = format_comment_title(comment) + " · changed or hidden" * is_detached
    lines = wrap_line([(comment.text, "")], get_comment_text_width(geometry))
    return [
        DiffRow("comment", text=title, comment=comment, edge="top"),
        *(DiffRow("comment", text=get_plain_text(line), comment=comment) for line in lines),
        DiffRow("comment", comment=comment, edge="bottom"),
    ]


def _join_hunk_text(hunks: Iterable[Hunk]) -> str:
    return "\n".join([line[1:] for hunk in hunks for line in hunk.lines if line[0] != "\\"])


def _list_unified_sides(hunk: StyledHunk) -> list[tuple[int, int]]:
    return [(-1 if sign == "+" else index, -1 if sign == "-" else index) for index, sign in enumerate(hunk.signs)]


def _pair_sides(hunk: StyledHunk) -> Iterator[tuple[int, int]]:
    """Yield the old and the new index of each side-by-side row."""
    position = 0
    for change in hunk.changes:
        yield from enumerate(range(position, change[0]), position)
        yield from hunk.pair_lines(change)
        position = change[2]
    yield from enumerate(range(position, len(hunk.lines)), position)
