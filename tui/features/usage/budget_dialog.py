"""Asks whether to raise an exhausted budget."""

from harness_tui.core.api.agents import BudgetRequest
from harness_tui.core.text import format_cost
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentParts


class BudgetDialog(RequestDialog[BudgetRequest]):
    heading = "Budget"
    preferred_width = NARROW_WIDTH

    def get_summary(self) -> str:
        return f"The budget of {format_cost(self.request.limit_usd)} for {self.request.scope} is used up."

    def build_content(self) -> DocumentParts:
        return [
            [(self.get_summary(), "bold")],
            "",
            [(f"Paused: {self.requester_names}. If you stop, the work so far is kept.", "muted")],
        ]

    def get_choices(self) -> list[Choice]:
        return [
            Choice("y", f"allow {format_cost(self.request.increment_usd)} more", lambda: self.submit_answer(True)),
            Choice("n", "stop", lambda: self.submit_answer(False)),
        ]
