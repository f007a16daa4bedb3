"""Adds the untracked inputs to a check directory, and decides how that directory replaces the main checkout."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness_tui.core.host.checks import TreeCheck
from harness_tui.core.host.local.checks.undeclared_packages import MANIFEST_PATTERNS
from harness_tui.core.host.local.checks.worktree_files import WorktreeFiles, classify_files, is_dependency_directory
from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.config_files import read_config_text
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY, WorkingTreeFiles
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import IMPORTS_DIRECTORY, WorktreePathMapper
from harness_tui.core.host.local.worktrees.provisioning.provision import provision_tree
from harness_tui.core.locks import run_shielded
from harness_tui.core.merge.checks import inputs
from harness_tui.core.merge.checks.compiled_modules import get_source_change_time
from harness_tui.core.merge.checks.directory import CheckDirectory
from harness_tui.core.merge.checks.paths import PathRedirector
from harness_tui.core.merge.checks.setup_command import resolve_workspace_paths
from harness_tui.core.safety.sandbox.check_sandbox import CheckIsolation
from harness_tui.core.safety.sandbox.filesystem_policy import PathAccess
from harness_tui.core.safety.sandbox.relocation import CheckoutRelocation
from harness_tui.core.settings.config import Config
from harness_tui.core.worktrees.workspace import Workspace

_MAX_COPIED_FILE_BYTES = 64 * 10**6  # the total of the large data files that every check gets as copies
_MAX_COPIED_BYTES = 2 * 10**9  # the total where a mount is impossible, or has made the check fail
_SHARED_GIT_PATHS = (".git/objects", ".git/lfs", ".git/git-crypt")


@dataclass(frozen=True)
class InputOptions:
    avoids_mounts: bool = False  # copy large data and dependencies, so that the check can replace them
    omitted_paths: Collection[str] = ()  # ignored data to leave out


@dataclass(frozen=True)
class CheckEnvironment:
    relocation: CheckoutRelocation
    working_root: Path  # the path under which the check sees the tree
    command: str
    setup_command: str
    main_files: inputs.MainCheckoutFiles
    worktrees: Sequence[WorktreeFiles]
    input_paths: Collection[str]  # the untracked paths that were added, and their parent directories
    stale_modules: Sequence[str]  # compiled files that were left out
    add_deferred_data: Callable[[], None]  # blocking; to be called after `setup_command`
    prelude: str = ""  # bash source that runs before `command`
    rewritten_files: Sequence[str] = ()


class EnvironmentBuilder:
    """Prepares `directory` for one run of a check."""

    def __init__(
        self,
        config: Config,
        workspace: Workspace,
        directory: CheckDirectory,
        isolation: CheckIsolation,
        check: TreeCheck,
        options: InputOptions,
    ) -> None:
        self._config = config
        self._check = check
        self._workspace = workspace
        self._directory = directory
        self._isolation = isolation
        self._options = options
        self._main_root = workspace.repository.root
        self._check_root = directory.root
        self._redirector = PathRedirector(self._main_root, config.paths.home)
        setup_text = check.setup.text if check.setup else ""
        self._setup_command = resolve_workspace_paths(setup_text, self._main_root, workspace.repository.prefix)
        self._setup_paths = list(self._redirector.list_referenced_paths(self._setup_command))

    async def build_environment(
        self, untracked_paths: Sequence[str], restrictions: tuple[tuple[str, PathAccess], ...]
    ) -> CheckEnvironment:
        """Add the inputs from the worktrees and from `untracked_paths`, and return how to run the check."""
        check, worktrees = self._check, await self._classify_worktrees()
        command, setup_command = check.command.text, self._setup_command
        main_files = await asyncio.to_thread(
            inputs.classify_main_files,
            self._main_root,
            self._check_root,
            [path for path in untracked_paths if path.rstrip("/") not in self._options.omitted_paths],
            list(self._redirector.list_referenced_paths(f"{setup_command}\n{command}")),
            self._setup_paths,
            follows_links=not self._isolation.is_sandboxed,
        )
        uses_root = self._can_use_main_path(main_files.dependencies, worktrees)
        mounted_dependencies = main_files.dependencies if uses_root else []
        await run_shielded(asyncio.to_thread(self._add_worktree_files, worktrees, mounted_dependencies))
        get_source_time = partial(get_source_change_time, self._workspace, check.tree)
        copy_paths = await self._workspace.snapshots.list_matching_files(check.copy_patterns)
        provisioned = await provision_tree(
            self._main_root, self._check_root, copy_paths, self._config.env, untracked_paths, get_source_time
        )
        data_paths, deferred_paths = await run_shielded(asyncio.to_thread(self._add_main_files, main_files))
        dependencies = await run_shielded(asyncio.to_thread(self._add_dependencies, main_files.dependencies))
        relocation = CheckoutRelocation(
            str(self._main_root), str(self._check_root), dependencies, data_paths, restrictions
        )
        added_paths = (
            *provisioned.added_paths,
            *(path for worktree in worktrees for path in worktree.included_paths),
            *main_files.list_input_paths(),
        )
        input_paths = {str(each) for path in added_paths for each in (path, *Path(path).parents)}
        environment = CheckEnvironment(
            relocation,
            self._main_root,
            command,
            setup_command,
            main_files,
            worktrees,
            input_paths,
            provisioned.stale_modules,
            partial(self._copy_main_paths, deferred_paths, main_files),
        )
        return environment if uses_root else await self._redirect_paths(environment)

    async def _classify_worktrees(self) -> list[WorktreeFiles]:
        worktrees, manifests = self._check.worktrees, []
        if any(
            is_dependency_directory(each.root / path) or path == IMPORTS_DIRECTORY
            for each in worktrees
            for path in each.generated_paths
        ):
            patterns = (f":(glob)**/{name}" for name in MANIFEST_PATTERNS)
            manifests = await self._directory.git.read_fields("ls-files", "-z", "--", *patterns)

        def classify_all() -> list[WorktreeFiles]:
            declared = "\n".join(read_config_text(self._check_root / each) for each in manifests)
            return [classify_files(self._main_root, each, declared, bool(self._check.setup)) for each in worktrees]

        return await asyncio.to_thread(classify_all)

    def _can_use_main_path(self, dependencies: Sequence[str], worktrees: Sequence[WorktreeFiles]) -> bool:
        """Return whether the working directory can be the main checkout's path, with `dependencies` mounted there."""
        # An unsandboxed check may pass its directory to a daemon such as Docker, which does not see its mounts.
        if not (self._isolation.is_sandboxed and self._isolation.can_mount):
            return False
        is_modified = self._check.setup or any(
            path in dependencies for worktree in worktrees for path in worktree.modified_paths
        )
        return not dependencies or (
            self._isolation.has_overlays and not is_modified and not self._options.avoids_mounts
        )

    def _add_worktree_files(self, worktrees: Sequence[WorktreeFiles], mounted_paths: Sequence[str]) -> None:
        for path in mounted_paths:
            inputs.create_mount_point(self._main_root / path, self._check_root / path)
        for worktree in worktrees:
            inputs.copy_worktree_files(worktree, self._check_root, skipped_paths=mounted_paths)

    def _add_main_files(self, main_files: inputs.MainCheckoutFiles) -> tuple[tuple[str, ...], list[str]]:
        """Copy, link or mount the ignored data. Return the paths read in the main checkout, and those left to copy.

        A new worktree has no data, so the setup command may expect to create any path that it does not read there.
        """
        main_root, check_root = self._main_root, self._check_root
        (check_root / ".git").mkdir()
        (check_root / self._workspace.repository.prefix).mkdir(parents=True, exist_ok=True)
        large_paths = [path for path in main_files.large_data if not os.path.lexists(check_root / path)]
        if self._options.avoids_mounts:
            copied_paths = inputs.select_by_size(main_root, large_paths, _MAX_COPIED_BYTES)
        else:
            large_files = (path for path in large_paths if (main_root / path).is_file())
            copied_paths = inputs.select_by_size(main_root, large_files, _MAX_COPIED_FILE_BYTES)
        data_paths = (*main_files.small_data, *copied_paths, *main_files.empty_directories)
        deferred_paths = [
            path for path in data_paths if self._check.setup and not inputs.contains_any(path, self._setup_paths)
        ]
        immediate_paths = [path for path in data_paths if path not in deferred_paths]
        self._copy_main_paths((*immediate_paths, *main_files.static_inputs, *main_files.editable_links), main_files)
        for path in filter(WorkingTreeFiles(check_root).stat_file, self._options.omitted_paths):
            remove_path(check_root / path)
        return self._share_paths([path for path in large_paths if path not in copied_paths], main_files), deferred_paths

    def _copy_main_paths(self, paths: Sequence[str], main_files: inputs.MainCheckoutFiles) -> None:
        """Copy those of `paths` that the tree lacks. The setup command may have replaced a parent by a link."""
        mapper, check_files = WorktreePathMapper(self._main_root, self._check_root), WorkingTreeFiles(self._check_root)
        for path in paths:
            source, target = self._main_root / path, self._check_root / path
            with suppress(OSError):  # unreadable, or deleted meanwhile
                if path not in main_files.editable_links and not check_files.is_directory(path.rpartition("/")[0]):
                    continue
                if path in main_files.empty_directories:
                    target.mkdir()
                else:
                    mapper.copy_path(source.resolve() if path in main_files.large_data else source, target)

    def _share_paths(self, shared_paths: list[str], main_files: inputs.MainCheckoutFiles) -> tuple[str, ...]:
        """Mount or link `shared_paths`, and return the paths that the check reads in the main checkout."""
        main_root, check_root, copied_paths = self._main_root, self._check_root, list[str]()
        if self._isolation.can_mount:
            shared_paths += main_files.state_directories
            shared_paths += (path for path in _SHARED_GIT_PATHS if (main_root / path).is_dir())
            for path in shared_paths:
                inputs.create_mount_point(main_root / path, check_root / path)
            return tuple(shared_paths)
        (check_root / ".git/git-crypt").symlink_to(main_root / ".git/git-crypt")
        if self._isolation.is_sandboxed:  # Seatbelt refuses writes through these links
            for path in shared_paths:
                (check_root / path).symlink_to(main_root / path)
        else:
            copied_paths = inputs.select_by_size(main_root, shared_paths, _MAX_COPIED_BYTES)
            self._directory.private_copies.link_copies(copied_paths, main_files.dependencies)
        return (*(path for path in shared_paths if path not in copied_paths), *main_files.state_directories)

    def _add_dependencies(self, dependencies: Sequence[str]) -> tuple[str, ...]:
        """Copy `dependencies` if mounts are to be avoided, and return those that remain shared."""
        paths = [path for path in dependencies if not (self._check_root / path).is_symlink()]
        copied_paths = (
            inputs.select_by_size(self._main_root, paths, _MAX_COPIED_BYTES) if self._options.avoids_mounts else []
        )
        for path in copied_paths:
            inputs.materialize_dependency(self._main_root, self._check_root, path)
        return tuple(path for path in paths if path not in copied_paths)

    async def _redirect_paths(self, environment: CheckEnvironment) -> CheckEnvironment:
        """Return `environment` changed to run at the copy's own path."""
        relocation = environment.relocation

        def is_shared(path: str) -> bool:
            return any(f"{path}/".startswith(f"{each}/") for each in relocation.data_paths)

        rewrite_text = partial(self._redirector.rewrite_text, target=self._check_root, should_preserve=is_shared)
        environment = replace(
            environment,
            working_root=self._check_root,
            command=rewrite_text(environment.command),
            setup_command=rewrite_text(environment.setup_command),
        )
        if self._isolation.can_mount:
            return environment
        if self._isolation.is_sandboxed:
            tree = await self._workspace.snapshots.take_snapshot()
            tracked_paths = await self._workspace.git.read_fields("ls-tree", "-z", "--name-only", tree)
            worktrees_directory = self._workspace.repository.prefix + WORKTREES_DIRECTORY
            relocation = replace(relocation, source_paths=(*tracked_paths, worktrees_directory))
        return replace(
            environment,
            relocation=relocation,
            prelude=self._redirector.build_cd_function(self._check_root),
            rewritten_files=await self._redirector.rewrite_files(self._directory.git, is_shared),
        )
