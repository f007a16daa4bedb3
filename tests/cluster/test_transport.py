"""Leases and calls, on a real scheduler and real workers."""

import asyncio
import random
import signal
import subprocess
import sys
from functools import partial

import pytest

from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.host.cluster.transport.cluster import DaskCluster
from harness_tui.core.host.cluster.transport.interface import LeaseLostError, SchedulerLostError, WorkerLostError
from harness_tui.core.host.cluster.transport.messages import PIECE_BYTES
from tests.cluster.probe_service import open_probe_service, read_events
from tests.support.cluster import SCHEDULER_ADDRESS, SOURCE_ROOT, ScratchCluster, wait_until
from tests.support.errors import raises_code

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """One worker with two slots. A test that kills a member starts it again."""
    with ScratchCluster(tmp_path_factory.mktemp("cluster"), [tmp_path_factory.getbasetemp()]) as machines:
        yield machines.start()


@pytest.fixture
async def cluster(machines):
    cluster = DaskCluster(machines.address, machines.credentials_file)
    yield cluster
    await cluster.close()


def acquire_lease(cluster, name, **options):
    return cluster.acquire_lease(partial(open_probe_service, name), label=name, **options)


async def start_endless_call(lease, name):
    started = asyncio.Event()
    call = asyncio.create_task(lease.call("wait_until_cancelled", name, listener=lambda _: started.set()))
    await started.wait()
    return call


async def start_waiting(cluster, name, reason="a free slot", **options):
    """Return the task of a request for a lease, once it waits for `reason`."""
    reasons = asyncio.Queue()
    task = asyncio.create_task(acquire_lease(cluster, name, on_wait=reasons.put_nowait, **options))
    while reason not in await reasons.get():
        pass
    return task


async def test_calls_pass_values_items_and_errors_of_any_size(cluster, tmp_path, capfd):
    lease = await acquire_lease(cluster, "values")
    assert await lease.call("describe_machine", tmp_path) == ("worker1", False)
    values = [random.Random(size).randbytes(size) for size in (0, 1, PIECE_BYTES - 60, PIECE_BYTES, 3 * PIECE_BYTES)]
    assert await asyncio.gather(*(lease.call("echo", value=value) for value in values)) == values
    items = []
    assert await lease.call("stream_items", [*values, *range(1000)], listener=items.append) == 1005
    assert items == [*values, *range(1000)]
    with raises_code("not_found"):
        await lease.call("raise_error", HarnessError("No such file.", "not_found"))
    with pytest.raises(PermissionError) as caught:
        await lease.call("raise_error", OSError(13, "Permission denied", "a.txt"))
    assert caught.value.filename == "a.txt"
    with pytest.raises(Exception, match=r"pickle|local object"):
        await lease.call("return_unpicklable")
    assert await lease.call("echo", tmp_path) == tmp_path
    assert capfd.readouterr() == ("", "")


async def test_cancellation_and_release_wait_for_clean_up(cluster, machines):
    lease = await acquire_lease(cluster, "release")
    first, second = await start_endless_call(lease, "first"), await start_endless_call(lease, "second")
    first.cancel()
    await asyncio.wait([first])
    assert first.cancelled()
    assert read_events(machines.workers[0])[-1] == "cleaned up first"
    with pytest.raises(ZeroDivisionError):
        await lease.call("wait_until_cancelled", "listener", listener=lambda _: 1 / 0)
    await lease.release()
    assert read_events(machines.workers[0])[-3:] == ["cleaned up listener", "cleaned up second", "closed release"]
    for call in (second, lease.call("echo", 1)):
        with pytest.raises(LeaseLostError):
            await call
    with raises_code("setup_failed"):
        await acquire_lease(cluster, "broken")


async def test_a_service_calls_the_engine(cluster):
    started, cancelled = asyncio.Event(), asyncio.Event()

    class Callbacks:
        async def repeat(self, data, count):
            return data * count

        async def deny(self):
            raise DeniedError("No.")

        async def ask_user(self):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

    lease = await acquire_lease(cluster, "callbacks", callbacks=Callbacks())
    assert await lease.call("context.call_engine", "repeat", b"ab", count=PIECE_BYTES) == b"ab" * PIECE_BYTES
    with pytest.raises(DeniedError):
        await lease.call("context.call_engine", "deny")
    call = asyncio.create_task(lease.call("context.call_engine", "ask_user"))
    await started.wait()
    call.cancel()
    await cancelled.wait()


