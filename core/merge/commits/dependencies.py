"""Decides, for one commit, which landed changes it lacks, and what each of those needs first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness_tui.core.merge.commits.changes import ApplyResult, ChangeApplier, FileChange, LandedChange
from harness_tui.core.merge.commits.history import BranchHistory
from harness_tui.core.merge.commits.references import ChangeSymbols, find_missing_symbol, read_symbols
from harness_tui.core.merge.commits.scratch import FileVersions, ScratchObjects

_EXACT_FIT = (0, 0, 0)


@dataclass
class ChangeStatus:
    state: Literal["committed", "pending", "blocked"]
    files: tuple[FileChange, ...] = ()  # the part that is still to be committed
    needs: dict[LandedChange, str] = field(default_factory=dict)  # each with the file or symbol that links them
    conflicted_paths: tuple[str, ...] = ()
    omitted_paths: tuple[str, ...] = ()  # whose change neither the branch nor the working tree has any more
    is_reverted: bool = False  # the working tree no longer has the change


class DependencyAnalyzer:
    def __init__(
        self, objects: ScratchObjects, applier: ChangeApplier, history: BranchHistory, working: FileVersions
    ) -> None:
        """`working` has the working tree's version of every changed path."""
        self._git = objects.git
        self._applier = applier
        self._history = history
        self._tip = history.tip
        self._files = history.files
        self._working = working
        self._changes: Sequence[LandedChange] = ()
        self._symbols: dict[LandedChange, ChangeSymbols] = {}
        self.statuses: dict[LandedChange, ChangeStatus] = {}

    async def analyze_changes(self, changes: Sequence[LandedChange]) -> None:
        """Fill `statuses` for `changes`, which are in the order of landing."""
        self._changes = changes
        dirty_changes = _select_connected(changes, {p for each in changes for p in each.paths if self._is_dirty(p)})
        for change in changes:
            is_dirty = change in dirty_changes
            self.statuses[change] = await self._analyze_change(change) if is_dirty else ChangeStatus("committed")

    def list_with_needs(self, changes: Iterable[LandedChange]) -> list[LandedChange]:
        """Return `changes` and all that they need, in the order of landing."""
        found, unvisited = set[LandedChange](), list(changes)
        while unvisited:
            if (change := unvisited.pop()) not in found:
                found.add(change)
                unvisited += self.statuses[change].needs
        return sorted(found, key=lambda change: change.landing.id)

    async def find_uncommitted_symbol(self, change: LandedChange) -> str:
        """Return a name that `change` uses and that only the user's uncommitted edits define, or ""."""
        workspace_symbols = await read_symbols(self._git, self._tip, change.landing.tree_before)
        symbols = workspace_symbols.defined & self._symbols[change].used
        symbols = symbols.difference(*(each.defined for each in self._symbols.values()))
        return await find_missing_symbol(self._git, self._tip, symbols)

    def _is_dirty(self, path: str) -> bool:
        return self._files.get(path, "") != self._working.get(path, "")

    async def _analyze_change(self, change: LandedChange) -> ChangeStatus:
        files = [
            each
            for each in change.files
            if each.old_version == self._files.get(each.old_path, "")
            or each.new_version not in self._history.list_later_versions(change, each.new_path)
            or self._find_earlier_changes("pending", (each.old_path,))  # it may restore a committed version
        ]
        needs, result = await self._find_textual_needs(files)
        if present := [each for each in result.inexact_files if await self._history.contains_file_change(change, each)]:
            files = [each for each in files if each not in present]
            needs, result = await self._find_textual_needs(files)
        settled = [each for each in result.conflicts if await self._is_settled(change, each)]
        files = [each for each in files if each not in settled]
        if conflicted_paths := tuple(each.new_path for each in result.conflicts if each not in settled):
            blockers = self._find_earlier_changes("blocked", conflicted_paths)
            return ChangeStatus("blocked", tuple(files), blockers, conflicted_paths)
        if not result.versions:
            return ChangeStatus("committed")
        self._symbols[change] = await read_symbols(self._git, change.landing.tree_before, change.landing.tree_after)
        needs = await self._find_symbol_needs(change) | needs
        is_reverted = (await self._applier.apply_files(self._working, files)).mismatch == _EXACT_FIT
        omitted_paths = [
            each.new_path for each in settled if not await self._history.contains_file_change(change, each)
        ]
        return ChangeStatus("pending", tuple(files), needs, omitted_paths=tuple(omitted_paths), is_reverted=is_reverted)

    def _find_earlier_changes(self, state: str, paths: Collection[str]) -> dict[LandedChange, str]:
        """Return the analysed changes in `state` that touch one of `paths`, each with such a path."""
        return {
            change: min(shared_paths)
            for change, status in self.statuses.items()
            if status.state == state and (shared_paths := change.paths.intersection(paths))
        }

    async def _find_textual_needs(self, files: Sequence[FileChange]) -> tuple[dict[LandedChange, str], ApplyResult]:
        """Return the fewest earlier changes after which `files` fit best, and the result of applying them there."""

        async def apply_after_changes(earlier: Iterable[LandedChange]) -> ApplyResult:
            file_lists = [self.statuses[each].files for each in self.list_with_needs(earlier)]
            return await self._applier.apply_files(await self._applier.apply_all(self._files, file_lists), files)

        best = await apply_after_changes(())
        if best.mismatch == _EXACT_FIT:
            return {}, best
        candidates = self._find_earlier_changes(
            "pending", {p for each in files for p in (each.old_path, each.new_path)}
        )
        for conflict in best.conflicts:  # a file that an earlier change replaces with a directory, or the reverse
            for change, status in self.statuses.items():
                if status.state == "pending" and any(_are_nested(conflict.new_path, path) for path in change.paths):
                    candidates[change] = conflict.new_path
        needed = list[LandedChange]()
        added = list[LandedChange]()
        for candidate in sorted(candidates, key=lambda change: -change.landing.id):
            added.append(candidate)
            if (result := await apply_after_changes(added)).mismatch < best.mismatch:
                needed, best = list(added), result
            if best.mismatch == _EXACT_FIT:
                break
        # A candidate may have improved the fit only through a change that it needs itself.
        needed = [each for each in self.list_with_needs(needed) if each in candidates]
        implied = set[LandedChange]()
        for candidate in reversed(needed):
            remaining = [each for each in needed if each is not candidate]
            if candidate in implied:
                needed = remaining
            elif (result := await apply_after_changes(remaining)).mismatch <= best.mismatch:
                needed, best = remaining, result
            else:
                implied.update(self.list_with_needs([candidate]))
        return {change: candidates[change] for change in needed}, best

    async def _find_symbol_needs(self, change: LandedChange) -> dict[LandedChange, str]:
        """Return the earlier changes that define a name which `change` uses.

        For a blocker on the task board, it is enough that `change` uses a module or file that the blocker edits.
        """
        needs = {}
        used = self._symbols[change].used
        for earlier, symbols in self._symbols.items():
            if earlier is change:
                continue
            if earlier.task_id in change.landing.task.blockers and (shared := used & symbols.modified):
                needs[earlier] = min(shared).removeprefix("import ")
            elif name := await find_missing_symbol(self._git, self._tip, used & symbols.defined):
                needs[earlier] = name
        return needs

    async def _is_settled(self, change: LandedChange, conflict: FileChange) -> bool:
        """Return whether `conflict` arises since that part was committed by hand, and edited before or afterwards."""
        path = conflict.new_path
        versions = self._history.list_later_versions(change, path)
        is_dirty = self._is_dirty(path) or self._is_dirty(conflict.old_path)
        if not is_dirty or await self._history.contains_file_change(change, conflict):
            return True
        later_files = (file for each in self._changes if each.landing.id > change.landing.id for file in each.files)
        later_versions = (file.old_version for file in later_files if file.old_path == path)
        next_version = next(later_versions, self._working.get(path, ""))  # before another task can have replaced it
        return bool(versions) and not await self._applier.contains_change(next_version, conflict)


def _are_nested(first_path: str, second_path: str) -> bool:
    return first_path.startswith(f"{second_path}/") or second_path.startswith(f"{first_path}/")


def _select_connected(changes: Sequence[LandedChange], paths: set[str]) -> set[LandedChange]:
    """Return the changes that touch `paths`, or share a file with another such change."""
    changes_by_path = defaultdict(list)
    for change in changes:
        for path in change.paths:
            changes_by_path[path].append(change)
    selected, unvisited = set[LandedChange](), list(paths)
    while unvisited:
        for change in changes_by_path.pop(unvisited.pop(), ()):
            if change not in selected:
                selected.add(change)
                unvisited += change.paths
    return selected
