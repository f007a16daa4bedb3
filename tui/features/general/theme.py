"""/theme: preview and save a colour theme."""

import asyncio

from harness_tui.core.api.preferences import save_theme
from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.rendering.palette import THEMES

_SAMPLE_REPLY = "The **limit** is now a `setting`, and its tests pass.\n"
_SAMPLE_DIFF = (
    '--- a/limits.py\n+++ b/limits.py\n@@ -1,2 +1,2 @@\n def limit(user):\n-    return 60\n+    return get("limit")\n'
)


async def change_theme(app: BaseApp, arguments: str) -> None:
    name = arguments.lower() or await _pick_theme(app)
    if not name:
        return
    if name not in THEMES:
        raise HarnessError(f"There is no theme {arguments!r}; the choices are {', '.join(THEMES)}.")
    app.apply_theme(name)
    await asyncio.to_thread(save_theme, app.config.paths, name)


async def _pick_theme(app: BaseApp) -> str | None:
    previous_theme = app.palette.theme

    def preview_theme(name: str) -> DocumentParts:
        app.apply_theme(name)
        return [render_markdown(_SAMPLE_REPLY), "", render_diff(_SAMPLE_DIFF)]

    items = [
        PickerItem(name, name, "in use" if name == previous_theme else "")
        for name in sorted(THEMES, key=previous_theme.__ne__)
    ]
    selected = await app.show_dialog(Picker("Theme", items, detail=preview_theme, accept_label="use"))
    app.apply_theme(selected or previous_theme)
    return selected


COMMANDS = [Command("theme", "Choose the colours", change_theme, "[NAME]", runs_before_session=True)]
