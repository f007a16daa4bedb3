"""Builds the commits of one request, branch by branch. A preview builds the same ones, in scratch objects."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.trees import diff_trees, format_tree_patch
from harness_tui.core.merge.commits.changes import ChangeApplier, LandedChange
from harness_tui.core.merge.commits.dependencies import DependencyAnalyzer
from harness_tui.core.merge.commits.history import BranchHistory
from harness_tui.core.merge.commits.messages import MessageStyle, format_branch_name
from harness_tui.core.merge.commits.records import CommitRequest, SkippedTask, TaskBranch, TaskCommit
from harness_tui.core.merge.commits.scratch import ScratchObjects
from harness_tui.core.merge.commits.selection import describe_missing_needs, group_changes, select_changes
from harness_tui.core.merge.commits.writer import CommitWriter
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.three_way_merge import merge_commits


@dataclass
class _Branch:
    name: str
    tip: str = ""  # empty until the branch exists
    histories: list[BranchHistory] = field(default_factory=list)  # of the existing branches that it contains
    changes: set[LandedChange] = field(default_factory=set)  # that this request has added


@dataclass(frozen=True)
class BuildContext:
    objects: ScratchObjects
    applier: ChangeApplier
    history: BranchHistory  # of the commit on which the first new one is made
    analyzer: DependencyAnalyzer  # for that commit
    style: MessageStyle
    current_branch: str  # empty for a detached HEAD
    empty_tree: str
    format_path: Callable[[str], str]


class CommitBuilder:
    def __init__(self, context: BuildContext, request: CommitRequest, writer: CommitWriter | None) -> None:
        """Without `writer`, this is a preview."""
        self._context = context
        self._git = context.objects.git
        self._statuses = context.analyzer.statuses
        self._request = request
        self._writer = writer
        self._branches: dict[str, _Branch] = {}
        self._rework_branches: dict[LandedChange, _Branch] = {}  # for those that are on another task's branch
        self.current_task_id = ""
        self.skipped_tasks: list[SkippedTask] = []
        self.task_branches: dict[str, TaskBranch] = {}

    async def build_commits(self) -> AsyncIterator[TaskCommit]:
        """Yield each commit as it is made. A task that cannot be committed is added to `skipped_tasks`."""
        context = self._context
        changes, self.skipped_tasks = select_changes(context.analyzer, self._request.task_ids, context.format_path)
        for group in group_changes(context.analyzer, changes):
            self.current_task_id = group[0].task_id
            if any(each.is_blocked and each.task_id == self.current_task_id for each in self.skipped_tasks):
                continue
            result = await self._commit_group(group)
            if isinstance(result, SkippedTask):
                self.skipped_tasks.append(result)
            else:
                yield result

    async def _commit_group(self, group: Sequence[LandedChange]) -> TaskCommit | SkippedTask:
        task = group[0].landing.task
        branch = await self._get_branch(group[0])
        links = {need: link for each in group for need, link in self._statuses[each].needs.items() if need not in group}
        missing = [need for need in links if not await self._contains_change(await self._get_branch(need), need)]
        if missing:
            return describe_missing_needs(task.id, missing, links[missing[0]])
        warnings = list[str]()
        if stacked_branch := await self._find_stacked_branch(branch, group, links):
            warnings.append(f"{task.id}'s rework needs {stacked_branch.name}, which is stacked on it, and goes there.")
            self._rework_branches |= dict.fromkeys(group, stacked_branch)
            branch = stacked_branch
        parent_branches = list[_Branch]()
        for need in sorted(links, key=lambda change: -change.landing.id):
            other = await self._get_branch(need)
            if other is not branch and not await self._is_reached(need, parent_branches):
                parent_branches.append(other)
                await self._include_branch(branch, other, need)
        parent_names = tuple(each.name for each in parent_branches)
        if self._request.branch_per_task:
            self.task_branches.setdefault(task.id, TaskBranch(task.id, branch.name, parent_names))
        while group and await self._contains_change(branch, group[0]):
            group = group[1:]  # not a later one: a rework that removes lines looks present until they are added
        parent = branch.tip or self._context.history.tip
        files, versions = await self._list_files(parent), dict[str, str]()
        for change in group:
            result = await self._context.applier.apply_files(files | versions, self._statuses[change].files)
            if result.conflicts:
                paths = format_list(self._context.format_path(each.new_path) for each in result.conflicts)
                return SkippedTask(task.id, f"{task.id} is not committed: it conflicts with {branch.name} in {paths}.")
            versions |= result.versions
        if not (paths_changed := sorted(path for path, version in versions.items() if version != files.get(path, ""))):
            branch.changes.update(group)
            return SkippedTask(task.id, f"{task.id} is already on {branch.name or 'HEAD'}.", is_blocked=False)
        is_rework = group[0] is not next(each for each in self._statuses if each.task_id == task.id)
        message = self._request.messages.get(task.id) or self._context.style.format_message(
            task, paths_changed, is_rework
        )
        warnings += await self._list_warnings(group)
        tree = await self._context.objects.build_tree(parent, versions)
        branch.tip = await self._write_commit(branch.name, [parent], tree, message)
        branch.changes.update(group)
        patch = "" if self._writer else await format_tree_patch(self._git, parent, tree)
        display_paths = tuple(map(self._context.format_path, paths_changed))
        return TaskCommit(task.id, branch.name, branch.tip, message, display_paths, parent_names, (*warnings,), patch)

    async def _find_stacked_branch(
        self, branch: _Branch, group: Sequence[LandedChange], needs: Iterable[LandedChange]
    ) -> _Branch | None:
        """Return a branch that `group` needs and that is stacked on `branch`.

        Merging it into `branch` would make each the base of the other, and leave its pull request empty.
        """
        first_change = next(each for each in self._statuses if self._is_uncommitted_change(each, group[0].task_id))
        for need in sorted(needs, key=lambda change: -change.landing.id):
            other = await self._get_branch(need)
            if other is not branch and first_change not in group and await self._contains_change(other, first_change):
                return other
        return None

    def _is_uncommitted_change(self, change: LandedChange, task_id: str) -> bool:
        return change.task_id == task_id and self._statuses[change].state != "committed"

    async def _get_branch(self, change: LandedChange) -> _Branch:
        """Return the branch on which the task of `change` is committed."""
        context, request = self._context, self._request
        if not request.branch_per_task:
            name = request.branch or context.current_branch
            return self._branches.setdefault(name, _Branch(name, context.history.tip))
        if change in self._rework_branches:
            return self._rework_branches[change]
        if (name := format_branch_name(change.landing.task)) not in self._branches:
            branch = self._branches[name] = _Branch(name, await self._git.resolve_object(f"refs/heads/{name}"))
            if branch.tip:
                start_time = min(each.landing.task.created_at for each in self._statuses)
                branch.histories.append(
                    await BranchHistory.load(
                        context.objects, context.applier, branch.tip, start_time, context.history.tip
                    )
                )
        return self._branches[name]

    async def _contains_change(self, branch: _Branch, change: LandedChange) -> bool:
        if change in branch.changes:
            return True
        for history in branch.histories:
            if all([await history.contains_file_change(change, each) for each in self._statuses[change].files]):
                return True
        return False

    async def _is_reached(self, change: LandedChange, branches: Sequence[_Branch]) -> bool:
        return any([await self._contains_change(branch, change) for branch in branches])

    async def _include_branch(self, branch: _Branch, other: _Branch, needed_change: LandedChange) -> None:
        """Start `branch` from `other`, or merge `other` into it, unless it has `needed_change`."""
        if await self._contains_change(branch, needed_change):
            return
        if branch.tip:
            merge = await merge_commits(self._git, branch.tip, other.tip)
            if merge.conflicted_paths:
                paths = format_list(map(self._context.format_path, merge.conflicted_paths))
                raise HarnessError(
                    f"{needed_change.task_id} is needed on {branch.name}, and its branch {other.name} conflicts there "
                    f"in {paths}. Merge it by hand, then commit again.",
                    "merge_conflict",
                )
            message = f"Merge branch '{other.name}' into {branch.name}"
            branch.tip = await self._write_commit(branch.name, [branch.tip, other.tip], merge.tree, message)
        else:
            branch.tip = other.tip
        branch.histories += other.histories
        branch.changes |= other.changes

    async def _list_files(self, commit: str) -> dict[str, str]:
        history = self._context.history
        changes = await diff_trees(self._git, history.tip, commit)
        return history.files | {change.path: change.new_version for change in changes}

    async def _list_warnings(self, group: Sequence[LandedChange]) -> tuple[str, ...]:
        task_id, warnings = group[0].task_id, []
        if name := await self._context.analyzer.find_uncommitted_symbol(group[-1]):
            warnings.append(f"{task_id} uses {name}, which only an uncommitted edit defines.")
        if paths := sorted({path for change in group for path in self._statuses[change].omitted_paths}):
            names = format_list(map(self._context.format_path, paths))
            warnings.append(f"{task_id}'s change to {names} is left out, since later edits have replaced it.")
        if directories := sorted({directory for change in group for directory in change.nested_repositories}):
            names = format_list(map(self._context.format_path, directories))
            warnings.append(f"{task_id} also changed the nested repository {names}; commit that part there.")
        return tuple(warnings)

    async def _write_commit(self, branch: str, parents: Sequence[str], tree: str, message: str) -> str:
        if self._writer is None:
            parents = [parent for parent in parents if parent != self._context.empty_tree]
            return await self._git.create_commit(tree, parents, message)
        if branch == self._context.current_branch and len(parents) == 1:
            return await self._writer.commit_to_head(parents[0], tree, message)
        return await self._writer.commit_to_branch(branch, parents, tree, message)
