"""Events and data types that describe the task board and the team to front ends."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.events import Event, UserRequest
from harness_tui.core.team.tasks import Task
from harness_tui.core.team.teammate_store import TeammateState

WaitReason = Literal["", "plan", "task", "job", "reply"]


class TasksChanged(Event, frozen=True):
    """The tasks that changed since the previous event. A session's first event contains every task."""

    tasks: tuple[Task, ...]


class TaskPhaseChanged(Event, frozen=True):
    """The phase of `complete_task`: `queued`, `checking`, `in_review`, `applying`, or empty when it ends."""

    task: str
    phase: str


class WorktreesUnavailable(Event, frozen=True):
    """The project is not a git repository, so teammates have no worktrees."""


class TeammateStatus(Struct, frozen=True):
    """A teammate's state, task and wait reason. `Activity` events report its current operation."""

    name: str
    role: str
    state: TeammateState
    reason: str
    task: str
    wait_reason: WaitReason = ""
    wait_target: str = ""  # the request id, task ids, job id or agent name
    is_shutting_down: bool = False
    worker: str = ""  # the cluster's worker that has its worktree


class RosterChanged(Event, frozen=True):
    team: tuple[TeammateStatus, ...]


class PlanReviewRequest(UserRequest, frozen=True):
    """Asks the user to review a plan that the lead left undecided. The response is a `PlanDecision`."""

    id: str
    teammate: str
    task: str
    plan: str


class PlanDecision(Struct, frozen=True):
    approve: bool
    feedback: str = ""
