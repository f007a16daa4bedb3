"""Builds the tree of a candidate: a workspace snapshot with tasks merged into it one by one. No file is written."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.journal import MergeJournal
from harness_tui.core.merge.pending_merge import Conflicted, Outdated, PendingMerge, Rewritten
from harness_tui.core.merge.pipeline.waiting_merges import WaitingMerges
from harness_tui.core.merge.queue_store import QueueStore
from harness_tui.core.merge.scheduling.model import Candidate, CheckKey, Entry
from harness_tui.core.worktrees.three_way_merge import merge_trees
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import CheckResult


@dataclass(frozen=True)
class WorkspaceState:
    tree: str
    branch: str
    revision: int  # of the landings
    read_at: float  # monotonic, before the snapshot began


@dataclass(frozen=True)
class MergeStep:
    merge: PendingMerge
    tree_before: str
    tree_after: str
    changes: Sequence[TreeChange]


@dataclass(eq=False)
class CandidateTree:
    workspace: WorkspaceState
    steps: dict[Entry, MergeStep] = field(default_factory=dict)  # in order
    base_commit: str = ""  # of the workspace's tree; created for the first check
    passes: dict[CheckKey, CheckResult] = field(default_factory=dict)
    failures: dict[CheckKey, CheckResult | Exception] = field(default_factory=dict)

    @property
    def tree(self) -> str:
        return next(reversed(self.steps.values())).tree_after if self.steps else self.workspace.tree


class CandidateTrees:
    """The caller of every async method must hold the merge lock."""

    def __init__(self, workspace: Workspace, journal: MergeJournal, records: QueueStore, merges: WaitingMerges) -> None:
        self._workspace = workspace
        self._journal = journal
        self._records = records
        self._merges = merges
        self._scheduler = merges.scheduler
        self._trees = WeakKeyDictionary[Candidate, CandidateTree]()
        self._state: WorkspaceState | None = None
        self._expected_tree = ""
        self.revision = records.get_landing_revision()

    def find_tree(self, candidate: Candidate) -> CandidateTree | None:
        return self._trees.get(candidate)

    def list_objects_in_use(self) -> set[str]:
        trees = list(self._trees.values())
        return {each for tree in trees for each in (tree.tree, tree.workspace.tree, tree.base_commit) if each}

    async def sync_with_other_landings(self) -> None:
        """Finish an interrupted write, and invalidate the candidates after an undo or another process's landing."""
        await self._journal.recover()
        if (revision := self._records.get_landing_revision()) != self.revision:
            self._scheduler.invalidate_candidates()
            self._merges.changed.set()
            self._state = None
            self.revision = revision

    def record_landing(self, tree: str) -> None:
        """Record that this engine has written `tree`."""
        self._state = None
        self._expected_tree = tree
        self.revision = self._records.get_landing_revision()

    async def read_workspace(self, not_before: float) -> WorkspaceState:
        """Return the workspace as it was at the monotonic time `not_before` or later."""
        await self.sync_with_other_landings()
        branch = await self._workspace.get_current_branch()
        if self._state is None or self._state.read_at < not_before or self._state.branch != branch:
            read_at = time.monotonic()
            self._state = WorkspaceState(
                await self._workspace.snapshots.take_snapshot(), branch, self.revision, read_at
            )
        return self._state

    async def build_tree(self, candidate: Candidate, not_before: float) -> CandidateTree | None:
        """Return the tree of `candidate`, or None if the scheduler has to replace the candidate.

        An entry that conflicts with the workspace, or cannot be merged for another reason, goes back to its author.
        """
        if tree := self._trees.get(candidate):
            return tree
        try:
            state = await self.read_workspace(not_before)
        except (HarnessError, OSError) as error:
            for entry in candidate.entries:
                self._merges.finish_entry(entry, error)
            return None
        if state.tree != self._expected_tree:
            self._expected_tree = state.tree
            self._scheduler.record_workspace_edit(self._trees.__contains__)
        tree = CandidateTree(state)
        for entry in candidate.entries:
            try:
                if entry not in self._merges or not await self._add_step(tree, entry):
                    break
            except (HarnessError, OSError) as error:
                self._merges.finish_entry(entry, error)
                break
        if len(tree.steps) < len(candidate.entries) or await self._return_ignored_additions(tree):
            self._merges.changed.set()
            return None
        self._trees[candidate] = tree
        return tree

    async def _return_ignored_additions(self, tree: CandidateTree) -> bool:
        """Return the entries that add a file which the workspace has come to ignore, and whether there are any.

        Their worktrees then get the workspace's rules, and combine them with their own.
        """
        entries_by_path = {
            change.path: entry
            for entry, step in tree.steps.items()
            if not step.merge.has_workspace_rules and step.merge.submission.base_tree != tree.workspace.tree
            for change in step.changes
            if not change.old_version
        }
        ignored_paths = await self._workspace.git.filter_ignored_paths(entries_by_path)
        for entry in {entries_by_path[path] for path in ignored_paths}:
            self._merges.finish_entry(entry, Rewritten(()))
        return bool(ignored_paths)

    async def _add_step(self, tree: CandidateTree, entry: Entry) -> bool:
        """Merge `entry` into `tree`, or record why it cannot be. Return whether the next entry should be tried."""
        git, merge, tree_before = self._workspace.git, self._merges.get_merge(entry), tree.tree
        submission, state = merge.submission, tree.workspace
        if merge.origin != state.branch:
            self._merges.finish_entry(entry, Outdated())
            return True
        result = await merge_trees(git, submission.base_tree, submission.tree, tree_before)
        if not (paths := result.conflicted_paths):
            tree.steps[entry] = MergeStep(
                merge, tree_before, result.tree, await diff_trees(git, tree_before, result.tree)
            )
            return True
        others = [other for other, step in tree.steps.items() if any(each.path in paths for each in step.changes)]
        if tree.steps and not others:  # with a rename or a directory, the paths do not tell the cause
            alone = await merge_trees(git, submission.base_tree, submission.tree, state.tree)
            others = [] if alone.conflicted_paths else list(tree.steps)
        if entry not in self._merges:
            return False
        if others:
            self._scheduler.record_conflict(entry, others, paths)
            return True
        self._merges.finish_entry(entry, Conflicted(state.tree, paths))
        conflict_count = merge.live_entry.details.conflict_count
        self._scheduler.reserve_paths(entry.task, entry.position, entry.reserved_paths.union(paths), conflict_count)
        return False  # later entries may have to wait for the resolution
