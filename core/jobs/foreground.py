"""Foreground commands: an agent's `bash` calls and the user's `!` commands. Either can move to the background."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.commands import CommandSpec, ShellResult
from harness_tui.core.host.interface import Host
from harness_tui.core.jobs.job import RunningCommand, ShellOutput, ShellStarted
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.text import one_line

INTERRUPTED_MESSAGE = "[The command was interrupted before its end.]"
_FOOTER_RESERVED_CHARS = 300


def format_exit_status(status: int) -> str:
    return f"[Exit status {status}]"


class ForegroundCommands:
    def __init__(self, session: Session, jobs: JobManager) -> None:
        self._session = session
        self._jobs = jobs
        self._awaited_commands: dict[tuple[Host, int], Agent] = {}

    async def wait_for_command(
        self,
        agent: Agent,
        command: RunningCommand,
        timeout: float | None,
        max_chars: int,
        listener: Callable[[str], object],
    ) -> ShellResult | None:
        """Return the result of `command`, or None if the user moved it to the background."""
        self._awaited_commands[command.host, command.id] = agent
        try:
            return await command.host.commands.wait_for_result(
                command.id, timeout, max_chars - _FOOTER_RESERVED_CHARS, listener=listener
            )
        finally:
            del self._awaited_commands[command.host, command.id]

    def format_result(self, agent: Agent, command: RunningCommand, command_result: ShellResult) -> str:
        """Return the output and exit status of `command`. Surviving descendants are registered as a job."""
        lines = [command_result.text.rstrip().lstrip("\n")]
        if command_result.exit_code and not command_result.timed_out:
            lines.append(format_exit_status(command_result.exit_code))
        if command_result.has_running_descendants:
            job = self._jobs.register_command(agent, command, is_orphaned=True)
            lines.append(f"[What it left running is now {job.id}.]")
        return "\n".join(filter(None, lines))

    async def format_interrupted(self, command: RunningCommand, max_chars: int) -> str:
        output = await command.host.commands.take_partial_output(command.id, max_chars - _FOOTER_RESERVED_CHARS)
        return f"{output.rstrip()}\n{INTERRUPTED_MESSAGE}".lstrip("\n")

    def send_to_background(self, agent_name: str) -> None:
        """Move the foreground command of `agent_name`, or else of one of its subagents, to the background.

        Raises `HarnessError` if there is none, or the job limit is reached.
        """
        awaited = self._awaited_commands.items()
        commands = [command for command, agent in awaited if agent.name == agent_name]
        commands = commands or [
            command for command, agent in awaited if agent.parent and agent.parent.name == agent_name
        ]
        if not commands:
            raise HarnessError(
                f"{agent_name} is not running a command, so there is none to send to the background.", "invalid_state"
            )
        self._jobs.check_capacity()
        host, command_id = commands[-1]
        self._session.run_in_background(host.commands.detach_command(command_id))

    async def run_user_command(self, agent: Agent, command_text: str) -> None:
        """Run a `!` command, unsandboxed and without a timeout. `agent` receives the output with its next message.

        The command runs as a turn, so that Esc interrupts it. If `agent` is busy, it runs as a job.
        """
        if not command_text.strip():
            raise HarnessError("Type a command after the !, such as: !git status", "invalid_argument")
        self._session.mark_updated(f"!{command_text}")

        async def run_turn() -> str:
            async with self._track_user_command(agent):
                return await self._run_as_turn(agent, command_text)

        if not agent.try_start_turn(run_turn):
            self._jobs.check_capacity()
            async with self._track_user_command(agent):
                command = await self._start_user_command(agent, command_text, is_detached=True)
                job = self._jobs.register_command(agent, command, wakes_agent=False)
            agent.add_notice(
                f"{agent.name} is busy, so your command runs as {job.id}; /jobs {job.id} shows its output."
            )

    @asynccontextmanager
    async def _track_user_command(self, agent: Agent) -> AsyncIterator[None]:
        """Report a `!` command as running until the block has ended and `agent` has no job, which it may become."""
        is_running = True
        try:
            for callback in self._session.callbacks.before_user_code:
                await callback(agent, lambda: is_running or self._jobs.has_jobs(agent))
            yield
        finally:
            is_running = False

    async def _run_as_turn(self, agent: Agent, command_text: str) -> str:
        session = self._session
        redacted_command = self._session.config.redact(command_text)
        max_chars = min(session.settings.context.result_limit, agent.model.window // 2)
        command = await self._start_user_command(agent, command_text)
        agent.set_activity("running", one_line(f"!{redacted_command}", 300))
        session.emit(ShellStarted(agent.name, redacted_command))
        try:
            if command_result := await self.wait_for_command(
                agent, command, None, max_chars, lambda chunk: session.emit(ShellOutput(agent.name, chunk))
            ):
                result = self.format_result(agent, command, command_result) or "(no output)"
            else:
                job = self._jobs.register_command(agent, command, wakes_agent=False)
                result = f"[It goes on in the background as {job.id}.]"
        except asyncio.CancelledError:  # only the command was interrupted, so the turn ends normally
            result = await self.format_interrupted(command, max_chars)
        agent.conversation.append(UserMessage(f"$ {redacted_command}\n{result}", origin="shell", sender="user"))
        return ""

    async def _start_user_command(self, agent: Agent, command_text: str, is_detached: bool = False) -> RunningCommand:
        log_path = agent.get_output_path(f"shell-{time.time_ns():x}")
        spec = CommandSpec(
            command_text,
            agent.working_directory,
            log_path,
            dict(agent.env),
            uses_user_shell=True,
            is_detached=is_detached,
        )
        return await RunningCommand.start(agent.host, spec)
