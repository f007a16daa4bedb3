"""A dialog with a filterable list of any length."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, TypeVar

from textual.events import Key

from harness_tui.tui.dialogs.base import Dialog, KeyHints
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import (
    Line,
    get_plain_text,
    justify_line,
    measure_line,
    pad_line,
    to_line,
    wrap_line,
)
from harness_tui.tui.widgets.cursor import ListCursor
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import highlight_selected_row

T = TypeVar("T")
PickerActions = Mapping[str, tuple[str, Callable[[T], Awaitable[object]]]]
"""Maps a key to the label and the handler of its action."""
_MAX_NAME_WIDTH = 24


@dataclass(frozen=True)
class PickerItem(Generic[T]):
    value: T
    label: str | Line
    right_label: str | Line = ""
    description: str = ""  # a second column

    @cached_property
    def name(self) -> str:
        return get_plain_text(to_line(self.label)).casefold().removeprefix("/")

    @cached_property
    def search_text(self) -> str:
        label = get_plain_text(to_line(self.label))
        return f"{label} {self.description} {get_plain_text(to_line(self.right_label))}".casefold()


class Picker(Dialog[T]):
    def __init__(
        self,
        title: str,
        items: Sequence[PickerItem[T]] | Callable[[], Awaitable[Sequence[PickerItem[T]]]],
        *,
        detail: Callable[[T], DocumentParts | Awaitable[DocumentParts]] | None = None,
        actions: PickerActions[T] | None = None,
        empty_message: str = "",
        accept_label: str = "open",
        custom_value_factory: Callable[[str], T] | None = None,
        source_filters: bool = False,
    ) -> None:
        """`custom_value_factory` converts unlisted filter text to a value.

        With `source_filters`, the `items` callable applies `filter_text` itself.
        """
        super().__init__(title)
        self._item_source = items
        self._detail_provider = detail
        self._actions = actions or {}
        self._custom_value_factory = custom_value_factory
        self._empty_message = empty_message or "Nothing here."
        self._accept_label = accept_label
        self._source_filters = source_filters
        self._all_items: Sequence[PickerItem[T]] = () if callable(items) else items
        self._matches: Sequence[PickerItem[T]] = ()
        self._field = TextField(placeholder="type to filter")
        self._cursor = ListCursor()
        self._pager = Pager()
        self._detail_item: PickerItem[T] | None = None
        self._loading = self._is_stale = self._accept_pending = False
        self._list_height, self._detail_height = 1, 4  # in rows; they only grow, so that the layout stays stable
        self._name_width = 0

    @property
    def filter_text(self) -> str:
        return self._field.text

    @property
    def selected_item(self) -> PickerItem[T] | None:
        return self._matches[self._cursor.index] if self._matches else None

    def on_mount(self) -> None:
        self._set_items(self._all_items)
        self.reload()

    def reload(self) -> None:
        if callable(self._item_source):
            self._is_stale = True
            if not self._loading:
                self._loading = True
                self.load_content("Loading", self._fetch_items(self._item_source))

    def render_body(self, width: int, height: int) -> list[Line]:
        if not (self._all_items or self.filter_text or self._loading or self._custom_value_factory):
            return [] if self.error_message else wrap_line([(self._empty_message, "")], width)
        max_rows = max(height - 2, 1)
        self._list_height = max(self._list_height, len(self._matches))
        list_height = min(self._list_height, max(max_rows * 2 // 5, 1) if self._detail_provider else min(max_rows, 24))
        rows = [self._render_row(index, width) for index in self._cursor.get_visible_range(list_height)]
        self.scroll_fraction = self._cursor.scroll_fraction
        placeholder = (
            "" if self._loading or self.error_message else "No match." if self.filter_text else self._empty_message
        )
        rows = rows or wrap_line([(placeholder, "muted")], width)
        rows += [[]] * (list_height - len(rows))
        rule = [("─" * width, "faint")]
        if self._detail_provider and (self._all_items or self.filter_text):
            remaining_rows = min(max(max_rows - len(rows) - 1, 1), 30)
            detail = self._pager.render_viewport(width, remaining_rows)
            self._detail_height = min(max(self._detail_height, len(detail)), remaining_rows)
            rows += [rule, *detail, *[[]] * (self._detail_height - len(detail))]
        count = [(f"{self._cursor.index + 1}/{len(self._matches)}", "muted")] if self._matches else []
        return [justify_line(self.render_field(self._field, 0, width - 12)[0], count, width), rule, *rows]

    def get_hints(self) -> KeyHints:
        actions = [(key, label) for key, (label, _) in self._actions.items()]
        return (
            [*([("enter", self._accept_label)] if self._accept_label else []), *actions]
            if self._all_items or self.filter_text
            else []
        )

    def get_frame_hints(self) -> KeyHints:
        return [] if self._pager.scroll_fraction is None else [("shift+↑↓", "scroll")]

    def process_key(self, key: Key) -> bool:
        before = self.filter_text
        if key.key == "enter":
            self._accept_selection()
        elif key.key in self._actions:
            if self.selected_item:
                self.run_operation(
                    "Working", self._run_item_action(self._actions[key.key][1], self.selected_item.value)
                )
        elif key.key in ("shift+up", "shift+down"):
            self._pager.process_key(key.key.replace("shift+", "page"))
        elif not (self._cursor.process_key(key.key) or self._field.process_key(key)):
            return False
        self._handle_input_changed(before)
        return True

    def paste_text(self, text: str) -> None:
        before = self.filter_text
        self._field.paste_text(text)
        self._handle_input_changed(before)

    def handle_click(self, y: int) -> None:
        before = self._cursor.index
        if self._cursor.select_at_row(y - 2) and (self._cursor.index == before or not self._detail_provider):
            self._accept_selection()
        self._update_detail()

    def _accept_selection(self) -> None:
        if self._loading:
            self._accept_pending = True  # accept once the list has loaded
        elif self.selected_item:
            self.close(self.selected_item.value)

    def _render_row(self, index: int, width: int) -> Line:
        item, is_selected = self._matches[index], index == self._cursor.index
        label = to_line(item.label)
        if item.description:
            label = [
                *pad_line(label, max(self._name_width, measure_line(label))),
                (f"  {item.description}", "muted"),
            ]
        right = to_line(item.right_label, "muted")
        line = justify_line(
            [("▸ " if is_selected else "  ", "accent"), *label], [(" ", ""), *right] if item.right_label else [], width
        )
        return highlight_selected_row(line, width) if is_selected else line

    def _handle_input_changed(self, previous_filter: str) -> None:
        if self.filter_text != previous_filter:
            self._cursor.index = 0
            if self._source_filters:
                self.reload()
            self._filter_items()
        self._update_detail()

    def _set_items(self, items: Sequence[PickerItem[T]]) -> None:
        """Replace the items and keep the cursor on the same value, since the next key may act on it."""
        widths = (measure_line(to_line(item.label)) for item in items if item.description)
        self._all_items = items
        self._name_width = max((each for each in widths if each <= _MAX_NAME_WIDTH), default=0)
        self._filter_items(None if self._source_filters else self.selected_item)

    def _filter_items(self, preserved_item: PickerItem[T] | None = None) -> None:
        self._matches = self._all_items
        for word in () if self._source_filters else self.filter_text.casefold().split():
            self._matches = [item for item in self._matches if word in item.search_text]
        if not self._source_filters and (name := self.filter_text.strip().casefold().removeprefix("/")):
            self._matches = sorted(self._matches, key=lambda item: (item.name != name, name not in item.name))
        if self._custom_value_factory and (text := self.filter_text.strip()):
            self._matches = [
                *self._matches,
                PickerItem(self._custom_value_factory(text), [("use ", "muted"), (text, "")]),
            ]
        if preserved_item:
            matching_indexes = (index for index, item in enumerate(self._matches) if item.value == preserved_item.value)
            self._cursor.index = next(matching_indexes, self._cursor.index)
        self._cursor.set_count(len(self._matches))
        self._update_detail()
        self.repaint()

    def _update_detail(self) -> None:
        if self._detail_provider and self.selected_item is not self._detail_item:
            item, before = self.selected_item, self._detail_item
            self._detail_item = item
            is_same_value = item and before and item.value == before.value
            parts = self._detail_provider(item.value) if item else ()
            if inspect.isawaitable(parts):
                self._pager = self._pager if is_same_value else Pager()
                self.load_content("Reading", parts, partial(self._show_detail, item))
            else:
                self._show_detail(item, parts)

    def _show_detail(self, item: PickerItem[T] | None, parts: DocumentParts) -> None:
        if item is self._detail_item:
            self._pager = Pager(parts)

    async def _fetch_items(self, source: Callable[[], Awaitable[Sequence[PickerItem[T]]]]) -> None:
        try:
            while self._is_stale:
                self._is_stale = False
                self._set_items(await source())
        finally:
            accept_pending = self._accept_pending
            self._loading = False
            self._accept_pending = False
        if accept_pending:
            self._accept_selection()

    async def _run_item_action(self, action: Callable[[T], Awaitable[object]], value: T) -> None:
        await action(value)
        if not self.result_future.done():
            self.reload()
