"""One run of a check: checks out its tree, adds its inputs, runs the setup command and the check, and cleans up."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.host.checks import CheckCommand, CheckListener, CheckResult, CheckStarted, TreeCheck
from harness_tui.core.host.local.files.traversal import walk_files
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import TreeChange, diff_trees
from harness_tui.core.host.local.worktrees.provisioning.installs import copy_stale_dependents, create_package_stubs
from harness_tui.core.host.local.worktrees.provisioning.lock_file_name import restore_lock_file_name
from harness_tui.core.host.local.worktrees.provisioning.provision import build_env_overrides
from harness_tui.core.locks import run_concurrently, run_shielded
from harness_tui.core.merge.checks import recipes
from harness_tui.core.merge.checks.change_view import select_change_view
from harness_tui.core.merge.checks.directory import CheckDirectory, acquire_directory
from harness_tui.core.merge.checks.environment import CheckEnvironment, EnvironmentBuilder, InputOptions
from harness_tui.core.merge.checks.launcher import CheckLauncher
from harness_tui.core.merge.checks.script import instrument_command
from harness_tui.core.merge.checks.setup_command import SETUP_PRELUDE
from harness_tui.core.safety.sandbox.check_sandbox import CheckIsolation
from harness_tui.core.settings.config import Config
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.dependencies.commands import list_installers
from harness_tui.core.worktrees.workspace import Workspace

_WITHHELD_PATHS_HINT = (
    "The check ran without {}, which git ignores in the workspace. The check has to build it, "
    "or the user can add it to the setting worktrees.copy."
)
_STALE_MODULES_HINT = (
    "The check ran without {}, which was compiled from other sources. The check or the setting worktrees.setup has to "
    "build it, as with `python setup.py build_ext --inplace` or `pip install --no-build-isolation -e .`."
)
_SETUP_HINT = "This is the output of the setting worktrees.setup, which runs on the tree before the check."


@dataclass(frozen=True)
class RunOutcome:
    result: CheckResult
    has_mounts: bool
    has_new_servers: bool  # another program began to listen on a port that the check could reach
    has_changes: bool  # the tree differs from its base
    data_paths: frozenset[str]  # the ignored data that the check got
    unwritten_data: frozenset[str]  # its large paths, and the other files of it that the check did not write
    written_data: frozenset[str]  # the files that the check wrote in small data and at the omitted paths


class TreeRun:
    def __init__(
        self,
        config: Config,
        launcher: CheckLauncher,
        workspace: Workspace,
        check: TreeCheck,
        options: InputOptions,
        listener: CheckListener | None,
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._workspace = workspace
        self._check = check
        self._options = options
        self._listener = listener
        self._commands_text = "\n".join(each.text for each in (check.setup, check.command) if each)

    async def execute(self) -> RunOutcome:
        check, paths = self._check, self._config.paths
        async with (
            self._launcher.open_isolation(check.command, paths.workspace) as isolation,
            acquire_directory(paths.project / "checks", self._workspace.git) as directory,
        ):
            changes = await diff_trees(self._workspace.git, check.base, check.tree)
            untracked_paths, _ = await run_concurrently(
                self._workspace.snapshots.list_untracked_paths(), directory.check_out_tree(check.tree, changes)
            )
            input_paths: Collection[str] | None = None
            status = None
            try:
                environment = await self._build_environment(directory, isolation, untracked_paths)
                main_files, input_paths = environment.main_files, environment.input_paths
                await directory.restore_caches(self._commands_text)
                dependencies = (self._workspace.repository.root, directory.root, main_files.dependencies)
                if list_installers(self._commands_text):
                    await run_shielded(asyncio.to_thread(create_package_stubs, *dependencies))
                rewritten_files = await self._prepare_tree(directory, changes, environment)
                if self._listener:
                    self._listener(CheckStarted())
                setup_failure, setup_paths = await self._run_setup(directory, environment)
                if main_files.dependencies:
                    await run_shielded(asyncio.to_thread(copy_stale_dependents, *dependencies))
                missing_inputs = [path for path in check.expected_paths if not os.path.lexists(directory.root / path)]
                before = await asyncio.to_thread(_read_mtimes, directory.root, main_files.small_data)
                result = setup_failure or await self._run_command(
                    check.command, instrument_command(environment.command), directory, isolation, environment
                )
                has_new_servers = result.has_passed and await isolation.has_new_servers()
                tracked_data = (*main_files.small_data, *self._options.omitted_paths)
                after = await asyncio.to_thread(_read_mtimes, directory.root, tracked_data)
                if "npm" in self._commands_text:
                    await run_shielded(asyncio.to_thread(restore_lock_file_name, *dependencies[:2]))
                status = await directory.read_status()
                edited_paths = [path for path in status.modified_paths if path not in rewritten_files]
                kept_paths = check.output_paths or _select_formatted_paths(directory.root, edited_paths, changes)
                tree = await directory.write_tree(kept_paths) if kept_paths else check.tree
            finally:
                await run_shielded(directory.clean(self._commands_text, input_paths, status))
        known_paths = {*environment.input_paths, *setup_paths, *kept_paths}
        result = replace(
            self._add_input_hints(result, environment),
            tree=tree,
            created_paths=tuple(path for path in (*edited_paths, *status.untracked_paths) if path not in known_paths),
            excluded_paths=tuple(
                path for each in environment.worktrees for path in each.excluded_paths if path not in known_paths
            ),
            modified_dependencies=tuple(path for each in environment.worktrees for path in each.modified_paths),
            missing_inputs=() if setup_failure else tuple(missing_inputs),
        )
        large_data = main_files.list_large_project_data()
        return RunOutcome(
            result,
            has_mounts=isolation.can_mount and bool(main_files.dependencies or main_files.large_data),
            has_new_servers=has_new_servers,
            has_changes=bool(changes),
            data_paths=frozenset((*main_files.small_data, *large_data)),
            unwritten_data=frozenset((*large_data, *(path for path, _ in before.items() & after.items()))),
            written_data=frozenset(path for path, _ in after.items() - before.items()),
        )

    async def _build_environment(
        self, directory: CheckDirectory, isolation: CheckIsolation, untracked_paths: Sequence[str]
    ) -> CheckEnvironment:
        check = self._check
        is_sandboxed = isolation.is_sandboxed or bool(check.setup and check.setup.is_sandboxed)
        checkouts = (self._workspace.repository.root, *(each.root for each in check.worktrees))
        restrictions = await self._launcher.find_restrictions(checkouts if is_sandboxed else ())
        builder = EnvironmentBuilder(self._config, self._workspace, directory, isolation, check, self._options)
        return await builder.build_environment(untracked_paths, restrictions)

    async def _prepare_tree(
        self, directory: CheckDirectory, changes: Sequence[TreeChange], environment: CheckEnvironment
    ) -> list[str]:
        """Instrument the recipes that the check runs, create its `.git`, and return all files that were rewritten."""
        workspace, command = self._workspace, environment.command
        scripts = await asyncio.to_thread(recipes.read_scripts, directory.root, workspace.repository.prefix, command)
        recipe_files = await recipes.instrument_recipes(directory.git, command, scripts)
        rewritten_files = [*environment.rewritten_files, *recipe_files]
        view, head = select_change_view(command, scripts.values()), self._check.base
        if view == "committed" and changes:
            head = await workspace.git.create_commit(self._check.tree, [head], "Changes under check")
        hidden_paths = [path for path, access in environment.relocation.restrictions if access == "hide"]
        await directory.create_git_directory(
            workspace.common_directory, head, changes if view == "unstaged" else (), [*hidden_paths, *rewritten_files]
        )
        return rewritten_files

    async def _run_setup(
        self, directory: CheckDirectory, environment: CheckEnvironment
    ) -> tuple[CheckResult | None, list[str]]:
        """Return the result of the setup command if it failed, and the untracked paths after it."""
        if not (setup := self._check.setup):
            return None, []
        async with self._launcher.open_isolation(setup, self._config.paths.workspace) as isolation:
            script = SETUP_PRELUDE + environment.setup_command
            result = await self._run_command(setup, script, directory, isolation, environment)
        if not result.has_passed:
            return append_hint(result, _SETUP_HINT), []
        await run_shielded(asyncio.to_thread(environment.add_deferred_data))
        return None, await directory.list_untracked()

    async def _run_command(
        self,
        command: CheckCommand,
        script: str,
        directory: CheckDirectory,
        isolation: CheckIsolation,
        environment: CheckEnvironment,
    ) -> CheckResult:
        repository, working_root = self._workspace.repository, environment.working_root
        prefix = repository.prefix if self._check.directory is None else self._check.directory
        env = build_env_overrides(repository.root, directory.root, directory.root / prefix, self._config.env)
        env = {name: value.replace(str(directory.root), str(working_root)) for name, value in env.items()}
        confinement = isolation.create_confinement(environment.relocation)
        process_result = await self._launcher.run_script(
            command, environment.prelude + script, working_root / prefix, env, confinement, self._listener
        )
        if (result := CheckResult(process_result)).has_passed:
            return result
        # Absolute paths in the output would direct the author to files outside its worktree.
        return CheckResult(replace(process_result, text=result.output.replace(f"{working_root / prefix}/", "")))

    def _add_input_hints(self, result: CheckResult, environment: CheckEnvironment) -> CheckResult:
        """Name the stale modules in a failure, and the withheld paths that its output or command mentions."""
        if result.has_passed:
            return result
        format_path, text = self._workspace.format_path, f"{self._check.command.text}\n{result.output}"
        present_paths = set(environment.input_paths).difference(environment.main_files.empty_directories)
        mentioned_paths = [
            format_path(path)
            for path in environment.main_files.withheld_paths
            if path not in present_paths and re.search(rf"(?<![\w-]){re.escape(Path(path).stem)}\b", text)
        ]
        if mentioned_paths:
            result = append_hint(result, _WITHHELD_PATHS_HINT.format(format_list(mentioned_paths, 5)))
        if environment.stale_modules:
            names = format_list(map(format_path, environment.stale_modules), 5)
            result = append_hint(result, _STALE_MODULES_HINT.format(names))
        return result


def append_hint(result: CheckResult, hint: str) -> CheckResult:
    return replace(result, process_result=replace(result.process_result, text=f"{result.output.rstrip()}\n[{hint}]"))


def _select_formatted_paths(root: Path, edited_paths: Sequence[str], changes: Sequence[TreeChange]) -> list[str]:
    """Return the `edited_paths` that the task wrote and that still exist. Other edits are side effects of the check."""
    task_paths = {change.path for change in changes if change.new_version}
    files = WorkingTreeFiles(root)
    return [path for path in edited_paths if path in task_paths and files.stat_file(path)]


def _read_mtimes(root: Path, paths: Iterable[str]) -> dict[str, int]:
    """Return the modification time of each file at or below `paths`, by its path relative to `root`."""
    mtimes = {}
    for path in paths:
        with suppress(OSError):
            for file in walk_files(root / path):
                mtimes[os.path.relpath(file, root)] = file.lstat().st_mtime_ns
    return mtimes
