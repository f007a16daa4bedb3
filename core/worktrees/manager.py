"""The lifecycle of task worktrees, from creation to removal."""

from __future__ import annotations

import asyncio
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.interface import Host
from harness_tui.core.host.path_lookup import evaluate_on_host, has_entry
from harness_tui.core.host.remote import RemoteHost, get_loss_error
from harness_tui.core.host.worktrees import WorktreeDeletedError
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.worktrees import migration, naming, saved_work
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.events import WorktreeEvent, WorktreeEventKind
from harness_tui.core.worktrees.preparation import WorktreePreparer
from harness_tui.core.worktrees.recovery import recover_worktree
from harness_tui.core.worktrees.store import WorktreeRecord, WorktreeStore
from harness_tui.core.worktrees.task_patches import TreeRange, format_task_patch
from harness_tui.core.worktrees.workspace import Workspace, WorkspaceLocator


class WorktreeInfo(Struct, frozen=True):
    task: str
    name: str
    path: Path  # the agent's working directory, which corresponds to the workspace
    branch: str
    env: dict[str, str]


class WorktreeManager:
    def __init__(self, session: Session, locator: WorkspaceLocator, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._locator = locator
        self._preparer = WorktreePreparer(session, permissions, self.emit_event)
        self.before_setup_callbacks = self._preparer.before_setup_callbacks
        self.records = WorktreeStore(session.store)
        self._is_store_open = False
        self._checkouts: dict[str, TaskCheckout] = {}
        self._open_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._removal_tasks: set[asyncio.Task[None]] = set()

    async def is_available(self) -> bool:
        """Return whether the workspace is in a git repository that supports worktrees."""
        return await self._locator.find_workspace() is not None

    async def get_workspace(self) -> Workspace:
        """Return the workspace, opening the private store on first use. Raises `HarnessError` outside git."""
        if workspace := await self._locator.find_workspace():
            if not self._is_store_open:
                await self._open_store(workspace)
            return workspace
        raise HarnessError(
            f"{self._session.paths.workspace} is not in a git repository, so tasks have no worktrees.", "unsupported"
        )

    async def find_checkout(self, task: str) -> TaskCheckout | None:
        if (record := self.records.find_worktree(task)) is None:
            return None
        workspace = await self.get_workspace()
        if task not in self._checkouts or self._checkouts[task].ref != f"refs/heads/{record.branch}":
            # A worktree that was transferred to `task` may still be cached under its earlier task.
            self._checkouts = {key: each for key, each in self._checkouts.items() if each.name != record.name}
            self._checkouts[task] = self._create_checkout(workspace, record)
        return self._checkouts[task]

    def _create_checkout(self, workspace: Workspace, record: WorktreeRecord) -> TaskCheckout:
        report = partial(self._report_recovery, record.task)
        return TaskCheckout(workspace, self._session.host, self.records, record, report)

    def find_task_by_directory(self, directory: Path) -> str:
        """Return the task whose open worktree has the working directory `directory`, or ""."""
        return next((task for task, each in self._checkouts.items() if each.working_directory == directory), "")

    async def is_damaged(self, task: str) -> bool:
        """Return whether the worktree of `task` must be opened again. Without its `.git`, git finds the main checkout.

        It is cheap enough to call before every step.
        """
        if (checkout := self._checkouts.get(task)) is None:
            return False
        if checkout.needs_provisioning or self.records.find_worktree(task) is None:
            return True
        return (await checkout.get_status()).state != "intact"

    async def open(self, agent: Agent, task: str, name: str = "", machine: Host | None = None) -> WorktreeInfo:
        """Return the worktree of `task`, creating it as `name` from the current workspace if it has none.

        With `machine`, it is moved there first.
        Raises `HarnessError` if `name` is invalid or taken, the worktree is damaged, or the setup command fails.
        """
        async with self._open_locks.setdefault(task, asyncio.Lock()):
            await self._wait_for_removals()
            checkout = await self.find_checkout(task) or await self._register_worktree(task, name)
            if name and name != checkout.name:
                raise HarnessError(f"{task} already has the worktree {checkout.name}.", "already_exists")
            async with checkout.lock:
                if machine and machine is not checkout.machine:
                    await self._move_worktree(checkout, machine)
                if checkout.record.state == "making":
                    await self._create_worktree(agent, checkout)
                await checkout.workspace.store.synchronize()
                await recover_worktree(checkout)
                if checkout.needs_provisioning:
                    await self._preparer.replace_provisioned_files(checkout)
                env = await self._preparer.build_environment(checkout)
                if checkout.needs_setup and checkout.machine is agent.host:
                    await self._preparer.request_setup(checkout)
                if checkout.record.state == "setup":
                    await self._preparer.run_setup_command(agent, checkout, env)
                    if isinstance(checkout.machine, RemoteHost):  # there, only the setup command creates environments
                        env = await self._preparer.build_environment(checkout)
                self.records.update(task, durable=True, state="ready")
            return WorktreeInfo(task, checkout.name, checkout.working_directory, checkout.record.branch, env)

    async def move_to_engine(self, task: str, only_from: Host | None = None) -> None:
        """Bring the worktree of `task` back from a worker, or only from the host `only_from`. It may be lost."""
        if (checkout := self._checkouts.get(task)) is None or checkout.machine is self._session.host:
            return
        await self._remove_if_finished(task)
        async with checkout.lock:
            if self.records.find_worktree(task) and checkout.machine is (only_from or checkout.machine):
                await self._move_worktree(checkout, self._session.host)

    async def _move_worktree(self, checkout: TaskCheckout, machine: Host) -> None:
        from harness_tui.core.worktrees.host_transfer import move_worktree

        if machine is not checkout.machine:
            await move_worktree(checkout, machine)
            if checkout.record.state not in ("making", "removing"):
                await self._preparer.provision_files(checkout)

    async def restore_deleted(self, checkout: TaskCheckout) -> None:
        """Restore the files of a worktree that was deleted, as by `git clean -ffdx`. The caller holds its lock.

        Its setup command runs again before its agent's next step.
        """
        await recover_worktree(checkout)
        await self.restore_provisioned_files(checkout)

    async def restore_provisioned_files(self, checkout: TaskCheckout) -> None:
        """Provision `checkout` again if one of its provisioned paths is missing."""
        await self._preparer.restore_provisioned_files(checkout)

    async def update_from_workspace(self, task: str) -> tuple[str, ...]:
        """Merge the current workspace into the worktree of `task`, or return the paths that would conflict."""
        if (checkout := await self.find_checkout(task)) is None:
            return ()
        workspace = await self.get_workspace()
        async with checkout.lock:
            snapshot, record = await workspace.snapshots.take_snapshot(), checkout.record
            if record.state != "ready" or snapshot == await checkout.get_commit_tree(record.base):
                return ()
            await recover_worktree(checkout)
            await checkout.commit(f"Work of {task}")
            merge = await checkout.merge_snapshot(snapshot, abort_on_conflict=True)
            if checkout.record.head == checkout.record.base:  # without work, the task follows the branch
                self.records.update(task, origin=await workspace.get_current_branch())
        return tuple(map(workspace.format_path, merge.conflicted_paths)) if merge else ()

    async def release(self, task: str) -> None:
        """Commit the work of `task` after its owner has stopped. A worktree without work is removed."""
        try:
            if (checkout := await self.find_checkout(task)) is None:
                return
            async with checkout.lock:
                if checkout.record.state not in ("ready", "merging"):
                    return
                await recover_worktree(checkout)
                head, _ = await checkout.commit(f"Unfinished work of {task}")
                record = checkout.record
                if (
                    head != record.base
                    or record.is_retained
                    or record.name != task
                    or (await checkout.list_untracked_files()).files
                ):
                    self.emit_event(task, "released", f"The work so far is kept in {record.branch}.")
                else:
                    await self._remove_worktree(checkout)
        except HarnessError as error:
            self.emit_event(task, "kept", f"The worktree stays as it is. {error}")

    async def get_diff(self, task: str) -> str:
        """Return the redacted diff of `task`: all its landings, and its work so far."""
        return self._session.config.redact(await self._compute_diff(task))

    async def _compute_diff(self, task: str) -> str:
        records = self.records
        work = None if records.find_completed_merge(task) else await self._snapshot_unlanded_work(task)
        if not (work or records.list_task_merges(task) or records.find_unrestored_merge(task)):
            return ""
        return await format_task_patch((await self.get_workspace()).git, records, task, work)

    async def _snapshot_unlanded_work(self, task: str) -> TreeRange | None:
        checkout = await self.find_checkout(task)
        if checkout is None or (record := checkout.record).state in ("making", "removing"):
            return None
        try:
            return record.base, await checkout.snapshot_tree()
        except WorktreeDeletedError:
            return record.base, record.backup_tree or record.head

    def list_worktrees(self) -> list[WorktreeRecord]:
        return self.records.list_worktrees()

    async def set_retained(self, task: str, is_retained: bool = True) -> None:
        """Set whether the worktree of `task` is kept after its merge. Raises `HarnessError` if it has none."""
        if (record := self.records.find_worktree(task)) is None:
            raise HarnessError(f"{task} has no worktree.", "not_found")
        self.records.update(task, is_retained=is_retained)
        self.emit_event(
            task, "kept", f"The worktree {record.name} {'stays' if is_retained else 'goes'} once the task has landed."
        )

    async def remove(self, task: str) -> str:
        """Remove the worktree of `task`, and return the ref that holds its unmerged work, or "".

        Raises `HarnessError` if it has no worktree, or an agent works in it.
        """
        if (checkout := await self.find_checkout(task)) is None:
            raise HarnessError(f"{task} has no worktree.", "not_found")
        for agent in self._session.agents.values():
            if agent.working_directory.is_relative_to(checkout.root):
                raise HarnessError(f"{agent.name} works in {checkout.name}; stop it or cancel {task} first.", "busy")
        async with checkout.lock:
            return await self._remove_worktree(checkout)

    def schedule_removal(self, task: str) -> None:
        """Remove a landed task's worktree, in the background."""
        removal = self._session.run_in_background(self._remove_if_finished(task))
        self._removal_tasks.add(removal)
        removal.add_done_callback(self._removal_tasks.discard)

    def emit_event(self, task: str, kind: WorktreeEventKind, text: str, detail: str = "") -> None:
        self._session.emit(WorktreeEvent(task, kind, self._session.config.redact(text), detail))

    def _report_recovery(self, task: str, text: str) -> None:
        self.emit_event(task, "kept", text)
        for agent in self._session.agents.values():
            if agent.task == task:
                agent.post_message(create_note(text), trigger_turn=False)

    async def _open_store(self, workspace: Workspace) -> None:
        async with InterprocessLock(workspace.state_directory / "open.lock"):
            if self._is_store_open:
                return
            await workspace.require_git_version()
            await workspace.store.open()
            await migration.migrate_to_private_store(self._session.paths, workspace, self.records)
            for record in self.list_worktrees():
                if record.state not in ("making", "removing"):
                    await self._preparer.repair_links(self._create_checkout(workspace, record))
            await workspace.store.synchronize()
            self._is_store_open = True

    async def _register_worktree(self, task: str, name: str) -> TaskCheckout:
        workspace = await self.get_workspace()
        if name:
            naming.validate_name(name)
        base, origin = await workspace.commit_snapshot(), await workspace.get_current_branch()
        branches = [origin, *(await workspace.store.read_user_refs()).list_branches()]

        def is_in_use(candidate: str) -> bool:
            is_recorded = bool(self.records.find_task_by_worktree_name(candidate))
            return is_recorded or has_entry(workspace.worktrees_directory / candidate)

        def add_record() -> None:
            with self._session.store.transaction():
                chosen_name, prefix = naming.choose_name(task, name, branches, is_in_use)
                if self.records.find_worktree(task) is None:
                    self.records.add_worktree(WorktreeRecord(task, chosen_name, origin, base, base, prefix=prefix))

        async with workspace.store.objects.retain_objects([base]):
            await evaluate_on_host(self._session.host, add_record)
        checkout = await self.find_checkout(task)
        assert checkout
        return checkout

    async def _create_worktree(self, agent: Agent, checkout: TaskCheckout) -> None:
        task, workspace = checkout.task, checkout.workspace
        workspace.ensure_worktrees_directory()
        synced_ns = await checkout.host.create_worktree(checkout.spec)
        checkout.is_inspected = True
        await self._preparer.provision_files(checkout)
        self.records.update(task, state="setup", synced_ns=synced_ns, idle_since_ns=checkout.get_idle_time(synced_ns))
        self.emit_event(task, "created", f"Worktree {checkout.name} made, on the branch {checkout.record.branch}.")
        if paths := workspace.snapshots.oversized_paths:
            names = checkout.format_paths(paths)
            text = f"The worktree of {task} lacks the current version of {names}: too large to copy."
            self.emit_event(task, "setup", text)
            agent.post_message(
                create_note(f"{text} Read it in {workspace.worktrees_directory.parent}; changes to it cannot land."),
                trigger_turn=False,
            )

    async def _remove_worktree(self, checkout: TaskCheckout) -> str:
        try:
            return await self._save_and_remove(checkout)
        except HarnessError:
            if not get_loss_error(checkout.machine):
                raise
        checkout.set_machine(self._session.host)  # where it counts as deleted, so its last snapshot is saved
        return await self._save_and_remove(checkout)

    async def _save_and_remove(self, checkout: TaskCheckout) -> str:
        record = checkout.record
        is_intact = record.state not in ("making", "removing")
        ref, description = await saved_work.save_unmerged_work(checkout) if is_intact else ("", "")
        self.records.update(record.task, durable=True, state="removing")
        await checkout.host.remove_worktree(checkout.spec, reuse=record.state == "landed" and self._session.running)
        self.records.delete_worktree(record.task)
        self._checkouts.pop(record.task, None)
        checkout.lock.delete()
        saved = f" What had not landed is saved as {ref}." if ref else ""
        self.emit_event(record.task, "removed", f"Worktree {record.name} removed.{saved}{description}")
        return ref

    async def _remove_if_finished(self, task: str) -> None:
        try:
            if checkout := await self.find_checkout(task):
                async with checkout.lock:
                    record = self.records.find_worktree(task)
                    if record and (record.state == "removing" or (record.state == "landed" and not record.is_retained)):
                        await self._remove_worktree(checkout)
        except (HarnessError, OSError) as error:
            self.records.update(task, is_retained=True)
            self.emit_event(task, "kept", f"The worktree stays. {self._session.format_error(error)}")

    async def _wait_for_removals(self) -> None:
        """Wait for pending removals, so that their directories can be reused from the pool."""
        if self._removal_tasks:
            await asyncio.wait(self._removal_tasks)

    async def on_session_opened(self) -> None:
        self._session.run_in_background(self._session.host.worktrees.clear_pool())
        if (self.list_worktrees() or migration.needs_migration(self._session.paths)) and await self.is_available():
            try:
                await self.get_workspace()
            except (HarnessError, OSError) as error:
                self._session.emit_alert(f"Task worktrees are unavailable. {self._session.format_error(error)}")
        for record in self.list_worktrees():
            if record.state == "removing" or (record.state == "landed" and not record.is_retained):
                self.schedule_removal(record.task)

    async def on_session_closing(self) -> None:
        await self._wait_for_removals()
        await self._session.host.worktrees.clear_pool()
        if workspace := self._locator.workspace:
            workspace.remove_empty_worktrees_directory()
