"""Gives commands a copy of git's index in which hidden files are marked skip-worktree.

Otherwise git would report a hidden file as modified, and `git diff` would print its content.
"""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import read_file_signature
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.permissions.path_classifier import is_within
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.settings.paths import find_repository_root


class GitIndexCopy:
    def __init__(self, executor: Executor, path: Path) -> None:
        self._executor, self._path = executor, path
        self._index_paths: dict[Path, Path] = {}  # by repository root
        self._source_version: object = None
        self._has_hidden_entries = False
        self._lock = asyncio.Lock()

    async def substitute_index(self, filesystem_policy: FilesystemPolicy, checkout: Path) -> None:
        root = find_repository_root(checkout)
        all_hidden_paths = [
            *filesystem_policy.external_secrets,
            *(path for path, access in filesystem_policy.list_sorted_entries() if access == "hide"),
        ]
        if root and (hidden_paths := [path for path in all_hidden_paths if is_within(path, str(root))]):
            async with self._lock:
                with suppress(HarnessError, OSError):  # a command's git fails on such a repository too
                    index = await self._find_index_path(root)
                    if filesystem_policy.get_access(str(index)) == "read" and await self._update_copy(
                        index, root, hidden_paths
                    ):
                        filesystem_policy.substitute_files[str(index)] = str(self._path)

    async def _find_index_path(self, root: Path) -> Path:
        if root not in self._index_paths or not self._index_paths[root].parent.exists():
            self._index_paths[root] = Path(
                await Git(self._executor, root).read_output("rev-parse", "--absolute-git-dir"), "index"
            )
        return self._index_paths[root]

    async def _update_copy(self, index: Path, root: Path, hidden_paths: list[str]) -> bool:
        """Refresh the copy of `index` if it is stale. Return whether any of `hidden_paths` is tracked."""
        if self._source_version != (source := (read_file_signature(index), hidden_paths)):
            git = Git(self._executor, root, index=self._path)
            self._path.unlink(missing_ok=True)  # a running command keeps the one that it has
            await asyncio.to_thread(shutil.copy2, index, self._path)
            entries = await git.read_fields("ls-files", "-z", "--", *(f":(literal){path}" for path in hidden_paths))
            if entries:
                await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=encode_nul_separated(entries))
            self._source_version, self._has_hidden_entries = source, bool(entries)
        return self._has_hidden_entries
