"""The cursor and scroll position in a list of files. Only the files near the viewport have their rows built."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from harness_tui.tui.features.review.file_view import DiffRow, FileView, Geometry
from harness_tui.tui.rendering.text import Line

Position = tuple[int, int]
"""A file's index, and the index of a row in it."""

_SCROLL_MARGIN_ROWS = 3


class Viewport:
    def __init__(self, files: Sequence[FileView], render_row: Callable[[Position], list[Line]]) -> None:
        """`files` must not be empty. `render_row` returns the screen rows of one row, which may wrap."""
        self.files = files
        self.geometry = Geometry(76, False)
        self.height = 18
        self.top: Position = (0, 0)
        self.cursor: Position = (0, 0)
        self.selection_anchor: Position | None = None  # the other end of the selection; in the cursor's file
        self.visible_positions: list[Position] = []  # of each screen row last drawn
        self._render_row = render_row
        sizes = (sum(len(hunk.lines) for hunk in file.patch.hunks) + 2 for file in files)
        self._file_offsets = list(itertools.accumulate(sizes, initial=0))

    @property
    def file(self) -> FileView:
        return self.files[self.cursor[0]]

    @property
    def row(self) -> DiffRow:
        return self.get_row(self.cursor)

    @property
    def selection(self) -> tuple[Position, Position]:
        anchor = self.selection_anchor or self.cursor
        return min(anchor, self.cursor), max(anchor, self.cursor)

    @property
    def scroll_fraction(self) -> float | None:
        """The approximate scroll position from 0 to 1, or None if everything is visible."""
        last_visible = self.visible_positions[-1] if self.visible_positions else self.top
        if next(self.iter_positions(last_visible, 1), None) is None:
            return None if self.top == (0, 0) else 1
        start, end = self._file_offsets[self.top[0] : self.top[0] + 2]
        return (start + (end - start) * self.top[1] / len(self.get_rows(self.top[0]))) / self._file_offsets[-1]

    @property
    def last_position(self) -> Position:
        return len(self.files) - 1, len(self.get_rows(len(self.files) - 1)) - 1

    def get_rows(self, file_index: int) -> list[DiffRow]:
        return self.files[file_index].get_rows(self.geometry)

    def get_row(self, position: Position) -> DiffRow:
        return self.get_rows(position[0])[position[1]]

    def iter_positions(
        self, start: Position, step: int, file_filter: Callable[[int], bool] = lambda file_index: True
    ) -> Iterator[Position]:
        """Yield the positions after `start`, or before it if `step` is -1, in the files that `file_filter` accepts."""
        for file_index in range(start[0], len(self.files) if step > 0 else -1, step):
            if file_filter(file_index):
                indexes = range(len(self.get_rows(file_index)))
                if file_index == start[0]:
                    indexes = indexes[start[1] + 1 :] if step > 0 else indexes[: start[1]]
                yield from ((file_index, index) for index in indexes[::step])

    def move_cursor(self, row_count: int) -> None:
        """Move by `row_count` selectable rows. A selection stops at the edge of its file."""
        positions = filter(self._is_selectable, self.iter_positions(self.cursor, 1 if row_count > 0 else -1))
        for position in itertools.islice(positions, abs(row_count)):
            if not self.selection_anchor or position[0] == self.selection_anchor[0]:
                self.cursor = position
        self.reveal_cursor()

    def toggle_selection(self) -> None:
        self.selection_anchor = None if self.selection_anchor else self.cursor

    def extend_selection(self, row_count: int) -> None:
        self.selection_anchor = self.selection_anchor or self.cursor
        self.move_cursor(row_count)

    def select_screen_row(self, y: int, extend_selection: bool) -> None:
        """Move the cursor to the row drawn at `y`, if it is selectable."""
        if 0 <= y < len(self.visible_positions) and self._is_selectable(position := self.visible_positions[y]):
            anchor = self.selection_anchor or self.cursor
            self.selection_anchor = anchor if extend_selection and anchor[0] == position[0] else None
            self.cursor = position
            self.reveal_cursor(0)

    def clamp_position(self, position: Position) -> Position:
        """Return the nearest selectable position at or above `position` in its file."""
        file_index, row_index = position[0], min(position[1], len(self.get_rows(position[0])) - 1)
        while not self._is_selectable((file_index, row_index)):
            row_index -= 1
        return file_index, row_index

    def jump_to(self, position: Position, rows_above: int | None = None) -> None:
        """Move the cursor to `position`, scrolled to `rows_above`; by default, only if it is not visible."""
        self.selection_anchor = None
        self.cursor = position
        if rows_above is not None or position not in self.visible_positions[1:]:
            self.top = self._find_top(position, self.height // 3 if rows_above is None else rows_above)
        self.top = min(self.top, self._get_max_top())

    def scroll(self, row_count: int) -> None:
        """Scroll by `row_count` screen rows, and keep the cursor on the screen."""
        if row_count < 0:
            previous = next(self.iter_positions(self.top, -1), self.top)
            self.top = min(self._find_top(self.top, -row_count), previous)
        else:
            positions = self._list_positions(self.top, row_count + 1)
            following = next(self.iter_positions(self.top, 1), self.top)
            self.top = min(max(positions[-1], following), max(self._get_max_top(), self.top))
        visible = self._list_positions(self.top, self.height)[bool(self.top[1]) :]
        if selectable := list(filter(self._is_selectable, visible)):
            self.cursor = min(max(self.cursor, selectable[0]), selectable[-1])
        if self.selection_anchor and self.selection_anchor[0] != self.cursor[0]:
            self.selection_anchor = None

    def scroll_page(self, direction: int, fraction: float = 1) -> None:
        """Scroll by a `fraction` of a page. At the first or last page, move the cursor to its end."""
        previous_top = self.top
        self.scroll(direction * max(int((self.height - 2) * fraction), 1))
        if self.top == previous_top:
            self.move_cursor(direction * self.height)

    def reveal_cursor(self, margin_rows: int = _SCROLL_MARGIN_ROWS) -> None:
        """Scroll as little as needed to show the cursor's row with `margin_rows` around it."""
        margin_rows = min(margin_rows, self.height // 4)
        max_rows_above = self.height - margin_rows - len(self._render_row(self.cursor))
        top = min(self.top, self._find_top(self.cursor, max(margin_rows, 1) if self.cursor[1] else 0))
        self.top = max(top, self._find_top(self.cursor, max_rows_above))
        self.top = min(self.top, self._get_max_top())

    @contextmanager
    def keep_cursor(self) -> Iterator[None]:
        """Keep the cursor on the same line and screen row while the body of the `with` statement changes the rows."""
        if not self.visible_positions:  # before the first frame the width is unknown, so build no rows
            yield
            return
        file_index, row_index = self.cursor
        rows = self.get_rows(file_index)
        anchor_index = next((index for index in range(row_index, 0, -1) if rows[index].hunk), 0)
        line_keys = _get_line_keys(rows[anchor_index])[-1:]
        anchor = (file_index, anchor_index)
        visible = self._list_positions(self.top, self.height)
        rows_above = visible.index(anchor) if anchor in visible else 1
        yield
        rows = self.get_rows(file_index)
        matches = (index for index, row in enumerate(rows) if line_keys and line_keys[0] in _get_line_keys(row))
        new_anchor_index = next(matches, 0)
        self.top = self._find_top((file_index, new_anchor_index), rows_above)
        self.selection_anchor = None
        self.cursor = self.clamp_position((file_index, new_anchor_index + row_index - anchor_index))
        self.reveal_cursor(0)

    def render(self) -> list[Line]:
        """Return the visible screen rows. The first always names the file that is scrolled to."""
        lines: list[Line] = []
        self.visible_positions = []
        for position in itertools.chain([self.top], self.iter_positions(self.top, 1)):
            rendered = self._render_row(position)[: self.height - len(lines)]
            lines += rendered
            self.visible_positions += [position] * len(rendered)
            if len(lines) >= self.height:
                break
        if self.top[1] and self.top != self.cursor and self.get_row(self.top).kind != "spacer":
            self.visible_positions[0] = (self.top[0], 0)
            lines[0] = self._render_row((self.top[0], 0))[0]
        return lines

    def _is_selectable(self, position: Position) -> bool:
        row = self.get_row(position)
        return row.kind != "spacer" and not row.edge

    def _list_positions(self, start: Position, screen_row_count: int) -> list[Position]:
        """Return the position of each of `screen_row_count` screen rows from `start`."""
        positions = itertools.chain([start], self.iter_positions(start, 1))
        screen_rows = (position for position in positions for _ in self._render_row(position))
        return list(itertools.islice(screen_rows, screen_row_count))

    def _find_top(self, position: Position, rows_above: int) -> Position:
        """Return the first position from which at most `rows_above` screen rows lead to `position`."""
        for previous in self.iter_positions(position, -1) if rows_above > 0 else ():
            if (rows_above := rows_above - len(self._render_row(previous))) < 0:
                break
            position = previous
        return position

    def _get_max_top(self) -> Position:
        if self._has_rows_below_viewport():
            return len(self.files), 0  # no limit applies, and the last file's rows need not be built
        return self._find_top(self.last_position, self.height - len(self._render_row(self.last_position)))

    def _has_rows_below_viewport(self) -> bool:
        below = self.iter_positions(max(self.top, self.cursor), 1)
        return next(itertools.islice(below, 2 * self.height, None), None) is not None


def _get_line_keys(row: DiffRow) -> list[tuple[str, int]]:
    """Return what identifies the lines of `row` in any layout."""
    return [(row.hunk.signs[index], row.hunk.get_line_number(index)) for index in row.line_indexes] if row.hunk else []
