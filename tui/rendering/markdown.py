"""Splits streaming Markdown into blocks, so that each delta lays out only the last block again."""

import bisect
import copy
import re
from functools import partial
from typing import NamedTuple

from harness_tui.tui.rendering.blocks import (
    MAX_BLOCK_CHARS,
    MAX_BLOCK_LINES,
    Block,
    LayoutFunction,
    make_spacer,
    split_chunks,
)
from harness_tui.tui.rendering.code import has_unclosed_literal
from harness_tui.tui.rendering.markdown_layout import layout_fence, layout_paragraph, layout_prose, layout_table_rows
from harness_tui.tui.rendering.text import Line, prefix_rows

_FENCE_PATTERN = re.compile(r"([ \t]*)(`{3,}(?=[^`]*$)|~{3,}) *([\w+#.-]*)")
_HEADING_PATTERN = re.compile(r"#{1,6} ")
_LIST_ITEM_PATTERN = re.compile(r"[ \t]*([-*+]|\d{1,9}[.)]) +")
_TABLE_DELIMITER_PATTERN = re.compile(r"(?=.*\|)(?=.*-)[-|: \t]+")
_MAX_CODE_BLOCK_LINES = 12  # the open block is highlighted again on every delta
_CODE_INDENT = 4


class _ListItem(NamedTuple):
    indent: int  # of the list marker in the source
    text_indent: int
    margin: int  # of its text on screen


def render_markdown(source: str) -> list[Block]:
    stream = MarkdownStream()
    stream.feed(source + "\n" * (not source.endswith("\n")))
    return stream.get_blocks()


