"""The permission dialog: the requesting agents, the exact action and the reason for asking."""

import re

from harness_tui.core.safety.requests import CONNECT_SCOPE_NOTE, PermissionAction, PermissionAnswer, PermissionRequest
from harness_tui.core.text import escape_control_chars, pluralize
from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.request import RequestDialog
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts, render_text
from harness_tui.tui.rendering.code import render_code
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_quote, render_with_marker

_ACTION_VERBS: dict[PermissionAction, str] = {
    "run": "run",
    "edit": "change",
    "read": "read",
    "fetch": "fetch",
    "search": "search the web for",
    "use": "use",
    "confirm": "add a schedule",
    "connect": "connect to",
}
_SAVED_RULE_NOTES = {"run": ", also outside the sandbox", "connect": ", for every sandboxed command"}
_MAX_LISTED_FILES = 8
_APP_NAME = "harness-tui"


class PermissionDialog(RequestDialog[PermissionRequest]):
    heading = "Permission"
    _confirming_rules = False  # "always" was chosen, and the rules to save are displayed

    @property
    def requester_names(self) -> str:
        return _APP_NAME if self.request.is_from_app else super().requester_names

    def get_summary(self) -> str:
        return (
            f"{_ACTION_VERBS[self.request.action]} {escape_control_chars(self.request.subject).partition(chr(10))[0]}"
        )

    def build_content(self) -> DocumentParts:
        request, subject = self.request, escape_control_chars(self.request.subject)
        parts: list[DocumentPart] = [
            *(self._render_rules() if self._confirming_rules else ()),
            self._format_requesters(),
            "",
        ]
        if request.action == "run":
            parts.append(render_quote(render_code(subject, "bash")))
        elif request.action == "connect":
            command = render_quote(render_code(escape_control_chars(request.detail), "bash"))
            parts += [render_text(subject, "bold"), "", [("from this command, which waits:", "muted")], command]
        elif request.action == "edit":
            names = subject.split("\n")
            more = (
                [f"and {pluralize(len(names) - _MAX_LISTED_FILES, 'more file')}"]
                if len(names) > _MAX_LISTED_FILES
                else []
            )
            parts.append(render_text("\n".join(names[:_MAX_LISTED_FILES] + more), "bold"))
            changes = escape_control_chars(re.sub(r"\r$", "", request.detail, flags=re.MULTILINE))
            parts += ["", render_diff(changes, show_file_names=len(names) > 1)] if changes else []
        else:
            parts.append(render_text(subject, "bold"))
            parts += (
                ["", render_quote(render_code(escape_control_chars(request.detail), "json"))] if request.detail else []
            )
        return parts

    def render_footer(self) -> list[Line]:
        if self._confirming_rules:
            return []
        scope_note = [[(CONNECT_SCOPE_NOTE, "muted")]] if self.request.action == "connect" else []
        return [[(escape_control_chars(self.request.reason), "muted")], *scope_note]

    def get_choices(self) -> list[Choice]:
        deny = Choice("n", "deny", self._deny_request)
        if self._confirming_rules:
            return [
                *(
                    Choice(key, "save and allow", lambda: self.submit_answer(PermissionAnswer("always")))
                    for key in "ya"
                ),
                deny,
            ]
        return [
            Choice("y", "allow once", lambda: self.submit_answer(PermissionAnswer("once"))),
            *([Choice("a", "always…", lambda: self._show_rules(True))] if self.request.suggested_rules else []),
            deny,
            Choice("e", "deny, and say why", lambda: self.ask_text("What should it do instead?", self._deny_request)),
        ]

    def get_choice_hints(self) -> KeyHints:
        return [hint for hint in super().get_choice_hints() if hint[0] != "a" or not self._confirming_rules]

    def handle_escape(self) -> None:
        if self._confirming_rules:
            self._show_rules(False)
        else:
            self._deny_request()

    def _deny_request(self, reason: str = "") -> None:
        self.submit_answer(PermissionAnswer("deny", reason))

    def _show_rules(self, is_visible: bool) -> None:
        self._confirming_rules = is_visible
        self.escape_label = "back" if is_visible else ""
        self.refresh_content()

    def _render_rules(self) -> DocumentParts:
        """Render the rules to save. They are in the scrolling content, since they may not fit in the footer."""
        sandbox_note = _SAVED_RULE_NOTES.get(self.request.action, "")
        rules = (
            render_with_marker("  • ", "muted", [render_text(escape_control_chars(rule), "bold accent")])
            for rule in self.request.suggested_rules
        )
        return [[(f"From now on, allow in this project{sandbox_note}:", "bold")], *rules, ""]

    def _format_requesters(self) -> Line:
        request, workspace = self.request, str(self.harness_app.config.paths.workspace)
        line: Line = []
        for name, directory in self.requesters:
            location = "" if directory == workspace else f" (in {directory.removeprefix(f'{workspace}/')})"
            line += [(", " if line else "", ""), (name, "bold accent"), (escape_control_chars(location), "muted")]
        verb = "want" if len(self.requesters) > 1 else "wants"
        if request.is_from_app:
            line, verb = [(_APP_NAME, "bold accent")], "offers"
        line.append((f" {verb} to {_ACTION_VERBS[request.action]}", ""))
        if request.action == "run":
            line.append(
                (" in the sandbox", "success") if request.sandboxed else (" outside the sandbox", "bold warning")
            )
        return line
