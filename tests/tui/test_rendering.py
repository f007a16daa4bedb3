import difflib

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from harness_tui.tui.rendering.blocks import MAX_BLOCK_CHARS, Block, render_table, render_text, to_blocks
from harness_tui.tui.rendering.code import render_code
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.markdown import MarkdownStream, render_markdown
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import fit, get_plain_text, justify_line, pad_line, style_inline_code, wrap_line
from harness_tui.tui.terminal.emoji import normalize_emoji_widths
from harness_tui.tui.transcript.selection import Selection, SelectionPoint, extract_all_text, select_word_or_line

TEXT_STRATEGY = st.lists(st.sampled_from(["a", "word", " ", " ", "中文", "é", "e\u0301", "👍", "x" * 30])).map("".join)
MARKDOWN_FRAGMENTS = [
    "\n",
    "\n",
    "\n\n",
    "```",
    "```py\n",
    "- ",
    "1. ",
    "  ",
    "> ",
    "# ",
    "|",
    "a|b\n-|-\n",
    "**",
    "`",
    "中",
    "word ",
]
EDGE_CASE_FRAGMENTS = ["[a](b)", "\t", "\x1b[31m", "\r\n", "---", "[ ] ", "__"]
DOCUMENT_STRATEGY = st.lists(st.sampled_from(MARKDOWN_FRAGMENTS + EDGE_CASE_FRAGMENTS), max_size=40).map("".join)


def render_rows(document, width=60):
    return [get_plain_text(row).rstrip() for block in to_blocks([document]) for row in block.get_lines(width)]


@given(st.lists(TEXT_STRATEGY, min_size=1, max_size=4), st.integers(2, 40))
def test_wrapping_keeps_every_character_inside_the_width(texts, width):
    rows = [get_plain_text(row) for row in wrap_line([(each, "bold") for each in texts], width)]
    assert "".join(rows) == "".join(texts)
    assert all(cell_len(row.removesuffix(" ")) <= width for row in rows)


@given(TEXT_STRATEGY, TEXT_STRATEGY, st.integers(1, 40))
def test_truncation_and_padding_count_cells(left, right, width):
    assert cell_len(get_plain_text(pad_line([(left, "")], width))) == width
    assert cell_len(get_plain_text(fit([(left, ""), (right, "")], width))) <= width
    assert cell_len(get_plain_text(justify_line([(left, "")], [(right, "")], width))) <= width


@given(DOCUMENT_STRATEGY, st.integers(1, 7), st.integers(1, 50))
def test_streamed_and_complete_markdown_render_identically(source, step, width):
    stream, source = MarkdownStream(), source + "\n"
    for start in range(0, len(source), step):
        stream.feed(source[start : start + step])
        assert "\x1b" not in "".join(render_rows(stream.get_blocks(), width))
    assert render_rows(stream.get_blocks(), width) == render_rows(render_markdown(source), width)


def test_lists_quotes_links_and_tables():
    source = "1. one\n   - in **it**\n2. [two](http://x.test)\n\n> said\n\nName | N\n--|--:\n中文 | 7\n`a\\|b` | 10"
    assert render_rows(render_markdown(source)) == [
        *("1. one", "   ◦ in it", "2. two (http://x.test)", "", "▎ said", ""),
        *("Name   N", "────  ──", "中文   7", "a|b   10"),
    ]


@pytest.mark.parametrize(
    "source", ["<b>x</b> <!-- y -->", "[ref]: http://x.test", "[/bold] list[int]", "a/__init__.py", "    indented"]
)
def test_markdown_hides_nothing(source):
    assert source.strip() in render_rows(render_markdown(source))[0]


def test_deep_nesting_loses_no_text():
    assert "core" in "".join(render_rows(render_markdown("> " * 500 + "core"), 2000))
    rows = render_rows(render_markdown("".join(f"{'    ' * n}- level{n}\n" for n in range(60))), 40)
    assert rows[:2] == ["• level0", "  ◦ level1"] and rows[-1].endswith("level59") and max(map(len, rows)) <= 40


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("1. ```sh\n   make\n   ```\n2. **then**", ["1.", "    make", "2. then"]),
        ("- a\n\n\t- b\n\n\t  more\n- c", ["• a", "", "  ◦ b", "", "    more", "• c"]),
        ("```\na\tb\nccc\td\n```\n```\nnext\n```", [" a   b", " ccc d", "", " next"]),
        ("> a\n>\n> b", ["▎ a", "▎", "▎ b"]),
        ("**注意：**先看**「这里」**吧", ["注意：先看「这里」吧"]),
        ("[`a.py`](a.py) [文](说明.md)", ["a.py 文 (说明.md)"]),
        ("a|b\n-|-\nx<br>y|`<br>`", ["a  b", "─  ────", "x  <br>", "y"]),
    ],
)
def test_markdown_as_models_write_it(source, rows):
    assert render_rows(render_markdown(source)) == rows


