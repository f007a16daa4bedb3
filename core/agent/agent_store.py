"""Stores a session's agents, with each one's inbox and file read states."""

import os
from pathlib import Path

from harness_tui.core.host.files import FileReadState
from harness_tui.core.store.database import Store


def insert_agent(store: Store, session_id: str, name: str) -> None:
    """Store the agent `name`, unless the session has it already."""
    store.execute("INSERT OR IGNORE INTO agents (session, name) VALUES (?, ?)", session_id, name)


def list_agents(store: Store, session_id: str) -> list[tuple[int, str]]:
    """Return the id and name of each agent that the session ever had, oldest first."""
    return store.fetch_rows("SELECT id, name FROM agents WHERE session = ? ORDER BY id", session_id)


def count_subagents(store: Store, session_id: str) -> int:
    sql = "SELECT count(*) FROM agents WHERE session = ? AND name GLOB 'subagent-[0-9]*'"
    return int(store.fetch_value(sql, session_id))


def is_working(store: Store, agent_id: int) -> bool:
    """Return whether a turn is in progress. When a session opens, True means that the process died during one."""
    return bool(store.fetch_value("SELECT working FROM agents WHERE id = ?", agent_id))


def set_working(store: Store, agent_id: int, working: bool) -> None:
    store.execute("UPDATE agents SET working = ? WHERE id = ?", working, agent_id)


def list_inbox_rows(store: Store, agent_id: int) -> list[tuple[int, bytes, int]]:
    """Return each inbox item's id, its encoded message and whether it triggers a turn, oldest first."""
    return store.fetch_rows("SELECT id, body, wakes FROM inbox WHERE agent = ? ORDER BY id", agent_id)


def insert_inbox_row(store: Store, agent_id: int, body: bytes, triggers_turn: bool) -> int:
    return store.insert("INSERT INTO inbox (agent, wakes, body) VALUES (?, ?, ?)", agent_id, triggers_turn, body)


def delete_inbox_row(store: Store, item_id: int) -> bool:
    """Return whether the item existed."""
    return store.execute("DELETE FROM inbox WHERE id = ?", item_id).rowcount > 0


def load_read_state(store: Store, agent_id: int, path: Path) -> FileReadState | None:
    sql = "SELECT digest, lines, whole FROM seen WHERE agent = ? AND path = ?"
    rows = store.fetch_rows(sql, agent_id, os.fsencode(path))
    return next((FileReadState(digest, line_count, bool(fully_read)) for digest, line_count, fully_read in rows), None)


def save_read_state(store: Store, agent_id: int, path: Path, state: FileReadState) -> None:
    sql = "INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?, ?)"
    store.execute(sql, agent_id, os.fsencode(path), state.digest, state.line_count, state.fully_read)


def mark_file_unread(store: Store, agent_id: int, path: str) -> None:
    store.execute("UPDATE seen SET lines = 0, whole = 0 WHERE agent = ? AND path = ?", agent_id, os.fsencode(path))


def mark_all_files_unread(store: Store, agent_id: int | None) -> None:
    store.execute("UPDATE seen SET lines = 0, whole = 0 WHERE agent = ?", agent_id)
