"""The `Host` for the machine that the engine runs on."""

from dataclasses import dataclass
from typing import ClassVar

from harness_tui.core.host.checks import CheckOperations
from harness_tui.core.host.commands import CommandOperations
from harness_tui.core.host.diagnostics import DiagnosticOperations
from harness_tui.core.host.files import FileOperations
from harness_tui.core.host.search import SearchOperations
from harness_tui.core.host.worktrees import WorktreeOperations


@dataclass(frozen=True, eq=False)
class LocalHost:
    files: FileOperations
    search: SearchOperations
    commands: CommandOperations
    worktrees: WorktreeOperations
    checks: CheckOperations
    diagnostics: DiagnosticOperations
    is_local: ClassVar[bool] = True
