"""Operations that cross from a front end's thread to the engine's."""

import asyncio
import threading
from types import SimpleNamespace

from harness_tui.core.api.runner import ThreadedEngineRunner


async def test_an_operation_cancelled_while_the_engine_is_busy_runs_until_its_first_suspension():
    runner = ThreadedEngineRunner(SimpleNamespace(post_events=lambda events: None, deliver_pending=lambda: None))
    is_blocked, is_released, is_cancelled = (threading.Event() for _ in range(3))
    steps = []

    async def block_engine():
        is_blocked.set()
        is_released.wait(30)

    async def save_and_wait():
        steps.append("saved")
        try:
            await asyncio.Event().wait()
        finally:
            is_cancelled.set()

    blocked = runner.submit(block_engine())
    assert await asyncio.to_thread(is_blocked.wait, 30)
    cancelled = runner.submit(save_and_wait())
    cancelled.cancel()
    await asyncio.wait([cancelled])
    is_released.set()
    await blocked
    assert await asyncio.to_thread(is_cancelled.wait, 30)
    await runner.close()
    assert steps == ["saved"]
