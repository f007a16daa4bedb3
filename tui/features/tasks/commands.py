"""/tasks: browse the board, add a task or inspect one."""

from __future__ import annotations

from functools import partial

from harness_tui.core.team.events import TasksChanged
from harness_tui.core.team.tasks import Task
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command, split_verb
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.tasks.editor import TaskEditor
from harness_tui.tui.features.tasks.panel import TasksPanel

_NEW_TASK_VALUE = 0


async def run_tasks_command(app: BaseApp, arguments: str) -> None:
    panel = app.main_screen.get_panel(TasksPanel)
    verb, rest = split_verb(arguments)
    if verb == "add" and rest:
        task = await app.engine.tasks.create_task(rest)
        app.show_notice(f"Added {task.title}", "success")
    elif verb == "add":
        await app.show_dialog(TaskEditor())
    elif arguments:
        task = await app.engine.tasks.get_task(arguments)
        await panel.open_row(task.number)
    else:
        await _browse_tasks(app, panel)


async def _browse_tasks(app: BaseApp, panel: TasksPanel) -> None:
    board_model, item_cache = panel.board, dict[int, tuple[Task, PickerItem[int]]]()

    def get_item(task: Task) -> PickerItem[int]:
        """Return a cached item: a large board changes many times a second, but only in a few rows."""
        if task.number not in item_cache or item_cache[task.number][0] is not task or task.status == "in_progress":
            item_cache[task.number] = (
                task,
                PickerItem(task.number, board_model.format_label(task), board_model.format_status(task)),
            )
        return item_cache[task.number][1]

    async def load_items() -> list[PickerItem[int]]:
        current = board_model.list_current_tasks()
        older = [
            task
            for task in board_model.tasks.values()
            if not task.is_open and not task.is_in_session(board_model.session_id)
        ]
        return [
            *map(get_item, current),
            PickerItem(_NEW_TASK_VALUE, [("+ Add a task", "accent")]),
            *map(get_item, older[::-1]),
        ]

    async def run_action(key: str, number: int) -> None:
        await (
            app.show_dialog(TaskEditor())
            if number == _NEW_TASK_VALUE or key == "n"
            else panel.run_row_action(key, number)
        )

    labels = {"n": "new", "e": "edit", "a": "assign", "x": "cancel"}
    actions = {f"ctrl+{key}": (label, partial(run_action, key)) for key, label in labels.items()}

    def build_picker() -> Picker[int]:
        picker = Picker("Board", load_items, actions=actions, accept_label="inspect")
        app.event_bus.subscribe(picker, TasksChanged, lambda event: picker.reload())
        return picker

    while (number := await app.show_dialog(build_picker())) is not None:
        await (app.show_dialog(TaskEditor()) if number == _NEW_TASK_VALUE else panel.open_row(number))


COMMANDS = [
    Command(
        "tasks", "Inspect, add, edit, assign or cancel tasks", run_tasks_command, argument_hint="[ID | add SUBJECT]"
    )
]
