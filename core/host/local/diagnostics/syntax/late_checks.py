"""Runs the syntax checks that take too long for an edit to wait for."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.host.local.diagnostics.sources import read_source
from harness_tui.core.host.local.diagnostics.syntax.checker import SyntaxVerdict, to_diagnostic

_MAX_AWAITED_YAML_CHARS = 5000  # an error is confirmed by a parser written in Python
_MAX_AWAITED_CHARS = 300_000


def is_slow_to_parse(path: Path, char_count: int) -> bool:
    return char_count > (_MAX_AWAITED_YAML_CHARS if path.suffix.lower() in (".yaml", ".yml") else _MAX_AWAITED_CHARS)


@dataclass
class _Check:
    old_text: str
    new_text: str
    task: asyncio.Future[SyntaxVerdict]


class LateSyntaxChecks:
    """One agent's undelivered checks. Each compares a file with its text from before the first unreported edit."""

    def __init__(self, check_syntax: Callable[[Path, str, str], Awaitable[SyntaxVerdict]]) -> None:
        self._check_syntax = check_syntax
        self._checks: dict[Path, _Check] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self._checks)

    def start_check(self, path: Path, old_text: str, new_text: str) -> None:
        if previous := self._checks.get(path):
            previous.task.cancel()
            old_text = previous.old_text
        task = asyncio.ensure_future(self._check_syntax(path, old_text, new_text))
        self._checks[path] = _Check(old_text, new_text, task)

    def has_check(self, path: Path) -> bool:
        return path in self._checks

    async def take_errors(self, timeout: float, only_path: Path | None = None) -> list[Diagnostic]:
        """Wait up to `timeout` seconds, and return the errors found. A file that has changed since is checked again."""
        checks = {path: check for path, check in self._checks.items() if only_path in (None, path)}
        if checks and timeout > 0:
            await asyncio.wait([check.task for check in checks.values()], timeout=timeout)
        errors = []
        for path, check in checks.items():
            if not check.task.done() or self._checks.get(path) is not check:
                continue
            del self._checks[path]
            if failure := check.task.result().new_failure:
                if (text := read_source(path)) == check.new_text:
                    errors.append(to_diagnostic(path, failure))
                elif text:
                    self.start_check(path, check.old_text, text)
        return errors

    async def cancel(self) -> None:
        tasks = [check.task for check in self._checks.values()]
        self._checks.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
