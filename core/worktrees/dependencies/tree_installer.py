"""Gives worktrees and checks the packages that have landed, and keeps an agent's own install cheap."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.checks import CheckCommand
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.dependencies.commands import (
    list_installers,
    list_upgraded_packages,
    may_run_script,
    run_install,
)
from harness_tui.core.worktrees.dependencies.manifests import Install, list_required_installs
from harness_tui.core.worktrees.dependencies.pending import PendingInstalls
from harness_tui.core.worktrees.manager import WorktreeManager


class TreeInstaller:
    def __init__(
        self, session: Session, permissions: PermissionAuthorizer, worktrees: WorktreeManager, pending: PendingInstalls
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._worktrees = worktrees
        self._pending = pending
        self._installed_trees: dict[str, str] = {}  # by task: the workspace's tree whose packages its worktree has
        self._synced_bases: dict[str, str] = {}  # by task: the commit of that tree
        self._tasks_with_stubs: set[str] = set()

    async def prepare_new_worktree(self, agent: Agent, checkout: TaskCheckout, env: Mapping[str, str]) -> None:
        """Install what the user's checkout lacked during provisioning. This precedes `worktrees.setup`."""
        await self._record_base(checkout)
        if checkout.machine is not self._session.host and self._session.settings.worktrees.setup.strip():
            return  # on a worker, the setup command installs everything
        await self._install_in_worktree(
            agent, checkout, list(await self._pending.list_pending(checkout.record.synced_ns)), env
        )
        setup_command = self._session.settings.worktrees.setup
        if list_installers(setup_command) or (may_run_script(setup_command) and await _has_install_script(checkout)):
            await self._create_stubs(checkout)

    async def prepare_command(self, call: Call) -> None:
        """Install what a merge has added to the agent's worktree, and prepare for an install by `call`."""
        agent = call.agent
        task = self._worktrees.find_task_by_directory(agent.working_directory)
        if not task or not (checkout := await self._worktrees.find_checkout(task)):
            return
        if self._synced_bases.get(task) != checkout.record.base:
            installs = await self._list_missing_installs(task, await checkout.get_commit_tree(checkout.record.base))
            await self._record_base(checkout)
            await self._install_in_worktree(agent, checkout, installs, agent.env)
        command = str(call.arguments.get("command"))
        if installers := list_installers(command):
            await self._create_stubs(checkout)
            if "uv" in installers:
                agent.env.pop("UV_NO_SYNC", None)  # with it, `uv add` installs nothing
            if installers != {"uv"} and (names := list_upgraded_packages(command)) is not None:
                await checkout.host.copy_upgrade_dependents(checkout.spec, names)
        elif task in self._tasks_with_stubs:
            await checkout.host.copy_stale_dependents(checkout.spec)
        elif may_run_script(command) and await _has_install_script(checkout):
            await self._create_stubs(checkout)

    async def finish_command(self, call: Call) -> None:
        """Undo what an install by `call` has written about the worktree's own directory."""
        task = self._worktrees.find_task_by_directory(call.agent.working_directory)
        may_have_run_npm = task in self._tasks_with_stubs or "npm" in str(call.arguments.get("command"))
        if task and may_have_run_npm and (checkout := await self._worktrees.find_checkout(task)):
            await checkout.host.restore_lock_file_name(checkout.spec)

    async def build_check_setup(
        self,
        agent: Agent,
        check: CheckCommand,
        setup: CheckCommand | None,
        tasks: Sequence[str],
        base: str,
        tree: str = "",
    ) -> CheckCommand | None:
        """Return `setup`, after the installs for what has landed in the commit `base` since `tasks` were provisioned.

        With `tree`, what it requires beyond `base` is installed too. A failed install does not fail the check, which
        may not need the package.
        """
        installs = list(await self._pending.list_pending())
        for task in tasks:
            if self._synced_bases.get(task, base) != base and (checkout := await self._worktrees.find_checkout(task)):
                installs += await self._list_missing_installs(task, await checkout.get_commit_tree(base))
        workspace, lines = await self._worktrees.get_workspace(), []
        if tree:
            installs += await list_required_installs(workspace.git, workspace.repository.root, base, tree)
        is_sandboxed = (setup or check).is_sandboxed
        for install in dict.fromkeys(installs):
            access = RunAccess(install.tree_command, workspace.repository.root / install.directory)
            decision = await self._permissions.preview_decision(agent, access)
            is_sandboxed = is_sandboxed or (not setup and decision.confinement != "no")
            if decision.verdict == "allow" or (
                decision.verdict == "ask" and is_sandboxed and not decision.requires_user
            ):
                directory = posixpath.relpath(f"/{install.directory}", f"/{workspace.repository.prefix}")
                lines.append(f"(cd {shlex.quote(f'./{directory}')} && {install.tree_command}) || true")
        if not lines:
            return setup
        text = "\n".join([*lines, *([setup.text] if setup else [])])
        return CheckCommand(text, check.agent, check.timeout, is_sandboxed, check.max_output_chars)

    async def _list_missing_installs(self, task: str, tree: str) -> list[Install]:
        """After a restart, it is not known what the worktree has, so the pending installs are repeated."""
        if task not in self._installed_trees:
            return list(await self._pending.list_pending())
        workspace = await self._worktrees.get_workspace()
        try:
            old_tree = self._installed_trees[task]
            return list(await list_required_installs(workspace.git, workspace.repository.root, old_tree, tree))
        except HarnessError:  # the store has dropped the old tree
            return list(await self._pending.list_pending())

    async def _record_base(self, checkout: TaskCheckout) -> None:
        base = checkout.record.base
        self._installed_trees[checkout.task] = await checkout.get_commit_tree(base)
        self._synced_bases[checkout.task] = base

    async def _create_stubs(self, checkout: TaskCheckout) -> None:
        await checkout.host.create_package_stubs(checkout.spec)
        self._tasks_with_stubs.add(checkout.task)

    async def _install_in_worktree(
        self, agent: Agent, checkout: TaskCheckout, installs: Sequence[Install], env: Mapping[str, str]
    ) -> None:
        for install in installs:
            command = install.tree_command
            if list_installers(command):
                await self._create_stubs(checkout)
            try:
                await run_install(self._permissions, agent, RunAccess(command, checkout.root / install.directory), env)
            except HarnessError as error:
                text = f"New dependencies have landed, but `{command}` did not install them in the worktree."
                self._worktrees.emit_event(checkout.task, "setup", text, str(error))
                agent.post_message(create_note(f"{text} {error}"), trigger_turn=False)
            else:
                self._worktrees.emit_event(checkout.task, "setup", f"`{command}` installed the new dependencies.")


async def _has_install_script(checkout: TaskCheckout) -> bool:
    has_modules = any(posixpath.basename(path) == "node_modules" for path in checkout.spec.provisioned_paths)
    return has_modules and await checkout.host.has_install_script(checkout.spec)
