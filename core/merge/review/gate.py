"""Stops work that needs a review, and runs the checks with the earlier versions of the tests that it changes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.merge.review.earlier_tests import EarlierTests, EarlierTestsFinder
from harness_tui.core.merge.review.terms import CheckedWork, ReviewTerms, WorkspaceBaseline
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.store import MergeRecord
from harness_tui.core.worktrees.task_commands import abbreviate_command
from harness_tui.core.worktrees.three_way_merge import merge_trees
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import AuthorizedCheck, CheckResult
    from harness_tui.core.settings.config import Config

TreeCheckRunner = Callable[["AuthorizedCheck", str, str], Awaitable["CheckResult"]]
"""Runs a check on a tree. The third argument is the tree that its changes are relative to."""


class ReviewGate:
    """Serves one `merge_task` call, in which the work may be submitted several times."""

    def __init__(self, config: Config, workspace: Workspace, terms: ReviewTerms, run_check: TreeCheckRunner) -> None:
        self._workspace = workspace
        self._git = workspace.git
        self._terms = terms
        self._run_check = run_check
        self._finder = EarlierTestsFinder(config, workspace.git, workspace.repository.prefix)
        self._cleared_patches: set[tuple[str, str]] = set()
        self._broken_checks: dict[str, str] = {}  # by command: the description of its failure

    @property
    def has_broken_checks(self) -> bool:
        return bool(self._broken_checks)

    def add_broken_check(self, command: str, failure: str) -> None:
        """Require a review, since the work fails `command`, which is a landed task's check."""
        self._broken_checks[command] = failure

    async def is_approved(self, base_tree: str, tree: str) -> bool:
        """Return whether `tree` is exactly the approved patch, merged into `base_tree` without a conflict."""
        if (approved := self._terms.approved_work) is None:
            return False
        if approved.base_tree == base_tree:
            return approved.tree == tree
        result = await merge_trees(self._git, approved.base_tree, approved.tree, base_tree)
        return result.tree == tree and not result.conflicted_paths

    async def may_need_review(self, base_tree: str, tree: str, checks: Sequence[AuthorizedCheck]) -> bool:
        """Return whether the patch has to go through `find_unapproved_work` once `checks` have passed."""
        if self._broken_checks:
            return True
        if (base_tree, tree) in self._cleared_patches or await self.is_approved(base_tree, tree):
            return False
        return self._is_review_required or bool((await self._find_earlier_tests(base_tree, tree, checks)).paths)

    async def find_unapproved_work(
        self, base_tree: str, tree: str, workspace_tree: str, checks: Sequence[AuthorizedCheck]
    ) -> CheckedWork | None:
        """Run `checks` with the earlier tests, and return the work for a reviewer, or None if it needs none."""
        earlier_tests = await self._find_earlier_tests(base_tree, tree, checks)
        test_failure = ""
        if earlier_tests.paths and await self._finder.has_tests_to_protect(earlier_tests, workspace_tree):
            for check in checks:
                test_failure = test_failure or await self._check_earlier_tests(check, earlier_tests, workspace_tree)
        test_failure = "\n\n".join(filter(None, (*self._broken_checks.values(), test_failure)))
        if test_failure or self._is_review_required:
            commands = tuple(check.command for check in checks)
            approved = self._terms.approved_work
            waived = (*(approved.waived_commands if approved else ()), *self._broken_checks)
            return CheckedWork(base_tree, tree, commands, test_failure, earlier_tests.paths, waived_commands=waived)
        self._cleared_patches.add((base_tree, tree))
        return None

    async def compute_base_tree(self, baseline: WorkspaceBaseline, merges: Sequence[tuple[int, MergeRecord]]) -> str:
        """Return `baseline` with the later `merges`, so that other tasks' changes do not count as this task's."""
        tree = baseline.tree
        for merge_id, merge_record in sorted(merges, key=lambda each: each[0]):
            if merge_id > baseline.merge_id:
                result = await merge_trees(self._git, merge_record.tree_before, merge_record.tree_after, tree)
                tree = tree if result.conflicted_paths else result.tree
        return tree

    @property
    def _is_review_required(self) -> bool:
        return self._terms.is_required or self._terms.approved_work is not None

    async def _find_earlier_tests(self, base_tree: str, tree: str, checks: Sequence[AuthorizedCheck]) -> EarlierTests:
        changes = await diff_trees(self._git, base_tree, tree) if checks else []
        return await self._finder.find_earlier_tests(base_tree, tree, changes, [check.command for check in checks])

    async def _check_earlier_tests(self, check: AuthorizedCheck, tests: EarlierTests, workspace_tree: str) -> str:
        """Return the description of the failure of `check` with the earlier `tests`, or "" if it passes."""
        failures = []
        for tree in await self._finder.build_trees(tests):
            merge = await merge_trees(self._git, tests.base_tree, tree, workspace_tree)
            trees = (tree, tests.base_tree) if merge.conflicted_paths else (merge.tree, workspace_tree)
            if (result := await self._run_check(check, *trees)).has_passed:
                return ""
            failures.append(result)
            if result.process_result.timed_out:
                break
        paths = format_list(map(self._workspace.format_path, tests.paths), 5)
        return (
            f"The task changes {paths}. Without those changes, the check `{abbreviate_command(check.command)}` "
            f"{failures[0].failure}.\n{failures[0].output}"
        ).rstrip()
