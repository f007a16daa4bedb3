"""/rewind."""

from __future__ import annotations

from harness_tui.core.api.rewind import RewindPlan, RewindPoint
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.rewind.preview_dialog import RewindPreviewDialog

_UNDO_POINT = RewindPoint(0, "Undo the last rewind", 0)


async def run_rewind_command(app: BaseApp, arguments: str) -> None:
    if arguments.lower() not in ("", "undo"):
        raise HarnessError("Type /rewind to choose a message, or /rewind undo to take the last rewind back.")
    rewinder = app.engine.rewind

    async def load_items() -> list[PickerItem[RewindPoint]]:
        points = await rewinder.list_points()
        point_items = [PickerItem(each, one_line(each.text, 300), _format_file_count(each)) for each in points]
        undoable = await rewinder.can_undo()
        return (
            [*point_items[:1], PickerItem(_UNDO_POINT, [(f"↶ {_UNDO_POINT.text}", "accent")]), *point_items[1:]]
            if undoable
            else point_items
        )

    picker = Picker(
        "Rewind to before…",
        load_items,
        empty_message="Nothing to rewind: you have sent no message yet.",
        accept_label="preview",
    )
    point = _UNDO_POINT if arguments else await app.show_dialog(picker)
    if point is None:
        return

    async def build_plan() -> RewindPlan:
        return await (rewinder.plan_rewind(point.entry_id) if point.entry_id else rewinder.plan_undo())

    if choice := await app.show_dialog(RewindPreviewDialog(point.text, build_plan)):
        with app.main_screen.progress_indicators.track_operation("Rewinding"):
            prompt_text = await rewinder.apply_plan(choice[0], *choice[1])
        if prompt_text:
            app.prompt.restore_text(prompt_text)


def _format_file_count(point: RewindPoint) -> str:
    return pluralize(point.file_count, "file") if point.file_count else ""


COMMANDS = [
    Command("rewind", "Go back: files, conversation or both", run_rewind_command, argument_hint="[undo]"),
    Command("undo", "Same as /rewind", run_rewind_command, is_overridable=True),
]
