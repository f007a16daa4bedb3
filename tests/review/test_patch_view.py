"""Layout and navigation of a patch, without an app."""

import random
from pathlib import Path

import pytest

from harness_tui.core.api.review import ReviewComment, ReviewDraft
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import strip_control_chars
from harness_tui.tui.external_programs import build_editor_arguments
from harness_tui.tui.features.review import patch_view
from harness_tui.tui.features.review.file_view import Geometry
from harness_tui.tui.features.review.patch_view import PatchView, parse_and_order
from harness_tui.tui.rendering.text import get_plain_text, measure_line
from harness_tui.tui.rendering.word_diff import align_lines, find_changed_ranges
from screenshots.review_scenes import NEW_LIMITER, OLD_LIMITER, create_sample_patches, create_unusual_patch


def open_view(patch, width=80, height=20, is_split=False):
    view = PatchView(parse_and_order(patch), "old")
    view.set_geometry(Geometry(width, is_split), height)
    view.viewport.render()
    return view


def render_rows(view):
    return [" ".join(get_plain_text(row)[1:].split()) for row in view.viewport.render()]


def make_new_file_patch(path, lines):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def test_every_kind_of_change_is_described_and_control_characters_are_visible(project):
    text = "\n".join(render_rows(open_view(create_unusual_patch(project), 100, 100)))
    for expected in (
        "[bold] 限流\\n\\x1b[2J.txt new file",
        "2 + \\x1b]0;title\\x07[/bold] \\u202eadmin\\u200b",
        "crlf.bat CRLF +1 −1\n1 1 @echo off\n2 - set A=1\n",
        "2 - line\n2 + line\\r\n",
        "main.c\nNo newline at end of file",
        "image.png binary",
        "gone.txt deleted",
        "link new file · symbolic link +1\n1 + Makefile",
        "END",
    ):
        assert expected in text


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.campaign) for n in range(1, 100))])
def test_random_actions_keep_the_cursor_visible_and_rows_within_the_width(project, seed):
    rng = random.Random(seed)
    patch = create_sample_patches(project)[0] + make_new_file_patch("wide", ["限\t" * 300, "👨‍👩‍👧" * 50])
    project.commit_all()
    view = open_view(patch + create_unusual_patch(project))
    viewport, draft = view.viewport, ReviewDraft()
    for _ in range(250):
        step = rng.choice((-1, 1))
        match rng.randrange(12):
            case 0:
                viewport.move_cursor(step * rng.choice((1, 7)))
            case 1:
                viewport.scroll(3 * step)
            case 2:
                viewport.scroll_page(step)
            case 3:
                view.go_to_hunk(step)
            case 4:
                view.go_to_file(rng.randrange(len(view.files)))
            case 5:
                view.set_geometry(Geometry(rng.choice((40, 76, 160)), step > 0), rng.choice((14, 20, 50)))
            case 6:
                viewport.extend_selection(2 * step)
            case 7:
                comment = view.make_comment()
                comment = ReviewComment(
                    comment.path, "word " * 30, *(comment.first_line, comment.last_line), comment.side, comment.excerpt
                )
                view.set_draft(draft := ReviewDraft("", (*draft.comments[-3:], comment)))
            case 8:
                view.set_search(rng.choice(("limit", "END", "absent")))
                view.go_to_match(step)
            case 9:
                view.toggle_collapsed()
            case 10:
                view.go_to_end()
            case 11 if viewport.file.patch.path == "gateway/limiter.py":
                view.expand_context(viewport.file, viewport.row, 2, NEW_LIMITER)
        rows = viewport.render()
        assert viewport.cursor in viewport.visible_positions and len(rows) <= viewport.height
        assert max(map(measure_line, rows)) <= viewport.geometry.width
        assert all(strip_control_chars(text) == text for text in map(get_plain_text, rows))


def test_expanded_context_completes_both_versions_with_their_line_numbers(project):
    view = open_view(create_sample_patches(project)[0])
    view.go_to_file(2)
    file = view.viewport.file
    with pytest.raises(HarnessError):
        view.expand_context(file, view.viewport.row, 5, OLD_LIMITER)
    for _ in range(4):
        view.expand_context(file, view.viewport.row, 5, NEW_LIMITER)
    rows = view.viewport.get_rows(2)[1:-1]
    old_lines = [(r.hunk.old_numbers[r.old_index], r.hunk.get_text(r.old_index)) for r in rows if r.old_index >= 0]
    new_lines = [(r.hunk.new_numbers[r.new_index], r.hunk.get_text(r.new_index)) for r in rows if r.new_index >= 0]
    assert old_lines == list(enumerate(OLD_LIMITER.splitlines(), 1))
    assert new_lines == list(enumerate(NEW_LIMITER.splitlines(), 1))


def test_only_visible_rows_are_rendered_and_only_nearby_files_are_built(monkeypatch):
    rendered, render_row = [], patch_view.render_row
    monkeypatch.setattr(patch_view, "render_row", lambda *args: rendered.append(args) or render_row(*args))
    view = open_view("".join(make_new_file_patch(f"{n}.txt", range(50)) for n in range(200)))
    view.go_to_end()
    assert render_rows(view)[-2] == "50 + 49"
    assert len(rendered) < 60 and sum("hunks" in vars(file) for file in view.files) <= 4


def test_search_reaches_the_middle_of_a_huge_line_and_a_collapsed_file():
    view = open_view(
        make_new_file_patch("a", ["x" * 50_000 + "Needle" + "x" * 50_000]) + make_new_file_patch("b", ["needle"])
    )
    view.set_draft(ReviewDraft(viewed_fingerprints=frozenset({view.files[1].fingerprint})))
    view.set_search("needle")
    view.go_to_match(1)
    assert "Needle" in "".join(render_rows(view)) and view.match_counts == [1, 1]
    view.go_to_match(1)
    assert view.viewport.cursor == (1, 1)
    view.go_to_match(1)
    assert view.viewport.cursor[0] == 0


def test_a_comment_on_a_line_that_has_changed_moves_below_the_header():
    view = open_view(make_new_file_patch("a", ["one", "two"]))
    comments = (ReviewComment("a", "Kept", 2, 2, "new", "+two"), ReviewComment("a", "Stale", 1, 1, "new", "+zero"))
    view.set_draft(ReviewDraft(comments=comments))
    rows = [row.strip("│╭╮╰╯─ ") for row in render_rows(view)[1:8]]
    assert rows == ["line 1 · changed or hidden", "Stale", "", "1 + one", "2 + two", "line 2", "Kept"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("limit = get(60)", "limit = get(90)", (["60"], ["90"])),
        ("    return x", "        return x", ([], ["    "])),
        ("每分钟六十次", "每分钟九十次", (["六"], ["九"])),
        ("import os", "while True: pass", ([], [])),
    ],
)
def test_word_emphasis_covers_only_the_difference(old, new, expected):
    ranges = find_changed_ranges(old, new)
    assert tuple([text[a:b] for a, b in each] for text, each in zip((old, new), ranges, strict=True)) == expected


def test_similar_lines_are_aligned_past_an_inserted_one():
    assert align_lines(["x = f(a, b)"], ["import y", "x = f(a, c)"]) == [(-1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("editor", "expected"),
    [("/usr/bin/nvim -n", ["+7", "/a b"]), ("code --wait", ["--goto", "/a b:7"]), ("hx", ["/a b:7"]), ("ed", ["/a b"])],
)
def test_the_line_number_is_passed_in_the_syntax_of_the_editor(editor, expected):
    assert build_editor_arguments(editor, Path("/a b"), 7) == expected
