"""Defers loading this machine's `CheckOperations`, which are slow to import, until the first check."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from harness_tui.core.host.checks import CheckCommand, CheckListener, CheckOperations, CheckResult, TreeCheck


class DeferredCheckOperations:
    """See `CheckOperations` for each method."""

    def __init__(self, create_operations: Callable[[], CheckOperations]) -> None:
        """`create_operations` runs in a thread, so that its imports do not block the event loop."""
        self._create_operations = create_operations
        self._operations: CheckOperations | None = None

    async def run_on_tree(self, check: TreeCheck, *, listener: CheckListener | None = None) -> CheckResult:
        return await (await self._load_operations()).run_on_tree(check, listener=listener)

    async def run_in_directory(
        self, command: CheckCommand, directory: Path, env: Mapping[str, str], *, listener: CheckListener | None = None
    ) -> CheckResult:
        return await (await self._load_operations()).run_in_directory(command, directory, env, listener=listener)

    async def _load_operations(self) -> CheckOperations:
        if self._operations is None:
            operations = await asyncio.to_thread(self._create_operations)
            self._operations = self._operations or operations
        return self._operations
