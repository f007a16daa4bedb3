"""Makes a worktree ready for commands: its dependencies, copied files, environment and setup command."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.worktrees import task_commands
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.events import WorktreeEventKind


class WorktreePreparer:
    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        emit_event: Callable[[str, WorktreeEventKind, str, str], None],
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._emit_event = emit_event
        self.before_setup_callbacks: list[Callable[[Agent, TaskCheckout, Mapping[str, str]], Awaitable[None]]] = []

    async def provision_files(self, checkout: TaskCheckout) -> None:
        snapshots = checkout.workspace.snapshots
        copy_paths = await snapshots.list_matching_files(self._session.settings.worktrees.copy)
        if copy_paths and isinstance(checkout.machine, RemoteHost):
            names = checkout.format_paths(copy_paths)
            text = f"The worktree on {checkout.machine.name} lacks {names}: files of worktrees.copy are never sent."
            self._emit_event(checkout.task, "setup", text, "")
        added = await checkout.host.provision_worktree(
            checkout.spec, await snapshots.list_untracked_paths(), copy_paths
        )
        await _record_provisioned_paths(checkout, added, added)

    async def restore_provisioned_files(self, checkout: TaskCheckout) -> None:
        """Provision `checkout` again if a provisioned path is missing, or commands would use the main checkout's."""
        status = await checkout.get_status()
        if status.state == "intact" and not status.is_provisioned:
            await self.provision_files(checkout)

    async def replace_provisioned_files(self, checkout: TaskCheckout) -> None:
        """Replace the provisioned files, and mark the setup command to run again. The old files are saved."""
        paths = checkout.record.provisioned_paths
        if paths or self._session.settings.worktrees.setup.strip():
            await checkout.commit(f"Work of {checkout.task}")  # or it would count as setup output
            checkout.update_record(durable=True, state="setup")
            directory = await checkout.host.move_files(checkout.spec, paths)
            checkout.update_record(provisioned_paths=(), provisioned_ns_by_path={})
            await self.provision_files(checkout)
            if paths:
                checkout.report_recovery(f"Dependencies are provided again; what was left of them is in {directory}.")
        checkout.needs_provisioning = False

    async def request_setup(self, checkout: TaskCheckout) -> None:
        """Mark the setup command to run in a worktree that was recreated on another machine."""
        if checkout.record.state != "setup" and self._session.settings.worktrees.setup.strip():
            await checkout.commit(f"Work of {checkout.task}")  # or it would count as setup output
            checkout.update_record(durable=True, state="setup")
        checkout.needs_setup = False

    async def build_environment(self, checkout: TaskCheckout) -> dict[str, str]:
        """Return the environment overrides for commands in `checkout`."""
        await self.restore_provisioned_files(checkout)
        return await checkout.host.build_environment(checkout.spec)

    async def run_setup_command(self, agent: Agent, checkout: TaskCheckout, env: dict[str, str]) -> None:
        """Run `worktrees.setup`, and record what it creates as provisioned. Raises `HarnessError` if it fails."""
        for callback in self.before_setup_callbacks:
            await callback(agent, checkout, env)
        if not (command := self._session.settings.worktrees.setup.strip()):
            return
        record = checkout.record  # ignored files that the author made before a repeated setup must still be saved
        authored = set((await checkout.list_untracked_files()).files) if record.head != record.base else set()
        authored.update(record.written_ignored_paths)
        checkout.begin_change()
        remote_host = checkout.machine if isinstance(checkout.machine, RemoteHost) else None
        if remote_host and await remote_host.restore_setup_output(checkout.spec, command):
            text = f"{remote_host.name} reused the output of the setup command, since the lock files are unchanged."
            self._emit_event(checkout.task, "setup", text, "")
        else:
            await self._execute_setup_command(agent, checkout, command, env)
        await checkout.exclude_files_added_since(checkout.record.head)
        untracked = await checkout.list_untracked_files()
        created_paths = [path for path in (*untracked.files, *untracked.empty_directories) if path not in authored]
        written_paths = [*created_paths, *untracked.generated_paths]
        await _record_provisioned_paths(checkout, created_paths, written_paths)
        await checkout.back_up_files()
        if (
            remote_host and record.head == record.base and not record.ignored_tree
        ):  # a task's own changes must not reach other tasks
            await remote_host.save_setup_output(
                checkout.spec, command, [*written_paths, *checkout.record.artifact_stamps]
            )

    async def _execute_setup_command(
        self, agent: Agent, checkout: TaskCheckout, command: str, env: dict[str, str]
    ) -> None:
        access = RunAccess(command, checkout.working_directory, approved=True)
        result = await task_commands.run_setup_command(self._permissions, agent, access, env)
        error_text = task_commands.describe_failure(result)
        text = f"The setup command `{task_commands.abbreviate_command(command)}` {error_text or 'passed'}."
        self._emit_event(checkout.task, "setup", text, result.text)
        if error_text:
            raise HarnessError(
                f"{text} The worktree of {checkout.task} cannot be used until it passes.\n{result.text}", "setup_failed"
            )

    async def repair_links(self, checkout: TaskCheckout) -> None:
        """Repair the links of `checkout` after the project directory or the data directory was renamed."""
        if await checkout.host.repair_links(checkout.spec):
            await _record_provisioned_paths(checkout, (), list(checkout.record.provisioned_ns_by_path))


async def _record_provisioned_paths(checkout: TaskCheckout, paths: Sequence[str], written_paths: Sequence[str]) -> None:
    """Record `paths` as provisioned, and the filesystem's current time for `written_paths`.

    A newer file under one of `written_paths` was written by a later command.
    """
    if paths or written_paths:
        now, record = await checkout.host.read_clock(checkout.spec), checkout.record
        checkout.update_record(
            provisioned_paths=tuple(dict.fromkeys((*record.provisioned_paths, *paths))),
            provisioned_ns_by_path=record.provisioned_ns_by_path | dict.fromkeys(written_paths, now),
        )
