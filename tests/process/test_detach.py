"""Detaching, attaching and hang-ups, with the command in real terminals."""

import os
import re
import signal
import termios
from pathlib import Path

import psutil
import pytest

from tests.process.support import (
    is_alive,
    is_terminal_restored,
    list_sessions,
    list_socket_paths,
    start_in_background,
    wait_for_session,
    wait_until,
)
from tests.support.app import answer_terminal_dialog, open_terminal
from tests.support.project import call_tool
from tests.team.support import BlockedReply, find_files

pytestmark = pytest.mark.slow


async def test_work_continues_while_detached_and_attach_restores_the_draft(project):
    reply = BlockedReply("Written while away.")
    project.set_replies(reply)
    with open_terminal(project, "--permission-mode", "bypass", "go") as first:
        first.wait_for_text("context")
        first.send_keys("/detach\r")
        assert first.process.wait(30) == 0 and is_terminal_restored(first)
        status = wait_for_session(project, state="working", attached=False)
        assert f"harness-tui attach {status['id'][:8]}".encode() in first.output
    reply.release()
    wait_for_session(project, state="idle")
    with open_terminal(project, "attach", size=(90, 20)) as second:
        second.wait_for_text("Written while away.")
        second.send_keys("half a 想法")
        second.wait_for_text("› half a 想法")
        assert len(second.dump_screen().splitlines()[0]) == 90

        project.extra_env = {"COLORTERM": "", "SSH_CONNECTION": "1", "EDITOR": "sed -i s/half/all/"}
        with open_terminal(project, "--continue", size=(130, 30)) as third:
            third.wait_for_text("› half a 想法")
            assert second.process.wait(30) == 0 and is_terminal_restored(second)
            assert b"another terminal took over" in second.output
            third.send_keys("\x07")
            third.wait_for_text("› all a 想法")
            third.resize(100, 25)
            wait_until(lambda: len(third.dump_screen(0.05).splitlines()[0]) == 100)
            assert b"38;5;" in third.output and b"38;2;" not in third.output
            third.send_keys("\x03\x03")
            assert third.process.wait(30) == 0
    assert list_socket_paths(project) == []
    wait_until(lambda: not is_alive(status["pid"]), "the session to exit")  # a client waits only for its socket


async def test_an_approval_waits_for_a_terminal_and_then_takes_a_key(project):
    project.write_settings(hooks={"Notification": [{"hooks": [{"type": "command", "command": "cat > notified"}]}]})
    project.set_replies(call_tool("write_file", path="a.txt", content="b"))
    session_id = start_in_background(project, "--permission-mode", "ask", "go")
    assert "a.txt" in wait_for_session(project, id=session_id, state="needs_input")["waiting_for"]
    wait_until((project.root / "notified").exists)
    with open_terminal(project, "attach", session_id[:4]) as term:
        term.wait_for_text("allow once")
        answer_terminal_dialog(term, "y")
        term.wait_for_text("Done.")
        assert (project.root / "a.txt").read_text() == "b"
        assert project.run_cli("stop", session_id).returncode == 0
        assert term.process.wait(30) == 143 and is_terminal_restored(term)


async def test_a_stalled_terminal_does_not_block_a_takeover(project):
    with open_terminal(project, "go") as first:
        first.wait_for_text("Done.")
        with Path(psutil.Process(first.process.pid).terminal()).open("wb") as line:
            termios.tcflow(line, termios.TCOOFF)
        first.send_keys("\x0c" * 40 + "unseen")
        with open_terminal(project, "attach") as second:
            second.wait_for_text("› unseen")
            assert first.process.wait(30) == 0


async def test_a_killed_client_stops_the_session_and_continue_waits_for_it(project):
    hook = {"type": "command", "command": "touch closing; until [ -e proceed ]; do sleep 0.02; done", "timeout": 30}
    project.write_settings(hooks={"SessionEnd": [{"hooks": [hook]}]})
    with open_terminal(project, "go") as first:
        first.wait_for_text("Done.")
        pid = wait_for_session(project)["pid"]
        first.process.kill()
        wait_until((project.root / "closing").exists)
        with open_terminal(project, "--continue") as second:
            wait_until(lambda: second.is_raw_mode)
            second.send_keys("typed earlx\x7fy")
            second.wait_for_text("› typed early")
            assert is_alive(pid)
            project.write_file("proceed", "")
            second.wait_for_text("Done.")
            second.wait_for_text("│ › typed early")
        assert is_terminal_restored(first) and not is_alive(pid)


