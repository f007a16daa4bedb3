"""User actions on a task, shared by the panel, the picker and the inspector."""

from __future__ import annotations

from harness_tui.core.errors import HarnessError
from harness_tui.core.team.tasks import Task, TaskChanges
from harness_tui.core.text import format_list
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation, ask_text
from harness_tui.tui.features.tasks.editor import TaskEditor
from harness_tui.tui.state import LEAD


async def run_task_action(app: BaseApp, key: str, task: Task) -> None:
    match key:
        case "e" | "a" | "x" if task.status == "completed":
            raise HarnessError(f"{task.id} is completed; press p to reopen it.")
        case "e":
            await app.show_dialog(TaskEditor(task))
        case "a":
            await _assign_task(app, task)
        case "p" if not task.is_open:
            await _reopen_task(app, task)
        case "p":
            await _update_task(app, task, TaskChanges(status="pending"))
        case "x" if await ask_confirmation(
            app, "Cancel this task?", [[(task.title, "bold")], "", "Any work on it is kept."], "cancel it"
        ):
            await _update_task(app, task, TaskChanges(status="cancelled"))
        case "u":
            await undo_merge(app, task.id)
        case "w" | "l":
            await app.engine.worktrees.set_kept(task.id, key == "w")
        case "r":
            await remove_worktree(app, task.id)


async def undo_merge(app: BaseApp, task: str) -> None:
    if await ask_confirmation(
        app, f"Undo {task}?", ["Its changes leave your files. All other changes stay."], "undo it"
    ):
        with app.main_screen.progress_indicators.track_operation(f"Undoing {task}"):
            files = await app.engine.worktrees.undo_landing(task)
        app.show_notice(f"Undid {task}: {format_list(files, 5) or 'nothing was left of it'}.", "success")


async def remove_worktree(app: BaseApp, task: str) -> None:
    saved = "Work that has not landed is saved under a git ref first."
    if await ask_confirmation(app, f"Remove the worktree of {task}?", [saved], "remove it"):
        with app.main_screen.progress_indicators.track_operation("Removing the worktree"):
            ref = await app.engine.worktrees.remove_worktree(task)
        app.show_notice(
            f"Removed the worktree of {task}." + (f" Its work is saved as {ref}." if ref else ""), "success"
        )


async def _reopen_task(app: BaseApp, task: Task) -> None:
    async def reopen_task(feedback: str) -> None:
        reopened = await app.engine.tasks.update_task(task.id, TaskChanges(status="pending", feedback=feedback))
        app.show_notice(f"Reopened {task.id} for {reopened.owner or 'any teammate'}.", "success")

    label = f"What should {task.owner or 'its next owner'} change? Any earlier work goes along."
    feedback = await ask_text(app, f"Reopen {task.id}", label, multiline=True, on_submit=reopen_task)
    if feedback is not None and not feedback.strip():  # an empty text is not submitted
        await reopen_task("")


async def _assign_task(app: BaseApp, task: Task) -> None:
    agents = [
        PickerItem(name, name, "working" if app.state.get_agent(name).is_busy else "idle")
        for name in (*app.state.teammates, LEAD)
    ]
    owner = await app.show_dialog(
        Picker(f"Who gets {task.id}?", [PickerItem("", "any teammate"), *agents], accept_label="assign")
    )
    if owner is not None:
        await _update_task(app, task, TaskChanges(owner=owner))


async def _update_task(app: BaseApp, task: Task, changes: TaskChanges) -> None:
    with app.main_screen.progress_indicators.track_operation(f"Changing {task.id}"):
        await app.engine.tasks.update_task(task.id, changes)
