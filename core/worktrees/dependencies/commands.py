"""Recognises and runs install commands."""

import re
from collections.abc import Mapping

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.checks import describe_failure
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.read_only_commands import is_read_only
from harness_tui.core.safety.shell.script import CommandPart
from harness_tui.core.worktrees.task_commands import run_setup_command

_NODE_SUBCOMMANDS = frozenset(
    "install i add update up upgrade remove rm uninstall dedupe prune audit".split()  # noqa: SIM905
)
_SUBCOMMANDS_BY_PROGRAM = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), _NODE_SUBCOMMANDS),
    "uv": frozenset(("add", "remove", "sync", "install")),
}
_LOCK_ONLY_PATTERN = re.compile(r"^[^;&|\n]*--(package-lock|lockfile)-only[^;&|\n]*$")
_UPGRADE_SUBCOMMANDS = frozenset(("update", "up", "upgrade", "dedupe", "fix"))
_SCRIPT_RUNNER_PATTERN = re.compile(r"\b(g?make|just|npm|pnpm|yarn|bun|(ba|z)?sh)\b|(^|[;&|(\n])\s*[\w.]+/")
_PACKAGE_NAME_PATTERN = re.compile(r"(@[\w.-]+/)?[A-Za-z0-9_][\w.-]*")
_MAX_OUTPUT_CHARS = 1500


def list_installers(command: str) -> set[str]:
    """Return the package managers that `command` uses to change packages, among those that need stubs."""
    if not any(program in command for program in _SUBCOMMANDS_BY_PROGRAM) or _LOCK_ONLY_PATTERN.search(command):
        return set()
    return {part.program for part in parse_command(command).parts if _is_install(part)}


def may_run_script(command: str) -> bool:
    """Return whether `command` may run a Makefile, a shell script or a script of `package.json`."""
    return bool(_SCRIPT_RUNNER_PATTERN.search(command))


def list_upgraded_packages(command: str) -> list[str] | None:
    """Return the names that the installs of `command` mention, with `*` for an upgrade of all packages.

    Return None if no later part of `command` can load a package.
    """
    parts = [part for part in parse_command(command).parts if part.role != "wrapper"]
    first_index = next((index for index, part in enumerate(parts) if _is_install(part)), len(parts))
    if all(_is_install(part) or is_read_only(part) for part in parts[first_index:]):
        return None
    names = []
    for part in filter(_is_install, parts):
        words = [match[0] for match in map(_PACKAGE_NAME_PATTERN.match, part.args) if match]
        operands = [word for word in words if word not in _NODE_SUBCOMMANDS | _UPGRADE_SUBCOMMANDS]
        names += operands or (["*"] if _UPGRADE_SUBCOMMANDS.intersection(words) else [])
    return names


def _is_install(part: CommandPart) -> bool:
    return not _SUBCOMMANDS_BY_PROGRAM.get(part.program, frozenset()).isdisjoint(part.args) or (
        part.program == "yarn" and all(arg.startswith("-") for arg in part.args)
    )


async def run_install(
    permissions: PermissionAuthorizer, agent: Agent, access: RunAccess, env: Mapping[str, str]
) -> None:
    """Authorise and run an install. Raises `HarnessError` if it is denied, or with its output if it fails."""
    result = await run_setup_command(permissions, agent, access, env)
    if failure := describe_failure(result):
        raise HarnessError(f"It {failure}:\n{result.text[-_MAX_OUTPUT_CHARS:].strip()}", "setup_failed")
