"""Implements `CommandOperations` on this machine."""

import asyncio
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.commands import (
    MAX_OUTPUT_BYTES,
    CommandSpec,
    EnvOverrides,
    JobResult,
    ProcessResult,
    ShellResult,
)
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.shell_command import ShellCommand
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.host.text import decode_terminal_output


@dataclass(eq=False)
class _StartedCommand:
    shell: ShellCommand
    early_output: list[str] = field(default_factory=list)  # from before `wait_for_result` was called
    exit_waiter: asyncio.Task[int | None] | None = None
    is_detached: bool = False
    job_ended: asyncio.Event = field(default_factory=asyncio.Event)
    follower: Callable[[str], object] | None = None


class LocalCommandOperations:
    """See `CommandOperations` for each method."""

    def __init__(self, executor: Executor, policy: HostPolicy) -> None:
        self._executor = executor
        self._policy = policy
        self._command_ids = itertools.count(1)
        self._commands: dict[int, _StartedCommand] = {}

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
        return await self._executor.run(
            argv, cwd, env=env, stdin=stdin, timeout=timeout, max_output_bytes=max_output_bytes
        )

    async def start_command(self, spec: CommandSpec) -> int:
        arguments = (spec.text, spec.working_directory, spec.log_path)
        if spec.uses_user_shell and not spec.sandbox:
            from harness_tui.core.host.local.processes.user_shell import start_user_command

            shell = await start_user_command(self._executor, *arguments, spec.env or {})
        else:
            confinement = await self._policy.create_confinement(spec.sandbox) if spec.sandbox else None
            shell = await self._executor.start_shell(*arguments, env=spec.env, confinement=confinement)
        command = self._commands[command_id := next(self._command_ids)] = _StartedCommand(shell)
        if spec.is_detached:
            shell.output.persist_log()
        else:
            shell.output.set_listener(command.early_output.append)
        return command_id

    async def wait_for_result(
        self, command_id: int, timeout: float | None, max_chars: int, *, listener: Callable[[str], object] | None = None
    ) -> ShellResult | None:
        command = self._commands[command_id]
        shell = command.shell
        shell.output.set_listener(listener)
        if listener and command.early_output:
            listener("".join(command.early_output))
        waiter = command.exit_waiter = asyncio.create_task(shell.wait(timeout))
        if command.is_detached:
            waiter.cancel()
        try:
            await asyncio.wait([waiter])
        except asyncio.CancelledError:
            waiter.cancel()
            shell.cancel()
            raise
        result = None if waiter.cancelled() else await shell.wait_for_result(0, max_chars)
        if result is None or result.has_running_descendants:
            shell.output.set_listener(None)
            shell.output.persist_log()
        else:
            del self._commands[command_id]
        return result

    async def take_partial_output(self, command_id: int, max_chars: int) -> str:
        if not (command := self._commands.pop(command_id, None)):
            return ""
        if not command.shell.process.is_stopping:  # `wait_for_result` was cancelled before it reached the host
            command.shell.cancel()
        return command.shell.output.get_text(max_chars)

    async def detach_command(self, command_id: int) -> None:
        if command := self._commands.get(command_id):
            command.is_detached = True
            if command.exit_waiter:
                command.exit_waiter.cancel()

    async def wait_for_job(self, command_id: int, timeout: float | None = None) -> JobResult:
        command = self._commands[command_id]
        shell, process = command.shell, command.shell.process
        is_orphaned = shell.has_running_descendants
        notice = ""
        if timed_out := await process.wait(timeout) is None:
            process.stop()
            await process.wait()
        if is_orphaned or process.is_stopping:
            await process.wait_for_descendants()  # so that a stopped server's port is free again
        try:
            notice = "" if is_orphaned else await shell.finalize_output(is_job=True)
        except HarnessError as error:
            notice = str(error)
        await shell.flush_output()
        has_ended = is_orphaned or process.is_stopping
        has_running_descendants = shell.has_running_descendants and not has_ended
        command.job_ended.set()
        if has_running_descendants:
            self._commands[command_id] = _StartedCommand(shell)
        else:
            del self._commands[command_id]
        return JobResult(None if has_ended else process.exit_code, notice, timed_out, has_running_descendants)

    async def stop_command(self, command_id: int) -> None:
        if command := self._commands.get(command_id):
            command.shell.process.stop()

    async def read_log_tail(self, log_path: Path, max_bytes: int) -> str:
        try:
            with log_path.open("rb") as file:
                start = file.seek(max(file.seek(0, os.SEEK_END) - max_bytes, 0))
                data = file.read(max_bytes)
        except OSError:
            return ""
        return decode_terminal_output(data[data.find(b"\n", 0, max_bytes // 2) + 1 :] if start else data)

    async def follow_job(
        self, command_id: int, log_path: Path, max_bytes: int, *, listener: Callable[[str], object]
    ) -> None:
        listener(await self.read_log_tail(log_path, max_bytes))
        if command := self._commands.get(command_id):
            command.follower = listener
            command.shell.output.set_listener(listener)
            try:
                await command.job_ended.wait()
            finally:
                if command.follower is listener:
                    command.shell.output.set_listener(None)
