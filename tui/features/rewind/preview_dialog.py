"""Previews a rewind, and lets the user choose its scope."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from harness_tui.core.api.rewind import FileRevert, RewindPlan
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.dialogs.base import WIDE_WIDTH
from harness_tui.tui.dialogs.choice import UserInitiatedDialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.rendering.blocks import Block, DocumentPart, DocumentParts
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_properties, render_with_marker

_MAX_LISTED_FILES = 200


class RewindScope(NamedTuple):
    files: bool
    conversation: bool
    include_external_changes: bool  # also revert files that something else has changed


class RewindPreviewDialog(UserInitiatedDialog[tuple[RewindPlan, RewindScope]]):
    """Opens before the plan is computed: opening later, it could take type-ahead for an answer."""

    preferred_width = WIDE_WIDTH
    escape_label = "cancel"

    def __init__(self, message: str, plan_factory: Callable[[], Awaitable[RewindPlan]]) -> None:
        super().__init__("Rewind")
        self._message = one_line(message, 200)
        self._plan_factory = plan_factory
        self._include_external_changes = False
        self._plan: RewindPlan | None = None
        self._diffs: list[list[Block]] = []  # of the files without conflicts, then of those with conflicts

    def on_mount(self) -> None:
        self.load_content("Comparing files", self._make_plan())

    def build_content(self) -> DocumentParts:
        return self._render_plan(self._plan) if self._plan else [[("Looking at what would change…", "muted")]]

    def get_choices(self) -> list[Choice]:
        if (plan := self._plan) is None:
            return []

        def make_choice(key: str, label: str) -> Choice:
            return Choice(
                key,
                label,
                lambda: self.close((plan, RewindScope(key != "c", key != "f", self._include_external_changes))),
            )

        if self._list_restored_files(plan) and plan.message_count:
            choices = [
                make_choice("enter", "rewind both"),
                make_choice("f", "files only"),
                make_choice("c", "conversation only"),
            ]
        else:
            choices = [
                make_choice(
                    "enter", "rewind the files" if self._list_restored_files(plan) else "rewind the conversation"
                )
            ]
        if any(item.conflict_reason for item in plan.reverts):
            label = "leave others' changes" if self._include_external_changes else "others' changes too"
            choices.append(Choice("a", label, self._toggle_external_changes))
        return choices

    def _toggle_external_changes(self) -> None:
        self._include_external_changes = not self._include_external_changes
        self.refresh_content()

    async def _make_plan(self) -> None:
        plan = await self._plan_factory()
        self._diffs = await asyncio.to_thread(
            lambda: [render_diff(t) if t else [] for t in (plan.diff, plan.conflict_diff)]
        )
        self._plan = plan
        self.refresh_content()

    def _list_restored_files(self, plan: RewindPlan) -> list[FileRevert]:
        return [item for item in plan.reverts if self._include_external_changes or not item.conflict_reason]

    def _render_plan(self, plan: RewindPlan) -> DocumentParts:
        restored = self._list_restored_files(plan)
        skipped = [] if self._include_external_changes else [item for item in plan.reverts if item.conflict_reason]
        effect = f"of yours and all that followed will be {'removed' if plan.entry_id else 'brought back'}"
        properties: dict[str, str | Line] = {
            "To before": [(self._message if plan.entry_id else "the last rewind", "bold")],
            "Conversation": f"{pluralize(plan.message_count, 'message')} {effect}" if plan.message_count else "",
            "Files": f"{len(restored) or 'none'} will change"
            + (f"; {len(skipped)} with others' changes will be kept" if skipped else ""),
        }
        parts: list[DocumentPart] = [render_properties(properties)]
        parts += (
            ["", *_render_file_list(restored), *_render_file_list(skipped, is_restored=False)] if plan.reverts else []
        )
        parts += ["", [(plan.incomplete_reason, "warning")]] if plan.incomplete_reason else []
        return parts + [
            part
            for diff_blocks in self._diffs[: 1 + self._include_external_changes]
            if diff_blocks
            for part in ("", diff_blocks)
        ]


def _render_file_list(items: Sequence[FileRevert], is_restored: bool = True) -> list[DocumentPart]:
    parts: list[DocumentPart] = []
    for item in items[:_MAX_LISTED_FILES]:
        verb = ("restore  ", "accent") if item.change.old_version else ("recreate ", "success")
        verb = verb if item.change.new_version else ("delete   ", "error")
        reason = [(f"  {item.conflict_reason}", "warning" if is_restored else "muted")] if item.conflict_reason else []
        parts.append(
            render_with_marker(*(verb if is_restored else ("keep     ", "muted")), [[(item.display_path, ""), *reason]])
        )
    hidden_count = len(items) - _MAX_LISTED_FILES
    return [*parts, [(f"and {hidden_count:,} more", "muted")]] if hidden_count > 0 else parts
