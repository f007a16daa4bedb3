"""Decides when to take a snapshot: before each turn's first change, at its end, and around the app's own writes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.checkpoints.attribution import CallIntervals
from harness_tui.core.checkpoints.omitted_files import OmittedFiles
from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.checkpoints.retention import prune_checkpoints
from harness_tui.core.checkpoints.snapshot_writer import SnapshotRequest, SnapshotWriter
from harness_tui.core.checkpoints.store import AGENT_AUTHOR, CheckpointStore
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import EntryAppended, Notice, TurnEnded
from harness_tui.core.host.local.files.case_resolution import DiskSpelling
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.models.messages import AssistantMessage, UserMessage
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.settings.paths import resolve_symlinks

_ACTIVITY_DELAY_SECONDS = 0.5


class CheckpointRecorder:
    def __init__(
        self, session: Session, executor: Executor, file_policy: FilePolicy, has_running_jobs: Callable[[], bool]
    ) -> None:
        self._session = session
        self._executor = executor
        self.history = CheckpointStore(session.store, session.id)
        self._repository: CheckpointRepository | None = None
        self._calls = CallIntervals()
        self._omitted_files = OmittedFiles(session, file_policy)
        self._writer = SnapshotWriter(session, self.history, self._calls, self._omitted_files, has_running_jobs)
        self._lock = asyncio.Lock()
        self._has_turn_checkpoint = self._has_reported_failure = self._is_prewarmed = False
        self._turn_entry_id = 0
        self._write_targets: dict[Agent, Path] = {}
        self._pending_tasks: set[asyncio.Task[None]] = set()
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.subscribe(TurnEnded, self._on_turn_ended)

    @property
    def file_tools_only(self) -> bool:
        return self._writer.file_tools_only

    async def get_repository(self) -> CheckpointRepository:
        if self._repository is None:
            repository = await CheckpointRepository.open(self._session.config, self._executor)
            self._repository = self._repository or repository
        return self._repository

    async def record_pending_changes(self, include_external: bool = True) -> None:
        """Record the changes up to now. Without `include_external`, only if an agent may have made one."""
        async with self._lock:
            if self._writer.state.tree and (include_external or self._has_turn_checkpoint or self._calls.unrecorded):
                await self._record_snapshot()

    def list_uncovered_changes(self, entry_id: int) -> list[str]:
        """Return the names of the paths outside checkpoints that may have changed since the turn `entry_id` began."""
        return self._omitted_files.uncovered.list_names_since(entry_id)

    @asynccontextmanager
    async def record_file_changes(self, files: Sequence[Path], author: str) -> AsyncIterator[None]:
        """Record the block's changes to `files` under `author`. No other file is read."""
        async with self._lock:
            paths: list[str] = []
            async with self._suppress_checkpoint_errors():
                repository = await self.get_repository()
                paths = [path for path in map(repository.get_relative_path, files) if path]
                if paths:
                    if not self._writer.state.tree:
                        await self._record_snapshot()
                    await self._record_snapshot(paths)
            try:
                yield
            finally:
                if paths:
                    async with self._suppress_checkpoint_errors():
                        await self._record_snapshot(paths, author)

    def _on_entry_appended(self, event: EntryAppended) -> None:
        entry, session = event.entry, self._session
        if isinstance(entry, UserMessage) and entry.origin == "user" and event.agent == session.lead.name:
            self._has_turn_checkpoint, self._turn_entry_id = False, event.id
            if session.requests.interactive and not self._is_prewarmed and not self.file_tools_only:
                self._is_prewarmed = True
                self._run_in_background(self._prewarm_snapshot())
        elif self._has_turn_checkpoint and not isinstance(entry, Notice) and (agent := session.agents.get(event.agent)):
            # The interval ends with the result, so that a hook's changes are attributed to the agent.
            self._calls.end_call(agent)
            if (
                isinstance(entry, AssistantMessage)
                and not entry.calls
                and agent.working_directory == session.paths.workspace
            ):
                self._calls.start_call(agent)  # likewise for Stop hooks

    async def _prewarm_snapshot(self) -> None:
        """Take the first snapshot, which is slow, while the model generates its reply."""
        async with self._lock:
            with suppress(HarnessError, OSError):
                await (await self.get_repository()).take_snapshot()

    async def on_before_tool(self, call: Call) -> None:
        tool, path = self._session.tools.get(call.request.name), call.arguments.get("path")
        self._write_targets.pop(call.agent, None)
        if tool and tool.effect == "write" and call.agent.host.is_local and isinstance(path, str) and "\0" not in path:
            file, root = resolve_symlinks(call.path(path)), self._session.config.directories.root
            if file.is_relative_to(root):
                file = root / DiskSpelling(root).resolve(str(file.relative_to(root)))
            self._write_targets[call.agent] = file

    async def on_before_change(self, agent: Agent) -> None:
        if agent.working_directory != self._session.paths.workspace:
            return
        if not self._has_turn_checkpoint or self._lock.locked():
            async with (
                _show_activity_if_slow(agent, "taking a checkpoint"),
                self._lock,
                self._suppress_checkpoint_errors(),
            ):
                if not self._has_turn_checkpoint:
                    self._has_turn_checkpoint = True
                    self._omitted_files.protect_workspace()
                    try:
                        await self._record_snapshot(is_turn_start=True)
                    except asyncio.CancelledError:
                        self._has_turn_checkpoint = False
                        raise
        if self.file_tools_only or self._include_write_target(agent):
            await self._snapshot_write_target(agent, None)
        self._calls.start_call(agent)

    def _include_write_target(self, agent: Agent) -> bool:
        """Return whether a file tool of `agent` is about to write a file that no snapshot has read."""
        file, repository = self._write_targets.get(agent), self._repository
        return bool(
            file
            and repository
            and (path := repository.get_relative_path(file))
            and repository.snapshots.include_path(path)
        )

    async def on_after_tool(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        # The old content of a secret file is only in memory, so it is stored at once.
        wrote_secret = has_secret_name(str(self._write_targets.get(call.agent, "")))
        if (self.file_tools_only or wrote_secret) and call.agent in self._calls.start_times:
            await self._snapshot_write_target(call.agent, AGENT_AUTHOR)
        return output

    async def _snapshot_write_target(self, agent: Agent, author: str | None) -> None:
        if file := self._write_targets.get(agent):
            async with self._lock, self._suppress_checkpoint_errors():
                if path := (await self.get_repository()).get_relative_path(file):
                    await self._record_snapshot([path], author)

    def _on_turn_ended(self, event: TurnEnded) -> None:
        for agent in [agent for agent in {*self._calls.start_times, *self._write_targets} if agent.name == event.agent]:
            self._calls.end_call(agent)
            self._write_targets.pop(agent, None)
        workspace_agents = (
            agent for agent in self._session.agents.values() if agent.working_directory == self._session.paths.workspace
        )
        if (self._has_turn_checkpoint or self._calls.unrecorded) and not any(agent.busy for agent in workspace_agents):
            self._has_turn_checkpoint = False
            self._run_in_background(self._finish_turn())

    def _run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._session.run_in_background(coroutine)
        self._pending_tasks.add(task)
        task.add_done_callback(self._pending_tasks.discard)

    async def _finish_turn(self) -> None:
        async with self._lock, self._suppress_checkpoint_errors():
            await self._record_snapshot()
            await prune_checkpoints(
                await self.get_repository(), self.history, self._session.settings.checkpoints, self._writer.state.tree
            )

    async def close(self) -> None:
        if self._pending_tasks:
            await asyncio.wait(self._pending_tasks)
        await self._omitted_files.close(keeps_backup=self._writer.state.working)

    async def _record_snapshot(
        self, only_paths: Sequence[str] | None = None, author: str | None = None, is_turn_start: bool = False
    ) -> None:
        """See `SnapshotRequest`. The caller holds the lock."""
        # A message from the user resets `_has_turn_checkpoint` while another agent's call may be running.
        is_turn_active = is_turn_start or self._has_turn_checkpoint or bool(self._calls.start_times)
        request = SnapshotRequest(self._get_turn_entry_id(), is_turn_active, is_turn_start, only_paths, author)
        await self._writer.record_snapshot(await self.get_repository(), request)

    def _get_turn_entry_id(self) -> int:
        """Return the id of the entry at which the lead's turn began."""
        self._turn_entry_id = self._turn_entry_id or self.history.get_latest_entry_id(self._session.lead.id)
        return self._turn_entry_id

    @asynccontextmanager
    async def _suppress_checkpoint_errors(self) -> AsyncIterator[None]:
        """Let work continue without a checkpoint after an error, and alert the user once."""
        try:
            yield
        except (HarnessError, OSError) as error:
            if not self._has_reported_failure:
                self._has_reported_failure = True
                self._session.emit_alert(
                    f"No checkpoint was taken, so /rewind may miss changes. {self._session.format_error(error)}"
                )


@asynccontextmanager
async def _show_activity_if_slow(agent: Agent, detail: str) -> AsyncIterator[None]:
    """Show `detail` as the activity of `agent` if the block outlasts `_ACTIVITY_DELAY_SECONDS`."""
    previous_activity = agent.activity
    timer = asyncio.get_running_loop().call_later(_ACTIVITY_DELAY_SECONDS, agent.set_activity, "running", detail)
    try:
        yield
    finally:
        timer.cancel()
        if agent.activity.detail == detail:
            agent.set_activity(previous_activity.state, previous_activity.detail)
