"""A lost worker, scheduler or engine loses no completed call, and no command runs twice."""

import asyncio
import contextlib
import signal

import psutil
import pytest

from harness_tui.core.events import Activity, Alert
from tests.cluster.task_support import bash_call, list_worker_names, open_cluster_engine, script_tasks, wait_for_output
from tests.support.cluster import ScratchCluster, wait_until
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    list_agent_requests,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    write_file_call,
)

pytestmark = pytest.mark.slow
BLOCKING_COMMAND = "echo partial > partial.txt; echo running; sleep 654"


@pytest.fixture(scope="module")
def shared_machines(tmp_path_factory):
    with ScratchCluster(tmp_path_factory.mktemp("cluster"), [tmp_path_factory.getbasetemp()]) as cluster:
        yield cluster.start(worker_count=2, slots=1)


@pytest.fixture
def machines(shared_machines):
    """Two workers with one slot each. The one that the previous test killed is started again."""
    for worker in shared_machines.workers:
        if worker.process.poll() is not None:
            shared_machines.start_worker(worker, slots=1)
    wait_until(lambda: not count_blocking_commands(shared_machines), "the previous test's commands to end")
    return shared_machines


async def kill_member(machine):
    machine.signal_process()
    await asyncio.to_thread(machine.process.wait)


def count_blocking_commands(machines):
    def is_blocking_command(process):
        with contextlib.suppress(psutil.Error):
            return process.cmdline() == ["sleep", "654"]
        return False

    return sum(is_blocking_command(each) for worker in machines.workers for each in worker.list_processes())


async def test_a_task_continues_on_another_worker_without_repeating_its_command(project, machines):
    ada = [write_file_call("first.txt"), bash_call("sleep 654", run_in_background=True)]
    ada += [combine_calls(bash_call(BLOCKING_COMMAND), complete_task_call(1)), bash_call("ls"), complete_task_call(1)]
    script_tasks(project, "test -f first.txt", ada=ada)
    driver = await open_cluster_engine(project, machines)
    turn = asyncio.create_task(driver.run_turn())
    await wait_for_output(driver, "running")
    await kill_member(machines.get_worker(list_worker_names(driver, "ada")[0]))
    await turn

    _, _, interrupted, early_completion, listing, completion = list_tool_results(driver, "ada")
    assert (interrupted.error_code, early_completion.error_code) == ("interrupted", "earlier_call_failed")
    assert interrupted.text.startswith("running\n")
    assert (listing.text.split(), completion.error_code) == (["a.txt", "first.txt"], "")
    assert len(set(list_worker_names(driver, "ada"))) == 2
    assert any(
        "job_1" in request.news and "not run again" in request.news for request in list_agent_requests(project, "ada")
    )
    assert sorted(path.name for path in project.root.glob("*.txt")) == ["a.txt", "first.txt"]
    await asyncio.to_thread(wait_until, lambda: not count_blocking_commands(machines), "the commands to end")


@pytest.mark.timeout(400)
async def test_checks_spread_over_free_slots_and_start_again_if_their_worker_is_lost(project, machines):
    for worker in machines.workers:
        (worker.home / "block").touch()
    check = 'while test -f ~/block; do echo "blocked on $(hostname)"; sleep 0.5; done'
    script_tasks(project, check, ada=[write_file_call("b.txt"), complete_task_call(1)])
    driver = await open_cluster_engine(project, machines, settings={"merge": {"check": f"{check}; true"}})
    driver.engine.send("Go")
    for worker in machines.workers:
        await wait_for_output(driver, f"blocked on {worker.name}", timeout=150)
    await kill_member(machines.get_worker(list_worker_names(driver, "ada")[0]))
    for worker in machines.workers:
        (worker.home / "block").unlink()
    await driver.session.settled()
    assert [each.error_code for each in list_tool_results(driver, "ada")] == ["", ""]
    assert (project.root / "b.txt").exists()


