"""Compare edits on byte slices with the same edits on the whole text."""

import re
from unittest import mock

from hypothesis import assume, given
from hypothesis import strategies as st

from harness_tui.core.host.local.files import byte_slices, edits, splices
from harness_tui.core.host.local.files.encoding import Encoding, normalize_newlines, replace_undecodable
from tests.support.errors import raises_code

CODECS = [
    ("utf-8", ""),
    ("latin-1", ""),
    *((name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
]
LINE_ENDINGS = [["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\n", "\r\n", "\r"]]


def decode_for_display(data):
    return replace_undecodable(normalize_newlines(Encoding.detect(data).decode(data)))


def apply_edit(data, old, new, replace_all, slice_size):
    encoding = Encoding.detect(data)
    with (
        mock.patch.object(byte_slices, "SLICE_BYTES", slice_size),
        mock.patch.object(splices, "_MAX_WINDOW_BYTES", slice_size),
    ):
        text = encoding.to_utf8(data)
        changes = edits.plan_replacement(text, old, new, replace_all, "f")
        assert splices.format_splice_diff(text, changes, "f")
        return bytes(encoding.from_utf8(splices.apply_splices(text, changes)))


@given(st.data(), st.sampled_from(CODECS), st.sampled_from(LINE_ENDINGS), st.booleans(), st.integers(1, 7))
def test_a_sliced_edit_equals_a_full_text_edit(source, codec, ends, everywhere, step):
    name, bom = codec
    non_ascii = "é" if name == "latin-1" else "é中😀\ufffd"
    text = "".join(source.draw(st.lists(st.sampled_from(["a", "a", "b", *non_ascii, *ends]), min_size=1, max_size=16)))
    data = (bom + text).encode(name)
    before = decode_for_display(data)
    start = source.draw(st.integers(0, len(before) - 1))
    old = before[start : start + source.draw(st.integers(1, 6))] + source.draw(st.sampled_from(["", "", "", "a"]))
    new = source.draw(st.text("ac\n" + ("" if name == "latin-1" else non_ascii), max_size=4))
    assume(old != new)
    match_offsets = [match.start() for match in re.finditer(f"(?={re.escape(old)})", before)]
    if not match_offsets or (len(match_offsets) > 1 and not everywhere):
        with raises_code("ambiguous_match" if match_offsets else "no_match"):
            apply_edit(data, old, new, everywhere, step)
        return
    after = apply_edit(data, old, new, everywhere, step)
    used_endings = set(re.findall(r"\r\n|\r|\n", text)) or {"\n"}
    can_form_crlf = "\r" in used_endings and len(used_endings) > 1  # an edit can join a CR and an LF into one CRLF
    assert re.fullmatch(
        before.replace(old, new).replace("\n\n", "\n\n?" if can_form_crlf else "\n\n"), decode_for_display(after)
    )
    if len(used_endings) == 1:
        raw = before.replace(old, new).replace("\n", *used_endings)
        assert after == (bom + (raw.replace("\ufffd", "é") if name == "latin-1" else raw)).encode(name)
    parts = re.findall(r"\r\n|.", text, re.DOTALL)
    assert after.startswith((bom + "".join(parts[: match_offsets[0]])).encode(name))
    assert after.endswith("".join(parts[match_offsets[-1] + len(old) :]).encode(name))
