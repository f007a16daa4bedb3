"""Stores the ignored files that a file tool has written in a worktree, which its snapshots leave out."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import GENERATED_PATTERNS, WorkingTreeFiles, read_file_signature
from harness_tui.core.host.worktrees import FileSignature, WorktreeSpec

_MAX_FILE_BYTES = 10 * 10**6


class IgnoredFileStore:
    def __init__(self, git: Git, is_secret: Callable[[str], bool]) -> None:
        self._git = git
        self._is_secret = is_secret
        self._latest: tuple[object, str] = (None, "")  # the state from which the latest tree was made, and that tree

    async def store_files(self, spec: WorktreeSpec, pack_stamp: FileSignature) -> str:
        """See `WorktreeOperations.store_ignored_files`. `pack_stamp` changes when objects may have been deleted."""
        if not (signatures := await asyncio.to_thread(self._read_signatures, spec)):
            return ""
        if self._latest[0] != (signatures, pack_stamp):
            with self._git.use_temporary_index() as scratch:
                stdin = encode_nul_separated(signatures)
                await scratch.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=stdin)
                self._latest = (signatures, pack_stamp), await scratch.read_output("write-tree")
        return self._latest[1]

    def _read_signatures(self, spec: WorktreeSpec) -> dict[str, FileSignature]:
        """Dependencies and provisioned files are left out: they are the user's, and provisioning creates them."""
        files, provisioned_paths = WorkingTreeFiles(spec.root), {Path(path) for path in spec.provisioned_paths}
        return {
            path: read_file_signature(spec.root / path)
            for path in spec.written_ignored_paths
            if (status := files.stat_file(path))
            and status.st_size <= _MAX_FILE_BYTES
            and files.is_readable(path, status)
            and not self._is_secret(path)
            and provisioned_paths.isdisjoint((Path(path), *Path(path).parents))
            and {".git", *GENERATED_PATTERNS}.isdisjoint(path.split("/"))
        }
