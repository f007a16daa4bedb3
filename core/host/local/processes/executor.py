"""Starts every child process, sets its environment, and ensures that none outlives the app."""

import asyncio
import errno
import os
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

from harness_tui.core.host.commands import MAX_OUTPUT_BYTES, MEGABYTE, EnvOverrides, ProcessResult, ProcessStartError
from harness_tui.core.host.confinement import Confinement, FilteringConfinement, LaunchSpec
from harness_tui.core.host.local.processes import process_tags
from harness_tui.core.host.local.processes.descriptors import get_limit_prefix, raise_descriptor_limit
from harness_tui.core.host.local.processes.output_capture import OutputCapture, OutputListener
from harness_tui.core.host.local.processes.output_gate import OutputGate
from harness_tui.core.host.local.processes.process import OutputSink, Process
from harness_tui.core.host.local.processes.shell_command import OutputReviewer, ShellCommand, ShellResult
from harness_tui.core.settings.config import Config

__all__ = ["MAX_OUTPUT_BYTES", "MEGABYTE", "EnvOverrides", "Executor", "ProcessResult", "ProcessStartError"]

_NON_INTERACTIVE_ENV = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}
_TERMINAL_VARIABLES = ("GPG_TTY", "SSH_TTY", "TTY", "COLORTERM", "COLUMNS", "LINES")
_TRUSTED_PATH_PROGRAMS = ("git", "bash", "sh")
_MAX_ARGUMENT_BYTES = 100_000  # Linux limits one argument to 128 KiB
_MIN_TRACKED_LOG_BYTES = MEGABYTE
_LOG_RETENTION_FACTOR = 10
_WATCHDOG_SCRIPT = 'trap "" TERM HUP INT; while read -r line; do session_ids=$line; done; exec "$@" $session_ids'


