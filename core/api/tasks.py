"""The task board, as the user reads and changes it."""

from collections.abc import Sequence

from msgspec import Struct

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.team.request_store import TeamRequest
from harness_tui.core.team.tasks import USER, Task, TaskChanges, TaskHistoryEntry

__all__ = ["TaskDetails", "TasksApi"]


class TaskWorktree(Struct, frozen=True):
    name: str
    branch: str
    is_retained: bool


class TaskDetails(Struct, frozen=True):
    """A task with its history, cost, plan and worktree. `WorktreesApi.get_diff` returns its patch."""

    task: Task
    history: tuple[TaskHistoryEntry, ...]
    cost: float | None
    plan: TeamRequest | None
    worktree: TaskWorktree | None
    can_undo: bool


class TasksApi(Facade):
    """`task_id` may be written as `task_3` or `3`. An unknown one raises `HarnessError`."""

    @operation
    async def get_task(self, task_id: str) -> Task:
        return self._services.board.get(task_id)

    @operation
    async def get_details(self, task_id: str) -> TaskDetails:
        details = self._services.task_history.get_task_details(task_id)
        record = details.worktree
        worktree = TaskWorktree(record.name, record.branch, record.is_retained) if record else None
        return TaskDetails(details.task, details.history, details.cost, details.plan, worktree, details.can_undo)

    @operation
    async def create_task(
        self, subject: str, description: str = "", blockers: Sequence[str] = (), check: str = ""
    ) -> Task:
        return self._services.tasks.create(USER, subject, description, blockers, check)

    @operation
    async def update_task(self, task_id: str, changes: TaskChanges) -> Task:
        return self._services.tasks.update(task_id, USER, changes)
