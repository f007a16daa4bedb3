"""A side panel: a titled list of rows that can be picked by keyboard or mouse."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from textual import events

from harness_tui.tui.rendering.text import Line, Span, format_hints, justify_line, measure_line, wrap_line
from harness_tui.tui.widgets.canvas import Canvas, Frame
from harness_tui.tui.widgets.cursor import ListCursor
from harness_tui.tui.widgets.layout import highlight_selected_row


class PanelRow(NamedTuple):
    left: Sequence[Span]
    right: Sequence[Span] = ()
    value: Any = None  # passed to `open_row` and `run_row_action`


class Panel(Canvas):
    DEFAULT_CSS = "Panel { height: 3fr; min-height: 5; }"

    heading = ""
    order = 9
    empty_message = ""  # shown while there are no rows
    shortcut_labels: ClassVar[Mapping[str, str]] = {}  # the keys of `run_row_action`, with their labels

    def __init__(self) -> None:
        super().__init__()
        self._rows: Sequence[PanelRow] = ()
        self._are_rows_stale = True
        self._cursor = ListCursor()

    @abstractmethod
    def build_rows(self) -> Sequence[PanelRow]: ...

    def get_caption(self) -> str:
        return ""

    def get_summary(self) -> Line:
        """Return this panel's part of the collapsed sidebar line."""
        return []

    def has_running_timer(self) -> bool:
        """Return whether a row shows elapsed time, and so needs a repaint every second."""
        return False

    async def open_row(self, value: Any) -> None:
        """Handle Enter or a click on the row with `value`."""

    async def run_row_action(self, key: str, value: Any) -> None:
        """Handle `key`, one of `shortcut_labels`, on the row with `value`."""

    def get_shortcut_labels(self, value: Any) -> Mapping[str, str]:
        """Return the keys that apply to the row with `value`."""
        return self.shortcut_labels

    def find_row_index(self, rows: Sequence[PanelRow], value: Any) -> int | None:
        return next((index for index, row in enumerate(rows) if row.value == value), None)

    def notify_changed(self) -> None:
        self.harness_app.ticker.set_subscribed(self, self.has_running_timer())
        self.repaint()

    def repaint(self) -> None:
        self._are_rows_stale = True
        self.harness_app.main_screen.collapsed_panels.repaint()
        super().repaint()

    def process_key(self, key: events.Key) -> bool:
        value = self._get_selected_value()
        name = key.character if key.is_printable and key.character else key.key
        if self._cursor.process_key(key.key):
            super().repaint()
        elif name == "enter" or name in self.get_shortcut_labels(value):
            if value is not None:
                self.harness_app.spawn_task(self._dispatch_row_key(name, value))
        else:
            return False
        return True

    def on_resize(self) -> None:
        self.repaint()  # the rows depend on the panel's size

    def handle_wheel(self, rows: int) -> None:
        self._cursor.scroll(rows)
        super().repaint()

    def on_click(self, event: events.Click) -> None:
        if self._cursor.select_at_row(event.y - 1):
            self.process_key(events.Key("enter", None))

    def draw_rows(self, width: int, height: int) -> list[Line]:
        rows = self._get_cached_rows()
        lines = []
        for index in self._cursor.get_visible_range(height):
            line = justify_line(list(rows[index].left), list(rows[index].right), width)
            lines.append(
                highlight_selected_row(line, width) if self._is_active and index == self._cursor.index else line
            )
        return lines or wrap_line([(self.empty_message, "muted")], width)

    def get_frame(self) -> Frame:
        title = [(self.heading, "bold accent" if self._is_active else "bold")]
        title += [(f" {caption}", "muted")] if (caption := self.get_caption()) else []
        labels = self.get_shortcut_labels(self._get_selected_value()) if self._is_active else {}
        hints = format_hints([("enter", "open"), *labels.items()]) if self._is_active and self._cursor.count else []
        if measure_line(hints) > self.outer_size.width - 5:
            hints = format_hints(labels.items())
        return Frame(
            title, "accent" if self._is_active else "faint", hints, scroll_fraction=self._cursor.scroll_fraction
        )

    @property
    def _is_active(self) -> bool:
        return self.harness_app.main_screen.active_panel is self

    async def _dispatch_row_key(self, key: str, value: Any) -> None:
        with self.harness_app.main_screen.progress_indicators.track_operation("Working"):
            await (self.open_row(value) if key == "enter" else self.run_row_action(key, value))

    def _get_selected_value(self) -> Any:
        rows = self._get_cached_rows()
        return rows[self._cursor.index].value if rows else None

    def _get_cached_rows(self) -> Sequence[PanelRow]:
        """The cursor follows its row when rows are reordered, since the next key acts on it."""
        if self._are_rows_stale:
            self._are_rows_stale = False
            value = self._rows[self._cursor.index].value if self._rows and self._is_active else None
            self._rows = self.build_rows()
            if value is not None and (index := self.find_row_index(self._rows, value)) is not None:
                self._cursor.index = index
            previous_weight = _get_height_weight(self._cursor.count)
            self._cursor.set_count(len(self._rows))
            if (height_weight := _get_height_weight(self._cursor.count)) != previous_weight:
                self.call_later(self.set_styles, height=f"{height_weight}fr")
        return self._rows


def _get_height_weight(row_count: int) -> int:
    """Return a panel's `fr` share of the sidebar's height, which grows with `row_count`."""
    return min(max(row_count, 8), 24) if row_count else 3
