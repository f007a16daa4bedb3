"""Decides which untracked files of a worktree a check may use.

A check gets its dependency directories, without the packages that no manifest declares. It never gets the output of
the author's builds or of the setup command, which may be older than the sources.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness_tui.core.host.checks import WorktreeInputs
from harness_tui.core.host.local.checks import undeclared_packages
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import IMPORTS_DIRECTORY
from harness_tui.core.host.local.worktrees.untracked_files import list_differing_paths

_DEPENDENCY_DIRECTORY_PATTERN = re.compile(
    r"node_modules|vendor|deps|bower_components|Pods|\.(bundle|yarn|pnp\..*|terraform|dart_tool|pixi)|.*\.egg-info"
)
_CACHE_NAME_PATTERN = re.compile(
    r"__pycache__|__editable__.*|\..*cache|.*\.(py[co]|o|tsbuildinfo|egg-info)|\.?coverage|htmlcov"
    r"|\.(DS_Store|hypothesis|[tn]ox|nyc_output|turbo|gradle|angular|vite.*|tmp)"
)


@dataclass
class WorktreeFiles:
    """Paths relative to the worktree's `root`."""

    root: Path
    included_paths: list[str] = field(default_factory=list)  # copied for the check
    excluded_paths: list[str] = field(default_factory=list)  # withheld from it, also inside an included directory
    modified_paths: list[str] = field(default_factory=list)  # included, although the author's commands wrote there


def classify_files(main_root: Path, worktree: WorktreeInputs, declared: str, reruns_setup: bool) -> WorktreeFiles:
    """Classify the files of `worktree`. `declared` is the text of all manifests.

    With `reruns_setup`, a dependency directory that the setup command created is left for it to create again.
    """
    root, files, times = worktree.root, WorkingTreeFiles(worktree.root), worktree.provisioned_ns_by_path
    result = WorktreeFiles(root)
    result.excluded_paths += list_differing_paths(main_root, root, worktree.unmerged_paths)
    overlays = [f"{IMPORTS_DIRECTORY}/{each.name}" for each in (root / IMPORTS_DIRECTORY).glob("env-*")]
    for path in sorted({*worktree.generated_paths, *overlays}):
        if not is_dependency_directory(root / path):
            result.included_paths += (str(each.relative_to(root)) for each in (root / path).glob("__editable__*"))
            if path not in times and not _CACHE_NAME_PATTERN.fullmatch(Path(path).name):
                result.excluded_paths.append(path)
            continue
        if reruns_setup and path in times and not os.path.lexists(main_root / path):
            continue
        result.included_paths.append(path)
        directory = _ProvisionedPath(root / path, times.get(IMPORTS_DIRECTORY if path in overlays else path, 0))
        with suppress(OSError):  # a background job may be changing the directory
            if files.is_directory(path):
                found = undeclared_packages.find_undeclared_packages(directory.path, declared, directory.is_new)
                names = sorted(str(each.relative_to(root)) for each in found)
                result.excluded_paths += filter(files.stat_path, names)  # skips paths behind a symlink
            if directory.has_new_files({root / each for each in result.excluded_paths if each.startswith(path)}):
                result.modified_paths += list_differing_paths(main_root, root, [path])
    return result


def is_dependency_directory(path: Path) -> bool:
    """Whether `path` holds installed packages, as opposed to output that was built from the project's sources."""
    return bool(_DEPENDENCY_DIRECTORY_PATTERN.fullmatch(path.name)) or any(
        os.path.lexists(path / marker) for marker in ("pyvenv.cfg", "conda-meta")
    )


class _ProvisionedPath:
    def __init__(self, path: Path, provisioned_ns: int) -> None:
        self.path, self._provisioned_ns = path, provisioned_ns

    def is_new(self, path: Path) -> bool:
        """Return whether `path` was written after provisioning.

        Installers hard-link files from a store, and each new link changes the ctime, so those files use the mtime.
        """
        status = path.lstat()
        return (status.st_mtime_ns if status.st_nlink > 1 else status.st_ctime_ns) > self._provisioned_ns

    def has_new_files(self, skipped_paths: Collection[Path]) -> bool:
        def contains_new_file(path: Path) -> bool:
            if path in skipped_paths or _CACHE_NAME_PATTERN.fullmatch(path.name):
                return False
            return any(map(contains_new_file, path.iterdir())) if _is_real_directory(path) else self.is_new(path)

        return contains_new_file(self.path)


def _is_real_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