def test_a_partial_closing_fence_is_not_rendered():
    stream = MarkdownStream()
    stream.feed("```\nmake\n``")
    assert render_rows(stream.get_blocks()) == [" make"]


def test_wrapping_breaks_at_cjk_and_path_boundaries():
    def wrap_text(content, width):
        return [get_plain_text(row) for row in wrap_line([(content, "")], width)]

    assert wrap_text("一二三四，五", 8) == ["一二三", "四，五"]
    assert wrap_text("先调用parse函数", 8) == ["先调用", "parse函", "数"]
    assert wrap_text("src/limits/window.py", 14) == ["src/limits/", "window.py"]


@pytest.mark.parametrize(
    ("render", "start"),
    [
        (render_markdown, ""),
        (render_markdown, "```js\n"),
        (render_text, ""),
        (render_code, ""),
        (render_diff, "@@ -0,0 +1 @@\n+"),
    ],
)
@pytest.mark.parametrize("word", ["word ", "x"])
def test_a_huge_line_is_small_blocks_that_copy_as_one_line(render, start, word):
    line = word * (12_000 // len(word)) + "end"
    document = render(start + line)
    assert max(len(block.source) for block in document) <= MAX_BLOCK_CHARS + len(start)
    full_selection = Selection(SelectionPoint((0, 0), 0), SelectionPoint((len(document) - 1, 999), 999))
    assert line in full_selection.extract_text(document, 100) and line in extract_all_text(document, 100)
    if render is render_markdown:
        stream = MarkdownStream()
        for offset in range(0, len(line) + 999, 999):
            stream.feed(f"{start}{line}\n"[offset : offset + 999])
        assert render_rows(stream.get_blocks()) == render_rows(document)


def test_a_table_too_wide_for_columns_becomes_records():
    rows = [[f"column {n}" for n in range(12)], [f"value {n}" for n in range(12)]]
    assert render_rows(render_table(rows), 40) == [f"column {n}: value {n}" for n in range(12)]


def test_a_long_fence_in_a_stream_lays_out_only_its_end_again():
    stream = MarkdownStream()
    stream.feed("```python\n" + "x = 1\n" * 2000)
    before = stream.get_blocks()
    stream.feed("y = 2\n")
    new_blocks = [block for block in stream.get_blocks() if block not in before]
    assert 0 < len(render_rows(new_blocks)) <= 13


def test_a_long_table_is_split_into_aligned_blocks():
    document = render_markdown("a long name | n\n-|-\n" + "".join(f"x | {n}\n" for n in range(100)))
    assert len(document) == 3 and render_rows(document)[2:] == [f"x            {n}" for n in range(100)]


def test_a_long_string_keeps_its_colour_across_blocks():
    rows = [row for block in render_code('s = """\n' + "if x:\n" * 30 + '"""', "py") for row in block.get_lines(40)]
    assert {style for row in rows[1:] for piece, style in row if piece} == {"success"}


def test_a_diff_numbers_lines_and_distinguishes_comments_from_headers():
    old, new = ["a", "-- note", "b"], ["a", "++ note", "b"]
    unified = "\n".join(difflib.unified_diff(old, new, "a/q.sql", "b/q.sql", lineterm=""))
    assert render_rows(render_diff(unified)) == ["q.sql", "   1   a", "   2 - -- note", "   2 + ++ note", "   3   b"]


def test_extended_diff_headers_follow_the_file_name():
    new = "diff --git a/n b/n\nnew file mode 100644\nindex 0..1\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+x\n"
    binary = "diff --git a/p b/p\nindex 1..2\nBinary files a/p and b/p differ\n"
    assert render_rows(render_diff(binary + new)) == [
        *("p", "binary", ""),
        *("n", "new file", "   1 + x"),
    ]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 10), st.lists(st.integers(-15, 15)))
