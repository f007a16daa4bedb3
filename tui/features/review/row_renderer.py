"""Styles one row of a review: a file header, a gap, a line in one or two columns, or part of a comment."""

import re
from collections.abc import Container
from typing import NamedTuple

from harness_tui.core.api.review import DroppedChange
from harness_tui.core.merge.patches import FilePatch
from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.features.review.file_view import DiffRow, FileView, Geometry, get_comment_text_width
from harness_tui.tui.features.review.header import format_line_counts
from harness_tui.tui.rendering.hunks import SIGN_STYLES, wrap_code
from harness_tui.tui.rendering.text import (
    Line,
    add_style,
    fit,
    join_lines,
    justify_line,
    measure_line,
    pad_line,
    truncate_start,
    wrap_line,
    wrap_line_at_width,
)

_STATUS_MARKERS = {
    "added": ("A", "success"),
    "deleted": ("D", "error"),
    "renamed": ("R", "info"),
    "copied": ("C", "info"),
    "modified": ("M", "warning"),
}


class RenderContext(NamedTuple):
    geometry: Geometry
    dropped: Container[DroppedChange]
    viewed_fingerprints: Container[str]
    search_pattern: re.Pattern[str] | None


def render_row(file: FileView, row: DiffRow, context: RenderContext, is_selected: bool) -> list[Line]:
    """Return the screen rows of `row`. Their first cell shows the cursor."""
    width = context.geometry.width - 1
    background = "selected" if is_selected else "surface"
    match row.kind:
        case "header":
            lines = [add_style(pad_line(_render_header(file, context, width), width), background)]
        case "gap":
            lines = [_render_gap(file, row, width, is_selected)]
        case "note":
            lines = wrap_line([(f" {escape_control_chars(row.text[:width])}", "muted italic")], width)
        case "comment":
            lines = [render_comment_row([(row.text, "")], row.edge, context.geometry)]
        case "line":
            lines = _render_line(file, row, context, is_selected)
        case "spacer":
            lines = [[]]
    marker = ("▌", "accent") if is_selected else ("✗", "error") if _is_dropped(file, row, context) else (" ", "")
    return [[marker, *line] for line in lines]


def render_comment_row(content: Line, edge: str, geometry: Geometry, style: str = "warning") -> Line:
    """Return one row of a comment's box. On the top or bottom `edge`, `content` is a label in the border."""
    width = get_comment_text_width(geometry)
    if not edge:
        return [("  │ ", style), *pad_line(content, width), (" │", style)]
    label = [(" ", ""), *fit(content, width - 1), (" ", "")] if measure_line(content) else []
    label = add_style(label, style) if edge == "top" else label
    left, right = "╭╮" if edge == "top" else "╰╯"
    return [(f"  {left}─", style), *label, ("─" * (width + 1 - measure_line(label)) + right, style)]


def format_status_marker(patch: FilePatch) -> Line:
    letter, style = _STATUS_MARKERS[patch.status]
    return [(f"{letter} ", f"bold {style}")]


def _is_dropped(file: FileView, row: DiffRow, context: RenderContext) -> bool:
    is_in_hunk = row.kind == "line" and row.hunk_index >= 0
    return is_in_hunk and any(file.make_drop(index) in context.dropped for index in (-1, row.hunk_index))


