"""/skills and /agents: skills, custom commands and custom agents, with their errors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.api.skills import InvalidFile, PluginSummary, SkillListing
from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.trust import TrustItem
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.external_programs import open_in_editor
from harness_tui.tui.features.skills.file_preview import load_file_preview, make_error_item
from harness_tui.tui.features.trust.formatting import render_trust_items
from harness_tui.tui.rendering.blocks import DocumentParts, render_text
from harness_tui.tui.widgets.layout import render_properties

_EMPTY_MESSAGE = (
    "None yet. An agent is a file such as .harness/agents/reviewer.md, with a `description` in its front matter."
)


class _SkillEntry(NamedTuple):
    description: str
    path: Path
    invocation: str = ""  # the prompt text that invokes it
    trust_items: tuple[TrustItem, ...] = ()
    is_bundled: bool = False
    is_invalid: bool = False
    properties: tuple[tuple[str, str], ...] = ()
    plugin: PluginSummary | None = None  # set for the row of a plugin itself


def _build_items(listing: SkillListing) -> list[PickerItem[_SkillEntry]]:
    loaded_paths = {info.path for info in listing.entries}
    items = [_build_diagnostic_item(file, is_loaded=file.path in loaded_paths) for file in listing.invalid_files]
    for plugin in listing.plugins:
        label = ("plugin", "muted") if plugin.is_trusted else ("untrusted", "warning")
        entry = _SkillEntry(plugin.description, plugin.root, plugin=plugin)
        items.append(PickerItem(entry, [(plugin.name, "bold accent")], [label], plugin.description or plugin.contents))
    for info in listing.entries:
        command = f"/{info.name} " if info.user_invocable else ""
        invocation = f"Have the {info.name} agent " if info.kind == "agent" else command
        entry = _SkillEntry(
            info.description,
            info.path,
            invocation,
            info.untrusted_items,
            info.origin == "bundled",
            properties=info.properties,
        )
        items.append(_build_item(entry, command.strip() or info.name, f"{info.origin} {info.kind}"))
    return items


def _build_diagnostic_item(file: InvalidFile, is_loaded: bool) -> PickerItem[_SkillEntry]:
    entry = _SkillEntry(file.error, file.path, is_invalid=True)
    if is_loaded:
        return PickerItem(entry, [("! ", "warning"), (file.error, "")], [("warning", "warning")])
    return make_error_item(entry, file.error)


def _build_item(entry: _SkillEntry, name: str, kind: str) -> PickerItem[_SkillEntry]:
    right = [("untrusted", "warning") if entry.trust_items else (kind, "muted")]
    return PickerItem(entry, [(name, "bold")], right, entry.description)


def _render_plugin(plugin: PluginSummary, directory: str) -> DocumentParts:
    properties = {"Contains": plugin.contents, "Enabled by": plugin.source, "Servers": ", ".join(plugin.servers)}
    description = render_text(plugin.description) if plugin.description else []
    return [
        *render_text(directory, "muted"),
        [(plugin.title, "bold")],
        *description,
        "",
        *render_properties(properties),
    ]


async def show_skills(app: BaseApp, arguments: str) -> None:
    await _show_listing(app, "Skills", app.engine.skills.list_skills)


async def show_agents(app: BaseApp, arguments: str) -> None:
    await _show_listing(app, "Agents", app.engine.skills.list_agents)


async def _show_listing(app: BaseApp, title: str, load_listing: Callable[[], Awaitable[SkillListing]]) -> None:
    async def load_items() -> list[PickerItem[_SkillEntry]]:
        return _build_items(await load_listing())

    async def load_detail(entry: _SkillEntry) -> DocumentParts:
        if entry.is_invalid:
            return [render_text(entry.description, "error")]
        if entry.plugin:
            return _render_plugin(entry.plugin, app.config.paths.format_path(entry.path))
        trust_warning = [
            render_text("These have no effect until you trust them:", "warning"),
            *render_trust_items(entry.trust_items, app.config.redact),
            "",
        ]
        properties = [*render_properties(dict(entry.properties)), ""] if entry.properties else []
        notes = [*properties, *(trust_warning if entry.trust_items else ())]
        return await load_file_preview(app, entry.path, entry.description, notes)

    async def edit_skill(entry: _SkillEntry) -> None:
        if entry.is_bundled:
            raise HarnessError("A skill of the same name in .harness/skills/ takes the place of a bundled one.")
        await open_in_editor(app, entry.path)

    async def trust_skill(entry: _SkillEntry) -> None:
        if entry.plugin and not entry.plugin.is_trusted:
            raise HarnessError("Restart harness-tui to review this plugin with the project's other settings.")
        if not entry.trust_items:
            raise HarnessError("This asks for nothing that needs your trust.")
        description = (
            f"Whenever it is used, {entry.trust_items[0].source} may do this unasked, outside the sandbox too:"
        )
        if await ask_confirmation(
            app,
            "Trust this file?",
            [
                render_text(escape_control_chars(description)),
                "",
                *render_trust_items(entry.trust_items, app.config.redact),
            ],
            confirm_label="trust",
        ):
            await app.engine.skills.grant_trust(entry.trust_items)

    actions = {"ctrl+e": ("edit", edit_skill), "ctrl+t": ("trust", trust_skill)}
    if selected := await app.show_dialog(
        Picker(title, load_items, detail=load_detail, actions=actions, empty_message=_EMPTY_MESSAGE, accept_label="use")
    ):
        app.prompt.text = selected.invocation + app.prompt.text


COMMANDS = [
    Command("skills", "List skills, custom commands, agents and plugins", show_skills),
    Command("agents", "List agent files, for subagents and teammates", show_agents, is_overridable=True),
]
