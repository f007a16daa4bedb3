"""The lines of a hunk with line numbers, syntax colours and word emphasis, each computed when first displayed."""

import bisect
import itertools
import re
import sys
from collections.abc import Iterable
from functools import cached_property

from harness_tui.core.merge.patches import FilePatch, Hunk
from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.rendering.blocks import MAX_BLOCK_LINES
from harness_tui.tui.rendering.code import detect_language, has_unclosed_literal, highlight_source
from harness_tui.tui.rendering.lexers import count_loaded_lexers
from harness_tui.tui.rendering.text import (
    CONTINUATION_SPAN,
    Line,
    add_style,
    get_plain_text,
    sanitize_line,
    slice_line,
    wrap_line,
)
from harness_tui.tui.rendering.word_diff import CharRange, align_lines, find_changed_ranges

SIGN_STYLES = {"+": ("success", "added"), "-": ("error", "removed"), " ": ("", ""), "\\": ("", "")}
"""The foreground of each sign, and the background of its line."""

_MAX_HIGHLIGHT_LENGTH = 1000
_MAX_ALIGNED_CHANGE_LINES, _MAX_ALIGNED_HUNK_LINES = 40, 1000  # beyond these, lines are paired by position
_MODE_NAMES = {"120000": "symbolic link", "160000": "submodule", "100755": "executable"}
_INVISIBLE_PATTERN = "[\u00ad\u200b\u2028\u2029\u2060\ufeff\U000e0000-\U000e007f]"


class StyledHunk:
    """An `index` is a position in `lines`."""

    def __init__(self, hunk: Hunk, path: str) -> None:
        self.hunk = hunk
        self.lines = hunk.lines
        self._language = detect_language(path)
        self._syntax_by_index: dict[int, Line] = {}
        self._lexer_count = 0
        self._pairs_by_start: dict[int, list[tuple[int, int]]] = {}
        self._emphasis_by_index: dict[int, list[CharRange]] = {}

    @cached_property
    def signs(self) -> str:
        return "".join([line[0] for line in self.lines])

    @cached_property
    def old_numbers(self) -> list[int]:
        """For each index, the old line number; for an added line, that of the next old line."""
        return list(itertools.accumulate((sign in "- " for sign in self.signs), initial=self.hunk.range.old_start))

    @cached_property
    def new_numbers(self) -> list[int]:
        return list(itertools.accumulate((sign in "+ " for sign in self.signs), initial=self.hunk.range.new_start))

    @cached_property
    def is_crlf(self) -> bool:
        """Whether every line ends with CRLF. Otherwise a carriage return is a difference, and is displayed."""
        terminated = (
            line for line, following in zip(self.lines, self.signs[1:] + " ", strict=False) if following != "\\"
        )
        return any(line[-1] == "\r" for line in self.lines[:3]) and all(
            line[-1] == "\r" or line[0] == "\\" for line in terminated
        )

    @cached_property
    def changes(self) -> list[tuple[int, int, int]]:
        """For each run of changed lines: the index of the first removed line, of the first added one, and the end."""
        matches = re.finditer(r"(?=[-+])(-*\\?)\+*\\?", self.signs)
        return [(match.start(), match.end(1), match.end()) for match in matches]

    def pair_lines(self, change: tuple[int, int, int]) -> list[tuple[int, int]]:
        """Return the removed and added indexes of one of `changes` as side-by-side rows; -1 for an empty side."""
        start, middle, end = change
        if middle - start == end - middle == 1:
            return [(start, middle)]
        if start not in self._pairs_by_start:
            pairs = list(itertools.zip_longest(range(start, middle), range(middle, end), fillvalue=-1))
            is_small = end - start <= _MAX_ALIGNED_CHANGE_LINES and len(self.lines) <= _MAX_ALIGNED_HUNK_LINES
            if is_small and start < middle < end and middle - start != end - middle:
                texts = [line[1:] for line in self.lines[start:end]]
                offsets = align_lines(texts[: middle - start], texts[middle - start :])
                pairs = [(old if old < 0 else start + old, new if new < 0 else middle + new) for old, new in offsets]
            self._pairs_by_start[start] = pairs
        return self._pairs_by_start[start]

    def get_line_number(self, index: int) -> int:
        """Return the old line number of a removed line, and the new one of any other."""
        return (self.old_numbers if self.signs[index] == "-" else self.new_numbers)[index]

    def get_text(self, index: int) -> str:
        return self.lines[index][1:].removesuffix("\r" if self.is_crlf else "")

    def render_text(
        self, index: int, start: int = 0, end: int | None = None, search_pattern: re.Pattern[str] | None = None
    ) -> Line:
        """Return the characters from `start` to `end` of a line, on its background, with control characters escaped."""
        text, sign = self.get_text(index), self.signs[index]
        if sign == "\\":
            return [(escape_control_chars(text.strip()), "muted italic")]
        background = SIGN_STYLES[sign][1]
        line = add_style(self._get_syntax(index, text), background)
        if background:
            line = _style_ranges(line, self._get_emphasis(index), f"{background}_word")
        end = len(text) if end is None else end
        if search_pattern:
            margin = len(search_pattern.pattern)
            matches = search_pattern.finditer(text, max(start - margin, 0), end + margin)
            line = _style_ranges(line, (match.span() for match in matches), "warning paper reverse")
        _, line = slice_line(line, (start, end))
        return line if text[start:end].isprintable() else _escape_line(line)

    def _get_syntax(self, index: int, text: str) -> Line:
        if self._lexer_count != count_loaded_lexers():
            self._lexer_count = count_loaded_lexers()
            self._syntax_by_index.clear()
        if index not in self._syntax_by_index:
            self._highlight_chunk(bisect.bisect_right(self._chunk_starts, index) - 1)
        line = self._syntax_by_index[index]
        highlighted = get_plain_text(line)
        return [*line, (text[len(highlighted) :], "")] if text.startswith(highlighted) else [(text, "")]

    @cached_property
    def _chunk_starts(self) -> list[int]:
        """The indexes at which highlighting restarts, outside multi-line strings, and then the line count."""
        starts = [0]
        for end in range(MAX_BLOCK_LINES, len(self.lines), MAX_BLOCK_LINES):
            source = "\n".join([line for line in self.lines[starts[-1] : end] if line[0] != "-"])
            if not has_unclosed_literal(source):
                starts.append(end)
        return [*starts, len(self.lines)]

    def _highlight_chunk(self, chunk_index: int) -> None:
        """Highlight the old and the new version separately, since their interleaved lines are not valid code."""
        chunk = range(*self._chunk_starts[chunk_index : chunk_index + 2])
        for changed_sign in "-+":
            indexes = [index for index in chunk if self.signs[index] in (changed_sign, " ")]
            texts = [self.lines[index][1:] for index in indexes]
            texts = [text if len(text) <= _MAX_HIGHLIGHT_LENGTH else "" for text in texts]
            starts_in_string = not chunk_index and self.hunk.range.new_start > 1 and _starts_inside_docstring(texts)
            source = "\n".join(['"""'] * starts_in_string + texts)
            lines = highlight_source(source, self._language)[starts_in_string:]
            self._syntax_by_index.update(zip(indexes, lines, strict=False))

    def _get_emphasis(self, index: int) -> list[CharRange]:
        if index not in self._emphasis_by_index:
            change = self.changes[bisect.bisect_right(self.changes, index, key=lambda each: each[0]) - 1]
            pairs = self.pair_lines(change)
            # The lines of a large change are paired by position, which avoids a search.
            offset = index - change[index >= change[1]]
            old, new = pairs[offset] if index in pairs[offset] else next(pair for pair in pairs if index in pair)
            ranges = find_changed_ranges(self.get_text(old), self.get_text(new)) if min(old, new) >= 0 else ([], [])
            self._emphasis_by_index.update(zip((old, new), ranges, strict=True))
        return self._emphasis_by_index[index]


