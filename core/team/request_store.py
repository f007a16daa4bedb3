"""Stores the plan and shutdown requests between the lead and teammates."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.team.change_notifier import TeamChangeNotifier
from harness_tui.core.team.tasks import build_not_found_error, parse_id_number

TeamRequestKind = Literal["plan", "shutdown"]
TeamRequestStatus = Literal["open", "approved", "rejected", "withdrawn", "acknowledged"]


class TeamRequest(Struct, frozen=True):
    number: int
    kind: TeamRequestKind
    teammate: str
    task: str
    text: str
    status: TeamRequestStatus

    @property
    def id(self) -> str:
        return f"req_{self.number}"


class TeamRequestStore:
    def __init__(self, session: Session, change_notifier: TeamChangeNotifier) -> None:
        self._store = session.store
        self._session_id = session.id
        self._change_notifier = change_notifier

    def open(self, kind: TeamRequestKind, teammate: str, task: str = "", text: str = "") -> TeamRequest:
        sql = "SELECT coalesce(max(number), 0) + 1 FROM team_requests WHERE session = ?"
        with self._store.transaction():
            number = self._store.fetch_value(sql, self._session_id)
            sql = "INSERT INTO team_requests (session, number, kind, teammate, task, text) VALUES (?, ?, ?, ?, ?, ?)"
            self._store.execute(sql, self._session_id, number, kind, teammate, task, text)
        self._change_notifier.notify_changed()
        return TeamRequest(number, kind, teammate, task, text, "open")

    def get(self, raw_request_id: str) -> TeamRequest:
        if found := self._select_requests("number = ?", parse_id_number(raw_request_id, "req")):
            return found[0]
        raise build_not_found_error(raw_request_id, "request", "req")

    def get_open_requests(self, kind: TeamRequestKind) -> dict[str, TeamRequest]:
        """Return the open requests of `kind`, keyed by teammate name."""
        return {request.teammate: request for request in self._select_requests("status = 'open' AND kind = ?", kind)}

    def list_plans_for_task(self, task: str) -> list[TeamRequest]:
        return self._select_requests("kind = 'plan' AND task = ?", task)

    def close(self, kind: TeamRequestKind, teammate: str, status: TeamRequestStatus) -> None:
        sql = "UPDATE team_requests SET status = ? WHERE session = ? AND status = 'open' AND kind = ? AND teammate = ?"
        if self._store.execute(sql, status, self._session_id, kind, teammate).rowcount:
            self._change_notifier.notify_changed()

    def _select_requests(self, where: str, value: object) -> list[TeamRequest]:
        sql = f"SELECT number, kind, teammate, task, text, status FROM team_requests WHERE session = ? AND {where}"
        return [TeamRequest(*row) for row in self._store.fetch_rows(f"{sql} ORDER BY number", self._session_id, value)]
