"""`run_concurrently` leaves no coroutine running when it raises."""

import asyncio

import pytest

from harness_tui.core.locks import run_concurrently


async def test_first_exception_is_raised_after_both_have_ended():
    second_failed = asyncio.Event()

    async def fail_last():
        await second_failed.wait()
        await asyncio.sleep(0)
        raise KeyError

    async def fail_at_once():
        second_failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        await run_concurrently(fail_last(), fail_at_once())


async def test_cancellation_waits_for_the_cleanup_of_both():
    started, finished_counts = asyncio.Event(), []

    async def wait_then_clean_up(step_count):
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            for _ in range(step_count):
                await asyncio.sleep(0)
            finished_counts.append(step_count)

    task = asyncio.create_task(run_concurrently(wait_then_clean_up(0), wait_then_clean_up(20)))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert finished_counts == [0, 20]
