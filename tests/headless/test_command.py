import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import UserMessage
from harness_tui.headless import stdin
from harness_tui.headless.report import HeadlessReporter
from harness_tui.headless.run import _run_engine, run_headless
from tests.process.support import is_alive
from tests.support.model_server import Call, Failure, Reply
from tests.support.project import call_tool


@pytest.fixture(autouse=True)
def use_chat_api(project):
    project.api = "chat"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_text_output_is_the_last_reply_without_escapes(project):
    project.set_replies(Reply("Looking.", [Call("bash", {"command": "true"})]), "All \x1b]0;title\x07done.")
    completed = project.run_cli("-p", "Explain", "--permission-mode", "bypass", stdin="\ufeffpiped\r\ntext")
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "All done.\n", "")
    assert "Explain\n\npiped\ntext" in project.requests[0].user_text


def test_json_output_lists_denials_and_an_unknown_price(project):
    project.set_replies(call_tool("write_file", path="a.txt", content="a"))
    completed = project.run_cli("-p", "Write", "--permission-mode", "ask", "--output-format", "json")
    result = json.loads(completed.stdout)
    assert (result["subtype"], result["is_error"], result["result"], result["num_turns"]) == (
        "success",
        False,
        "Done.",
        2,
    )
    assert result["total_cost_usd"] is None
    assert result["usage"]["input_tokens"] > 0
    assert [denial["tool_input"]["path"] for denial in result["permission_denials"]] == ["a.txt"]
    assert not (project.root / "a.txt").exists()


def test_stream_json_and_the_turn_limit(project):
    project.script = lambda request: call_tool("bash", command="echo again")
    completed = project.run_cli(
        "-p", "Loop", "--max-turns", "2", "--output-format", "stream-json", "--permission-mode", "bypass"
    )
    lines = [json.loads(line) for line in completed.stdout.splitlines()]
    assert [line["type"] for line in lines] == ["system", "assistant", "user", "assistant", "user", "result"]
    assert len({line["session_id"] for line in lines}) == 1
    assert "again" in lines[2]["message"]["content"][0]["content"]
    assert (completed.returncode, lines[-1]["subtype"]) == (1, "error_max_turns")


def assert_one_line_error(completed, status, *expected_fragments):
    assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (status, "", 1), completed.stderr
    assert all(fragment in completed.stderr for fragment in expected_fragments), completed.stderr


def test_missing_key_prints_one_error_line(project):
    project.api = None
    assert_one_line_error(project.run_cli("-p", "Hi"), 2, "ANTHROPIC_API_KEY")


def test_rejected_key_prints_one_error_line(project):
    project.script = lambda request: Failure(401, "bad key", "authentication_error")
    assert_one_line_error(project.run_cli("-p", "Hi"), 1, "API_KEY")


@pytest.mark.slow
def test_an_unreachable_server(project):
    with socket.socket() as endpoint:  # bound and never listening
        endpoint.bind(("127.0.0.1", 0))
        project.extra_env["BASE_URL"] = f"http://127.0.0.1:{endpoint.getsockname()[1]}/v1"
        assert_one_line_error(project.run_cli("-p", "Hi"), 1, "127.0.0.1")


def test_invalid_settings_and_usage_exit_with_2(project):
    assert_one_line_error(project.run_cli("-p", "Hi", "--permission-mode", "yolo"), 2, "yolo")
    assert_one_line_error(project.run_cli("-p"), 2, "prompt")
    assert_one_line_error(project.run_cli("Hi"), 2, "terminal")
    project.write_file(".harness/settings.yaml", "permisions:\n  deny: []\n")
    assert_one_line_error(project.run_cli("-p", "Hi"), 2, "settings.yaml", "did you mean `permissions`")


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_during_a_command_leaves_nothing_running_and_nothing_is_rerun(project, signal_number, status):
    project.set_replies(Reply(thinking="so", calls=[Call("bash", {"command": "echo $$ >> pid; exec sleep 100"})]))
    process, pids = project.start_cli("-p", "Work", "--permission-mode", "bypass"), project.root / "pid"
    wait_until(lambda: pids.exists() and pids.read_text())
    child_pid = int(pids.read_text())
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    wait_until(lambda: not is_alive(child_pid))
    if signal_number == signal.SIGKILL:
        assert project.run_cli("-c", "-p", "Go on").returncode == 0
        assert "interrupted" in project.results[0]
        assert "so" in [message.get("reasoning_content") for message in project.requests[-1].body["messages"]]
        assert len(pids.read_text().split()) == 1


