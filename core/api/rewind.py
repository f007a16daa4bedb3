"""Restoring files and the conversation to a checkpoint."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.checkpoints.rewind import FileRevert, RewindPlan, RewindPoint

__all__ = ["FileRevert", "RewindApi", "RewindPlan", "RewindPoint"]


class RewindApi(Facade):
    @operation
    async def list_points(self) -> tuple[RewindPoint, ...]:
        return tuple(await self._services.rewinder.list_points())

    @operation
    async def can_undo(self) -> bool:
        return self._services.rewinder.can_undo

    @operation
    async def plan_rewind(self, entry_id: int) -> RewindPlan:
        """Preview a rewind to before the user message `entry_id`."""
        return await self._services.rewinder.plan_rewind(entry_id)

    @operation
    async def plan_undo(self) -> RewindPlan:
        """Preview the reversal of the last rewind."""
        return await self._services.rewinder.plan_undo()

    @operation
    async def apply_plan(
        self, plan: RewindPlan, files: bool, conversation: bool, include_external_changes: bool
    ) -> str:
        """Carry out `plan`, and return the text of the user message that it removed, if any."""
        return await self._services.rewinder.apply_plan(plan, files, conversation, include_external_changes)

    @operation
    async def get_diff(self) -> str:
        """Return the patch of all that this conversation has changed."""
        return await self._services.rewinder.format_session_diff()
