"""Describes the changes of a task that can make a passing check meaningless, such as deleted tests."""

from collections.abc import Callable, Sequence

from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.merge.review.protected_paths import is_test_path
from harness_tui.core.text import format_list

_MAX_LISTED_PATHS = 5


def describe_changes(changes: Sequence[TreeChange], format_path: Callable[[str], str]) -> str:
    """Return clauses that name the test files that `changes` delete, rename or modify."""
    added_versions = {change.new_version for change in changes if not change.old_version}
    deleted = [change for change in changes if not change.new_version]
    groups = {
        "deleted the test file": [
            each for each in deleted if is_test_path(each.path) and each.old_version not in added_versions
        ],
        "renamed the test file": [
            each for each in deleted if is_test_path(each.path) and each.old_version in added_versions
        ],
        "modified the test file": [
            each for each in changes if each.old_version and each.new_version and is_test_path(each.path)
        ],
    }
    return "".join(
        f"; it {action}{'s' * (len(group) > 1)} "
        + format_list((format_path(each.path) for each in group), _MAX_LISTED_PATHS)
        for action, group in groups.items()
        if group
    )
