"""Classifies a path as workspace, secret, configuration or external."""

import os
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness_tui.core.host import path_lookup
from harness_tui.core.host.local.git.config_files import (
    find_git_directories,
    list_excludes_files,
    list_git_config_files,
)
from harness_tui.core.lazy_imports import compile_lazily
from harness_tui.core.safety.secrets.home_directory import HomeDirectory
from harness_tui.core.safety.secrets.names import (
    CONFIGURATION_NAMES,
    HOME_SECRETS,
    SETTINGS_FILES,
    SYSTEM_SECRETS,
    WORKTREES_DIRECTORY,
    has_secret_name,
)
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.paths import find_repository_root

if TYPE_CHECKING:
    from harness_tui.core.safety.secrets.files import SecretFileDetector


class PathProtection(StrEnum):
    """Why a path is protected. Each value completes a message that starts with the path; only `NONE` is falsy."""

    NONE = ""
    SECRET = "holds secrets"
    GIT_DATA = "is git's own data"
    AGENT_CONFIG = "configures agents"


_READABLE_CONFIGURATION = ("skills", "commands", "rules", "claude.md")  # what agents are meant to read


def is_within(path: str, directory: str) -> bool:
    return path.startswith(directory) and (
        len(path) == len(directory) or path[len(directory)] == "/" or directory == "/"
    )


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    return any(is_within(path, directory) for directory in directories)


def get_top_level_entry(path: str) -> str:
    """Return the first two components of `path`: `/tmp/a` for `/tmp/a/b/c`."""
    return "/".join(path.split("/")[:3])


