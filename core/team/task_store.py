"""Stores the project's tasks, and enforces the invariants that apply to every actor and process."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.paths import Paths
from harness_tui.core.store.database import Store
from harness_tui.core.team.tasks import (
    MAX_ATTEMPTS,
    MAX_BLOCKERS,
    AttemptOutcome,
    ModelWins,
    Task,
    TaskHistoryEntry,
    TaskStatus,
    build_not_found_error,
    format_task_id,
    format_task_ids,
    make_attempt_number,
    parse_id_number,
    validate_required_line,
    validate_required_text,
    validate_text_length,
)
from harness_tui.core.text import replace_surrogates

_OPEN_BLOCKERS_SQL = """FROM task_blockers JOIN tasks AS other ON other.id = blocker
                    WHERE task = tasks.id AND other.status != 'completed'"""
_SELECT_TASKS_SQL = f"""
    SELECT id, subject, description, check_command, unsandboxed, creator, session, status, owner, parked, dropped_by,
           since, (SELECT group_concat(blocker) FROM task_blockers WHERE task = tasks.id),
           (SELECT group_concat(blocker) {_OPEN_BLOCKERS_SQL}), review, in_review,
           attempt_count, attempt_model, attempt_outcome
    FROM tasks"""
_HELD_SQL = "status = 'in_progress' AND NOT in_review"
_NEXT_REVISION_SQL = "(SELECT max(revision) + 1 FROM tasks)"
_COMPLETED_PREFIX = "completed by "
_CLOSED_PREFIX = "closed again by "


def get_change_marker_path(paths: Paths) -> Path:
    """Return the file that is written after each change. Other processes watch it; it has its own directory."""
    return paths.project / "bell" / "board"


class TaskStore:
    def __init__(self, store: Store, paths: Paths, on_changed: Callable[[], object] = lambda: None) -> None:
        self._store = store
        self._change_marker_path = get_change_marker_path(paths)
        self._on_changed = on_changed

    @property
    def revision(self) -> int:
        return int(self._store.fetch_value("SELECT coalesce(max(revision), 0) FROM tasks"))

    def find(self, raw_task_id: str) -> Task | None:
        return self._select_first("id = ?", parse_id_number(raw_task_id))

    def get(self, raw_task_id: str) -> Task:
        if task := self.find(raw_task_id):
            return task
        raise build_not_found_error(raw_task_id, "task", "task")

    def list_changed_after(self, revision: int) -> list[Task]:
        return sorted(self._select_tasks("revision > ?", revision, order="revision"), key=lambda task: task.sort_key)

    def list_tasks(self) -> list[Task]:
        return sorted(self._select_tasks("1"), key=lambda task: task.sort_key)

    def list_open_tasks(self, session: str) -> list[Task]:
        tasks = self._select_tasks("status IN ('pending', 'in_progress') AND session IN ('', ?)", session)
        return sorted(tasks, key=lambda task: task.sort_key)

    def list_attempts(self, task: Task) -> list[Task]:
        first, last = make_attempt_number(task.number, 0), make_attempt_number(task.number, MAX_ATTEMPTS - 1)
        return [] if task.is_attempt else self._select_tasks("id BETWEEN ? AND ?", last, first, order="id DESC")

    def list_tasks_with_attempts(self, session: str) -> list[Task]:
        """Return the best-of-N tasks of `session` that are undecided."""
        return self._select_tasks("status = 'pending' AND session = ? AND attempt_count", session)

    def list_model_wins(self) -> list[ModelWins]:
        sql = """SELECT attempt_model, sum(attempt_outcome = 'won'), sum(attempt_outcome = 'failed'), count(*)
                 FROM tasks WHERE id < 0 AND attempt_outcome != '' GROUP BY 1 ORDER BY 2 DESC, 4, 1"""
        return [ModelWins(*row) for row in self._store.fetch_rows(sql)]

    def list_by_status(self, session: str, status: TaskStatus, limit: int) -> tuple[list[Task], int]:
        """Return up to `limit` tasks with `status`, and the total count.

        For an open status these are the project's oldest tasks; otherwise the newest of `session`.
        """
        is_open = status in ("pending", "in_progress")
        where = "status = ? AND (? OR session IN ('', ?))"
        total = self._store.fetch_value(f"SELECT count(*) FROM tasks WHERE {where}", status, is_open, session)
        id_condition = f"id IN (SELECT id FROM tasks WHERE {where} ORDER BY id {'' if is_open else 'DESC'} LIMIT ?)"
        return self._select_tasks(id_condition, status, is_open, session, limit), total

    def get_tasks_by_owner(self, session: str) -> dict[str, Task]:
        """Return the in-progress tasks of `session` that are not in review, keyed by owner."""
        return {task.owner: task for task in self._select_tasks(f"{_HELD_SQL} AND session = ?", session)}

    def find_task_by_owner(self, session: str, name: str) -> Task | None:
        return self._select_first(f"{_HELD_SQL} AND session = ? AND owner = ?", session, name)

    def list_tasks_in_review(self) -> list[Task]:
        return self._select_tasks("status = 'in_progress' AND in_review")

    def has_reviews(self, session: str) -> bool:
        """Return whether `session` has a task in review, or a report on one that its lead has not been given."""
        sql = """SELECT EXISTS (SELECT 1 FROM tasks WHERE status = 'in_progress' AND session = ?1 AND in_review)
                 OR EXISTS (SELECT 1 FROM review_reports CROSS JOIN tasks ON tasks.id = task WHERE session = ?1)"""
        return bool(self._store.fetch_value(sql, session))

    def list_waiting_for_review(self) -> set[int]:
        """Return the numbers of the tasks in review, and of those that depend on them, directly or not."""
        sql = """WITH RECURSIVE later(id) AS (SELECT id FROM tasks WHERE status = 'in_progress' AND in_review
                 UNION SELECT task FROM task_blockers JOIN later ON blocker = id) SELECT id FROM later"""
        return {number for (number,) in self._store.fetch_rows(sql)}

    def find_reserved_task(self, session: str, name: str) -> Task | None:
        return self._select_first("status = 'pending' AND session = ? AND owner = ?", session, name)

    def find_last_completed(self, session: str, name: str) -> Task | None:
        where = "status = 'completed' AND session = ? AND owner = ?"
        return next(iter(self._select_tasks(where, session, name, order="since DESC, id DESC", limit=1)), None)

    def find_author(self, task: Task) -> str:
        """Return the agent that last completed `task`, or "" if none has."""
        sql = "SELECT text FROM task_history WHERE task = ? AND kind = '' AND instr(text, ?) = 1 ORDER BY id DESC"
        text = self._store.fetch_value(sql, task.number, _COMPLETED_PREFIX)
        return str(text or "").removeprefix(_COMPLETED_PREFIX)

    def add_feedback(self, task: Task, actor: str, feedback: str) -> None:
        """Store `feedback` for whoever works on `task` until it is next completed."""
        detail = validate_required_text(feedback, "feedback").strip()
        self.add_history_entry(task.number, f"Feedback from {actor}", "feedback", detail)

    def list_open_feedback(self, task: Task) -> list[str]:
        """Return each feedback since `task` was last completed or closed, with its sender, oldest first."""
        sql = """SELECT text || ':' || char(10) || detail FROM task_history WHERE task = ?1 AND kind = 'feedback'
                 AND id > (SELECT coalesce(max(id), 0) FROM task_history WHERE task = ?1 AND kind = ''
                           AND 1 IN (instr(text, ?2), instr(text, ?3))) ORDER BY id"""
        return [text for (text,) in self._store.fetch_rows(sql, task.number, _COMPLETED_PREFIX, _CLOSED_PREFIX)]

    def list_ready_tasks(self, session: str) -> list[tuple[int, str]]:
        """Return the number and reserved owner of each task that teammates in `session` may claim, oldest first."""
        sql = f"""SELECT id, owner FROM tasks WHERE status = 'pending' AND session IN ('', ?)
                  AND NOT parked AND NOT attempt_count AND (id > 0 OR owner != '')
                  AND NOT EXISTS (SELECT 1 {_OPEN_BLOCKERS_SQL}) ORDER BY id"""
        return self._store.fetch_rows(sql, session)

    def is_worktree_outdated(self, task: Task) -> bool:
        return bool(self._store.fetch_value("SELECT behind FROM tasks WHERE id = ?", task.number))

    def mark_worktree_current(self, task: Task) -> None:
        self._store.execute("UPDATE tasks SET behind = 0 WHERE id = ?", task.number)

    def list_unblocked_by(self, task: Task) -> list[int]:
        """Return the numbers of the open tasks that depend on `task` and have no open blockers."""
        sql = f"""SELECT id FROM tasks WHERE id IN (SELECT task FROM task_blockers WHERE blocker = ?)
                  AND +status IN ('pending', 'in_progress') AND id > 0
                  AND NOT EXISTS (SELECT 1 {_OPEN_BLOCKERS_SQL}) ORDER BY id"""
        return [number for (number,) in self._store.fetch_rows(sql, task.number)]

    def list_history(self, task: Task) -> list[TaskHistoryEntry]:
        sql = "SELECT at, text, kind, detail FROM task_history WHERE task = ? ORDER BY id"
        return [TaskHistoryEntry(*row) for row in self._store.fetch_rows(sql, task.number)]

    def count_history_entries(self, task: Task, kind: str) -> int:
        sql = "SELECT count(*) FROM task_history WHERE task = ? AND kind = ?"
        return int(self._store.fetch_value(sql, task.number, kind))

    def list_history_details(self, kind: str) -> list[tuple[int, str]]:
        """Return the task number and the detail of every history entry of `kind`, oldest first."""
        rows = self._store.fetch_rows("SELECT task, detail FROM task_history WHERE kind = ? ORDER BY id", kind)
        return [(number, detail) for number, detail in rows]

    def get_last_change(self, number: int) -> str:
        sql = "SELECT text FROM task_history WHERE task = ? AND kind = '' ORDER BY id DESC LIMIT 1"
        return str(self._store.fetch_value(sql, number))

    def add_history_entry(self, number: int, text: str, kind: str = "", detail: str = "") -> None:
        sql = "INSERT INTO task_history (task, at, text, kind, detail) VALUES (?, ?, ?, ?, ?)"
        self._store.execute(sql, number, time.time(), replace_surrogates(text), kind, replace_surrogates(detail))

    def add(
        self,
        subject: str,
        creator: str,
        session: str = "",
        description: str = "",
        blockers: Iterable[str] = (),
        check: str = "",
        unsandboxed: bool = False,
        review: str = "",
    ) -> Task:
        sql = """INSERT INTO tasks (subject, description, check_command, unsandboxed, creator, session, since, review)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
        texts = (
            validate_required_line(subject, "subject"),
            validate_text_length(description, "description"),
            validate_text_length(check.strip(), "check"),
        )
        with self._store.transaction():
            number = self._store.insert(sql, *texts, unsandboxed, creator, session, time.time(), review)
            self._insert_blockers(number, blockers)
            return self._update_task(number, f"created by {creator}")

    def add_attempts(self, task: Task, session: str, models: Sequence[str]) -> list[Task]:
        """Add a copy of `task` for each of `models`, and keep `task` itself from being claimed."""
        sql = """INSERT INTO tasks (id, subject, description, check_command, unsandboxed, creator, session, since,
                 attempt_model) SELECT ?, subject, description, check_command, unsandboxed, creator, ?, since, ?
                 FROM tasks WHERE id = ?"""
        with self._store.transaction():
            for index, model in enumerate(models):
                number = make_attempt_number(task.number, index)
                self._store.execute(sql, number, session, model, task.number)
                self._insert_blockers(number, map(format_task_id, task.blockers))
            history_text = f"attempted by {', '.join(models)}"
            self._update_task(task.number, history_text, attempt_count=len(models), session=session)
        return self.list_attempts(task)

    def close_attempt(self, attempt: Task, outcome: AttemptOutcome, history_text: str) -> Task:
        status = "completed" if outcome == "won" else "cancelled"
        with self._store.transaction():
            return self._set_status(attempt, status, history_text, owner="", parked=False, attempt_outcome=outcome)

    def close_attempts_with_winner(self, winner: Task, history_text: str) -> Task:
        """Close all attempts at the task of `winner`, and return that task, in review with the owner of `winner`."""
        with self._store.transaction():
            task = self.get(str(winner.root_number))
            for attempt in self.list_attempts(task):
                if attempt.number == winner.number:
                    self.close_attempt(attempt, "won", f"chosen; its work is now that of {task.id}")
                elif attempt.is_open:
                    self.close_attempt(attempt, "lost", f"closed, since {winner.id} won")
            return self._set_status(task, "in_progress", history_text, owner=winner.owner, in_review=True)

    def edit(self, task: Task, actor: str, subject: str | None, description: str | None, check: str | None) -> Task:
        """Update the fields that are not None. Changing `check` revokes the approval to run it unsandboxed."""
        with self._store.transaction():
            if subject is not None and (subject := validate_required_line(subject, "subject")) != task.subject:
                task = self._update_task(task.number, f"renamed by {actor}; it was: {task.subject}", subject=subject)
            if description is not None and validate_text_length(description, "description") != task.description:
                history_text = f"description changed by {actor}"
                task = self._update_task(
                    task.number, history_text, description=validate_text_length(description, "description")
                )
            if check is not None and (check := validate_text_length(check.strip(), "check")) != task.check:
                history_text = f"check changed by {actor}; it was: {task.check or 'none'}"
                task = self._update_task(task.number, history_text, check_command=check, unsandboxed=False)
            return task

    def set_blockers(self, task: Task, actor: str, blockers: Iterable[str]) -> Task:
        """Replace the dependencies of `task`. Raises `HarnessError` for an unknown id or a cycle."""
        with self._store.transaction():
            self._store.execute("DELETE FROM task_blockers WHERE task = ?", task.number)
            self._insert_blockers(task.number, blockers)
            if (updated_task := self.get(task.id)).blockers == task.blockers:
                return updated_task
            return self._update_task(
                task.number, f"made to depend on {format_task_ids(updated_task.blockers) or 'nothing'} by {actor}"
            )

    def claim(self, raw_task_id: str, session: str, name: str) -> Task:
        """Claim a task for agent `name`. Raises `HarnessError` if it is unavailable or the agent already has one.

        The write lock is taken before the task is read, so exactly one of several concurrent claims succeeds.
        """
        with self._store.transaction():
            task = self.get(raw_task_id)
            is_owner = (task.session, task.owner) == (session, name)
            if task.status == "in_progress" and is_owner and not task.is_in_review:
                return task
            if task.attempt_count or (task.is_attempt and not is_owner):
                raise HarnessError(f"{task.id} cannot be claimed: each attempt has its own teammate.", "denied")
            if task.status != "pending":
                raise HarnessError(
                    f"{task.id} cannot be claimed: it is {_describe_state(task, session)}.", "invalid_state"
                )
            if task.owner and not is_owner and task.session == session:
                raise HarnessError(f"{task.id} cannot be claimed: it is kept for {task.owner}.", "denied")
            _require_unblocked(task, "claimed")
            if other := self.find_task_by_owner(session, name):
                raise HarnessError(f"{name} holds {other.id} already, and can hold only one task at a time.", "busy")
            history_text = f"claimed by {name}"
            return self._set_status(
                task, "in_progress", history_text, owner=name, session=session, parked=False, behind=True
            )

    def get_completable_task(self, raw_task_id: str, session: str, name: str) -> Task:
        """Return the task. Raises `HarnessError` unless agent `name` owns it and it is unblocked."""
        task = self.get(raw_task_id)
        if task.status == "pending":
            _require_unblocked(task, "completed")
            raise HarnessError(f"{task.id} cannot be completed: nobody has claimed it.", "invalid_state")
        if task.is_in_review:
            condition = "if it is chosen" if task.is_attempt else "once it is approved"
            raise HarnessError(f"{task.id} is in review already, and lands {condition}.", "invalid_state")
        if (task.status, task.session, task.owner) != ("in_progress", session, name):
            raise HarnessError(
                f"Only its owner completes a task, and {task.id} is {_describe_state(task, session)}.", "denied"
            )
        _require_unblocked(task, "completed")
        return task

    def complete(self, task: Task, author: str) -> Task:
        return self._set_completed(task, author, f"{_COMPLETED_PREFIX}{author}")

    def cancel_rework(self, task: Task, actor: str) -> Task:
        """Make the reopened `task` completed again, as its author left it."""
        return self._set_completed(task, self.find_author(task), f"{_CLOSED_PREFIX}{actor}, without its rework")

    def _set_completed(self, task: Task, author: str, history_text: str) -> Task:
        with self._store.transaction(durable=True):
            return self._set_status(task, "completed", history_text, owner=author, dropped_by="", parked=False)

    def cancel(self, task: Task, actor: str) -> Task:
        if task.is_attempt:
            return self.close_attempt(task, "lost", f"cancelled by {actor}")
        with self._store.transaction():
            return self._set_status(task, "cancelled", f"cancelled by {actor}", owner="", dropped_by="", parked=False)

    def set_pending(self, task: Task, session: str, history_text: str, owner: str = "", on_hold: bool = False) -> Task:
        """Make `task` pending in `session`. Used to release, assign, adopt or reopen it."""
        previous_owner = task.owner if task.status == "in_progress" else task.previous_owner
        with self._store.transaction():
            return self._set_status(
                task, "pending", history_text, owner=owner, session=session, parked=on_hold, dropped_by=previous_owner
            )

    def mark_in_review(self, task: Task, history_text: str) -> Task:
        """Free the owner of the in-progress `task`, or record a step of its review."""
        return self._update_task(task.number, history_text, in_review=True)

    def _set_status(self, task: Task, status: str, history_text: str, **columns: object) -> Task:
        """Any change of status ends the task's review, and its attempts."""
        for attempt in self.list_attempts(task) if task.attempt_count else ():
            if attempt.is_open:
                self.close_attempt(attempt, "lost", f"closed, since {task.id} was {history_text}")
        self._store.execute("DELETE FROM merge_queue WHERE task = ? AND state = 'in_review'", task.id)
        if status in ("completed", "cancelled"):
            self._store.execute("DELETE FROM task_reviews WHERE task = ?", task.number)
        if "completed" in (status, task.status):
            sql = f"""UPDATE tasks SET behind = 1, revision = {_NEXT_REVISION_SQL}
                      WHERE id IN (SELECT task FROM task_blockers WHERE blocker = ?)"""
            self._store.execute(sql, task.number)
        columns = {"in_review": False, "attempt_count": 0} | columns
        return self._update_task(task.number, history_text, status=status, since=time.time(), **columns)

    def _update_task(self, number: int, history_text: str, **columns: object) -> Task:
        assignments = "".join(f"{name} = ?, " for name in columns)
        sql = f"UPDATE tasks SET {assignments} revision = {_NEXT_REVISION_SQL} WHERE id = ?"
        self._store.execute(sql, *columns.values(), number)
        self.add_history_entry(number, history_text)
        self._store.call_after_commit(self._signal_change)
        return self.get(format_task_id(number))

    def _insert_blockers(self, number: int, blockers: Iterable[str]) -> None:
        blocker_ids = set(blockers)
        if len(blocker_ids) > MAX_BLOCKERS:
            raise HarnessError(f"A task can depend on at most {MAX_BLOCKERS:,} others.", "limit_exceeded")
        sql = """WITH RECURSIVE later(id) AS (SELECT ? UNION SELECT task FROM task_blockers JOIN later ON blocker = id)
                 SELECT id FROM later"""
        dependent_numbers = {task_number for (task_number,) in self._store.fetch_rows(sql, number)}
        for blocker in sorted({self.get(each).number for each in blocker_ids}):
            if blocker < 0:
                raise HarnessError(f"{format_task_id(blocker)} is an attempt; depend on its task.", "invalid_argument")
            if blocker in dependent_numbers:
                blocker_description = (
                    "itself" if blocker == number else f"{format_task_id(blocker)}, which waits for it"
                )
                raise HarnessError(
                    f"{format_task_id(number)} cannot depend on {blocker_description}: that would be a cycle.",
                    "dependency_cycle",
                )
            self._store.execute("INSERT INTO task_blockers VALUES (?, ?)", number, blocker)

    def _select_first(self, where: str, *parameters: object) -> Task | None:
        return next(iter(self._select_tasks(where, *parameters, limit=1)), None)

    def _select_tasks(self, where: str, *parameters: object, order: str = "id", limit: int = -1) -> list[Task]:
        rows = self._store.fetch_rows(f"{_SELECT_TASKS_SQL} WHERE {where} ORDER BY {order} LIMIT ?", *parameters, limit)
        return [_decode_task(*row) for row in rows]

    def _signal_change(self) -> None:
        with suppress(OSError):  # the change is committed; other processes see it with the next signal
            self._change_marker_path.parent.mkdir(exist_ok=True)
            self._change_marker_path.write_bytes(b"\a")
        self._on_changed()


