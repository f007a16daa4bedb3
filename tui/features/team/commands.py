"""/team, /grid and /pin."""

from __future__ import annotations

from functools import partial

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Activity
from harness_tui.core.team.events import RosterChanged
from harness_tui.core.text import format_cost
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command, split_verb
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.team.actions import stop_teammate
from harness_tui.tui.features.team.grid import TeamView, show_team
from harness_tui.tui.features.team.panel import MAX_NAME_WIDTH, TeamPanel
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.widgets.layout import render_properties


async def run_team_command(app: BaseApp, arguments: str) -> None:
    panel = app.main_screen.get_panel(TeamPanel)
    verb, rest = split_verb(arguments)
    if verb == "stop" and rest:
        await stop_teammate(app, rest)
    elif verb == "interrupt" and rest:
        await panel.run_row_action("i", _resolve_teammate_name(panel, rest))
    elif arguments:
        await panel.open_row(_resolve_teammate_name(panel, arguments))
    elif name := await app.show_dialog(_build_team_picker(app, panel)):
        await panel.open_row(name)


def _build_team_picker(app: BaseApp, panel: TeamPanel) -> Picker[str]:
    async def load_items() -> list[PickerItem[str]]:
        return [PickerItem(row.value, list(row.left), list(row.right)) for row in panel.build_rows(MAX_NAME_WIDTH)]

    def render_detail(name: str) -> DocumentParts:
        teammate_status, agent = panel.statuses_by_name.get(name), app.state.get_agent(name)
        properties = (
            {"Role": teammate_status.role, "Task": teammate_status.task, "Why": teammate_status.reason}
            if teammate_status
            else {}
        )
        properties["Machine"] = teammate_status.worker if teammate_status else ""
        properties["Model"] = agent.model
        if usage := agent.usage:
            properties |= {
                "Context": f"{usage.context_tokens:,} of {usage.context_window:,} tokens",
                "Cost": format_cost(usage.agent_cost),
            }
        return render_properties(properties)

    keys = {"ctrl+s": ("m", "message"), "ctrl+p": ("i", "interrupt"), "ctrl+x": ("x", "stop")}
    actions = {key: (label, partial(panel.run_row_action, letter)) for key, (letter, label) in keys.items()}
    picker = Picker("Team", load_items, detail=render_detail, actions=actions, empty_message=panel.empty_message)
    app.event_bus.subscribe(picker, RosterChanged, lambda event: picker.reload())
    app.event_bus.subscribe(picker, Activity, lambda event: picker.reload())
    return picker


async def toggle_team_grid(app: BaseApp, arguments: str) -> None:
    view = app.team_container.widget
    await (view.close() if isinstance(view, TeamView) else show_team(app, app.main_screen.get_panel(TeamPanel)))


async def run_pin_command(app: BaseApp, text: str) -> None:
    async def load_items() -> list[PickerItem[str]]:
        return [PickerItem(pin, pin) for pin in await app.engine.team.list_pins()]

    async def remove_pin(pin: str) -> None:
        await app.engine.team.remove_pin(pin)

    if text:
        await app.engine.team.add_pin(text)
    else:
        empty_message = "Nothing is pinned. /pin TEXT sets a decision that every agent gets word for word."
        actions = {"ctrl+d": ("unpin", remove_pin)}
        await app.show_dialog(
            Picker(
                "Pins",
                load_items,
                detail=lambda pin: [pin],
                actions=actions,
                empty_message=empty_message,
                accept_label="",
            )
        )


def _resolve_teammate_name(panel: TeamPanel, raw_name: str) -> str:
    names = {teammate_status.name.lower(): teammate_status.name for teammate_status in panel.list_statuses()}
    if name := names.get(raw_name.removeprefix("@").lower()):
        return name
    raise HarnessError(f"There is no teammate named {raw_name!r}; /team lists them.")


COMMANDS = [
    Command(
        "team", "Watch, message, interrupt or stop a teammate", run_team_command, argument_hint="[NAME | stop NAME]"
    ),
    Command("grid", "Team view: every working teammate side by side", toggle_team_grid, key="ctrl+t"),
    Command("pin", "Set a decision that every agent gets word for word", run_pin_command, argument_hint="[TEXT]"),
]
