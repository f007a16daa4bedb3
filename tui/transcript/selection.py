"""Mouse selection, and extraction of its text without borders, gutters or soft line breaks."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from harness_tui.tui.rendering.blocks import Block
from harness_tui.tui.rendering.pager import RowPosition
from harness_tui.tui.rendering.text import (
    CONTINUATION_SPAN,
    Line,
    add_style,
    count_cells,
    count_fitting_chars,
    get_plain_text,
    is_continuation_row,
    slice_line,
)

_END_OF_ROW_COLUMN = 10**6
_WORD_PATTERN = re.compile(r"[\w/~.$@-](?:[\w/~.:@%+=?&#-]*[\w/])?")  # a path or a URL is one word


class SelectionPoint(NamedTuple):
    position: RowPosition
    x: int


class Selection(NamedTuple):
    anchor: SelectionPoint
    head: SelectionPoint

    def get_column_range(self, position: RowPosition) -> tuple[int, int] | None:
        """Return the range of selected cells in the row at `position`, if any."""
        start, end = sorted(self)
        if not start.position <= position <= end.position:
            return None
        return (
            start.x if position == start.position else 0,
            end.x + 1 if position == end.position else _END_OF_ROW_COLUMN,
        )

    def highlight_row(self, position: RowPosition, row: Line) -> Line:
        if not (columns := self.get_column_range(position)):
            return row
        before, inside, after = _split_at_selection(row, columns)
        return [*before, *add_style(inside, "selected"), *after, ("", row[-1][1] if row else "")]

    def extract_text(self, blocks: list[Block], width: int) -> str:
        """Return the selected text. A fully selected block contributes its source, such as the original Markdown."""
        start, end = sorted(self)
        selected_blocks = blocks[start.position[0] : end.position[0] + 1]
        only_code = all(block.code is not None for block in selected_blocks)
        found = []
        for index, block in enumerate(selected_blocks, start.position[0]):
            rows = block.get_lines(width)
            spans = ((row, self.get_column_range((index, y))) for y, row in enumerate(rows))
            selected_text = _unwrap_rows(
                [CONTINUATION_SPAN] * is_continuation_row(row) + _split_at_selection(row, columns)[1]
                for row, columns in spans
                if columns
            )
            source = block.code if only_code else block.source
            found.append(
                (
                    block.is_continuation,
                    source if source is not None and selected_text == _unwrap_rows(rows) else selected_text,
                )
            )
        return _join_fragments(found)


def select_word_or_line(point: SelectionPoint, rows: list[Line], whole_line: bool) -> Selection | None:
    """Select the word at `point` in a block's `rows` or, with `whole_line`, all rows of its wrapped line."""
    index, y = point.position
    if whole_line:
        first = next((n for n in range(y, 0, -1) if not is_continuation_row(rows[n])), 0)
        last = next((n for n in range(y + 1, len(rows)) if not is_continuation_row(rows[n])), len(rows)) - 1
        return Selection(SelectionPoint((index, first), 0), SelectionPoint((index, last), _END_OF_ROW_COLUMN))
    text = get_plain_text(rows[y])
    char_index = count_fitting_chars(text, point.x)
    for word in _WORD_PATTERN.finditer(text):
        if word.start() <= char_index < word.end():
            return Selection(
                *(
                    SelectionPoint(point.position, x)
                    for x in (count_cells(text[: word.start()]), count_cells(text[: word.end()]) - 1)
                )
            )
    return None


def extract_all_text(blocks: Iterable[Block], width: int) -> str:
    return _join_fragments((block.is_continuation, _get_block_source(block, width)) for block in blocks)


def _get_block_source(block: Block, width: int) -> str:
    return _unwrap_rows(block.get_lines(width)) if block.source is None else block.source


def _split_at_selection(row: Line, columns: tuple[int, int]) -> list[Line]:
    """Split `row` before and after `columns`. A wide character is selected if either of its cells is."""
    text = get_plain_text(row)
    end = count_fitting_chars(text, columns[1])
    return list(
        slice_line(
            row, [count_fitting_chars(text, columns[0]), end + (count_cells(text[:end]) < columns[1]), len(text)]
        )
    )


def _unwrap_rows(rows: Iterable[Line]) -> str:
    return _join_fragments(
        (is_continuation_row(row), get_plain_text([span for span in row if "gutter" not in span[1]])) for row in rows
    )


def _join_fragments(texts: Iterable[tuple[bool, str]]) -> str:
    """Join (is_continuation, text) pairs, with a newline before each that is not a continuation."""
    return "".join(text if is_continuation or not n else f"\n{text}" for n, (is_continuation, text) in enumerate(texts))