async def test_a_killed_engine_leaves_no_command_and_continue_recovers(project, machines):
    script_tasks(project, ada=[write_file_call("first.txt"), bash_call(BLOCKING_COMMAND)])
    await (await open_cluster_engine(project, machines)).close()
    process = project.start_cli("-p", "Go")
    await asyncio.to_thread(wait_until, lambda: count_blocking_commands(machines), "the command to start")
    process.send_signal(signal.SIGKILL)
    await asyncio.to_thread(wait_until, lambda: not count_blocking_commands(machines), "the command to end")

    set_agent_scripts(project, ada=[bash_call("hostname > second.txt"), complete_task_call(1)])
    result = await asyncio.to_thread(project.run_cli, "--continue", "-p", "Go on")
    assert result.returncode == 0, result
    assert (project.root / "first.txt").exists()
    assert (project.root / "second.txt").read_text().startswith("worker")


async def test_an_edit_whose_worker_is_lost_before_the_copy_is_reported_as_interrupted(project, machines):
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": "sleep 654"}]}
    script_tasks(project, ada=[write_file_call("b.txt"), bash_call("ls")])
    settings = {"hooks": {"PostToolUse": [hook]}, "team": {"nudges": 0}}
    driver = await open_cluster_engine(project, machines, settings=settings)
    turn = asyncio.create_task(driver.run_turn())
    await asyncio.to_thread(wait_until, lambda: count_blocking_commands(machines), "the hook to start")
    await kill_member(machines.get_worker(list_worker_names(driver, "ada")[0]))
    await turn
    write, listing = list_tool_results(driver, "ada")
    assert (write.error_code, listing.text.split()) == ("interrupted", ["a.txt"])


async def test_a_guard_hook_whose_worker_is_lost_blocks_the_completion(project, machines):
    hook = {"hooks": [{"type": "command", "command": "sleep 654"}]}
    script_tasks(project, ada=[write_file_call("b.txt"), complete_task_call(1)])
    settings = {"hooks": {"TaskCompleted": [hook]}, "team": {"nudges": 0}}
    driver = await open_cluster_engine(project, machines, settings=settings)
    turn = asyncio.create_task(driver.run_turn())
    await asyncio.to_thread(wait_until, lambda: count_blocking_commands(machines), "the hook to start")
    await kill_member(machines.get_worker(list_worker_names(driver, "ada")[0]))
    await turn
    assert [each.is_error for each in list_tool_results(driver, "ada")] == [False, True]
    assert not (project.root / "b.txt").exists()


async def test_a_lost_scheduler_pauses_the_task_until_it_returns(project, machines):
    def read_by_old_path(request):
        return call_tool("read_file", path=f"{old_directories[0]}/first.txt")

    old_directories = []
    blocked_reply = BlockedReply(bash_call("true"))
    ada = [bash_call("echo first > first.txt; pwd"), blocked_reply, read_by_old_path, complete_task_call(1)]
    script_tasks(project, ada=ada)
    driver = await open_cluster_engine(project, machines)
    turn = asyncio.create_task(driver.run_turn())
    await blocked_reply.wait_for_request()
    old_directories.append(list_tool_results(driver, "ada")[0].text.strip())
    host = driver.session.agents["ada"].host
    await kill_member(machines.scheduler)
    await host.lease.wait_until_ended()
    blocked_reply.release()
    await driver.wait_for_event(Activity, lambda event: event.agent == "ada" and "scheduler" in event.detail)
    warning = await driver.wait_for_event(Alert, lambda event: "task_1 ada" in event.text and "scheduler" in event.text)
    assert warning.level == "warning"  # which a headless run prints
    await asyncio.to_thread(machines.start_scheduler)
    await turn
    assert [each.error_code for each in list_tool_results(driver, "ada")] == [""] * 4
    assert list_task_states(driver)[0][0] == "completed"
    assert (project.root / "first.txt").read_text() == "first\n"
