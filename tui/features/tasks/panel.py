"""The Tasks panel: the lead's todos and the board, with each owner's todos under its task."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, overload

from harness_tui.core.api.agents import Todo, TodosChanged
from harness_tui.core.events import Event, SessionOpened
from harness_tui.core.merge.events import CheckOutputChanged, MergeQueueChanged, QueueEntry
from harness_tui.core.team.tasks import Task, format_task_id, parse_id_number
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.features.tasks.actions import run_task_action
from harness_tui.tui.features.tasks.board_view_model import BOARD_EVENT_TYPES, TaskBoardViewModel
from harness_tui.tui.features.tasks.inspector import show_task_details
from harness_tui.tui.features.tasks.queue_view import (
    CheckOutputLoader,
    format_check_time,
    list_queue_actions,
    run_queue_action,
)
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.state import LEAD
from harness_tui.tui.transcript.renderers import TODO_STYLES
from harness_tui.tui.widgets.panel import Panel, PanelRow

_MAX_NAME_WIDTH = 10


class TasksPanel(Panel):
    heading = "Tasks"
    order = 1
    empty_message = "No tasks yet. The lead's todos and the team's board appear here; /tasks adds one."
    shortcut_labels: ClassVar = {"e": "edit", "a": "assign", "x": "cancel"}

    def __init__(self) -> None:
        super().__init__()
        self.board = TaskBoardViewModel()
        self._todos: dict[str, tuple[Todo, ...]] = {}

    def on_mount(self) -> None:
        for kind in (*BOARD_EVENT_TYPES, TodosChanged):
            self.harness_app.event_bus.subscribe(self, kind, self._handle_engine_event)
        self.harness_app.event_bus.subscribe(self, CheckOutputChanged, self._handle_check_output)

    def build_rows(self) -> Sequence[PanelRow]:
        """If the rows do not all fit, sort them by status, with tasks in progress first."""
        board_model, lead_todos = self.board, self._todos.get(LEAD, ())
        count = sum(map(len, board_model.groups))
        overflows = count + sum(map(len, self._todos.values())) > self.outer_size.height - 2
        entries: list[Task | PanelRow] = list(self._iter_queue_rows())
        if not count or any(todo.status != "completed" for todo in lead_todos):
            entries += [
                _build_todo_row(todo, "") for todo in lead_todos if not (overflows and todo.status == "completed")
            ]
        if board_model.shared_directory:
            entries.append(PanelRow([("No git: teammates share a directory", "warning")]))
        visible_statuses = ("in_progress",) if overflows else ("in_progress", "pending")
        for task in board_model.groups[0].values() if overflows else board_model.list_current_tasks():
            if task.id in board_model.queue:
                continue
            todos = (
                self._todos.get(task.owner, ()) if task.number in board_model.groups[0] and task.owner != LEAD else ()
            )
            entries += [task, *(_build_todo_row(todo, "  ") for todo in todos if todo.status in visible_statuses)]
        for group in board_model.groups[1:] if overflows else ():
            entries += (
                (task for task in group.values() if task.id not in board_model.queue)
                if board_model.queue
                else group.values()
            )
        return _LazyTaskRows(entries, board_model)

    def get_caption(self) -> str:
        done, todos = self.board.count_tasks("completed"), [todo.status for todo in self._todos.get(LEAD, ())]
        if total := done + self.board.count_tasks("pending") + self.board.count_tasks("in_progress"):
            return f"{done}/{total}"
        return f"{todos.count('completed')}/{len(todos)}" if todos else ""

    def get_summary(self) -> Line:
        review_count = sum(entry.phase == "in_review" for entry in self.board.queue.values())
        counts = {"queued": len(self.board.queue) - review_count, "in review": review_count}
        queued = "".join(f" · {count} {label}" for label, count in counts.items() if count)
        return [("Tasks ", "bold"), (caption, ""), (queued, "info")] if (caption := self.get_caption()) else []

    def get_shortcut_labels(self, value: Any) -> Mapping[str, str]:
        if (task := self.board.tasks.get(value)) and not task.is_open:
            return {"p": "reopen"}
        return list_queue_actions(self._find_queue_entry(value)) or self.shortcut_labels

    def find_row_index(self, rows: Sequence[PanelRow], value: Any) -> int | None:
        assert isinstance(rows, _LazyTaskRows)
        return rows.find_task_index(value)

    def has_running_timer(self) -> bool:
        return bool(self.board.groups[0] or self.board.queue)

    async def open_row(self, value: Any) -> None:
        await show_task_details(self.harness_app, self.board, value)

    async def run_row_action(self, key: str, value: Any) -> None:
        if (entry := self._find_queue_entry(value)) and key in list_queue_actions(entry):
            await run_queue_action(self.harness_app, key, entry)
        else:
            await run_task_action(self.harness_app, key, self.board.tasks[value])

    @cached_property
    def _output_loader(self) -> CheckOutputLoader:
        return CheckOutputLoader(self.harness_app, self.repaint)

    def _find_queue_entry(self, task_number: int | None) -> QueueEntry | None:
        return self.board.queue.get(format_task_id(task_number)) if task_number else None

    def _iter_queue_rows(self) -> Iterator[PanelRow]:
        """Yield the queue's tasks in order. Each batch has a heading with its check, and that check's last line."""
        board = self.board
        for _, group in groupby(board.queue.values(), lambda entry: (entry.batch, entry.is_local)):
            entries = list(group)
            check = next((check for entry in entries for check in entry.checks), None)
            heading = "Queue" if entries[0].batch is None else f"Batch {entries[0].batch}"
            detail = (one_line(check.command, 80), "code") if check else (pluralize(len(entries), "task"), "muted")
            yield PanelRow([(f"{heading}  ", "bold"), detail], format_check_time(check) if check else [])
            for entry in entries:
                if task := board.tasks.get(parse_id_number(entry.task)):
                    status = [*board.format_status(task, _MAX_NAME_WIDTH), (f" #{entry.position}", "muted")]
                    yield PanelRow(board.format_label(task), status, task.number)
            if check:
                outputs = (self._output_loader.outputs.get(entry.task, "") for entry in entries if entry.checks)
                last_line = next(filter(None, outputs), "").rstrip().rpartition("\n")[2]
                yield PanelRow([("│ ", "faint"), (one_line(last_line, 200) or "no output yet", "muted")])
        if board.queue:
            yield PanelRow([])

    def _handle_check_output(self, event: CheckOutputChanged) -> None:
        self._output_loader.request_output(event.tasks[:1])

    def _handle_engine_event(self, event: Event) -> None:
        if isinstance(event, SessionOpened):
            self.board = TaskBoardViewModel(event.id)
            self._todos = {}
        elif isinstance(event, TodosChanged):
            self._todos[event.agent] = event.todos
        elif isinstance(event, MergeQueueChanged):
            self._output_loader.retain_outputs(entry.task for entry in event.entries if entry.checks)
        self.board.handle_event(event)
        self.notify_changed()


class _LazyTaskRows(Sequence[PanelRow]):
    """Formats a task's row only when it is accessed, which is when it is visible."""

    def __init__(self, entries: list[Task | PanelRow], board_model: TaskBoardViewModel) -> None:
        self._entries = entries
        self._board = board_model

    def __len__(self) -> int:
        return len(self._entries)

    def find_task_index(self, task_number: int) -> int | None:
        numbers = (entry.value if isinstance(entry, PanelRow) else entry.number for entry in self._entries)
        return next((index for index, number in enumerate(numbers) if number == task_number), None)

    @overload
    def __getitem__(self, index: int) -> PanelRow: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[PanelRow]: ...
    def __getitem__(self, index: int | slice) -> PanelRow | Sequence[PanelRow]:
        if isinstance(index, slice):
            return _LazyTaskRows(self._entries[index], self._board)
        entry = self._entries[index]
        if isinstance(entry, PanelRow):
            return entry
        return PanelRow(
            self._board.format_label(entry), self._board.format_status(entry, _MAX_NAME_WIDTH), entry.number
        )


def _build_todo_row(todo: Todo, indent: str) -> PanelRow:
    marker, mark_style, style = TODO_STYLES[todo.status]
    return PanelRow([(f"{indent}{marker} ", mark_style), (todo.content, "muted" if indent else style)])