async def test_leases_wait_for_a_slot_by_priority_and_then_in_order(cluster):
    held = [await acquire_lease(cluster, name) for name in ("a", "b")]
    requests = {name: await start_waiting(cluster, name) for name in ("cancelled", "early", "late")}
    requests["check"] = await start_waiting(cluster, "check", priority=1)
    requests.pop("cancelled").cancel()
    while len((status := await cluster.get_status()).waiting_tasks) != 3:
        pass
    assert status.waiting_tasks == ("check", "early", "late")
    assert [(worker.name, worker.slots, worker.tasks) for worker in status.workers] == [("worker1", 2, ("a", "b"))]
    lease = held[0]
    for name in status.waiting_tasks:
        await lease.release()
        lease = await requests.pop(name)
        assert not any(request.done() for request in requests.values())


async def test_a_killed_worker_ends_its_leases_and_a_restarted_one_serves_again(cluster, machines):
    idle, busy = [await acquire_lease(cluster, name) for name in ("idle", "busy")]
    call = await start_endless_call(busy, "killed")
    machines.workers[0].signal_process()
    with pytest.raises(WorkerLostError):
        await call
    assert isinstance(await idle.wait_until_ended(), WorkerLostError)
    request = await start_waiting(cluster, "again", "a worker")
    machines.start_worker(machines.workers[0], wait=False)
    assert await (await request).call("echo", 1) == 1


async def test_a_killed_scheduler_closes_services_and_members_rejoin_a_new_one(cluster, machines, capfd):
    call = await start_endless_call(await acquire_lease(cluster, "orphan"), "orphan")
    machines.scheduler.signal_process()
    with pytest.raises(SchedulerLostError):
        await call
    request = asyncio.create_task(acquire_lease(cluster, "again"))
    machines.start_scheduler(wait=False)
    assert await (await request).call("echo", 1) == 1
    assert read_events(machines.workers[0])[-2:] == ["cleaned up orphan", "closed orphan"]
    assert capfd.readouterr() == ("", "")


_ENGINE_SCRIPT = """
import asyncio, os, pathlib, sys
from functools import partial
from harness_tui.core.host.cluster.transport.cluster import DaskCluster
from tests.cluster.probe_service import open_probe_service

async def main():
    cluster = DaskCluster(sys.argv[1], pathlib.Path(sys.argv[2]))
    lease = await cluster.acquire_lease(partial(open_probe_service, "engine"), label="engine")
    await lease.call("wait_until_cancelled", "engine", listener=lambda _: os.kill(os.getpid(), 9))

asyncio.run(main())
"""


def test_a_killed_engine_leaves_no_service(machines):
    argv = [sys.executable, "-c", _ENGINE_SCRIPT, machines.address, machines.credentials_file]
    assert subprocess.run(argv, cwd=SOURCE_ROOT, env={}, check=False).returncode == -signal.SIGKILL
    expected = ["cleaned up engine", "closed engine"]
    wait_until(lambda: read_events(machines.workers[0])[-2:] == expected, "the service to close")


async def test_each_member_listens_on_one_port(cluster, machines):
    [worker] = (await cluster.get_status()).workers
    assert machines.scheduler.list_listening_ports() == [SCHEDULER_ADDRESS]
    assert machines.workers[0].list_listening_ports() == [worker.address.removeprefix("tls://")]


async def test_a_call_to_a_frozen_worker_does_not_run_after_it_thaws(tmp_path):
    """A loaded machine can only make the lease end sooner, which has the same result."""
    with ScratchCluster(tmp_path / "cluster", worker_timeout=6) as machines:
        [worker] = machines.start().workers
        cluster = DaskCluster(machines.address, machines.credentials_file)
        try:
            lease = await acquire_lease(cluster, "frozen")
            worker.freeze()
            with pytest.raises(LeaseLostError):
                await lease.call("record", "late call")
            worker.thaw()
            await acquire_lease(cluster, "thawed")
        finally:
            await cluster.close()
        assert "closed frozen" in read_events(worker)
        assert "late call" not in read_events(worker)
