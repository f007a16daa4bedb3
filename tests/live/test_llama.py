"""The installed command against a real model behind llama.cpp's server."""

import json
import shlex
import subprocess
import sys
import time

import pytest

from harness_tui.core.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from tests.live.conftest import CONTEXT_WINDOW
from tests.support.project import COMMAND
from tests.support.requirements import require_program

pytestmark = pytest.mark.live
TASK = "Create hello.py, a Python script that prints Hello, world!"
TIMEOUT_SECONDS = 900


def run_hello_script(project):
    return subprocess.run([sys.executable, "hello.py"], cwd=project.root, capture_output=True, text=True).stdout


def test_headless_creates_a_file(llama):
    result = llama.run_cli("-p", TASK, "--output-format", "stream-json", "--max-turns", "4", timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert run_hello_script(llama) == "Hello, world!\n", result.stdout
    assert json.loads(result.stdout.splitlines()[-1])["usage"]["cache_read_input_tokens"] > 0


@pytest.mark.parametrize("api", ["chat"], indirect=True)
def test_the_app_creates_a_file_once_it_is_approved(llama, tmp_path):
    require_program("tmux")

    def run_tmux(*arguments):
        command = ["tmux", "-S", tmp_path / "tmux", *arguments]
        return subprocess.run(command, cwd=llama.root, env=llama.env, capture_output=True, text=True).stdout

    def wait_for_screen(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition(screen := run_tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline and screen and "Pane is dead" not in screen, run_tmux(
                "capture-pane", "-pS-"
            )
            time.sleep(0.5)
        return screen

    run_tmux("new-session", "-d", "-x", "120", "-y", "40", shlex.join([COMMAND, "--permission-mode", "ask"]))
    run_tmux("set-option", "remain-on-exit", "on")
    try:
        wait_for_screen(lambda screen: "smollm2" in screen)
        run_tmux("send-keys", "-l", TASK)
        wait_for_screen(lambda screen: TASK in screen)
        run_tmux("send-keys", "Enter")
        assert "hello.py" in wait_for_screen(lambda screen: "Permission" in screen)
        assert not (llama.root / "hello.py").exists()
        time.sleep(1.5)  # the dialog ignores input during its grace period
        run_tmux("send-keys", "y")
        print(wait_for_screen(lambda screen: "✓ write_file" in screen))
    finally:
        run_tmux("kill-server")
    assert run_hello_script(llama) == "Hello, world!\n"


@pytest.mark.parametrize("api", ["chat"], indirect=True)
async def test_real_overflow_is_recovered_from(llama):
    """`context_window` exceeds the server's real window, so only the server's error reveals the overflow."""
    driver = await llama.open_engine(mode="auto", context_window=16_000, interactive=False)
    lead = driver.session.lead
    await lead.model.ensure_ready()
    lead.conversation.append(UserMessage("Read the logs."))
    for n in range(6):
        lines = "".join(f"{n}:{line} request served in {line * 7} ms\n" for line in range(40))
        lead.conversation.append(AssistantMessage((ToolCall(f"call_log_{n}x", "read_file", {"path": f"{n}.log"}),)))
        lead.conversation.append(ToolResult(f"call_log_{n}x", "read_file", lines))
    lead.conversation.append(AssistantMessage((Text("I read the logs."),)))
    driver.engine.send(TASK)
    end = await lead.wait_until_idle()
    assert (end.outcome, lead.model.window) == ("done", CONTEXT_WINDOW), end.text
    assert lead.conversation.list_epochs() and TASK in str(lead.conversation.messages)
