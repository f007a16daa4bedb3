"""Stores a session's background jobs."""

import msgspec

from harness_tui.core.jobs.job import Job
from harness_tui.core.models.messages import encode_json
from harness_tui.core.store.database import Store


class JobStore:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session_id = session_id

    def get_next_number(self) -> int:
        return 1 + (self._store.fetch_value("SELECT max(number) FROM jobs WHERE session = ?", self._session_id) or 0)

    def find_job(self, number: str) -> Job | None:
        return next(iter(self._select_jobs("number = ?", number)), None)

    def list_running_jobs(self) -> list[Job]:
        return self._select_jobs("running")

    def list_ended_jobs(self, limit: int) -> list[Job]:
        """Return up to `limit` ended jobs, newest first."""
        return self._select_jobs("NOT running ORDER BY number DESC LIMIT ?", limit)

    def save_job(self, job: Job) -> None:
        sql = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)"
        self._store.execute(sql, self._session_id, job.number, job.state == "running", encode_json(job))

    def _select_jobs(self, condition: str, *parameters: object) -> list[Job]:
        rows = self._store.fetch_rows(
            f"SELECT body FROM jobs WHERE session = ? AND {condition}", self._session_id, *parameters
        )
        return [self._store.parse_value(msgspec.json.Decoder(Job).decode, body) for (body,) in rows]
