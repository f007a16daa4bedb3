"""/help and the palette."""

from collections.abc import Sequence
from functools import partial

from harness_tui.core.text import one_line
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.rendering.blocks import (
    Block,
    DocumentPart,
    DocumentParts,
    indent_blocks,
    render_text,
)
from harness_tui.tui.rendering.text import Line, count_cells, measure_line, pad_line
from harness_tui.tui.terminal.keys import format_key
from harness_tui.tui.widgets.layout import render_key_table, render_section

_PROMPT_KEY_HELP = (
    ("enter", "Send; during a turn, steer it at the next round"),
    ("shift+enter", "New line; so are ctrl+j, and \\ before enter"),
    ("/  @  !", "A command; a file or a teammate; a shell command"),
)
_EDITING_KEY_HELP = (
    ("y a n e", "Approvals: allow once, always, deny, deny and say why"),
    ("?", "In /diff or a review: the keys of that screen"),
    ("tab", "Take the completion, or else move to the side panels"),
    ("↑ ↓", "Earlier and later prompts; ↑ takes back a queued message"),
    ("ctrl+a, e", "Start and end of the line"),
    ("ctrl+w, u, k", "Delete a word, to the start, to the end"),
    ("ctrl+_", "Undo"),
    ("mouse", "Drag to copy; click a tool call or a thought to unfold it"),
)
_PRIMARY_COMMANDS = (
    "interrupt",
    "cancel",
    "mode",
    "grid",
    "inbox",
    "expand",
    "editor",
    "history",
    "palette",
    "background",
)
_MAX_OVERVIEW_COMMANDS = 48
_COLUMN_WIDTH, _USAGE_WIDTH = 13, 24


async def show_help(app: BaseApp, arguments: str) -> None:
    commands = app.commands.list_commands()
    keyed = sorted(
        commands,
        key=lambda each: (
            _PRIMARY_COMMANDS.index(each.name) if each.name in _PRIMARY_COMMANDS else len(_PRIMARY_COMMANDS)
        ),
    )
    bound = [(format_key(each.key), each.help, f"/{each.name} {each.argument_hint}") for each in keyed if each.key]
    keys = [*_PROMPT_KEY_HELP, *bound[: len(_PRIMARY_COMMANDS)], *_EDITING_KEY_HELP]
    unbound = [each for each in commands if not each.key]
    paths = app.config.paths
    parts: DocumentParts = [
        *render_section("Keys", [render_key_table(keys)])[1:],
        *render_section(
            "Commands",
            [Block(partial(_layout_columns, [f"/{each.name}" for each in unbound[:_MAX_OVERVIEW_COMMANDS]]))],
        ),
        *render_section("What the commands do", [part for each in unbound for part in _render_command_help(each)]),
        *render_section("More keys", [render_key_table(bound[len(_PRIMARY_COMMANDS) :])]),
        "",
        [(f"Rebind keys under ui.keys in {paths.format_path(paths.user_settings_file)}.", "muted")],
    ]
    await app.show_dialog(DocumentViewer("Help", parts))


def _render_command_help(command: Command[BaseApp]) -> list[DocumentPart]:
    usage = [(f"/{command.name}", "accent"), (f" {command.argument_hint}", "muted")]
    description = render_text(one_line(command.help, 200))
    if measure_line(usage) < _USAGE_WIDTH:
        return [indent_blocks(description, pad_line(usage, _USAGE_WIDTH))]
    return [usage, indent_blocks(description, pad_line([], _USAGE_WIDTH))]


def _layout_columns(names: Sequence[str], width: int) -> list[Line]:
    """Lay out `names` in a grid. A long name spans several columns."""
    rows = [""]
    for name in names:
        if rows[-1] and count_cells(rows[-1] + name.ljust(_COLUMN_WIDTH - 1)) > width:
            rows.append("")
        rows[-1] += name + " " * (_COLUMN_WIDTH - count_cells(name) % _COLUMN_WIDTH)
    return [[(row.rstrip(), "accent")] for row in rows]


async def show_command_palette(app: BaseApp, arguments: str) -> None:
    items = [
        PickerItem(each, f"/{each.name}", format_key(each.key), each.help) for each in app.commands.list_commands()
    ]
    if not (command := await app.show_dialog(Picker("Commands", items, accept_label="run"))):
        return
    if command.argument_hint[:1] in ("", "["):
        await app.run_command(command.name)
    else:
        app.prompt.text = f"/{command.name} {app.prompt.text}"


COMMANDS = [
    Command("help", "List every key and command", show_help, key="f1", runs_before_session=True),
    Command("palette", "Find a command and run it", show_command_palette, key="ctrl+p", runs_before_session=True),
]
