"""A task's work on its way through the pipeline, and the outcomes with which the pipeline returns it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.tool import Call
from harness_tui.core.merge.review.terms import ReviewTerms

if TYPE_CHECKING:
    from harness_tui.core.host.worktrees import TreeChange
    from harness_tui.core.merge.checks.runner import AuthorizedCheck, CheckResult
    from harness_tui.core.merge.live_queue import LiveEntry
    from harness_tui.core.merge.scheduling.model import CheckKey, FailureCause
    from harness_tui.core.worktrees.submission import Submission


class MergeResult(Struct, frozen=True):
    task: str
    files: tuple[str, ...]
    summary: str


class CheckChangedError(Exception):
    """The task's check or `merge.check` was changed while it was queued, so its results no longer count."""


@dataclass(frozen=True)
class MergeRequest:
    """The arguments of one `MergeQueue.merge_task` call."""

    agent: Agent
    task: str
    check: str
    call: Call | None
    unsandboxed: bool
    on_merged: Callable[[MergeResult], object]
    review: ReviewTerms
    is_check_current: Callable[[], bool]  # false once somebody has changed the task's check


@dataclass(frozen=True)
class SoloPass:
    """A pass on a tree with one task. It stays valid while that task waits for approval, until another lands."""

    revision: int
    changes: Sequence[TreeChange]
    result: CheckResult


@dataclass(eq=False)
class PendingMerge:
    request: MergeRequest
    live_entry: LiveEntry
    checks: dict[CheckKey, AuthorizedCheck]
    submission: Submission
    origin: str  # the branch that it may land on
    approved_changes: Sequence[TreeChange] | None = None
    accepts_edits: bool = True  # a check's rewrites of its files send it back to the worktree
    has_workspace_rules: bool = False  # its worktree has merged the workspace's ignore rules
    has_failed_write: bool = False  # in a batch, for a cause that no task was found for
    is_isolated: bool = False  # it is written alone, so that an error has one cause
    solo_passes: dict[CheckKey, SoloPass] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # clauses for the summary
    landed_checks: dict[str, str] = field(default_factory=dict)  # by command: the landed task that it may break
    examined_landings: set[tuple[str, str]] = field(default_factory=set)  # by command and tree, for `landed_checks`
    waived_commands: set[str] = field(default_factory=set)  # landed checks that it no longer has to pass

    @property
    def task(self) -> str:
        return self.request.task

    def list_own_checks(self) -> list[AuthorizedCheck]:
        """Return the task's own check and `merge.check`."""
        return [check for check in self.checks.values() if check.command not in self.landed_checks]

    def waive_landed_check(self, command: str) -> None:
        self.checks = {key: check for key, check in self.checks.items() if check.command != command}
        self.waived_commands.add(command)
        del self.landed_checks[command]


@dataclass(frozen=True)
class Conflicted:
    """The work conflicts with `workspace_tree`."""

    workspace_tree: str
    paths: Sequence[str]


@dataclass(frozen=True)
class CheckFailed:
    check: AuthorizedCheck
    cause: FailureCause
    result: CheckResult
    checked_tree: str
    workspace_tree: str


@dataclass(frozen=True)
class Rewritten:
    """The worktree has to merge the workspace, and take the `edits` that a check made, as a formatter does."""

    edits: Sequence[TreeChange]


@dataclass(frozen=True)
class NeedsApproval:
    """The checks have passed, and somebody has to agree before the work is written."""


@dataclass(frozen=True)
class Outdated:
    """The work has to be submitted again, since the branch, or `paths` in the workspace, differ from `workspace_tree`.

    Without `paths`, the cause may also be another task of its batch.
    """

    workspace_tree: str = ""
    paths: Sequence[str] = ()


MergeOutcome = MergeResult | Conflicted | CheckFailed | Rewritten | NeedsApproval | Outdated
