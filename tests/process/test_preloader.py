"""Launches from the preloader, on a copy of the package, since an editable installation has none."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

import harness_tui
from harness_tui.process import sockets
from harness_tui.process.preloaders import list_preloaders
from tests.process.support import (
    is_alive,
    is_terminal_restored,
    list_socket_paths,
    start_in_background,
    wait_for_session,
    wait_until,
)
from tests.support.app import open_terminal
from tests.support.project import COMMAND, KEY, call_tool
from tests.support.requirements import require_dependency, require_program

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the preloader is for Linux")]

REPORT_COMMAND = """grep -qa fork_server /proc/$PPID/cmdline && echo warm > ../start || echo cold > ../start
{ env | sort; pwd; umask; ulimit -a | grep -v locks; ulimit -Ha; nice; readlink /proc/self/ns/net
  grep -E '^(Sig(Ign|Blk)|NoNewPrivs)' /proc/self/status; } > ../report"""
SDK_SCRIPT = """import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient
async def main():
    async with ClaudeSDKClient(ClaudeAgentOptions(cli_path=sys.argv[1], permission_mode="bypassPermissions")) as client:
        for prompt in ("First", "Second"):
            await client.query(prompt)
            print([message async for message in client.receive_response()][-1].result)
asyncio.run(main())"""
CONNECT_SCRIPT = """import os, sys
from harness_tui.process import sockets
for path in sys.argv[1:]:
    if channel := sockets.connect(path):
        channel.send("get_status")
    print("reached" if channel and channel.receive() else "blocked")"""


@pytest.fixture
def package_copy(project, tmp_path):
    shutil.copytree(Path(harness_tui.__file__).parent, tmp_path / "site/harness_tui")
    project.extra_env["PYTHONPATH"] = str(tmp_path / "site")
    project.api = "chat"  # its SDK loads fastest
    return tmp_path / "site/harness_tui"


@pytest.fixture
def preloader_pid(project, package_copy):
    with open_terminal(project) as term:
        term.wait_for_text("context")
        term.send_keys("\x03\x03")
        assert term.process.wait(30) == 0
    ((path, pid),) = wait_until(list_preloaders, "the preloader").items()
    with closing(sockets.connect(path)) as channel:
        channel.receive()  # it listens during its imports, for which a client waits only a limited time
    return pid


def run_report(project, shell_prefix=""):
    """Run a headless turn after `shell_prefix`, and return how it started and all that a caller can observe."""
    project.set_replies(call_tool("bash", command=REPORT_COMMAND), "Déjà vu.")
    argv = ["bash", "-c", f'{shell_prefix} "$0" -p go --permission-mode bypass', COMMAND]
    result = subprocess.run(argv, cwd=project.root, env=project.env, input=b"piped text", capture_output=True)
    assert "piped text" in project.requests[-1].user_text, result.stderr
    report = (project.root.parent / "report").read_text(errors="backslashreplace")
    return (project.root.parent / "start").read_text().strip(), (
        report,
        result.returncode,
        result.stdout,
        result.stderr,
    )


async def test_a_run_is_the_same_warm_and_cold_and_any_difference_starts_cold(project, preloader_pid):
    inherited_state = "umask 027; ulimit -Sn 300; ulimit -c 0; trap '' USR1; export GREETING=$'a\\xffb'; exec"
    warm = run_report(project, inherited_state)
    cold = run_report(project, inherited_state.replace("exec", "exec 7</dev/null; exec"))
    assert (warm[0], cold[0]) == ("warm", "cold")
    assert warm[1] == cold[1] and "0027" in warm[1][0]
    assert project.run_cli("-p", "--resume", "nonesuch", "go").returncode == 2
    assert run_report(project, "ionice -c 3")[0] == "cold"
    assert KEY not in str(psutil.Process(preloader_pid).environ())

    script = "from harness_tui.process.preloader_discovery import find_matching_socket as find; print(find())"
    prefixes = ["exec", "nice", "setpriv --no-new-privs", "unshare -Urm", "TEXTUAL_FPS=3", "ulimit -s 4000; exec"]
    paths = [
        subprocess.check_output(["bash", "-c", f'{prefix} "$0" -c "$1"', sys.executable, script], env=project.env)
        for prefix in prefixes
    ]
    assert len(set(paths)) == len(paths) and paths[0].decode().strip() in list_preloaders()

    # Both ends compare the whole description, whatever the socket's name.
    os.link(paths[0].strip(), paths[2].strip())
    start, (report, *_) = run_report(project, "setpriv --no-new-privs")
    assert start == "cold" and "NoNewPrivs:\t1" in report


async def test_the_agent_sdk_drives_a_warm_run(project, preloader_pid):
    script = project.write_file("script.py", SDK_SCRIPT)
    project.set_replies(call_tool("bash", command=REPORT_COMMAND), "One.", "Two.")
    argv = [sys.executable, str(script), COMMAND]
    result = subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True, text=True, timeout=90)
    assert result.stdout.split() == ["One.", "Two."], result.stderr
    assert (project.root.parent / "start").read_text().strip() == "warm"
    assert project.run_cli("-v").stdout.split() == ["harness-tui", harness_tui.__version__]


async def test_signals_reach_a_warm_run_and_the_setting_turns_it_off(project, preloader_pid):
    for signal_number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        project.set_replies(call_tool("bash", command="echo $$ $PPID > pids.new; mv pids.new pids; exec sleep 100"))
        with project.start_cli("-p", "go", "--permission-mode", "bypass") as client:
            wait_until((project.root / "pids").exists)
            command, session = (psutil.Process(int(pid)) for pid in (project.root / "pids").read_text().split())
            (project.root / "pids").unlink()
            assert session.ppid() == preloader_pid
            client.send_signal(signal.SIGTSTP)
            processes = (session, psutil.Process(client.pid))
            wait_until(lambda processes=processes: all(each.status() == psutil.STATUS_STOPPED for each in processes))
            client.send_signal(signal_number)
            client.send_signal(signal.SIGCONT)
            assert client.wait(30) == status
        wait_until(lambda pids=(command.pid, session.pid): not any(map(is_alive, pids)))

    project.extra_env["EDITOR"] = "echo edited < /dev/tty >"
    with open_terminal(project) as term:
        term.wait_for_text("context")
        assert psutil.Process(wait_for_session(project)["pid"]).ppid() == preloader_pid
        term.send_keys("\x07")
        term.wait_for_text("› edited")
        term.send_keys("\x03\x03")
        assert term.process.wait(30) == 0 and is_terminal_restored(term)

    assert f"pid {preloader_pid}" in project.run_cli("preloader").stdout
    project.write_settings(session={"preload": False})
    assert run_report(project)[0] == "cold" and not is_alive(preloader_pid)


async def test_an_upgrade_retires_the_preloader_and_spares_its_sessions(project, package_copy, preloader_pid):
    session_id = start_in_background(project, "--permission-mode", "bypass")
    for path in (package_copy / "core").glob("*/**/*.py"):
        path.write_text("raise SystemExit('the new version')")
    project.set_replies(call_tool("bash", command="echo old > version"))
    assert project.run_cli("send", session_id, "go").returncode == 0
    wait_until((project.root / "version").exists)
    assert "the new version" in project.run_cli("-p", "go").stderr
    wait_until(lambda: not is_alive(preloader_pid))
    assert wait_for_session(project, state="idle")["id"] == session_id


async def test_a_preloader_that_starts_second_leaves_the_first_one_listening(project):
    """A session that quits right after it opens requests one twice, before the first is listening."""
    script = (
        "import sys; from harness_tui.process.preloader import Preloader\n"
        "Preloader(sys.argv[1], 60, None).run(lambda: print('started', flush=True))"
    )
    argv = [sys.executable, "-c", script, sockets.find_socket_directory()]
    with ExitStack() as stack:
        processes = []
        for expected_output in (b"started\n", b""):
            processes.append(process := stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE)))
            stack.callback(process.kill)
            assert process.stdout.readline() == expected_output
        assert processes[1].wait(30) == 0
        assert list(list_preloaders().values()) == [processes[0].pid] and len(list_socket_paths(project)) == 1


async def test_an_idle_preloader_exits(project, package_copy):
    project.write_settings(session={"idle_timeout_minutes": 0.002})
    with open_terminal(project) as term:
        term.wait_for_text("context")
        term.send_keys("/detach\r")
        assert term.process.wait(30) == 0
    (pid,) = wait_until(list_preloaders, "the preloader").values()
    wait_until(lambda: not is_alive(pid) and not list_socket_paths(project))


async def test_a_sandboxed_command_reaches_no_socket(project, preloader_pid):
    require_program("bwrap")
    start_in_background(project)
    socket_paths = " ".join(map(str, list_socket_paths(project)))
    project.write_file("connect.py", CONNECT_SCRIPT)
    project.commit_all()

    def list_outcomes(*args, **sandbox):
        project.write_settings(sandbox=sandbox)
        project.set_replies(call_tool("bash", command=f"{sys.executable} connect.py {socket_paths}"))
        result = project.run_cli("-p", "go", *args)
        require_dependency(result.returncode == 0 and project.results, "a working sandbox")
        return project.results[0].split()

    assert list_outcomes("--permission-mode", "bypass") == ["reached", "reached"]
    assert list_outcomes() == ["blocked", "blocked"]
    assert list_outcomes(unix_sockets=True, network=True) == ["blocked", "blocked"]
    exposed = [str(project.home / "harness"), str(project.home / "harness/run")]
    assert list_outcomes(unix_sockets=True, readable=exposed) == ["blocked", "blocked"]


async def test_quitting_before_the_conversation_opens_leaves_a_preloader(project, package_copy):
    with open_terminal(project, "/quit") as term:
        assert term.process.wait(30) == 0
    wait_until(list_preloaders, "the preloader")
