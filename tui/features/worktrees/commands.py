"""/worktrees: each task's checkout and each landing, to read, keep, remove or undo."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial

from harness_tui.core.api.worktrees import MergeResult, WorktreeInfo
from harness_tui.core.text import format_list, pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerActions, PickerItem
from harness_tui.tui.features.tasks.actions import remove_worktree, undo_merge
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.diff import render_diff

_EMPTY_MESSAGE = "No worktrees. In a git repository, each task that a teammate claims gets one."


def _build_items(worktrees: Sequence[WorktreeInfo], merged_tasks: Sequence[MergeResult]) -> list[PickerItem[str]]:
    merged_by_task = {each.task: each for each in merged_tasks}
    items = []
    for info in worktrees:
        merged_task = merged_by_task.pop(info.task_id, None)
        state = "landed" if merged_task else f"{info.agent} works here" if info.agent else "not landed"
        marker = ("✓ ", "success") if merged_task else ("● ", "accent") if info.agent else ("○ ", "warning")
        right = f"{state} · kept" if info.kept else state
        items.append(PickerItem(info.task_id, [marker, (info.task_id, "")], right, f".worktrees/{info.name}"))
    for task, each in merged_by_task.items():
        label = [("✓ ", "success"), (task, "")]
        items.append(
            PickerItem(task, label, f"landed {pluralize(len(each.files), 'file')}", format_list(each.files, 3))
        )
    return items


async def show_worktrees(app: BaseApp, arguments: str) -> None:
    worktrees = app.engine.worktrees

    async def load_detail(task: str) -> DocumentParts:
        text = await worktrees.get_diff(task)
        return [await asyncio.to_thread(render_diff, text)] if text else [[("No changes.", "muted")]]

    async def toggle_kept(task: str) -> None:
        kept = task in {each.task_id for each in await worktrees.list_worktrees() if each.kept}
        await worktrees.set_kept(task, not kept)

    async def load_items() -> list[PickerItem[str]]:
        return _build_items(await worktrees.list_worktrees(), await worktrees.list_landed_tasks())

    actions: PickerActions[str] = {
        "ctrl+k": ("keep", toggle_kept),
        "ctrl+d": ("remove", partial(remove_worktree, app)),
        "ctrl+u": ("undo landing", partial(undo_merge, app)),
    }
    if task := await app.show_dialog(
        Picker(
            "Worktrees",
            load_items,
            detail=load_detail,
            actions=actions,
            empty_message=_EMPTY_MESSAGE,
            accept_label="diff",
        )
    ):
        await app.run_command("diff", task)


COMMANDS = [Command("worktrees", "Keep or remove a task's worktree, or undo its landing", show_worktrees)]
