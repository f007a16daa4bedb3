"""An edit changes only the requested bytes, and never overwrites content that the agent has not read."""

import asyncio
import codecs
import os
import subprocess
from unittest import mock

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import RequestOpened
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.files import byte_slices, edits, splices
from harness_tui.core.host.local.files.encoding import decode_lossless, normalize_newlines, replace_undecodable
from harness_tui.core.safety.requests import PermissionAnswer
from tests.support.errors import raises_code
from tests.support.project import KEY
from tests.tools.conftest import ToolCaller

BOM = codecs.BOM_UTF8
EDIT_CASES = {
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "a\nnew\nb", b"a\r\nnew\r\nb\r\nc\r\n"),
    "crlf, one line becomes two": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "crlf sent to an lf file": (b"a\nb\n", "a\r\nb", "x\r\nb", b"x\nb\n"),
    "mixed ends": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nD", b"a\r\nB\nc\r\nD\n"),
    "cr": (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
    "from a line end": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "bom": (BOM + b"one\ntwo\n", "one", "1", BOM + b"1\ntwo\n"),
    "no final newline": (b"a\nb", "a", "x", b"x\nb"),
    "latin-1": (b"caf\xe9\nx = 1\n", "x = 1", "x = 2", b"caf\xe9\nx = 2\n"),
    "latin-1 in the match": (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
    "gbk": ("# 中文\nx\n".encode("gbk"), "x", "y", "# 中文\ny\n".encode("gbk")),
    "utf-16": ("é\r\nb\r\n".encode("utf-16"), "é\nb", "é\n中", "é\r\n中\r\n".encode("utf-16")),
    "utf-16-be": ("\ufeffa\n".encode("utf-16-be"), "a", "b", "\ufeffb\n".encode("utf-16-be")),
    "no escapes": (b"a\n", "a", r"\1 $& \n", b"\\1 $& \\n\n"),
    "form feed and separators": ("a\f\u2028b\x85\n".encode(), "b", "c", "a\f\u2028c\x85\n".encode()),
}


async def test_an_edit_keeps_every_other_byte(tool_caller, project):
    for index, (case, (before, old, new, after)) in enumerate(EDIT_CASES.items()):
        path = project.write_file(f"{index}.txt", before)
        read = await tool_caller("read_file", path=path.name)
        result = await tool_caller("edit_file", path=path.name, old_text=old, new_text=new)
        assert not {"\ufeff", "\r"} & set(read.text), case
        assert (result.is_error, path.read_bytes()) == (False, after), case


async def test_links_and_modes_remain(tool_caller, project):
    script, other = project.write_file("run.sh", "echo one\n"), project.write_file("other.txt", "one\n")
    script.chmod(0o755)
    (project.root / "link").symlink_to("run.sh")
    (project.root / "twin").hardlink_to(other)
    result = await tool_caller("edit_file", path="link", old_text="one", new_text="two")
    await tool_caller("edit_file", path="twin", old_text="one", new_text="a longer text")
    await tool_caller("edit_file", path="twin", old_text="a longer text", new_text="2")
    assert (result.summary, result.diff.splitlines()[-2:]) == ("+1 −1", ["-echo one", "+echo two"])
    assert (project.root / "link").is_symlink()
    assert (script.read_text(), script.stat().st_mode & 0o777, other.read_text()) == ("echo two\n", 0o755, "2\n")
    assert sorted(os.listdir(project.root)) == ["link", "other.txt", "run.sh", "twin"]  # noqa: PTH208


async def test_a_failed_edit_names_its_cause_and_changes_nothing(tool_caller, project):
    content = (
        "all:\n\tcc main.c\n\techo “done”  \nx = 1\nx = 1\naaa\ncafe\u0301 au\u200b lait\n"
        + "and " * 90
        + "a “quick” fox\n"
    )
    path = project.write_file("Makefile", content)
    for old, expected in {
        "all:\n    cc main.c": "Line 2 has tabs where old_text has spaces. The nearest lines:\n1\tall:\n2\t\tcc main.c",
        "“done”\nx": "Line 3 differs in trailing whitespace",
        'echo "done"': "another kind of quote",
        "1\tall:": "line numbers",
        "CC MAIN.C": "2\t\tcc main.c",
        "x = 1": "2 times in Makefile (lines 4, 5)",
        "aa": "2 times",
        "café au lait": "invisible or look alike (U+00E9, U+0301, U+200B)",
        'a "quick" fox': "and a “quick” fox",
        "unheard of": "Nothing like it",
        "": "old_text is empty",
    }.items():
        result = await tool_caller("edit_file", path="Makefile", old_text=old, new_text="z")
        assert result.is_error
        assert expected in result.text
    assert path.read_text() == content
    assert (
        "in 2 places"
        in (await tool_caller("edit_file", path="Makefile", old_text="x =", new_text="y =", replace_all=True)).text
    )


async def test_encodings_are_never_mixed(tool_caller, project):
    path = project.write_file("old.txt", b"caf\xe9\n")
    await tool_caller("read_file", path="old.txt")
    assert (
        await tool_caller("edit_file", path="old.txt", old_text="caf", new_text="thé")
    ).error_code == "invalid_encoding"
    assert (await tool_caller("write_file", path="old.txt", content="caf\ufffd!\n")).error_code == "invalid_encoding"
    assert path.read_bytes() == b"caf\xe9\n"


async def test_a_rewritten_file_keeps_its_bom_and_line_endings(tool_caller, project):
    path = project.write_file("a.bat", BOM + b"one\r\n")
    await tool_caller("read_file", path="a.bat")
    await tool_caller("write_file", path="a.bat", content="two\nthree\n")
    assert path.read_bytes() == BOM + b"two\r\nthree\r\n"


async def test_only_a_fully_read_unchanged_file_can_be_replaced(tool_caller, project):
    path = project.write_file("a.txt", "1\n2\n3\n")
    assert (await tool_caller("write_file", path="a.txt", content="x")).error_code == "file_not_read"
    await tool_caller("read_file", path="a.txt", limit=2)
    assert (await tool_caller("write_file", path="a.txt", content="x")).is_error
    await tool_caller("read_file", path="a.txt", offset=3)
    path.write_text("the user's\n")
    assert (await tool_caller("write_file", path="a.txt", content="x")).error_code == "file_changed"
    assert (await tool_caller("edit_file", path="a.txt", old_text="user", new_text="x")).error_code == "file_changed"
    assert path.read_text() == "the user's\n"
    await tool_caller("read_file", path="a.txt")
    await tool_caller.driver.close()
    resumed = ToolCaller(project, await project.open_engine("latest"))
    for content in ("once\n", "twice\n"):
        await resumed("write_file", path="a.txt", content=content)
        assert path.read_text() == content


async def test_reading_all_pages_counts_as_a_full_read(tool_caller, project):
    project.write_file("a.txt", "1\n2\n3\n")
    await tool_caller("read_file", path="a.txt", limit=2)
    await tool_caller("read_file", path="a.txt", offset=3)
    assert not (await tool_caller("write_file", path="a.txt", content="x")).is_error


async def test_after_its_own_command_an_agent_may_edit_what_it_quotes_but_not_replace_the_file(tool_caller, project):
    name = "new/deep/a.txt"
    await tool_caller("write_file", path=name, content="one\n")
    await tool_caller("bash", command=f"echo two >> {name}")
    assert (await tool_caller("write_file", path=name, content="1\n")).error_code == "file_changed"
    assert not (await tool_caller("edit_file", path=name, old_text="one", new_text="1")).is_error
    assert (await tool_caller("write_file", path=name, content="1\n")).is_error
    assert (project.root / name).read_text() == "1\ntwo\n"


async def test_a_change_before_a_command_still_makes_the_file_stale(tool_caller, project):
    path = project.write_file("a.txt", "one\n")
    await tool_caller("read_file", path="a.txt")
    path.write_text("one\nthe user's\n")
    await asyncio.sleep(2 * CLOCK_LAG_SECONDS)  # exceed the resolution of file timestamps
    await tool_caller("bash", command="true")
    assert (await tool_caller("edit_file", path="a.txt", old_text="one", new_text="1")).error_code == "file_changed"


async def test_a_formatting_hook_does_not_block_the_next_edit(project):
    formatter = {"type": "command", "command": "echo two >> a.txt"}
    project.write_settings(hooks={"PostToolUse": [{"matcher": "Write", "hooks": [formatter]}]})
    tool_caller = ToolCaller(project, await project.open_engine())
    await tool_caller("write_file", path="a.txt", content="one\n")
    await tool_caller("edit_file", path="a.txt", old_text="one", new_text="1")
    assert (await tool_caller("write_file", path="a.txt", content="x")).is_error
    assert (project.root / "a.txt").read_text() == "1\ntwo\n"


async def test_a_read_that_was_rewound_does_not_count(tool_caller, project):
    project.write_file("a.txt", "one\n")
    await tool_caller("read_file", path="a.txt")
    tool_caller.driver.session.lead.conversation.rewind(tool_caller.driver.engine.read_history()[0][0])
    assert (await tool_caller("write_file", path="a.txt", content="x")).is_error


async def test_a_hidden_key_is_not_written_back_as_its_mask(tool_caller, project):
    path = project.write_file("config.txt", f"key={KEY}\n")
    assert (await tool_caller("read_file", path="config.txt")).text == "1\tkey=[key hidden]"
    assert (await tool_caller("write_file", path="config.txt", content="key=[key hidden]\nmore\n")).is_error
    for old, new in (("key=[key hidden]", "x"), ("key=", "old=[key hidden]\nkey=")):
        assert "around it" in (await tool_caller("edit_file", path="config.txt", old_text=old, new_text=new)).text
    await tool_caller("edit_file", path="config.txt", old_text="key=", new_text="KEY=")
    assert path.read_text() == f"KEY={KEY}\n"


async def test_a_line_truncated_inside_a_key_is_redacted(tool_caller, project):
    project.write_file("near.txt", "a" * 280 + KEY + "\nhit\n")
    project.write_file("long.txt", "a" * 1980 + KEY + "a" * 20_000)
    project.write_file("miss.txt", "a" * 300 + KEY + "." * 85 + "the quick brown fox" + "a" * 300)
    for result in (
        await tool_caller("grep", pattern="hit", context=1),
        await tool_caller("read_file", path="long.txt"),
        await tool_caller("edit_file", path="miss.txt", old_text="the quick brown dog", new_text="x"),
    ):
        assert ("[key hidden]" in result.text, KEY[:8] in result.text, KEY[-8:] in result.text) == (True, False, False)


@pytest.mark.parametrize("concurrent_change", ["content", "link", "nothing"])
async def test_what_is_written_is_what_was_approved(project, concurrent_change):
    first, second = project.write_file("first", "one\n"), project.write_file("second", "one\n")
    (link := project.root / "link").symlink_to("first")
    tool_caller = ToolCaller(project, await project.open_engine(mode="ask"))
    tool_caller.start_call("edit_file", path="link", old_text="one", new_text="two")
    opened = await tool_caller.driver.wait_for_event(RequestOpened)
    assert "-one\n+two" in opened.request.detail
    if concurrent_change == "content":
        first.write_text("one more\n")
    elif concurrent_change == "link":
        link.unlink()
        link.symlink_to("second")
    tool_caller.driver.engine.answer(opened.id, PermissionAnswer("once"))
    assert (await tool_caller.wait_for_result()).is_error == (concurrent_change != "nothing")
    assert ("two" in first.read_text(), second.read_text()) == (concurrent_change == "nothing", "one\n")


async def test_non_text_files_are_rejected(tool_caller, project):
    os.mkfifo(project.root / "pipe")
    project.write_file("blob", b"a\0b")
    (project.root / "loop").symlink_to("loop")
    for name in ("pipe", "blob", "loop", ".", "", "blob/below"):
        assert (await tool_caller("write_file", path=name, content="x")).is_error
        result = await tool_caller("edit_file", path=name, old_text="a", new_text="x")
        assert result.is_error
        assert "Unexpected" not in result.text


def apply_edit(data, old, new, replace_all=True):
    """Apply the edit with `SLICE_BYTES` set to 3, so that matches span slice boundaries."""
    with mock.patch.object(byte_slices, "SLICE_BYTES", 3):
        return splices.apply_splices(data, edits.plan_replacement(data, old, new, replace_all, "f"))


@given(st.text("ab\r\n", max_size=14), st.text("ab\n", min_size=1, max_size=4), st.text("abc\n", max_size=5))
def test_an_edit_equals_a_replacement_in_the_displayed_text(text, old, new):
    text = text.replace("\r\n", "\n").replace("\r", "\r\n")
    assume(old != new)
    if old not in normalize_newlines(text):
        with raises_code("no_match"):
            apply_edit(text.encode(), old, new)
    else:
        assert normalize_newlines(apply_edit(text.encode(), old, new).decode()) == normalize_newlines(text).replace(
            old, new
        )


TERMINATED_LINES = st.lists(
    st.tuples(st.sampled_from([b"a", b"b b", b"\xe9", b"\xc3\xa9"]), st.sampled_from([b"\n", b"\r\n", b"\r"]))
)


@given(TERMINATED_LINES, TERMINATED_LINES, TERMINATED_LINES)
def test_bytes_in_and_around_the_quoted_text_survive(before, inside, after):
    start, middle, end = (b"".join(line + ending for line, ending in lines) for lines in (before, inside, after))
    quoted = normalize_newlines(replace_undecodable(decode_lossless(middle)))
    changed = apply_edit(start + b"<" + middle + b"old>" + end, f"<{quoted}old>", f"<{quoted}new>", replace_all=False)
    assert changed == start + b"<" + middle + b"new>" + end


def test_a_stray_byte_order_mark_can_be_removed_and_the_first_stays():
    assert apply_edit(BOM + b"a\n" + BOM + b"a\n", "\ufeffa", "b") == BOM + b"a\nb\n"
    assert apply_edit(BOM + b"a\n" + BOM + b"a\n", "\ufeff", "") == BOM + b"a\na\n"


def test_a_multibyte_character_does_not_match_an_invalid_byte():
    assert apply_edit("é=1 ".encode() + b"\xe9=1", "\ufffd=1", "\ufffd=2") == "é=1 ".encode() + b"\xe9=2"


def test_a_mismatch_is_located_in_a_large_file_and_a_long_line():
    rows = [f"INSERT INTO users VALUES ({number}, 'Zoë Lee');" for number in range(20_000)]
    for separator, line in (("\r\n", 19_001), (" ", 1)):
        with pytest.raises(HarnessError, match=f"Line {line} differs") as failure:
            edits.plan_replacement(separator.join(rows).encode(), rows[19_000].replace("Lee", "Li"), "x", False, "f")
        assert rows[19_000] in str(failure.value)


async def test_an_interrupted_large_write_is_reported_as_completed(tool_caller, project, monkeypatch):
    path, loop = project.write_file("large.txt", "x\n" * 200_000 + "old"), asyncio.get_running_loop()

    async def interrupt_turn():
        tool_caller.driver.engine.interrupt()

    def interrupt_and_write(target, data):
        asyncio.run_coroutine_threadsafe(interrupt_turn(), loop).result()
        target.write_bytes(data)

    monkeypatch.setattr("harness_tui.core.host.local.files.changes.write_bytes", interrupt_and_write)
    result = await tool_caller("edit_file", path="large.txt", old_text="old", new_text="new")
    assert (result.text, path.read_text()[-3:]) == ("Edited large.txt.", "new")


async def test_the_diff_of_a_large_file_shows_only_changed_hunks(tool_caller, project):
    rows = [f'{{"id": {number}, "name": "Zoë"}}' for number in range(40_000)]
    for separator, hunk in (("\n", "@@ -17775,7 +17776,8 @@"), (",", "@@ -1,1 +2,2 @@")):
        path = project.write_file(f"{ord(separator)}.txt", separator.join(rows))
        result = await tool_caller("edit_file", path=path.name, old_text="7777,", new_text="7777,\n", replace_all=True)
        assert path.read_text() == separator.join(rows).replace("7777,", "7777,\n")
        assert (result.summary, hunk in result.diff, len(result.diff) < 5000) == ("+8 −4", True, True)


LINES = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "e"]) | st.integers(0, 30).map("{}\n".format), max_size=30
)


@given(LINES, LINES, LINES, LINES)
def test_git_can_apply_every_diff(tmp_path_factory, start, before, after, end):
    old, new = "".join(start + before + end), "".join(start + after + end)
    assume(old != new)
    file = tmp_path_factory.getbasetemp() / "patched"
    file.write_text(old)
    offset = len("".join(start))
    change = splices.Splice(offset, offset + len("".join(before)), "".join(after).encode())
    large = len(start) % 2  # with a zero-byte window, a hunk may lack context lines
    with mock.patch.object(splices, "_MAX_WINDOW_BYTES", 0 if large else 1000):
        diff = splices.format_splice_diff(old.encode(), [change], file.name)
    subprocess.run(["git", "apply", *["--unidiff-zero"] * large], input=diff, text=True, cwd=file.parent, check=True)
    assert file.read_text() == new
