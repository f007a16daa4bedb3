"""The permission rules in effect, with their sources."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.events import TurnEnded
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.safety.permissions.path_classifier import PathClassifier
from harness_tui.core.safety.permissions.rule_loader import (
    PERSONAL_RULE_SOURCE,
    check_tool_name,
    load_layer_rules,
    load_sandbox_rules,
    parse_valid_rule,
)
from harness_tui.core.safety.permissions.rule_variants import list_rule_variants
from harness_tui.core.safety.permissions.rules import VERDICTS, PermissionRule, RuleVerdict, split_rules
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.files import update_yaml
from harness_tui.core.settings.ignored_items import format_ignored_items

_ADDED_DIRECTORIES_KEY = "added_directories"
_SESSION_RULE_SOURCE = "set by the script"


class PermissionRuleSet:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turn_rules: dict[str, list[PermissionRule]] = {}
        self._session_rule_texts: dict[RuleVerdict, list[str]] = {}  # a script's, which no file holds
        self.change_listeners: list[Callable[[], object]] = []
        self._nested_directories: list[Path] | None = None  # None until the first access has searched for them
        self._nested_rules: list[PermissionRule] = []
        self._nested_lock = asyncio.Lock()
        self._last_reload_error = ""
        self._added_directories = session.load_value(_ADDED_DIRECTORIES_KEY, list[str], []) if session.resumed else []
        self._load_rules(session.config)
        files = [path for path in session.config.settings_files if path != session.paths.personal_settings_file]
        session.watcher.watch_paths(files, self.try_reload)
        session.subscribe(TurnEnded, lambda ended: self._turn_rules.pop(ended.agent, None))

    async def load_nested_rules(self) -> None:
        """Add the restrictions of the repository's other directories. Only the first call searches for them."""
        if self._nested_directories is not None:
            return
        from harness_tui.core.safety.permissions.nested_rules import find_nested_directories, load_nested_rules

        async with self._nested_lock:
            if self._nested_directories is not None:
                return
            session, warnings = self._session, list[str]()
            directories = await asyncio.to_thread(find_nested_directories, session.config, warnings.append)
            if directories:
                nested = await asyncio.to_thread(load_nested_rules, session.config, directories)
                self._nested_rules = nested.rules
                session.watcher.watch_paths(nested.settings_files, self.try_reload)
                warnings += format_ignored_items(nested.ignored_items, session.paths)
                self._notify_listeners()
            for warning in warnings:
                session.emit_alert(warning)
            self._nested_directories = directories

    async def load_rules_for_mentions(self, _: Agent, message: UserMessage) -> list[UserMessage]:
        if "@" in message.text:
            await self.load_nested_rules()
        return []

    def get_rules(self, verdict: RuleVerdict, agent: Agent | None = None) -> list[PermissionRule]:
        rules = self._rules[verdict]
        if self._nested_rules:
            rules = rules + [rule for rule in self._nested_rules if rule.verdict == verdict]
        if verdict == "deny" and self._session.mode == "bypass":
            rules = rules + self._managed_ask_rules  # nothing asks in bypass, and no flag overrides managed settings
        while agent and verdict == "allow":
            rules, agent = rules + self._turn_rules.get(agent.name, []), agent.parent
        return rules

    def find_first_rule(
        self, verdict: RuleVerdict, agent: Agent | None, predicate: Callable[[PermissionRule], bool]
    ) -> PermissionRule | None:
        return next(filter(predicate, self.get_rules(verdict, agent)), None)

    def add_turn_rules(self, agent: Agent, rule_texts: Iterable[str], source: str) -> None:
        """Add the allow rules `rule_texts` for `agent` and its subagents, until its turn ends."""
        if "no_unmanaged_allow_rules" in self.restrictions.switches:
            return
        for text in split_rules(rule_texts):
            try:
                self._turn_rules.setdefault(agent.name, []).append(self._parse_rule(text, "allow", source))
            except SettingsError as error:
                self._session.emit_alert(f"{error} It is ignored.")

    def save_rules(self, verdict: RuleVerdict, rule_texts: Iterable[str]) -> None:
        rules = [self._parse_rule(text, verdict, PERSONAL_RULE_SOURCE) for text in rule_texts]
        for rule in rules:
            check_tool_name(rule, self._session.tools)
        added = [rule.text for rule in rules]
        self._edit_saved_rules(verdict, lambda old: list(dict.fromkeys([*old, *added])))

    def add_directory(self, raw_path: str) -> Path:
        """Make `raw_path` an additional directory of this conversation, and return its real path.

        Raises `HarnessError` if it is not a directory.
        """
        paths = self._session.paths
        directory = Path(self.path_classifier.expand_path(raw_path))
        if not directory.is_dir():
            raise HarnessError(f"{paths.format_path(directory)} is not a directory.", "not_found")
        if str(directory) not in self._added_directories:
            self._added_directories.append(str(directory))
            self._session.save_value(_ADDED_DIRECTORIES_KEY, self._added_directories)
            self.reload()
        return directory

    def edit_rules(self, verdict: RuleVerdict, transform: Callable[[list[str]], list[str]], persist: bool) -> None:
        """Apply `transform` to the rules saved for this project, or without `persist` to those of this session.

        Raises `SettingsError` if it adds an invalid rule.
        """
        for text in transform([]):
            check_tool_name(self._parse_rule(text, verdict, _SESSION_RULE_SOURCE), self._session.tools)
        if persist:
            self._edit_saved_rules(verdict, transform)
        else:
            self._session_rule_texts[verdict] = transform(self._session_rule_texts.get(verdict, []))
            self.reload()

    def remove_rule(self, rule: PermissionRule) -> None:
        if rule.source != PERSONAL_RULE_SOURCE:
            raise HarnessError(f"{rule.text} comes from {rule.source}; remove it there.", "denied")
        self._edit_saved_rules(rule.verdict, lambda old: [text for text in old if text.strip() != rule.text])

    def reload(self) -> None:
        config = self._session.config.reload()
        new_items = (item for item in config.untrusted_items if item not in self._untrusted_items)
        if changed := next((item for item in new_items if item.setting != "merge.check"), None):  # that one prompts
            self._session.emit_alert(
                f"{changed.source} changed, so {changed.setting} and the project's allow rules wait for your trust. "
                "Restart to review it."
            )
        self._load_rules(config)
        if self._nested_directories:
            from harness_tui.core.safety.permissions.nested_rules import load_nested_rules

            self._nested_rules = load_nested_rules(config, self._nested_directories).rules
        try:
            for rule in (*self._rules["deny"], *self._rules["ask"]):
                check_tool_name(rule, self._session.tools)
        except SettingsError as error:
            self._session.emit_alert(str(error))
        self._notify_listeners()

    def _notify_listeners(self) -> None:
        for listener in self.change_listeners:
            listener()

    def try_reload(self) -> bool:
        """Reload the rules, and return whether the settings are valid. An error is alerted once while it lasts."""
        try:
            self.reload()
        except SettingsError as error:
            if str(error) != self._last_reload_error:
                self._session.emit_alert(f"{error} The earlier permission rules still hold.")
            self._last_reload_error = str(error)
        else:
            self._last_reload_error = ""
        return not self._last_reload_error

    def _edit_saved_rules(self, verdict: RuleVerdict, transform: Callable[[list[str]], list[str]]) -> None:
        def update_settings(data: dict[str, Any]) -> None:
            section = data["permissions"] = data.get("permissions") or {}
            old = section.get(verdict) or []
            section[verdict] = transform([old] if isinstance(old, str) else old)

        update_yaml(self._session.paths.personal_settings_file, update_settings)
        self.reload()

    def _load_rules(self, config: Config) -> None:
        if self._added_directories:
            permissions = config.settings.permissions
            directories = (*permissions.additional_directories, *self._added_directories)
            settings = replace(config.settings, permissions=replace(permissions, additional_directories=directories))
            config = dataclasses.replace(config, settings=settings)
        path_classifier = PathClassifier(config)
        flag_rules = [
            self._parse_rule(text, "allow", "--allowedTools") for text in split_rules(config.flags.allowed_tools)
        ]
        flag_rules += [
            replace(variant, base_directories=(config.paths.workspace,))
            for verdict, texts in self._session_rule_texts.items()
            for text in texts
            for variant in list_rule_variants(self._parse_rule(text, verdict, _SESSION_RULE_SOURCE))
        ]
        may_allow = "no_unmanaged_allow_rules" not in config.restrictions.switches
        rules = [rule for rule in flag_rules if may_allow or rule.verdict != "allow"]
        managed_ask_rules = []
        for layer in reversed(config.layers):
            layer_rules = list(load_layer_rules(config, layer, []))
            rules += layer_rules
            managed_ask_rules += [rule for rule in layer_rules if layer.is_managed and rule.verdict == "ask"]
        rules += load_sandbox_rules(config, config.restrictions, path_classifier.additional_directories)
        self._rules = {verdict: [rule for rule in rules if rule.verdict == verdict] for verdict in VERDICTS}
        self._managed_ask_rules = [replace(rule, verdict="deny") for rule in managed_ask_rules]
        self._untrusted_items = config.untrusted_items
        self.path_classifier = path_classifier
        self.settings = config.settings
        self.restrictions = config.restrictions

    def _parse_rule(self, text: str, verdict: RuleVerdict, source: str) -> PermissionRule:
        return parse_valid_rule(text, verdict, source, self._session.paths.workspace, self._session.paths)
