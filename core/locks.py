"""An interprocess lock for asyncio, and helpers that leave no coroutine running after a failure."""

import asyncio
import fcntl
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")
_OPEN_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
_RETRY_INTERVAL_SECONDS = 0.05  # only while another process holds the lock


class InterprocessLock:
    """Excludes other tasks and other processes. The operating system releases it when the holding process dies."""

    def __init__(self, path: Path) -> None:
        self._task_lock = asyncio.Lock()
        self._path = path
        self._descriptor = -1

    def is_locked(self) -> bool:
        return self._task_lock.locked()

    def delete(self) -> None:
        """Delete the lock file, after the resource that it protects was removed."""
        self._path.unlink(missing_ok=True)

    async def __aenter__(self) -> None:
        await self._task_lock.acquire()
        try:
            while not self._try_acquire():
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
        except BaseException:
            self._task_lock.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may still have the descriptor
        os.close(self._descriptor)
        self._task_lock.release()

    def _try_acquire(self) -> bool:
        """`filelock` costs several times more than the system calls, and a task takes dozens of locks."""
        try:
            descriptor = os.open(self._path, _OPEN_FLAGS, 0o644)
        except FileNotFoundError:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._path, _OPEN_FLAGS, 0o644)
        is_acquired = False
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_acquired = os.fstat(descriptor).st_nlink > 0  # otherwise its previous holder has deleted it
        finally:
            if is_acquired:
                self._descriptor = descriptor
            else:
                os.close(descriptor)
        return is_acquired


class CoalescedCall(Generic[T]):
    """Runs a function for one caller at a time. All who were waiting when a run started share its result.

    So no caller gets a result that was computed before it asked. A failure or a cancellation is not shared.
    """

    _result: T

    def __init__(self, function: Callable[[], Awaitable[T]]) -> None:
        self._function = function
        self._lock = asyncio.Lock()
        self._started_count = self._result_number = 0

    async def __call__(self) -> T:
        started_count = self._started_count
        async with self._lock:
            if self._result_number <= started_count:
                self._started_count += 1
                self._result = await self._function()
                self._result_number = self._started_count
            return self._result


async def run_concurrently(first: Coroutine[Any, Any, T], second: Coroutine[Any, Any, U]) -> tuple[T, U]:
    """Return the results of `first` and `second`, or raise the exception of the first of them that has one.

    Both have ended by then, also after a cancellation, so the caller may release the locks that they need.
    """
    first_result, second_result = await asyncio.gather(first, second, return_exceptions=True)
    if isinstance(first_result, BaseException):
        raise first_result
    if isinstance(second_result, BaseException):
        raise second_result
    return first_result, second_result


async def run_shielded(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion. If the caller is cancelled meanwhile, raise `CancelledError` afterwards."""
    task = asyncio.ensure_future(coroutine)
    cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and (task.cancelled() or not task.exception()):
        raise asyncio.CancelledError
    return task.result()
