"""The audit log of permission decisions, in the project's database."""

import time

from msgspec import Struct, convert

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.text import replace_surrogates

MAX_STORED_DECISIONS = 50_000
_MAX_FIELD_CHARS = 2000


class AuditRecord(Struct, frozen=True, array_like=True):
    time: float
    agent: str
    action: str
    subject: str
    is_allowed: bool
    reason: str


def record_decision(agent: Agent, action: str, subject: str, is_allowed: bool, reason: str) -> None:
    session = agent.session
    subject, reason = (replace_surrogates(session.config.redact(text)[:_MAX_FIELD_CHARS]) for text in (subject, reason))
    values = (session.id, time.time(), agent.name, action, subject, is_allowed, reason)
    row_id = session.store.insert("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *values)
    if row_id % 1000 == 0:
        session.store.execute("DELETE FROM decisions WHERE id <= ?", row_id - MAX_STORED_DECISIONS)


def list_recent_decisions(session: Session, limit: int = 1000) -> list[AuditRecord]:
    """Return the last `limit` decisions of `session`, newest first."""
    sql = "SELECT time, agent, action, subject, allowed, why FROM decisions WHERE session = ? ORDER BY id DESC LIMIT ?"
    return convert(session.store.fetch_rows(sql, session.id, limit), list[AuditRecord], strict=False)
