"""The database records of the merge queue."""

import json
import time
from typing import Literal

import msgspec
from msgspec import Struct

from harness_tui.core.host.commands import ShellResult
from harness_tui.core.merge.events import MergePhase, RunningCheck, WaitReason
from harness_tui.core.store.database import Store

EntryState = MergePhase | Literal["resolving"]
"""A `resolving` entry is back with its author for a conflict, and only keeps its position."""
EntryRequest = Literal["", "cancel", "remove"]
_MAX_DURATION_ROWS = 1000
_MAX_FLAKY_FAILURE_ROWS = 100


class EntryDetails(Struct, frozen=True):
    queued_at: float
    batch: int | None = None
    checks: tuple[RunningCheck, ...] = ()
    wait_reason: WaitReason = ""
    is_ready: bool = False  # it would be in its engine's next batch
    conflict_count: int = 0  # since it got its position
    conflicted_paths: tuple[str, ...] = ()


class EntryRecord(Struct, frozen=True):
    task: str
    position: float
    state: EntryState
    owner: str
    request: EntryRequest
    details: EntryDetails


class QueueStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def list_entries(self) -> list[EntryRecord]:
        sql = "SELECT task, position, state, owner, request, body FROM merge_queue ORDER BY position, rowid"
        return [
            EntryRecord(task, position, state, owner, request, self._store.parse_value(_decode_details, body))
            for task, position, state, owner, request, body in self._store.fetch_rows(sql)
        ]

    def claim_entry(self, task: str, owner: str, details: EntryDetails) -> EntryRecord:
        """Give the entry of `task` to `owner`. A new one goes last, and an existing one keeps its position."""
        self._store.execute(
            "INSERT INTO merge_queue SELECT ?, coalesce(max(position), 0) + 1, 'queued', ?, '', ? FROM merge_queue "
            "WHERE true ON CONFLICT (task) DO UPDATE SET state = 'queued', owner = excluded.owner, request = ''",
            *(task, owner, _encode_details(details)),
        )
        return next(record for record in self.list_entries() if record.task == task)

    def hold_for_review(self, task: str) -> None:
        """Make the entry of `task`, which is added last if there is none, `in_review` and without an owner."""
        self.update_entry(task, "in_review", "", self.claim_entry(task, "", EntryDetails(time.time())).details)

    def update_entry(self, task: str, state: EntryState, owner: str, details: EntryDetails) -> None:
        sql = "UPDATE merge_queue SET state = ?, owner = ?, body = ? WHERE task = ?"
        self._store.execute(sql, state, owner, _encode_details(details), task)

    def set_position(self, task: str, position: float) -> None:
        self._store.execute("UPDATE merge_queue SET position = ? WHERE task = ?", position, task)

    def set_request(self, task: str, request: EntryRequest) -> None:
        self._store.execute("UPDATE merge_queue SET request = ? WHERE task = ?", request, task)

    def delete_entry(self, task: str) -> None:
        self._store.execute("DELETE FROM merge_queue WHERE task = ?", task)

    def list_closed_tasks(self) -> set[str]:
        """Return the tasks with an entry that the board no longer has in progress."""
        sql = "SELECT q.task FROM merge_queue q JOIN tasks t ON t.id = substr(q.task, 6) WHERE status != 'in_progress'"
        return {task for (task,) in self._store.fetch_rows(sql)}

    def get_landing_revision(self) -> int:
        """Return a number that rises with each finished landing or undo."""
        sql = "SELECT count(*) + total(state = 'undone') FROM landings WHERE state != 'writing'"
        return int(self._store.fetch_value(sql))

    def list_durations(self, command: str) -> list[float]:
        """Return the durations of the passing runs of `command`, oldest first."""
        sql = "SELECT seconds FROM check_durations WHERE command = ? ORDER BY id"
        return [seconds for (seconds,) in self._store.fetch_rows(sql, command)]

    def add_duration(self, command: str, seconds: float) -> None:
        with self._store.transaction():
            row_id = self._store.insert("INSERT INTO check_durations VALUES (NULL, ?, ?)", command, seconds)
            self._store.execute("DELETE FROM check_durations WHERE id <= ?", row_id - _MAX_DURATION_ROWS)

    def find_flaky_failure(self, tree: str, command: str) -> ShellResult | None:
        """Return a failure of `command` on `tree`, on which it has also passed."""
        sql = "SELECT exit_code, output FROM flaky_failures WHERE tree = ? AND command = ?"
        return next((ShellResult(*row) for row in self._store.fetch_rows(sql, tree, command)), None)

    def add_flaky_failure(self, tree: str, command: str, result: ShellResult) -> None:
        with self._store.transaction():
            sql = "INSERT INTO flaky_failures VALUES (NULL, ?, ?, ?, ?)"
            row_id = self._store.insert(sql, tree, command, result.exit_code or 1, result.text)
            self._store.execute("DELETE FROM flaky_failures WHERE id <= ?", row_id - _MAX_FLAKY_FAILURE_ROWS)


def _encode_details(details: EntryDetails) -> str:
    """The standard library's JSON preserves file names that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(details))


def _decode_details(body: str) -> EntryDetails:
    return msgspec.convert(json.loads(body), EntryDetails)
