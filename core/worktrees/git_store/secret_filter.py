"""Which files never enter the private store, since sandboxed commands can read it."""

from pathlib import Path

from harness_tui.core.checkpoints.repository import create_exclusion_filter
from harness_tui.core.safety.permissions.path_rules import compile_pattern
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.settings.paths import Paths


class SecretFilter:
    """Matches secret files, the app's own directories, and files under a `Read` deny rule."""

    def __init__(self, paths: Paths, root: Path, rule_set: PermissionRuleSet) -> None:
        self._paths, self._root, self._rule_set = paths, root, rule_set
        self._is_private = create_exclusion_filter(paths, root)
        self._secret_files = rule_set.path_classifier.secret_files
        self._load_rules()
        rule_set.change_listeners.append(self._load_rules)

    def __call__(self, path: str) -> bool:
        """`path` is relative to the repository's root."""
        absolute_path = f"{self._root}/{path}"
        return (
            self._is_private(path)
            or self._secret_files.is_hidden(absolute_path)
            or any(pattern.matches(absolute_path) for pattern in self._patterns)
        )

    def _load_rules(self) -> None:
        rules = (rule for rule in self._rule_set.get_rules("deny") if rule.tool == "read_file" and rule.pattern)
        self._patterns = [compile_pattern(rule, self._paths) for rule in rules]
