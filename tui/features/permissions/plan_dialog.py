"""The lead's plan, to approve, edit or reject."""

from harness_tui.core.safety.requests import PlanAnswer, PlanRequest
from harness_tui.core.settings.modes import Mode
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.external_programs import edit_text
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.rendering.text import Line


class PlanDialog(RequestDialog[PlanRequest]):
    heading = "Plan"
    frame_style = "info"
    _edited_plan = ""

    def get_summary(self) -> str:
        return self.request.plan.lstrip("# \n")[:200]

    def build_content(self) -> DocumentParts:
        return [render_markdown(self._edited_plan or self.request.plan)]

    def render_footer(self) -> list[Line]:
        return [[("You edited this plan. The lead gets your version.", "muted")]] if self._edited_plan else []

    def get_choices(self) -> list[Choice]:
        default_mode = self.request.mode
        alternative_mode: Mode = "auto" if default_mode == "ask" else "ask"
        return [
            Choice(
                "y",
                f"approve, in {default_mode}",
                lambda: self.submit_answer(PlanAnswer(default_mode, self._edited_plan)),
            ),
            Choice(
                "a",
                f"approve, in {alternative_mode}",
                lambda: self.submit_answer(PlanAnswer(alternative_mode, self._edited_plan)),
            ),
            Choice("o", "edit", lambda: self.run_operation("Editing", self._open_editor())),
            Choice("n", "reject", self.handle_escape),
            Choice("e", "say why", lambda: self.ask_text("What should change?", self._reject_plan)),
        ]

    def _reject_plan(self, reason: str) -> None:
        self.submit_answer(PlanAnswer(None, reason))

    async def _open_editor(self) -> None:
        text = await edit_text(self.harness_app, "plan.md", self._edited_plan or self.request.plan)
        self._edited_plan = "" if text == self.request.plan.strip() else text
        self.refresh_content()
