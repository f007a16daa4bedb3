"""Stores the user messages that await memory extraction, for all sessions of a project."""

from harness_tui.core.store.database import Store


class PendingMessageStore:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session_id = session_id

    def add_message(self, text: str, has_keyword: bool, max_count: int) -> None:
        """Store `text`, and delete the oldest messages beyond `max_count`."""
        sql = "INSERT INTO unread_words (session, text, promising) VALUES (?, ?, ?)"
        self.delete_through(self._store.insert(sql, self._session_id, text, has_keyword) - max_count)

    def list_messages(self) -> list[tuple[int, str]]:
        """Return the id and text of each message, oldest first."""
        return self._store.fetch_rows("SELECT id, text FROM unread_words ORDER BY id")

    def delete_through(self, last_id: int) -> None:
        self._store.execute("DELETE FROM unread_words WHERE id <= ?", last_id)

    def has_other_session_messages(self) -> bool:
        return bool(self._store.fetch_value("SELECT 1 FROM unread_words WHERE session != ?", self._session_id))

    def is_batch_ready(self, batch_size: int) -> bool:
        """Return whether a message has a memory keyword, or at least `batch_size` messages are pending."""
        return bool(self._store.fetch_value("SELECT max(promising) OR count(*) >= ? FROM unread_words", batch_size))
