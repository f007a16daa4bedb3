"""Authorises checks, and has the host run them."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.checks import (
    CheckCommand,
    CheckListener,
    CheckResult,
    CheckStarted,
    TreeCheck,
    WorktreeInputs,
)
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper
from harness_tui.core.merge.checks.cluster_runner import ClusterCheckRunner
from harness_tui.core.merge.checks.output_buffer import CheckOutputBuffer
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.worktrees import task_commands
from harness_tui.core.worktrees.manager import WorktreeManager

if TYPE_CHECKING:
    from harness_tui.core.cluster.slots import SlotAllocator
    from harness_tui.core.worktrees.dependencies.tree_installer import TreeInstaller

__all__ = ["AuthorizedCheck", "CheckCandidate", "CheckResult", "CheckRunner"]

OutputListener = Callable[[str], object]


@dataclass(frozen=True)
class AuthorizedCheck:
    """A command that may run any number of times, also concurrently."""

    agent: Agent
    host_command: CheckCommand
    setup: CheckCommand | None  # the setting worktrees.setup

    @property
    def command(self) -> str:
        return self.host_command.text

    @property
    def is_sandboxed(self) -> bool:
        return self.host_command.is_sandboxed

    @property
    def key(self) -> tuple[str, bool]:
        """Checks with equal keys may share one run."""
        return self.command, self.is_sandboxed


@dataclass(frozen=True)
class CheckCandidate:
    tree: str
    base: str  # the commit that the changes under check are relative to
    tasks: tuple[str, ...] = ()  # whose worktrees supply declared packages; a removed worktree is skipped


class CheckRunner:
    """Runs any number of checks concurrently. Cancelling a run ends its processes before the cancellation returns."""

    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        worktrees: WorktreeManager,
        slots: SlotAllocator | None = None,
        tree_installer: TreeInstaller | None = None,
    ) -> None:
        """With `slots`, a check on a tree runs on the cluster. With `tree_installer`, it has the landed packages."""
        self._tree_installer = tree_installer
        self._cluster_runner = ClusterCheckRunner(session, worktrees, slots) if slots else None
        self._session = session
        self._permissions = permissions
        self._worktrees = worktrees

    async def authorize(
        self,
        agent: Agent | None,
        command: str,
        task: str = "",
        *,
        unsandboxed: bool = False,
        approved: bool = False,
        call: Call | None = None,
    ) -> AuthorizedCheck:
        """Authorise `command`, which may prompt the user. Raises `DeniedError` if it is not permitted.

        Without `agent`, the lead's mode and rules apply. Rules evaluate the command in the worktree of `task`, where a
        disposable tree is writable. `approved` is for a command from trusted settings, and `unsandboxed` for one that
        the user has approved to run outside the sandbox.
        """
        agent, settings = agent or self._session.lead, self._session.settings.worktrees
        directory, mapper = agent.working_directory, None
        if checkout := await self._worktrees.find_checkout(task):
            directory = checkout.working_directory
            mapper = WorktreePathMapper((await self._worktrees.get_workspace()).repository.root, checkout.root)

        async def authorize_command(text: str, *, unsandboxed: bool, approved: bool) -> CheckCommand:
            mapped_text = os.fsdecode(mapper.rewrite_paths(os.fsencode(text))) if mapper else text
            access = RunAccess(mapped_text, directory, unsandboxed, approved)
            is_sandboxed = (await self._permissions.authorize(agent, access, call)).confinement is not None
            return CheckCommand(text, agent.name, settings.timeout, is_sandboxed, task_commands.get_output_limit(call))

        host_command = await authorize_command(command, unsandboxed=unsandboxed, approved=approved or unsandboxed)
        setup = settings.setup.strip() if checkout or not task else ""  # a task without a worktree is checked in place
        host_setup = await authorize_command(setup, unsandboxed=False, approved=True) if setup else None
        return AuthorizedCheck(agent, host_command, host_setup)

    def create_output_buffer(self) -> CheckOutputBuffer:
        return CheckOutputBuffer(self._session.config.redact)

    async def run_in_place(self, check: AuthorizedCheck, on_output: OutputListener | None = None) -> CheckResult:
        """Run `check` in its agent's own directory."""
        agent = check.agent
        return await agent.host.checks.run_in_directory(
            check.host_command, agent.working_directory, agent.env, listener=_create_listener(on_output, None)
        )

    async def run_on_tree(
        self,
        check: AuthorizedCheck,
        candidate: CheckCandidate,
        on_output: OutputListener | None = None,
        on_started: Callable[[], object] | None = None,
    ) -> CheckResult:
        """Run `check` on `candidate`. `on_started` is called whenever the tree is ready and the command starts."""
        tree_check = await self._build_tree_check(check, candidate, None, None)
        listener = _create_listener(on_output, on_started)
        if self._cluster_runner is None:
            return await self._session.host.checks.run_on_tree(tree_check, listener=listener)
        build_local_check = partial(self._add_declared_installs, check, candidate, tree_check)
        return await self._cluster_runner.run_check(tree_check, candidate.tasks, listener, build_local_check)

    async def regenerate(
        self,
        check: AuthorizedCheck,
        candidate: CheckCandidate,
        paths: Sequence[str],
        on_output: OutputListener | None = None,
        directory: str | None = None,
    ) -> CheckResult:
        """Run `check` on `candidate`. The result's tree has `paths` as the command left them, and no other edit.

        `paths` and the working `directory`, by default the workspace, are relative to the repository's root.
        """
        tree_check = await self._build_tree_check(check, candidate, tuple(paths), directory)
        listener = _create_listener(on_output, None)
        if self._cluster_runner is None:
            return await self._session.host.checks.run_on_tree(tree_check, listener=listener)
        return await self._cluster_runner.run_in_slot(tree_check, candidate.tasks, listener)

    async def _add_declared_installs(
        self, check: AuthorizedCheck, candidate: CheckCandidate, tree_check: TreeCheck
    ) -> TreeCheck:
        """Return `tree_check` with installs of the packages that `candidate` adds, whose authors' copies are remote."""
        if self._tree_installer is None:
            return tree_check
        setup = await self._tree_installer.build_check_setup(
            check.agent, check.host_command, check.setup, candidate.tasks, candidate.base, candidate.tree
        )
        return replace(tree_check, setup=setup)

    async def _build_tree_check(
        self,
        check: AuthorizedCheck,
        candidate: CheckCandidate,
        output_paths: tuple[str, ...] | None,
        directory: str | None,
    ) -> TreeCheck:
        worktrees = await asyncio.gather(*map(self._list_worktree_inputs, candidate.tasks))
        setup = check.setup if output_paths is None else None  # an install would fail on an outdated lock file
        if self._tree_installer and output_paths is None:
            setup = await self._tree_installer.build_check_setup(
                check.agent, check.host_command, setup, candidate.tasks, candidate.base
            )
        return TreeCheck(
            check.host_command,
            candidate.tree,
            candidate.base,
            tuple(filter(None, worktrees)),
            setup,
            tuple(self._session.settings.worktrees.copy),
            output_paths,
            directory,
        )

    async def _list_worktree_inputs(self, task: str) -> WorktreeInputs | None:
        """Return None if the worktree of `task` is missing or is being removed."""
        if (checkout := await self._worktrees.find_checkout(task)) is None:
            return None
        try:
            untracked = await checkout.list_untracked_files()
            times = checkout.record.provisioned_ns_by_path
        except (HarnessError, OSError):
            return None  # without its packages, the check can only fail
        return WorktreeInputs(checkout.root, times, untracked.generated_paths, untracked.unmerged_paths)


def _create_listener(on_output: OutputListener | None, on_started: Callable[[], object] | None) -> CheckListener:
    def dispatch_event(event: str | CheckStarted) -> None:
        if isinstance(event, str) and on_output:
            on_output(event)
        elif isinstance(event, CheckStarted) and on_started:
            on_started()

    return dispatch_event
