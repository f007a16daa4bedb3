"""Warns an agent that works in a worktree when its command refers to the main checkout."""

import os
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.host import path_lookup
from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.settings.paths import find_repository_root

_MAIN_CHECKOUT_WARNING = (
    "[Warning: this command used the main checkout {root}, which does not have your changes, so its result says "
    "nothing about your work. Your worktree is {directory}: run commands there, with relative paths.]"
)


async def warn_about_main_checkout(call: Call, output: ToolOutcome) -> ToolOutcome:
    """Append a warning to the `output` of a bash call that entered the main checkout or named one of its sources."""
    paths, directory = call.session.paths, call.agent.working_directory
    if call.request.name != "bash" or directory == paths.workspace or WORKTREES_DIRECTORY not in directory.parts:
        return output
    command = str(call.arguments.get("command"))
    if isinstance(call.agent.host, RemoteHost) or not (root := find_repository_root(paths.workspace)):
        return output
    if await path_lookup.evaluate_on_host(
        call.agent.host, lambda: _uses_main_checkout(command, root, directory, paths.home)
    ):
        return replace(
            output, text=f"{output.text.rstrip()}\n{_MAIN_CHECKOUT_WARNING.format(root=root, directory=directory)}"
        )
    return output


def _uses_main_checkout(command: str, root: Path, directory: Path, home: Path) -> bool:
    from harness_tui.core.merge.checks.paths import PathRedirector
    from harness_tui.core.safety.shell.parser import parse_command

    if not (worktree := path_lookup.find_repository_root(directory)):
        return False
    referenced_paths = [root / path for path in PathRedirector(root, home).list_referenced_paths(command)]
    for part in parse_command(command).parts if ".." in command else ():
        starts = [directory / each for each in part.directories if each is not None]
        referenced_paths += [
            Path(os.path.normpath(start / word)) for start in starts for word in part.args if ".." in word
        ]
    relative = (
        path.relative_to(root)
        for path in referenced_paths
        if path.is_relative_to(root) and WORKTREES_DIRECTORY not in path.parts
    )
    # Ignored data exists only in the main checkout.
    return any(path_lookup.has_entry(worktree / path) for path in relative)
