"""Lays out one Markdown block: paragraphs, headings, lists, quotes and tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from harness_tui.tui.rendering.blocks import TableRow, layout_table
from harness_tui.tui.rendering.code import layout_code
from harness_tui.tui.rendering.text import (
    Line,
    add_style,
    fill_background,
    get_plain_text,
    measure_line,
    prefix_rows,
    wrap_line,
)

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_CELL_BORDER = re.compile(r"(?<!\\)\|")
_CELL_BREAK = re.compile(r" *<br ?/?> *")
_INLINE_MARKUP_PATTERN = re.compile(r"[*_`\[~\\&<\n]")
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "accent underline"}
_HEADING_STYLES = {"h1": "bold accent underline", "h2": "bold accent"}
_CHECKBOX_ICONS = {"[ ] ": "○ ", "[x] ": "✓ ", "[X] ": "✓ "}
_SOFT_WRAP_MIN_WIDTH = 64  # a soft break after a line this long is joined; after a shorter line it is kept
_MAX_NESTING_DEPTH = 18  # the parser drops what is nested deeper
# CommonMark finds no emphasis in `**注意：**内容` unless a zero-width character follows the colon.
_CJK_EMPHASIS_PATTERN = re.compile(r"(?<=[^\w\s*])(?=\*\*[^\W!-~])|(?<=[^\W!-~]\*\*)(?=[^\w\s*])")
_WORD_JOINER = "\u2060"


@cache
def get_markdown_parser() -> MarkdownIt:
    """Return the shared parser. It keeps HTML and link definitions as text, so that no model output is hidden."""
    from markdown_it import MarkdownIt

    instance = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable(["reference", "inline"])
    instance.normalizeLink = str  # type: ignore[method-assign,assignment]
    return instance


def layout_prose(source: str, depth: int, width: int) -> list[Line]:
    """Lay out `source`, which is nested in `depth` lists."""
    tokens = get_markdown_parser().parse(source)
    if any(token.level >= min(_MAX_NESTING_DEPTH, 4 + width // 4) for token in tokens):
        return wrap_line([(source, "")], width)
    return _layout_tokens(iter(tokens), width, depth)


def layout_paragraph(source: str, width: int) -> list[Line]:
    return wrap_line(_parse_inline(source), width)


def layout_table_rows(head_lines: list[str], lines: list[str], width: int) -> list[Line]:
    """Lay out the table rows `lines`. `head_lines` is the first block of a long table, for aligning columns."""
    header, rule, *rows = head_lines + lines
    marks = [marker.strip() for marker in rule.strip().strip("|").split("|")]
    alignments = "".join(
        "<" if not marker.endswith(":") else "^" if marker.startswith(":") else ">" for marker in marks
    )
    return layout_table(
        [_parse_table_row(row) for row in (header, *rows)], True, width, alignments, max(len(head_lines) - 1, 0)
    )


@lru_cache(512)
def _parse_table_row(source: str) -> TableRow:
    cells = _CELL_BORDER.split(source.strip().removeprefix("|"))
    lines = (_parse_inline(cell.strip().replace("\\|", "|")) for cell in (cells if cells[-1] else cells[:-1]))
    return TableRow(
        [[(text if "code" in style else _CELL_BREAK.sub("\n", text), style) for text, style in line] for line in lines]
    )


def _layout_tokens(tokens: Iterator[Token], width: int, depth: int) -> list[Line]:
    """Consume and lay out `tokens` up to the end of the current container."""
    rows: list[Line] = []
    end = 0  # the source line after the previous token
    for token in tokens:
        if token.map:
            rows += [[]] if rows and token.map[0] > end else []
            end = token.map[1]
        match token.type:
            case "paragraph_open" | "heading_open":
                line = _parse_inline(next(tokens).content)
                next(tokens)
                rows += wrap_line(
                    line if token.tag == "p" else add_style(line, _HEADING_STYLES.get(token.tag, "bold")), width
                )
            case "bullet_list_open" | "ordered_list_open":
                rows += _layout_tokens(tokens, width, depth + 1)
            case "list_item_open":
                marker = f"{token.info}{token.markup} " if token.info else "•◦"[(depth - 1) % 2] + " "
                rows += _layout_list_item(marker, _layout_tokens(tokens, max(width - len(marker), 1), depth) or [[]])
            case "blockquote_open":
                bar = [("▎ ", "faint gutter")]
                quoted = _layout_tokens(tokens, max(width - 2, 1), depth) or [[]]
                rows += prefix_rows([add_style(row, "italic") for row in quoted], bar, bar)
            case "fence" | "code_block":
                rows += layout_fence(token.content.rstrip("\n"), token.info.strip(), width)
            case "hr":
                rows.append([("─" * width, "faint gutter")])
            case _ if token.nesting < 0:
                break
    return rows


def layout_fence(source: str, language: str, width: int) -> list[Line]:
    return [fill_background([(" ", "gutter"), *row], "surface") for row in layout_code(source, language, width - 2)]


def _layout_list_item(marker: str, rows: list[Line]) -> list[Line]:
    text, style = rows[0][0] if rows[0] else ("", "")
    if box := _CHECKBOX_ICONS.get(text[:4]):
        return prefix_rows([[(text[4:], style), *rows[0][1:]], *rows[1:]], [(box, "accent")])
    return prefix_rows(rows, [(marker, "accent")])


def _parse_inline(source: str) -> Line:
    if not _INLINE_MARKUP_PATTERN.search(source):
        return [(source, "")]
    tokens: list[Token] = []
    markdown = get_markdown_parser()
    markdown.inline.parse(
        source if source.isascii() else _CJK_EMPHASIS_PATTERN.sub(_WORD_JOINER, source), markdown, {}, tokens
    )
    line: Line = []
    open_tokens: list[tuple[Token, int]] = []  # each with its start index in `line`
    start = 0  # index in `line` where the current source line starts
    for token in tokens:
        if token.nesting > 0:
            open_tokens.append((token, len(line)))
        elif token.nesting < 0:
            open_token, start_index = open_tokens.pop()
            line[start_index:] = _apply_inline_style(open_token, line[start_index:])
        elif token.type.endswith("break"):
            wrapped = token.type == "softbreak" and measure_line(line[start:]) >= _SOFT_WRAP_MIN_WIDTH
            line.append((" " if wrapped else "\n", ""))
            start = len(line)
        elif token.type == "image":
            line.append((f"[image: {token.content}] ({token.attrs['src']})", "muted"))
        elif token.content:
            line.append((token.content.replace(_WORD_JOINER, ""), "code" if token.type == "code_inline" else ""))
    return line


def _apply_inline_style(open_token: Token, inner_spans: Line) -> Line:
    label, target = get_plain_text(inner_spans), open_token.attrs.get("href")
    if open_token.markup == "__" and label.isidentifier() and label.islower():  # as in __init__.py
        return [(f"__{label}__", "")]
    line = [(text, f"{_INLINE_STYLES[open_token.tag]} {style}") for text, style in inner_spans]
    return (
        [*line, (f" ({target})", "muted")] if target and target != label and open_token.markup != "autolink" else line
    )
