"""A command's tag identifies exactly its live descendants, whatever other threads and the event loop do."""

import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness_tui.core.host.local.processes import process_tags, shell_command
from harness_tui.core.host.local.processes.process import Process
from tests.tools.conftest import list_project_processes


def read_child_lock_limit():
    return subprocess.check_output(["bash", "-c", "ulimit -x"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_LOCKS")
def test_a_child_of_another_thread_is_not_tagged():
    untagged_limit, tag = read_child_lock_limit(), process_tags.allocate_tag_range().start
    with ThreadPoolExecutor() as pool, process_tags.tag_child_processes(tag):
        assert int(read_child_lock_limit()) == tag
        wait([future := pool.submit(read_child_lock_limit)], timeout=0.1)  # it blocks until the context exits
    assert future.result() == untagged_limit


async def test_a_descendant_that_exits_while_the_event_loop_is_blocked_is_no_job(
    tool_caller, project, blocking_command, monkeypatch
):
    wait_for_descendants = Process.wait_for_descendants

    def block_past_exit_and_timeout():
        (project.root / "gate").write_text("\n")
        while list_project_processes(project):
            time.sleep(0.01)
        time.sleep(shell_command._DESCENDANT_WAIT_SECONDS)

    async def wait_with_blocked_loop(process):
        monkeypatch.setattr(Process, "wait_for_descendants", wait_for_descendants)
        asyncio.get_running_loop().call_soon(block_past_exit_and_timeout)
        await wait_for_descendants(process)

    monkeypatch.setattr(shell_command, "_DESCENDANT_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(Process, "wait_for_descendants", wait_with_blocked_loop)
    assert (await tool_caller("bash", command=f"({blocking_command}) & echo done")).text == "done"


def test_termination_waits_for_sigkill_to_take_effect_after_a_late_wake_up(monkeypatch):
    signal_numbers = []

    def record_signal(tags, signal_number, session_ids):
        signal_numbers.append(signal_number)
        return len(signal_numbers) < 3  # the process is gone after the first SIGKILL

    monkeypatch.setattr(process_tags, "GRACE_PERIOD_SECONDS", 0)
    monkeypatch.setattr(process_tags, "find_tagged_processes", lambda *_: [])
    monkeypatch.setattr(process_tags, "signal_tagged_processes", record_signal)
    list(process_tags.terminate_tagged_processes(range(0)))
    assert signal_numbers == [signal.SIGTERM, signal.SIGKILL, signal.SIGKILL]
