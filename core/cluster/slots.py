"""Gives tasks and checks their slots: leases on workers, or this machine's `cluster.local_slots`.

A check may also borrow the slot of a task. So teammates that hold every slot while they wait for their checks cannot
starve the merge queue.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.remote_host import ClusterHost, ClusterHostFactory
from harness_tui.core.host.interface import Host
from harness_tui.core.host.remote import get_loss_error
from harness_tui.core.locks import run_shielded
from harness_tui.core.worktrees.manager import WorktreeManager

_CHECK_PRIORITY = 1
_POLL_SECONDS = 1.0
_BUSY_SLOT_TIMEOUT_SECONDS = 20  # after this wait, a check shares the slot of a teammate that is still working


@dataclass(eq=False)
class _Slot:
    host: Host
    agent: Agent | None = None  # of the task that holds it
    is_checking: bool = False


class SlotAllocator:
    def __init__(
        self,
        session: Session,
        host_factory: ClusterHostFactory,
        worktrees: WorktreeManager,
        queued_tasks: Collection[str],
    ) -> None:
        """`queued_tasks` is a live view of the tasks in the merge queue."""
        self._session = session
        self._host_factory = host_factory
        self._worktrees = worktrees
        self._queued_tasks = queued_tasks
        self._slots_by_task: dict[str, _Slot] = {}
        self._used_local_count = 0
        self._changed = asyncio.Event()
        self._reported_reasons: set[str] = set()

    async def acquire_task_slot(self, agent: Agent, task: str, reclaim_slots: Callable[[], None]) -> Host:
        """Wait for a slot for `task`, and return its host. `reclaim_slots` is called periodically during a wait.

        Raises `ClusterError` if the cluster cannot be used.
        """

        def on_wait(reason: str) -> None:
            agent.set_activity("running", f"waiting for {reason}")

        slot = await self._acquire_slot(f"{task} {agent.name}", 0, on_wait, lambda _: reclaim_slots())
        slot.agent = agent
        self._slots_by_task[task] = slot
        if isinstance(slot.host, ClusterHost):
            self._session.run_in_background(self._recover_from_loss(task, slot, slot.host))
        self._notify_waiters()
        return slot.host

    async def release_task_slot(self, task: str) -> None:
        """Move the worktree of `task` to this machine, and free its slot. A check that has borrowed it continues."""
        if slot := self._slots_by_task.pop(task, None):
            try:
                await self._worktrees.move_to_engine(task)
            finally:
                slot.agent = None
                if not slot.is_checking:
                    await self._free_slot(slot)

    def has_slot(self, task: str) -> bool:
        return task in self._slots_by_task

    @asynccontextmanager
    async def use_check_slot(self, tasks: Sequence[str], required_task: str = "") -> AsyncIterator[Host]:
        """Yield a host for one check of `tasks`. It is that of `required_task`, as long as that has one."""
        while (slot := self._slots_by_task.get(required_task)) and slot.is_checking:
            await self._changed.wait()
        slot = self._borrow_slot(lambda task, _: task in tasks) or await self._acquire_slot(
            f"check of {' '.join(tasks) or 'the workspace'}", _CHECK_PRIORITY, lambda _: None, self._borrow_any_slot
        )
        slot.is_checking = True
        try:
            yield slot.host
        finally:
            slot.is_checking = False
            self._notify_waiters()
            if slot.agent is None:
                await run_shielded(self._free_slot(slot))

    async def close(self) -> None:
        """Bring every worktree back to this machine, and disconnect."""
        try:
            await asyncio.gather(*map(self.release_task_slot, list(self._slots_by_task)), return_exceptions=True)
        finally:
            await self._host_factory.close()

    def _borrow_any_slot(self, waited_seconds: float) -> _Slot | None:
        slot = self._borrow_slot(lambda task, agent: task in self._queued_tasks or not agent.busy)
        return slot or self._borrow_slot(lambda *_: waited_seconds > _BUSY_SLOT_TIMEOUT_SECONDS)

    def _borrow_slot(self, is_eligible: Callable[[str, Agent], bool]) -> _Slot | None:
        for task, slot in self._slots_by_task.items():
            if slot.agent and not (slot.is_checking or get_loss_error(slot.host)) and is_eligible(task, slot.agent):
                slot.is_checking = True
                return slot
        return None

    def _take_local_slot(self) -> _Slot | None:
        if self._used_local_count >= self._session.settings.cluster.local_slots:
            return None
        self._used_local_count += 1
        return _Slot(self._session.host)

    async def _acquire_slot(
        self,
        label: str,
        priority: int,
        on_wait: Callable[[str], None],
        find_alternative: Callable[[float], _Slot | None],
    ) -> _Slot:
        """Return a free slot. While the cluster has none, `find_alternative` gets the seconds waited so far."""
        if slot := self._take_local_slot():
            return slot
        wait_start_time: float | None = None
        wait_reason = ""

        def report_wait(reason: str) -> None:
            nonlocal wait_start_time, wait_reason
            wait_reason = reason
            wait_start_time = wait_start_time or time.monotonic()
            on_wait(reason)
            self._notify_waiters()

        request = asyncio.create_task(self._host_factory.open_host(label, priority, report_wait))
        request.add_done_callback(lambda _: self._notify_waiters())
        try:
            while not request.done():
                slot = self._take_local_slot()
                if slot or (wait_start_time and (slot := find_alternative(time.monotonic() - wait_start_time))):
                    self._session.run_in_background(_withdraw_request(request))
                    return slot
                self._report_wait(label, wait_reason)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._changed.wait()
        except BaseException:
            await run_shielded(_withdraw_request(request))
            raise
        return _Slot(request.result())

    def _report_wait(self, label: str, reason: str) -> None:
        """Warn once for each reason, since a headless run shows no activity. A loss allows the warnings again."""
        if reason and reason not in self._reported_reasons:
            self._reported_reasons.add(reason)
            self._session.emit_alert(f"Waiting for {reason} ({label}). See `harness-tui cluster status`.")

    async def _free_slot(self, slot: _Slot) -> None:
        if isinstance(slot.host, ClusterHost):
            await slot.host.lease.release()
        else:
            self._used_local_count -= 1
        self._notify_waiters()

    async def _recover_from_loss(self, task: str, slot: _Slot, host: ClusterHost) -> None:
        """Restore the worktree here, so that the merge queue and the user do not have to wait for its next worker."""
        error = await host.lease.wait_until_ended()
        if self._slots_by_task.get(task) is slot:
            self._reported_reasons.clear()
            self._session.emit_alert(f"{error} {task} continues from its last copy once it has a slot.")
            await self._worktrees.move_to_engine(task, only_from=host)

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


async def _withdraw_request(request: asyncio.Task[ClusterHost]) -> None:
    request.cancel()
    await asyncio.wait([request])
    if not request.cancelled() and not request.exception():
        await request.result().lease.release()
