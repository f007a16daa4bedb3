"""The best-of-N screen: the attempts at one task side by side."""

import asyncio
from functools import partial
from typing import NamedTuple

from textual.events import Click, Key

from harness_tui.core.api.review import AttemptChoiceRequest, AttemptSummary, ReviewRequest
from harness_tui.core.merge.patches import FilePatch, parse_patch
from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.core.text import format_cost, one_line
from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.full_screen import FullScreenDialog
from harness_tui.tui.features.review.browser import KeyActions, PatchBrowser
from harness_tui.tui.features.review.header import format_check_status, format_line_counts, format_patch_size
from harness_tui.tui.features.review.row_renderer import format_status_marker
from harness_tui.tui.rendering.blocks import Block
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import (
    Line,
    add_style,
    fit,
    format_duration,
    join_lines,
    justify_line,
    measure_line,
    pad_line,
    truncate_start,
)
from harness_tui.tui.widgets.cursor import ListCursor
from harness_tui.tui.widgets.layout import wrap_and_truncate

_MIN_COLUMN_WIDTH = 23
_MIN_DIFF_WIDTH = 45  # a narrower column lists the files instead
_SEPARATOR = (" │ ", "faint")
_COLUMN_STEPS = {"left": -1, "h": -1, "shift+tab": -1, "right": 1, "l": 1, "tab": 1}


class _Column(NamedTuple):
    attempt: AttemptSummary
    size_line: Line
    changed_line_count: int
    diff_pager: Pager
    file_pager: Pager


