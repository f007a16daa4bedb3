"""A project's stored conversations and task board, with no engine running. It also works beside a running app."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness_tui.core.agent import session_store
from harness_tui.core.agent.export import export_markdown
from harness_tui.core.agent.session_store import SessionInfo
from harness_tui.core.errors import DeniedError
from harness_tui.core.merge.events import QueueEntry
from harness_tui.core.merge.shared_queue import SharedQueue
from harness_tui.core.settings.paths import Paths
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import USER, Task

if TYPE_CHECKING:
    from harness_tui.core.merge.commits.records import CommitReport, CommitRequest
    from harness_tui.core.settings.config import Config
    from harness_tui.core.team.review.ledger import ApprovalOutcome, ReviewLedger

__all__ = ["ProjectApi", "SessionInfo"]


class ProjectApi:
    """Holds the project's database open until `close`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._store = session_store.open_store(paths)

    @property
    def repair_notice(self) -> str:
        """What was done to a corrupt database as it was opened; empty if it was intact."""
        return self._store.repair_notice

    def close(self) -> None:
        self._store.close()

    def search_sessions(self, query: str = "") -> tuple[SessionInfo, ...]:
        """Return the conversations that contain the words of `query`, newest first."""
        return tuple(session_store.search_sessions(self._store, query))

    def find_session(self, id_prefix: str) -> SessionInfo:
        """Raises `SettingsError` unless exactly one conversation's id starts with `id_prefix`."""
        return session_store.find_session(self._store, id_prefix)

    def export_markdown(self, session_id: str) -> str:
        return export_markdown(self._store, session_id)

    def fork_session(self, session_id: str) -> SessionInfo:
        return session_store.fork_session(self._store, session_id)

    def prepare_session(self, config: Config, resume: str) -> str:
        """Fork or shorten the conversation `resume` as the flags ask, and return the id to open in its place."""
        from harness_tui.core.agent.session_branching import prepare_session

        return prepare_session(self._store, config, resume)

    def delete_session(self, session_id: str) -> None:
        session_store.delete_session(self._store, self._paths, session_id)

    def list_tasks(self) -> tuple[Task, ...]:
        return tuple(TaskStore(self._store, self._paths).list_tasks())

    async def commit_tasks(self, config: Config, request: CommitRequest, is_preview: bool = False) -> CommitReport:
        """Make one commit per landed task. Signing may ask for a passphrase on the terminal."""
        from harness_tui.core.host.local.processes.executor import Executor
        from harness_tui.core.team.task_commits import TaskCommitService
        from harness_tui.core.worktrees.store import WorktreeStore

        executor = Executor(config)
        board = TaskStore(self._store, self._paths)
        service = TaskCommitService(config, executor, board, WorktreeStore(self._store), has_terminal=True)
        try:
            return await (service.preview_commits(request) if is_preview else service.commit_tasks(request))
        finally:
            await executor.close()

    async def get_task_diff(self, config: Config, task_id: str, is_binary: bool = False) -> bytes:
        """Return the redacted UTF-8 patch of a task, or with `is_binary` the exact one.

        Work that has not landed is as of its author's last tool call.
        """
        from harness_tui.core.host.local.git.client import Git, prepare_temp_directory
        from harness_tui.core.host.local.processes.executor import Executor
        from harness_tui.core.worktrees.store import WorktreeStore
        from harness_tui.core.worktrees.task_patches import format_binary_task_patch, format_task_patch

        paths, records = self._paths, WorktreeStore(self._store)
        task = TaskStore(self._store, paths).get(task_id)
        record = records.find_worktree(task.id)
        unlanded_work = (record.base, record.backup_tree or record.head) if record else None
        if task.is_in_review and (work := self._create_ledger().get_review(task.id)[2]).tree:
            unlanded_work = (work.base_tree, work.tree)  # which is what an approval applies to
        executor = Executor(config)
        git = Git(executor, config.directories.root, paths.git_store, None, prepare_temp_directory(paths.project))
        try:
            if is_binary:
                return await format_binary_task_patch(git, records, task.id, unlanded_work)
            return config.redact(await format_task_patch(git, records, task.id, unlanded_work)).encode()
        finally:
            await executor.close()

    async def approve_task(self, config: Config, task_id: str) -> ApprovalOutcome:
        """Approve a task as the user, and wait for it to land. Raises `HarnessError` if it is not in review."""
        from harness_tui.core.api.offline_review import land_approved_task
        from harness_tui.core.host.local.processes.process_tags import is_current_process_tagged
        from harness_tui.core.team.review.attempt_promotion import AttemptPromoter

        ledger, board = self._create_ledger(), TaskStore(self._store, self._paths)
        task = board.get(task_id)
        if is_current_process_tagged() and session_store.is_session_open(self._paths, task.session):
            raise DeniedError("Only the user approves with this command, from a terminal; in the app, use /review.")
        if task.is_attempt:
            with self._store.transaction(durable=True):
                task = AttemptPromoter(config, self._store, board, ledger).promote_attempt(task.id, "the user chose it")
                task_id = ledger.approve_task(task.id, USER).id
        elif not ledger.find_landable_review(task_id):
            ledger.approve_task(task_id, USER)
        await land_approved_task(config, self._store, ledger, task_id)
        return ledger.describe_approval_outcome(task_id)

    def reject_task(self, task_id: str, feedback: str) -> str:
        """Return a task to its author, and say when that happens. Raises `HarnessError` if it is not in review."""
        task = self._create_ledger().reject_task(task_id, USER, feedback)
        is_open = session_store.is_session_open(self._paths, task.session)
        suffix = "" if is_open else f" once you run `harness-tui --resume {task.session[:8]}`, or --continue"
        return f"{task.id} goes back to {task.owner} with your feedback{suffix}."

    def _create_ledger(self) -> ReviewLedger:
        from harness_tui.core.team.review.ledger import ReviewLedger

        return ReviewLedger(self._store, TaskStore(self._store, self._paths), SharedQueue(self._store, self._paths))

    def list_queue_entries(self) -> tuple[QueueEntry, ...]:
        return SharedQueue(self._store, self._paths).list_entries()

    def create_task(self, subject: str, description: str, blockers: Sequence[str], check: str) -> Task:
        return TaskStore(self._store, self._paths).add(subject, USER, "", description, blockers, check)
