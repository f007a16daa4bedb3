"""Stores the teammate state that must survive a restart."""

from typing import Literal

import msgspec

from harness_tui.core.instructions.agent_files import AgentProfile
from harness_tui.core.models.messages import Record, encode_json
from harness_tui.core.store.database import Store

TeammateState = Literal["active", "paused", "halted", "stalled", "failed", "stopped"]
"""Only an active teammate claims tasks or gets reminders. A message reactivates it from any state but stopped."""


class TeammateRecord(Record, frozen=True):
    name: str
    role: str
    model: str
    state: TeammateState = "active"
    reason: str = ""  # why it halted or failed
    task: str = ""  # the id of the task that it was last told it owns
    is_blocked: bool = msgspec.field(default=False, name="blocked")  # idle because `task` has open blockers
    reminder_count: int = msgspec.field(default=0, name="nudges")
    requires_plan: bool = msgspec.field(default=False, name="gated")  # each task needs an approved plan
    is_plan_approved: bool = msgspec.field(default=False, name="approved")  # for `task`
    last_reported_entry_id: int = msgspec.field(default=0, name="reported")  # its last reply forwarded to the lead
    attempt: str = ""  # the id of the attempt for which it was started; it then takes no task unasked
    effort: str = ""  # empty: the effort that the settings give `model`
    profile: AgentProfile | None = None  # of the agent file that it was spawned with


class TeammateStore:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session_id = session_id

    def list_records(self) -> list[TeammateRecord]:
        """Return the session's teammates, oldest first."""
        rows = self._store.fetch_rows("SELECT body FROM teammates WHERE session = ? ORDER BY id", self._session_id)
        return [self._store.parse_value(msgspec.json.Decoder(TeammateRecord).decode, body) for (body,) in rows]

    def find_record(self, name: str) -> TeammateRecord | None:
        body = self._store.fetch_value(
            "SELECT body FROM teammates WHERE session = ? AND name = ?", self._session_id, name
        )
        return self._store.parse_value(msgspec.json.Decoder(TeammateRecord).decode, body) if body else None

    def save_record(self, record: TeammateRecord) -> None:
        sql = """INSERT INTO teammates (session, name, body) VALUES (?, ?, ?)
                 ON CONFLICT (session, name) DO UPDATE SET body = excluded.body"""
        self._store.execute(sql, self._session_id, record.name, encode_json(record))

    def get_working_agent_names(self) -> set[str]:
        """Return the agents, including the lead, whose last turn has not ended."""
        rows = self._store.fetch_rows("SELECT name FROM agents WHERE session = ? AND working", self._session_id)
        return {name for (name,) in rows}
