"""Stores the project's sessions."""

import json
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import BaseFileLock, FileLock, Timeout
from msgspec import Struct

from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import Entry
from harness_tui.core.models.messages import AssistantMessage, UserMessage, try_decode
from harness_tui.core.projects.registry import WorkspaceRecord, read_record, write_record
from harness_tui.core.settings.paths import Paths
from harness_tui.core.store.database import DatabaseCorruptError, Store, StoreError
from harness_tui.core.text import one_line, replace_surrogates

LEAD = "lead"
LATEST = "latest"
LAUNCH_PROMPT_KEY = "launch_prompt"
MAX_TITLE_LENGTH = 80
_FORK_SUFFIX = " (fork)"
_LIST_SESSIONS_SQL = "SELECT id, title, created, updated FROM sessions WHERE title != ''"
_MAX_PATTERN_LENGTH = 100
_ENTRY_DECODER = msgspec.json.Decoder(Entry)


class SessionInfo(Struct, frozen=True):
    id: str
    title: str
    created: float
    updated: float


def open_store(paths: Paths) -> Store:
    try:
        paths.create_directories()
    except OSError as error:
        raise StoreError(f"{paths.project} cannot be made ({error.strerror}); point HARNESS_HOME elsewhere.") from None
    store = Store(paths.database)
    if (record := read_record(paths.project)) and record.previous_paths:
        with suppress(DatabaseCorruptError, OSError):  # the record is unchanged, so the next start tries again
            _finish_move(store, paths, record)
    return store


def _finish_move(store: Store, paths: Paths, record: WorkspaceRecord) -> None:
    from harness_tui.core.projects.relocation import PathRewriter
    from harness_tui.core.store.relocation import rewrite_stored_paths

    rewrite_stored_paths(store, PathRewriter(record.previous_paths, paths.workspace, paths.home))
    write_record(paths.project, msgspec.structs.replace(record, previous_paths=()))


def list_sessions(store: Store) -> list[SessionInfo]:
    """Return the sessions that have a title, newest first."""
    if not (rows := store.fetch_rows(f"{_LIST_SESSIONS_SQL} ORDER BY updated DESC")):
        store.check_integrity()  # a corrupt page can look like an empty one
    return [SessionInfo(*row) for row in rows]


def find_session(store: Store, id_prefix: str) -> SessionInfo:
    """Return the one session whose id starts with `id_prefix`, or else has that title. Raises `SettingsError`."""
    prefix = replace_surrogates(id_prefix.strip().lower())
    matches = (
        store.fetch_rows(f"{_LIST_SESSIONS_SQL} AND id >= ? AND id < ? LIMIT 2", prefix, f"{prefix}~") if prefix else []
    )
    matches = matches or store.fetch_rows(f"{_LIST_SESSIONS_SQL} AND title = ? LIMIT 2", format_title(id_prefix))
    if len(matches) != 1:
        count = "Several conversations have" if matches else "No conversation in this directory has"
        raise SettingsError(f"{count} the id {id_prefix!r}; `harness-tui sessions` lists them.")
    return SessionInfo(*matches[0])


def select_session(store: Store, resume: str) -> SessionInfo:
    """Return the `LATEST` session, or the one that `find_session` finds. Raises `SettingsError` if there is none."""
    if resume != LATEST:
        return find_session(store, resume)
    if stored_sessions := list_sessions(store):
        return stored_sessions[0]
    message = "There is no conversation in this directory to continue; start one without --continue."
    raise SettingsError(f"{store.repair_notice} {message}".lstrip())


def has_session(store: Store, session_id: str) -> bool:
    return bool(store.fetch_value("SELECT 1 FROM sessions WHERE id = ?", session_id))


def search_sessions(store: Store, query: str) -> list[SessionInfo]:
    return [info for info in list_sessions(store) if matches_query(store, info, query)]


def matches_query(store: Store, info: SessionInfo, query: str) -> bool:
    """Return whether each word of `query` is in the title, or in a message of the user or the lead."""
    terms = replace_surrogates(query).lower().split()
    return all(term in info.title.lower() or _has_search_term(store, info.id, term) for term in terms)


def _has_search_term(store: Store, session_id: str, term: str) -> bool:
    """SQLite only preselects entries, since it matches their JSON and folds the case of ASCII letters only."""
    sql = """SELECT e.id, body FROM agents a JOIN entries e ON agent = a.id AND hidden = 0 AND e.id > ?
             WHERE session = ? AND name = ? AND CAST(body AS TEXT) NOT LIKE '{"type":"result"%'
             AND CAST(body AS TEXT) LIKE ? ORDER BY e.id LIMIT ?"""
    escaped = json.dumps(term[:_MAX_PATTERN_LENGTH], ensure_ascii=False)[1:-1]
    pattern = "".join(
        character if character.isascii() or character == character.upper() else "_" for character in escaped
    )
    after, limit = 0, 1
    while rows := store.fetch_rows(sql, after, session_id, LEAD, f"%{pattern}%", limit):
        if any(term in _get_searchable_text(try_decode(_ENTRY_DECODER.decode, body)).lower() for _, body in rows):
            return True
        after, limit = rows[-1][0], 100
    return False


