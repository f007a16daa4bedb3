"""The permission changes that a script is offered with a request, and may return with an approval."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import RuleVerdict
from harness_tui.core.safety.requests import PermissionRequest
from harness_tui.core.settings.modes import parse_mode


class RuleValue(Struct, frozen=True, rename="camel"):
    tool_name: str
    rule_content: str | None = None

    @property
    def text(self) -> str:
        return f"{self.tool_name}({self.rule_content})" if self.rule_content else self.tool_name


class PermissionUpdate(Struct, frozen=True):
    type: Literal["addRules", "replaceRules", "removeRules", "setMode", "addDirectories", "removeDirectories"]
    destination: str = "session"
    rules: tuple[RuleValue, ...] = ()
    behavior: RuleVerdict | None = None
    mode: str = ""
    directories: tuple[str, ...] = ()


def format_suggestions(request: PermissionRequest) -> list[Json]:
    """Return the updates with which the script would not be asked about `request` again."""
    if request.action == "connect":  # it suggests a host and no rule, and its approval lasts for the run
        return []
    suggestions: list[Json] = []
    rules = [
        {"toolName": name} | ({"ruleContent": content.removesuffix(")")} if content else {})
        for name, _, content in (text.partition("(") for text in request.suggested_rules)
    ]
    if rules:
        suggestions.append({"type": "addRules", "rules": rules, "behavior": "allow", "destination": "localSettings"})
    if request.action == "edit":
        suggestions.append({"type": "setMode", "mode": "acceptEdits", "destination": "session"})
    return suggestions


def apply_permission_update(session: Session, rule_set: PermissionRuleSet, update: PermissionUpdate) -> None:
    """Apply `update`. Rules for any settings file are saved in the user's settings for this project.

    Raises `HarnessError` if it is invalid or cannot be applied.
    """
    if update.type == "setMode":
        session.set_mode(parse_mode(update.mode))
    elif update.type == "addDirectories":
        for directory in update.directories:
            rule_set.add_directory(directory)
    elif update.type == "removeDirectories":
        raise SettingsError("The permission update removeDirectories is not supported; add a deny rule instead.")
    elif update.behavior is None:
        raise SettingsError(f"The permission update {update.type} needs a `behavior`.")
    else:
        texts = [rule.text for rule in update.rules]

        def transform_rules(old_texts: list[str]) -> list[str]:
            kept = [] if update.type == "replaceRules" else [text for text in old_texts if text not in texts]
            return kept if update.type == "removeRules" else kept + texts

        rule_set.edit_rules(update.behavior, transform_rules, persist=update.destination not in ("session", "cliArg"))
        active_rules = [rule for rule in rule_set.get_rules(update.behavior) if rule.text in texts]
        if update.type == "addRules" and not active_rules:  # `--setting-sources` excludes the file that has them
            rule_set.edit_rules(update.behavior, transform_rules, persist=False)
        if update.type == "removeRules" and active_rules:
            raise SettingsError(f"{active_rules[0].text} comes from {active_rules[0].source}; remove it there.")
