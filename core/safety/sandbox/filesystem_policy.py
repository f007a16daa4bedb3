"""What a command may do with each path. Where two paths overlap, the deeper one decides."""

import os
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Literal

from harness_tui.core.safety.permissions.path_classifier import PathClassifier, PathProtection, is_within, is_within_any
from harness_tui.core.safety.sandbox.sensitive_files import SensitivePath
from harness_tui.core.safety.secrets.names import CONFIGURATION_NAMES, SYSTEM_SECRETS, WORKTREES_DIRECTORY
from harness_tui.core.settings.safety import SandboxSettings

PathAccess = Literal["write", "read", "hide", "ephemeral_write"]
"""`ephemeral_write`: writes succeed, and are discarded when the command ends."""


class FilesystemPolicy:
    """Access by path. A path with no entry at or above it is readable."""

    def __init__(self) -> None:
        self.access_by_path: dict[str, PathAccess] = {}
        self.pinned_directories: set[str] = set()  # writable directories that cannot be renamed
        self.substitute_files: dict[str, str] = {}  # files that are shown with another's content
        self.external_secrets: list[str] = []  # other projects' secrets, which are hidden once, when the sandbox starts
        self.overlay_options: dict[str, tuple[str, ...]] = {}  # bubblewrap's, for a cache with more layers than one
        self.has_hidden_git_objects = False

    def get_access(self, path: str) -> PathAccess:
        while path and path not in self.access_by_path:
            path = path.rpartition("/")[0]
        return self.access_by_path.get(path or "/", "read")

    def list_sorted_entries(self) -> list[tuple[str, PathAccess]]:
        return sorted(self.access_by_path.items())

    def grant_access(self, paths: Iterable[str], access: PathAccess) -> None:
        self.access_by_path |= dict.fromkeys(_resolve_existing_paths(paths), access)

    def restrict_access(self, paths: Iterable[str], access: Literal["read", "hide"]) -> None:
        """Add entries only for those `paths` whose access they reduce, since each entry costs a mount."""
        for path in sorted(_resolve_existing_paths(set(paths))):
            is_device = access == "hide" and path == os.devnull  # which a history file may be a link to
            if not is_device and self.get_access(path) not in ("hide", access):
                self.access_by_path[path] = access

    def pin_ancestors(self, paths: Iterable[str]) -> None:
        """Prevent renaming the ancestors of `paths`, which would remove their protection."""
        ancestors = set()
        for path in paths:
            while (path := path.rpartition("/")[0]) and path not in ancestors:
                ancestors.add(path)
        self.pinned_directories |= {directory for directory in ancestors if self.get_access(directory) == "write"}

    def unhide_paths(self, paths: Iterable[str]) -> None:
        """Make hidden paths readable, under the names that they are given by."""
        for path in sorted(paths):
            if self.get_access(path) == "hide" and os.path.exists(path):  # noqa: PTH110
                self.access_by_path[path] = "read"


def _resolve_existing_paths(paths: Iterable[str]) -> list[str]:
    """Return the real paths of those `paths` that exist. A mount on a missing path would create an empty file."""
    found = (path.rpartition("/") for path in paths if os.access(path, os.F_OK))
    resolve_path = cache(os.path.realpath)  # most share their directory
    entry_paths = (f"{resolve_path(directory or '/').rstrip('/')}/{name}" for directory, _, name in found)
    return [os.path.realpath(path) if os.path.islink(path) else os.path.normpath(path) for path in entry_paths]  # noqa: PTH114