def _get_searchable_text(entry: Entry | None) -> str:
    if isinstance(entry, AssistantMessage):
        return "\n".join([entry.text, *(call.subject for call in entry.calls)])
    return f"{entry.display_text}\n{entry.text}" if isinstance(entry, UserMessage) and entry.origin != "note" else ""


def format_title(text: str) -> str:
    return replace_surrogates(one_line(text, MAX_TITLE_LENGTH))


def rename_session(store: Store, session_id: str, title: str) -> None:
    if not (title := format_title(title)):
        raise HarnessError("A title cannot be empty.", "invalid_argument")
    store.execute("UPDATE sessions SET title = ? WHERE id = ?", title, session_id)


def fork_session(store: Store, session_id: str, new_id: str = "") -> SessionInfo:
    """Create a session with a copy of the lead's conversation. The team, jobs and usage are not copied."""
    old = find_agent_id(store, session_id)
    with store.transaction():
        info = create_session(store, new_id)
        rename_session(
            store,
            info.id,
            one_line(find_session(store, session_id).title, MAX_TITLE_LENGTH - len(_FORK_SUFFIX)) + _FORK_SUFFIX,
        )
        new = store.insert("INSERT INTO agents (session, name) VALUES (?, ?)", info.id, LEAD)
        id_offset = store.fetch_value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'")
        sql = "INSERT INTO entries (id, agent, body) SELECT id + ?, ?, body FROM entries WHERE agent = ? AND hidden = 0"
        store.execute(sql, id_offset, new, old)
        sql = """INSERT INTO epochs (agent, after_entry, cause, at, body)
                 SELECT ?, after_entry + ?, cause, at, body FROM epochs WHERE agent = ? AND hidden = 0 ORDER BY id"""
        store.execute(sql, new, id_offset, old)
        sql = "INSERT INTO session_values SELECT ?, name, body FROM session_values WHERE session = ? AND name IN (?, ?)"
        store.execute(sql, info.id, session_id, f"todos/{LEAD}", LAUNCH_PROMPT_KEY)
        store.execute(
            "UPDATE sessions SET origin = (SELECT coalesce(origin, id) FROM sessions WHERE id = ?) WHERE id = ?",
            session_id,
            info.id,
        )
    return find_session(store, info.id)


def create_session(store: Store, session_id: str = "") -> SessionInfo:
    info = SessionInfo(session_id or str(uuid.uuid4()), "", time.time(), time.time())
    store.execute("INSERT INTO sessions (id, created, updated) VALUES (?, ?, ?)", info.id, info.created, info.updated)
    return info


def read_title(store: Store, session_id: str) -> str:
    return store.fetch_value("SELECT title FROM sessions WHERE id = ?", session_id) or ""


def read_update_time(store: Store, session_id: str) -> float:
    return float(store.fetch_value("SELECT updated FROM sessions WHERE id = ?", session_id))


def mark_updated(store: Store, session_id: str, title: str) -> None:
    """Store `title`, and set the session's update time to now."""
    store.execute("UPDATE sessions SET title = ?, updated = ? WHERE id = ?", title, time.time(), session_id)


def read_value(store: Store, session_id: str, name: str) -> bytes | None:
    sql = "SELECT body FROM session_values WHERE session = ? AND name = ?"
    body: bytes | None = store.fetch_value(sql, session_id, name)
    return body


def write_value(store: Store, session_id: str, name: str, body: bytes) -> None:
    store.execute("INSERT OR REPLACE INTO session_values VALUES (?, ?, ?)", session_id, name, body)


def find_agent_id(store: Store, session_id: str, name: str = LEAD) -> int | None:
    found: int | None = store.fetch_value("SELECT id FROM agents WHERE session = ? AND name = ?", session_id, name)
    return found


def get_output_directory(store: Store, paths: Paths, session_id: str) -> Path:
    """Return the session's output directory. Forks share one, since their histories refer to its files."""
    return (
        paths.output_directory
        / str(store.fetch_value("SELECT origin FROM sessions WHERE id = ?", session_id) or session_id)[:8]
    )


def lock_session(paths: Paths, session_id: str) -> BaseFileLock:
    """Acquire the lock that marks the session as open. The operating system releases it if the process dies."""
    file_lock = FileLock(paths.project / "locks" / f"{session_id}.lock", thread_local=False)
    try:
        file_lock.acquire(blocking=False)
    except Timeout:
        raise HarnessError("That conversation is open in another harness-tui; close it there first.", "busy") from None
    return file_lock


def is_session_open(paths: Paths, session_id: str) -> bool:
    try:
        lock_session(paths, session_id).release()
    except HarnessError:
        return True
    return False


def delete_session(store: Store, paths: Paths, session_id: str) -> None:
    file_lock = lock_session(paths, session_id)
    try:
        directory = get_output_directory(store, paths, session_id)
        origin_id = store.fetch_value("SELECT coalesce(origin, id) FROM sessions WHERE id = ?", session_id)
        store.execute("DELETE FROM sessions WHERE id = ?", session_id)
        if not store.fetch_value("SELECT 1 FROM sessions WHERE coalesce(origin, id) = ?", origin_id):
            shutil.rmtree(directory, ignore_errors=True)
        Path(file_lock.lock_file).unlink(missing_ok=True)
    finally:
        file_lock.release()
