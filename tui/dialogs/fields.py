"""A dialog with a column of labelled text fields."""

from collections.abc import Mapping
from typing import TypeVar

from textual.events import Key

from harness_tui.tui.dialogs.base import NARROW_WIDTH, Dialog, KeyHints
from harness_tui.tui.rendering.text import Line, fit
from harness_tui.tui.widgets.field import TextField

T = TypeVar("T")
_FOCUS_STEPS = {"tab": 1, "down": 1, "shift+tab": -1, "up": -1}
_MAX_FIELD_ROWS = 8


class FieldsDialog(Dialog[T]):
    preferred_width = NARROW_WIDTH

    def __init__(self, title: str, fields: Mapping[str, TextField]) -> None:
        super().__init__(title)
        self._labels = list(fields)
        self.fields = list(fields.values())
        self.focused_index = 0

    def render_body(self, width: int, height: int) -> list[Line]:
        extra_rows = height - (3 * len(self.fields) - 1)
        multiline_rows = min(
            1 + max(extra_rows, 0) // max(sum(field.multiline for field in self.fields), 1), _MAX_FIELD_ROWS
        )
        rows: list[Line] = []
        for index, (label, field) in enumerate(zip(self._labels, self.fields, strict=True)):
            field_height, gap = multiline_rows if field.multiline else 1, 1 if index and extra_rows >= 0 else 0
            rows += [*[[]] * gap, fit([(label, "bold accent" if index == self.focused_index else "bold")], width)]
            if index == self.focused_index:
                rows += self.render_field(field, len(rows), width, field_height)
            else:
                rows += [[("  ", ""), *row] for row in field.render_unfocused(width - 2, field_height)]
        return rows

    def get_hints(self) -> KeyHints:
        tab_hint = [("tab", "next field")] if len(self.fields) > 1 else []
        return [
            *tab_hint,
            *([("ctrl+j", "new line")] if self.fields and self.fields[self.focused_index].multiline else []),
        ]

    def process_key(self, key: Key) -> bool:
        if self.fields and not self.fields[self.focused_index].process_key(key):
            self.focused_index = (self.focused_index + _FOCUS_STEPS.get(key.key, 0)) % len(self.fields)
        return False

    def paste_text(self, text: str) -> None:
        if self.fields:
            self.fields[self.focused_index].paste_text(text)
