"""Holds the files of finished worktrees for reuse, and deletes them in the background."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.worktrees.worktree import LocalWorktree
from harness_tui.core.locks import CoalescedCall

_MAX_POOL_SIZE = 32  # with the live worktrees, they never take more space than the most that were live at once
_RETENTION_SECONDS = 300
_CLEAR_TIMEOUT_SECONDS = 0.5
_DELETE_SCRIPT = 'command -p rm -rf -- "$@" || { command -p chmod -R u+rwx -- "$@"; command -p rm -rf -- "$@"; }'


class WorktreePool:
    """Updating a finished worktree is much faster than writing every file.

    Pooled directories are outside the workspace, where no test runner finds them.
    """

    def __init__(
        self,
        executor: Executor,
        directory: Path,
        session_id: str,
        is_session_open: Callable[[str], bool],
        run_in_background: Callable[[Coroutine[None, None, None]], asyncio.Task[None]],
    ) -> None:
        """Sessions share `directory`, and each entry's name starts with the id of its session."""
        self._executor = executor
        self._directory = directory
        self._session_id = session_id
        self._is_session_open = is_session_open
        self._run_in_background = run_in_background
        self._expiry_timers: dict[Path, asyncio.TimerHandle] = {}
        self._deletion_tasks: set[asyncio.Task[None]] = set()
        self._list_working_directories = CoalescedCall(lambda: asyncio.to_thread(_list_working_directories))

    def acquire(self) -> Path | None:
        """Remove a directory from the pool and return it, or None if the pool is empty."""
        if not self._expiry_timers:
            return None
        pooled_directory, expiry = self._expiry_timers.popitem()
        expiry.cancel()
        return pooled_directory

    async def release_worktree(self, worktree: LocalWorktree, reuse: bool) -> None:
        """Remove the files of `worktree`. With `reuse`, they enter the pool if there is capacity."""
        pooled_directory = self._directory / f"{self._session_id}.{os.urandom(4).hex()}"
        reuse = reuse and len(self._expiry_timers) < _MAX_POOL_SIZE and not await self._is_in_use(worktree.root)
        if await worktree.move_to_pool(pooled_directory, reuse):
            self._expiry_timers[pooled_directory] = asyncio.get_running_loop().call_later(
                _RETENTION_SECONDS, self._discard_directories, pooled_directory
            )
        else:
            self._discard_directories(pooled_directory)

    async def clear(self) -> None:
        """Delete this session's directories and abandoned ones. What outlasts the timeout is left to the next call."""
        self._discard_directories(
            *(
                each
                for each in self._directory.glob("*.*")
                if each.stem == self._session_id or not self._is_session_open(each.stem)
            )
        )
        if self._deletion_tasks:
            await asyncio.wait(self._deletion_tasks, timeout=_CLEAR_TIMEOUT_SECONDS)

    async def _is_in_use(self, root: Path) -> bool:
        """Return whether a process has its working directory under `root`. It would write into the next task."""
        return any(f"{directory}/".startswith(f"{root}/") for directory in await self._list_working_directories())

    def _discard_directories(self, *directories: Path) -> None:
        for directory in directories:
            if expiry := self._expiry_timers.pop(directory, None):
                expiry.cancel()
        if existing_paths := [str(directory) for directory in directories if directory.exists()]:
            task = self._run_in_background(self._delete_directories(existing_paths))
            self._deletion_tasks.add(task)
            task.add_done_callback(self._deletion_tasks.discard)

    async def _delete_directories(self, paths: list[str]) -> None:
        with suppress(HarnessError):
            await self._executor.run(("/bin/sh", "-c", _DELETE_SCRIPT, "sh", *paths), self._directory)


def _list_working_directories() -> set[str]:
    import psutil

    return {directory for process in psutil.process_iter(["cwd"]) if (directory := process.info["cwd"])}
