"""Runs one command of a check in a single-use sandbox, and ends the processes that it leaves behind."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.checks import CheckCommand, CheckListener
from harness_tui.core.host.commands import ShellResult
from harness_tui.core.host.confinement import Confinement
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.process import Process
from harness_tui.core.locks import run_shielded
from harness_tui.core.safety.sandbox.check_sandbox import CheckIsolation
from harness_tui.core.safety.sandbox.filesystem_policy import PathAccess
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService

_EXIT_TIMEOUT_SECONDS = 10


class CheckLauncher:
    def __init__(
        self,
        session: Session,
        sandbox: SandboxManager,
        get_sensitive_files: Callable[[], SensitiveFileService],
        executor: Executor,
    ) -> None:
        self._session = session
        self._sandbox = sandbox
        self._get_sensitive_files = get_sensitive_files
        self._executor = executor
        self.host_network_pids: set[int] = set()  # of the running commands that have no network namespace

    def uses_host_network(self, command: CheckCommand) -> bool:
        return not command.is_sandboxed or sys.platform != "linux" or self._session.settings.sandbox.network

    @asynccontextmanager
    async def open_isolation(self, command: CheckCommand, directory: Path) -> AsyncIterator[CheckIsolation]:
        if command.is_sandboxed:
            await self._sandbox.get_status()  # selects the backend
            if self._sandbox.is_known_unavailable:  # it was authorised for a worker, which has one
                raise HarnessError("The check has to run on this machine, which has no working sandbox.", "denied")
        access = RunAccess(command.text, directory)
        isolation = await self._sandbox.isolate_check(self._get_agent(command), access, command.is_sandboxed)
        try:
            yield isolation
        finally:
            await run_shielded(isolation.close())

    async def find_restrictions(self, checkouts: Iterable[Path]) -> tuple[tuple[str, PathAccess], ...]:
        """Return the secret and protected files of `checkouts`, each relative to its checkout."""
        restrictions: dict[str, PathAccess] = {}
        for checkout in checkouts:
            for path, kind in await self._get_sensitive_files().scan_checkout(str(checkout)):
                if path.startswith(f"{checkout}/") and restrictions.get(name := path[len(f"{checkout}/") :]) != "hide":
                    restrictions[name] = "hide" if kind == "hide" else "read"
        return tuple(restrictions.items())

    async def run_script(
        self,
        command: CheckCommand,
        script: str,
        directory: Path,
        env: Mapping[str, str],
        confinement: Confinement,
        listener: CheckListener | None,
    ) -> ShellResult:
        """Run `script`, which is the text of `command` as prepared for bash."""
        log_path = self._get_agent(command).get_output_path(f"check-{os.urandom(4).hex()}")
        shell_command = await self._executor.start_shell(script, directory, log_path, env=env, confinement=confinement)
        shell_command.output.set_listener(listener)
        if self.uses_host_network(command):
            self.host_network_pids.add(shell_command.process.pid)
        try:
            return await shell_command.wait_for_result(command.timeout, command.max_output_chars)
        finally:
            self.host_network_pids.discard(shell_command.process.pid)
            if shell_command.has_running_descendants:
                shell_command.process.stop()
            if shell_command.process.is_stopping:
                await run_shielded(_wait_for_exit(shell_command.process))

    def _get_agent(self, command: CheckCommand) -> Agent:
        return self._session.agents.get(command.agent) or self._session.lead


async def _wait_for_exit(process: Process) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXIT_TIMEOUT_SECONDS):
            await process.wait()
            await process.wait_for_descendants()
