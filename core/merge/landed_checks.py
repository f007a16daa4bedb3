"""Selects the checks of this session's landed tasks that a later task may break, and therefore has to pass too."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness_tui.core.agent.session import Session
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.checks.references import ReferenceGraph, is_document
from harness_tui.core.worktrees.store import MergeRecord, WorktreeStore
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.pending_merge import PendingMerge

MAX_SELECTED_CHECKS = 8
_SUITE_DISTANCE = 100  # ranks a whole suite after the checks that have a known reference to a changed file
_SUITE_PATTERN = re.compile(
    r"\b(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|mypy|pyright|tsc|make|just|rake|mvnw?|gradlew?)\b"
    r"|\b(npm|pnpm|yarn|bun|deno|cargo|go|dotnet|swift|mix|node) +(run|-{0,2}test|build|check|clippy|vet|nextest)\b"
)
"""Tools that find their own inputs, unless the command names some."""


@dataclass(frozen=True)
class _Coverage:
    distances: dict[str, int]  # by path: the number of references from the command or the task's files
    named_paths: frozenset[str]  # by the command
    is_whole_suite: bool

    def get_distance(self, changes: Sequence[TreeChange]) -> int | None:
        """Return the distance of the nearest of `changes`, or None if none can affect the check.

        A command is obsolete once a file that it names is moved, which also gives None.
        """
        additions = [each for each in changes if not each.old_version]
        added_keys = {key for each in additions for key in (each.new_version, posixpath.basename(each.path))}
        deletions = (each for each in changes if not each.new_version and each.path in self.named_paths)
        if any(each.old_version in added_keys or posixpath.basename(each.path) in added_keys for each in deletions):
            return None
        distances = [self.distances[each.path] for each in changes if each.path in self.distances]
        if self.is_whole_suite and not all(is_document(each.path) for each in changes):
            distances.append(_SUITE_DISTANCE)
        return min(distances, default=None)


class LandedCheckSelector:
    def __init__(self, session: Session, workspace: Workspace, records: WorktreeStore) -> None:
        self._session = session
        self._workspace = workspace
        self._records = records
        self._coverages: dict[tuple[str, str], _Coverage] = {}  # by command and landed tree
        self._retired_landings: set[tuple[str, str]] = set()
        self._reported_failures: set[tuple[str, str]] = set()  # each task with a command that it was told it breaks
        self._refused_changes: dict[str, tuple[TreeChange, ...]] = {}  # by task, at its latest report

    async def add_affected_checks(
        self,
        merge: PendingMerge,
        changes: Sequence[TreeChange],
        preceding: Sequence[MergeRecord] = (),
        passed_commands: Collection[str] = (),
    ) -> bool:
        """Add to `merge.landed_checks` those that `changes` may break, and return whether there are any new ones.

        `preceding` are about to land ahead of `merge`, and `passed_commands` have passed on a tree with it.
        """
        known_commands = {*passed_commands, *merge.landed_checks, *merge.waived_commands}
        known_commands.update(check.command for check in merge.checks.values())
        ranked: list[tuple[int, str, str]] = []
        latest_commands: dict[str, str] = {}  # by task, since a rework may have changed its check
        for record in (*reversed(preceding), *self._records.list_checked_merges(self._session.id)):
            command = latest_commands.setdefault(record.task, record.check)
            key = (command, record.tree_after)
            if not command or record.task == merge.task or command in known_commands:
                continue
            if key in merge.examined_landings or key in self._retired_landings:
                continue
            merge.examined_landings.add(key)
            if (distance := await self._get_distance(command, record, changes)) is not None:
                ranked.append((distance, command, record.task))
        selected: dict[str, str] = {}
        for _, command, task in sorted(ranked, key=lambda each: each[0]):
            if len(selected) < MAX_SELECTED_CHECKS:
                selected.setdefault(command, task)
        merge.landed_checks |= selected
        return bool(selected)

    def record_failure(self, task: str, command: str, changes: tuple[TreeChange, ...]) -> bool:
        """Return whether to report to the author: only once for each `command`, and once for the same `changes`."""
        if (task, command) in self._reported_failures or self._refused_changes.get(task) == changes:
            return False
        self._reported_failures.add((task, command))
        self._refused_changes[task] = changes
        return True

    def retire_check(self, command: str) -> None:
        """Stop selecting `command`, which the workspace alone fails, until another task lands with it."""
        records = self._records.list_checked_merges(self._session.id)
        self._retired_landings.update((command, record.tree_after) for record in records)

    async def _get_distance(self, command: str, record: MergeRecord, changes: Sequence[TreeChange]) -> int | None:
        has_project_check = bool(self._session.settings.merge.check.strip())  # it stands for the indirect references
        if not any(each.old_version for each in changes) and (has_project_check or not _SUITE_PATTERN.search(command)):
            return None
        if (key := (command, record.tree_after)) not in self._coverages:
            self._coverages[key] = await self._compute_coverage(command, record)
        distance = self._coverages[key].get_distance(changes)
        return None if distance and has_project_check else distance

    async def _compute_coverage(self, command: str, record: MergeRecord) -> _Coverage:
        git, directory = self._workspace.git, self._workspace.repository.prefix.rstrip("/")
        graph = await ReferenceGraph.load(git, record.tree_after)
        named_paths = graph.resolve_references(command, directory)
        arguments = {posixpath.normpath(posixpath.join(directory, word)) for word in re.findall(r"[\w./-]+", command)}
        named_paths.update(arguments.intersection(graph.paths))
        own_paths = (each.path for each in await diff_trees(git, record.tree_before, record.tree_after))
        distances = await graph.find_dependencies([*named_paths, *(x for x in own_paths if not is_document(x))])
        prefixes = tuple(f"{each}/" for each in arguments)
        distances = {path: 1 for path in graph.paths if path.startswith(prefixes)} | distances
        is_whole_suite = any(
            _SUITE_PATTERN.search(part) and not graph.resolve_references(part, directory)
            for part in re.split(r"[;&|\n]", command)
        )
        distances = {path: distance for path, distance in distances.items() if not (distance and is_document(path))}
        return _Coverage(distances, frozenset(named_paths), is_whole_suite)