async def test_sessions_are_listed_searched_exported_forked_and_deleted(project):
    project.set_replies(call_tool("bash", command="echo '```'"), "A 100% 答案.")
    engine = await project.open_engine()
    await engine.run_turn("First question")
    await engine.close()
    (session_info,) = json.loads(project.run_cli("sessions", "--json").stdout)
    assert session_info["title"] == "First question"
    assert "First" in project.run_cli("sessions", "--search", "100% 答案").stdout
    assert "First" not in project.run_cli("sessions", "--search", "1_0").stdout
    exported = project.run_cli("sessions", "export", session_info["id"][:8]).stdout
    assert "````text\n```\n````" in exported
    assert "A 100% 答案." in exported
    fork = project.run_cli("sessions", "fork", session_info["id"]).stdout.strip()
    assert project.run_cli("sessions", "delete", session_info["id"]).returncode == 0
    assert_one_line_error(project.run_cli("sessions", "export", session_info["id"]), 2, "No conversation")
    await (await project.open_engine(fork)).run_turn("Second question")
    assert "First question" in project.requests[-1].user_text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows who writes to a pipe")
def test_stdin_waits_for_a_slow_writer_but_not_for_an_idle_pipe(monkeypatch):
    monkeypatch.setattr(stdin, "IDLE_TIMEOUT_SECONDS", 0.01)
    with subprocess.Popen(["sh", "-c", "read _; echo late"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow:
        monkeypatch.setattr(sys, "stdin", slow.stdout)
        monkeypatch.setattr(stdin, "print_warning", lambda text: slow.stdin.close())
        assert stdin.read_piped_input(wait_for_eof=False) == "late\n"
    read, write = os.pipe()
    with os.fdopen(read) as endpoint, os.fdopen(write, "wb", buffering=0) as writer:
        writer.write(b"early")
        monkeypatch.setattr(sys, "stdin", endpoint)
        assert stdin.read_piped_input(wait_for_eof=False) == "early"


@pytest.fixture
def run_in_process(project, monkeypatch):
    """Provide a function for an in-process headless run, with stdin as `nohup` sets it."""

    def run_prompt(prompt, *extras):
        return run_headless(
            project.load_config(interactive=False, permission_mode="bypass"), prompt, None, "text", extras
        )

    with open(os.devnull, "w") as write_only:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", write_only)
        yield run_prompt


def test_settings_error_during_a_turn_exits_with_2(run_in_process):
    async def raise_settings_error(agent):
        raise SettingsError("Mend the settings.")

    assert run_in_process("Hi", lambda session: session.callbacks.before_request.append(raise_settings_error)) == 2


def test_a_missed_schedule_runs_once_before_the_prompt(project, run_in_process, capsys):
    project.set_replies(call_tool("schedule_cron", cron="@daily", prompt="Water the fern", recurring=False))
    run_in_process("Remind me")
    project.set_replies("Watered.", "Four.")
    assert run_in_process("Two and two?", lambda session: session.store.execute("UPDATE schedules SET due = 1")) == 0
    assert ["Water the fern" in request.news for request in project.requests[-2:]] == [True, False]
    assert capsys.readouterr().out == "Done.\nFour.\n"
    run_in_process("Anything else?")
    assert "Water the fern" not in project.requests[-1].user_text


def test_a_schedule_fires_while_the_run_waits_for_a_job(project, run_in_process):
    os.mkfifo(project.root / "gate")
    job = Call("bash", {"command": "read _ < gate", "run_in_background": True})
    schedule = Call("schedule_cron", {"cron": "@every 1s", "prompt": "Open the gate", "recurring": False})

    def choose_reply(request):
        if "Open the gate" in request.news:
            return call_tool("bash", command="echo > gate")
        return Reply("Waiting.") if request.results else Reply(calls=[job, schedule])

    project.script = choose_reply
    project.write_settings(jobs={"headless_wait": 60})
    assert run_in_process("Start") == 0
    assert "exit status 0" in project.requests[-1].user_text


def test_a_prompt_that_a_hook_blocks_is_a_failure(project, run_in_process):
    project.write_settings(hooks={"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "exit 2"}]}]})
    assert (run_in_process("Hi"), project.requests) == (1, [])


@pytest.mark.parametrize(
    ("prompt", "reply", "flags", "expected_stderr"),
    [
        ("/goal", "", {}, "There is no goal."),
        ("Go", call_tool("schedule_cron", cron="@daily", prompt="x"), {}, "--allowedTools schedule_cron\n"),
        ("Go", call_tool("write_file", path="a", content="a"), {"permission_mode": "plan"}, "write_file: Denied. "),
        ("Go", call_tool("glob", pattern="*"), {"max_budget_usd": 0.00001}, "budget of $0.00001 for"),
    ],
)
async def test_notices_and_denials_are_printed_to_stderr(project, capsys, prompt, reply, flags, expected_stderr):
    project.api = "anthropic"
    project.set_replies(reply)
    config = project.load_config(interactive=False, **flags)
    await _run_engine(config, UserMessage(prompt), "", HeadlessReporter("text", config), ())
    assert expected_stderr in capsys.readouterr().err
