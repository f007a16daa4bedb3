"""The merges that are in the scheduler, each with the future on which its author waits."""

import asyncio
import time
from dataclasses import dataclass

from harness_tui.core.merge.pending_merge import MergeOutcome, PendingMerge
from harness_tui.core.merge.scheduling.model import Entry
from harness_tui.core.merge.scheduling.scheduler import Scheduler


@dataclass(frozen=True)
class _Waiter:
    merge: PendingMerge
    outcome: asyncio.Future[MergeOutcome]


class WaitingMerges:
    def __init__(self) -> None:
        self.scheduler = Scheduler(time.monotonic, max_parallel_checks=1)
        self.changed = asyncio.Event()  # the scheduler has to decide again
        self._waiters: dict[Entry, _Waiter] = {}

    def __bool__(self) -> bool:
        return bool(self._waiters)

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._waiters

    def get_merge(self, entry: Entry) -> PendingMerge:
        return self._waiters[entry].merge

    def add_merge(self, entry: Entry, merge: PendingMerge) -> asyncio.Future[MergeOutcome]:
        self._waiters[entry] = _Waiter(merge, asyncio.get_running_loop().create_future())
        self.scheduler.add_entry(entry)
        self.changed.set()
        return self._waiters[entry].outcome

    def finish_entry(self, entry: Entry, outcome: MergeOutcome | Exception) -> None:
        """Take `entry` out of the scheduler and give its author `outcome`, unless it has one already."""
        if (waiter := self._waiters.pop(entry, None)) is None:
            return
        if entry in self.scheduler.entries:
            self.scheduler.remove_entry(entry)
        if isinstance(outcome, Exception):
            waiter.outcome.set_exception(outcome)
        else:
            waiter.outcome.set_result(outcome)
        self.changed.set()

    def fail_entries(self, error: Exception) -> None:
        for entry in list(self._waiters):
            self.finish_entry(entry, error)
