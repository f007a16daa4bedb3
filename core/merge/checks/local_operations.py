"""Implements `CheckOperations` on this machine, and decides when a check has to run again."""

import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from harness_tui.core.host.checks import CheckCommand, CheckListener, CheckResult, CheckStarted, TreeCheck
from harness_tui.core.merge.checks.environment import InputOptions
from harness_tui.core.merge.checks.launcher import CheckLauncher
from harness_tui.core.merge.checks.script import instrument_command
from harness_tui.core.merge.checks.shared_ports import SharedPortGuard
from harness_tui.core.merge.checks.stale_data import StaleDataDetector
from harness_tui.core.merge.checks.tree_run import RunOutcome, TreeRun
from harness_tui.core.settings.config import Config
from harness_tui.core.worktrees.workspace import Workspace

T = TypeVar("T")
_MOUNT_ERROR_PATTERN = re.compile(r"(?i)resource busy|EBUSY|EROFS|read-?only (file system|database)")


class LocalCheckOperations:
    """See `CheckOperations` for each method."""

    def __init__(
        self, config: Config, launcher: CheckLauncher, get_workspace: Callable[[], Awaitable[Workspace]]
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._get_workspace = get_workspace
        self._stale_data_detector = StaleDataDetector()
        self._port_guard = SharedPortGuard(lambda: launcher.host_network_pids)

    async def run_in_directory(
        self, command: CheckCommand, directory: Path, env: Mapping[str, str], *, listener: CheckListener | None = None
    ) -> CheckResult:
        return await self._guard_ports(command, lambda: self._run_in_directory(command, directory, env, listener))

    async def _guard_ports(self, command: CheckCommand, start_run: Callable[[], Coroutine[Any, Any, T]]) -> T:
        uses_host_network = self._launcher.uses_host_network(command)
        return await (self._port_guard.run_check(start_run) if uses_host_network else start_run())

    async def _run_in_directory(
        self, command: CheckCommand, directory: Path, env: Mapping[str, str], listener: CheckListener | None
    ) -> CheckResult:
        async with self._launcher.open_isolation(command, directory) as isolation:
            script, confinement = instrument_command(command.text), isolation.create_confinement(None)
            if listener:
                listener(CheckStarted())
            return CheckResult(await self._launcher.run_script(command, script, directory, env, confinement, listener))

    async def run_on_tree(self, check: TreeCheck, *, listener: CheckListener | None = None) -> CheckResult:
        workspace = await self._get_workspace()

        async def run_once(
            check: TreeCheck, options: InputOptions, listener: CheckListener | None = None
        ) -> RunOutcome:
            tree_run = TreeRun(self._config, self._launcher, workspace, check, options, listener)
            return await self._guard_ports(check.command, tree_run.execute)

        options = InputOptions()
        outcome = await run_once(check, options, listener)
        if not outcome.result.has_passed and outcome.has_mounts and _MOUNT_ERROR_PATTERN.search(outcome.result.output):
            options = replace(options, avoids_mounts=True)
            outcome = await run_once(check, options, listener)
        if outcome.has_new_servers:  # the next run cannot connect to them
            outcome = await run_once(check, options, listener)
        if outcome.result.has_passed and outcome.has_changes and check.output_paths is None:
            return await self._stale_data_detector.verify_pass(workspace, check, options, outcome, run_once)
        return outcome.result
