"""Dialogs that may open while the user is typing, and so never treat type-ahead as an answer."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from textual.events import Key

from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice, DebouncedDialog
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import wrap_and_truncate

T = TypeVar("T")

_BACKGROUND_PARSE_CHARS = 50_000  # parsing more on the event loop would delay input


class ChoiceDialog(DebouncedDialog[T]):
    frame_style = "warning"
    escape_label = ""

    def __init__(self, title: str = "") -> None:
        super().__init__(title)
        self.user_initiated = False  # if set, an early choice key is not forwarded to the prompt
        self._pager: Pager | None = None
        self._is_parsing = False
        self._text_input: tuple[str, TextField, Callable[[str], object]] | None = None

    @abstractmethod
    def build_content(self) -> DocumentParts: ...

    def get_content_length(self) -> int:
        """Return the number of characters that `build_content` parses."""
        return 0

    def render_footer(self) -> list[Line]:
        """Return rows that stay visible below the scrolling content."""
        return []

    @abstractmethod
    def get_choices(self) -> Sequence[Choice]: ...

    def handle_unrelated_input(self) -> None:
        """Handle input that was meant for the prompt."""

    def refresh_content(self) -> None:
        """Rebuild the dialog after its content or choices have changed."""
        self._pager = None
        self._is_parsing = False
        self.repaint()

    def ask_text(self, label: str, callback: Callable[[str], object]) -> None:
        self._text_input = (label, TextField(multiline=True), callback)
        self.repaint()

    def render_body(self, width: int, height: int) -> list[Line]:
        if not self._pager and self.get_content_length() > _BACKGROUND_PARSE_CHARS:
            return self._parse_in_background(height)
        if self.get_choices():
            self.mark_displayed()
        self._pager = self._pager or Pager(self.build_content())
        footer = [[(self._text_input[0], "bold")]] if self._text_input else self.render_footer()
        footer_rows = [row for line in footer for row in wrap_and_truncate(line, width, max(height // 4, 2))]
        footer_rows = [[], *footer_rows] if footer_rows else []
        input_height = len(self._text_input[1].draw(width - 2, 5)) if self._text_input else 0
        footer_rows = footer_rows[: max(height - input_height - 3, 0)]
        max_rows = max(height - len(footer_rows) - input_height, 1)
        rows = self._pager.render_viewport(width, max(max_rows - 1, 1))
        if self._pager.scroll_fraction is not None:
            rows.append([] if self._pager.at_end else [("↓ more below", "warning")])
        self.scroll_fraction = self._pager.scroll_fraction
        rows += footer_rows
        return rows + (self.render_field(self._text_input[1], len(rows), width, 5) if self._text_input else [])

    def get_hints(self) -> KeyHints:
        if self._text_input:
            return [("enter", "send"), ("esc", "back")]
        return self.get_pending_choice_hints() or self.get_choice_hints()

    def get_frame_hints(self) -> KeyHints:
        return [] if self.scroll_fraction is None or self._text_input else [("↑↓", "scroll")]

    def get_choice_hints(self) -> KeyHints:
        return [(choice.key, choice.label) for choice in self.get_choices()]

    def paste_text(self, text: str) -> None:
        if self._text_input:
            self._text_input[1].paste_text(text)
        else:
            self._forward_to_prompt("")
            self.harness_app.prompt.paste_text(text)

    def route_key(self, key: Key) -> bool:
        text = get_typed_text(key)
        choice = next((each for each in self.get_choices() if each.key in (key.key, text.lower())), None)
        if self._text_input:
            self._edit_text_input(key, *self._text_input[1:])
        elif self._pending_choice:
            self._forward_to_prompt(text)
        elif key.key == "ctrl+c":
            self.handle_ctrl_c()
        elif choice and (self.accepts_input or (self.user_initiated and text and not self.is_user_typing)):
            self.debounce_choice(text, choice)
        elif key.key == "escape":
            if self.accepts_input:
                self.handle_escape()
        elif text:
            self._forward_to_prompt(text)
        else:
            return self._pager is not None and self._pager.process_key(key.key)
        return True

    def handle_wheel(self, rows: int) -> None:
        if self._pager:
            self._pager.scroll(rows)

    def handle_ctrl_c(self) -> None:
        """Handle Ctrl+C, by default as unrelated input."""
        self.handle_unrelated_input()

    def _parse_in_background(self, height: int) -> list[Line]:
        """Parse the content on a worker thread and return blank rows. No choice is accepted until it is shown."""
        if not self._is_parsing:
            self._is_parsing = True
            self._flush_ack = None
            self.load_content("Reading", asyncio.to_thread(lambda: Pager(self.build_content())), self._set_pager)
        return [[]] * height

    def _set_pager(self, pager: Pager) -> None:
        self._pager = pager if self._is_parsing else None

    def _forward_to_prompt(self, text: str) -> None:
        # Pasting also moves the focus from a panel to the prompt.
        self.harness_app.prompt.paste_text(self.cancel_pending_choice() + text)
        self.handle_unrelated_input()

    def _edit_text_input(self, key: Key, field: TextField, callback: Callable[[str], object]) -> None:
        if key.key in ("escape", "ctrl+c", "enter"):
            self._text_input = None
            if key.key == "enter":
                callback(field.text.strip())
        elif not field.process_key(key) and self._pager:
            self._pager.process_key(key.key)


class UserInitiatedDialog(ChoiceDialog[T]):
    """A choice dialog opened by the user's own command. Dismissing it has no effect."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.user_initiated = True

    def route_key(self, key: Key) -> bool:
        if key.key in ("escape", "ctrl+c"):
            self.close()
            return True
        # Ignore Enter after a choice key, which many users add out of habit.
        return (key.key == "enter" and bool(self.get_pending_choice_hints())) or super().route_key(key)