def build_filesystem_policy(
    path_classifier: PathClassifier,
    settings: SandboxSettings,
    checkout: str,
    findings: Iterable[SensitivePath],
    linked_protections: Mapping[str, PathProtection],
    caches: Iterable[str],
    is_read_only: bool,
) -> FilesystemPolicy:
    filesystem_policy, parents = FilesystemPolicy(), [str(parent) for parent in path_classifier.paths.workspace.parents]
    extra_writable = (
        []
        if is_read_only
        else [*path_classifier.additional_directories, *map(path_classifier.expand_path, settings.writable)]
    )
    _hide_home_entries(filesystem_policy, path_classifier, checkout, linked_protections)
    filesystem_policy.grant_access(caches, "ephemeral_write")
    filesystem_policy.grant_access(extra_writable, "write")
    filesystem_policy.restrict_access([path_classifier.root, *path_classifier.origin_roots], "read")
    filesystem_policy.grant_access(
        [path_classifier.root if checkout == path_classifier.workspace else checkout],
        "read" if is_read_only else "write",
    )
    filesystem_policy.restrict_access([path_classifier.worktrees_directory], "read")
    directories = (
        checkout,
        *path_classifier.project_directories,
        *extra_writable,
        *(parents if extra_writable else ()),
    )
    protected_paths = [
        f"{directory}/{name}" for directory in dict.fromkeys(directories) for name in CONFIGURATION_NAMES
    ]
    protected_paths += [*linked_protections, *(path for path, kind in findings if kind == "protect")]
    protected_paths.append(_get_site_packages())  # this application may be installed in the project
    filesystem_policy.restrict_access([path for path in protected_paths if path not in extra_writable], "read")

    secrets = [path for path, kind in findings if kind == "hide"]
    secrets += _list_worktree_copies(path_classifier, secrets)
    config_copies = _list_worktree_copies(path_classifier, [path for path, kind in findings if kind == "sanitize"])
    secrets += [
        path for path in config_copies if checkout == path_classifier.workspace or not is_within(path, checkout)
    ]
    secrets += [path for parent in parents if os.path.isfile(path := f"{parent}/.env")]  # noqa: PTH113
    if origin := path_classifier.paths.origin:  # its task worktrees, which no scan enters, have copies of secrets
        secrets += [str(directory / WORKTREES_DIRECTORY) for directory in (origin.root, origin.paths.workspace)]
    sanitized = {*path_classifier.home.config_files}
    sanitized |= {os.path.realpath(path) for path in sanitized if os.path.islink(path)}  # noqa: PTH114
    hidden = [*(path for path in path_classifier.secret_paths if path not in sanitized), *secrets]
    hidden = [path for path in hidden if not is_within(checkout, path)]
    filesystem_policy.restrict_access(
        [path for path in hidden if path not in SYSTEM_SECRETS or os.access(path, os.R_OK)], "hide"
    )
    for path in path_classifier.readable_secrets:
        if filesystem_policy.access_by_path.get(path) == "hide":
            filesystem_policy.access_by_path[path] = "read"
    filesystem_policy.unhide_paths(path_classifier.readable_secrets)
    filesystem_policy.pin_ancestors(
        path for path, access in filesystem_policy.access_by_path.items() if access in ("read", "hide")
    )
    return filesystem_policy


@cache
def _get_site_packages() -> str:
    """Cached, since `sysconfig` copies all its variables for each lookup."""
    return sysconfig.get_path("purelib")


def _hide_home_entries(
    filesystem_policy: FilesystemPolicy,
    path_classifier: PathClassifier,
    checkout: str,
    linked_protections: Mapping[str, PathProtection],
) -> None:
    """Hide the dot entries of the home directory, and reveal what tools and the project need inside them."""
    hidden, allowed = path_classifier.home.list_entries()
    work_directories = path_classifier.work_directories
    hidden = [
        path
        for path in hidden
        if not is_within_any(path, work_directories) and not is_within(str(path_classifier.paths.home), path)
    ]
    if not hidden:
        return
    filesystem_policy.access_by_path |= dict.fromkeys(hidden, "hide")
    git_files = [path for path, protection in linked_protections.items() if protection == PathProtection.GIT_DATA]
    git_files += path_classifier.git_excludes_files
    installation = []
    if os.access(interpreter := f"{checkout}/.venv/bin/python", os.F_OK):
        prefix = os.path.realpath(interpreter).rpartition("/bin/")[0]
        installation = [f"{prefix}/{name}" for name in ("bin", "lib", "include")]
    filesystem_policy.unhide_paths([*allowed, *work_directories, *git_files, *installation])


def _list_worktree_copies(path_classifier: PathClassifier, secrets: list[str]) -> list[str]:
    """Return the path of each of `secrets` in each worktree."""
    repository = str(path_classifier.repository)
    entry_paths = [
        path[len(repository) :]
        for path in secrets
        if is_within(path, repository) and not is_within(path, path_classifier.worktrees_directory)
    ]
    with suppress(OSError):
        names = os.listdir(path_classifier.worktrees_directory) if entry_paths else []  # noqa: PTH208
        return [f"{path_classifier.worktrees_directory}/{name}{path}" for name in names for path in entry_paths]
    return []
