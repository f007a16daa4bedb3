"""The host's operations on files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from harness_tui.core.models.messages import Image

CLOCK_LAG_SECONDS = 0.011
"""How far a file's timestamp may be behind the system clock."""

FileVersion = tuple[int, int]
"""A file's ctime in nanoseconds, and its size."""


class FileTarget(Struct, frozen=True):
    """An authorised path. An operation raises `HarnessError` if `path` no longer resolves to `real_path`."""

    name: str  # as the agent wrote it, for messages
    path: Path  # with symlinks unresolved
    real_path: Path


class PathInfo(Struct, frozen=True):
    real_path: str
    size: int | None = None  # of the directory entry itself, or None if there is none
    exists: bool = False  # this and the following fields follow symlinks
    is_file: bool = False
    is_directory: bool = False
    is_secret: bool = False  # an untracked file of the user's that holds credentials


class FilePage(Struct, frozen=True):
    text: str
    summary: str
    digest: str = ""  # of the whole file; empty if the file is too large to edit
    first_line: int = 1
    last_line: int = 0  # the lines from `first_line` through this one are not truncated
    reaches_end: bool = True  # `last_line` is the last line of the file
    image: Image | None = None


class FileReadState(Struct, frozen=True):
    digest: str
    line_count: int = 0
    fully_read: bool = False


class Overwrite(Struct, frozen=True):
    content: str


class Replacement(Struct, frozen=True):
    old_text: str
    new_text: str
    replace_all: bool = False


class ChangeRequest(Struct, frozen=True):
    target: FileTarget
    change: Overwrite | Replacement
    working_directory: Path  # the diff names the file relative to it
    read_state: FileReadState | None = None  # the file as the agent last read it
    # The start and end times of the agent's commands. A change made during one does not make `read_state` stale.
    command_intervals: tuple[tuple[float, float], ...] = ()
    has_placeholders: bool = False  # `change` refers to the redacted text that the model saw


class ChangePreview(Struct, frozen=True):
    diff: str
    old_digest: str | None  # None if the file does not exist
    new_digest: str


class ChangeResult(Struct, frozen=True):
    text: str  # for the model
    summary: str
    diff: str
    read_state: FileReadState
    version: FileVersion | None = None  # just after the write


class Mention(Struct, frozen=True):
    target: FileTarget
    is_directory: bool = False
    first_line: int = 1
    line_limit: int | None = None


class MentionList(Struct, frozen=True):
    mentions: tuple[Mention, ...]
    missing_names: tuple[str, ...]  # the names outside code spans that are not paths


class FileOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows."""

    async def resolve_symlinks(self, path: Path) -> Path:
        """Return the real path of `path`, which need not exist."""

    async def resolve_spelling(self, raw_path: str, directory: Path) -> str:
        """Return `raw_path`, relative to `directory`, with the Unicode form and quoting that it has on disk."""

    async def resolve_paths(self, paths: Sequence[str]) -> Mapping[str, PathInfo]:
        """Describe each of `paths`, its normalised form and its real path, for a permission check."""

    async def expand_glob(self, pattern: str, directory: Path, max_matches: int) -> Sequence[str]:
        """Return the matches of the shell pattern `pattern`, relative to `directory`."""

    async def resolve_mentions(self, text: str, directory: Path, agent_names: Sequence[str]) -> MentionList:
        """Find the `@path` mentions in `text`, other than `agent_names`."""

    async def read_page(
        self, target: FileTarget, max_chars: int, first_line: int = 1, max_lines: int | None = None
    ) -> FilePage:
        """Return numbered lines, or an image. Raises `HarnessError` for a missing or unsupported file."""

    async def read_text(self, path: Path, max_bytes: int) -> str | None:
        """Return a configuration file's text, or None if it is missing. Raises `SettingsError` if it is unreadable."""

    async def preview_change(self, request: ChangeRequest) -> ChangePreview:
        """Return what `apply_change` would do. Raises `HarnessError` if it would refuse `request`."""

    async def apply_change(
        self,
        request: ChangeRequest,
        approved: ChangePreview | None = None,
        *,
        listener: Callable[[ChangeResult], object],
    ) -> None:
        """Write the change, and pass its result to `listener`, even if the call is cancelled during the write.

        Raises `HarnessError`, with nothing written, if `request` does not apply or its effect differs from `approved`.
        """

    async def get_digest_if_changed(self, real_path: Path, version: FileVersion) -> str | None:
        """Return the digest of the file, or None if it still has `version` or is unreadable."""

    async def record_agent_write(self, path: Path) -> None:
        """Keep the current content of `path` from being classified as a secret of the user's."""

    async def scan_for_secrets(self, checkout: Path) -> None:
        """Bring `list_known_secrets` up to date for the workspace or worktree `checkout`."""

    async def list_known_secrets(self) -> Sequence[str]:
        """Return the paths that earlier scans found to hold secrets."""
