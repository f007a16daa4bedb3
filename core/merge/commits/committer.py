"""Makes one commit for each landed task. It needs no session, so a subcommand can use it."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git, Repository, prepare_temp_directory
from harness_tui.core.host.local.git.driver_overrides import GitDriverOverrides
from harness_tui.core.host.local.git.trees import diff_trees, format_git_path, get_object_types
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.merge.commits.builder import BuildContext, CommitBuilder
from harness_tui.core.merge.commits.changes import (
    ChangeApplier,
    apply_clean_filters,
    follow_renames,
    link_reworks,
    read_landed_change,
)
from harness_tui.core.merge.commits.dependencies import DependencyAnalyzer
from harness_tui.core.merge.commits.history import BranchHistory
from harness_tui.core.merge.commits.messages import MessageStyle, format_branch_name, read_recent_commits
from harness_tui.core.merge.commits.records import CommitReport, CommitRequest, Landing, SkippedTask, TaskCommit
from harness_tui.core.merge.commits.scratch import ScratchObjects, open_scratch_objects
from harness_tui.core.merge.commits.user_commands import UserCommandError, UserCommands
from harness_tui.core.merge.commits.writer import CommitWriter, read_empty_tree_id
from harness_tui.core.settings.config import Config


class TaskCommitter:
    def __init__(self, config: Config, executor: Executor, repository: Repository, has_terminal: bool = False) -> None:
        """With `has_terminal`, signing may ask for a passphrase there."""
        self._paths = config.paths
        self._repository = repository
        temp_directory = prepare_temp_directory(config.paths.project)
        self.git = Git(executor, repository.root, repository.directory, temp_directory=temp_directory)
        self.commands = UserCommands(config, executor, repository.root, has_terminal)

    async def get_current_branch(self) -> str:
        """Return the name of the current branch, or "" for a detached HEAD."""
        reference = await self.git.read_output("symbolic-ref", "-q", "HEAD", ok_exit_codes=(0, 1))
        return reference.removeprefix("refs/heads/")

    async def commit_tasks(
        self,
        landings: Sequence[Landing],
        request: CommitRequest,
        on_committed: Callable[[TaskCommit], object] | None = None,
    ) -> CommitReport:
        """Commit the `landings` that `request` selects. Without `on_committed`, only preview the commits.

        `landings` are all that are kept, oldest first. If git refuses a commit, the earlier ones stay and the report
        has the reason. Raises `HarnessError` if nothing can be committed, as during a rebase.
        """
        limit = request.max_landing_id
        landings = [landing for landing in landings if limit is None or landing.id <= limit]
        async with AsyncExitStack() as stack:
            objects = stack.enter_context(open_scratch_objects(self.git, self._repository, self._paths.git_store))
            context = await self._build_context(objects, landings, request)
            writer = CommitWriter(self.git, self._repository, self.commands, objects, context.applier)
            await self._validate_target(writer, context, landings, request)
            if on_committed:  # a hook may stash the working tree, so nothing lands meanwhile
                await stack.enter_async_context(InterprocessLock(self._paths.project / "locks/landing.lock"))
            builder = CommitBuilder(context, request, writer if on_committed else None)
            commits = []
            try:
                async for commit in builder.build_commits():
                    commits.append(commit)
                    if on_committed:
                        on_committed(commit)
            except HarnessError as error:
                task_id = builder.current_task_id
                builder.skipped_tasks.append(
                    SkippedTask(task_id, f"{task_id} and later tasks are not committed: {error}")
                )
        max_landing_id = max((landing.id for landing in landings), default=0)
        return CommitReport(
            tuple(commits), tuple(builder.skipped_tasks), max_landing_id, tuple(builder.task_branches.values())
        )

    async def _validate_target(
        self, writer: CommitWriter, context: BuildContext, landings: Sequence[Landing], request: CommitRequest
    ) -> None:
        """Raise `HarnessError` if a target branch is in a merge or rebase, or is checked out in another worktree."""
        branches = {request.branch or context.current_branch}
        if request.branch_per_task:
            branches = {format_branch_name(landing.task) for landing in landings}
        if context.current_branch in branches:
            writer.require_no_operation()
        worktrees = (await self.git.read_output("worktree", "list", "--porcelain")).split("\n")
        for branch in branches - {context.current_branch}:
            if f"branch refs/heads/{branch}" in worktrees:
                raise HarnessError(f"The branch {branch} is checked out in another worktree; name another.", "busy")

    async def _build_context(
        self, objects: ScratchObjects, landings: Sequence[Landing], request: CommitRequest
    ) -> BuildContext:
        git, applier = objects.git, ChangeApplier(objects)
        empty_tree = await read_empty_tree_id(git)
        tip = await self._resolve_start(request) or empty_tree
        present_trees = await get_object_types(
            git, {t for each in landings for t in (each.tree_before, each.tree_after)}
        )
        changes = [
            await read_landed_change(git, landing)
            for landing in landings
            if landing.tree_before in present_trees and landing.tree_after in present_trees
        ]
        store_git = replace(self.git, directory=self._paths.git_store)
        store_git = replace(store_git, get_config_overrides=GitDriverOverrides(store_git, self._paths.home))
        changes = await apply_clean_filters(git, store_git, changes)
        start_time = min((landing.task.created_at for landing in landings), default=2**31 - 1)
        history = await BranchHistory.load(objects, applier, tip, start_time)
        changes = link_reworks(await follow_renames(git, changes, tip, history.files))
        snapshot = await objects.snapshot_paths(tip, {path for change in changes for path in change.paths})
        working = history.files | {each.path: each.new_version for each in await diff_trees(git, tip, snapshot)}
        analyzer = DependencyAnalyzer(objects, applier, history, working)
        await analyzer.analyze_changes(changes)
        current_branch = await self.get_current_branch()
        style = MessageStyle(await read_recent_commits(git, tip), await self._read_identity(), current_branch)
        format_path = partial(format_git_path, prefix=self._repository.prefix)
        return BuildContext(objects, applier, history, analyzer, style, current_branch, empty_tree, format_path)

    async def _resolve_start(self, request: CommitRequest) -> str:
        """Return the commit on which the first new one is made, or "" if there is none yet."""
        if request.branch:
            reference = f"refs/heads/{request.branch}"
            is_invalid = (await self.git.run("check-ref-format", reference, ok_exit_codes=(0, 1))).exit_code
            if is_invalid or request.branch.startswith("-") or request.branch == "HEAD":
                raise HarnessError(f"{request.branch!r} is not a valid branch name.", "invalid_argument")
            if tip := await self.git.resolve_object(reference):
                return tip
        return await self.git.resolve_object(f"{request.start_point}^{{commit}}")

    async def _read_identity(self) -> str:
        """Return the user's `NAME <EMAIL>`, or "" if git knows none."""
        try:
            return (await self.commands.run_git("var", "GIT_COMMITTER_IDENT")).rsplit(" ", 2)[0]
        except UserCommandError:
            return ""
