"""Snapshots a worktree after each tool call that may have changed it, so that its deletion loses no edit."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.compaction.retention import WRITE_TOOLS
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.remote import RemoteHost, get_loss_error
from harness_tui.core.host.worktrees import WorktreeDeletedError
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.read_only_commands import is_read_only
from harness_tui.core.worktrees import missing_files, revert_guard
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.manager import WorktreeManager

_WAIT_TIMEOUT_SECONDS = 1  # a slower snapshot continues while the model replies
_MAX_AGE_SECONDS = 10  # a background job may change files while the agent only reads
_DELETION_NOTICE = (
    "The worktree was deleted during this call, and is restored from its last snapshot. Check this call's changes."
)


class WorktreeBackups:
    """The snapshot also shows whether the call discarded the user's uncommitted changes, which are then restored."""

    def __init__(
        self,
        session: Session,
        worktrees: WorktreeManager,
        on_backup: Callable[[str], None],
        has_jobs: Callable[[Agent], bool],
    ) -> None:
        """`on_backup` receives the task whose `backup_tree` has changed."""
        self._session = session
        self._worktrees = worktrees
        self._on_backup = on_backup
        self._has_jobs = has_jobs
        self._running_calls: set[Call] = set()
        self._backups_by_task: dict[str, asyncio.Task[str]] = {}
        self._start_times: dict[str, float] = {}

    async def on_before_tool(self, call: Call) -> None:
        """Delay `call` until the previous snapshot is complete: a revert is undetectable once the file is edited.

        Before a call that may change files, restore those that were deleted since that snapshot.
        """
        if self._backups_by_task:
            task = self._worktrees.find_task_by_directory(call.agent.working_directory)
            if backup := self._backups_by_task.get(task):
                await asyncio.wait([backup])
        if (checkout := await self._find_local_checkout(call.agent)) and self._may_change_files(call):
            await self._restore_external_deletions(checkout)
            self._running_calls = {call, *(each for each in self._running_calls if each.result is None)}
            checkout.begin_change(
                lambda: (call in self._running_calls and call.result is None) or self._has_jobs(call.agent)
            )

    async def on_before_user_code(self, agent: Agent, is_running: Callable[[], bool]) -> None:
        """Count the deletions of a hook or `!` command of `agent` as the task's work."""
        if checkout := await self._find_local_checkout(agent):
            await self._restore_external_deletions(checkout)
            checkout.begin_change(is_running)

    async def _find_local_checkout(self, agent: Agent) -> TaskCheckout | None:
        task = self._worktrees.find_task_by_directory(agent.working_directory) if agent.host.is_local else ""
        return await self._worktrees.find_checkout(task) if task else None

    async def _restore_external_deletions(self, checkout: TaskCheckout) -> None:
        """Call this before a change, after which the task's deletions cannot be told from earlier ones.

        The holder of the lock may be waiting for the caller, as for a hook of a landing, and takes its own snapshot.
        """
        with suppress(HarnessError, OSError):  # the next step restores a deleted worktree
            if await missing_files.has_external_deletions(checkout) and not checkout.lock.is_locked():
                async with checkout.lock:
                    await checkout.back_up_files()

    async def on_after_tool(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        self._running_calls.discard(call)
        task = self._worktrees.find_task_by_directory(call.agent.working_directory)
        if isinstance(call.agent.host, RemoteHost):
            return await self._copy_from_worker(task, call, output)
        if not task or not self._is_backup_due(task, call):
            return output
        self._start_times[task] = time.monotonic()
        backup = self._session.run_in_background(self._back_up_worktree(task, _list_named_patterns(call)))
        self._backups_by_task[task] = backup
        await asyncio.wait([backup], timeout=_WAIT_TIMEOUT_SECONDS)
        if backup.done():
            notice = backup.result()
            return replace(output, text=f"{output.text.rstrip()}\n[{notice}]") if notice else output

        def post_notice(_: object) -> None:
            if not backup.cancelled() and not backup.exception() and backup.result():
                call.agent.post_message(create_note(backup.result()), trigger_turn=False)

        backup.add_done_callback(post_notice)
        return output

    async def _copy_from_worker(self, task: str, call: Call, output: ToolOutcome) -> ToolOutcome:
        """Wait for the snapshot, so that a call is reported as successful only once the engine has its changes."""
        if output.error_code == "interrupted" or not self._is_backup_due(task, call):
            return output
        self._start_times[task] = time.monotonic()
        notice = await self._back_up_worktree(task, _list_named_patterns(call)) if task else ""
        output = report_lost_changes(call, output)
        return replace(output, text=f"{output.text.rstrip()}\n[{notice}]") if notice else output

    def _is_backup_due(self, task: str, call: Call) -> bool:
        age_seconds = time.monotonic() - self._start_times.setdefault(task, time.monotonic())
        return age_seconds > _MAX_AGE_SECONDS or self._may_change_files(call)

    def _may_change_files(self, call: Call) -> bool:
        if call.request.name == "bash":
            script = parse_command(str(call.arguments.get("command")))
            is_certain = not (script.opaque_reason or script.altered_reason)
            writes_output = any(redirect.is_write for redirect in script.redirects)
            return writes_output or not (is_certain and all(map(is_read_only, script.parts)))
        tool = self._session.tools.get(call.request.name)
        return tool is not None and tool.effect in ("write", "execute")

    async def _back_up_worktree(self, task: str, named_patterns: Sequence[Path]) -> str:
        """Return the notice for the agent, or ""."""
        try:
            if checkout := await self._worktrees.find_checkout(task):
                async with checkout.lock:
                    return await self._record_snapshot(checkout, named_patterns)
        except WorktreeDeletedError:
            return _DELETION_NOTICE
        except (HarnessError, OSError) as error:  # the next step restores the worktree, or the merge reports the error
            logging.getLogger(__name__).info("The worktree of %s was not read: %s", task, error)
        finally:
            if self._backups_by_task.get(task) is asyncio.current_task():
                del self._backups_by_task[task]
        return ""

    async def _record_snapshot(self, checkout: TaskCheckout, named_patterns: Sequence[Path]) -> str:
        record, notice = checkout.record, ""
        if record.state not in ("ready", "landed"):
            return ""
        if not (tree := await checkout.back_up_files()):
            return ""
        if not await checkout.find_fork_point(await checkout.get_status()):  # otherwise the next commit restores them
            changes = await diff_trees(checkout.workspace.git, record.base, tree)
            previous_tree = record.backup_tree or await checkout.get_commit_tree(record.head)
            notice = await revert_guard.undo_unnamed_reverts(checkout, changes, previous_tree, named_patterns)
        self._on_backup(checkout.task)
        return notice


def report_lost_changes(call: Call, output: ToolOutcome) -> ToolOutcome:
    """Return `output` as an interruption if the agent's worker was lost with changes that `call` may have made."""
    if output.error_code == "interrupted" or not (error := get_loss_error(call.agent.host)):
        return output
    if call.request.name not in ("bash", *WRITE_TOOLS):
        return output
    text = f"{output.text.rstrip()}\n[{error} This call's changes to files may be lost; check them.]"
    return replace(output, text=text, is_error=True, summary="interrupted", error_code="interrupted")


def _list_named_patterns(call: Call) -> list[Path]:
    if call.request.name == "bash":
        return revert_guard.list_named_patterns(str(call.arguments.get("command")), call.agent.working_directory)
    path = call.arguments.get("path")
    return [call.path(path)] if call.request.name in WRITE_TOOLS and isinstance(path, str) else []
