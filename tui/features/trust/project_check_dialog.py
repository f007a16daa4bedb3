"""Asks whether a `merge.check` that was written during the session applies."""

from harness_tui.core.merge.events import ProjectCheckRequest
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentParts, render_text
from harness_tui.tui.widgets.layout import render_with_marker


class ProjectCheckDialog(RequestDialog[ProjectCheckRequest]):
    heading = "Project check"

    def get_summary(self) -> str:
        return escape_control_chars(self.request.command)

    def build_content(self) -> DocumentParts:
        return [
            render_text(f"{escape_control_chars(self.request.source)} has a new merge.check:"),
            "",
            render_with_marker("$ ", "muted", render_text(escape_control_chars(self.request.command), "bold")),
            "",
            render_text("Every task would have to pass it before it lands. No task lands until you decide.", "muted"),
        ]

    def get_choices(self) -> list[Choice]:
        return [
            Choice("y", "use it from now on", lambda: self.submit_answer(True)),
            Choice("n", "go on without it", lambda: self.submit_answer(False)),
        ]

    def handle_escape(self) -> None:
        self.defer_request()
