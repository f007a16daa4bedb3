"""Holds a command's output until its sandbox's filter has processed it."""

import asyncio
from collections.abc import Callable

from harness_tui.core.host.confinement import OutputFilter

_BATCH_INTERVAL_SECONDS = 0.1
_PIPE_PAGE_BYTES = 4096  # longer output may arrive split inside a line
_MAX_BATCH_BYTES = 2**20
_MAX_PENDING_BYTES = 2**25
_OVERFLOW_NOTICE = b"\n[Output was dropped here, since it arrived faster than it could be redacted.]\n"


class OutputGate:
    def __init__(self, output_filter: OutputFilter, sink: Callable[[bytes], None]) -> None:
        self._filter = output_filter
        self._sink = sink
        self._pending = bytearray()
        self._batch = b""  # it stays here until it is delivered, so that a cancellation loses nothing
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def feed(self, data: bytes) -> None:
        if not (self._pending or self._batch or self._filter.is_active):
            self._sink(data)
            return
        self._pending += data
        if len(self._pending) > _MAX_PENDING_BYTES:
            self._pending[: _MAX_PENDING_BYTES // 2] = _OVERFLOW_NOTICE
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._deliver_periodically())

    async def drain(self) -> None:
        """Deliver the output that has arrived so far."""
        remaining_bytes = len(self._pending) + len(self._batch)
        while remaining_bytes > 0 and (self._pending or self._batch):
            remaining_bytes -= await self._deliver_batch()

    async def close(self) -> None:
        await self.drain()
        if self._task:
            self._task.cancel()
        self._filter.close()

    async def _deliver_periodically(self) -> None:
        while self._pending:
            await self._deliver_batch()
            if len(self._pending) < _MAX_BATCH_BYTES:
                await asyncio.sleep(_BATCH_INTERVAL_SECONDS)

    async def _deliver_batch(self) -> int:
        """Return the size of the batch before filtering."""
        async with self._lock:
            if not self._batch:
                is_split = len(self._pending) >= _PIPE_PAGE_BYTES
                end = (is_split and self._pending.rfind(b"\n", 0, _MAX_BATCH_BYTES) + 1) or _MAX_BATCH_BYTES
                self._batch = bytes(self._pending[:end])
                del self._pending[:end]
            if size := len(self._batch):
                self._sink(await self._filter.filter_output(self._batch))
                self._batch = b""
            return size
