"""Output size and queue length stay small on a slow connection."""

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.tui.dialogs.debounced import INPUT_GRACE_SECONDS
from harness_tui.tui.terminal.screen_differ import ScreenDiffer
from tests.support.app import open_terminal
from tests.support.model_server import Call, Reply

STYLES = ("0", "1", "7;31", "4;38;5;7;48;5;40", "1;3;38;2;1;4;7;48;2;9;9;9", "38;2;1;4;7;48;2;9;9;9", "91;104")
SPAN_STRATEGY = st.tuples(st.sampled_from(STYLES), st.sampled_from(["ab", "a ", "  ", " │", "中", "文"]))
ROW_STRATEGY = st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 7]), st.lists(SPAN_STRATEGY, min_size=1, max_size=6))


def encode_frame(rows):
    return "".join(f"\x1b[{y};{x}H" + "".join(f"\x1b[{s}m{t}\x1b[0m" for s, t in spans) for y, x, spans in rows)


def emulate_screen(output):
    pyte.Stream(screen := pyte.Screen(20, 2)).feed(output)
    cells = (screen.buffer[y][x] for y in range(2) for x in range(20))
    return [c.bg if c.data == " " and not (c.reverse or c.underscore) else c for c in cells], screen.cursor.x


@given(st.lists(st.lists(ROW_STRATEGY, min_size=1, max_size=4).map(encode_frame), max_size=8))
@pytest.mark.slow
def test_diffed_output_renders_the_same_screen_as_full_frames(frames):
    assert emulate_screen("".join(map(ScreenDiffer().diff_output, frames))) == emulate_screen("".join(frames))


def test_a_stale_frame_and_an_unchanged_cell_are_not_sent():
    differ = ScreenDiffer()
    assert "stale" not in differ.diff_output("\x1b[1;1Hstale\x1b[1;1Hfresh words")
    assert differ.diff_output("\x1b[1;1Hfresh wards\x1b[2;2H\a") == "\x1b[1;8Ha\x1b[m\x1b[2;2H\a"


@pytest.mark.slow
async def test_queued_output_is_bounded_and_the_screen_is_correct(project):
    project.extra_env = {"SSH_CONNECTION": "1"}
    text = "".join(f"{n} 一段中文。\n\n```python\nx = {n}\n```\n" for n in range(60))
    project.set_replies(Reply(text, [Call("write_file", {"path": "a", "content": "b"})], tokens_per_second=400))
    with open_terminal(project, "--permission-mode", "ask", "go", rate=20_000) as term:
        term.wait_for_text("allow once")
        assert term.max_queued_bytes < 50_000
        wait_for_stable_screen(term)  # the grace period starts once the whole frame has crossed the link
        term.dump_screen(delay_seconds=INPUT_GRACE_SECONDS + 0.2)  # a dialog ignores input at first
        term.send_keys("n")  # the transcript behind a dialog is not repainted on a slow link
        term.wait_for_text("Done.")
        painted, written = wait_for_stable_screen(term), term.bytes_written
        term.send_keys("\x0c")
        while term.bytes_written < written + 120 * 40:
            term.dump_screen(delay_seconds=0.02)
        assert wait_for_stable_screen(term) == painted
        term.send_keys("\x03\x03")
        assert term.process.wait(30) == 0


def wait_for_stable_screen(term):
    written = None
    while written != (written := term.bytes_written):
        term.dump_screen(delay_seconds=0.4)
    return term.dump_screen()
