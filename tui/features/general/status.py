"""/status and /config: the conversation's configuration, and the files that it comes from."""

import asyncio
from pathlib import Path

from harness_tui import __version__
from harness_tui.core.text import format_cost, format_list
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.external_programs import open_in_editor
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_properties, render_section

_DIALOG_WIDTH = 84
_LABEL_WIDTH = len("Conversation")


async def show_status(app: BaseApp, arguments: str) -> None:
    agent = app.main_screen.target_agent
    parts = [
        *_render_aligned(await _describe_conversation(app)),
        *render_section(agent, _render_aligned(await _describe_agent(app, agent))),
        *render_section("Configuration", _render_aligned(await _describe_configuration(app))),
    ]
    await app.show_dialog(DocumentViewer("Status", parts, preferred_width=_DIALOG_WIDTH))


def _render_aligned(properties: dict[str, str | Line]) -> DocumentParts:
    """Pad the labels with no-break spaces, so that the values of all sections start in one column."""
    return render_properties({label.ljust(_LABEL_WIDTH, "\xa0"): value for label, value in properties.items()})


async def _describe_conversation(app: BaseApp) -> dict[str, str | Line]:
    state, paths = app.state, app.config.paths
    cost = state.usage.total_cost if state.usage else 0
    return {
        "Version": f"harness-tui {__version__}",
        "Conversation": [(state.session_id, ""), (f"  {state.title}", "muted")],
        "Directory": str(paths.workspace),
        "Also": ", ".join(await app.engine.permissions.list_additional_directories()),
        "Mode": [(state.mode, ""), ("  ", ""), *app.status_line.get_item("sandbox")],
        "Teammates": format_list(state.teammates, 8),
        "Cost": "unknown" if cost is None else format_cost(cost),
    }


async def _describe_agent(app: BaseApp, agent: str) -> dict[str, str | Line]:
    choice = await app.engine.models.get_model_choice(agent)
    context = await app.engine.usage.get_context_breakdown(agent)
    return {
        "Model": choice.spec,
        "Server": [(choice.host, ""), (f"  key in {choice.key_name}" if choice.key_name else "", "muted")],
        "Effort": choice.effort or choice.configured_effort or "default",
        "Context": f"{context.used_tokens:,} of {context.window:,} tokens",
    }


async def _describe_configuration(app: BaseApp) -> dict[str, str | Line]:
    config = app.config
    servers = await app.engine.mcp.list_statuses()
    files = dict.fromkeys(config.paths.format_path(layer.path) for layer in config.all_layers if not layer.plugin)
    return {
        "Settings": ", ".join(files) or "defaults",
        "Untrusted": [(", ".join(dict.fromkeys(item.source for item in config.untrusted_items)), "warning")],
        "Plugins": format_list(plugin.name for plugin in config.plugins),
        "MCP servers": ", ".join(f"{server.name} ({server.state})" for server in servers),
    }


async def edit_settings(app: BaseApp, arguments: str) -> None:
    paths = app.config.paths
    labels = {
        paths.user_settings_file: "Yours, everywhere",
        paths.personal_settings_file: "Yours, in this project",
        paths.workspace / ".harness/settings.yaml": "The project's",
    }

    def list_items() -> list[PickerItem[Path]]:
        others = {path: "Also read" for path in app.config.settings_files if path not in labels and path.is_file()}
        return [
            PickerItem(path, [(label, "bold")], "" if path.exists() else "new", paths.format_path(path))
            for path, label in (labels | others).items()
        ]

    items = await asyncio.to_thread(list_items)
    if path := await app.show_dialog(Picker("Settings", items, accept_label="edit")):
        await asyncio.to_thread(path.parent.mkdir, parents=True, exist_ok=True)
        await open_in_editor(app, path)
        if await app.engine.permissions.reload_rules():
            app.show_notice("Permission rules apply at once, and other settings at the next start.")
        else:
            app.show_notice("Run /config again to correct the settings.")


COMMANDS = [
    Command("status", "Show the conversation, model and configuration", show_status, is_overridable=True),
    Command("config", "Edit a settings file", edit_settings, is_overridable=True),
]
