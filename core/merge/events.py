"""Events and data types that describe the merge queue to front ends."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.events import Event, UserRequest

MergePhase = Literal["queued", "checking", "in_review", "applying"]
WaitReason = Literal["", "preparing", "question", "regenerating", "batch_ahead", "other_app", "interrupted"]
"""Why an entry has no running check. Empty: it waits for a free slot, or for an entry that changes the same files."""


class RunningCheck(Struct, frozen=True):
    command: str
    # A probe looks for a culprit, and a baseline omits the task.
    purpose: Literal["batch", "probe", "rerun", "baseline", "earlier_tests"]
    started_at: float  # in seconds since the epoch
    usual_seconds: float | None = None
    task_count: int = 1  # of the unlanded tasks in its tree
    is_overdue: bool = False  # other entries may overtake it


class QueueEntry(Struct, frozen=True):
    task: str
    position: int  # from 1
    phase: MergePhase
    queued_at: float  # in seconds since the epoch
    batch: int | None  # entries of one app with the same number land together
    checks: tuple[RunningCheck, ...]
    wait_reason: WaitReason
    is_local: bool  # this engine processes it, so its output is available


class MergeQueueChanged(Event, frozen=True):
    """The whole queue, in order, with the entries of other apps."""

    entries: tuple[QueueEntry, ...]


class CheckOutputChanged(Event, frozen=True):
    """A check of `tasks` has printed more. `MergeQueueApi.get_check_output` returns the text."""

    tasks: tuple[str, ...]


class ProjectCheckRequest(UserRequest, frozen=True):
    """Answered with True to make `command` the `merge.check` of this and later sessions."""

    command: str
    source: str  # the settings file that has it
