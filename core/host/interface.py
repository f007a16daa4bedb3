"""The `Host` interface: the machine that holds an agent's files and runs its commands.

An implementation may be on another machine, so every operation follows these rules:

- It is an async method that does a whole job in one call.
- Its arguments and result are frozen, picklable data. A resource that outlives the call is named by an id.
- Output is streamed through a parameter named `listener`, which is called with such data until the call returns.
- Cancelling the call cancels the operation, and the call ends after the operation has cleaned up.
- It raises `HarnessError` or `OSError`, which keep their type and attributes.
- A path is absolute, and refers to the host's file system.
"""

from typing import Protocol

from harness_tui.core.host.checks import CheckOperations
from harness_tui.core.host.commands import CommandOperations
from harness_tui.core.host.diagnostics import DiagnosticOperations
from harness_tui.core.host.files import FileOperations
from harness_tui.core.host.search import SearchOperations
from harness_tui.core.host.worktrees import WorktreeOperations


class Host(Protocol):
    @property
    def is_local(self) -> bool:
        """Whether it is the engine's own machine."""

    @property
    def files(self) -> FileOperations: ...

    @property
    def search(self) -> SearchOperations: ...

    @property
    def commands(self) -> CommandOperations: ...

    @property
    def worktrees(self) -> WorktreeOperations: ...

    @property
    def checks(self) -> CheckOperations: ...

    @property
    def diagnostics(self) -> DiagnosticOperations: ...
