"""Previews and error rows for the pickers of user-edited Markdown files."""

from pathlib import Path
from typing import TypeVar

from harness_tui.core.errors import SettingsError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.picker import PickerItem
from harness_tui.tui.rendering.blocks import DocumentParts, render_text
from harness_tui.tui.rendering.markdown import render_markdown

T = TypeVar("T")
_MAX_PREVIEW_CHARS = 20_000


async def load_file_preview(app: BaseApp, path: Path, description: str, notes: DocumentParts = ()) -> DocumentParts:
    try:
        body = render_markdown(await app.engine.skills.read_body(path, _MAX_PREVIEW_CHARS))
    except SettingsError as error:
        body = render_text(str(error), "error")
    heading = render_text(description, "bold") if description else []
    return [*render_text(app.config.paths.format_path(path), "muted"), *heading, "", *notes, *body]


def make_error_item(value: T, error_message: str) -> PickerItem[T]:
    return PickerItem(value, [("✗ ", "error"), (error_message, "")], [("invalid", "error")])
