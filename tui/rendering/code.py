"""Highlighted source code."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from harness_tui.tui.rendering.blocks import MAX_BLOCK_CHARS, Block, split_chunks
from harness_tui.tui.rendering.lexers import get_lexer
from harness_tui.tui.rendering.text import Line, split_lines, wrap_line

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_MAX_HIGHLIGHT_LINE_LENGTH = 1000  # highlighting minified code would block the event loop
_TOKEN_STYLES = {
    "Comment": "muted italic",
    "Keyword.Constant": "number",
    "Keyword.Type": "info",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "success",
    "Literal.Number": "number",
    "Name.Function": "accent",
    "Name.Class": "warning",
    "Name.Builtin": "info",
    "Name.Decorator": "warning",
    "Name.Tag": "accent",
    "Name.Attribute": "code",
    "Name.Variable": "code",
    "Generic.Inserted": "success",
    "Generic.Deleted": "error",
    "Generic.Heading": "bold",
    "Generic.Subheading": "info",
    "Generic.Prompt": "muted",
}


@cache
def _get_token_style(token: object) -> str:
    name = str(token).removeprefix("Token.")
    return next((style for start, style in _TOKEN_STYLES.items() if name.startswith(start)), "")


def detect_language(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[2]


def highlight_source(source: str, language: str) -> list[Line]:
    """Return the styled lines of `source`. `language` is a name or a file extension."""
    source = source.replace("\r", "")
    can_highlight = language and max(map(len, source.split("\n"))) <= _MAX_HIGHLIGHT_LINE_LENGTH
    lexer = get_lexer(language.lower()) if can_highlight else None
    return (lexer and _tokenize_lines(source, lexer)) or split_lines([(source, "")])


@lru_cache(64)
def _tokenize_lines(source: str, lexer: Lexer) -> list[Line] | None:
    spans: Line = []
    for _, token, chunk in lexer.get_tokens_unprocessed(source + "\n"):
        style = _get_token_style(token)
        if spans and (spans[-1][1] == style or chunk.isspace()):
            spans[-1] = (spans[-1][0] + chunk, spans[-1][1])
        else:
            spans.append((chunk, style))
    # A few lexers drop or add text; fall back to plain text if the output differs from the source.
    return split_lines(spans)[:-1] if "".join(chunk for chunk, _ in spans) == source + "\n" else None


def has_unclosed_literal(source: str) -> bool:
    """Return whether `source` ends inside a multi-line string or comment, and so cannot be split there."""
    inside = any(source.count(delimiter) % 2 for delimiter in ('"""', "'''", "`")) or source.count("/*") > source.count(
        "*/"
    )
    return inside and len(source) < MAX_BLOCK_CHARS


def layout_code(source: str, language: str, width: int) -> list[Line]:
    return [row for line in highlight_source(source, language) for row in wrap_line(line, width)]


def render_code(source: str, language: str = "") -> list[Block]:
    found: list[tuple[str, bool]] = []
    for chunk, is_continuation in split_chunks(source):
        if found and not is_continuation and has_unclosed_literal(found[-1][0]):
            found[-1] = (f"{found[-1][0]}\n{chunk}", found[-1][1])
        else:
            found.append((chunk, is_continuation))
    return [
        Block(partial(layout_code, chunk, language), chunk, is_continuation=is_continuation)
        for chunk, is_continuation in found
    ]
