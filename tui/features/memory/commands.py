"""/memory: list, edit and delete memories and instruction files."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from harness_tui.core.api.memory import MemoryInfo, MemoryListing
from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.paths import Paths
from harness_tui.core.text import pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.external_programs import open_in_editor
from harness_tui.tui.features.skills.file_preview import load_file_preview, make_error_item
from harness_tui.tui.rendering.blocks import DocumentParts, render_text

_EMPTY_MESSAGE = "Nothing is remembered yet. Say “remember that…”, or draft an AGENTS.md with /init."


class _MemoryEntry(NamedTuple):
    path: Path
    memory: MemoryInfo | None = None
    error_message: str = ""


def _build_items(listing: MemoryListing, paths: Paths) -> list[PickerItem[_MemoryEntry]]:
    items = [
        make_error_item(_MemoryEntry(file.path, error_message=file.error), file.error) for file in listing.invalid_files
    ]
    for memory in listing.memories:
        label, right = [(memory.name, "bold")], f"{memory.kind} · {memory.date}"
        items.append(PickerItem(_MemoryEntry(memory.path, memory), label, right, memory.description))
    return items + [
        PickerItem(_MemoryEntry(path), paths.format_path(path), "instructions") for path in listing.instruction_files
    ]


async def run_memory_command(app: BaseApp, arguments: str) -> None:
    if arguments.strip().lower() == "tidy":
        with app.main_screen.progress_indicators.track_operation("Looking for duplicates", cancellable=True):
            merged = await app.engine.memory.merge_duplicates()
        app.show_notice(f"Merged {pluralize(merged, 'duplicate')}." if merged else "There are no duplicates.")
    elif arguments.strip():
        raise HarnessError("/memory takes `tidy` or nothing; type in its list to search.")
    else:
        while entry := await app.show_dialog(_build_memory_picker(app)):
            await open_in_editor(app, entry.path)


def _build_memory_picker(app: BaseApp) -> Picker[_MemoryEntry]:
    async def load_items() -> list[PickerItem[_MemoryEntry]]:
        return _build_items(await app.engine.memory.list_memories(), app.config.paths)

    async def load_detail(entry: _MemoryEntry) -> DocumentParts:
        if entry.error_message:
            return [render_text(entry.error_message, "error")]
        return await load_file_preview(app, entry.path, entry.memory.description if entry.memory else "")

    async def delete_memory(entry: _MemoryEntry) -> None:
        if (memory := entry.memory) is None:
            raise HarnessError("Only a memory can be forgotten; Enter edits this file.")
        if await ask_confirmation(
            app, f"Forget {memory.name}?", [render_text(memory.description)], confirm_label="forget"
        ):
            await app.engine.memory.delete_memory(memory.path)

    actions = {"ctrl+d": ("forget", delete_memory)}
    return Picker(
        "Memory", load_items, detail=load_detail, actions=actions, empty_message=_EMPTY_MESSAGE, accept_label="edit"
    )


COMMANDS = [Command("memory", "List, edit and forget memories", run_memory_command, argument_hint="[tidy]")]
