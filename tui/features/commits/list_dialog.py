"""A dialog with a short list above the details of its selected row, operated by single keys."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from textual.events import Key

from harness_tui.tui.dialogs.base import WIDE_WIDTH, KeyHints
from harness_tui.tui.dialogs.debounced import Choice, DebouncedDialog
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import Line, justify_line, wrap_line
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.widgets.cursor import ListCursor
from harness_tui.tui.widgets.layout import highlight_selected_row, wrap_and_truncate

T = TypeVar("T")
V = TypeVar("V")
_MAX_DETAIL_ROWS = 36
_SCROLL_KEYS = {"pageup": "pageup", "pagedown": "pagedown", "shift+up": "pageup", "shift+down": "pagedown"}


class ListRow(NamedTuple, Generic[V]):
    value: V
    label: Line
    right_label: Line


class ListDialog(DebouncedDialog[T], Generic[T, V]):
    """Its actions are debounced, so that text which was meant for the prompt neither commits nor pushes."""

    preferred_width = WIDE_WIDTH - 30
    empty_message = ""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.is_busy = False  # no action is accepted meanwhile
        self._rows: Sequence[ListRow[V]] = ()
        self._cursor = ListCursor()
        self._pager = Pager()
        self._detail_height = 4  # it only grows, so that the layout stays stable

    @abstractmethod
    def render_summary(self) -> Line: ...

    @abstractmethod
    def build_detail(self, value: V) -> DocumentParts: ...

    @abstractmethod
    def get_choices(self) -> Sequence[Choice]: ...

    @property
    def selected_value(self) -> V | None:
        return self._rows[self._cursor.index].value if self._rows else None

    def set_rows(self, rows: Sequence[ListRow[V]]) -> None:
        self._rows = rows
        self._cursor.set_count(len(rows))
        self._update_detail()
        self.repaint()

    def render_body(self, width: int, height: int) -> list[Line]:
        self.mark_displayed()
        summary = wrap_and_truncate(self.render_summary(), width, 2)
        if not self._rows:
            return [*summary, [], *wrap_line([(self.empty_message, "muted")], width)]
        rule = [("─" * width, "faint")]
        available_rows = max(height - len(summary) - 2, 2)
        indexes = self._cursor.get_visible_range(max(available_rows * 2 // 5, 1))
        self.scroll_fraction = self._cursor.scroll_fraction
        max_detail_rows = min(available_rows - len(indexes), _MAX_DETAIL_ROWS)
        detail = self._pager.render_viewport(width, max_detail_rows)
        self._detail_height = min(max(self._detail_height, len(detail)), max_detail_rows)
        padding: list[Line] = [[]] * (self._detail_height - len(detail))
        return [*summary, rule, *(self._render_row(index, width) for index in indexes), rule, *detail, *padding]

    def get_hints(self) -> KeyHints:
        choices = () if self.is_busy else self.get_choices()
        return self.get_pending_choice_hints() or [(choice.key, choice.label) for choice in choices]

    def get_frame_hints(self) -> KeyHints:
        return [("↑↓", "select"), *([] if self._pager.scroll_fraction is None else [("pgup pgdn", "scroll")])]

    def process_key(self, key: Key) -> bool:
        choice = None if self.is_busy else next((each for each in self.get_choices() if each.key == key.key), None)
        if self._pending_choice and key.key != "escape":
            self.cancel_pending_choice()
        elif choice:
            self.debounce_choice("", choice)
        elif key.key in _SCROLL_KEYS:
            self._pager.process_key(_SCROLL_KEYS[key.key])
        elif self._cursor.process_key(key.key):
            self._update_detail()
        else:
            if get_typed_text(key):
                self.cancel_pending_choice()
            return False
        return True

    def handle_wheel(self, rows: int) -> None:
        self._pager.scroll(rows)

    def _update_detail(self) -> None:
        self._pager = Pager(self.build_detail(self._rows[self._cursor.index].value) if self._rows else ())

    def _render_row(self, index: int, width: int) -> Line:
        row, is_selected = self._rows[index], index == self._cursor.index
        line = justify_line(
            [("▸ " if is_selected else "  ", "accent"), *row.label], [(" ", ""), *row.right_label], width
        )
        return highlight_selected_row(line, width) if is_selected else line
