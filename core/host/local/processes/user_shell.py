"""Runs a command in the user's own shell, after its interactive start-up files."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from harness_tui.core.host.local.processes.descriptors import get_limit_prefix
from harness_tui.core.host.local.processes.executor import EnvOverrides, Executor
from harness_tui.core.host.local.processes.output_capture import OutputCapture
from harness_tui.core.host.local.processes.shell_command import ShellCommand

STARTUP_TIMEOUT_SECONDS = 10

_NO_STARTUP_OPTIONS: dict[str, tuple[str, ...]] = {
    "bash": ("--norc",),
    "zsh": ("-f",),
    "fish": ("--no-config",),
    **dict.fromkeys(("sh", "dash", "ksh", "mksh"), ()),
}
"""The shells whose syntax is known, with the options that skip their start-up files."""

_NOT_SHELLS = ("nologin", "false", "true", "git-shell")
_READY_MARKER = "harness-tui-shell-ready"


class _StartupFilter:
    """Drops what the start-up files print: all output up to the marker."""

    def __init__(self, output: OutputCapture) -> None:
        self.ready = asyncio.Event()
        self._output = output
        self._buffer = b""
        self._is_forwarding = False

    def feed(self, data: bytes) -> None:
        if self._is_forwarding:
            self._output.feed(data)
        elif self.ready.is_set():
            self._buffer += data
        else:
            before, marker, after = (self._buffer + data).partition(f"{_READY_MARKER}\n".encode())
            self._buffer = after if marker else before[-len(_READY_MARKER) :]
            if marker:
                self.ready.set()

    def start_forwarding(self) -> None:
        self._is_forwarding = True
        self._output.feed(self._buffer)


async def start_user_command(
    executor: Executor, command: str, cwd: Path, log_path: Path, env: EnvOverrides
) -> ShellCommand:
    """Start `command` in `$SHELL`, or in bash if that is unusable. Raises `ProcessStartError`."""
    shell = _find_shell(executor)
    if not shell or "\0" in command:
        return await executor.start_shell(command, cwd, log_path, env=env)
    name = Path(shell).name
    output = await executor.create_capture(log_path)
    if name in _NO_STARTUP_OPTIONS:
        argv = (shell, *_get_interactive_options(name, executor), "-c", _build_script(name, command, cwd))
        if shell_command := await _start_interactive_shell(executor, argv, command, cwd, env, output):
            return shell_command
        notice = f"{name} exited or took over {STARTUP_TIMEOUT_SECONDS:g} s to start"
        output.feed(f"[{notice}, so the command ran without its start-up files.]\n".encode())
    argv = (shell, *_NO_STARTUP_OPTIONS.get(name, ()), "-c", command)
    return executor.track_command(command, await executor.start(argv, cwd, output.feed, env=env), output)


def _find_shell(executor: Executor) -> str | None:
    shell = executor.build_environment().get("SHELL", "")
    path = shell if shell.startswith("/") else shell and executor.find_program(shell)
    is_usable = path and Path(path).is_file() and os.access(path, os.X_OK) and Path(path).name not in _NOT_SHELLS
    return path if is_usable else None


def _get_interactive_options(name: str, executor: Executor) -> tuple[str, ...]:
    """Terminals on macOS start login shells, so bash users there often have a .bash_profile and no .bashrc."""
    home = Path(executor.build_environment().get("HOME", "/"))
    is_login = name == "bash" and not (home / ".bashrc").exists() and (home / ".bash_profile").exists()
    return ("-l", "-i") if is_login else ("-i",)


def _build_script(name: str, command: str, cwd: Path) -> str:
    """The command runs in a subshell, since an interactive shell ignores SIGTERM and goes on to its next command."""
    quote = _quote_for_fish if name == "fish" else shlex.quote
    change_directory = f"{'builtin ' * (name in ('bash', 'zsh', 'fish'))}cd {quote(str(cwd))} || exit"
    evaluate = f"eval {quote(command)}" if name == "fish" else f"(eval {quote(command)})"
    return f"{get_limit_prefix()}{change_directory}; echo {_READY_MARKER}; {evaluate}"


def _quote_for_fish(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


async def _start_interactive_shell(
    executor: Executor, argv: Sequence[str], command: str, cwd: Path, env: EnvOverrides, output: OutputCapture
) -> ShellCommand | None:
    """Return None if the shell exited or timed out before it reached `command`."""
    startup = _StartupFilter(output)
    process = await executor.start(argv, cwd, startup.feed, env=env)
    waits = [asyncio.ensure_future(event.wait()) for event in (startup.ready, process.exited)]
    try:
        await asyncio.wait(waits, timeout=STARTUP_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        if not startup.ready.is_set():
            process.kill()
    if not startup.ready.is_set():
        await process.wait()  # reads its remaining output, in case the marker was already written
    if not startup.ready.is_set():
        return None
    asyncio.get_running_loop().call_soon(startup.start_forwarding)  # after the caller has attached its listener
    return executor.track_command(command, process, output)
