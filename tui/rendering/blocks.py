"""Documents as lists of small blocks, of which only the visible ones are laid out."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat, zip_longest
from typing import cast

from harness_tui.tui.rendering import lexers
from harness_tui.tui.rendering.text import (
    Line,
    add_style,
    get_plain_text,
    join_lines,
    measure_line,
    prefix_rows,
    slice_line,
    split_lines,
    style_inline_code,
    to_line,
    wrap_line,
)

MAX_BLOCK_LINES = 40
MAX_BLOCK_CHARS = 4000
_MIN_COLUMN_WIDTH = 10
_EMPTY_LINE: Line = []

LayoutFunction = Callable[[int], list[Line]]


class Block:
    """A unit of layout, cached by width.

    `source` is the text to copy when the whole block is selected. `code` replaces `source` when only code is selected,
    and omits the fences. `is_continuation` marks the rest of a line that was too long for one block.
    """

    __slots__ = ("_cache_key", "_layout", "_rows", "code", "is_continuation", "on_click", "source")

    def __init__(
        self, layout: LayoutFunction, source: str | None = None, code: str | None = None, is_continuation: bool = False
    ) -> None:
        self._layout = layout
        self.source = source
        self.code = code
        self.is_continuation = is_continuation
        self.on_click: Callable[[Line], object] | None = None  # called with the clicked row
        self._cache_key = (-1, 0)
        self._rows: list[Line] = []

    def get_lines(self, width: int) -> list[Line]:
        if (key := (width, lexers.count_loaded_lexers())) != self._cache_key:
            self._rows = self._layout(max(width, 1)) or [[]]
            self._cache_key = key
        return self._rows

    def with_layout(self, layout: LayoutFunction) -> "Block":
        """Return a copy that is rendered by `layout`."""
        return Block(layout, self.source, self.code, self.is_continuation)


DocumentPart = str | Line | Block | list[Block]
DocumentParts = Sequence[DocumentPart]


def to_blocks(parts: DocumentParts) -> list[Block]:
    found: list[Block] = []
    for part in [parts] if isinstance(parts, str) else parts:
        if isinstance(part, str):
            found += render_text(part)
        elif isinstance(part, Block):
            found.append(part)
        elif part and isinstance(part[0], Block):
            found += part
        else:
            found.append(Block(partial(wrap_line, cast(Line, part))))
    return found


def make_spacer() -> Block:
    return Block(lambda width: [], "")


def split_chunks(content: str) -> Iterator[tuple[str, bool]]:
    """Yield block-sized chunks of `content`, each with whether it continues the previous chunk's line."""
    start, is_continuation = 0, False
    while True:
        window = content[start : start + MAX_BLOCK_CHARS + 1]
        *lines, rest = window.split("\n", MAX_BLOCK_LINES)
        if len(window) <= MAX_BLOCK_CHARS and len(lines) < MAX_BLOCK_LINES:
            yield window, is_continuation
            return
        end = len(window) - len(rest) or window.rfind(" ", MAX_BLOCK_CHARS // 2, -1) + 1 or MAX_BLOCK_CHARS
        yield window[:end].removesuffix("\n"), is_continuation
        start, is_continuation = start + end, not lines


def render_text(content: str, style: str = "") -> list[Block]:
    return [
        Block(partial(wrap_line, [(chunk, style)]), chunk, is_continuation=is_continuation)
        for chunk, is_continuation in split_chunks(content)
    ]


def render_app_message(content: str, style: str = "") -> list[Block]:
    """Render a message of the app, in which backticks mark inline code."""
    return [
        Block(partial(wrap_line, style_inline_code(chunk, style)), chunk, is_continuation=is_continuation)
        for chunk, is_continuation in split_chunks(content)
    ]


def indent_blocks(inner: Sequence[Block], first_prefix: Line, rest_prefix: Line | None = None) -> list[Block]:
    """Prefix the first row of `inner` with `first_prefix`, and the others with `rest_prefix` or spaces."""
    prefix_width = measure_line(first_prefix)
    continuation_prefix = [(" " * prefix_width, "gutter")] if rest_prefix is None else rest_prefix

    def layout_indented(block: Block, prefix: Line, width: int) -> list[Line]:
        return prefix_rows(block.get_lines(width - prefix_width), prefix, continuation_prefix)

    return [
        block.with_layout(partial(layout_indented, block, continuation_prefix if n else first_prefix))
        for n, block in enumerate(inner)
    ]


def render_table(rows: Sequence[Sequence[str | Line]], header: bool = True) -> list[Block]:
    return [Block(partial(layout_table, [TableRow(list(map(to_line, row))) for row in rows], header))]


class TableRow:
    """Caches its layout, so that a growing table lays out only its new rows."""

    def __init__(self, cells: list[Line]) -> None:
        self.cells = cells
        self.widths = [max(map(measure_line, split_lines(cell))) for cell in cells]
        self._layout_cache: tuple[object, list[Line]] = (None, [])

    def layout_columns(self, widths: list[int], alignments: str) -> list[Line]:
        if self._layout_cache[0] != (widths, alignments):
            columns = map(wrap_line, chain(self.cells, repeat(_EMPTY_LINE)), widths)
            lines = (
                map(_align_cell, line, widths, alignments) for line in zip_longest(*columns, fillvalue=_EMPTY_LINE)
            )
            self._layout_cache = (widths, alignments), [join_lines(line, ("  ", "")) for line in lines]
        return self._layout_cache[1]

    def layout_record(self, names: list[Line], width: int) -> list[Line]:
        if self._layout_cache[0] != (names, width):
            pairs = zip_longest(names, self.cells, fillvalue=_EMPTY_LINE)
            fields = (
                [(f"{get_plain_text(name)}: " if get_plain_text(name) else "", "muted"), *cell] for name, cell in pairs
            )
            self._layout_cache = (names, width), [line for field in fields for line in wrap_line(field, width)]
        return self._layout_cache[1]


def layout_table(
    rows: Sequence[TableRow], header: bool, width: int, alignments: str = "", skip_count: int = 0
) -> list[Line]:
    """Lay out `rows` as wrapping columns, or as one record per row if `width` is too small.

    `alignments` has `<`, `^` or `>` for each column; if given, wrapped rows are separated by rules. The first
    `skip_count` rows are only measured.
    """
    natural_widths = list(map(max, zip_longest(*(row.widths for row in rows), fillvalue=0)))
    available_width, body = width - 2 * (len(natural_widths) - 1), rows[skip_count or header :]
    if not natural_widths:
        return []
    if sum(min(each, _MIN_COLUMN_WIDTH) for each in natural_widths) > available_width:
        names = rows[0].cells if header and body else []
        return [line for row in body or rows for line in ([], *row.layout_record(names, width))][not skip_count :]
    widths = _distribute_widths(natural_widths, available_width)
    separator = (
        [[("  ".join("╌" * each for each in widths), "faint gutter")]]
        if alignments and widths != natural_widths
        else []
    )
    alignments = alignments.ljust(len(widths), "<")
    lines = [line for row in body for line in (*separator, *row.layout_columns(widths, alignments))]
    if skip_count or not header:
        return lines
    rule = [("  ".join("─" * each for each in widths), "faint")]
    return [
        *(add_style(line, "bold") for line in rows[0].layout_columns(widths, alignments)),
        rule,
        *lines[len(separator) :],
    ]


def _distribute_widths(natural_widths: list[int], available_width: int) -> list[int]:
    """Give narrow columns their natural width, and split the remainder evenly among the others."""
    allocated_widths = list(natural_widths)
    for allocated_count, index in enumerate(sorted(range(len(natural_widths)), key=natural_widths.__getitem__)):
        allocated_widths[index] = min(natural_widths[index], available_width // (len(natural_widths) - allocated_count))
        available_width -= allocated_widths[index]
    return allocated_widths


def _align_cell(row: Line, width: int, align: str) -> Line:
    row = next(slice_line(row, [len(get_plain_text(row).rstrip(" "))]))
    padding = width - measure_line(row)
    before = {">": padding, "^": padding // 2}.get(align, 0)
    return [(" " * before, ""), *row, (" " * (padding - before), "")]