def _decode_task(*row: Any) -> Task:
    """Convert a row of `_SELECT_TASKS_SQL`, whose columns are in the order of the fields of `Task`."""
    *columns, blockers, open_blockers, review, in_review, attempt_count, attempt_model, attempt_outcome = row
    task = Task(*columns, *map(_parse_task_numbers, (blockers, open_blockers)))
    return replace(
        task,
        unsandboxed=bool(task.unsandboxed),
        on_hold=bool(task.on_hold),
        review=review,
        is_in_review=bool(in_review),
        attempt_count=attempt_count,
        attempt_model=attempt_model,
        attempt_outcome=attempt_outcome,
    )


def _parse_task_numbers(comma_separated: str | None) -> tuple[int, ...]:
    return tuple(sorted(map(int, comma_separated.split(",")))) if comma_separated else ()


def _describe_state(task: Task, session: str) -> str:
    if task.status != "in_progress":
        return f"already {task.status}"
    if task.is_in_review:
        return "in review"
    return f"in progress with {task.owner}" + ("" if task.session == session else " in another conversation")


def _require_unblocked(task: Task, action: str) -> None:
    if task.open_blockers:
        raise HarnessError(
            f"{task.id} cannot be {action} yet: it is blocked by {format_task_ids(task.open_blockers)}.", "task_blocked"
        )
