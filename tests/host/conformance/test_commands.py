import asyncio

import pytest

from harness_tui.core.host.commands import (
    CommandSpec,
    JobResult,
    ProcessResult,
    ProcessStartError,
    SandboxRequest,
    ShellResult,
    run_command,
)
from tests.host.conformance.support import run_script, write_files
from tests.safety.support import require_sandbox


async def test_program_gets_its_directory_environment_and_stdin(host, root):
    await write_files(host, root, {"sub/a.txt": "file "})
    script = 'cat a.txt -; printf %s "$NAME" >&2; exit 3'
    result = await host.commands.run_program(["sh", "-c", script], root / "sub", env={"NAME": "x"}, stdin=b"input")
    assert result == ProcessResult(3, b"file input", b"x")
    with pytest.raises(ProcessStartError):
        await host.commands.run_program(["true"], root / "missing")


async def start_streaming_command(host, root, text):
    """Return the id of the command, and its pending `wait_for_result`, once it has streamed its first output."""
    chunks = asyncio.Queue()
    command_id = await host.commands.start_command(CommandSpec(f"echo ready; {text}", root, root / "log"))
    waiter = asyncio.create_task(host.commands.wait_for_result(command_id, None, 1000, listener=chunks.put_nowait))
    assert await chunks.get() == "ready\n"
    return command_id, waiter


async def test_a_command_ends_by_exit_or_timeout_and_long_output_is_logged(host, root):
    def build_spec(text):
        return CommandSpec(text, root, root / "log", {"NAME": "x"})

    assert await run_command(host.commands, build_spec("echo $NAME >&2; exit 4"), None, 1000) == ShellResult(4, "x\n")
    assert (await run_command(host.commands, build_spec("sleep 600"), 0.01, 1000)).timed_out
    assert len((await run_command(host.commands, build_spec("seq 5000"), None, 1000)).text) <= 1000
    assert await host.commands.read_log_tail(root / "log", 12) == "4999\n5000\n"


async def test_cancellation_stops_a_command_and_keeps_its_output(host, root):
    script = "trap 'echo yes > stopped; exit' TERM; echo ready; sleep 600 & wait"
    chunks = asyncio.Queue()
    command_id = await host.commands.start_command(CommandSpec(script, root, root / "log"))
    waiter = asyncio.create_task(host.commands.wait_for_result(command_id, None, 1000, listener=chunks.put_nowait))
    await chunks.get()
    waiter.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiter
    assert await run_script(host, root, "until test -s stopped; do sleep 0.02; done; cat stopped") == "yes\n"
    assert (await host.commands.take_partial_output(command_id, 1000)).startswith("ready\n")


async def test_a_detached_command_becomes_a_job_that_can_be_followed(host, root):
    await run_script(host, root, "mkfifo input")
    command_id, waiter = await start_streaming_command(host, root, "cat input; exit 2")
    await host.commands.detach_command(command_id)
    assert await waiter is None
    chunks = asyncio.Queue()
    follower = asyncio.create_task(host.commands.follow_job(command_id, root / "log", 100, listener=chunks.put_nowait))
    assert await chunks.get() == "ready\n"
    await run_script(host, root, "echo more > input")
    assert await host.commands.wait_for_job(command_id) == JobResult(2)
    await follower
    assert chunks.get_nowait() == "more\n"


async def test_a_job_ends_at_its_timeout_and_descendants_can_be_stopped(host, root):
    job_id = await host.commands.start_command(CommandSpec("sleep 600", root, root / "log", is_detached=True))
    assert await host.commands.wait_for_job(job_id, 0.01) == JobResult(None, timed_out=True)
    command_id, waiter = await start_streaming_command(host, root, "sleep 600 &")
    assert (await waiter).has_running_descendants
    await host.commands.stop_command(command_id)
    assert await host.commands.wait_for_job(command_id) == JobResult(None)
    await host.commands.stop_command(command_id)


async def test_a_requested_sandbox_is_enforced(host, root):
    require_sandbox()
    await write_files(host, root, {".env": "API_TOKEN=swordfish\n"})
    for name, is_read_only in (("written", False), ("refused", True)):
        text = f"rev .env; touch {name}"
        spec = CommandSpec(text, root, root / "log", sandbox=SandboxRequest("lead", text, root, is_read_only))
        assert "hsifdrows" not in (await run_command(host.commands, spec, None, 2000)).text
    assert await run_script(host, root, "ls") == "written\n"
