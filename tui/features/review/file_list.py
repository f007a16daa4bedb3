"""The sidebar of the review screen: the changed files, grouped by directory."""

from collections.abc import Sequence

from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.tui.features.review.file_view import FileView
from harness_tui.tui.features.review.header import format_line_counts
from harness_tui.tui.features.review.row_renderer import RenderContext, format_status_marker
from harness_tui.tui.rendering.text import Line, justify_line, measure_line, truncate_start
from harness_tui.tui.widgets.cursor import ListCursor
from harness_tui.tui.widgets.layout import highlight_selected_row


class FileList:
    def __init__(self, files: Sequence[FileView]) -> None:
        self._files = files
        self._entries: list[int | str] = []  # a file's index, or a directory heading
        self._entry_indexes: list[int] = []  # of each file
        previous_directory = ""
        for file_index, file in enumerate(files):
            if (directory := file.patch.path.rpartition("/")[0]) != previous_directory:
                self._entries.append(f"{directory or '.'}/")
                previous_directory = directory
            self._entry_indexes.append(len(self._entries))
            self._entries.append(file_index)
        self._cursor = ListCursor()
        self._cursor.set_count(len(self._entries))
        self._visible_range = range(0)

    def render(self, current_index: int, context: RenderContext, width: int, height: int) -> list[Line]:
        # Reveal the entries on both sides first, so that the current file is not at the edge of the list.
        for offset in (-2, 2, 0):
            self._cursor.index = self._entry_indexes[current_index]
            self._cursor.move(offset)
            self._visible_range = self._cursor.get_visible_range(height)
        return [
            [(truncate_start(format_patch_path(entry), width), "muted")]
            if isinstance(entry, str)
            else _render_file(self._files[entry], context, width, entry == current_index)
            for entry in self._entries[self._visible_range.start : self._visible_range.stop]
        ]

    def find_file_index(self, y: int) -> int | None:
        """Return the index of the file drawn at row `y`, if there is one."""
        entry = self._entries[self._visible_range[y]] if 0 <= y < len(self._visible_range) else None
        return entry if isinstance(entry, int) else None


def _render_file(file: FileView, context: RenderContext, width: int, is_current: bool) -> Line:
    patch = file.patch
    marker, style = format_status_marker(patch), "bold" * is_current
    if file.make_drop() in context.dropped:
        marker, style = [("✗ ", "error")], "muted strike"
    elif patch.fingerprint in context.viewed_fingerprints:
        marker, style = [("✓ ", "success")], "muted"
    right = [(f"●{len(file.comments)} ", "warning")] if file.comments else []
    right += format_line_counts(patch.added_count, patch.removed_count)
    name = truncate_start(format_patch_path(patch.path.rpartition("/")[2]), max(width - measure_line(right) - 4, 4))
    line = justify_line([(" ", ""), *marker, (name, style)], right, width)
    return highlight_selected_row(line, width) if is_current else line
