"""One patch on the review screen: navigation, search, and the comment or drop at the cursor."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from harness_tui.core.api.review import CommentSide, ReviewComment, ReviewDraft
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.patches import FilePatch, parse_patch
from harness_tui.tui.features.review.file_list import FileList
from harness_tui.tui.features.review.file_view import DiffRow, FileView, Geometry, format_excerpt_line
from harness_tui.tui.features.review.row_renderer import RenderContext, render_row
from harness_tui.tui.features.review.viewport import Position, Viewport
from harness_tui.tui.rendering.lexers import count_loaded_lexers
from harness_tui.tui.rendering.text import Line

_MAX_EXCERPT_LINES = 20
_MAX_CACHED_ROWS = 2000


class ParsedPatch(NamedTuple):
    text: str
    files: Sequence[FilePatch]


def parse_and_order(text: str, first_paths: Sequence[str] = ()) -> ParsedPatch:
    """Parse the patch `text`, and order its files: `first_paths`, then by directory."""
    first = frozenset(first_paths)
    files = sorted(
        parse_patch(text),
        key=lambda file: (first.isdisjoint((file.path, file.old_path)), file.path.split("/")[:-1]),
    )
    return ParsedPatch(text, files)


class PatchView:
    """One patch of a review: the whole change, or what has changed since the previous review."""

    def __init__(self, patch: ParsedPatch, old_side: CommentSide) -> None:
        """`patch` must have at least one file."""
        self.text = patch.text
        self.files = [FileView(file, old_side) for file in patch.files]
        self.is_truncated = any(file.trailing_lines for file in patch.files)
        self.viewport = Viewport(self.files, self._render_position)
        self.file_list = FileList(self.files)
        self.search_pattern: re.Pattern[str] | None = None
        self.match_counts: list[int] = []  # for each file
        self.render_inset: Callable[[], list[Line]] | None = None  # returns rows to insert below the selection
        self._draft = ReviewDraft()
        self._row_cache: dict[tuple[object, ...], list[Line]] = {}

    @property
    def context(self) -> RenderContext:
        draft = self._draft
        return RenderContext(self.viewport.geometry, draft.dropped, draft.viewed_fingerprints, self.search_pattern)

    def set_draft(self, draft: ReviewDraft) -> None:
        """Display `draft`. A file collapses when it becomes viewed, and expands when it no longer is."""
        comments_by_path: dict[str, list[ReviewComment]] = {}
        for comment in draft.comments:
            comments_by_path.setdefault(comment.path, []).append(comment)
        toggled = draft.viewed_fingerprints ^ self._draft.viewed_fingerprints
        with self.viewport.keep_cursor():
            self._draft = draft
            self._row_cache.clear()
            for file in self.files:
                file.comments = comments_by_path.get(file.patch.path, ())
                if file.fingerprint in toggled:
                    file.is_collapsed = file.fingerprint in draft.viewed_fingerprints

    def set_geometry(self, geometry: Geometry, height: int) -> None:
        viewport = self.viewport
        if geometry != viewport.geometry:
            with viewport.keep_cursor():
                viewport.geometry = geometry
        if height != viewport.height:
            viewport.height = height
            viewport.reveal_cursor(0)

    def toggle_collapsed(self) -> None:
        with self.viewport.keep_cursor():
            self.viewport.file.is_collapsed ^= True

    def go_to_file(self, file_index: int) -> None:
        self.viewport.jump_to((max(min(file_index, len(self.files) - 1), 0), 0), rows_above=0)

    def go_to_end(self) -> None:
        self.viewport.jump_to(self.viewport.clamp_position(self.viewport.last_position), self.viewport.height - 2)
        self.viewport.reveal_cursor()

    def go_to_unviewed_file(self) -> None:
        """Move to the next file that is not marked as viewed, wrapping around at the end, if there is one."""
        indexes = [
            index for index, file in enumerate(self.files) if file.fingerprint not in self._draft.viewed_fingerprints
        ]
        if indexes:
            self.go_to_file(next((index for index in indexes if index > self.viewport.cursor[0]), indexes[0]))

    def move_above_comments(self) -> None:
        """Move from a comment to the row that it is attached to."""
        viewport = self.viewport
        viewport.cursor = next(
            each for each in viewport.iter_positions(viewport.cursor, -1) if not viewport.get_row(each).comment
        )

    def restore_position(self, previous: "PatchView") -> None:
        """Move to the file and row of the cursor in `previous`, an earlier version of this patch."""
        paths, viewport = [file.patch.path for file in self.files], previous.viewport
        if viewport.file.patch.path in paths:
            self.set_geometry(viewport.geometry, viewport.height)
            self.viewport.jump_to(
                self.viewport.clamp_position((paths.index(viewport.file.patch.path), viewport.cursor[1]))
            )

    def expand_context(self, file: FileView, row: DiffRow, line_count: int, content: str | None) -> None:
        """Show `line_count` more lines on both sides of the hunk or gap at `row`; from a header, of every hunk.

        `content` is the text of `file`, needed the first time. Raises `HarnessError` if it does not match the patch.
        """
        with self.viewport.keep_cursor():
            if content is not None:
                file.set_content(content)
            if row.hunk and row.hunk_index >= 0:
                file.expand_gap(row.hunk_index, 0, line_count)
                file.expand_gap(row.hunk_index + 1, line_count, 0)
            elif row.hunk or row.kind == "gap":
                gap_index = file.find_gap_index(row.hunk.new_numbers[0]) if row.hunk else row.hunk_index
                file.expand_gap(gap_index, line_count, line_count)
            else:
                for gap_index in range(len(file.hunks) + 1):
                    file.expand_gap(gap_index, line_count, line_count)
        if row.hunk:
            self.viewport.jump_to(self.viewport.cursor, rows_above=self.viewport.height // 2)
        elif row.kind == "gap" and file is self.viewport.file:  # stay on the gap, so that Enter can be repeated
            file_index = self.viewport.cursor[0]
            for row_index, each in enumerate(self.viewport.get_rows(file_index)):
                if each.kind == "gap" and each.hunk_index == row.hunk_index:
                    self.viewport.cursor = (file_index, row_index)
                    self.viewport.reveal_cursor()

    def go_to_hunk(self, step: int) -> bool:
        """Move to the first changed line of the next or previous hunk, and return whether there is one."""
        viewport = self.viewport

        def is_hunk_start(position: Position) -> bool:
            file, row = self.files[position[0]], viewport.get_row(position)
            if not row.hunk:  # a file with no hunks, such as a binary one, is a change too
                return row.kind == "header" and not file.hunks and not file.is_collapsed
            return bool(row.hunk.changes) and not row.start and row.hunk.changes[0][0] in row.line_indexes

        if position := next(filter(is_hunk_start, viewport.iter_positions(viewport.cursor, step)), None):
            viewport.jump_to(position, rows_above=min(viewport.height // 3, 6))
        return position is not None

    def go_to_comment(self, comment: ReviewComment) -> bool:
        """Move to `comment`, and return whether its file is in this patch."""
        for file_index, file in enumerate(self.files):
            if comment in file.comments:
                self.files[file_index].is_collapsed = False
                rows = self.viewport.get_rows(file_index)
                self.viewport.jump_to((file_index, [row.comment for row in rows].index(comment) + 1))
                return True
        return False

    def set_search(self, query: str) -> None:
        """Highlight `query`, ignoring case unless it has an upper-case letter."""
        flags = re.IGNORECASE if query == query.lower() else re.NOFLAG
        self.search_pattern = pattern = re.compile(re.escape(query), flags) if query else None
        self.match_counts = [file.count_matches(pattern) for file in self.files] if pattern else []

    def go_to_match(self, step: int, include_cursor: bool = False) -> None:
        """Move to the next or previous row with a match, wrapping around at the end."""
        if not (pattern := self.search_pattern):
            return
        viewport = self.viewport

        def open_if_matching(file_index: int) -> bool:
            if self.match_counts[file_index]:
                self.files[file_index].is_collapsed = False
            return bool(self.match_counts[file_index])

        def iter_candidates() -> Iterator[Position]:
            yield from [viewport.cursor] * include_cursor
            yield from viewport.iter_positions(viewport.cursor, step, open_if_matching)
            wrap_start = (0, -1) if step > 0 else (len(self.files) - 1, 2**62)
            yield from viewport.iter_positions(wrap_start, step, open_if_matching)

        for position in iter_candidates():
            if _has_match(self.files[position[0]], viewport.get_row(position), pattern):
                viewport.jump_to(position)
                return

    def make_comment(self) -> ReviewComment:
        """Return a comment with no text on the selected lines, or on the file if no line is selected."""
        file = self.viewport.file
        (file_index, first), (_, last) = self.viewport.selection
        rows = self.viewport.get_rows(file_index)[first : last + 1]
        lines = [
            (hunk, index)
            for hunk, group in itertools.groupby(rows, lambda row: row.hunk)
            if hunk
            for index in sorted({index for row in group for index in row.line_indexes})
            if hunk.signs[index] != "\\"
        ]
        if not lines:
            return ReviewComment(file.patch.path, "")
        new_lines = [(hunk, index) for hunk, index in lines if hunk.signs[index] != "-"]
        numbers = [hunk.get_line_number(index) for hunk, index in new_lines or lines]
        excerpt = [format_excerpt_line(hunk, index) for hunk, index in lines]
        if len(excerpt) > _MAX_EXCERPT_LINES:
            last_line = format_excerpt_line(*(new_lines or lines)[-1])
            excerpt = [*excerpt[: _MAX_EXCERPT_LINES - 2], "…", last_line]
        side = "new" if new_lines else file.old_side
        return ReviewComment(file.patch.path, "", min(numbers), max(numbers), side, "\n".join(excerpt))

    def toggle_drop(self, draft: ReviewDraft, whole_file: bool) -> ReviewDraft:
        """Return `draft` with the cursor's hunk or file dropped, or restored. Raises `HarnessError` outside a hunk."""
        file, row = self.viewport.file, self.viewport.row
        whole_file = whole_file or row.kind in ("header", "note") or file.make_drop() in draft.dropped
        if not whole_file and (row.kind != "line" or row.hunk_index < 0):
            raise HarnessError("Move to a line of the hunk to drop, or press D to drop the file.")
        drop = file.make_drop(-1 if whole_file else row.hunk_index)
        # A file that became a symbolic link has two entries, which can only be dropped together.
        drops = [drop] if drop.hunk else [each.make_drop() for each in self.files if each.patch.path == drop.path]
        kept = [each for each in draft.dropped if each != drop and (drop.hunk or each.path != drop.path)]
        return replace(draft, dropped=(*kept, *([] if drop in draft.dropped else drops)))

    def get_editor_line(self) -> int:
        """Return the line of the new version that is nearest to the cursor."""
        file_index, row_index = self.viewport.cursor
        rows = self.viewport.get_rows(file_index)
        row = next((row for row in itertools.chain(rows[row_index::-1], rows) if row.hunk), None)
        return row.hunk.new_numbers[row.line_indexes[-1]] if row and row.hunk else 1

    def _render_position(self, position: Position) -> list[Line]:
        viewport = self.viewport
        file, row = self.files[position[0]], viewport.get_row(position)
        first, last = viewport.selection
        is_selected = first <= position <= last
        key: tuple[object, ...] = (position[0], row, is_selected, file.is_collapsed, file.number_width)
        key += (viewport.geometry, self.search_pattern, count_loaded_lexers())
        if key not in self._row_cache:
            if len(self._row_cache) > _MAX_CACHED_ROWS:
                self._row_cache.clear()
            self._row_cache[key] = render_row(file, row, self.context, is_selected)
        inset = self.render_inset() if self.render_inset and position == last else []
        return self._row_cache[key] + inset


def _has_match(file: FileView, row: DiffRow, pattern: re.Pattern[str]) -> bool:
    if not row.hunk:
        return row.kind == "header" and bool(pattern.search(file.patch.path))
    for index in row.line_indexes:
        line = row.hunk.lines[index]
        end = len(line) if row.end is None else row.end + 1
        match = pattern.search(line, row.start + 1, end + len(pattern.pattern))
        if match and match.start() < end and line[0] != "\\":
            return True
    return False
