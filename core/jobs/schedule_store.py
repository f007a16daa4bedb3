"""Stores schedules, which are either durable (project-wide) or limited to one session."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import cached_property

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event
from harness_tui.core.jobs import cron
from harness_tui.core.text import one_line, replace_surrogates

MAX_SCHEDULES = 1000
MAX_PROMPT_LENGTH = 20_000
_COLUMNS_BY_FIELD = {"due_at": "due", "paused": "paused", "failure_count": "failures", "claiming_session": "holder"}


class WallClock:
    """The scheduler's source of time. Tests replace it with a fake clock."""

    def get_current_time(self) -> float:
        return time.time()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> asyncio.Handle:
        return asyncio.get_running_loop().call_later(seconds, callback)


class Schedule(Struct, frozen=True):
    """A row of the `schedules` table. The fields are in column order."""

    number: int
    session: str | None
    cron: str
    description: str
    prompt: str
    recurring: bool
    mode: str
    due_at: float
    paused: bool
    failure_count: int
    claiming_session: str  # the session that is delivering the current run, or ""

    @property
    def id(self) -> str:
        return f"cron_{self.number}"

    @property
    def prompt_summary(self) -> str:
        return one_line(self.prompt, 200)

    @property
    def frequency_text(self) -> str:
        return self.description if self.recurring else "Once"


class SchedulesChanged(Event, frozen=True):
    schedules: tuple[Schedule, ...]


class ScheduleStore:
    def __init__(self, session: Session) -> None:
        self.clock = WallClock()
        self._session = session
        self._store = session.store
        # Processes in the same project watch this file for each other's changes.
        self._change_marker_path = session.paths.project / "schedules/changed"
        self._last_emitted: tuple[Schedule, ...] = ()
        self._has_unpublished_changes = False

    @cached_property
    def timezone(self) -> tzinfo:
        return cron.get_local_timezone(self._session.config.env)

    def list_schedules(self) -> tuple[Schedule, ...]:
        return self._query_schedules("")

    def find(self, schedule_id: str) -> Schedule | None:
        return next(iter(self._query_schedules("AND id = ?", schedule_id.strip().lower().removeprefix("cron_"))), None)

    def get(self, schedule_id: str) -> Schedule:
        if found := self.find(schedule_id):
            return found
        known_ids = ", ".join(each.id for each in self.list_schedules()[:30])
        raise HarnessError(
            f"There is no schedule {schedule_id!r}; {f'there are {known_ids}' if known_ids else 'none is set'}.",
            "not_found",
        )

    def validate_schedule(self, expression: str, prompt: str) -> tuple[str, str]:
        """Return the normalized `expression` and its description.

        Raises `HarnessError` if `expression` or `prompt` is invalid, or `MAX_SCHEDULES` is reached.
        """
        if not prompt.strip() or len(prompt) > MAX_PROMPT_LENGTH:
            raise HarnessError(f"The prompt must have 1 to {MAX_PROMPT_LENGTH:,} characters.", "invalid_argument")
        if self._store.fetch_value("SELECT count(*) FROM schedules") >= MAX_SCHEDULES:
            raise HarnessError(
                f"This project has {MAX_SCHEDULES:,} schedules, which is the limit; cancel some.", "limit_exceeded"
            )
        return cron.parse_expression(expression)

    def add(self, expression: str, prompt: str, recurring: bool, durable: bool, mode: str) -> Schedule:
        """Store a schedule. May be called in a transaction. `mode` is the creating agent's mode, or empty."""
        expression, description = self.validate_schedule(expression, prompt)
        prompt = replace_surrogates(self._session.config.redact(prompt.strip()))
        row = (
            None if durable else self._session.id,
            expression,
            description,
            prompt,
            recurring,
            mode,
            self.compute_next_due(expression),
        )
        sql = "INSERT INTO schedules (session, cron, words, prompt, recurring, mode, due) VALUES (?, ?, ?, ?, ?, ?, ?)"
        number = self._store.insert(sql, *row)
        self.notify_changed()
        return self.get(str(number))

    def cancel(self, schedule_id: str) -> Schedule:
        schedule = self.get(schedule_id)
        self._store.execute("DELETE FROM schedules WHERE id = ?", schedule.number)
        self.notify_changed()
        return schedule

    def set_paused(self, schedule_id: str, paused: bool) -> None:
        """Pause or resume a schedule. A recurring schedule skips the runs that were due while it was paused."""
        schedule = self.get(schedule_id)
        if schedule.paused != paused:
            skips_missed_runs = schedule.recurring and not paused
            due_at = self.compute_next_due(schedule.cron) if skips_missed_runs else schedule.due_at
            self.update(schedule, paused=paused, due_at=due_at)

    def release_session_claims(self) -> None:
        """Release every run that this session has claimed."""
        if self._store.execute("UPDATE schedules SET holder = '' WHERE holder = ?", self._session.id).rowcount:
            self.notify_changed()

    def update(self, schedule: Schedule, **fields: object) -> None:
        """Store new values for `fields`, which are named as in `Schedule`."""
        assignments = ", ".join(f"{_COLUMNS_BY_FIELD[name]} = ?" for name in fields)
        self._store.execute(f"UPDATE schedules SET {assignments} WHERE id = ?", *fields.values(), schedule.number)
        self.notify_changed()

    def compute_next_due(self, expression: str) -> float:
        return cron.compute_next_due(expression, self.clock.get_current_time(), self.timezone)

    def format_local_time(self, timestamp: float) -> str:
        return datetime.fromtimestamp(timestamp, self.timezone).strftime("%a %Y-%m-%d %H:%M %Z")

    def format_schedule(self, schedule: Schedule) -> str:
        state = "Paused" if schedule.paused else f"Next: {self.format_local_time(schedule.due_at)}"
        scope = "this conversation only" if schedule.session else "durable"
        return f"{schedule.id}: {schedule.frequency_text} ({scope}). {state}."

    def notify_changed(self) -> None:
        self._has_unpublished_changes = True
        self._store.call_after_commit(self._publish_changes)

    def refresh(self) -> None:
        if (schedules := self.list_schedules()) != self._last_emitted:
            self._last_emitted = schedules
            self._session.emit(SchedulesChanged(schedules))

    def _query_schedules(self, condition: str, *parameters: object) -> tuple[Schedule, ...]:
        sql = f"SELECT * FROM schedules WHERE (session IS NULL OR session = ?) {condition} ORDER BY id"
        return tuple(Schedule(*row) for row in self._store.fetch_rows(sql, self._session.id, *parameters))

    def _publish_changes(self) -> None:
        """Signal other processes and emit one event for all the changes in a transaction."""
        if self._has_unpublished_changes:
            self._has_unpublished_changes = False
            with suppress(OSError):
                self._change_marker_path.write_bytes(b".")
            self.refresh()

    async def watch_change_marker(self) -> None:
        self._change_marker_path.parent.mkdir(exist_ok=True)
        self._session.watcher.watch_paths([self._change_marker_path], self.refresh)
