"""A unified diff as document blocks, for the transcript and for dialogs."""

from collections.abc import Iterator
from functools import partial

from harness_tui.core.merge.patches import FilePatch, parse_patch
from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.tui.rendering.blocks import (
    MAX_BLOCK_CHARS,
    MAX_BLOCK_LINES,
    Block,
    make_spacer,
    render_text,
    split_chunks,
)
from harness_tui.tui.rendering.hunks import SIGN_STYLES, StyledHunk, describe_file_change, wrap_code
from harness_tui.tui.rendering.text import Line, prefix_rows, wrap_line

_LineSlice = tuple[int, int, int]
"""A line's index in its hunk, and the start and end offsets of the characters to display."""


def render_diff(unified_diff: str, show_file_names: bool = True) -> list[Block]:
    """Render `unified_diff`, with a heading for each file if `show_file_names` is set."""
    blocks: list[Block] = []
    for file in parse_patch(unified_diff):
        if show_file_names and file.path:
            blocks += [make_spacer()] if blocks else []
            blocks += render_text(format_patch_path(file.path), "bold accent")
        blocks += _render_file(file)
    return blocks


def _render_file(file: FilePatch) -> Iterator[Block]:
    if remarks := describe_file_change(file):
        yield from render_text(" · ".join(remarks), "muted")
    for number, hunk in enumerate(file.hunks):
        if number:
            yield Block(partial(wrap_line, [("    ⋮", "faint")]), "@@")
        yield from _render_hunk(StyledHunk(hunk, file.path))
    for line in file.trailing_lines:
        yield from render_text(line, SIGN_STYLES.get(line[0], ("muted",))[0])


def _render_hunk(hunk: StyledHunk) -> Iterator[Block]:
    slices: list[_LineSlice] = []
    size = 0
    for index, line in enumerate(hunk.lines):
        size += len(line)
        if size <= MAX_BLOCK_CHARS and len(slices) + 1 < MAX_BLOCK_LINES and index + 1 < len(hunk.lines):
            slices.append((index, 0, len(line) - 1))
            continue
        first, *rest = (chunk for chunk, _ in split_chunks(line[1:]))
        source = "\n".join([*hunk.lines[index - len(slices) : index], line[0] + first])
        yield Block(partial(_layout_slices, hunk, [*slices, (index, 0, len(first))]), source)
        offset = len(first)
        for chunk in rest:
            layout = partial(_layout_slices, hunk, [(index, offset, offset + len(chunk))])
            yield Block(layout, chunk, is_continuation=True)
            offset += len(chunk)
        slices, size = [], 0


def _layout_slices(hunk: StyledHunk, slices: list[_LineSlice], width: int) -> list[Line]:
    number_width = max(4, len(str(max(hunk.old_numbers[-1], hunk.new_numbers[-1]) - 1)))
    rows = []
    for index, start, end in slices:
        sign = hunk.signs[index]
        foreground, background = SIGN_STYLES[sign]
        number = "" if start or sign == "\\" else hunk.get_line_number(index)
        gutter = [
            (f"{number:>{number_width}} ", f"muted gutter {background}"),
            (f"{sign if foreground else ' '} ", f"{foreground} gutter {background}"),
        ]
        body = wrap_code(hunk.render_text(index, start, end), width - number_width - 3, background)
        body = prefix_rows(body, gutter, [(" " * (number_width + 3), f"gutter {background}")])
        rows += [[*row, ("", f"fill {background}")] for row in body] if background else body
    return rows
