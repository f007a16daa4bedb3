"""Opens a task's worktree on the machine where its owner is to work: a cluster's worker, or this one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.tool import Call
from harness_tui.core.cluster.events import AgentHostChanged
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.interface import Host
from harness_tui.core.host.remote import RemoteHost, get_loss_error
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.locks import run_shielded
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.authorization.remote_policy import RemotePolicy
from harness_tui.core.worktrees.manager import WorktreeInfo, WorktreeManager

if TYPE_CHECKING:
    from harness_tui.core.cluster.slots import SlotAllocator

IDLE_TIMEOUT_SECONDS = 3
"""After this time, an idle teammate gives up its slot to a task that waits. It may be waiting for that very task."""

_MAX_OPEN_ATTEMPTS = 5  # the setup command may be what ends its workers
_LOSS_NOTE = (
    "{} Your worktree is restored from the copy of your last completed tool call, in a new directory. Running jobs, "
    "secret files and ignored files that no file tool wrote are gone. An interrupted command is not run again; decide "
    "whether to repeat it."
)


class TaskHosts:
    def __init__(
        self, worktrees: WorktreeManager, jobs: JobManager, get_slots: Callable[[], SlotAllocator | None]
    ) -> None:
        """`get_slots` returns None if the session uses no cluster."""
        self._worktrees = worktrees
        self._jobs = jobs
        self._get_slots = get_slots

    def needs_slot(self, agent: Agent) -> bool:
        return agent.role.kind == "teammate" and self._get_slots() is not None

    async def open_worktree(self, agent: Agent, task: str, reclaim_slots: Callable[[], None]) -> WorktreeInfo:
        """Wait for a slot if `agent` needs one, assign its host, and open the worktree of `task` there.

        `reclaim_slots` is called periodically during the wait. Raises `HarnessError`, and then holds no slot.
        """
        if agent.role.kind != "teammate" or not (slots := self._get_slots()):
            return await self._worktrees.open(agent, task, machine=agent.host)
        attempt_count = 0
        while True:
            attempt_count += 1
            host = await slots.acquire_task_slot(agent, task, reclaim_slots)
            try:
                _assign_host(agent, host)
                agent.set_activity("running", f"preparing the worktree of {task}")
                return await self._worktrees.open(agent, task, machine=host)
            except BaseException as error:
                should_retry = isinstance(error, HarnessError) and get_loss_error(host)
                _assign_host(agent, None)
                await run_shielded(slots.release_task_slot(task))
                if not should_retry or attempt_count == _MAX_OPEN_ATTEMPTS:
                    raise

    async def prefetch_call(self, call: Call) -> None:
        """Ask the worker of the calling agent, if it has one, for all that `call` is expected to need."""
        if isinstance(host := call.agent.host, RemotePolicy):
            checkout = None if call.agent.parent else await self._worktrees.find_checkout(call.agent.task)
            await host.prefetch_call(call, checkout.spec if checkout and checkout.machine is call.agent.host else None)

    def leave_host(self, agent: Agent, reports_loss: bool = False) -> None:
        """Move `agent` back to this machine. With `reports_loss`, tell it if its worker was lost."""
        if reports_loss and (error := get_loss_error(agent.host)) and agent.session.running:
            agent.post_message(create_note(_LOSS_NOTE.format(error)), trigger_turn=False)
        _assign_host(agent, None)

    def has_slot(self, task: str) -> bool:
        return bool((slots := self._get_slots()) and slots.has_slot(task))

    async def release_slot(self, task: str) -> None:
        if slots := self._get_slots():
            await slots.release_task_slot(task)

    def is_slot_unused(self, agent: Agent) -> bool:
        """Return whether `agent` holds a slot, has been idle for a while, and runs no job."""
        return (
            self.has_slot(agent.task)
            and not agent.busy
            and time.time() - agent.activity.started_at > IDLE_TIMEOUT_SECONDS
            and not any((job.agent, job.state) == (agent.name, "running") for job in self._jobs.list_jobs())
        )


def _assign_host(agent: Agent, host: Host | None) -> None:
    remote_host = host if isinstance(host, RemoteHost) else None
    if remote_host or isinstance(agent.assigned_host, RemoteHost):
        agent.assigned_host = host if remote_host else None
        agent.session.emit(AgentHostChanged(agent.name, remote_host.name if remote_host else ""))
