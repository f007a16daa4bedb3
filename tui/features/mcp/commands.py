"""/mcp: each server's state, tools and log."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from harness_tui.core.api.mcp import McpServerChanged, McpServerStatus, build_tool_names
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import RequestOpened
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command, split_verb
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.rendering.blocks import DocumentPart, render_table, render_text
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_properties, render_section

_STATE_STYLES = {
    "pending": ("○", "not connected", "muted"),
    "connecting": ("◌", "connecting", "info"),
    "connected": ("●", "connected", "success"),
    "failed": ("✗", "failed", "error"),
    "needs-auth": ("!", "needs sign-in", "warning"),
    "disabled": ("–", "disabled", "muted"),
}
_EMPTY_MESSAGE = 'No MCP servers. Add one to .mcp.json: {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}'
_UNTRUSTED_MESSAGE = "This project's MCP servers are ignored, since it is not trusted. Start the app again to be asked."
_RECENT_LOG_LINES = 4


_ACTION_KEYS = {"connect": "ctrl+r", "disconnect": "ctrl+d", "logout": "ctrl+x"}


async def run_mcp_command(app: BaseApp, arguments: str) -> None:
    verb, name = split_verb(arguments)
    if verb in _ACTION_KEYS and name:
        await _run_server_action(app, verb, name)
        with app.main_screen.progress_indicators.track_operation(f"Connecting to {name}", cancellable=True):
            await app.engine.mcp.wait_until_ready(name)
        if (status := (await app.engine.mcp.get_status_and_log(name))[0]).state == "failed":
            raise HarnessError(f"{name} did not connect. {one_line(status.error, 200)} /mcp {name} shows its log.")
        app.show_notice(f"{name}: {_format_state(status)[1][0]}", "success" if status.state == "connected" else "info")
    elif verb:
        await _show_server(app, arguments)
    else:
        while selected := await _pick_server(app):
            await _show_server(app, selected)


async def _run_server_action(app: BaseApp, action: str, name: str) -> None:
    api = app.engine.mcp
    operations = {"connect": api.connect, "disconnect": api.disconnect, "logout": api.sign_out}
    with app.main_screen.progress_indicators.track_operation(f"Waiting for {name}"):
        await operations[action](name)


async def _pick_server(app: BaseApp) -> str | None:

    async def load_items() -> list[PickerItem[str]]:
        statuses = await app.engine.mcp.list_statuses()
        return [
            PickerItem(each.name, [_format_state(each)[0], (each.name, "")], _format_state(each)[1:])
            for each in statuses
        ]

    async def load_detail(name: str) -> list[DocumentPart]:
        status, log = await app.engine.mcp.get_status_and_log(name)
        tools = ", ".join(tool.name for tool in status.catalog.tools)
        return [
            *_render_server_properties(app, status),
            *render_section("Tools", [tools] if tools else []),
            *_render_log(log[-_RECENT_LOG_LINES:]),
        ]

    untrusted = any(trust_item.setting.startswith("mcp_servers.") for trust_item in app.config.untrusted_items)
    actions = {key: (action, partial(_run_server_action, app, action)) for action, key in _ACTION_KEYS.items()}
    picker = Picker(
        "MCP servers",
        load_items,
        detail=load_detail,
        actions=actions,
        empty_message=_UNTRUSTED_MESSAGE if untrusted else _EMPTY_MESSAGE,
    )
    app.event_bus.subscribe(picker, McpServerChanged, lambda _: picker.reload())
    # A sign-in dialog opens only over the main screen.
    app.event_bus.subscribe(picker, RequestOpened, lambda _: picker.close())
    return await app.show_dialog(picker)


async def _show_server(app: BaseApp, name: str) -> None:

    while True:
        status, log = await app.engine.mcp.get_status_and_log(name)
        parts: list[DocumentPart] = [_format_state(status), "", *_render_server_properties(app, status)]
        for heading, prefix, entries in (("Tools", "", status.catalog.tools), ("Prompts", "/", status.catalog.prompts)):
            qualified_names = build_tool_names(status.prefix, (each.name for each in entries))
            rows = [
                (prefix + qualified_names[each.name], [(one_line(each.description, 200), "muted")]) for each in entries
            ]
            parts += render_section(heading, [render_table(rows, header=False)] if rows else [])
        viewer = DocumentViewer(status.name, [*parts, *_render_log(log)], keys={"r": "refresh"})
        viewer.immediate_keys = viewer.keys
        if await app.show_dialog(viewer) is None:
            return


def _format_state(status: McpServerStatus) -> Line:
    marker, label, style = _STATE_STYLES[status.state]
    tools = f" · {pluralize(len(status.catalog.tools), 'tool')}" if status.state == "connected" else ""
    return [(f"{marker} ", style), (label + tools, style)]


def _render_server_properties(app: BaseApp, status: McpServerStatus) -> list[DocumentPart]:
    source, error_message = app.config.paths.format_path(Path(status.source)), status.error.partition("\n")[0]
    target = "Runs" if status.transport == "stdio" else "Address"
    lines: list[DocumentPart] = [
        render_properties({target: status.target, "From": source, "Server": status.catalog.server_info})
    ]
    return [*lines, "", [(error_message, _STATE_STYLES[status.state][2])]] if error_message else lines


def _render_log(lines: tuple[str, ...]) -> list[DocumentPart]:
    return render_section("Log", render_text("\n".join(lines), "muted") if lines else [])


COMMANDS = [
    Command(
        "mcp",
        "Show MCP servers, their tools and logs",
        run_mcp_command,
        argument_hint="[[connect|disconnect|logout] NAME]",
    )
]
