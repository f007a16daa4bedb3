"""Prevents a task from being merged into another branch than the one it started on, unless the user agrees."""

import asyncio

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.events import BranchSwitchRequest
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.workspace import Workspace


class BranchGuard:
    def __init__(self, session: Session, worktrees: WorktreeManager) -> None:
        self._session = session
        self._worktrees = worktrees
        self._head_change_events: set[asyncio.Event] = set()
        self._is_watching_head = False

    async def confirm_target_branch(self, agent: Agent, workspace: Workspace, checkout: TaskCheckout) -> None:
        """Wait until the user is on the original branch of `checkout`, or accepts the current branch.

        Raises `HarnessError` if the user refuses.
        """
        while (current_branch := await workspace.get_current_branch()) != (origin := checkout.record.origin):
            answer = await self._request_confirmation(agent, workspace, BranchSwitchRequest(origin, current_branch))
            if answer is False:
                raise HarnessError(
                    f"Nothing landed: {checkout.task} began on {origin}, and the workspace is now on "
                    f"{current_branch}. Your work is kept. Tell the lead; it can land once "
                    f"the user is back on {origin} or agrees.",
                    "branch_changed",
                )
            if answer:
                self._worktrees.records.update(checkout.task, origin=current_branch)

    async def _request_confirmation(
        self, agent: Agent, workspace: Workspace, request: BranchSwitchRequest
    ) -> bool | None:
        """Return the user's answer to `request`, or None if the branch changes first."""
        if not self._is_watching_head:
            self._is_watching_head = True
            self._session.watcher.watch_paths([workspace.repository.directory / "HEAD"], self._on_head_changed)
        self._head_change_events.add(head_changed := asyncio.Event())
        answer_task = asyncio.ensure_future(self._session.requests.ask(agent, request, bool))
        switch_task = asyncio.ensure_future(
            self._wait_for_branch_switch(workspace, request.current_branch, head_changed)
        )
        try:
            await asyncio.wait([answer_task, switch_task], return_when=asyncio.FIRST_COMPLETED)
            return bool(answer_task.result()) if answer_task.done() else switch_task.result()
        finally:
            self._head_change_events.discard(head_changed)
            answer_task.cancel()
            switch_task.cancel()
            await asyncio.wait([answer_task, switch_task])

    async def _wait_for_branch_switch(self, workspace: Workspace, branch: str, head_changed: asyncio.Event) -> None:
        while True:
            await head_changed.wait()
            head_changed.clear()
            if await workspace.get_current_branch() != branch:
                return

    def _on_head_changed(self) -> None:
        for event in self._head_change_events:
            event.set()
