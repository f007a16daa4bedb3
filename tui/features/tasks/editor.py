"""The form that adds or edits a task. It stays open with its input if validation fails."""

from __future__ import annotations

import re

from textual.events import Key

from harness_tui.core.team.tasks import Task, TaskChanges
from harness_tui.tui.dialogs.base import DEFAULT_WIDTH, KeyHints
from harness_tui.tui.dialogs.fields import FieldsDialog
from harness_tui.tui.widgets.field import TextField


class TaskEditor(FieldsDialog[Task]):
    preferred_width = DEFAULT_WIDTH
    escape_label = "cancel"

    def __init__(self, task: Task | None = None) -> None:
        texts = (task.subject, task.description, task.check, " ".join(map(str, task.blockers))) if task else ("",) * 4
        fields = {
            "Subject": TextField(texts[0], "what is to be done"),
            "Description": TextField(texts[1], "all that its owner needs to know", multiline=True),
            "Check": TextField(texts[2], "a command that must pass before the work lands", multiline="\n" in texts[2]),
            "Depends on": TextField(texts[3], "task numbers, such as 1 4"),
        }
        super().__init__(f"Edit {task.id}" if task else "New task", fields)
        self._original_task = task
        self._original_values = texts
        self._saving = False

    def get_hints(self) -> KeyHints:
        return [("enter", "save"), *super().get_hints()]

    def process_key(self, key: Key) -> bool:
        if key.key == "enter" and not self._saving:
            self._saving = True
            self.run_operation("Saving", self._save_task())
        return super().process_key(key)

    async def _save_task(self) -> None:
        try:
            self.close(await self._submit_change())
        finally:
            self._saving = False

    async def _submit_change(self) -> Task:
        """Create the task, or send only the edited fields, which preserves concurrent edits to the others."""
        task, texts = self._original_task, [field.text for field in self.fields]
        blockers = tuple(re.findall(r"(?:task )?[^\s,]+", texts[3], re.IGNORECASE))
        if task is None:
            return await self.harness_app.engine.tasks.create_task(texts[0], texts[1], blockers, texts[2])
        subject, description, check, depends = (
            new if new != old else None for new, old in zip(texts, self._original_values, strict=True)
        )
        changes = TaskChanges(
            subject=subject, description=description, check=check, blockers=None if depends is None else blockers
        )
        return await self.harness_app.engine.tasks.update_task(task.id, changes)
