"""The host's operations on source code: the errors that an edit introduces, and symbol search."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field

from harness_tui.core.host.files import FileTarget
from harness_tui.core.settings.language_servers import LanguageServerSettings


class AnalysisScope(Struct, frozen=True):
    """Whose code is analysed, and with which servers. Results omit the files that the agent cannot read."""

    agent_name: str
    working_directory: Path
    servers: Mapping[str, LanguageServerSettings] = field(default_factory=dict)  # the trusted `language_servers`
    env: Mapping[str, str] = field(default_factory=dict)  # the agent's additions to the environment


class Diagnostic(Struct, frozen=True):
    path: Path
    line: int  # this and `column` start at 1
    column: int
    message: str  # not redacted
    code: str = ""


class DiagnosticsReport(Struct, frozen=True):
    errors: tuple[Diagnostic, ...] = ()
    warnings: tuple[str, ...] = ()  # for the user: a server has failed
    is_pending: bool = False  # `take_late_errors` may return more


class SymbolLocation(Struct, frozen=True):
    path: Path
    line: int
    text: str  # of that line; not redacted


class DiagnosticOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows."""

    async def list_servers(self, scope: AnalysisScope) -> tuple[str, ...]:
        """Return the names of the servers that are configured, or installed for the project's files. Starts none."""

    async def record_baseline(self, scope: AnalysisScope, target: FileTarget) -> None:
        """Remember the content of `target`, which the agent is about to change."""

    async def check_change(self, agent_name: str, timeout: float, should_defer: bool = False) -> DiagnosticsReport:
        """Return the errors introduced since `record_baseline`.

        It waits at most `timeout` seconds for a server, which then continues in the background. With `should_defer`,
        the server's errors are left for the next change or `take_late_errors`.
        """

    async def take_late_errors(self, agent_name: str, timeout: float = 0) -> DiagnosticsReport:
        """Return the errors that were found after `check_change` returned, and that still apply. Each is taken once."""

    async def find_symbol(
        self, scope: AnalysisScope, name: str, target: FileTarget, references: bool = False
    ) -> tuple[SymbolLocation, ...]:
        """Return the definitions of the symbol `name` that `target` defines or uses, or all references to them.

        Raises `HarnessError` if no server can answer.
        """

    async def release_agent(self, agent_name: str) -> None:
        """Discard the agent's pending checks, and stop the servers that no other agent has used."""
