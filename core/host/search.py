"""The host's operations on directory trees: glob and grep."""

from pathlib import Path
from typing import Protocol

from msgspec import Struct

from harness_tui.core.host.files import FileTarget


class SearchRequest(Struct, frozen=True):
    agent_name: str  # the results omit the files that this agent cannot read without approval
    target: FileTarget  # the directory or file to search
    pattern: str
    max_chars: int


class SearchReport(Struct, frozen=True):
    text: str  # for the model
    summary: str = ""


class SearchOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows."""

    async def split_glob(self, pattern: str, directory: Path) -> tuple[str, str]:
        """Split `pattern`, relative to `directory`, into its leading literal path and the rest."""

    async def find_files(self, request: SearchRequest) -> SearchReport:
        """List the paths that match the glob `request.pattern`, except those that git ignores."""

    async def find_lines(
        self, request: SearchRequest, working_directory: Path, glob: str = "", context_line_count: int = 0
    ) -> SearchReport:
        """List the lines that match the regular expression `request.pattern`, in the files that `glob` selects.

        Raises `HarnessError` if the pattern is invalid, or the target is missing or binary.
        """

    async def list_directory(self, agent_name: str, real_path: Path, max_entries: int) -> tuple[str, ...]:
        """Return the sorted names that git does not ignore and the agent can read. A directory's ends in a slash."""

    async def list_files_printed_by_git(self, command: str, directory: Path, is_sandboxed: bool) -> tuple[str, ...]:
        """Return the files whose stored versions the shell command `command` may print. Raises `TimeoutError`."""