async def test_hang_up_can_detach_and_an_idle_session_exits_with_its_draft_saved(project):
    project.write_settings(session={"on_hangup": "detach", "idle_timeout_minutes": 0.005})
    command = "until [ -e proceed ]; do sleep 0.02; done"
    project.set_replies(call_tool("bash", command=command, run_in_background=True))
    with open_terminal(project, "--permission-mode", "bypass", "go") as term:
        term.wait_for_text("Done.")
        term.send_keys("unsent")
        term.wait_for_text("› unsent")
        term.process.send_signal(signal.SIGHUP)
        assert term.process.wait(30) == 129
        term.dump_screen(delay_seconds=0.7)  # more than two idle timeouts
    status = wait_for_session(project, attached=False, waiting_for="1 job")
    project.write_file("proceed", "")
    wait_until(lambda: not is_alive(status["pid"]))
    assert "unsent" in (project.load_config().paths.project / "history.jsonl").read_text()


async def test_quitting_offers_to_detach_and_sessions_switches(project):
    project.set_replies("First reply.", call_tool("bash", command="sleep 100", run_in_background=True))
    other_id = start_in_background(project, "the other one")
    wait_for_session(project, state="idle")
    with open_terminal(project, "--permission-mode", "bypass", "the busy one") as term:
        term.wait_for_text("Done.")
        term.send_keys("/sessions\r")
        term.wait_for_text("the other one")
        term.send_keys("other\r")
        term.wait_for_text("First reply.")
        busy_id = wait_for_session(project, attached=False, state="working")["id"]
        term.send_keys(f"/resume {busy_id}\r")
        wait_for_session(project, id=busy_id, attached=True)
        term.send_keys("\x03\x03")
        term.wait_for_text("Still working: 1 job")
        answer_terminal_dialog(term, "d")
        assert term.process.wait(30) == 0 and is_terminal_restored(term)
    assert {each["id"] for each in list_sessions(project)} == {other_id, busy_id}


async def test_a_killed_session_restores_the_terminal_and_leaves_no_entry(project):
    with open_terminal(project, "go") as term:
        term.wait_for_text("Done.")
        os.kill(wait_for_session(project)["pid"], signal.SIGKILL)
        assert term.process.wait(30) == 137 and is_terminal_restored(term)
    assert list_sessions(project) == [] and list_socket_paths(project) == []
    assert project.run_cli("-p", "-c", "again").returncode == 0
    assert re.search("go.*again", project.requests[-1].user_text, re.DOTALL)


async def test_scripts_send_to_and_stop_a_background_session(project):
    session_id = start_in_background(project)
    assert project.run_cli("send", session_id[:8], "!touch", "executed").returncode == 0
    wait_until(lambda: project.requests)
    assert project.run_cli("send", session_id, "-", stdin="\ufeffpiped\r\ntext").returncode == 0
    wait_until(lambda: "piped\ntext" in project.requests[-1].user_text)
    assert start_in_background(project, "--continue", "third") == session_id
    wait_until(lambda: "third" in project.requests[-1].user_text)
    assert not (project.root / "executed").exists()

    status = wait_for_session(project, state="idle", directory=str(project.root), title="!touch executed")
    assert status["cost_usd"] > 0 and session_id[:8] in project.run_cli("ps").stdout
    assert project.run_cli("-p", "-c", "again").returncode == 1
    assert project.run_cli("--bg", "-c", "--permission-mode", "plan", "restricted").returncode == 1
    os.kill(status["pid"], signal.SIGSTOP)
    assert project.run_cli("stop", session_id).returncode == 0
    assert not is_alive(status["pid"])
    for arguments in (("stop", session_id), ("send", session_id, "hi"), ("attach",), ("--bg", "-p", "hi")):
        assert project.run_cli(*arguments).returncode == 2


async def test_a_background_start_reports_its_failure(project):
    project.api = None
    result = project.run_cli("--bg", "go")
    assert (result.returncode, result.stdout, list_socket_paths(project)) == (2, "", [])


async def test_piped_input_reaches_a_background_session_in_a_worktree_and_attach_finds_it(project):
    project.commit_all()
    project.set_replies("Read the piped text.")
    result = project.run_cli("--bg", "--worktree", "fix", "--permission-mode", "bypass", stdin="!touch created\n")
    assert result.returncode == 0, result.stderr
    with open_terminal(project, "attach") as term:
        term.wait_for_text("Read the piped text.")
        assert "!touch created" in project.requests[0].user_text
        wait_for_session(project, state="idle")
        assert not find_files(project.root.parent, "created")
