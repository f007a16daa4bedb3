"""The host's operations on commands."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from harness_tui.core.errors import HarnessError

EnvOverrides = Mapping[str, str | None]
"""Environment variable overrides. None removes a variable."""

MEGABYTE = 10**6
MAX_OUTPUT_BYTES = 256 * MEGABYTE


class ProcessStartError(HarnessError):
    """The program or working directory is missing, or the operating system could not start the process."""


class ProcessResult(Struct, frozen=True):
    exit_code: int  # 128 + N after signal N
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    is_truncated: bool = False  # it was stopped for exceeding `max_output_bytes`


class SandboxRequest(Struct, frozen=True):
    """The sandbox that the permission check requires for a command."""

    agent_name: str
    command: str  # as it was authorised
    working_directory: Path
    is_read_only: bool = False
    unsandboxed: bool = False  # this and `approved` are those of the `RunAccess`
    approved: bool = False


class CommandSpec(Struct, frozen=True):
    text: str
    working_directory: Path
    log_path: Path  # receives the output if it is too long for the result, or the command is a job
    env: EnvOverrides | None = None
    sandbox: SandboxRequest | None = None
    uses_user_shell: bool = False  # `$SHELL` with its start-up files, and no sandbox, in place of bash
    is_detached: bool = False  # it starts as a job, for `wait_for_job`


class ShellResult(Struct, frozen=True):
    exit_code: int
    text: str  # interleaved stdout and stderr: complete, or head, log path and tail
    timed_out: bool = False
    has_running_descendants: bool = False  # they are now a job, under the command's id


class JobResult(Struct, frozen=True):
    exit_code: int | None  # None if it was stopped, or only descendants were running
    notice: str = ""  # from the sandbox, for the model
    timed_out: bool = False
    has_running_descendants: bool = False  # they are now a job, under the command's id
    is_lost: bool = False  # its host was lost first


class CommandOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows."""

    async def run_program(
        self,
        argv: Sequence[str],
        cwd: Path,
        *,
        env: EnvOverrides | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
    ) -> ProcessResult:
        """Run `argv` to completion, unsandboxed. The output is not redacted. Raises `ProcessStartError`."""

    async def start_command(self, spec: CommandSpec) -> int:
        """Start a shell command and return its id. Its output is redacted. Raises `ProcessStartError`."""

    async def wait_for_result(
        self, command_id: int, timeout: float | None, max_chars: int, *, listener: Callable[[str], object] | None = None
    ) -> ShellResult | None:
        """Return the command's result, or None once `detach_command` has made it a job.

        `listener` receives the output as it arrives. The command is stopped after `timeout` seconds. It is also
        stopped if this call is cancelled, and then `take_partial_output` returns its output.
        """

    async def take_partial_output(self, command_id: int, max_chars: int) -> str:
        """Return the output of a command whose `wait_for_result` was cancelled, and release its id."""

    async def detach_command(self, command_id: int) -> None:
        """Make a pending `wait_for_result` return None. This has no effect on a command that has exited."""

    async def wait_for_job(self, command_id: int, timeout: float | None = None) -> JobResult:
        """Wait until a job ends, and stop it after `timeout` seconds. Cancelling this call leaves the job running."""

    async def stop_command(self, command_id: int) -> None:
        """Signal the command and its descendants to stop. This has no effect on an id that was released."""

    async def read_log_tail(self, log_path: Path, max_bytes: int) -> str:
        """Return the last `max_bytes` of a job's log, without a partial first line, or "" if it is missing."""

    async def follow_job(
        self, command_id: int, log_path: Path, max_bytes: int, *, listener: Callable[[str], object]
    ) -> None:
        """Pass the tail of the log to `listener`, and then each new batch of output until the job ends."""


async def run_command(
    commands: CommandOperations, spec: CommandSpec, timeout: float | None, max_chars: int
) -> ShellResult:
    """Run a command that nothing detaches, and return its result."""
    command_id = await commands.start_command(spec)
    try:
        result = await commands.wait_for_result(command_id, timeout, max_chars)
    except asyncio.CancelledError:
        await commands.take_partial_output(command_id, max_chars)
        raise
    assert result
    return result
