"""Dialogs in which the user approves or rejects a teammate's plan."""

from collections.abc import Callable
from typing import Any

from harness_tui.core.team.events import PlanDecision, PlanReviewRequest
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.dialogs.choice import ChoiceDialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.markdown import render_markdown


def _render_review(review: PlanReviewRequest) -> DocumentParts:
    description = f" for {review.task}" if review.task else ""
    heading = [(review.teammate, "bold accent"), (f" can only read until this plan{description} is approved.", "")]
    return [heading, "", render_markdown(escape_control_chars(review.plan))]


def _build_review_choices(dialog: ChoiceDialog[Any], on_verdict: Callable[[PlanDecision], object]) -> list[Choice]:
    def reject_plan(feedback: str = "") -> None:
        on_verdict(PlanDecision(False, feedback))

    return [
        Choice("y", "approve", lambda: on_verdict(PlanDecision(True))),
        Choice("n", "reject", reject_plan),
        Choice("e", "reject, and say why", lambda: dialog.ask_text("What should change?", reject_plan)),
    ]


class PlanReviewDialog(RequestDialog[PlanReviewRequest]):
    """For a plan that the lead has passed on to the user."""

    heading = "Teammate's plan"
    frame_style = "info"
    escape_label = "later"

    def build_content(self) -> DocumentParts:
        return _render_review(self.request)

    def get_summary(self) -> str:
        return self.request.plan.lstrip("# \n")[:200]

    def get_choices(self) -> list[Choice]:
        return _build_review_choices(self, self.submit_answer)

    def handle_escape(self) -> None:
        self.defer_request()


class PendingPlanDialog(ChoiceDialog[PlanDecision]):
    """For a plan that awaits the lead. It is debounced, since the user may be about to type to the teammate."""

    heading = PlanReviewDialog.heading
    frame_style = "info"
    escape_label = "close"

    def __init__(self, review: PlanReviewRequest) -> None:
        super().__init__()
        self._review = review

    def build_content(self) -> DocumentParts:
        return _render_review(self._review)

    def get_content_length(self) -> int:
        return len(self._review.plan)

    def get_choices(self) -> list[Choice]:
        return _build_review_choices(self, self.close)

    def handle_unrelated_input(self) -> None:
        self.close()
