"""Asks whether a project's instructions or skills may include files from outside the project."""

from harness_tui.core.api.skills import ExternalFilesRequest
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts, render_text
from harness_tui.tui.widgets.layout import render_with_marker


class ExternalFilesDialog(RequestDialog[ExternalFilesRequest]):
    heading = "Outside files"

    def get_summary(self) -> str:
        return ", ".join(escape_control_chars(trust_item.value) for trust_item in self.request.trust_items)

    def build_content(self) -> DocumentParts:
        parts: list[DocumentPart] = [
            render_text("The project imports or links to these files outside it. If you agree, they go to the model."),
            "",
        ]
        for trust_item in self.request.trust_items:
            lines = [
                *render_text(escape_control_chars(trust_item.value), "bold"),
                *render_text(escape_control_chars(f"wanted by {trust_item.source}"), "muted"),
            ]
            parts.append(render_with_marker("• ", "muted", lines))
        return parts

    def get_choices(self) -> list[Choice]:
        return [
            Choice("y", "read them from now on", lambda: self.submit_answer(True)),
            Choice("n", "leave them out", self.handle_escape),
        ]
