"""`--worktree NAME [--base REF]`: moves this process into that worktree, for a conversation or a subcommand."""

from __future__ import annotations

import os
import sys

from harness_tui.core.errors import SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness_tui.core.settings.paths import Paths, WorktreeOrigin


def split_worktree_options(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the values of `--worktree` and `--base` by option, and the other arguments. A missing value is empty."""
    values: dict[str, str] = {}
    remaining: list[str] = []
    arguments = iter(argv)
    for argument in arguments:
        option, separator, value = argument.partition("=")
        if option in ("--worktree", "--base"):
            values[option] = value if separator else next(arguments, "")
        else:
            remaining += [argument, *arguments] if argument == "--" else [argument]
    return values, remaining


def enter_worktree(options: dict[str, str], may_create: bool) -> None:
    """Change the directory and environment to those of the worktree in `options`. Raises `SettingsError`."""
    import asyncio

    from harness_tui.core.api.conversation_worktrees import open_worktree
    from harness_tui.core.settings.config import Config, Flags
    from harness_tui.core.settings.paths import Paths, get_current_directory

    if not options.get("--worktree"):
        raise SettingsError("--worktree needs a NAME." if "--worktree" in options else "--base needs --worktree NAME.")
    config = Config.load(get_current_directory(), os.environ, Flags(interactive=False))
    worktree = asyncio.run(open_worktree(config, options["--worktree"], options.get("--base"), may_create))
    os.chdir(worktree.workspace)
    redirect_environment(Paths.find(worktree.workspace, os.environ))
    if worktree.notice:
        print(f"harness-tui: {worktree.notice}", file=sys.stderr)


def redirect_environment(paths: Paths) -> None:
    """Point this process's environment at the worktree of `paths`."""
    from harness_tui.core.api.conversation_worktrees import build_worktree_environment

    os.environ.update(build_worktree_environment(paths, os.environ), PWD=str(paths.workspace))


def report_worktree(origin: WorktreeOrigin) -> None:
    """Print where the worktree made from `origin` is, and how to resume or remove it."""
    import shlex
    from contextlib import suppress

    with suppress(OSError):  # the terminal may be gone
        print(
            f"The worktree {origin.name} is kept in {origin.worktree_root}\n"
            f"  To resume: harness-tui --worktree {origin.name} --continue\n"
            f"  To remove it, once its work is committed: git worktree remove {shlex.quote(str(origin.worktree_root))}",
            file=sys.stderr,
        )
