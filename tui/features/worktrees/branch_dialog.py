"""Asks whether to land a task after the user has switched branches."""

from collections.abc import Sequence

from harness_tui.core.text import escape_control_chars
from harness_tui.core.worktrees.events import BranchSwitchRequest
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.widgets.layout import render_properties


class BranchDialog(RequestDialog[BranchSwitchRequest]):
    heading = "Branch switched"
    preferred_width = NARROW_WIDTH

    def get_summary(self) -> str:
        return f"Land on {self.request.current_branch} what began on {self.request.original_branch}?"

    def build_content(self) -> DocumentParts:
        started = escape_control_chars(self.request.original_branch)
        now = escape_control_chars(self.request.current_branch)
        return [
            [
                ("Work by ", ""),
                (self.requester_names, "bold"),
                (" is ready to land, but you have switched branch.", ""),
            ],
            "",
            render_properties({"It began on": [(started, "accent")], "You are on": [(now, "accent")]}),
            "",
            [("If you wait and switch back, it lands there by itself.", "muted")],
        ]

    def get_choices(self) -> Sequence[Choice]:
        return [
            Choice("y", "land it here", lambda: self.submit_answer(True)),
            Choice("w", "wait", self.defer_request),
            Choice("n", "do not land", lambda: self.submit_answer(False)),
        ]

    def handle_escape(self) -> None:
        self.defer_request()