class Executor:
    """Must be used on one event loop, and closed before that loop ends."""

    def __init__(self, config: Config) -> None:
        raise_descriptor_limit()
        self._config = config
        self.before_shell_callbacks: list[Callable[[], Awaitable[None]]] = []
        self.after_shell_callbacks: list[OutputReviewer] = []
        self._tags = process_tags.allocate_tag_range()
        self._started_count = 0
        self._processes_by_task: dict[asyncio.Task[None], Process] = {}
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._session_leaders: list[Process] = []  # tracked only if `process_tags.needs_session_ids()`
        self._program_paths: dict[str, str | None] = {}
        self._logs: deque[tuple[Path, int]] = deque()
        self._is_closed = False

    def build_environment(self, overrides: EnvOverrides | None = None) -> dict[str, str]:
        """Return the user's environment without provider keys, with pagers and prompts disabled, plus `overrides`."""
        merged = {**self._base_environment, **overrides} if overrides else self._base_environment
        return {name: value for name, value in merged.items() if value is not None}

    def find_program(self, program: str) -> str | None:
        """Find `program` on PATH for internal use, skipping the workspace, where a sandboxed command could plant it."""
        if program not in self._program_paths:
            directories = (self._base_environment.get("PATH") or os.defpath).split(os.pathsep)
            trusted_paths = (
                path
                for directory in directories
                if (path := shutil.which(program, path=directory)) and self._is_trusted_directory(directory)
            )
            self._program_paths[program] = next(trusted_paths, None)
        return self._program_paths[program]

    def _is_trusted_directory(self, directory: str) -> bool:
        paths = self._config.paths
        is_in_workspace = any(
            Path(each).is_relative_to(paths.workspace) for each in (directory, os.path.realpath(directory))
        )
        return directory.startswith("/") and (not is_in_workspace or paths.workspace_contains_home)

    async def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        *,
        env: EnvOverrides | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        confinement: Confinement | None = None,
    ) -> ProcessResult:
        """Run `argv` to completion. The output is not redacted. Raises `ProcessStartError`."""
        stdout = bytearray()
        stderr = bytearray()
        is_truncated = False

        def collect_output(buffer: bytearray, data: bytes) -> None:
            nonlocal is_truncated
            buffer += data
            if len(buffer) > max_output_bytes:
                del buffer[max_output_bytes:]
                if not is_truncated:
                    is_truncated = True
                    process.stop()

        process = await self.start(
            argv,
            cwd,
            lambda data: collect_output(stdout, data),
            lambda data: collect_output(stderr, data),
            env=env,
            stdin=stdin,
            confinement=confinement,
        )
        try:
            timed_out = await process.wait(timeout) is None
        finally:
            if process.exit_code is None:
                process.stop()
                await process.wait()  # lets git remove its lock files before the next call
        return ProcessResult(process.exit_code or 0, bytes(stdout), bytes(stderr), timed_out, is_truncated)

    async def run_shell(
        self,
        command: str,
        cwd: Path,
        log_path: Path,
        *,
        max_chars: int = 8000,
        env: EnvOverrides | None = None,
        timeout: float | None = None,
        confinement: Confinement | None = None,
        listener: OutputListener | None = None,
    ) -> ShellResult:
        """Run `command` in bash. Output beyond `max_chars` goes to `log_path`; `listener` receives it as it arrives."""
        shell_command = await self.start_shell(command, cwd, log_path, env=env, confinement=confinement)
        shell_command.output.set_listener(listener)
        return await shell_command.wait_for_result(timeout, max_chars)

    async def start_shell(
        self,
        command: str,
        cwd: Path,
        log_path: Path,
        *,
        env: EnvOverrides | None = None,
        confinement: Confinement | None = None,
    ) -> ShellCommand:
        if "\0" in command:
            raise ProcessStartError("The command holds a NUL character, which bash cannot take; write it as $'\\0'.")
        script = command.encode(errors="replace")
        stdin = b""
        if len(script) > _MAX_ARGUMENT_BYTES:
            script, stdin = b'eval "$(cat)"', script
        output = await self.create_capture(log_path)
        argv = ("bash", "-c", get_limit_prefix() + script.decode(), "bash")
        gate = None
        if isinstance(confinement, FilteringConfinement):
            gate = OutputGate(confinement.create_output_filter(), output.feed)
        process = await self.start(argv, cwd, (gate or output).feed, env=env, stdin=stdin, confinement=confinement)
        return self.track_command(command, process, output, confinement, gate)

    async def create_capture(self, log_path: Path) -> OutputCapture:
        """Return a redacting collector for a command's output, which overflows into `log_path`."""
        for prepare in self.before_shell_callbacks:
            await prepare()
        return OutputCapture(log_path, self._max_log_bytes, self._config.secrets, self._config.redactor)

    def track_command(
        self,
        command: str,
        process: Process,
        output: OutputCapture,
        confinement: Confinement | None = None,
        gate: OutputGate | None = None,
    ) -> ShellCommand:
        """Return the `ShellCommand` for a started `process`, and close `output` when that has ended."""
        shell_command = ShellCommand(command, process, output, confinement, self.after_shell_callbacks, gate)
        self._track_process(process, self._finalize_command(shell_command))
        return shell_command

    async def start(
        self,
        argv: Sequence[str],
        cwd: Path,
        stdout: OutputSink,
        stderr: OutputSink | None = None,
        *,
        env: EnvOverrides | None = None,
        stdin: bytes | None = b"",
        confinement: Confinement | None = None,
    ) -> Process:
        """Start `argv` with its output sent to callbacks, as described for `Process`. Raises `ProcessStartError`."""
        if not (program := self.find_program(argv[0]) if argv[0] in _TRUSTED_PATH_PROGRAMS else argv[0]):
            raise ProcessStartError(f"{argv[0]} is not installed, or not on PATH.")
        launch = LaunchSpec((program, *argv[1:]), cwd, self.build_environment({"PWD": str(cwd), **(env or {})}))
        async with confinement.wrap_launch(launch) if confinement else nullcontext(launch) as launch:
            if self._is_closed:
                raise ProcessStartError(f"{argv[0]} was not started, since the app is closing.")
            try:
                self._start_watchdog()
                self._started_count += 1
                process = Process(launch, self._tags[self._started_count], stdin, stdout, stderr)
            except (OSError, ValueError) as error:
                raise _translate_start_error(launch, error) from error
            self._track_process(process, self._wait_for_exit(process))
            if process_tags.needs_session_ids():
                self._session_leaders.append(process)
                self._update_session_ids()
        return process

    def list_process_ids(self) -> list[int]:
        """Return the live processes that this executor started, and all their descendants."""
        return process_tags.find_tagged_processes(self._tags, self._update_session_ids())

    async def close(self) -> None:
        """Terminate every process that this executor started, and all their descendants."""
        self._is_closed = True
        if self._watchdog is None:
            return
        for delay_seconds in process_tags.terminate_tagged_processes(self._tags, self._update_session_ids()):
            await asyncio.sleep(delay_seconds)
        for process in self._processes_by_task.values():
            process.close_pipes()
        if self._processes_by_task:
            await asyncio.wait(self._processes_by_task, timeout=process_tags.GRACE_PERIOD_SECONDS)
        with self._watchdog as watchdog:
            watchdog.kill()
        self._watchdog = None

    def _track_process(self, process: Process, coroutine: Coroutine[None, None, None]) -> None:
        self._processes_by_task[task := asyncio.create_task(coroutine)] = process
        task.add_done_callback(self._processes_by_task.pop)

    async def _wait_for_exit(self, process: Process) -> None:
        await process.exited.wait()
        await process.output_closed.wait()
        self._update_session_ids()

    def _update_session_ids(self) -> list[int]:
        """Return the ids of the POSIX sessions that may still have members, and send them to the watchdog."""
        if not self._session_leaders:
            return []
        self._session_leaders = [process for process in self._session_leaders if process.get_session_ids()]
        session_ids = [process.pid for process in self._session_leaders]
        if self._watchdog and self._watchdog.stdin:
            with suppress(OSError):
                os.write(self._watchdog.stdin.fileno(), f"{' '.join(map(str, session_ids))}\n".encode())
        return session_ids

    async def _finalize_command(self, command: ShellCommand) -> None:
        """Close the output, and delete the oldest logs beyond `_LOG_RETENTION_FACTOR` times the log limit."""
        await command.wait_until_output_closed()
        if command.output.total_bytes > _MIN_TRACKED_LOG_BYTES:
            self._logs.append((command.output.path, min(command.output.total_bytes, self._max_log_bytes)))
            while sum(size for _, size in self._logs) > _LOG_RETENTION_FACTOR * self._max_log_bytes:
                with suppress(OSError):
                    self._logs.popleft()[0].unlink()

    @property
    def _max_log_bytes(self) -> int:
        return int(self._config.settings.shell.log_limit_mb * MEGABYTE)

    def _start_watchdog(self) -> None:
        """Start a shell that terminates the children if the app is killed, which it detects as EOF on stdin."""
        if self._watchdog is None:
            cleanup_argv = (sys.executable, "-I", process_tags.__file__, str(self._tags.start), str(self._tags.stop))
            self._watchdog = subprocess.Popen(
                ("/bin/sh", "-c", _WATCHDOG_SCRIPT, "harness-tui-warden", *cleanup_argv),
                cwd="/",
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    @cached_property
    def _base_environment(self) -> dict[str, str | None]:
        config = self._config
        excluded_names = {*config.key_names, *_TERMINAL_VARIABLES}
        inherited = {name: value for name, value in config.env.items() if name not in excluded_names}
        return {
            **{name: value for name, value in inherited.items() if config.redact(value) == value},
            **_NON_INTERACTIVE_ENV,
        }


def _translate_start_error(launch: LaunchSpec, error: OSError | ValueError) -> ProcessStartError:
    program = launch.argv[0]
    if not launch.cwd.is_dir():
        return ProcessStartError(f"The directory {launch.cwd} no longer exists, so {program} cannot run there.")
    if isinstance(error, FileNotFoundError):
        return ProcessStartError(f"{program} is not installed, or not on PATH.")
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        hint = "Wait for other commands to end, or raise `ulimit -Hn` and restart harness-tui."
        return ProcessStartError(f"{program} could not be started: {error.strerror}. {hint}")
    return ProcessStartError(f"{program} could not be started: {getattr(error, 'strerror', None) or error}.")
