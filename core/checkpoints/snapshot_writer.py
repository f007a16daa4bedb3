"""Takes a snapshot, and stores its differences from the previous one under their authors."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.checkpoints.attribution import CallIntervals, attribute_changes
from harness_tui.core.checkpoints.omitted_files import OmittedFiles
from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.checkpoints.secret_versions import SecretContents
from harness_tui.core.checkpoints.store import AGENT_AUTHOR, EXTERNAL_AUTHOR, SNAPSHOT_STATE_KEY, CheckpointStore
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.snapshots import SnapshotTooLargeError
from harness_tui.core.host.local.git.trees import TreeChange, diff_trees
from harness_tui.core.safety.secrets.names import has_secret_name

_ASSUMED_CALL_SECONDS = 600  # the assumed duration of a call that a crash interrupted


class SnapshotState(Struct, frozen=True):
    """The latest snapshot."""

    tree: str = ""
    timestamp: float = msgspec.field(default=0.0, name="at")
    entry_id: int = msgspec.field(default=0, name="entry")  # the turn that changes since then belong to
    working: bool = False  # an agent may have changed something since


class SnapshotRequest(Struct, frozen=True):
    """The state of the turn, which is read before the snapshot starts, since it can change while git runs."""

    turn_entry_id: int
    is_turn_active: bool  # an agent may change files after this snapshot
    is_durable: bool = False
    only_paths: Sequence[str] | None = None  # no other file is read
    author: str | None = None  # of the changes to `only_paths`; all others are attributed by file time


class SnapshotWriter:
    def __init__(
        self,
        session: Session,
        history: CheckpointStore,
        calls: CallIntervals,
        omitted_files: OmittedFiles,
        has_running_jobs: Callable[[], bool],
    ) -> None:
        self._session = session
        self._history = history
        self._calls = calls
        self._omitted_files = omitted_files
        self._has_running_jobs = has_running_jobs
        self._had_running_jobs = False  # at the start of the latest complete snapshot
        self.file_tools_only = session.paths.workspace_contains_home  # too large: only the file tools' edits are kept
        self.state = session.load_value(SNAPSHOT_STATE_KEY, SnapshotState, SnapshotState())
        if self.state.working:
            calls.unrecorded.append((self.state.timestamp, self.state.timestamp + _ASSUMED_CALL_SECONDS))

    async def record_snapshot(self, repository: CheckpointRepository, request: SnapshotRequest) -> None:
        """Raises `HarnessError` or `OSError` if no snapshot can be taken. The next one then records the changes."""
        async with repository.recording_lock:
            await self._record_snapshot(repository, request)

    async def _record_snapshot(self, repository: CheckpointRepository, request: SnapshotRequest) -> None:
        previous_state, start_time, omitted_files = self.state, time.time(), self._omitted_files
        had_running_jobs = self._has_running_jobs()  # a job may write and exit before the snapshot ends
        only_paths = (request.only_paths or ()) if self.file_tools_only else request.only_paths
        tree = await self._take_snapshot(repository, only_paths)
        changes = await self._list_tree_changes(repository, tree)
        secret_changes, secret_contents = await repository.secrets.store_changes()
        # Storing the output of each of the user's builds between turns would evict checkpoints.
        stored = await omitted_files.store_changes(
            repository, [*changes, *secret_changes], only_paths, previous_state.working or self._had_running_jobs
        )
        authored_paths = set(request.only_paths or ()) if request.author is not None else set()
        authored_changes = [change for change in stored.changes if change.path in authored_paths]
        agent_changes, external_changes = await self._attribute_changes(
            repository, [change for change in stored.changes if change.path not in authored_paths]
        )
        if only_paths is None:
            has_calls = bool(self._calls.list_unrecorded())
            await omitted_files.uncovered.record_changes(
                repository, stored.changes, stored.lost_paths, previous_state.entry_id, has_calls
            )
        await repository.retain_versions([*agent_changes, *external_changes, *authored_changes])
        with self._session.store.transaction(durable=request.is_durable):
            self._history.add_changes(previous_state.entry_id, AGENT_AUTHOR, agent_changes)
            self._history.add_changes(previous_state.entry_id, EXTERNAL_AUTHOR, external_changes)
            self._history.add_changes(request.turn_entry_id, request.author or EXTERNAL_AUTHOR, authored_changes)
            self.state = replace(previous_state, tree=tree)
            if request.only_paths is None or not previous_state.tree:
                self.state = SnapshotState(tree, start_time, request.turn_entry_id, request.is_turn_active)
                self._calls.discard_before(start_time)
            self._session.save_value(SNAPSHOT_STATE_KEY, self.state)
        # An earlier version is released only now, so that a cancelled or failed snapshot loses none.
        _update_secrets(repository, request, secret_contents)
        if only_paths is None:
            self._had_running_jobs = had_running_jobs
            omitted_files.selection = repository.snapshots.selection
        await omitted_files.release_files(repository, stored, only_paths)
        if only_paths is None and request.is_turn_active and not self.file_tools_only:
            await omitted_files.protect_files(repository, list(self._calls.completed))
        elif only_paths is None:
            omitted_files.close_open_files(repository)

    async def _take_snapshot(self, repository: CheckpointRepository, only_paths: Sequence[str] | None) -> str:
        try:
            return await repository.take_snapshot(only_paths, may_scan=not self.file_tools_only)
        except SnapshotTooLargeError as error:
            self.file_tools_only = True
            self._session.emit_alert(
                f"{error} So /rewind covers the file tools' edits here, and not the shell's. "
                "Sandboxed commands cannot write here, unless you ignore the files or set sandbox.writable."
            )
            return await repository.take_snapshot((), may_scan=False)

    async def _list_tree_changes(self, repository: CheckpointRepository, tree: str) -> list[TreeChange]:
        if self.state.tree:
            with suppress(GitError):  # the last snapshot of an old session may be gone
                changes = await diff_trees(repository.git, self.state.tree, tree)
                return [change for change in changes if repository.covers_path(change.path)]
        return []

    async def _attribute_changes(
        self, repository: CheckpointRepository, changes: Sequence[TreeChange]
    ) -> tuple[list[TreeChange], list[TreeChange]]:
        """Return the agents' `changes`, and those of the user or a program."""
        if self.file_tools_only or not changes:
            return [], []
        by_author = await asyncio.to_thread(
            attribute_changes, repository.git.root, sorted(changes), self.state.timestamp, self._calls.list_unrecorded()
        )
        agent_changes, external_changes = map(self._omitted_files.mark_unknown_versions, by_author)
        program_changes = await repository.snapshots.find_program_managed_changes(agent_changes)
        agent_changes = [change for change in agent_changes if change not in program_changes]
        return agent_changes, [*external_changes, *program_changes]


def _update_secrets(repository: CheckpointRepository, request: SnapshotRequest, contents: SecretContents) -> None:
    """Hold the secret files in memory if a change may follow. `contents` are those whose change was recorded."""
    secrets, only_paths = repository.secrets, request.only_paths
    if request.is_turn_active or (only_paths is not None and request.author is None):
        secrets.update(contents)
        secrets.capture_files(
            repository.snapshots.secret_paths if only_paths is None else filter(has_secret_name, only_paths)
        )
    else:
        secrets.clear()
