"""The inputs of a form, each on one row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from textual.events import Key

from harness_tui.core.api.mcp import FormField, FormValue
from harness_tui.tui.rendering.text import Line, fit, measure_line
from harness_tui.tui.widgets.field import TextField


class FormInput(ABC):
    hints: Sequence[tuple[str, str]] = ()

    def __init__(self, form_field: FormField) -> None:
        self.form_field = form_field

    @property
    @abstractmethod
    def value(self) -> FormValue | None:
        """The entered value. Raises `ValueError` if the input cannot be parsed."""

    @property
    def validation_error(self) -> str:
        try:
            return self.form_field.get_validation_error(self.value)
        except ValueError as error:
            return str(error)

    @property
    def cursor_x(self) -> int:
        return 0

    @abstractmethod
    def draw(self, width: int, focused: bool) -> Line: ...

    @abstractmethod
    def process_key(self, key: Key) -> None: ...

    @abstractmethod
    def paste_text(self, text: str) -> None: ...


class _TextInput(FormInput):
    def __init__(self, form_field: FormField) -> None:
        super().__init__(form_field)
        self._field = TextField(
            "" if form_field.default is None else str(form_field.default), form_field.format or form_field.kind
        )

    @property
    def value(self) -> FormValue | None:
        """A cleared text field gives an empty string, since None would restore its default."""
        value = self.form_field.parse(self._field.text)
        return "" if value is None and self.form_field.kind == "text" and self.form_field.default else value

    def draw(self, width: int, focused: bool) -> Line:
        return (self._field.draw(width) if focused else self._field.render_unfocused(width))[0]

    @property
    def cursor_x(self) -> int:
        return self._field.cursor_cell[0]

    def process_key(self, key: Key) -> None:
        self._field.process_key(key)

    def paste_text(self, text: str) -> None:
        self._field.paste_text(text)


class _ChoiceInput(FormInput):
    def __init__(self, form_field: FormField) -> None:
        super().__init__(form_field)
        self._is_multi_select = form_field.kind == "many"
        default = form_field.default
        self._options: Sequence[tuple[str | bool, str]] = (
            ((True, "yes"), (False, "no")) if form_field.kind == "boolean" else form_field.options
        )
        defaults = default if isinstance(default, list) else [default]
        self._selected_indexes = {index for index, (value, _) in enumerate(self._options) if value in defaults}
        self._cursor_index = min(self._selected_indexes, default=0)
        self.hints = [("←→", "point"), ("space", "tick")] if self._is_multi_select else [("←→ space", "choose")]

    @property
    def value(self) -> FormValue | None:
        values = [self._options[index][0] for index in sorted(self._selected_indexes)]
        if self._is_multi_select:
            return [str(value) for value in values] if values or self.form_field.default else None
        return values[0] if values else None

    def draw(self, width: int, focused: bool) -> Line:
        spans: Line = []
        for index, (_, label) in enumerate(self._options):
            selected = index in self._selected_indexes
            marker = ("□■" if self._is_multi_select else "○●")[selected]
            style = "selected" if focused and index == self._cursor_index else "" if selected else "muted"
            spans += [(f"{marker} {' '.join(label.split())}", style), ("  ", "")]
        first = next(
            (
                n
                for n in range(self._cursor_index)
                if measure_line(spans[2 * n : 2 * self._cursor_index + 2]) <= width - 2
            ),
            self._cursor_index,
        )
        return fit([("… " if first else "", "muted"), *spans[2 * first : -1]], width)

    def process_key(self, key: Key) -> None:
        if not self._options or key.key not in ("left", "right", "space"):
            return
        if key.key != "space" and (self._is_multi_select or self._selected_indexes):
            self._cursor_index = (self._cursor_index + (1 if key.key == "right" else -1)) % len(self._options)
        if not self._is_multi_select:
            self._selected_indexes = {self._cursor_index}
        elif key.key == "space":
            self._selected_indexes ^= {self._cursor_index}

    def paste_text(self, text: str) -> None:
        """An option cannot be pasted."""


def create_input(form_field: FormField) -> FormInput:
    return _ChoiceInput(form_field) if form_field.kind in ("boolean", "one", "many") else _TextInput(form_field)
