"""The database records of worktrees and merges."""

import json
from collections.abc import Iterable
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from harness_tui.core.store.database import Store

T = TypeVar("T")
MergeState = Literal["writing", "landed", "undoing", "undone"]
MAX_UNDOABLE_MERGES = 200


class WorktreeRecord(Struct, frozen=True):
    task: str
    name: str
    origin: str  # the branch that the user was on
    base: str  # the commit of the workspace's snapshot that the task started from or last merged
    head: str  # our last commit, which descends from `base`
    state: Literal["making", "setup", "ready", "merging", "landed", "removing"] = "making"
    prefix: str = "wt/"  # of its branch
    is_retained: bool = field(default=False, name="kept")
    conflicts: tuple[str, ...] = ()  # the files in which a merge left markers
    provisioned_paths: tuple[str, ...] = field(default=(), name="provided")  # dependencies and copies
    # When provisioning or the setup command last wrote each path.
    provisioned_ns_by_path: dict[str, int] = field(default_factory=dict, name="equipped")
    written_ignored_paths: tuple[str, ...] = field(default=(), name="written")  # changed by a file tool
    checked_tree: str = field(default="", name="checked")  # while a check runs: the tree that it began with
    # The signature of each file that the setup command or a check created.
    artifact_stamps: dict[str, tuple[int, ...]] = field(default_factory=dict, name="by_products")
    synced_ns: int = 0  # a file last modified by then had its version in `head`
    backup_tree: str = ""  # the latest snapshot, if one was taken since `head`; it is not flushed to disk
    ignored_tree: str = ""  # the latest copy of `written_ignored_paths`; likewise
    idle_since_ns: int = 0  # when the latest snapshot or `head` was read, if nothing of the task has run since

    @property
    def branch(self) -> str:
        return self.prefix + self.name


class MergeRecord(Struct, frozen=True):
    task: str
    origin: str
    tree_before: str = field(name="before")  # the workspace's tree
    tree_after: str = field(name="after")
    files: tuple[str, ...]
    summary: str
    undo_trees: tuple[str, str] = field(default=("", ""), name="undo")  # the trees before and after an undo
    head: str = ""  # the worktree's commit that landed; empty in format 1, where the worktree could not move on
    is_reopened: bool = False  # the task was reopened after this landing
    is_restored: bool = False  # after an undo, the work was put back into the task's worktree
    landed_ns: int = 0  # when its files were written; 0 in format 1
    check: str = ""  # the task's own check, if later tasks of `session` have to keep it passing
    session: str = ""  # set only with `check`


StoredMerge = tuple[int, MergeRecord]
"""A landing's id and record."""


def list_changed_files(merges: Iterable[StoredMerge]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file for _, merge_record in merges for file in merge_record.files))


class WorktreeStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find_worktree(self, task: str) -> WorktreeRecord | None:
        body = self._store.fetch_value("SELECT body FROM worktrees WHERE task = ?", task)
        return self._decode_record(body, WorktreeRecord) if body else None

    def list_worktrees(self) -> list[WorktreeRecord]:
        return [
            self._decode_record(body, WorktreeRecord)
            for (body,) in self._store.fetch_rows("SELECT body FROM worktrees ORDER BY rowid")
        ]

    def find_task_by_worktree_name(self, name: str) -> str:
        return self._store.fetch_value("SELECT task FROM worktrees WHERE name = ?", name) or ""

    def add_worktree(self, record: WorktreeRecord) -> None:
        self._store.execute("INSERT INTO worktrees VALUES (?, ?, ?)", record.task, record.name, _encode_record(record))

    def update(self, task: str, *, durable: bool = False, **changes: object) -> None:
        with self._store.transaction(durable=durable):
            if record := self.find_worktree(task):
                sql = "UPDATE worktrees SET body = ? WHERE task = ?"
                self._store.execute(sql, _encode_record(replace(record, **changes)), task)

    def transfer_worktree(self, task: str, new_task: str) -> None:
        """Make the worktree of `task` that of `new_task`, which has none. No agent may be working in it."""
        if record := self.find_worktree(task):
            sql = "UPDATE worktrees SET task = ?, body = ? WHERE task = ?"
            self._store.execute(sql, new_task, _encode_record(replace(record, task=new_task)), task)

    def delete_worktree(self, task: str) -> None:
        self._store.execute("DELETE FROM worktrees WHERE task = ?", task)

    def begin_merge(self, merge_record: MergeRecord) -> int:
        sql = "INSERT INTO landings (task, state, body) VALUES (?, 'writing', ?)"
        return self._store.insert(sql, merge_record.task, _encode_record(merge_record))

    def set_merge_state(self, merge_id: int, state: MergeState, merge_record: MergeRecord) -> None:
        self._store.execute(
            "UPDATE landings SET state = ?, body = ? WHERE id = ?", state, _encode_record(merge_record), merge_id
        )

    def cancel_merge(self, merge_id: int) -> None:
        self._store.execute("DELETE FROM landings WHERE id = ?", merge_id)

    def list_task_merges(self, task: str, state: MergeState = "landed") -> list[StoredMerge]:
        """Return the merges of `task` that are in `state`, oldest first."""
        rows = self._store.fetch_rows(
            "SELECT id, body FROM landings WHERE task = ? AND +state = ? ORDER BY id", task, state
        )
        return [(merge_id, self._decode_record(body, MergeRecord)) for merge_id, body in rows]

    def find_completed_merge(self, task: str) -> StoredMerge | None:
        """Return the latest landing of `task`, or None if it has none or was reopened since."""
        return next((each for each in self.list_task_merges(task)[-1:] if not each[1].is_reopened), None)

    def find_unrestored_merge(self, task: str) -> StoredMerge | None:
        """Return the latest undone landing of `task`, unless its work was restored or the task landed again."""
        found = next((each for each in self.list_task_merges(task, "undone")[-1:] if not each[1].is_restored), None)
        return None if found and self.list_task_merges(task) else found

    def set_reopened(self, task: str, is_reopened: bool) -> None:
        """Set whether `task` may land again. Nothing changes if it has no landing."""
        for merge_id, merge_record in self.list_task_merges(task)[-1:]:
            self.set_merge_state(merge_id, "landed", replace(merge_record, is_reopened=is_reopened))

    def list_unfinished_merges(self) -> list[tuple[int, MergeRecord]]:
        return [*self.list_merges("writing"), *self.list_merges("undoing")]

    def list_merges(self, state: MergeState, limit: int = -1) -> list[tuple[int, MergeRecord]]:
        """Return the id and record of up to `limit` merges in `state`, newest first."""
        rows = self._store.fetch_rows(
            "SELECT id, body FROM landings WHERE state = ? ORDER BY id DESC LIMIT ?", state, limit
        )
        return [(merge_id, self._decode_record(body, MergeRecord)) for merge_id, body in rows]

    def list_checked_merges(self, session: str) -> list[MergeRecord]:
        """Return the undoable landings of `session` that have a check, newest first."""
        sql = (
            "SELECT body FROM (SELECT id, body FROM landings WHERE state = 'landed' ORDER BY id DESC LIMIT ?) "
            "WHERE instr(body, ?) ORDER BY id DESC"
        )
        rows = self._store.fetch_rows(sql, MAX_UNDOABLE_MERGES, f'"session": {json.dumps(session)}')
        return [self._decode_record(body, MergeRecord) for (body,) in rows]

    def list_retained_objects(self) -> set[str]:
        """Return the commits of all worktrees and the trees of reviews and of undoable or unfinished landings."""
        merge_records = [
            merge_record
            for _, merge_record in (*self.list_merges("landed", MAX_UNDOABLE_MERGES), *self.list_unfinished_merges())
        ]
        trees = {
            tree
            for merge_record in merge_records
            for tree in (merge_record.tree_before, merge_record.tree_after, *merge_record.undo_trees)
        }
        trees |= {tree for _, each in self.list_merges("undone", MAX_UNDOABLE_MERGES) for tree in each.undo_trees}
        trees |= {tree for (text,) in self._store.fetch_rows("SELECT trees FROM task_reviews") for tree in text.split()}
        commits = {
            each
            for record in self.list_worktrees()
            for each in (record.base, record.head, record.checked_tree, record.backup_tree, record.ignored_tree)
        }
        return (trees | commits) - {""}

    def list_merged_trees(self) -> set[str]:
        merge_records = [
            self._decode_record(body, MergeRecord) for (body,) in self._store.fetch_rows("SELECT body FROM landings")
        ]
        return {tree for merge_record in merge_records for tree in (merge_record.tree_before, merge_record.tree_after)}

    def is_in_task_history(self, text: str) -> bool:
        return bool(self._store.fetch_value("SELECT count(*) FROM task_history WHERE instr(text, ?)", text))

    def _decode_record(self, body: str, record_type: type[T]) -> T:
        return self._store.parse_value(lambda text: msgspec.convert(json.loads(text), record_type), body)


def _encode_record(value: object) -> str:
    """Encode `value` with the standard library's JSON, which preserves file names that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(value))
