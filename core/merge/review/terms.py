"""What the board and the merge queue tell each other about a review."""

from msgspec import Struct

from harness_tui.core.errors import HarnessError


class CheckedWork(Struct, frozen=True):
    """The patch from `base_tree` to `tree`, whose checks have passed. Outside git, both are empty."""

    base_tree: str
    tree: str
    check_commands: tuple[str, ...] = ()
    test_failure: str = ""  # of the earlier tests, or of a landed task's check: a headline, then the output
    test_paths: tuple[str, ...] = ()  # the protected files that the patch changes
    is_in_place: bool = False  # the task has no worktree, so the workspace has the patch already
    secret_paths: tuple[str, ...] = ()  # files of the worktree that the author knows cannot land
    waived_commands: tuple[str, ...] = ()  # landed tasks' checks that the patch breaks; `test_failure` has them


class WorkspaceBaseline(Struct, frozen=True):
    """The workspace when a task without a worktree was claimed."""

    tree: str
    merge_id: int  # of the latest landing that `tree` contains


class ReviewTerms(Struct, frozen=True):
    is_required: bool = False  # even if the protected tests pass
    approved_work: CheckedWork | None = None  # any other patch is reviewed again
    is_approved_by_user: bool = False  # which also permits writing it into the workspace
    baseline: WorkspaceBaseline | None = None
    has_rivals: bool = False  # it is one of several attempts, so it is checked without other waiting work


class ReviewRequiredError(HarnessError):
    """`work` has passed its checks, and has left the queue until somebody approves it."""

    code = "invalid_state"

    def __init__(self, task: str, work: CheckedWork) -> None:
        super().__init__(f"{task} needs a review before it lands.")
        self.work = work