class MarkdownStream:
    def __init__(self) -> None:
        self._finished_blocks: list[Block] = []
        self._partial_line = ""  # text after the last newline
        self._pending_lines: list[str] = []  # complete lines of the open block
        self._pending_chars = 0  # total length of `_pending_lines`
        self._is_continuation = False  # whether the current line is the rest of one that was split
        self._list_items: tuple[_ListItem, ...] = ()  # list items that enclose or start the open block
        self._fence: re.Match[str] | None = None
        self._fence_opening_line = ""  # kept until it is part of a block's source
        self._table_head_lines: list[str] | None = None  # in a table, the lines of its first block once closed
        self._needs_spacer = self._has_blocks = self._after_code = False

    def feed(self, delta: str) -> None:
        *lines, last = (self._partial_line + delta.replace("\r", "")).split("\n")
        for line in lines:
            self._parse_line(self._split_long_line(line))
        self._partial_line = self._split_long_line(last)

    def get_blocks(self) -> list[Block]:
        """Return all blocks so far. Finished blocks keep their identity, and so their cached layout."""
        rest = copy.copy(self)
        rest._finished_blocks = []
        rest._pending_lines = list(self._pending_lines)
        if self._partial_line.strip(" \t`~-=*#"):  # a line of only markup characters is still ambiguous
            rest._parse_line(self._partial_line)
        rest._close_block()
        return self._finished_blocks + rest._finished_blocks

    def _split_long_line(self, line: str) -> str:
        """Emit all but the last chunk of an overlong `line` as blocks, and return that chunk."""
        if len(line) > MAX_BLOCK_CHARS:
            *heads, (line, _) = split_chunks(line)
            for head, _ in heads:
                self._parse_line(head)
                self._close_block()
                self._is_continuation = True
        return line

    def _parse_line(self, line: str) -> None:
        if self._is_continuation:
            self._append_line(line)
            self._close_block()
        elif self._fence:
            self._parse_code_line(self._fence, line)
        elif not line.strip():
            self._close_block()
            self._needs_spacer = self._has_blocks
            self._table_head_lines = None
        elif self._table_head_lines is not None and "|" in line:
            if len(self._pending_lines) >= MAX_BLOCK_LINES:
                start = self._table_head_lines or self._pending_lines
                self._close_block()
                self._table_head_lines = start
            self._append_line(line)
        elif self._is_table_start(line):
            header = self._pending_lines.pop()
            self._begin_block(header)
            self._pending_lines = [header, line]
            self._table_head_lines = []
        else:
            self._parse_prose_line(line)

    def _parse_prose_line(self, line: str) -> None:
        item = _LIST_ITEM_PATTERN.match(line) if self._list_items or _measure_indent(line) < _CODE_INDENT else None
        if item and _FENCE_PATTERN.match(line, item.end()):
            self._parse_prose_line(item[0])
            line, item = " " * item.end() + line[item.end() :], None
        fence, heading = _FENCE_PATTERN.match(line), _HEADING_PATTERN.match(line)
        is_full = len(self._pending_lines) >= MAX_BLOCK_LINES or self._pending_chars > MAX_BLOCK_CHARS
        if item or fence or heading or is_full or not self._pending_lines or self._table_head_lines is not None:
            self._begin_block(line)
        self._needs_spacer |= self._has_blocks and bool(heading or (fence and self._after_code))
        if item:
            margin = self._list_items[-1].margin if self._list_items else 0
            self._list_items += (
                _ListItem(_measure_indent(line), len(item[0].expandtabs(4)), margin + len(item[1]) + 1),
            )
        if fence:
            self._fence = fence
            self._fence_opening_line = line + "\n"
        else:
            self._append_line(line)

    def _parse_code_line(self, fence: re.Match[str], line: str) -> None:
        marker = line.strip()
        if (
            marker.startswith(fence[2])
            and not marker.strip(marker[0])
            and _measure_indent(line) < _measure_indent(fence[1]) + _CODE_INDENT
        ):
            self._close_block(closing_fence="\n" + line)
            self._fence = None
            self._fence_opening_line = ""
            return
        is_full = len(self._pending_lines) >= _MAX_CODE_BLOCK_LINES or self._pending_chars > MAX_BLOCK_CHARS
        if is_full and not has_unclosed_literal("\n".join(self._pending_lines)):
            self._close_block()
        self._append_line(line)

    def _is_table_start(self, line: str) -> bool:
        header = self._pending_lines[-1].lstrip() if self._pending_lines else ""
        return "|" in header and header[0] != ">" and _TABLE_DELIMITER_PATTERN.fullmatch(line) is not None

    def _append_line(self, line: str) -> None:
        self._pending_lines.append(line)
        self._pending_chars += len(line)

    def _begin_block(self, line: str) -> None:
        """Start a block at `line`, inside the list items that it is indented under."""
        self._close_block()
        self._list_items = self._find_enclosing_items(line)
        self._table_head_lines = None

    def _find_enclosing_items(self, line: str) -> tuple[_ListItem, ...]:
        return self._list_items[: bisect.bisect_left(self._list_items, (_measure_indent(line),))]

    def _close_block(self, closing_fence: str = "") -> None:
        lines = self._pending_lines
        self._pending_lines = []
        self._pending_chars = 0
        if not lines:
            return
        source, items, code = "\n".join(lines), self._list_items, None
        layout: LayoutFunction
        if self._fence:
            code = source if self._is_continuation else _dedent_lines(lines, self._fence[1])
            layout = partial(layout_fence, code, self._fence[3])
        elif self._is_continuation:
            layout = partial(layout_paragraph, source)
        elif self._table_head_lines is not None:
            layout = partial(layout_table_rows, self._table_head_lines, lines)
        else:
            indent = min(_measure_indent(lines[0]), items[-1].text_indent) if items else 0
            items = self._find_enclosing_items(lines[0])
            prose = _dedent_lines([line.expandtabs(4) for line in lines], " " * indent) if indent else source
            layout = partial(layout_prose, prose, len(items))
        layout = partial(_layout_with_margin, layout, items[-1].margin) if items else layout
        self._finished_blocks += [make_spacer()] if self._needs_spacer else []
        self._finished_blocks.append(
            Block(layout, self._fence_opening_line + source + closing_fence, code, self._is_continuation)
        )
        self._has_blocks = True
        self._fence_opening_line = ""
        self._table_head_lines = None
        self._needs_spacer = False
        self._is_continuation = False
        self._after_code = code is not None


def _measure_indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(4))


def _dedent_lines(lines: list[str], indent: str) -> str:
    return "\n".join(line[len(indent) :] if line.startswith(indent) else line.lstrip(" ") for line in lines)


def _layout_with_margin(layout: LayoutFunction, margin: int, width: int) -> list[Line]:
    margin = min(margin, width // 2)
    return prefix_rows(layout(width - margin), [(" " * margin, "gutter")])
