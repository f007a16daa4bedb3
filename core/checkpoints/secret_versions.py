"""Secret files are in no snapshot. They are held in memory during a turn, and stored only if they change."""

import stat
from collections.abc import Iterable
from contextlib import suppress

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import EXECUTABLE_MODE, TreeChange

MAX_FILE_BYTES = 2**18
MAX_FILE_COUNT = 200

_FileContent = tuple[str, bytes]
"""A git file mode and the file's bytes."""

SecretContents = dict[str, _FileContent | None]
"""By path. A missing file has None."""


class SecretVersions:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._contents: SecretContents = {}

    def capture_files(self, paths: Iterable[str]) -> None:
        """Remember the content of those of `paths` that are not captured yet."""
        files = WorkingTreeFiles(self._git.root)
        for path in paths:
            if path not in self._contents and len(self._contents) < MAX_FILE_COUNT:
                self._contents |= self._read_file(files, path)

    def update(self, contents: SecretContents) -> None:
        self._contents |= contents

    def clear(self) -> None:
        self._contents = {}

    async def store_changes(self) -> tuple[list[TreeChange], SecretContents]:
        """Store both versions of each captured file that has changed.

        Returns the changes, and the new contents to pass to `update` once those are recorded.
        """
        files = WorkingTreeFiles(self._git.root)
        changes, new_contents = [], SecretContents()
        for path, before in self._contents.items():
            if (after := self._read_file(files, path).get(path, before)) != before:
                changes.append(TreeChange(path, await self._store_content(before), await self._store_content(after)))
                new_contents[path] = after
        return changes, new_contents

    def _read_file(self, files: WorkingTreeFiles, path: str) -> SecretContents:
        """Return no entry for a file that is too large, unreadable or a link."""
        status = files.stat_file(path)
        if status is None:
            return {path: None}
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and files.is_readable(path, status):
            mode = EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else "100644"
            with suppress(FileNotFoundError):  # the next snapshot sees the deletion
                return {path: (mode, (self._git.root / path).read_bytes())}
        return {}

    async def _store_content(self, content: _FileContent | None) -> str:
        if content is None:
            return ""
        mode, data = content
        return f"{mode} {await self._git.read_output('hash-object', '-w', '--no-filters', '--stdin', stdin=data)}"
