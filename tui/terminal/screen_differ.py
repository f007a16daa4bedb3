"""Tracks the terminal's contents, so that only changed cells are sent over a slow link."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rich.cells import split_graphemes

_TOKEN_PATTERN = re.compile(
    r"\x1b\[(?P<row>\d+);(?P<column>\d+)H|\x1b\[(?P<style>[\d;]*)m|(?P<text>[^\x00-\x1f]+)"
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|.",
    re.DOTALL,
)
_SGR_PARAMETER_PATTERN = re.compile(r"(?:^|(?<=;))([34]8;(?:5;\d+|2;\d+;\d+;\d+)|\d+)")
_FOREGROUND_PATTERN = re.compile(r"[39]\d\b")
_BACKGROUND_PATTERN = re.compile(r"(4|10)\d\b")
_ATTRIBUTES_VISIBLE_ON_SPACE = {"4", "7", "9"}  # underline, reverse and strike
_SYNC_OUTPUT_BEGIN = "\x1b[?2026h"
_SYNC_OUTPUT_END = "\x1b[?2026l"
_MAX_REWRITE_GAP_CELLS = 4  # rewriting a gap this short costs no more than moving the cursor


class _CellStyle(NamedTuple):
    """SGR parameters."""

    attributes: str = ""
    foreground: str = "39"  # empty for a space, whose foreground is irrelevant
    background: str = "49"


_Cell = tuple[str, _CellStyle]  # empty text marks the second cell of a wide character
_Row = dict[int, _Cell]


class ScreenDiffer:
    """Parses frames as Textual writes them: a cursor move, then text in which each SGR sequence is a complete style."""

    def __init__(self) -> None:
        self._displayed_rows: defaultdict[int, _Row] = defaultdict(dict)
        self._pending_rows: defaultdict[int, _Row] = defaultdict(dict)
        self._x = self._y = 1
        self._supports_sync_output = False

    def diff_output(self, output: str) -> str:
        """Return shorter output with the same effect as `output`. Consecutive frames are merged."""
        parts, style = list[str](), ""
        for token in _TOKEN_PATTERN.finditer(output):
            if text := token["text"]:
                cells = _parse_cells(text, style)
                self._pending_rows[self._y].update(enumerate(cells, self._x))
                self._x += len(cells)
            elif token["row"]:
                self._x = int(token["column"])
                self._y = int(token["row"])
            elif token["style"] is not None:
                style = token["style"]
            elif token[0] in (_SYNC_OUTPUT_BEGIN, _SYNC_OUTPUT_END):
                self._supports_sync_output = True
            elif token[0] != "\n":
                parts += [*self._emit_changed_cells(), token[0]]
        changes = "".join([*parts, *self._emit_changed_cells()])
        return f"{_SYNC_OUTPUT_BEGIN}{changes}{_SYNC_OUTPUT_END}" if changes and self._supports_sync_output else changes

    def _emit_changed_cells(self) -> Iterator[str]:
        """Yield the output for the changed cells, then move the cursor to where the frames left it."""
        if not self._pending_rows:
            return
        cell_style = _CellStyle()
        for y, pending_cells in self._pending_rows.items():
            row, cursor_x = self._displayed_rows[y], 0
            changed = {x - (not cell[0]) for x, cell in pending_cells.items() if row.get(x) != cell}
            row.update(pending_cells)
            for x in sorted(changed & row.keys()):
                yield _encode_cursor_advance(row, cursor_x, x, cell_style) if cursor_x else f"\x1b[{y};{x}H"
                text, target_style = row[x]
                style_sequence, cell_style = _encode_style_change(cell_style, target_style)
                yield style_sequence + text
                cursor_x = x + 1 + (row.get(x + 1) == ("", target_style))
        self._pending_rows.clear()
        yield f"\x1b[m\x1b[{self._y};{self._x}H"


def _encode_cursor_advance(row: _Row, start: int, end: int, cell_style: _CellStyle) -> str:
    if end - start <= _MAX_REWRITE_GAP_CELLS:
        gap = [row.get(x, ("", cell_style)) for x in range(start, end)]
        if all(
            text and text.isascii() and not _encode_style_change(cell_style, target_style)[0]
            for text, target_style in gap
        ):
            return "".join(text for text, _ in gap)
    return f"\x1b[{end}G"


@lru_cache(1024)
def _encode_style_change(cell_style: _CellStyle, target_style: _CellStyle) -> tuple[str, _CellStyle]:
    """Return the shortest SGR sequence from `cell_style` to `target_style`, and the resulting style."""
    codes = []
    if not target_style.foreground and not _ATTRIBUTES_VISIBLE_ON_SPACE.intersection(cell_style.attributes.split(";")):
        target_style = cell_style._replace(background=target_style.background)
    if cell_style.attributes and cell_style.attributes != target_style.attributes:
        codes, cell_style = ["0"], _CellStyle()
    target_style = target_style._replace(foreground=target_style.foreground or cell_style.foreground)
    codes += [new for old, new in zip(cell_style, target_style, strict=True) if new != old]
    return f"\x1b[{';'.join(codes)}m" if codes else "", target_style


@lru_cache(1024)
def _parse_cells(text: str, style: str) -> list[_Cell]:
    codes = _SGR_PARAMETER_PATTERN.findall(style)
    foreground = next(filter(_FOREGROUND_PATTERN.match, codes), "39")
    background = next(filter(_BACKGROUND_PATTERN.match, codes), "49")
    attributes = [code for code in codes if code not in ("0", foreground, background)]
    cell_style = _CellStyle(";".join(attributes), foreground, background)
    space = (
        " ",
        cell_style if _ATTRIBUTES_VISIBLE_ON_SPACE.intersection(attributes) else _CellStyle("", "", background),
    )
    if not text.isascii():
        wide = ([text[start:end], ""][:width] for start, end, width in split_graphemes(text)[0])
        return [space if each == " " else (each, cell_style) for halves in wide for each in halves]
    return [space if each == " " else (each, cell_style) for each in text]
