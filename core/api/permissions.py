"""Permission rules, and the decisions that follow from them."""

from pathlib import Path

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.models.messages import create_note
from harness_tui.core.safety.permissions import audit_store
from harness_tui.core.safety.permissions.audit_store import AuditRecord
from harness_tui.core.safety.permissions.decision import PermissionDecision
from harness_tui.core.safety.permissions.rule_loader import PERSONAL_RULE_SOURCE
from harness_tui.core.safety.permissions.rules import VERDICTS, PermissionRule, RuleVerdict

__all__ = ["PERSONAL_RULE_SOURCE", "VERDICTS", "AuditRecord", "PermissionDecision", "PermissionRule", "PermissionsApi"]


class PermissionsApi(Facade):
    @operation
    async def list_rules(self) -> tuple[PermissionRule, ...]:
        return tuple(
            rule for verdict in VERDICTS for rule in self._services.rules.get_rules(verdict) if not rule.is_variant
        )

    @operation
    async def add_rule(self, verdict: RuleVerdict, text: str) -> None:
        """Save a rule in the user's settings for this project. Raises `HarnessError` if `text` is not a rule."""
        self._services.rules.save_rules(verdict, [text])

    @operation
    async def reload_rules(self) -> bool:
        """Reload the rules from the settings files. Return False, after an alert, if a file is invalid."""
        return self._services.rules.try_reload()

    @operation
    async def list_additional_directories(self) -> tuple[str, ...]:
        return tuple(self._services.rules.path_classifier.additional_directories)

    @operation
    async def add_directory(self, raw_path: str) -> Path:
        """Let agents work in `raw_path` for this conversation. Raises `HarnessError` if it is not a directory."""
        directory = self._services.rules.add_directory(raw_path)
        note = create_note(f"The user added {directory} as a directory that you may read and edit.")
        self._session.lead.post_message(note, trigger_turn=False)
        return directory

    @operation
    async def remove_rule(self, rule: PermissionRule) -> None:
        self._services.rules.remove_rule(rule)

    @operation
    async def explain_call(self, text: str) -> PermissionDecision:
        """Return the decision on a command, or on a call such as `Edit(src/app.py)`, without running it."""
        from harness_tui.core.safety.authorization.explain import explain_permission

        return await explain_permission(self._session, self._services.permission_policy, text)

    @operation
    async def list_decisions(self) -> tuple[AuditRecord, ...]:
        """Return the latest entries of the audit log."""
        return tuple(audit_store.list_recent_decisions(self._session))
