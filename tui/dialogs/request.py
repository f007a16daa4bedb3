"""The base class of dialogs that answer a `UserRequest`."""

from typing import Generic, TypeVar, cast

from msgspec.structs import astuple
from textual.events import Key

from harness_tui.core.events import RequestOpened, UserRequest
from harness_tui.tui.dialogs.choice import ChoiceDialog

R = TypeVar("R", bound=UserRequest)


class RequestDialog(ChoiceDialog[None], Generic[R]):
    def __init__(self, event: RequestOpened) -> None:
        super().__init__()
        self.request_id = event.id
        self.request = cast(R, event.request)
        self.requesters = event.requesters

    @property
    def requester_names(self) -> str:
        return ", ".join(name for name, _ in self.requesters)

    def get_summary(self) -> str:
        """Return a one-line summary for /inbox."""
        return self.heading

    def get_content_length(self) -> int:
        return sum(len(value) for value in astuple(self.request) if isinstance(value, str))

    def submit_answer(self, value: object) -> None:
        self.harness_app.pending_requests.answer_request(self.request_id, value)

    def handle_escape(self) -> None:
        self.submit_answer(None)

    def defer_request(self) -> None:
        """Close the dialog and leave the request queued until the user opens it."""
        self.harness_app.pending_requests.defer_requests(self.request_id)
        self.close()

    def handle_ctrl_c(self) -> None:
        """Defer all requests, and forward Ctrl+C to the main screen."""
        self.harness_app.pending_requests.defer_requests()
        self.close()
        self.harness_app.main_screen.receive_key(Key("ctrl+c", None))

    def handle_unrelated_input(self) -> None:
        self.close()
