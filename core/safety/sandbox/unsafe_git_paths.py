"""Finds the files in a command-created `.git` that would make git run a program or write elsewhere."""

import re
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import SUBMODULE_MODE
from harness_tui.core.host.local.processes.executor import Executor

_SKIPPED_GIT_DIRECTORIES = ("objects", "worktrees")
_SAFE_SETTING_PATTERN = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|commit\.gpgsign|init\.defaultbranch"
    r"|remote\..+\.(url|fetch)|branch\..+\.(remote|merge)"
)


async def find_unsafe_git_paths(executor: Executor, directory: Path) -> AsyncIterator[Path]:
    """Yield the unsafe paths in `directory`. The caller removes each before the next, since git then runs there."""
    config, index = directory / "config", directory / "index"
    try:
        unsafe_paths = list(_find_unsafe_files(directory))
        if config.exists() and config not in unsafe_paths:
            listing = ("config", "--file", str(config), "--list", "--name-only", "-z")
            if not all(map(_SAFE_SETTING_PATTERN.fullmatch, await Git(executor, Path("/")).read_fields(*listing))):
                unsafe_paths.append(config)
        for path in [directory] if unsafe_paths and not (directory / "HEAD").exists() else unsafe_paths:
            yield path
        if index.exists():  # git enters a submodule, which has settings of its own
            entries = await Git(executor, directory.parent, directory).read_fields("ls-files", "--stage", "-z")
            if any(entry.startswith(SUBMODULE_MODE) for entry in entries):
                yield index
    except (HarnessError, OSError, RecursionError):
        if directory.exists():
            yield directory


def _find_unsafe_files(directory: Path) -> Iterator[Path]:
    """Yield hooks, pointers to other repositories, and links, through which a file could be changed later."""
    for path in directory.iterdir():
        with suppress(FileNotFoundError):  # a lock, if git is at work
            status, is_hook = path.lstat(), path.match(".git/hooks/*") and path.suffix != ".sample"
            if stat.S_ISDIR(status.st_mode):
                yield from (
                    ()
                    if path.name in _SKIPPED_GIT_DIRECTORIES and directory.name == ".git"
                    else _find_unsafe_files(path)
                )
            elif not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or path.name == "commondir" or is_hook:
                yield path
