"""Stores an agent's transcript entries and epochs, as encoded bodies."""

import time
from collections.abc import Iterator

from harness_tui.core.store.database import Store

_MAX_ROW_ID = 2**62


def insert_entry(store: Store, agent_id: int, body: bytes) -> int:
    return store.insert("INSERT INTO entries (agent, body) VALUES (?, ?)", agent_id, body)


def list_entries_before(store: Store, agent_id: int, before: int | None, limit: int) -> list[tuple[int, bytes]]:
    """Return the id and body of the last `limit` visible entries with an id below `before`, oldest first."""
    sql = "SELECT id, body FROM entries WHERE agent = ? AND hidden = 0 AND id < ? ORDER BY id DESC LIMIT ?"
    return store.fetch_rows(sql, agent_id, before or _MAX_ROW_ID, limit)[::-1]


def list_entries_after(store: Store, agent_id: int, after: int, limit: int) -> list[tuple[int, bytes]]:
    """Return the id and body of the first `limit` visible entries with an id above `after`."""
    sql = "SELECT id, body FROM entries WHERE agent = ? AND hidden = 0 AND id > ? ORDER BY id LIMIT ?"
    return store.fetch_rows(sql, agent_id, after, limit)


def insert_epoch(store: Store, agent_id: int, cause: str, body: bytes) -> None:
    """Store an epoch that starts after the last visible entry."""
    last_entry_id = store.fetch_value("SELECT max(id) FROM entries WHERE agent = ? AND hidden = 0", agent_id) or 0
    sql = "INSERT INTO epochs (agent, after_entry, cause, at, body) VALUES (?, ?, ?, ?, ?)"
    store.execute(sql, agent_id, last_entry_id, cause, time.time(), body)


def list_epoch_starts(store: Store, agent_id: int) -> list[tuple[float, str]]:
    """Return the time and cause of each visible epoch, oldest first."""
    return store.fetch_rows("SELECT at, cause FROM epochs WHERE agent = ? AND hidden = 0 ORDER BY id", agent_id)


def iter_epochs(store: Store, agent_id: int) -> Iterator[tuple[int, bytes]]:
    """Yield the preceding entry's id and the body of each visible epoch, newest first."""
    sql = "SELECT id, after_entry, body FROM epochs WHERE agent = ? AND hidden = 0 AND id < ? ORDER BY id DESC LIMIT 1"
    epoch_id = _MAX_ROW_ID
    while rows := store.fetch_rows(sql, agent_id, epoch_id):
        epoch_id, entry_id, body = rows[0]
        yield entry_id, body


def hide_history(store: Store, agent_id: int, first_entry_id: int) -> int:
    """Hide the entries and epochs from `first_entry_id` on, and return the new rewind id. Needs a transaction."""
    rewind_id: int = 1 + store.fetch_value("SELECT coalesce(max(hidden), 0) FROM entries WHERE agent = ?", agent_id)
    for table, column in (("entries", "id"), ("epochs", "after_entry")):
        sql = f"UPDATE {table} SET hidden = ? WHERE agent = ? AND hidden = 0 AND {column} >= ?"
        store.execute(sql, rewind_id, agent_id, first_entry_id)
    return rewind_id


def find_first_hidden_entry(store: Store, agent_id: int, rewind_id: int) -> int | None:
    sql = "SELECT min(id) FROM entries WHERE agent = ? AND hidden = ?"
    entry_id: int | None = store.fetch_value(sql, agent_id, rewind_id)
    return entry_id


def unhide_history(store: Store, agent_id: int, rewind_id: int) -> None:
    """Make the entries and epochs that `rewind_id` hid visible. Needs a transaction."""
    for table in ("entries", "epochs"):
        store.execute(f"UPDATE {table} SET hidden = 0 WHERE agent = ? AND hidden = ?", agent_id, rewind_id)
