"""The entry in the user's `info/exclude` that hides `.worktrees` even after `git clean -x` deletes its `.gitignore`."""

import os
from contextlib import suppress

from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.host.local.git.client import Repository
from harness_tui.core.host.local.git.files import read_bytes
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY
from harness_tui.core.safety.permissions.path_rules import escape_path_pattern


def set_excluded(repository: Repository, is_excluded: bool) -> None:
    """Add or remove the entry, and leave every other byte as it is."""
    path = repository.common_directory / "info/exclude"
    entry = os.fsencode(
        f"\n# harness-tui removes this with its last worktree\n"
        f"/{escape_path_pattern(repository.prefix)}{WORKTREES_DIRECTORY}/\n"
    )
    with suppress(OSError):  # `.worktrees/.gitignore` still hides the directory
        content = read_bytes(path)
        if (entry in content) != is_excluded:
            write_bytes(path, content + entry if is_excluded else content.replace(entry, b""))
