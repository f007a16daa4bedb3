"""Commands end completely where, as on macOS, the environment of system programs cannot be read."""

import subprocess
import sys

import pytest

from harness_tui.core.events import ToolOutput
from harness_tui.core.host.local.processes import process_tags
from tests.support.project import COMMAND, call_tool
from tests.tools.conftest import ToolCaller, list_project_processes, unblock_command
from tests.tools.test_commands import wait_for_processes_to_exit

# Only the Python process has the tag variable, so the shells have no readable tag, like /bin/bash on macOS.
UNTAGGED_SHELL_COMMAND = "exec env -u HARNESS_PROCESS TAG=$HARNESS_PROCESS bash script.sh"
SERVER_COMMAND = f"HARNESS_PROCESS=$TAG {sys.executable} -Sc 'import time; print(1); time.sleep(600)'"
SCRIPTS = {
    "sequence": f"{SERVER_COMMAND}; touch next",
    "job_control": f"set -m; sleep 600 & {SERVER_COMMAND} || touch next",
    "new_session": f"perl -MPOSIX -e 'fork and wait and exit; setsid; exec @ARGV' "
    f'sh -c "{SERVER_COMMAND}; touch next"',
}


@pytest.fixture(autouse=True)
def tag_by_variable(monkeypatch):
    monkeypatch.setattr(process_tags, "_USES_RLIMIT_TAGS", False)


@pytest.mark.parametrize("script", SCRIPTS)
async def test_interrupt_does_not_run_the_next_command(tool_caller, project, script):
    project.write_file("script.sh", SCRIPTS[script])
    tool_caller.start_call("bash", command=UNTAGGED_SHELL_COMMAND)
    await tool_caller.driver.wait_for_event(ToolOutput)
    tool_caller.driver.engine.interrupt()
    await tool_caller.wait_for_result()
    assert await wait_for_processes_to_exit(project)
    assert not (project.root / "next").exists()


@pytest.mark.slow
async def test_timeout_does_not_run_the_next_command(tool_caller, project):
    project.write_file("script.sh", SCRIPTS["sequence"])
    assert (await tool_caller("bash", command=UNTAGGED_SHELL_COMMAND, timeout=1)).error_code == "timeout"
    assert await wait_for_processes_to_exit(project)
    assert not (project.root / "next").exists()


@pytest.mark.slow
async def test_untagged_background_process_is_a_job_and_ends_with_the_app(project):
    project.write_file("script.sh", "sleep 600 >/dev/null 2>&1 &")
    tool_caller = ToolCaller(project, await project.open_engine())
    assert "is now job_1" in (await tool_caller("bash", command=UNTAGGED_SHELL_COMMAND)).text
    await tool_caller("stop_background", job_id="job_1")
    assert not list_project_processes(project)
    await tool_caller("bash", command=UNTAGGED_SHELL_COMMAND)
    await tool_caller.driver.close()
    assert not list_project_processes(project)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_LOCKS")
async def test_watchdog_ends_untagged_processes_of_a_killed_app(project, blocking_command):
    project.write_file(
        "script.sh", f"sleep 600 & HARNESS_PROCESS=$TAG sh -c '{blocking_command}; sleep 600'; touch next"
    )
    project.set_replies(call_tool("bash", command=UNTAGGED_SHELL_COMMAND))
    # With a finite hard RLIMIT_LOCKS, the app tags processes by variable.
    argv = ["bash", "-c", 'ulimit -x 1000; exec "$@"', "-", COMMAND, "-p", "Go", "--permission-mode", "bypass"]
    with subprocess.Popen(argv, cwd=project.root, env=project.env, stdin=subprocess.DEVNULL) as app:
        await unblock_command(project)
        app.kill()
    assert await wait_for_processes_to_exit(project)
    assert not (project.root / "next").exists()
