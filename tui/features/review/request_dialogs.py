"""The entries of reviews and comparisons in the "needs you" queue.

Nearly every letter is a command on those screens, so neither opens by itself: a small dialog does, which forwards
type-ahead to the prompt. The screens are imported on first use.
"""

from abc import abstractmethod
from functools import partial
from typing import Any, TypeVar

from harness_tui.core.api.review import AttemptChoiceRequest, ReviewRequest
from harness_tui.core.events import UserRequest
from harness_tui.core.merge.patches import parse_patch
from harness_tui.core.text import format_cost, one_line, pluralize
from harness_tui.tui.dialogs.base import NARROW_WIDTH, Dialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.features.review.header import format_check_status, format_patch_size, format_task_facts
from harness_tui.tui.rendering.blocks import DocumentParts, render_table
from harness_tui.tui.rendering.text import format_duration

R = TypeVar("R", bound=UserRequest)


class _ScreenLauncher(RequestDialog[R]):
    """Opens the full screen when the user asks for it. Closing that screen leaves the request queued."""

    preferred_width = NARROW_WIDTH
    frame_style = "info"
    escape_label = "later"
    open_label = ""
    _full_screen: Dialog[Any] | None = None

    @abstractmethod
    def create_screen(self) -> Dialog[Any]: ...

    def handle_screen_result(self, answer: object) -> None:
        self.submit_answer(answer)

    def on_mount(self) -> None:
        if self.user_initiated:
            self._open_screen()

    def get_choices(self) -> list[Choice]:
        return [Choice("r", self.open_label, self._open_screen)]

    def handle_escape(self) -> None:
        self.defer_request()

    def close(self, value: None = None) -> None:
        super().close()
        if self._full_screen:
            self._full_screen.close()

    def _open_screen(self) -> None:
        if not self._full_screen and not self.result_future.done():
            self._full_screen = self.create_screen()
            self.harness_app.spawn_task(self._show_screen(self._full_screen))

    async def _show_screen(self, screen: Dialog[Any]) -> None:
        answer = await self.harness_app.show_dialog(screen)
        if self.result_future.done():
            return
        if answer is None:
            self.defer_request()
        else:
            self.handle_screen_result(answer)


class ReviewRequestDialog(_ScreenLauncher[ReviewRequest]):
    heading = "Ready for review"
    open_label = "review"

    def get_summary(self) -> str:
        return f"{self.request.task_id} {one_line(self.request.subject, 200)}"

    def build_content(self) -> DocumentParts:
        request = self.request
        notice = [[(one_line(request.notice.strip().partition("\n")[0], 300), "error")]] if request.notice else []
        return [
            [(self.get_summary(), "bold")],
            format_task_facts(request),
            format_patch_size(parse_patch(request.patch)),
            *notice,
        ]

    def create_screen(self) -> Dialog[Any]:
        from harness_tui.tui.features.review.screen import ReviewScreen

        request = self.request
        submit = partial(self.harness_app.engine.review.submit_decision, request.task_id, request.revision)
        return ReviewScreen(f"Review {request.task_id}", request, submit)

    def handle_screen_result(self, answer: object) -> None:
        self.submit_answer(None)  # the engine has the decision already


class AttemptChoiceDialog(_ScreenLauncher[AttemptChoiceRequest]):
    heading = "Choose an attempt"
    open_label = "compare"

    def get_summary(self) -> str:
        request = self.request
        return f"{request.task_id} {one_line(request.subject, 200)} ({pluralize(len(request.attempts), 'attempt')})"

    def build_content(self) -> DocumentParts:
        rows = [
            (
                each.model,
                format_check_status(each.check_status),
                format_duration(each.duration_seconds),
                format_cost(each.cost),
            )
            for each in self.request.attempts
        ]
        return [[(self.get_summary(), "bold")], "", render_table(rows, header=False)]

    def create_screen(self) -> Dialog[Any]:
        from harness_tui.tui.features.review.comparison import ComparisonScreen

        return ComparisonScreen(self.request)
