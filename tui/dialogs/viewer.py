"""Dialogs that display a scrollable document."""

from collections.abc import Container, Mapping
from functools import partial
from typing import TypeVar

from textual.events import Key

from harness_tui.tui.dialogs.base import DEFAULT_WIDTH, Dialog, KeyHints
from harness_tui.tui.dialogs.debounced import Choice, DebouncedDialog
from harness_tui.tui.external_programs import copy_to_clipboard
from harness_tui.tui.rendering.blocks import DocumentParts, to_blocks
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.transcript.selection import extract_all_text

T = TypeVar("T")
_LESS_KEY_BINDINGS = {"j": "down", "k": "up", "space": "pagedown", "b": "pageup", "g": "home", "G": "end"}


class PagedDialog(Dialog[T]):
    """A dialog whose body is a document."""

    def __init__(self, title: str, parts: DocumentParts = (), follow: bool = False) -> None:
        super().__init__(title)
        self.pager = Pager(parts, follow)

    def set_content(self, parts: DocumentParts) -> None:
        self.pager.set_blocks(to_blocks(parts))
        self.repaint()

    def render_body(self, width: int, height: int) -> list[Line]:
        rows = self.pager.render_viewport(width, height)
        self.scroll_fraction = self.pager.scroll_fraction
        return rows

    def get_frame_hints(self) -> KeyHints:
        return [] if self.scroll_fraction is None else [("↑↓", "scroll")]

    def process_key(self, key: Key) -> bool:
        return self.pager.process_key(key.key)


class DocumentViewer(PagedDialog[str], DebouncedDialog[str]):
    """A read-only document. The result is the key of `keys` that was pressed."""

    immediate_keys: Container[str] = ()  # keys that are harmless or ask for confirmation, and so are not debounced

    def __init__(
        self,
        title: str,
        parts: DocumentParts,
        keys: Mapping[str, str] | None = None,
        preferred_width: int = DEFAULT_WIDTH,
    ) -> None:
        self.preferred_width = preferred_width
        super().__init__(title, parts)
        self.keys = keys or {}
        self._copied = False
        self.copy_source = ""  # the text to copy; empty copies the displayed text

    def render_body(self, width: int, height: int) -> list[Line]:
        self.mark_displayed()
        return super().render_body(width, height)

    def get_hints(self) -> KeyHints:
        return self.get_pending_choice_hints() or list(self.keys.items())

    def handle_action_key(self, key: str) -> None:
        self.close(key)

    def get_frame_hints(self) -> KeyHints:
        return [*super().get_frame_hints(), ("c", "copied ✓" if self._copied else "copy")]

    def process_key(self, key: Key) -> bool:
        if self._pending_choice and key.key != "escape":
            self.cancel_pending_choice()
        elif key.key in self.keys and key.key in self.immediate_keys:
            self.handle_action_key(key.key)
        elif key.key in self.keys:
            self.debounce_choice("", Choice(key.key, self.keys[key.key], partial(self.handle_action_key, key.key)))
        elif key.key in ("q", "enter"):
            self.close()
        elif key.key == "c":
            copy_to_clipboard(
                self.harness_app, self.copy_source or extract_all_text(self.pager.blocks, self.preferred_width)
            )
            self._copied = True
        elif not self.pager.process_key(_LESS_KEY_BINDINGS.get(key.key, key.key)):
            if get_typed_text(key):
                self.cancel_pending_choice()
            return False
        return True
