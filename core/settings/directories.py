"""The directories that configuration is read from: the project's, Claude Code's and the administrator's."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from harness_tui.core.settings.paths import Paths, find_repository_root, read_git_directory, resolve_symlinks

SYSTEM_MANAGED_DIRECTORIES = {
    "linux": Path("/etc/claude-code"),
    "darwin": Path("/Library/Application Support/ClaudeCode"),
}
MANAGED_PREFERENCES_DIRECTORY = Path("/Library/Managed Preferences")
WINDOWS_DRIVE = Path("/mnt/c")


class ConfigDirectories(Struct, frozen=True):
    project: tuple[Path, ...]  # lowest precedence first: the repository root, each directory below it, the workspace
    root: Path  # the root of the working tree that contains the workspace; the workspace if there is none
    main_worktree: Path | None  # set if the repository root is a linked worktree
    origin_project: tuple[Path, ...]  # `project` of the checkout that `--worktree` made this one from
    claude: Path  # `~/.claude`, or CLAUDE_CONFIG_DIR
    claude_state_file: Path  # `~/.claude.json`, or `.claude.json` in CLAUDE_CONFIG_DIR
    managed: Path  # contains managed-settings.json, managed-settings.d, managed-mcp.json and CLAUDE.md
    managed_preferences: Path  # where macOS installs the settings of MDM profiles
    windows_drive: Path  # where WSL mounts the system drive of its host

    @classmethod
    def find(cls, paths: Paths, env: Mapping[str, str]) -> "ConfigDirectories":
        """Locate the directories for `paths.workspace`. `env` supplies CLAUDE_CONFIG_DIR."""
        workspace = paths.workspace
        root = find_repository_root(workspace)
        ancestors = [workspace, *workspace.parents]
        outermost = _find_superproject_root(root) if root else workspace
        # A repository that contains the home directory holds dotfiles: the files at its root are the user's own.
        parents = [
            each for each in ancestors[1 : ancestors.index(outermost) + 1] if not paths.home.is_relative_to(each)
        ]
        override = env.get("CLAUDE_CONFIG_DIR", "").strip()
        claude = resolve_symlinks(paths.expand_path(override, workspace)) if override else paths.home / ".claude"
        return cls(
            project=(*reversed(parents), workspace),
            root=root if root in parents else workspace,
            main_worktree=_find_main_worktree(outermost),
            origin_project=cls.find(paths.origin.paths, env).project if paths.origin else (),
            claude=claude,
            claude_state_file=(claude if override else paths.home) / ".claude.json",
            managed=SYSTEM_MANAGED_DIRECTORIES.get(sys.platform, SYSTEM_MANAGED_DIRECTORIES["linux"]),
            managed_preferences=MANAGED_PREFERENCES_DIRECTORY,
            windows_drive=WINDOWS_DRIVE,
        )


def _find_superproject_root(root: Path) -> Path:
    """Return the root of the outermost repository that has `root` as a submodule, or `root` itself."""
    parent = find_repository_root(root.parent) if root != root.parent else None
    if parent is None:
        return root
    try:
        lines = os.fsdecode((parent / ".gitmodules").read_bytes()).splitlines()
    except OSError:
        return root
    entries = (line.partition("=") for line in lines)
    submodules = {parent / value.strip().strip('"') for key, _, value in entries if key.strip().lower() == "path"}
    return _find_superproject_root(parent) if root in submodules else root


def _find_main_worktree(root: Path) -> Path | None:
    git_directory = read_git_directory(root)
    if git_directory.parent.name == "worktrees" and git_directory.parent.parent.name == ".git":
        return git_directory.parents[2]
    return None
