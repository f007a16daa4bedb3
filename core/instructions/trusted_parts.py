"""The allow rules, hooks and provider of a skill or agent file, which need trust if they come from a repository."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.markdown_cache import MarkdownFile
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.safety.permissions.rules import split_rules
from harness_tui.core.settings.section import canonicalize_key
from harness_tui.core.settings.trust import TrustItem


class TrustedParts:
    def __init__(self, session: Session, hooks: Hooks, include_policy: IncludePolicy) -> None:
        self._session = session
        self._hooks = hooks
        self._include_policy = include_policy

    def list_untrusted_items(
        self, file: MarkdownFile[Any], rules: Sequence[str] | None, hooks: object
    ) -> tuple[TrustItem, ...]:
        """Return the `rules` and `hooks` of `file` that the user has not trusted."""
        create_item = partial(self._session.config.create_trust_item, file.path)
        trust_items = [create_item("allowed-tools", rule) for rule in split_rules(rules or ())]
        trust_items += [create_item("hooks", json.dumps(hooks, ensure_ascii=False, default=str))] if hooks else []
        return self._filter_untrusted(file, trust_items)

    def list_untrusted_models(self, file: MarkdownFile[Any]) -> tuple[TrustItem, ...]:
        """Return the `model` of `file`, if its provider is not listed and the user has not trusted it."""
        spec = self._session.models.find_unlisted_spec(file.front_matter.model)
        trust_items = [self._session.config.create_trust_item(file.path, "model", spec)] if spec else []
        return self._filter_untrusted(file, trust_items)

    def select_model_name(self, file: MarkdownFile[Any]) -> str:
        """Return the `model` of `file`. If it is untrusted, warn once and return ""."""
        name: str = file.front_matter.model
        models = self._session.models
        if trust_items := self.list_untrusted_models(file):
            reason = models.allowlist.explain_refusal(trust_items[0].value)
            source, hint = self._session.paths.format_path(file.path), _format_trust_hint(self._session)
            self._include_policy.warn_once(f"The model {name} in {source} is ignored. {reason}, or {hint}.")
            return ""
        models.approve_model(name)
        return name

    def _filter_untrusted(self, file: MarkdownFile[Any], trust_items: Sequence[TrustItem]) -> tuple[TrustItem, ...]:
        plugin = file.search_root.plugin
        if not (plugin.is_in_project if plugin else file.search_root.origin == "project"):
            return ()
        is_named_by_flag = plugin is not None and plugin.is_from_flag
        is_trusted = not trust_items or self._include_policy.is_trusted(trust_items, file.path, is_named_by_flag)
        return () if is_trusted else tuple(trust_items)

    def install_hooks(self, file: MarkdownFile[Any], is_trusted: bool, agent_type: str = "") -> None:
        """Activate the hooks of `file`. Raises `HarnessError` if one guards tool calls and is not trusted."""
        hooks, source = file.front_matter.hooks or {}, self._session.paths.format_path(file.path)
        if hooks and "front_matter_hooks" in self._session.config.restrictions.disabled_features:
            self._include_policy.warn_once(f"The hooks in {source} do not run, since your settings disable them.")
        elif not is_trusted and any(canonicalize_key(event) == "pretooluse" for event in hooks):
            raise HarnessError(
                f"{format_untrusted_warning(self._session, file)} It cannot be used without its PreToolUse hooks.",
                "untrusted",
            )
        elif hooks and is_trusted:
            variables = file.search_root.plugin.variables if file.search_root.plugin else ()
            self._hooks.set_source_hooks(source, hooks, agent_type, file.search_root.project_root, variables)
        if not is_trusted:
            self._include_policy.warn_once(format_untrusted_warning(self._session, file))


def format_untrusted_warning(session: Session, file: MarkdownFile[Any]) -> str:
    source = session.paths.format_path(file.path)
    return (
        f"{source} came with the project, so its allowed-tools and hooks wait until you {_format_trust_hint(session)}."
    )


def _format_trust_hint(session: Session) -> str:
    return "trust it in /skills" if session.requests.interactive else "pass --trust"
