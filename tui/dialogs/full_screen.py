"""The base class of dialogs that fill the terminal and use letters as commands."""

from typing import TypeVar

from textual.events import Key, MouseEvent

from harness_tui.tui.dialogs.debounced import DEBOUNCE_SECONDS, Choice, DebouncedDialog
from harness_tui.tui.rendering.text import Line, fit, format_hints, measure_line
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.widgets.layout import wrap_and_truncate

T = TypeVar("T")


class FullScreenDialog(DebouncedDialog[T]):
    """Its last row shows an error, a status message, or as many hints as fit."""

    DEFAULT_CSS = "FullScreenDialog { background: $background; }"

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.canvas.styles.width = "100%"
        self.status_message = ""  # shown until the next key
        # Both are arrival times, since a blocked event loop handles adjacent keys far apart.
        self._current_key_time = self._previous_character_time = 0.0

    def render_content(self, width: int, height: int) -> list[Line]:
        rows = self.render_body(width, max(height - 1, 1))
        rows += [[]] * (height - len(rows))
        if self.error_message or self.status_message:
            message = [(self.error_message, "error") if self.error_message else (self.status_message, "info")]
            footer = wrap_and_truncate(message, width, 3)
        else:
            hints = list(self.get_hints())
            while len(hints) > 1 and measure_line(format_hints(hints)) > width:
                hints.pop()
            footer = [fit(format_hints(hints), width)]
        return [*rows[: max(height - len(footer), 0)], *footer]

    def receive_key(self, key: Key) -> None:
        self.status_message = ""
        self._current_key_time = key.time
        super().receive_key(key)
        if get_typed_text(key):
            self._previous_character_time = key.time

    def debounce_key(self, choice: Choice) -> None:
        """Commit `choice` only if its key stands alone, so that no letter of a typed word does."""
        if self.accepts_input and self._current_key_time >= self._previous_character_time + DEBOUNCE_SECONDS:
            self.debounce_choice("", choice)
        else:
            self.status_message = f"Ignored as type-ahead. Pause, then press {choice.key} to {choice.label}."

    def cancel_choice_if_pending(self) -> bool:
        """Cancel the choice that is about to be committed, and return whether there was one."""
        if is_pending := self._pending_choice is not None:
            self.cancel_pending_choice()
        return is_pending

    def to_body_cell(self, event: MouseEvent) -> tuple[int, int]:
        return event.screen_x - 2, event.screen_y - 1
