"""Task board state built from engine events, and the formatting of task rows."""

import time
from typing import TypeVar

from harness_tui.core.events import Event, SessionOpened
from harness_tui.core.merge.events import MergeQueueChanged, QueueEntry
from harness_tui.core.team.events import TasksChanged, WorktreesUnavailable
from harness_tui.core.team.tasks import Task, format_task_number, is_attempt_id, parse_id_number
from harness_tui.core.worktrees.events import OverlapChanged, WorktreeEvent
from harness_tui.tui.features.tasks.queue_view import format_entry_state
from harness_tui.tui.rendering.text import Line, fit, format_duration

K = TypeVar("K")
V = TypeVar("V")
BOARD_EVENT_TYPES = (
    SessionOpened,
    TasksChanged,
    MergeQueueChanged,
    OverlapChanged,
    WorktreeEvent,
    WorktreesUnavailable,
)
_STATUS_ICONS = {
    "pending": ("○", "muted"),
    "in_progress": ("●", "accent"),
    "completed": ("✓", "success"),
    "cancelled": ("✗", "faint"),
}
_STATUS_ORDER = {"in_progress": 0, "pending": 1, "completed": 2, "cancelled": 3}
_FAILURE_LABELS = {"check_failed": "check failed", "workspace_broken": "workspace broken", "conflict": "conflict"}


class TaskBoardViewModel:
    def __init__(self, session_id: str = "") -> None:
        self.session_id = session_id
        self.tasks: dict[int, Task] = {}
        self.groups: list[dict[int, Task]] = [{} for _ in range(len(_STATUS_ORDER) + 1)]
        """This conversation's tasks by status, then the open tasks of other conversations."""
        self.queue: dict[str, QueueEntry] = {}  # by task id, in order
        self._failures: dict[str, str] = {}  # label of the latest failed check or conflict, by task id
        self._overlaps: dict[tuple[str, str], tuple[str, ...]] = {}
        self._attempt_numbers: set[int] = set()
        self.shared_directory = False

    def handle_event(self, event: Event) -> None:
        match event:
            case TasksChanged():
                for task in event.tasks:
                    self._store_task(task)
            case MergeQueueChanged():
                self.queue = {entry.task: entry for entry in event.entries if not _is_passed_attempt(entry)}
            case WorktreeEvent():
                _set_or_remove(self._failures, event.task, _FAILURE_LABELS.get(event.kind, ""))
            case OverlapChanged():
                _set_or_remove(self._overlaps, event.tasks, event.files)
            case WorktreesUnavailable():
                self.shared_directory = True

    def count_tasks(self, status: str) -> int:
        """Attempts are not counted."""
        group = self.groups[_STATUS_ORDER[status]]
        return len(group) - sum(number in group for number in self._attempt_numbers)

    def list_current_tasks(self) -> list[Task]:
        """Return this conversation's tasks by number, then the open tasks of other conversations."""
        session_tasks = (task for group in self.groups[:-1] for task in group.values())
        return [*sorted(session_tasks, key=lambda task: task.sort_key), *self.groups[-1].values()]

    def find_conflicts(self, task: Task) -> dict[str, tuple[str, ...]]:
        """Return the overlapping files of each open task that conflicts with `task`."""
        pairs = ((b if a == task.id else a, files) for (a, b), files in self._overlaps.items() if task.id in (a, b))
        return {other: files for other, files in pairs if files and task.is_open and self._is_open(other)}

    def format_label(self, task: Task) -> Line:
        status = "in_progress" if task.attempt_count and not task.open_blockers else task.status
        marker, style = ("!", "bold warning") if self.find_conflicts(task) else _STATUS_ICONS[status]
        is_active = task.is_open and task.is_in_session(self.session_id)
        subject = "strike muted" if task.status == "cancelled" else "" if is_active else "muted"
        return [
            (f"{marker} ", style if is_active or not task.is_open else "faint"),
            (f"{'  ' * task.is_attempt}{format_task_number(task.number)} ", "muted"),
            (task.attempt_model.partition(":")[2] or task.subject, subject),
        ]

    def format_status(self, task: Task, max_name_width: int = 40) -> Line:
        owner = [] if task.is_attempt else fit([(task.owner, "muted")], max_name_width)
        if outcome := "passed" if task.is_attempt and task.is_in_review else task.attempt_outcome:
            return [(outcome, "success" if outcome in ("passed", "won") else "muted")]
        if not task.is_open:
            return owner
        if entry := self.queue.get(task.id):
            return [*owner, (" " * bool(task.owner), ""), *format_entry_state(entry)]
        if not task.is_in_session(self.session_id):
            return [("other conversation" if task.owner else "not adopted", "muted")]
        if task.open_blockers:
            more = f" +{len(task.open_blockers) - 2}" if len(task.open_blockers) > 2 else ""
            return [(f"waits for {', '.join(map(str, task.open_blockers[:2]))}{more}", "muted")]
        if task.attempt_count:
            return [(f"best of {task.attempt_count}", "muted")]
        if task.status == "pending":
            return [("on hold", "warning")] if task.on_hold else [(task.owner and f"for {task.owner}", "muted")]
        if failure := self._failures.get(task.id):
            return [*owner, (f" {failure}", "warning")]
        if conflicts := self.find_conflicts(task):
            return [*owner, (f" overlaps {parse_id_number(next(iter(conflicts)))}", "warning")]
        return [*owner, (f" {format_duration(time.time() - task.status_changed_at)}", "muted")]

    def _store_task(self, task: Task) -> None:
        self.tasks[task.number] = task
        if task.is_attempt:
            self._attempt_numbers.add(task.number)
        rank = (
            _STATUS_ORDER[task.status]
            if task.is_in_session(self.session_id)
            else len(_STATUS_ORDER)
            if task.is_open
            else None
        )
        for index, group in enumerate(self.groups):
            _set_or_remove(group, task.number, task if index == rank else None)
        if not task.is_open:
            self._failures.pop(task.id, None)
            self._overlaps = {pair: files for pair, files in self._overlaps.items() if task.id not in pair}

    def _is_open(self, task_id: str) -> bool:
        task = self.tasks.get(parse_id_number(task_id))
        return bool(task and task.is_open)


def _is_passed_attempt(entry: QueueEntry) -> bool:
    """Return whether `entry` waits for a comparison. It is then listed under its task."""
    return entry.phase == "in_review" and is_attempt_id(entry.task)


def _set_or_remove(mapping: dict[K, V], key: K, value: V | None) -> None:
    if value:
        mapping[key] = value
    else:
        mapping.pop(key, None)
