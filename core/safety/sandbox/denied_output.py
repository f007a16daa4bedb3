"""Removes from a command's output the content of `Read`-denied files that its mounts do not hide.

A mount covers only a file that exists when the command starts, and ends when that file is replaced.
"""

import asyncio
import os
import stat
import weakref
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.safety.permissions.path_classifier import is_within_any
from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService

if TYPE_CHECKING:
    from harness_tui.core.credentials.denied_content import DeniedContent

MAX_DENIED_BYTES = 4 * 10**6
_MAX_DENIED_FILES = 1000
_MAX_OPEN_PATHS = 100


class DeniedOutputFilter:
    """Implements `OutputFilter`."""

    def __init__(self, sensitive_files: SensitiveFileService, checkout: str) -> None:
        self._sensitive_files = sensitive_files
        self._checkout = checkout
        self._masked_inodes: dict[str, tuple[int, int]] = {}
        self._loaded_versions: dict[Path, tuple[int, int, int]] = {}
        self._content: DeniedContent | None = None
        self._oversized_path = ""  # the file at which a limit was passed
        self._has_reported_limit = False
        self._descriptors = ExitStack()

    @property
    def is_active(self) -> bool:
        return self._content is not None or self._sensitive_files.has_read_rules()

    def record_masked_paths(self, hidden_paths: Collection[str]) -> None:
        """Record which files the command's mounts hide."""
        for path in self._sensitive_files.filter_denied_paths(hidden_paths):
            if inode := _read_inode(path):
                self._masked_inodes[path] = inode
        if self._masked_inodes and hasattr(os, "O_PATH"):
            weakref.finalize(self, self._descriptors.close)
            for path in islice(self._masked_inodes, _MAX_OPEN_PATHS):
                with suppress(OSError):  # while it is open, no new file can reuse its inode number
                    self._descriptors.callback(os.close, os.open(path, os.O_PATH))

    async def filter_output(self, output: bytes) -> bytes:
        if not self._oversized_path:
            denied_paths = await self._sensitive_files.list_denied_paths(self._checkout)
            masked_paths = {path for path, inode in self._masked_inodes.items() if _read_inode(path) == inode}
            paths = [path for path in denied_paths - masked_paths if os.access(path, os.F_OK)]
            if paths := [path for path in paths if not is_within_any(path, masked_paths)]:
                await asyncio.to_thread(self._load_files, paths)
        if self._oversized_path:
            return self._report_limit()
        return await asyncio.to_thread(self._content.redact, output) if self._content else output

    def close(self) -> None:
        self._descriptors.close()

    def _load_files(self, paths: Collection[str]) -> None:
        from harness_tui.core.credentials.denied_content import DeniedContent

        content = self._content = self._content or DeniedContent()
        for count, file in enumerate(_walk_files(paths), 1):
            with suppress(OSError):  # the command cannot read it either
                status = file.stat()
                if count > _MAX_DENIED_FILES or max(status.st_size, content.total_bytes) > MAX_DENIED_BYTES:
                    self._oversized_path = file.name
                    return
                version = (status.st_ino, status.st_size, status.st_ctime_ns)
                if stat.S_ISREG(status.st_mode) and self._loaded_versions.get(file) != version:
                    content.add_content(file.read_bytes())
                    self._loaded_versions[file] = version

    def _report_limit(self) -> bytes:
        if self._has_reported_limit:
            return b""
        self._has_reported_limit = True
        return os.fsencode(
            f"\n[Further output is withheld: files under a Read rule, such as {self._oversized_path}, appeared after "
            "this command started, and are too large to redact. The sandbox hides them from a new command.]\n"
        )


def _read_inode(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        return status.st_dev, status.st_ino
    return None


def _walk_files(paths: Collection[str]) -> Iterator[Path]:
    for path in paths:
        yield Path(path)
        yield from (Path(directory, name) for directory, _, names in os.walk(path) for name in names)
