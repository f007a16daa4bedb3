"""The installed command in a real terminal."""

import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from tests.process.support import is_alive, is_terminal_restored
from tests.support.app import open_terminal
from tests.support.model_server import Call, Reply
from tests.support.project import KEY, call_tool
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


def test_the_first_frame_imports_no_slow_modules():
    script = "import sys, harness_tui.command_line, harness_tui.tui.launch, harness_tui.tui.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    third_party_pattern = r"anthropic|openai|mcp|httpx|markdown_it|pygments\.lexer|sqlite3|psutil|yaml|watchfiles"
    internal_pattern = r"harness_tui\.(core\.(engine|agent|store|features)|tui\.(commands|panels|modals))"
    assert [name for name in loaded if re.match(rf"({third_party_pattern}|{internal_pattern})\b", name)] == []


async def test_the_editor_suspension_and_quitting_without_colour(project):
    project.extra_env = {"NO_COLOR": "1", "EDITOR": "sed -i s/draft/edited/"}
    with open_terminal(project) as term:
        term.wait_for_text("context")
        term.send_keys("a draft\x07")
        term.wait_for_text("› a edited")
        term.send_keys("\x1b[13;2umore\r")
        term.wait_for_text("Done.")
        assert "a edited\nmore" in project.requests[0].user_text
        term.send_keys("\x1a")
        while psutil.Process(term.process.pid).status() != psutil.STATUS_STOPPED:
            term.dump_screen(delay_seconds=0.02)
        assert is_terminal_restored(term)
        written = len(term.output)
        term.process.send_signal(signal.SIGCONT)
        while not all(part in term.output[written:] for part in (b"Done.", b"Jobs", b"\x1b]2;")):  # full repaint
            assert term.process.poll() is None
            term.dump_screen(delay_seconds=0.02)
        term.send_keys("back")
        term.wait_for_text("› back")
        term.send_keys("\x03\x03")
        assert term.process.wait(30) == 0 and is_terminal_restored(term)
        assert b"harness-tui --resume" in term.output and not re.search(rb"[\[;][34]8;[25];", term.output)


async def test_approval_notifies_and_incremental_paint_equals_a_full_frame(project):
    text = "一段中文。\n\n```python\nx = 1\n```\n" * 20
    project.set_replies(Reply(text, [Call("write_file", {"path": "a", "content": "b"})], tokens_per_second=400))
    with open_terminal(project, "--permission-mode", "ask") as term:
        term.wait_for_text("sandbox")
        term.send_keys("\x1b[Ogo\rhalf typed")  # the window loses the focus first
        term.wait_for_text("needs you (ctrl+y)")
        term.wait_for_text("! needs you")
        assert b"\x1b]9;harness-tui: lead needs you\x07\x07" in term.output and b"\x1b]2;! needs you" in term.output
        painted, written = term.dump_screen(delay_seconds=0.3), term.bytes_written
        term.send_keys("\x0c")
        while term.bytes_written < written + 120 * 40:
            term.dump_screen(delay_seconds=0.02)
        assert term.dump_screen(delay_seconds=0.3) == painted


@pytest.mark.parametrize(("termination", "status"), [("signal", 143), ("hang-up", 129)])
async def test_a_termination_signal_leaves_no_process(project, termination, status):
    project.set_replies(call_tool("bash", command="echo $$ > pid; echo $((6*7))ok; exec sleep 100"))
    with open_terminal(project, "--permission-mode", "bypass", "go") as term:
        term.wait_for_text("42ok")
        child_pid = int((project.root / "pid").read_text())
        term.process.send_signal(signal.SIGTERM if termination == "signal" else signal.SIGHUP)
        assert term.process.wait(30) == status and is_terminal_restored(term)
        assert not is_alive(child_pid)


async def test_a_stalled_terminal_blocks_neither_tools_nor_signals(project):
    project.set_replies(call_tool("bash", command="touch worked"))
    with open_terminal(project, "--permission-mode", "bypass") as term:
        term.wait_for_text("context")
        with Path(psutil.Process(term.process.pid).terminal()).open("wb") as line:
            termios.tcflow(line, termios.TCOOFF)
        term.send_keys("go\r")
        while not (project.root / "worked").exists():
            term.dump_screen(delay_seconds=0.02)
        term.process.terminate()
        assert term.process.wait(30) == 143


async def test_a_crash_restores_the_terminal_and_prints_no_key(project):
    script = f"""
from harness_tui import cli
from harness_tui.tui.prompt.widget import Prompt
def press(self, key, secret={KEY!r}):
    raise ValueError(secret)
Prompt.process_key = press
cli.main()
"""
    with Terminal([sys.executable, "-c", script], project.env, project.root) as term:
        term.wait_for_text("context")
        term.send_keys("x")
        assert term.process.wait(30) == 1 and is_terminal_restored(term)
        assert b"The app crashed (ValueError)" in term.output
        log = (project.load_config().paths.log_directory / "harness.log").read_text()
        assert "Traceback" in log and KEY not in log + term.output.decode() and b"Traceback" not in term.output


async def test_an_unknown_session_id_prints_one_error_line(project):
    with open_terminal(project, "--resume", "nonesuch") as term:
        assert term.process.wait(30) == 2 and is_terminal_restored(term)
        assert b"has the id 'nonesuch'" in term.output


async def test_terminal_size_ignores_columns_and_lines_variables(project):
    project.extra_env = {"COLUMNS": "60", "LINES": "10"}
    with open_terminal(project) as term:
        term.wait_for_text("Jobs")
        assert len(term.dump_screen().splitlines()[0].rstrip()) == 120
