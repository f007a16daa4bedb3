import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual import events

from harness_tui.tui.prompt.file_index import FileIndex, rank_matches
from harness_tui.tui.prompt.history import PromptHistory
from harness_tui.tui.prompt.prompt_field import PromptField
from harness_tui.tui.rendering.text import get_plain_text
from harness_tui.tui.terminal.driver import InputReader
from harness_tui.tui.terminal.keys import parse_key, sanitize_paste
from harness_tui.tui.widgets.field import TextField

KEYS = [*"a 中", "ctrl+j", "left", "right", "up", "down", "home", "end", "backspace", "delete", "ctrl+w", "ctrl+k"]


def press_keys(field, *keys):
    for key in keys:
        field.process_key(events.Key(key, key if len(key) == 1 else None))


@given(st.lists(st.sampled_from([*KEYS, "ctrl+u", "alt+f", "ctrl+underscore"]), max_size=60), st.integers(3, 12))
def test_the_cursor_is_always_in_view_on_its_character(keys, width):
    field = TextField(multiline=True)
    for key in keys:
        press_keys(field, key)
        rows = field.draw(width, 2)
        x, y = field.cursor_cell
        cursor_character = next(text for text, style in rows[y] if style == "reverse")
        assert cursor_character == (field.text[field.cursor : field.cursor + 1].strip("\n") or " ")
        assert len(rows) <= 2 and x <= width and cell_len(get_plain_text(rows[y]).rstrip()) <= width


def test_editing_keys_and_undo():
    field = TextField("one two three")
    press_keys(field, "ctrl+w", "ctrl+a", "alt+f", "ctrl+k")
    assert field.text == "one"
    press_keys(field, "ctrl+underscore", "ctrl+underscore")
    assert field.text == "one two three"


def test_a_secret_is_never_drawn():
    field = TextField(secret=True)
    field.paste_text(" hunter2\r\n")
    assert (field.text, get_plain_text(field.draw(20)[0])) == ("hunter2", "••••••• ")


@given(st.integers(1, 40))
def test_a_paste_is_complete_and_sanitized_for_any_chunk_size(size):
    data, reader = "a\x1b[200~中文\rline\r\n\x1b[31;1mred and\r\nmore\x1b[201~b".encode(), InputReader()
    parsed_events = [event for start in range(0, len(data), size) for event in reader.feed(data[start : start + size])]
    before, paste, after = parsed_events
    assert (before.key, paste.text, after.key) == ("a", "中文\nline\nred and\nmore", "b")
    assert sanitize_paste(paste.text) is paste.text  # already sanitised, so the UI thread makes no copy


@given(st.integers(1, 12))
def test_status_reports_are_not_parsed_as_keys(size):
    status_reports, data = [], b"a\x1b[0n\x1b\x1b[0n"
    reader = InputReader(lambda: status_reports.append(1))
    chunks = [*(data[start : start + size] for start in range(0, len(data), size)), b""]
    assert [event.key for chunk in chunks for event in reader.feed(chunk)] == ["a", "escape"] and len(
        status_reports
    ) == 2


def test_a_phrase_from_an_input_method_arrives_as_text():
    phrase = "帮我把这个函数重构一下"
    data = f"\x1b[32;;{':'.join(str(ord(each)) for each in phrase)}u".encode()
    assert "".join(event.character for event in InputReader().feed(data)) == phrase


def test_a_modifier_alone_is_no_key_and_every_space_is_text():
    field = TextField(multiline=True)
    keys = list(InputReader().feed("\x1b[57442;5ua\u3000\x1b\r\x1b[27;2;13~\x1b[57441;2u\x1b[97;2;65u".encode()))
    for key in keys:
        field.process_key(key)
    assert (len(keys), field.text) == (5, "a\u3000\n\nA")


def test_invalid_utf8_is_replaced():
    assert [event.character for event in InputReader().feed(b"\xffa")] == ["\ufffd", "a"]


@pytest.mark.parametrize(
    ("key_spec", "key"),
    [("Ctrl-L", "ctrl+l"), (" shift + ctrl + up", "ctrl+shift+up"), ("Esc", "escape"), ("F2", "f2")]
    + [(key_spec, None) for key_spec in ("x", "shift+x", "enter", "ctrl+j", "hyper+x", "ctrl+")],
)
def test_parse_key_normalizes_key_specs(key_spec, key):
    assert parse_key(key_spec) == key


def make_file_search(paths):
    index = FileIndex()
    index.add_paths(paths)

    def find_files(query):
        found = set()
        list(index.search(query, found))
        return rank_matches(found, query)

    return find_files


def test_files_are_found_by_name_first_in_a_large_tree():
    paths = [f"pkg{n % 300}/limits_old/file{n}.py" for n in range(10_000)]
    find = make_file_search([*paths, "docs/rate_limits.md", "a/b/c/İ/Limits.py"])
    assert find("limits")[:2] == ["a/b/c/İ/Limits.py", "docs/rate_limits.md"]
    assert len(find("file999")) == 11 and find("file9999") == ["pkg99/limits_old/file9999.py"]
    assert find("dc") == find("dcrtlm") == ["docs/rate_limits.md"]
    assert find("]^\\-") == make_file_search([])("") == []


def test_a_huge_message_does_not_evict_history(tmp_path):
    history = PromptHistory(tmp_path / "history.jsonl", str)
    for text in ("first", "x" * 5_000_000):
        history.add(text)
    assert len(history.entries) == 2 and PromptHistory(tmp_path / "history.jsonl", str).entries == ["first"]


def test_a_paste_placeholder_is_edited_atomically():
    draft = PromptField()
    draft.paste_text("line\n" * 30)
    press_keys(draft, "left", "a", "right", "b")
    assert draft.expanded_text == "a" + "line\n" * 30 + "b"
    press_keys(draft, "ctrl+w")
    assert draft.text == "a"


def test_deletion_removes_graphemes_and_line_breaks():
    field = TextField("see src/a.py\ne\u0301👨\u200d👩\u200d👧", multiline=True)
    press_keys(field, "backspace")
    assert field.text.endswith("\ne\u0301")
    press_keys(field, "backspace", "ctrl+u", "ctrl+w")
    assert field.text == "see "


def test_history_skips_a_truncated_line_and_redacts_keys(tmp_path):
    path = tmp_path / "history.jsonl"
    path.write_bytes(b'"first"\n"cut sho')
    PromptHistory(path, lambda text: text.replace("sk-1", "[hidden]")).add("use sk-1\nnow")
    assert PromptHistory(path, str).entries == ["first", "use [hidden]\nnow"]


@pytest.mark.parametrize(
    ("data", "keys"),
    [(b"\x1b/cost", "escape slash c o s t"), (b"\x1bb\x1bb\x1b1\x1b\x7f", "alt+b alt+b alt+1 alt+backspace")],
)
def test_escape_and_alt_are_distinguished_in_one_read(data, keys):
    assert [event.key for event in InputReader().feed(data)] == keys.split()


def test_an_exact_path_match_ranks_first():
    assert make_file_search(["a.pyi", "a.py"])("a.py") == ["a.py", "a.pyi"]
