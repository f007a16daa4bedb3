"""Connects the installers to the session. They are imported on first use, since most sessions have no worktree."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError
from harness_tui.core.worktrees.events import WorktreeEvent

if TYPE_CHECKING:
    from harness_tui.core.agent.agent import Agent
    from harness_tui.core.agent.session import Session
    from harness_tui.core.agent.tool import Call, ToolOutcome
    from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
    from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
    from harness_tui.core.worktrees.checkout import TaskCheckout
    from harness_tui.core.worktrees.dependencies.checkout_installer import CheckoutInstaller
    from harness_tui.core.worktrees.dependencies.pending import PendingInstalls
    from harness_tui.core.worktrees.dependencies.tree_installer import TreeInstaller
    from harness_tui.core.worktrees.manager import WorktreeManager


class DependencyCallbacks:
    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        permissions: PermissionAuthorizer,
        worktrees: WorktreeManager,
    ) -> None:
        self._session = session
        self._rule_set = rule_set
        self._permissions = permissions
        self._worktrees = worktrees
        self._checkout_installer: CheckoutInstaller | None = None
        session.subscribe(WorktreeEvent, self._on_worktree_event)

    @cached_property
    def tree_installer(self) -> TreeInstaller:
        from harness_tui.core.worktrees.dependencies.tree_installer import TreeInstaller

        return TreeInstaller(self._session, self._permissions, self._worktrees, self._pending)

    async def on_before_setup(self, agent: Agent, checkout: TaskCheckout, env: Mapping[str, str]) -> None:
        await self.tree_installer.prepare_new_worktree(agent, checkout, env)

    async def on_before_tool(self, call: Call) -> None:
        if self._is_worktree_command(call):
            await self.tree_installer.prepare_command(call)

    async def on_after_tool(self, call: Call, outcome: ToolOutcome) -> ToolOutcome:
        if self._is_worktree_command(call):
            with suppress(HarnessError, OSError):  # the command's result matters more than a name in a lock file
                await self.tree_installer.finish_command(call)
        return outcome

    def resume_installs(self) -> None:
        """Offer the installs that are still pending, since the app may have exited with the prompt open."""
        if self._session.requests.interactive and self._worktrees.records.list_merges("landed", 1):
            self._offer_installs()

    async def wait_for_installs(self) -> bool:
        return await self._checkout_installer.wait_for_installs() if self._checkout_installer else False

    @cached_property
    def _pending(self) -> PendingInstalls:
        from harness_tui.core.worktrees.dependencies.pending import PendingInstalls

        return PendingInstalls(self._worktrees, self._session.paths.project / "installs.json")

    def _is_worktree_command(self, call: Call) -> bool:
        return call.request.name == "bash" and call.agent.working_directory != self._session.paths.workspace

    def _on_worktree_event(self, event: WorktreeEvent) -> None:
        if event.kind == "landed":
            self._offer_installs()

    def _offer_installs(self) -> None:
        from harness_tui.core.worktrees.dependencies.checkout_installer import CheckoutInstaller

        self._checkout_installer = self._checkout_installer or CheckoutInstaller(
            self._session, self._rule_set, self._permissions, self._worktrees, self._pending
        )
        self._checkout_installer.handle_landing()
