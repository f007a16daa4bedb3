"""State that one agent's commands share: a temporary directory and, on Linux, PID and network namespaces."""

import asyncio
import os
import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.safety.sandbox.cache_layers import remove_read_only_tree
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.settings.safety import SandboxSettings

_MAX_BASE_LENGTH = 20
"""A longer temp directory, such as the default on macOS, leaves too little of a socket address's 104 bytes."""


class SandboxSetupError(HarnessError):
    """The sandbox could not be set up, so the command did not run."""


class SandboxBackend(ABC):
    supports_overlays = False  # whether `ephemeral_write` access is available
    has_private_loopback = False  # whether only the sandbox's processes can reach the proxy's port

    def __init__(self, workspace: Path) -> None:
        """Create `directory` outside `workspace`, where a command could replace a mount source with a link."""
        candidates = (Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp"))
        usable = [each for each in candidates if not each.is_relative_to(workspace) and os.access(each, os.W_OK)]
        base = min(usable, key=lambda each: len(os.fsencode(each)) > _MAX_BASE_LENGTH, default=None)
        self.directory = Path(tempfile.mkdtemp(prefix="harness-", dir=base)).resolve()
        self.temp_directory = self.directory / "t"  # short, since a socket's path has 104 bytes
        self.private_tmp = self.directory / "tmp"  # what commands see as /tmp, where mounts allow that

    def create_temp_directories(self) -> None:
        """Create the temporary directories. Called before each command, since /tmp may have been cleaned."""
        self.directory.mkdir(0o700, exist_ok=True)
        self.temp_directory.mkdir(exist_ok=True)

    @abstractmethod
    def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AbstractAsyncContextManager[LaunchSpec]:
        """Wrap `launch` to run under `filesystem_policy`. `required_paths` stay visible despite the private /tmp."""

    @abstractmethod
    def open_proxy_port(self, on_listener: Callable[[socket.socket], None]) -> int:
        """Return the loopback port at which commands reach the proxy. Called before each command.

        `on_listener` receives and owns each socket that listens there, no later than the next command's start.
        """

    def is_missing_from_private_tmp(self, path: str) -> bool:
        """Whether `path` is in the host's /tmp, under a name that the private /tmp does not have."""
        return False

    def has_processes(self) -> bool:
        """Whether a process is known to be running in the sandbox."""
        return False

    def get_written_bytes(self) -> dict[str, int] | None:
        """Return the bytes written so far by process ID, or None if unknown."""
        return None

    async def close(self) -> None:
        await asyncio.to_thread(remove_read_only_tree, self.directory)


class DescriptorPassthrough:
    """A `Confinement` that only passes file descriptors to the process."""

    def __init__(self, *fds: int) -> None:
        self._fds = fds

    @asynccontextmanager
    async def wrap_launch(self, launch: LaunchSpec) -> AsyncIterator[LaunchSpec]:
        yield replace(launch, pass_fds=self._fds, env={})

    async def review_result(self, status: int | None, output: str, is_job: bool) -> str:
        return ""