def _render_header(file: FileView, context: RenderContext, width: int) -> Line:
    patch = file.patch
    is_dropped = file.make_drop() in context.dropped
    badges = [
        [("✗ dropped", "bold error")] * is_dropped,
        [(f"● {len(file.comments)}", "warning")] * bool(file.comments),
        [("✓ viewed", "success")] * (patch.fingerprint in context.viewed_fingerprints),
        format_line_counts(patch.added_count, patch.removed_count),
    ]
    right = [*join_lines(badges, ("  ", "")), (" ", "")]
    remarks = f"  {' · '.join(file.remarks)}" if file.remarks else ""
    path_width = max(width - measure_line(right) - 5 - min(measure_line([(remarks, "")]), width // 3), 8)
    directory, separator, name = truncate_start(format_patch_path(patch.path), path_width).rpartition("/")
    path = add_style([(directory + separator, ""), (name, "bold")], "strike" * is_dropped)
    left = [("▸ " if file.is_collapsed else "▾ ", "muted"), *format_status_marker(patch), *path, (remarks, "info")]
    return justify_line(left, right, width)


def _render_gap(file: FileView, row: DiffRow, width: int, is_selected: bool) -> Line:
    hunks = file.patch.hunks
    heading = hunks[row.hunk_index].heading.rstrip() if row.hunk_index < len(hunks) else ""
    line = [(f"{'⋯':>{file.number_width}} {row.text}", "info"), (f"  {escape_control_chars(heading)}", "muted")]
    if not is_selected:
        return fit(line, width)
    hint = [("enter", "bold accent"), (" expand ", "")] if file.can_expand else []
    return add_style(pad_line(justify_line(line, hint, width), width), "selected")


def _render_line(file: FileView, row: DiffRow, context: RenderContext, is_selected: bool) -> list[Line]:
    hunk = row.hunk
    assert hunk is not None
    code_width, number_width = file.get_code_width(context.geometry), file.number_width
    is_dropped = _is_dropped(file, row, context)

    def format_number(numbers: list[int], index: int) -> str:
        has_number = index >= 0 and not row.start and hunk.signs[index] != "\\"
        return f"{numbers[index] if has_number else '':>{number_width}} "

    def wrap_side(index: int) -> list[Line]:
        if index < 0:
            return []
        code = hunk.render_text(index, row.start, row.end, context.search_pattern)
        if row.end is None:
            return wrap_code(code, code_width, SIGN_STYLES[hunk.signs[index]][1])
        return wrap_line_at_width(code, code_width)

    def render_column(index: int, code_rows: list[Line], numbers: str) -> list[Line]:
        sign = hunk.signs[index] if index >= 0 else " "
        return _add_gutter(sign, code_rows, numbers, code_width, is_selected, is_dropped)

    old_number = format_number(hunk.old_numbers, row.old_index)
    new_number = format_number(hunk.new_numbers, row.new_index)
    if not file.is_split(context.geometry):
        index = max(row.old_index, row.new_index)
        return render_column(index, wrap_side(index), old_number + new_number)
    old_rows, new_rows = wrap_side(row.old_index), wrap_side(row.new_index)
    old_column = render_column(row.old_index, old_rows + [[]] * (len(new_rows) - len(old_rows)), old_number)
    new_column = render_column(row.new_index, new_rows + [[]] * (len(old_rows) - len(new_rows)), new_number)
    return [[*old, ("│", "faint"), *new] for old, new in zip(old_column, new_column, strict=True)]


def _add_gutter(
    sign: str,
    code_rows: list[Line],
    numbers: str,
    code_width: int,
    is_selected: bool,
    is_dropped: bool,
) -> list[Line]:
    """Prefix `code_rows` with the line `numbers` and the sign, and pad them to `code_width`."""
    foreground, background = SIGN_STYLES[sign]
    marker = sign if foreground and numbers.strip() else " "
    if is_dropped:
        # What remains after a drop is the old text, so only the added lines are struck through.
        style = "faint strike" if sign == "+" else "muted"
        code_rows = [[(text, style) for text, _ in code] for code in code_rows]
        foreground, background = "faint", ""
    number_style = "bold selected" if is_selected else f"{'muted' if background else 'faint'} {background}"
    return [
        [
            (" " * len(numbers) if row_index else numbers, number_style),
            ("  " if row_index else f"{marker} ", f"{foreground} {background}"),
            *pad_line([*code, ("", f"fill {background}")], code_width),
        ]
        for row_index, code in enumerate(code_rows)
    ]
