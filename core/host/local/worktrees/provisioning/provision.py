"""Adds dependencies and copied files to a new worktree, and builds the environment of its commands."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from harness_tui.core.host.local.worktrees.provisioning import node, python
from harness_tui.core.host.local.worktrees.provisioning.installed_projects import (
    InstalledPackage,
    list_installed_packages,
)
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import IMPORTS_DIRECTORY, WorktreePathMapper
from harness_tui.core.locks import run_shielded

IN_PLACE_BUILD_PATTERNS = ("_version.py", "*.egg-info")  # what an editable install leaves among the sources
_PATH_LIST_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH")
_ENVIRONMENT_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")


@dataclass(frozen=True)
class ProvisionResult:
    """Paths relative to the repository's root."""

    added_paths: list[str]
    stale_modules: list[str]  # compiled files that were left out


SourceTimeGetter = Callable[[Collection[str]], Awaitable[float]]
"""Returns the time in nanoseconds before which a build of the named extension modules is stale."""


async def provision_tree(
    main_root: Path,
    tree_root: Path,
    copy_paths: Sequence[str],
    env: Mapping[str, str],
    untracked_paths: Sequence[str],
    get_source_time: SourceTimeGetter | None = None,
) -> ProvisionResult:
    """Provision `tree_root` from the main checkout's `untracked_paths`, and copy its `copy_paths`.

    With `get_source_time`, stale compiled modules are left out, and so is an installed copy without sources.
    """
    provisioner = _Provisioner(WorktreePathMapper(main_root, tree_root), untracked_paths, env)
    await run_shielded(asyncio.to_thread(provisioner.add_dependencies, copy_paths))
    module_names = provisioner.list_module_names()
    source_time_ns = await get_source_time(module_names) if get_source_time and module_names else 0
    if module_names or provisioner.installed_packages:
        await run_shielded(asyncio.to_thread(provisioner.add_builds, source_time_ns, bool(get_source_time)))
    return provisioner.get_result()


class _Provisioner:
    def __init__(self, path_mapper: WorktreePathMapper, untracked_paths: Sequence[str], env: Mapping[str, str]) -> None:
        self._path_mapper = path_mapper
        self._main_root, self._tree_root = path_mapper.main_root, path_mapper.worktree_root
        self._main_paths = [self._main_root / path for path in untracked_paths]
        self._env = env
        self._added_paths: list[Path] = []  # under `_tree_root`
        self._stale_modules: list[str] = []
        self._in_place_modules: list[Path] = []
        self.installed_packages: list[InstalledPackage] = []

    def add_dependencies(self, copy_paths: Sequence[str]) -> None:
        """Add the environments, `node_modules` and `copy_paths`, and find the builds of the project itself."""
        main_paths, path_mapper = self._main_paths, self._path_mapper
        environments = [path for path in main_paths if os.path.isfile(path / "pyvenv.cfg")]  # noqa: PTH113
        missing_environments = list(filter(self._is_missing, environments))
        modules = [path for path in main_paths if path.name == "node_modules" and path.is_dir()]
        modules = list(filter(self._is_missing, modules))
        built = [path for path in main_paths if any(fnmatch(path.name, each) for each in IN_PLACE_BUILD_PATTERNS)]
        for path in list(filter(self._is_missing, (*built, *(self._main_root / each for each in copy_paths)))):
            self._copy_path(path)
        for environment in missing_environments:
            python.create_overlay_environment(path_mapper, environment, self._map_path(environment))
        active_environments = _find_active_environments(self._env)
        if not python.list_import_paths(self._tree_root):
            for environment in active_environments - {path.resolve() for path in main_paths if not path.is_symlink()}:
                python.redirect_imports(path_mapper, environment)
        own_environments = (
            each.parent
            for pattern in ("*/pyvenv.cfg", f"{IMPORTS_DIRECTORY}/*/pyvenv.cfg")
            for each in self._tree_root.glob(pattern)
        )
        searched = (*own_environments, *map(self._map_path, environments), *environments, *active_environments)
        self.installed_packages = list_installed_packages(path_mapper, dict.fromkeys(map(Path.resolve, searched)))
        self._in_place_modules = [path for path in main_paths if path.suffix == ".so" and self._is_missing(path)]
        node.mirror_node_modules(path_mapper, modules)
        self._added_paths += map(self._map_path, (*missing_environments, *modules))

    def list_module_names(self) -> set[str]:
        files = (*self._in_place_modules, *(file for each in self.installed_packages for file in each.compiled_files))
        return {file.name.partition(".")[0] for file in files}

    def add_builds(self, source_time_ns: float, blocks_copies: bool) -> None:
        """Add the compiled files that are at least as new as `source_time_ns`, and redirect installed copies."""

        def is_stale(file: Path) -> bool:  # one in the tree's own environment is the author's build
            return not file.exists() or file.stat().st_mtime_ns < source_time_ns or file.is_relative_to(self._tree_root)

        for file in self._in_place_modules:
            if is_stale(file):
                self._stale_modules.append(str(file.relative_to(self._main_root)))
            else:
                self._copy_path(file)
        for package in self.installed_packages:
            is_current = not (blocks_copies and any(map(is_stale, package.compiled_files)))
            if is_current and package.source:
                self._added_paths += package.link_sources(self._tree_root)
            elif blocks_copies and not (is_current and package.is_fully_compiled):
                package.block_import(self._tree_root)

    def get_result(self) -> ProvisionResult:
        added_paths = [str(path.relative_to(self._tree_root)) for path in self._added_paths]
        added_paths += [IMPORTS_DIRECTORY] if (self._tree_root / IMPORTS_DIRECTORY).exists() else []
        return ProvisionResult(added_paths, self._stale_modules)

    def _map_path(self, path: Path) -> Path:
        return self._tree_root / path.relative_to(self._main_root)

    def _is_missing(self, path: Path) -> bool:
        mapped_path = self._map_path(path)
        return not os.path.lexists(mapped_path) and mapped_path.parent.resolve() == mapped_path.parent

    def _copy_path(self, path: Path) -> None:
        self._path_mapper.copy_path(path, self._map_path(path))
        self._added_paths.append(self._map_path(path))


