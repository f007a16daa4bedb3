"""A viewport on a list of blocks. It never computes their total height, so cost depends only on the visible rows."""

from harness_tui.tui.rendering.blocks import Block, DocumentParts, to_blocks
from harness_tui.tui.rendering.text import Line

RowPosition = tuple[int, int]
"""A block's index, and a row in it."""

_SCROLL_TO_END_ROWS = 2**30


class Pager:
    def __init__(self, parts: DocumentParts = (), follow: bool = False) -> None:
        """With `follow`, a viewport at the end stays there as the document grows."""
        self.blocks = to_blocks(parts)
        self.top: RowPosition = (0, 0)
        self.visible_positions: list[RowPosition] = []  # of the rows last drawn
        self._can_follow = self.is_following = follow
        self.width = 80
        self._height = 1

    def set_blocks(self, new_blocks: list[Block]) -> None:
        """Replace the blocks, and keep the viewport on the same block or on its replacement."""
        old_blocks = self.blocks
        self.blocks = new_blocks
        index, row = self.top
        if index >= len(old_blocks) or old_blocks[index : index + 1] == new_blocks[index : index + 1]:
            return
        if index and old_blocks[index - 1 : index] == new_blocks[index - 1 : index] and len(old_blocks) == index + 1:
            return  # only the open block of a stream has changed
        new_indexes = {block: new_index for new_index, block in enumerate(new_blocks)}
        if old_blocks[index] in new_indexes:
            self.top = new_indexes[old_blocks[index]], row
            return
        before = next((n for n in range(index, -1, -1) if old_blocks[n] in new_indexes), None)
        first = 0 if before is None else new_indexes[old_blocks[before]] + 1
        after = next((new_indexes[block] for block in old_blocks[index:] if block in new_indexes), len(new_blocks))
        target_index = first + (index if before is None else index - before - 1)
        self.top = (target_index, row) if target_index < after else (first, 0)

    def render_viewport(self, width: int, height: int, overscroll_rows: int = 0) -> list[Line]:
        """Return the visible rows.

        While following, scroll `overscroll_rows` extra, so that the next rows need no scroll.
        """
        self.width = width
        self._height = height
        self.visible_positions = []
        if not self.blocks:
            return []
        end = self._get_max_top()
        index = min(self.top[0], len(self.blocks) - 1)
        self.top = (
            index,
            min(self.top[1], len(self.blocks[index].get_lines(width)) - 1) if index <= end[0] + height else 0,
        )
        if self.is_following and overscroll_rows and end != (0, 0):
            limit = self._offset_position(end, overscroll_rows)
            self.top = self.top if end <= self.top <= limit else limit
        elif self.is_following or self.top > end:
            self.top = end
        rows: list[Line] = []
        index, row = self.top
        while len(rows) < height and index < len(self.blocks):
            block_rows = self.blocks[index].get_lines(width)[row : row + height - len(rows)]
            self.visible_positions += [(index, row + n) for n in range(len(block_rows))]
            rows += block_rows
            index, row = index + 1, 0
        return rows

    @property
    def at_end(self) -> bool:
        return not self.blocks or self.top >= self._get_max_top()

    @property
    def scroll_fraction(self) -> float | None:
        """The approximate scroll position from 0 to 1, or None if everything is visible."""
        if not self.blocks or (end := self._get_max_top()) == (0, 0):
            return None
        return min(self._get_fractional_index(min(self.top, end)) / self._get_fractional_index(end), 1)

    def scroll(self, rows: int) -> None:
        if not self.blocks:
            return
        end = self._get_max_top()
        if abs(rows) == _SCROLL_TO_END_ROWS:
            self.top = end if rows > 0 else (0, 0)
        else:
            self.top = min(self._offset_position(end if self.is_following else min(self.top, end), rows), end)
        self.is_following = self._can_follow and self.top == end

    def process_key(self, key: str) -> bool:
        page = max(self._height - 2, 1)
        steps = {
            "up": -1,
            "down": 1,
            "pageup": -page,
            "pagedown": page,
            "home": -_SCROLL_TO_END_ROWS,
            "end": _SCROLL_TO_END_ROWS,
        }
        if key in steps:
            self.scroll(steps[key])
        return key in steps

    def _get_fractional_index(self, position: RowPosition) -> float:
        return position[0] + position[1] / len(self.blocks[position[0]].get_lines(self.width))

    def _get_max_top(self) -> RowPosition:
        """Return the `top` at which the last row is at the bottom of the viewport."""
        last = len(self.blocks) - 1
        return self._offset_position((last, len(self.blocks[last].get_lines(self.width))), -self._height)

    def _offset_position(self, position: RowPosition, rows: int) -> RowPosition:
        index, row = position[0], position[1] + rows
        while row < 0 and index > 0:
            index -= 1
            row += len(self.blocks[index].get_lines(self.width))
        while row >= (size := len(self.blocks[index].get_lines(self.width))):
            if index == len(self.blocks) - 1:
                return index, size - 1
            index, row = index + 1, row - size
        return index, max(row, 0)
