"""The requests that ask the user to review a patch, or to choose among the attempts at a task."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.events import UserRequest

CheckStatus = Literal["passed", "failed", "none"]


class ReviewRequest(UserRequest, frozen=True):
    """Answered with a `ReviewDecision`. `patch` is redacted output of `format_tree_patch`."""

    task_id: str
    subject: str
    patch: str
    author: str = ""
    check_status: CheckStatus = "none"
    check_command: str = ""
    cost: float | None = None  # None if a price is unknown
    notice: str = ""  # shown on top, such as a failure of the protected tests; its first line is the headline
    first_paths: tuple[str, ...] = ()  # files to list first, such as the changed tests
    incremental_patch: str | None = None  # from the previously reviewed tree to this one; None at the first review
    revision: int = 0  # a decision applies only while the task has this patch


class AttemptSummary(Struct, frozen=True):
    """One model's attempt at a best-of-N task."""

    id: str
    model: str
    patch: str
    check_status: CheckStatus = "none"
    duration_seconds: float = 0
    cost: float | None = None
    summary: str = ""  # the author's report


class AttemptChoiceRequest(UserRequest, frozen=True):
    """Answered with the `id` of an attempt whose check did not fail."""

    task_id: str
    subject: str
    attempts: tuple[AttemptSummary, ...]