class ComparisonScreen(FullScreenDialog[str]):
    """The result is the id of the chosen attempt, or None if the screen was closed."""

    def __init__(self, request: AttemptChoiceRequest) -> None:
        super().__init__(f"Compare attempts at {request.task_id} · {one_line(request.subject, 200)}")
        self._request = request
        self._columns: list[_Column] = []
        self._cursor = ListCursor()
        self._column_width = 1

    def on_mount(self) -> None:
        columns = asyncio.to_thread(lambda: list(map(_build_column, self._request.attempts)))
        self.load_content("Reading", columns, self._set_columns)

    def render_body(self, width: int, height: int) -> list[Line]:
        if not self._columns:
            return []
        self.mark_displayed()
        gap_width = len(_SEPARATOR[0])
        count = max(min(len(self._columns), (width + gap_width) // (_MIN_COLUMN_WIDTH + gap_width)), 1)
        self._column_width = (width + gap_width) // count - gap_width
        columns = [self._render_column(index, height) for index in self._cursor.get_visible_range(count)]
        return [
            join_lines((pad_line(rows[y] if y < len(rows) else [], self._column_width) for rows in columns), _SEPARATOR)
            for y in range(height)
        ]

    def get_hints(self) -> KeyHints:
        position = f"attempt {self._cursor.index + 1} of {len(self._request.attempts)}"
        hints = [("y", "choose"), ("enter", "open the diff"), ("← →", position), ("↑ ↓", "scroll")]
        return self.get_pending_choice_hints() or hints

    def process_key(self, key: Key) -> bool:
        if not self._columns:
            return False
        if self.cancel_choice_if_pending():
            return True
        attempt = self._columns[self._cursor.index].attempt
        if key.key in _COLUMN_STEPS:
            self._cursor.move(_COLUMN_STEPS[key.key])
        elif key.key in tuple("123456789"[: len(self._columns)]):
            self._cursor.index = int(key.key) - 1
        elif key.key == "enter":
            self.run_operation("Working", self._open_attempt(attempt))
        elif key.key == "y" and attempt.check_status == "failed":
            self.error_message = f"The check of {attempt.model} failed, so its attempt cannot land."
        elif key.key == "y":
            self.debounce_key(Choice("y", f"choose {attempt.model}", partial(self.close, attempt.id)))
        elif key.key == "q":
            self.close()
        else:
            results = [
                self._get_pager(column).process_key({"j": "down", "k": "up"}.get(key.key, key.key))
                for column in self._columns
            ]
            return any(results)
        return True

    def handle_wheel(self, rows: int) -> None:
        for column in self._columns:
            self._get_pager(column).scroll(rows)

    def on_click(self, event: Click) -> None:
        self._cursor.select_at_row(self.to_body_cell(event)[0] // (self._column_width + len(_SEPARATOR[0])))
        self.repaint()

    def _set_columns(self, columns: list[_Column]) -> None:
        self._columns = columns
        self._cursor.set_count(len(columns))

    def _render_column(self, index: int, height: int) -> list[Line]:
        column, width = self._columns[index], self._column_width
        attempt, is_selected = column.attempt, index == self._cursor.index
        title = [("▸" if is_selected else " ", "accent"), (f"{index + 1} ", ""), (attempt.model, "bold")]
        attempts = self._request.attempts
        facts = [
            (format_check_status(attempt.check_status), []),
            (
                column.size_line,
                self._mark_lowest(index, "smallest", [each.changed_line_count for each in self._columns]),
            ),
            (
                [(format_duration(attempt.duration_seconds), ""), (" elapsed", "muted")],
                self._mark_lowest(index, "fastest", [each.duration_seconds for each in attempts]),
            ),
            (
                [(format_cost(attempt.cost), ""), (" cost" if attempt.cost is None else " spent", "muted")],
                self._mark_lowest(index, "cheapest", [each.cost for each in attempts]),
            ),
        ]
        rows = [add_style(pad_line(fit(title, width), width), "selected" if is_selected else "surface")]
        rows += [justify_line(fact, mark if measure_line(fact + mark) < width else [], width) for fact, mark in facts]
        summaries = [
            wrap_and_truncate([(one_line(each.summary, 1000), "muted italic")], width, min(height // 6, 4))
            if each.summary
            else []
            for each in attempts
        ]
        rows += [*summaries[index], *[[]] * (max(map(len, summaries)) - len(summaries[index]))]
        rows.append([("─" * width, "faint")])
        return rows + self._get_pager(column).render_viewport(width, max(height - len(rows), 1))

    def _get_pager(self, column: _Column) -> Pager:
        return column.diff_pager if self._column_width >= _MIN_DIFF_WIDTH else column.file_pager

    def _mark_lowest(self, index: int, label: str, values: list[float | None]) -> Line:
        """Return `label` if `values[index]` is below that of every other attempt that can land."""
        eligible = {n: values[n] for n, each in enumerate(self._request.attempts) if each.check_status != "failed"}
        own_value = eligible.pop(index, None)
        is_lowest = own_value is not None and all(
            other is not None and own_value < other for other in eligible.values()
        )
        return [(label, "info")] if eligible and is_lowest else []

    async def _open_attempt(self, attempt: AttemptSummary) -> None:
        request = self._request
        source = ReviewRequest(
            request.task_id, request.subject, attempt.patch, attempt.model, attempt.check_status, cost=attempt.cost
        )
        if await self.harness_app.show_dialog(_AttemptBrowser(f"Attempt at {request.task_id}", source)):
            self.close(attempt.id)


class _AttemptBrowser(PatchBrowser[bool]):
    """The result is true if the user chose this attempt."""

    escape_label = "back"
    can_edit = False  # the task's worktree is not this attempt's

    def get_action_hints(self) -> KeyHints:
        return [] if self.request.check_status == "failed" else [("y", "choose this attempt")]

    def get_screen_actions(self) -> KeyActions:
        choose = partial(self.debounce_key, Choice("y", "choose this attempt", partial(self.close, True)))
        return super().get_screen_actions() | ({} if self.request.check_status == "failed" else {"y": choose})


def _build_column(attempt: AttemptSummary) -> _Column:
    files = parse_patch(attempt.patch)
    changed_line_count = sum(file.added_count + file.removed_count for file in files)
    pager = Pager([render_diff(attempt.patch) or [("No changes.", "muted")]])
    return _Column(
        attempt,
        format_patch_size(files),
        changed_line_count,
        pager,
        Pager([Block(partial(_layout_file, file)) for file in files]),
    )


def _layout_file(file: FilePatch, width: int) -> list[Line]:
    counts = format_line_counts(file.added_count, file.removed_count)
    path = truncate_start(format_patch_path(file.path), max(width - measure_line(counts) - 3, 4))
    return [justify_line([*format_status_marker(file), (path, "")], counts, width)]
