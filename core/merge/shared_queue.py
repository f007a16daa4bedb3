"""The stored queue as every process of a project sees it. Reading and reordering it needs no engine."""

import fcntl
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.events import QueueEntry
from harness_tui.core.merge.queue_store import EntryRecord, EntryRequest, QueueStore
from harness_tui.core.settings.paths import Paths
from harness_tui.core.store.database import Store

HEARTBEAT_TIMEOUT_SECONDS = 10  # after which a suspended process loses its turn


def get_queue_marker_path(paths: Paths) -> Path:
    """Return the file that is written after each change, for other processes to watch."""
    return paths.project / "bell" / "merge-queue"


class SharedQueue:
    """An engine with entries holds a lock on a file named after its token, and updates that file's time."""

    def __init__(self, store: Store, paths: Paths) -> None:
        self._store = store
        self._paths = paths
        self.records = QueueStore(store)

    def get_owner_path(self, owner: str) -> Path:
        return self._paths.project / "locks" / f"queue-{owner}.lock"

    def is_owner_alive(self, owner: str) -> bool:
        try:
            with self.get_owner_path(owner).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        self.get_owner_path(owner).unlink(missing_ok=True)
        return False

    def is_owner_responsive(self, owner: str) -> bool:
        with suppress(FileNotFoundError):
            age_seconds = time.time() - os.path.getmtime(self.get_owner_path(owner))  # noqa: PTH204
            return age_seconds < HEARTBEAT_TIMEOUT_SECONDS and self.is_owner_alive(owner)
        return False

    def list_entries(self, local_owner: str = "") -> tuple[QueueEntry, ...]:
        """Return the queue in order. An entry whose engine was killed is `queued` until its author resumes."""
        is_alive, closed_tasks = cache(self.is_owner_alive), self.records.list_closed_tasks()
        entries: list[QueueEntry] = []
        for record in self.records.list_entries():
            task, details, position = record.task, record.details, len(entries) + 1
            if record.state == "resolving":
                continue
            if record.state == "in_review" or is_alive(record.owner):
                progress = (details.batch, details.checks, details.wait_reason, record.owner == local_owner)
                entries.append(QueueEntry(task, position, record.state, details.queued_at, *progress))
            elif task not in closed_tasks:
                entries.append(QueueEntry(task, position, "queued", details.queued_at, None, (), "interrupted", False))
        return tuple(entries)

    def get_record(self, task: str) -> EntryRecord:
        """Raises `HarnessError` if `task` is not in the queue."""
        for record in self.records.list_entries():
            if record.task == task and record.state != "resolving":
                return record
        raise HarnessError(f"{task} is not in the merge queue.", "not_found")

    def move_entry(self, task: str, position: int) -> None:
        """Move `task` to `position`, counted from 1 and limited to the queue. Running checks continue."""
        with self._store.transaction():
            self.get_record(task)
            others = [entry.task for entry in self.list_entries() if entry.task != task]
            records = self.records.list_entries()
            tasks = [record.task for record in records if record.task != task]
            successors = others[max(position, 1) - 1 :]
            tasks.insert(tasks.index(successors[0]) if successors else len(tasks), task)
            for each, record in zip(tasks, records, strict=True):
                self.records.set_position(each, record.position)
        self.notify_changed()

    def request_stop(self, task: str, request: EntryRequest) -> None:
        """Ask the engine that processes `task` to return it to its author.

        Raises `HarnessError` if `task` is not in the queue, is being written, or for `cancel`, is not being checked.
        """
        with self._store.transaction():
            record = self.get_record(task)
            is_alive = self.is_owner_alive(record.owner)
            if record.state == "in_review":
                raise HarnessError(f"{task} is in review; request changes, or cancel the task.", "invalid_state")
            if is_alive and record.state == "applying":
                raise HarnessError(f"{task} is already being written; undo it afterwards.", "invalid_state")
            if request == "cancel" and not (is_alive and record.state == "checking"):
                raise HarnessError(f"No check of {task} is running.", "invalid_state")
            if is_alive:
                self.records.set_request(task, request)
            else:
                self.records.delete_entry(task)
        self.notify_changed()

    def notify_changed(self) -> None:
        with suppress(OSError):
            get_queue_marker_path(self._paths).parent.mkdir(exist_ok=True)
            get_queue_marker_path(self._paths).write_bytes(b"\a")