def wrap_code(line: Line, width: int, background: str) -> list[Line]:
    """Wrap `line`, indenting its continuation rows past its own indentation, on `background`."""
    rows = wrap_line(line, width)
    if len(rows) == 1:
        return rows
    first_text = get_plain_text(rows[0])
    indent = min(len(first_text) - len(first_text.lstrip(" ")) + 2, width // 3)
    _, rest = slice_line(sanitize_line(line), (len(first_text), sys.maxsize))
    return [
        rows[0],
        *([CONTINUATION_SPAN, (" " * indent, f"gutter {background}"), *row] for row in wrap_line(rest, width - indent)),
    ]


def describe_file_change(file: FilePatch) -> list[str]:
    """Return what the hunks of `file` do not show, such as a rename or a mode change."""
    remarks = []
    if file.status in ("renamed", "copied"):
        remarks.append(f"{file.status} from {format_patch_path(file.old_path)}")
    elif file.status != "modified":
        remarks.append("new file" if file.status == "added" else "deleted")
    if file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        remarks.append(f"mode {file.old_mode} → {file.new_mode}")
    elif (name := _MODE_NAMES.get(file.new_mode or file.old_mode)) and (name != "executable" or not file.old_mode):
        remarks.append(name)
    if file.is_binary:
        remarks.append("binary")
    elif not file.hunks and file.status in ("added", "deleted"):
        remarks.append("empty")
    return remarks


def _starts_inside_docstring(texts: list[str]) -> bool:
    """Guess whether the first triple quote in `texts` closes a string that began above the hunk."""
    previous = ""
    for text in map(str.strip, texts):
        if '"""' in text:
            before, _, after = text.partition('"""')
            is_opening = (
                re.search(r"[=(,\[]\s*\w{0,2}$|^\w{1,2}$|^return ", before) if before else previous.endswith((":", "("))
            )
            return not after and not is_opening
        previous = text
    return False


def _style_ranges(line: Line, ranges: Iterable[CharRange], style: str) -> Line:
    """Add `style` to the ascending character `ranges` of `line`."""
    if not (offsets := list(itertools.chain(*ranges))):
        return line
    pieces = slice_line(line, [*offsets, sum(len(text) for text, _ in line)])
    return [span for number, piece in enumerate(pieces) for span in (add_style(piece, style) if number % 2 else piece)]


def _escape_line(line: Line) -> Line:
    """Replace control and invisible characters with escapes in a warning colour, so that a diff hides nothing."""
    spans: Line = []
    for text, style in line:
        for is_plain, characters in itertools.groupby(text, _is_displayable):
            run = "".join(characters)
            spans.append((run, style) if is_plain else (run.encode("unicode_escape").decode(), f"{style} warning bold"))
    return spans


def _is_displayable(character: str) -> bool:
    return character.isprintable() or (
        escape_control_chars(character) == character and not re.match(_INVISIBLE_PATTERN, character)
    )
