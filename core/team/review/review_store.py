"""The database records of reviews."""

import json

import msgspec
from msgspec import Struct

from harness_tui.core.merge.review.terms import CheckedWork, ReviewTerms, WorkspaceBaseline
from harness_tui.core.settings.modes import Mode
from harness_tui.core.store.database import Store
from harness_tui.core.team.tasks import USER, Task
from harness_tui.core.text import replace_surrogates


class ReviewRecord(Struct, frozen=True):
    work: CheckedWork | None = None  # as it last entered review
    previous_work: CheckedWork | None = None
    reviewers: tuple[str, ...] = ()  # those who have yet to approve `work`, in order
    approvers: tuple[str, ...] = ()
    revision: int = 0  # rises whenever `work` changes
    stall_reason: str = ""  # why the reviewer or the landing stopped; the user can then decide
    mode: Mode = "ask"  # the permission mode in which the checks passed
    baseline: WorkspaceBaseline | None = None

    @property
    def is_approved(self) -> bool:
        return self.work is not None and not self.reviewers

    @property
    def needs_user(self) -> bool:
        return bool(self.stall_reason) or self.reviewers == (USER,)

    def build_terms(self, is_required: bool) -> ReviewTerms:
        approved_work = self.work if self.is_approved and self.approvers else None
        return ReviewTerms(is_required, approved_work, self.is_approved and USER in self.approvers, self.baseline)


class ReviewReport(Struct, frozen=True):
    """A message for the lead of the task's conversation."""

    task_number: int
    text: str
    wakes_lead: bool


class ReviewStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get_record(self, task: Task) -> ReviewRecord:
        body = self._store.fetch_value("SELECT body FROM task_reviews WHERE task = ?", task.number)
        return self._store.parse_value(_decode_record, body) if body else ReviewRecord()

    def save_record(self, task: Task, record: ReviewRecord) -> None:
        trees = [tree for work in (record.work, record.previous_work) if work for tree in (work.base_tree, work.tree)]
        trees += [record.baseline.tree] if record.baseline else []
        body = json.dumps(msgspec.to_builtins(record))  # this encoder preserves file names that are not UTF-8
        self._store.execute("INSERT OR REPLACE INTO task_reviews VALUES (?, ?, ?)", task.number, " ".join(trees), body)

    def add_report(self, task: Task, text: str, wakes_lead: bool) -> None:
        sql = "INSERT INTO review_reports VALUES (NULL, ?, ?, ?)"
        self._store.execute(sql, task.number, replace_surrogates(text), wakes_lead)

    def list_reports(self, session: str) -> list[ReviewReport]:
        sql = """SELECT task, text, wakes_lead FROM review_reports r JOIN tasks t ON t.id = task
                 WHERE session = ? ORDER BY r.id"""
        return [ReviewReport(task, text, bool(wakes)) for task, text, wakes in self._store.fetch_rows(sql, session)]

    def delete_reports(self, session: str) -> None:
        sql = "DELETE FROM review_reports WHERE (SELECT session FROM tasks WHERE id = task) = ?"
        self._store.execute(sql, session)


def _decode_record(body: str) -> ReviewRecord:
    return msgspec.convert(json.loads(body), ReviewRecord)
