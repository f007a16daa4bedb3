"""The events and user requests of worktrees and merges."""

from typing import Literal

from harness_tui.core.events import Event, UserRequest

WorktreeEventKind = Literal[
    "created",
    "setup",
    "check_passed",
    "check_failed",
    "workspace_broken",  # a check failed, and the workspace alone fails it too
    "workspace_flaky",
    "conflict",
    "landed",
    "undone",
    "rolled_back",
    "released",
    "kept",
    "removed",
]


class WorktreeEvent(Event, frozen=True):
    task: str
    kind: WorktreeEventKind
    text: str  # one sentence
    detail: str = ""  # a command's output


class OverlapChanged(Event, frozen=True):
    """Two tasks in progress would conflict in `files`. Empty `files` means that they no longer would."""

    tasks: tuple[str, str]
    files: tuple[str, ...]


class BranchSwitchRequest(UserRequest, frozen=True):
    """Answered with True to land on the branch that is checked out now."""

    original_branch: str
    current_branch: str