class PathClassifier:
    """Takes absolute paths as strings, since a search classifies every file and `Path` is slow to construct."""

    def __init__(self, config: Config) -> None:
        self.paths = paths = config.paths
        self._settings = config.settings
        self._directories = config.directories
        self._env = config.env
        self.root = str(config.directories.root)  # of the repository, which the workspace may be a subdirectory of
        self.project_directories = [str(directory) for directory in config.directories.project]
        self.origin_roots = [str(paths.origin.root)] if paths.origin else []  # the main checkout of `--worktree`
        self.workspace = str(paths.workspace)
        self.worktrees_directory = str(paths.workspace / WORKTREES_DIRECTORY)

    def expand_path(self, raw_path: str) -> str:
        """Return the real path for `raw_path`, as written in settings."""
        return os.path.realpath(self.paths.expand_path(raw_path, self.paths.workspace))

    @cached_property
    def home(self) -> HomeDirectory:
        return HomeDirectory(self.paths.home, self._env)

    @cached_property
    def secret_files(self) -> "SecretFileDetector":
        from harness_tui.core.safety.secrets.files import get_secret_files

        return get_secret_files(self.paths)

    @property
    def repository(self) -> Path:
        return find_repository_root(self.paths.workspace) or self.paths.workspace

    @cached_property
    def work_directories(self) -> list[str]:
        """The directories that the user works in, which stay visible even inside a dot entry of the home directory."""
        directories = [self.root, *self.additional_directories, *map(self.expand_path, self._settings.sandbox.writable)]
        directories += self.origin_roots  # it has the installed dependencies
        directories += map(os.path.realpath, find_git_directories(self.repository))
        return [directory for directory in directories if not self.paths.home.is_relative_to(directory)]

    @cached_property
    def git_excludes_files(self) -> list[str]:
        return [os.path.realpath(path) for path in list_excludes_files(self.repository, self.paths.home)]

    @cached_property
    def _submodules_directory(self) -> Path:
        return find_git_directories(self.repository)[1] / "modules"

    def list_git_configs(self, linked: dict[str, PathProtection]) -> list[str]:
        """Return the git configuration files in `linked`, from `find_linked_protections`, and those of submodules."""
        configs = [path for path, protection in linked.items() if protection == PathProtection.GIT_DATA]
        for depth in range(1, 4) if self._submodules_directory.is_dir() else ():
            configs += map(str, self._submodules_directory.glob("*/" * depth + "config"))
        return configs

    @cached_property
    def additional_directories(self) -> list[str]:
        return [self.expand_path(each) for each in self._settings.permissions.additional_directories]

    @cached_property
    def readable_secrets(self) -> list[str]:
        return [self.expand_path(each) for each in self._settings.sandbox.readable if not each.startswith("$")]

    @cached_property
    def app_data_directories(self) -> list[str]:
        return list(dict.fromkeys(map(str, (self.paths.config, self.paths.state))))

    @cached_property
    def secret_paths(self) -> list[str]:
        """The secret paths and their link targets, except those that contain the workspace, which cannot be hidden."""
        configured_paths = [
            *(f"{self.paths.home}/{name}" for name in HOME_SECRETS),
            *SYSTEM_SECRETS,
            *self.app_data_directories,
        ]
        configured_paths += [
            *self.home.credential_paths,
            str(self._directories.claude),
            str(self._directories.claude_state_file),
        ]
        candidates = dict.fromkeys(
            [*configured_paths, *(os.path.realpath(path) for path in configured_paths if os.path.lexists(path))]
        )
        found = [path for path in candidates if not is_within(self.workspace, path) and path != os.devnull]
        paths = self.paths
        own_paths = (paths.keys_file, paths.project, paths.socket_directory, paths.state / "cluster")
        credentials_file = paths.cluster_credentials_file  # often a link to a mounted secret
        return [
            *found,
            *map(str, own_paths),
            *dict.fromkeys((str(credentials_file), os.path.realpath(credentials_file))),
        ]

    @cached_property
    def _secret_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{path.lower()}/" for path in self.secret_paths)

    @cached_property
    def _hook_scripts(self) -> list[str]:
        scripts = list(find_hook_scripts(self._settings.hooks))
        paths = (
            self.paths.expand_path(script, directory) for script in scripts for directory in self._directories.project
        )
        return [os.path.realpath(path) for path in paths if path.is_file()]

    def find_linked_protections(self, is_write: bool) -> dict[str, PathProtection]:
        """Return the files protected by reference: targets of protected links, hook scripts and git config files."""
        found: dict[str, PathProtection] = dict.fromkeys(
            self._hook_scripts if is_write else (), PathProtection.AGENT_CONFIG
        )
        if is_write:  # they can name programs, which git then runs for the user
            found |= dict.fromkeys(list_git_config_files(self.repository, self.paths.home), PathProtection.GIT_DATA)
        for directory in self.project_directories:
            for name in (*CONFIGURATION_NAMES, ".env", *SETTINGS_FILES):
                if os.path.islink(path := f"{directory}/{name}"):  # noqa: PTH114
                    found[os.path.realpath(path)] = self.get_protection(path, is_write=True)
        return found

    def get_protection(self, path: str, is_write: bool) -> PathProtection:
        lower = path.lower()
        if has_secret_name(lower) or f"{lower}/".startswith(self._secret_prefixes):
            return PathProtection.SECRET
        if lower.startswith("/proc/") and lower.endswith("/environ"):
            return PathProtection.SECRET
        relative_path = lower[len(self.root) :] if is_within(path, self.root) else lower
        names = relative_path.split("/") if "/." in relative_path else []
        for name, next_name in zip(names, [*names[1:], ""], strict=False):
            if name == ".git":
                return PathProtection.GIT_DATA
            if name in CONFIGURATION_NAMES and (is_write or next_name not in _READABLE_CONFIGURATION):
                return PathProtection.AGENT_CONFIG
        if self.home.is_hidden(path) and not is_within_any(path, self.work_directories):
            return PathProtection.SECRET
        is_secret = path_lookup.is_secret_file(path, self.secret_files.is_hidden)
        return PathProtection.SECRET if is_secret else PathProtection.NONE

    def get_checkout_root(self, directory: Path) -> str:
        """Return the workspace or the worktree that contains `directory`."""
        path = str(directory)
        if path.startswith(f"{self.worktrees_directory}/"):
            return f"{self.worktrees_directory}/{path[len(self.worktrees_directory) + 1 :].partition('/')[0]}"
        return self.workspace if is_within(path, self.workspace) else path

    def is_in_same_checkout(self, directory: Path, path: str) -> bool:
        checkout = self.get_checkout_root(directory)
        return is_within(path, checkout) and (
            checkout != self.workspace or not is_within(path, self.worktrees_directory)
        )

    def list_equivalent_paths(self, path: str) -> tuple[str, ...]:
        """Return `path` and, for a file in a worktree, its path in the main checkout, so that rules cover both."""
        if not path.startswith(f"{self.worktrees_directory}/"):
            return (path,)
        relative_path = path[len(self.worktrees_directory) + 1 :].partition("/")[2]
        return (path, f"{self.repository}/{relative_path}".rstrip("/"))

    def format_path(self, path: str) -> str:
        if is_within(path, self.workspace) and path != self.workspace:
            return os.path.relpath(path, self.workspace)
        home = str(self.paths.home)
        return f"~{path[len(home) :]}" if home != "/" and is_within(path, home) else path

    @cached_property
    def workspace_prefix(self) -> str:
        """The workspace's path relative to the repository root. A worktree checks out the whole repository."""
        return "" if self.repository == self.paths.workspace else str(self.paths.workspace.relative_to(self.repository))


_SCRIPT_PATH_PATTERN = compile_lazily(
    r"(?:^|[;&|]\s*|\b(?:(?:ba|z)?sh|python3?|node|bun|tsx|ruby|perl|uv run)\s+(?:-\S+\s+)*)(?=([^\s;&|]+))",
    re.MULTILINE,
)
_PROJECT_VARIABLE_PATTERN = compile_lazily(r"\$\{?(CLAUDE|HARNESS)_PROJECT_DIR\}?/")


def find_hook_scripts(hooks: Any) -> Iterator[str]:
    """Yield each word in the commands of `hooks` that is in the position of a program or script."""
    if isinstance(hooks, dict) and isinstance(command := hooks.get("command"), str):
        arguments = hooks["args"] if isinstance(hooks.get("args"), list) else []
        text = _PROJECT_VARIABLE_PATTERN.sub("./", re.sub(r"[\"'\0]", "", " ".join([command, *map(str, arguments)])))
        yield from _SCRIPT_PATH_PATTERN.findall(text.strip())
    elif isinstance(hooks, dict | list):
        for each in hooks.values() if isinstance(hooks, dict) else hooks:
            yield from find_hook_scripts(each)
