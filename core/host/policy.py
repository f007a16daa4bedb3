"""The permission rules and the sandbox, as a host applies them on its own machine."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from harness_tui.core.host.commands import SandboxRequest
from harness_tui.core.host.confinement import Confinement


class ServerSandbox(Confinement, Protocol):
    async def close(self) -> None:
        """Release its namespaces and temporary files, after the server has exited."""


class HostPolicy(Protocol):
    """A constructor argument of a host. It runs beside the host's files, so its results may be live objects."""

    def build_read_filter(self, agent_name: str, root: Path) -> Callable[[Path], bool]:
        """Return a predicate for the files that a search of the authorised directory `root` may report."""

    async def create_confinement(self, request: SandboxRequest) -> Confinement:
        """Raises `ProcessStartError` if this machine has no working sandbox."""

    async def has_sandbox(self) -> bool: ...

    async def create_server_sandbox(
        self, agent_name: str, root: Path, argv: Sequence[str], denied_paths: Collection[str]
    ) -> ServerSandbox | None:
        """Return a read-only sandbox that also hides `denied_paths`, or None if this machine has no sandbox.

        Raises `ProcessStartError` if it has none and a restriction requires one.
        """

    async def list_hidden_paths(self, directory: Path) -> Sequence[str]:
        """Return the project's paths that a sandbox in `directory` hides. A directory's ends in a slash."""

    async def list_denied_paths(self, agent_name: str, directory: Path) -> Sequence[str]:
        """Return the paths that the agent's file or skills deny it, in the format of `list_hidden_paths`."""

    def is_secret_file(self, path: str) -> bool:
        """Return whether `path` is an untracked file of the user's that holds credentials."""

    def record_agent_write(self, real_path: str) -> None: ...

    async def scan_for_secrets(self, checkout: Path) -> None: ...

    def list_known_secrets(self) -> list[str]: ...

    async def list_files_printed_by_git(self, command: str, directory: Path, is_sandboxed: bool) -> tuple[str, ...]: ...
