"""`--fork-session`, `--resume-session-at` and `--session-id`: prepares the conversation that a launch opens."""

from harness_tui.core.agent import conversation_store, session_store
from harness_tui.core.agent.message_ids import find_entry_id
from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.config import Config
from harness_tui.core.store.database import Store


def prepare_session(store: Store, config: Config, resume: str) -> str:
    """Return the id of the conversation to resume in place of `resume`; empty for a new one.

    Raises `HarnessError` if `--session-id` is in use, or the conversation or the message does not exist.
    """
    flags = config.flags
    if flags.session_id and session_store.has_session(store, flags.session_id):
        raise SettingsError(f"The session id {flags.session_id} is already in use; pass --resume to go on with it.")
    if not resume:
        return ""
    session_id = session_store.select_session(store, resume).id
    kept_count = _count_entries_until(store, session_id, flags.resume_session_at) if flags.resume_session_at else None
    if flags.fork_session:
        session_id = session_store.fork_session(store, session_id, flags.session_id).id
    if kept_count is not None:
        lock = session_store.lock_session(config.paths, session_id)
        try:
            agent_id, entry_ids = _list_entry_ids(store, session_id)
            if kept_count < len(entry_ids):
                with store.transaction():
                    conversation_store.hide_history(store, agent_id, entry_ids[kept_count])
        finally:
            lock.release()
    return session_id


def _count_entries_until(store: Store, session_id: str, message_id: str) -> int:
    """Return the number of entries up to and including `message_id`. A fork has the same entries, with other ids."""
    entry_ids = _list_entry_ids(store, session_id)[1]
    if (entry_id := find_entry_id(store, session_id, message_id)) not in entry_ids:
        raise SettingsError(f"--resume-session-at: {message_id} is not a message of the lead.", "not_found")
    return entry_ids.index(entry_id) + 1


def _list_entry_ids(store: Store, session_id: str) -> tuple[int, list[int]]:
    """Return the lead's agent id, and the ids of its entries."""
    agent_id = session_store.find_agent_id(store, session_id) or 0
    return agent_id, [entry_id for entry_id, _ in conversation_store.list_entries_after(store, agent_id, 0, -1)]
