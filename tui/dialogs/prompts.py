"""Confirmation and text input dialogs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from textual.events import Key

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import NARROW_WIDTH, Dialog, KeyHints
from harness_tui.tui.dialogs.choice import UserInitiatedDialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import wrap_and_truncate

SubmitHandler = Callable[[str], Awaitable[object]]


async def ask_confirmation(app: BaseApp, title: str, parts: DocumentParts, confirm_label: str = "yes") -> bool:
    return bool(await app.show_dialog(_ConfirmDialog(title, parts, confirm_label)))


async def ask_text(
    app: BaseApp,
    title: str,
    label: str = "",
    text: str = "",
    multiline: bool = False,
    on_submit: SubmitHandler | None = None,
) -> str | None:
    """Return the entered text, or None if cancelled.

    If `on_submit` raises `HarnessError`, the dialog shows the error and stays open.
    """
    return await app.show_dialog(_TextInputDialog(title, label, TextField(text, multiline=multiline), on_submit))


class _ConfirmDialog(UserInitiatedDialog[bool]):
    preferred_width = NARROW_WIDTH

    def __init__(self, title: str, parts: DocumentParts, confirm_label: str) -> None:
        super().__init__(title)
        self._parts = parts
        self._confirm_label = confirm_label

    def build_content(self) -> DocumentParts:
        return self._parts

    def get_choices(self) -> list[Choice]:
        return [Choice("y", self._confirm_label, lambda: self.close(True)), Choice("n", "no", self.close)]


class _TextInputDialog(Dialog[str]):
    preferred_width = NARROW_WIDTH
    escape_label = "cancel"

    def __init__(self, title: str, label: str, field: TextField, on_submit: SubmitHandler | None) -> None:
        super().__init__(title)
        self._label = label
        self._field = field
        self._submit_handler = on_submit
        self._saving = False

    def render_body(self, width: int, height: int) -> list[Line]:
        label = [*wrap_and_truncate([(self._label, "")], width, height - 2), []] if self._label else []
        return label + self.render_field(self._field, len(label), width, max(height - len(label), 1))

    def get_hints(self) -> KeyHints:
        return [("enter", "done"), *([("ctrl+j", "new line")] if self._field.multiline else [])]

    def process_key(self, key: Key) -> bool:
        if key.key == "enter" and self._submit_handler and self._field.text.strip():
            if not self._saving:
                self._saving = True
                self.run_operation("Saving", self._submit_text(self._submit_handler, self._field.text.strip()))
        elif key.key == "enter":
            self.close(self._field.text)
        return self._field.process_key(key)

    def paste_text(self, text: str) -> None:
        self._field.paste_text(text)

    async def _submit_text(self, on_submit: SubmitHandler, text: str) -> None:
        try:
            await on_submit(text)
        finally:
            self._saving = False
        self.close(text)
