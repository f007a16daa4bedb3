"""/permissions, /add-dir and /plan."""

from __future__ import annotations

from harness_tui.core.api.permissions import PERSONAL_RULE_SOURCE, VERDICTS, AuditRecord, PermissionRule
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command, split_verb
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation, ask_text
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.rendering.blocks import DocumentParts, render_text
from harness_tui.tui.rendering.text import Line, format_relative_time

_VERDICT_STYLES = {"allow": "success", "ask": "warning", "deny": "error"}
_VERDICT_DESCRIPTIONS = {
    "allow": "Needs no approval, unless a deny or ask rule matches too. A command may leave the sandbox if it must.",
    "ask": "Always needs your approval, except in bypass mode.",
    "deny": "Refused in every mode.",
}
_RULE_EXAMPLES = (
    "For example Bash(npm test *), Edit(docs/**), Read(~/notes/**), WebFetch(domain:docs.rs) or mcp__github."
)
_EXPLAIN_HELP = "A command, or a call such as Edit(src/app.py) or Read(~/.zshrc). Nothing is run."
_MENU_ENTRIES = {
    "log": ("Decisions so far…", ""),
    "why": ("Explain a command or a path…", _EXPLAIN_HELP),
    **{
        verdict: (f"New {verdict} rule…", f"{meaning}\n\n{_RULE_EXAMPLES}")
        for verdict, meaning in _VERDICT_DESCRIPTIONS.items()
    },
}


async def run_permissions_command(app: BaseApp, arguments: str) -> None:
    verb, rest = split_verb(arguments)
    if verb in _MENU_ENTRIES:
        return await _run_menu_entry(app, verb, rest)
    if verb:
        raise HarnessError("Use /permissions alone, or with allow RULE, ask RULE, deny RULE, why COMMAND or log.")
    while choice := await app.show_dialog(_build_rule_picker(app)):
        if isinstance(choice, str):
            await _run_menu_entry(app, choice, "")
        else:
            await _edit_rule(app, choice)
    return None


def _build_rule_picker(app: BaseApp) -> Picker[PermissionRule | str]:

    async def load_items() -> list[PickerItem[PermissionRule | str]]:
        rules = await app.engine.permissions.list_rules()
        menu_items: list[PickerItem[PermissionRule | str]] = [
            PickerItem(name, [(label, "accent")]) for name, (label, _) in _MENU_ENTRIES.items()
        ]
        return menu_items + [
            PickerItem(
                rule,
                [(f"{rule.verdict:<6}", _VERDICT_STYLES[rule.verdict]), (escape_control_chars(rule.text), "")],
                rule.source,
            )
            for rule in rules
        ]

    async def remove_rule(value: PermissionRule | str) -> None:
        if isinstance(value, str):
            return
        if value.verdict == "allow" or await ask_confirmation(
            app, f"Remove this {value.verdict} rule?", [escape_control_chars(value.text)], "remove it"
        ):
            await app.engine.permissions.remove_rule(value)

    return Picker("Permissions", load_items, actions={"ctrl+d": ("remove", remove_rule)})


async def _edit_rule(app: BaseApp, rule: PermissionRule) -> None:

    if rule.source != PERSONAL_RULE_SOURCE:
        source_note = render_text(f"It comes from {rule.source}; change it there.", "muted")
        parts: DocumentParts = [
            render_text(escape_control_chars(rule.text), "bold"),
            "",
            _VERDICT_DESCRIPTIONS[rule.verdict],
            source_note,
        ]
        await app.show_dialog(DocumentViewer(f"{rule.verdict.title()} rule", parts, preferred_width=NARROW_WIDTH))
        return

    async def replace_rule(new_text: str) -> None:
        if new_text != rule.text:
            await app.engine.permissions.add_rule(rule.verdict, new_text)
            await app.engine.permissions.remove_rule(rule)

    await ask_text(app, f"Edit the {rule.verdict} rule", _RULE_EXAMPLES, rule.text, on_submit=replace_rule)