def _find_active_environments(env: Mapping[str, str]) -> set[Path]:
    found = {Path(env[name]) for name in _ENVIRONMENT_VARIABLES if env.get(name)}
    found |= {
        Path(path).parent.parent for name in ("python", "python3") if (path := shutil.which(name, path=env.get("PATH")))
    }
    if home := env.get("HOME"):
        found.add(Path(home, ".local"))
    return {path.resolve() for path in found}


def build_env_overrides(
    main_root: Path, worktree_root: Path, working_directory: Path, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the changes to `env` that redirect its paths from `main_root` to `worktree_root`."""
    path_mapper = WorktreePathMapper(main_root, worktree_root)
    has_overlays = (worktree_root / IMPORTS_DIRECTORY).exists()

    def redirect_path(entry: str) -> str:
        if not (path := Path(entry)).is_absolute():
            return entry
        candidates = [path_mapper.map_path(path)]
        if has_overlays:
            candidates.append(python.get_overlay_path(worktree_root, path))
            candidates.append(python.get_overlay_path(worktree_root, path.parent) / path.name)
        return str(next((mapped_path for mapped_path in candidates if mapped_path and mapped_path.exists()), entry))

    lists = {
        name: [redirect_path(entry) for entry in env[name].split(os.pathsep)]
        for name in _PATH_LIST_VARIABLES
        if env.get(name)
    }
    changes = {name: redirect_path(env[name]) for name in _ENVIRONMENT_VARIABLES if env.get(name)}
    changes["GIT_CEILING_DIRECTORIES"] = str(worktree_root.parent)
    lists.setdefault("PYTHONPATH", []).extend(python.list_import_paths(worktree_root))
    candidates = (each / name for each in (working_directory, worktree_root) for name in (".venv", "venv"))
    if worktree_venv := next((each for each in candidates if (each / "pyvenv.cfg").exists()), None):
        changes["UV_NO_SYNC"] = "1"  # uv would take the overlay for empty, and want the network to fill it
        if "VIRTUAL_ENV" not in changes:
            changes["VIRTUAL_ENV"] = str(worktree_venv)
            lists["PATH"] = [str(worktree_venv / "bin"), *lists.get("PATH", os.defpath.split(os.pathsep))]
    changes |= {name: os.pathsep.join(entries) for name, entries in lists.items() if entries}
    return {name: value for name, value in changes.items() if value != env.get(name)}
