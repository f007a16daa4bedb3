"""What a `Host` on another machine has beyond that interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.interface import Host
from harness_tui.core.host.worktrees import WorktreeSpec


class RemoteHost(ABC):
    """It has a file tree of its own, with a mirror of the user's checkout. It can be lost at any time."""

    name: str
    home: Path

    @property
    @abstractmethod
    def error(self) -> HarnessError | None:
        """Why its operations fail from now on, or None while it is usable."""

    @abstractmethod
    def translate_path(self, path: Path) -> Path:
        """Return the host's counterpart of a path in the engine's checkout or output directory, or else `path`."""

    @abstractmethod
    async def restore_setup_output(self, worktree: WorktreeSpec, command: str) -> bool:
        """Add what the setup `command` built in a worktree with the same lock files. Return whether there was one."""

    @abstractmethod
    async def save_setup_output(self, worktree: WorktreeSpec, command: str, paths: Sequence[str]) -> None:
        """Keep a copy of `paths`, which the setup `command` has just built, for `restore_setup_output`."""


def translate_path(host: Host, path: Path) -> Path:
    """Return the counterpart on `host` of the engine's `path`."""
    return host.translate_path(path) if isinstance(host, RemoteHost) else path


def get_loss_error(host: Host) -> HarnessError | None:
    """Return why `host` is no longer usable, or None."""
    return host.error if isinstance(host, RemoteHost) else None


def replace_prefix(path: Path, old_directory: Path, new_directory: Path) -> Path:
    """Return `path` under `new_directory` if it is under `old_directory`, or else unchanged."""
    return new_directory / path.relative_to(old_directory) if path.is_relative_to(old_directory) else path
