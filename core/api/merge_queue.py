"""The merge queue, as the user watches and controls it. `MergeQueueChanged` reports each change."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.merge.events import QueueEntry
from harness_tui.core.merge.live_queue import LiveQueue

__all__ = ["MergeQueueApi"]


class MergeQueueApi(Facade):
    """The operations also apply to another app's entries. A task that is not in the queue raises `HarnessError`."""

    @property
    def _queue(self) -> LiveQueue:
        return self._services.merge_queue.live_queue

    @operation
    async def list_entries(self) -> tuple[QueueEntry, ...]:
        return self._queue.list_entries(self._queue.owner)

    @operation
    async def get_check_output(self, task_id: str) -> str:
        """Return the end of the redacted output of the task's latest checks; empty unless its entry `is_local`."""
        entry = self._queue.entries.get(task_id)
        return entry.get_output() if entry else ""

    @operation
    async def cancel_check(self, task_id: str) -> None:
        """Stop the task's running checks, and send its author their output. The rest of its batch is checked again."""
        self._queue.request_stop(task_id, "cancel")
        self._queue.refresh()

    @operation
    async def remove_entry(self, task_id: str) -> None:
        """Return the task to its author, who is told not to complete it again unasked. Its work is kept."""
        self._queue.request_stop(task_id, "remove")
        self._queue.refresh()

    @operation
    async def move_entry(self, task_id: str, position: int) -> None:
        """Move the task to `position`, counted from 1. Batches that are being checked stay ahead of it."""
        self._queue.move_entry(task_id, position)
        self._queue.refresh()
