"""Runs a worktree's setup command, and formats the results of that and of checks."""

from collections.abc import Mapping

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.tool import Call
from harness_tui.core.host.checks import describe_failure
from harness_tui.core.host.commands import CommandSpec, run_command
from harness_tui.core.host.local.processes.shell_command import ShellResult
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.text import one_line

__all__ = ["abbreviate_command", "describe_failure", "get_output_limit", "run_setup_command"]

_MAX_OUTPUT_CHARS = 8000
_RESULT_OVERHEAD_CHARS = 600  # the text of a tool result around the output


async def run_setup_command(
    permissions: PermissionAuthorizer, agent: Agent, access: RunAccess, env: Mapping[str, str]
) -> ShellResult:
    """Authorise and run a worktree's setup command."""
    session = agent.session
    grant = await permissions.authorize(agent, access)
    spec = CommandSpec(access.command, access.working_directory, agent.get_output_path("setup"), env, grant.confinement)
    return await run_command(agent.host.commands, spec, session.settings.worktrees.timeout, _MAX_OUTPUT_CHARS)


def get_output_limit(call: Call | None) -> int:
    """Return how many characters of a check's output fit into the result of `call`."""
    return min(_MAX_OUTPUT_CHARS, call.max_chars - _RESULT_OVERHEAD_CHARS) if call else _MAX_OUTPUT_CHARS


def abbreviate_command(command: str) -> str:
    return one_line(command, 60)
