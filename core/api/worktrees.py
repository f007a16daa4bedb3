"""Task worktrees and landed tasks."""

from msgspec import Struct

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.merge.queue import MergeResult

__all__ = ["MergeResult", "WorktreeInfo", "WorktreesApi"]


class WorktreeInfo(Struct, frozen=True):
    task_id: str
    name: str
    kept: bool  # it is not removed when its task lands
    agent: str  # the agent that works in it; empty if none does


class WorktreesApi(Facade):
    @operation
    async def list_worktrees(self) -> tuple[WorktreeInfo, ...]:
        worktrees = self._services.worktrees
        agents = {
            worktrees.find_task_by_directory(agent.working_directory): agent.name
            for agent in self._session.agents.values()
        }
        return tuple(
            WorktreeInfo(record.task, record.name, record.is_retained, agents.get(record.task, ""))
            for record in worktrees.list_worktrees()
        )

    @operation
    async def list_landed_tasks(self) -> tuple[MergeResult, ...]:
        """Return the landings that can be undone, newest first."""
        return tuple(self._services.merge_queue.list_undoable_merges())

    @operation
    async def get_diff(self, task_id: str) -> str:
        """Return the task's patch: as it landed, or else as its worktree is now."""
        return await self._services.worktrees.get_diff(task_id)

    @operation
    async def set_kept(self, task_id: str, kept: bool) -> None:
        await self._services.worktrees.set_retained(task_id, kept)

    @operation
    async def remove_worktree(self, task_id: str) -> str:
        """Remove the task's worktree, and return the ref that saves its unlanded work; empty if there was none."""
        return await self._services.worktrees.remove(task_id)

    @operation
    async def undo_landing(self, task_id: str) -> tuple[str, ...]:
        """Revert one landed task in the workspace, and return the paths that changed."""
        return await self._services.merge_queue.undo_merge(task_id)