async def _run_menu_entry(app: BaseApp, entry: str, argument: str) -> None:

    async def save_rule(rule: str) -> None:
        verdict = next(each for each in VERDICTS if each == entry)
        await app.engine.permissions.add_rule(verdict, rule)
        app.show_notice(f"Saved for this project: {verdict} {rule}", "success")

    label, help_ = _MENU_ENTRIES[entry]
    if entry == "log":
        await _show_decision_log(app)
    elif entry != "why":
        await (save_rule(argument) if argument else ask_text(app, label.rstrip("…"), help_, on_submit=save_rule))
    elif subject := argument or (await ask_text(app, label.rstrip("…"), help_) or "").strip():
        await _explain_decision(app, subject)


async def _explain_decision(app: BaseApp, subject: str) -> None:

    decision = await app.engine.permissions.explain_call(subject)
    outcome = {"allow": "Allowed", "ask": "Asks", "deny": "Refused"}[decision.verdict]
    confined = decision.confinement != "no" and decision.verdict != "deny"
    sandbox_note = ", in the sandbox" if confined and "sandbox" not in decision.reason else ""
    verdict: Line = [
        (outcome, f"bold {_VERDICT_STYLES[decision.verdict]}"),
        (f"{sandbox_note}. {escape_control_chars(decision.reason)}", ""),
    ]
    rules: DocumentParts = (
        [
            "",
            render_text(
                f"To allow it: /permissions allow {escape_control_chars(decision.suggested_rules[0])}", "muted"
            ),
        ]
        if decision.suggested_rules
        else []
    )
    await app.show_dialog(
        DocumentViewer(
            f"In {app.state.mode} mode",
            [render_text(escape_control_chars(subject), "bold"), "", verdict, *rules],
            preferred_width=NARROW_WIDTH,
        )
    )


async def _show_decision_log(app: BaseApp) -> None:

    def build_item(each: AuditRecord) -> PickerItem[AuditRecord]:
        marker = ("✓ ", "success") if each.is_allowed else ("✗ ", "error")
        label = [marker, (f"{each.action:<8}", "muted"), (escape_control_chars(each.subject).partition("\n")[0], "")]
        return PickerItem(each, label, f"{each.agent} · {format_relative_time(each.time)}")

    def render_detail(each: AuditRecord) -> DocumentParts:
        return [render_text(escape_control_chars(each.subject), "bold"), "", escape_control_chars(each.reason)]

    decisions = await app.engine.permissions.list_decisions()
    empty_message = "Nothing has needed a decision yet."
    await app.show_dialog(
        Picker(
            "Decisions",
            list(map(build_item, decisions)),
            detail=render_detail,
            empty_message=empty_message,
            accept_label="",
        )
    )


async def enter_plan_mode(app: BaseApp, arguments: str) -> None:
    await app.run_command("mode", "plan")
    if arguments:
        await app.engine.agents.send_message(arguments)
    else:
        shortcut = app.commands.get_shortcut_label("mode")
        app.show_notice(f"Plan mode: agents only read, until you approve a plan. {shortcut} leaves it.")


async def add_directory(app: BaseApp, arguments: str) -> None:
    async def add_path(text: str) -> None:
        is_quoted = text[0] == text[-1] and text[0] in "'\""  # as a terminal pastes a dropped directory
        directory = await app.engine.permissions.add_directory(text[1:-1] if is_quoted else text.replace("\\ ", " "))
        app.show_notice(
            f"In this conversation, agents may also read and edit {app.config.paths.format_path(directory)}."
        )

    if arguments:
        await add_path(arguments)
    else:
        label = "Agents may read and edit it in this conversation."
        await ask_text(app, "Add a directory", label, on_submit=add_path)


COMMANDS = [
    Command("add-dir", "Let agents work in another directory too", add_directory, "[PATH]", is_overridable=True),
    Command(
        "permissions",
        "List and edit rules, and explain decisions",
        run_permissions_command,
        "[allow|ask|deny|why|log …]",
    ),
    Command("plan", "Explore and plan before changing anything", enter_plan_mode, "[WHAT]"),
]
