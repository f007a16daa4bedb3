"""The UUIDs by which a script refers to the entries of a conversation."""

import uuid

from harness_tui.core.agent import session_store
from harness_tui.core.errors import SettingsError
from harness_tui.core.store.database import Store

_INDEX_BITS = 12
_ENTRY_BITS = 62  # the bits above hold the UUID's variant and version, and identify the session


def format_message_id(session_id: str, entry_id: int, block_index: int = 0) -> str:
    """Return the UUID of one content block of an entry. It encodes `entry_id`, so nothing needs to be stored."""
    return str(uuid.UUID(int=_get_prefix(session_id) << _ENTRY_BITS | entry_id << _INDEX_BITS | block_index))


def save_message_id(store: Store, session_id: str, message_id: str, entry_id: int) -> None:
    """Record `message_id`, which a script chose for its own message."""
    session_store.write_value(store, session_id, f"message/{message_id.lower()}", str(entry_id).encode())


def find_entry_id(store: Store, session_id: str, message_id: str) -> int:
    """Return the id of the entry that `message_id` names. Raises `SettingsError` if it is from no such session."""
    if saved := session_store.read_value(store, session_id, f"message/{message_id.lower()}"):
        return int(saved)
    try:
        prefix, suffix = divmod(uuid.UUID(message_id).int, 1 << _ENTRY_BITS)
    except ValueError:
        prefix = suffix = -1
    if prefix != _get_prefix(session_id):
        raise SettingsError(f"The conversation {session_id} has no message {message_id[:80]!r}.", "not_found")
    return suffix >> _INDEX_BITS


def _get_prefix(session_id: str) -> int:
    return uuid.uuid5(uuid.NAMESPACE_OID, session_id).int >> _ENTRY_BITS
