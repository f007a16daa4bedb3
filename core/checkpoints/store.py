"""The stored changes to the workspace, in order, each with its author."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.store.database import Store

AGENT_AUTHOR, REWIND_AUTHOR, EXTERNAL_AUTHOR = "agent", "rewind", ""
SNAPSHOT_STATE_KEY = "checkpoint"  # the name under which a session keeps its latest snapshot


class CheckpointRecord(NamedTuple):
    id: int
    entry_id: int
    author: str
    changes: list[TreeChange] | None  # None once dropped


class CheckpointStore:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store, self._session_id = store, session_id

    def add_changes(self, entry_id: int, author: str, changes: Sequence[TreeChange]) -> None:
        if changes:
            sql = "INSERT INTO checkpoints (session, entry, author, changes) VALUES (?, ?, ?, ?)"
            self._store.execute(sql, self._session_id, entry_id, author, json.dumps(changes))

    def list_records_since(self, entry_id: int) -> list[CheckpointRecord]:
        sql = "SELECT id, entry, author, changes FROM checkpoints WHERE session = ? AND entry >= ? ORDER BY id"
        rows = self._store.fetch_rows(sql, self._session_id, entry_id)
        return [
            CheckpointRecord(id_, row_entry_id, author, self._store.parse_value(_decode_changes, body))
            for id_, row_entry_id, author, body in rows
        ]

    def get_latest_entry_id(self, agent_id: int) -> int:
        """Return the id of the latest visible history entry of `agent_id`, or 0."""
        sql = "SELECT coalesce(max(id), 0) FROM entries WHERE agent = ? AND hidden = 0"
        return int(self._store.fetch_value(sql, agent_id))

    def count_turns(self) -> int:
        """Return the number of retained turns in the project."""
        sql = "SELECT count(*) FROM (SELECT DISTINCT session, entry FROM checkpoints WHERE changes NOT NULL)"
        return int(self._store.fetch_value(sql))

    def get_versions_by_turn(self) -> dict[tuple[str, int], set[str]]:
        """Return the file versions of each retained turn, keyed by session and entry, newest first."""
        found: dict[tuple[str, int], set[str]] = {}
        sql = "SELECT session, entry, changes FROM checkpoints WHERE changes NOT NULL ORDER BY id DESC"
        for session_id, entry_id, body in self._store.fetch_rows(sql):
            changes = self._store.parse_value(json.loads, body)
            found.setdefault((session_id, entry_id), set()).update(each for change in changes for each in change[1:])
        return found

    def list_active_trees(self) -> list[str]:
        """Return the latest snapshot of each running turn, in any session."""
        rows = self._store.fetch_rows("SELECT body FROM session_values WHERE name = ?", SNAPSHOT_STATE_KEY)
        states = (self._store.parse_value(json.loads, body) for (body,) in rows)
        return [state["tree"] for state in states if state["working"]]

    def drop_turns(self, turns: Sequence[tuple[str, int]]) -> None:
        with self._store.transaction():
            for session_id, entry_id in turns:
                sql = "UPDATE checkpoints SET changes = NULL WHERE session = ? AND entry = ?"
                self._store.execute(sql, session_id, entry_id)


def _decode_changes(body: str | None) -> list[TreeChange] | None:
    return None if body is None else [TreeChange(*each) for each in json.loads(body)]
