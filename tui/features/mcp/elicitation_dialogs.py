"""Dialogs for MCP elicitation: a form, or a URL to open."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from textual.events import Key

from harness_tui.core.api.mcp import FormElicitation, FormResponse, UrlElicitation
from harness_tui.core.events import RequestOpened
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.external_programs import copy_to_clipboard, open_in_browser
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.text import Line, count_cells, fit, pad_line
from harness_tui.tui.widgets.form import FormInput, create_input
from harness_tui.tui.widgets.layout import render_with_marker, wrap_and_truncate

_MAX_LABEL_WIDTH = 26


def _format_request_heading(server: str) -> Line:
    return [("The MCP server ", ""), (escape_control_chars(server), "bold accent"), (" asks", "")]


class FormDialog(RequestDialog[FormElicitation]):
    """Starts as a debounced choice dialog, and accepts text only after the user chooses to fill in the form."""

    def __init__(self, event: RequestOpened) -> None:
        super().__init__(event)
        self.heading = f"Form from {escape_control_chars(self.request.server)}"
        self._inputs: list[FormInput] = [create_input(form_field) for form_field in self.request.fields]
        self._focused_index: int | None = None  # the input in focus; one past the last is the send button
        self._show_errors = False
        self._label_width = min(
            max((count_cells(each.label) for each in self.request.fields), default=0) + 2, _MAX_LABEL_WIDTH
        )

    def get_summary(self) -> str:
        return self.request.message

    def build_content(self) -> DocumentParts:
        field_list = [
            render_with_marker("• ", "muted", [escape_control_chars(form_field.label)])
            for form_field in self.request.fields
        ]
        return [
            _format_request_heading(self.request.server),
            "",
            escape_control_chars(self.request.message),
            *([""] if field_list else []),
            *field_list,
        ]

    def get_choices(self) -> Sequence[Choice]:
        accept_choice = (
            Choice("f", "fill in", self._start_editing) if self._inputs else Choice("y", "accept", self._submit_form)
        )
        return [accept_choice, Choice("n", "decline", lambda: self.submit_answer(FormResponse(None)))]

    def get_hints(self) -> KeyHints:
        if self._focused_index is None:
            return super().get_hints()
        input_hints = (
            self._inputs[self._focused_index].hints if self._focused_index < len(self._inputs) else [("enter", "send")]
        )
        return [*input_hints, ("tab", "next field"), ("esc", "back")]

    def render_body(self, width: int, height: int) -> list[Line]:
        if (focused_index := self._focused_index) is None:
            return super().render_body(width, height)
        head = [*wrap_and_truncate([(escape_control_chars(self.request.message), "")], width, max(height // 6, 2)), []]
        footer_rows = [[], *(wrap_and_truncate(self._format_field_help(focused_index), width, 3) + [[]] * 3)[:3]]
        max_rows = max(height - len(head) - len(footer_rows), 1)
        top = max(min(focused_index - max_rows // 2, len(self._inputs) + 1 - max_rows), 0)
        rows = [self._render_row(index, width) for index in range(top, min(top + max_rows, len(self._inputs) + 1))]
        if focused_index < len(self._inputs):
            self.set_cursor_position(
                self._label_width + 4 + self._inputs[focused_index].cursor_x, len(head) + focused_index - top
            )
        self.scroll_fraction = focused_index / len(self._inputs) if len(self._inputs) >= max_rows else None
        return head + rows + footer_rows

    def paste_text(self, text: str) -> None:
        if self._focused_index is None:
            super().paste_text(text)
        elif self._focused_index < len(self._inputs):
            self._inputs[self._focused_index].paste_text(text)

    def route_key(self, key: Key) -> bool:
        if (focused_index := self._focused_index) is None:
            return super().route_key(key)
        if key.key in ("escape", "ctrl+c"):
            self._focused_index = None
        elif key.key == "enter" and focused_index == len(self._inputs):
            self._submit_form()
        elif step := {"enter": 1, "tab": 1, "down": 1, "shift+tab": -1, "up": -1}.get(key.key):
            self._focused_index = (focused_index + step) % (len(self._inputs) + 1)
        elif focused_index < len(self._inputs):
            self._inputs[focused_index].process_key(key)
        return False

    def _start_editing(self) -> None:
        self._focused_index = 0

    def _submit_form(self) -> None:
        self._show_errors = True
        if invalid_indexes := [index for index, each in enumerate(self._inputs) if each.validation_error]:
            self._focused_index = invalid_indexes[0]
        else:
            self.submit_answer(
                FormResponse(
                    {each.form_field.name: value for each in self._inputs if (value := each.value) is not None}
                )
            )

    def _render_row(self, index: int, width: int) -> Line:
        focused = index == self._focused_index
        marker = ("▸ " if focused else "  ", "accent")
        if index == len(self._inputs):
            return [
                marker,
                (f"[ Send to {escape_control_chars(self.request.server)} ]", "bold selected" if focused else "accent"),
            ]
        each, label_width = self._inputs[index], self._label_width
        flag = (
            (" ✗", "error")
            if self._show_errors and each.validation_error
            else (" *" * each.form_field.required, "warning")
        )
        label = [*fit([(each.form_field.label, "bold" if focused else "muted")], label_width - 2), flag]
        return [marker, *pad_line(label, label_width + 2), *each.draw(width - label_width - 4, focused)]

    def _format_field_help(self, focused_index: int) -> Line:
        if focused_index == len(self._inputs):
            return [("The answers go to the server. Never give it a password or a key here.", "muted")]
        each = self._inputs[focused_index]
        if self._show_errors and each.validation_error:
            return [(f"{each.form_field.label} {each.validation_error}.", "error")]
        is_truncated = count_cells(each.form_field.label) + 2 > self._label_width
        return [(f"{each.form_field.label} " if is_truncated else "", ""), (each.form_field.description, "muted")]


class UrlElicitationDialog(RequestDialog[UrlElicitation]):
    heading = "Open a page"

    def get_summary(self) -> str:
        return self.request.message

    def build_content(self) -> DocumentParts:
        return [
            _format_request_heading(self.request.server),
            "",
            escape_control_chars(self.request.message),
            "",
            [(escape_control_chars(self.request.url), "info")],
        ]

    def render_footer(self) -> list[Line]:
        try:
            host = (urlsplit(self.request.url).hostname or "").encode("idna").decode()
        except ValueError:
            host = "no valid host"
        return [[("The link is on ", "muted"), (host, "bold")]]

    def get_choices(self) -> Sequence[Choice]:
        return [
            Choice("o", "open in the browser", self._open_url),
            Choice("c", "copy the link and go on", self._copy_url),
            Choice("n", "decline", lambda: self.submit_answer(False)),
        ]

    def _open_url(self) -> None:
        open_in_browser(self.harness_app, self.request.url)
        self.harness_app.show_notice(f"If no browser opens, go to {self.request.url}")
        self.submit_answer(True)

    def _copy_url(self) -> None:
        copy_to_clipboard(self.harness_app, self.request.url)
        self.harness_app.show_notice(f"Go to {self.request.url}")
        self.submit_answer(True)
