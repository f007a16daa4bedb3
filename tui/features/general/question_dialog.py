"""The dialog for an agent's question."""

from functools import partial

from harness_tui.core.api.agents import QuestionRequest
from harness_tui.core.text import one_line
from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.widgets.layout import render_with_marker


class QuestionDialog(RequestDialog[QuestionRequest]):
    heading = "Question"
    escape_label = "give no answer"

    def get_summary(self) -> str:
        return self.request.question

    def build_content(self) -> DocumentParts:
        options = [
            render_with_marker(f" {n}  ", "bold accent", [option]) for n, option in enumerate(self.request.options, 1)
        ]
        question: DocumentParts = [
            [(self.requester_names, "bold accent"), (" asks", "")],
            "",
            render_markdown(self.request.question),
        ]
        return [*question, *([""] if options else []), *options]

    def get_choices(self) -> list[Choice]:
        options = enumerate(self.request.options, 1)
        numbered = [Choice(str(n), one_line(option, 30), partial(self.submit_answer, option)) for n, option in options]
        label = "write another answer" if numbered else "write an answer"
        return [*numbered, Choice("e", label, lambda: self.ask_text("Your answer", self.submit_answer))]

    def get_choice_hints(self) -> KeyHints:
        *numbered, free_text_hint = super().get_choice_hints()
        return [(f"1–{len(numbered)}", "choose"), free_text_hint] if len(numbered) > 1 else [*numbered, free_text_hint]
