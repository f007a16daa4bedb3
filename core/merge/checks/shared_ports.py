"""Keeps concurrent checks on the host's network from reaching each other's servers."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from harness_tui.core.locks import run_shielded

T = TypeVar("T")
_POLL_INTERVAL_SECONDS = 0.2
_MIN_EPHEMERAL_PORT = 32768  # on Linux, and higher on macOS; no other check can know such a port


class SharedPortGuard:
    """Runs checks concurrently until one listens on a fixed port. All of them then start again, one at a time."""

    def __init__(self, get_check_pids: Callable[[], Collection[int]]) -> None:
        """`get_check_pids` returns the process group leaders of the checks that run on the host's network."""
        self._get_check_pids = get_check_pids
        self._concurrent_runs: set[asyncio.Task[Any]] = set()
        self._serial_lock = asyncio.Lock()
        self._next_scan_time = 0.0
        self._check_count = 0
        self._is_serial = False  # until no check is left

    async def run_check(self, start_run: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Return the result of `start_run`, which is cancelled and called again if its ports were not its own."""
        self._check_count += 1
        try:
            if not self._is_serial:
                run = asyncio.create_task(start_run())
                await self._wait_for_run_or_conflict(run)
                if not self._is_serial:
                    return run.result()
            async with self._serial_lock:
                if self._concurrent_runs:
                    await asyncio.wait(set(self._concurrent_runs))
                return await start_run()
        finally:
            self._check_count -= 1
            self._is_serial = self._is_serial and self._check_count > 0

    async def _wait_for_run_or_conflict(self, run: asyncio.Task[Any]) -> None:
        self._concurrent_runs.add(run)
        try:
            while not (run.done() or await self._detect_conflict()):
                await asyncio.wait([run], timeout=_POLL_INTERVAL_SECONDS)
        finally:
            run.cancel()
            await run_shielded(self._remove_run(run))

    async def _remove_run(self, run: asyncio.Task[Any]) -> None:
        await asyncio.gather(run, return_exceptions=True)
        self._concurrent_runs.remove(run)

    async def _detect_conflict(self) -> bool:
        if not self._is_serial and len(self._concurrent_runs) > 1 and time.monotonic() >= self._next_scan_time:
            self._next_scan_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            if await asyncio.to_thread(_has_fixed_port, frozenset(self._get_check_pids())):
                self._is_serial = True
        return self._is_serial


def _has_fixed_port(leader_pids: Collection[int]) -> bool:
    """Return whether a member of the process groups `leader_pids`, or its descendant, listens on a fixed port."""
    pids, children_by_pid = [], dict[int, list[int]]()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) in leader_pids:
                pids.append(pid)
            else:
                children_by_pid.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    while pids:
        pid = pids.pop()
        pids += children_by_pid.pop(pid, ())
        with suppress(psutil.Error):
            for connection in psutil.Process(pid).net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN and connection.laddr.port < _MIN_EPHEMERAL_PORT:
                    return True
    return False
