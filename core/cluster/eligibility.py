"""Decides whether a conversation's tasks can run on another machine."""

import re
from collections.abc import Collection

from harness_tui.core.agent.session import Session
from harness_tui.core.host.local.git.config_files import read_config_text
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.paths import read_git_directory

_FILTER_PATTERN = re.compile(r"^[^#\n]*\sfilter=(lfs|git-crypt\S*)", re.MULTILINE)
_FILTERS_BY_DATA_PATTERN = {"lfs/objects/??": "lfs", "modules/*/lfs/objects/??": "lfs", "git-crypt/keys/*": "git-crypt"}


def find_local_reason(session: Session, built_in_tool_names: Collection[str]) -> str:
    """Return why the tasks of `session` must stay on this machine, or ""."""
    for name, tool in session.tools.items():
        is_built_in = name in built_in_tool_names or getattr(tool.run, "__module__", "").startswith("harness_tui.")
        if not (is_built_in or name.startswith("mcp__")):
            return f"the Python tool {name} can reach only this machine's files"
    if filter_name := _find_git_filter(session.config.directories):
        return f"the repository uses the git filter {filter_name}, whose files do not travel as git objects"
    return ""


def _find_git_filter(directories: ConfigDirectories) -> str:
    """A filter's own data reveals it if a nested or global attributes file selects it."""
    if match := _FILTER_PATTERN.search(read_config_text(directories.root / ".gitattributes")):
        return match[1]
    git_directory = read_git_directory(directories.main_worktree or directories.root)
    return next((name for pattern, name in _FILTERS_BY_DATA_PATTERN.items() if any(git_directory.glob(pattern))), "")