def test_the_pager_shows_what_a_plain_list_would(sizes, height, moves):
    pager = Pager(["\n".join(f"{n}.{y}" for y in range(size)) for n, size in enumerate(sizes)])
    rows, top = render_rows(pager.blocks), 0
    for move in [0, *moves]:
        pager.render_viewport(60, height)
        pager.scroll(move)
        top = max(min(top + move, len(rows) - height), 0)
        assert [get_plain_text(row) for row in pager.render_viewport(60, height)] == rows[top : top + height]


def test_the_pager_lays_out_only_what_is_near_the_window():
    laid_out_indexes = []
    pager = Pager(
        [Block(lambda width, n=n: laid_out_indexes.append(n) or [[(str(n), "")]]) for n in range(10_000)], follow=True
    )
    pager.render_viewport(80, 40)
    pager.process_key("pageup")
    pager.process_key("home")
    assert get_plain_text(pager.render_viewport(80, 40)[0]) == "0"
    assert len(laid_out_indexes) < 200


def test_overscroll_shows_the_last_row_and_reduces_scrolling():
    pager, tops = Pager(follow=True), set()
    for n in range(100):
        pager.set_blocks([*pager.blocks, *render_text(str(n))])
        assert get_plain_text(pager.render_viewport(80, 20, overscroll_rows=5)[-1]) == str(n)
        tops.add(pager.top)
    assert len(tops) < 20


def test_a_selection_has_no_wrap_breaks_and_whole_blocks_are_source():
    document = render_markdown("one two three four five\n\n- **bold**\n\n```py\n\tx = 1\n```")
    part = Selection(SelectionPoint((0, 0), 4), SelectionPoint((0, 1), 4))
    assert part.extract_text(document, 10) == "two three"
    full_selection = Selection(SelectionPoint((len(document) - 1, 0), 50), SelectionPoint((2, 0), 0))
    assert full_selection.extract_text(document, 20) == "- **bold**\n\n```py\n\tx = 1\n```"


def test_code_alone_is_copied_without_its_fences_and_indent():
    document = render_markdown("1. Run:\n   ```sh\n   make\n   \tinstall\n   ```")
    assert (
        Selection(SelectionPoint((1, 0), 0), SelectionPoint((1, 1), 50)).extract_text(document, 40) == "make\n\tinstall"
    )


def test_clicks_select_a_path_or_a_wrapped_line():
    document = render_text("first\n见 (src/a.py:12), and more\nlast")
    rows, point = document[0].get_lines(20), SelectionPoint((0, 1), 6)
    assert select_word_or_line(point, rows, whole_line=False).extract_text(document, 20) == "src/a.py:12"
    assert select_word_or_line(point, rows, whole_line=True).extract_text(document, 20) == "见 (src/a.py:12), and more"


def test_the_pager_stays_at_a_block_that_is_rebuilt_while_those_above_grow():
    a, unchanged_block, b, *rest = (render_text(str(n))[0] for n in range(9))
    pager = Pager([a, unchanged_block, b, *rest])
    pager.top = (2, 0)
    pager.set_blocks([*to_blocks(["x", "y", "z"]), unchanged_block, *render_text("new"), *rest])
    assert get_plain_text(pager.render_viewport(80, 2)[0]) == "new"


def test_an_emoji_is_forced_to_two_cells():
    screen, title = pyte.Screen(20, 1), "\x1b]2;⚠️ title\x07"
    pyte.Stream(screen).feed(
        normalize_emoji_widths(f"{title}⚠️|👍🏽|👩\u200d💻|").replace("\ufe0f", "").replace("\u200d", "")
    )
    assert [x for x in range(20) if screen.buffer[0][x].data == "|"] == [2, 5, 8] and normalize_emoji_widths(
        title
    ) == title


def test_only_unambiguous_backticks_are_removed():
    assert style_inline_code("job_1 (`make test`) ended") == [("job_1 (", ""), ("make test", "bold"), (") ended", "")]
    for ambiguous in ("`echo `date``", "`echo `date` now` passed", "a ` b", "```"):
        assert style_inline_code(ambiguous) == [(ambiguous, "")]
