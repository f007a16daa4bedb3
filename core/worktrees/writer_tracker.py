"""Tracks the calls, jobs and hooks of a task that may be changing its worktree."""

from collections.abc import Callable


class WriterTracker:
    def __init__(self) -> None:
        self._writers: list[Callable[[], bool]] = []
        self.start_count = 0

    def add_writer(self, is_running: Callable[[], bool]) -> None:
        """The writer is forgotten once `is_running` returns False."""
        self._writers = [*self._list_running(), is_running]
        self.start_count += 1

    def is_idle(self) -> bool:
        self._writers = self._list_running()
        return not self._writers

    def _list_running(self) -> list[Callable[[], bool]]:
        return [is_running for is_running in self._writers if is_running()]
