"""Styled text: a line is a list of (text, style) spans, and a style is a string of palette names.

Three names are flags. `gutter` marks decoration that is not copied, `joined` marks a row that continues the previous
one, and `fill` on the last span extends its background to the end of the row.
"""

import itertools
import re
import time
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, chop_cells, get_character_cell_size

from harness_tui.core.text import strip_control_chars
from harness_tui.tui.terminal.keys import format_key

Span = tuple[str, str]
Line = list[Span]

CONTINUATION_SPAN: Span = ("", "joined")
DOT_SEPARATOR: Span = (" · ", "faint")
_TAB_WIDTH = 4
_MAX_PATH_SEGMENT_LENGTH = 16
# A row never starts with closing punctuation or ends with opening punctuation.
_CLOSING_PUNCTUATION = "，。、；：！？）】》」』”’"
_OPENING_PUNCTUATION = "（【《「『“‘"


def sanitize_text(text: str) -> str:
    return get_plain_text(sanitize_line([(text, "")]))


def sanitize_line(line: Line) -> Line:
    """Remove control characters and expand tabs, so that `line` prints as wide as it measures."""
    if get_plain_text(line).isprintable():
        return line
    sanitized, column = [], 0
    for text, style in line:
        for n, part in enumerate(strip_control_chars(text).replace("\n", " ").split("\t")):
            sanitized.append((" " * (_TAB_WIDTH - column % _TAB_WIDTH) + part if n else part, style))
            column += count_cells(sanitized[-1][0])
    return sanitized


def to_line(text: str | Line, style: str = "") -> Line:
    return [(text, style)] if isinstance(text, str) else text


def style_inline_code(text: str, style: str = "") -> Line:
    """Style backtick-quoted code in `text` as bold, unless the backticks are ambiguous."""
    parts = re.split(r"(?<![^\s(])`([^`\s](?:[^`\n]*[^`\s])?)`(?![^\s).,;:])", text)
    if any("`" in part for part in parts):
        parts = [text]
    return [(part, f"{style} bold".strip() if n % 2 else style) for n, part in enumerate(parts) if part]


def get_plain_text(line: Line) -> str:
    return "".join([text for text, _ in line])


def count_cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def measure_line(line: Line) -> int:
    return count_cells(get_plain_text(sanitize_line(line)))


def add_style(line: Line, extra_style: str) -> Line:
    return [(text, f"{style} {extra_style}") for text, style in line]


def fill_background(line: Line, background: str) -> Line:
    """Apply `background` to `line` and to the rest of its row."""
    return add_style([*line, ("", "fill")], background)


def join_lines(lines: Iterable[Line], separator: Span = DOT_SEPARATOR) -> Line:
    return [span for line in lines if line for span in (separator, *line)][1:]


def is_continuation_row(row: Line) -> bool:
    """Return whether `row` is a wrapped continuation of the previous row."""
    return any("joined" in style for _, style in row)


def count_fitting_chars(text: str, width: int) -> int:
    """Return how many characters of `text` fit in `width` cells."""
    width = max(width, 0)
    if text[: width + 1].isascii():
        return min(len(text), width)
    head = text[: 8 * width]  # one emoji may take several characters
    if "\u200d" in head or "\ufe0f" in head:  # these change the width of their neighbours
        first = chop_cells(head, width)[0]
        return len(first) if cell_len(first) <= width else 0
    return len(list(itertools.takewhile(width.__ge__, itertools.accumulate(map(get_character_cell_size, head)))))


def fit(line: Line, width: int, ellipsis: str = "…") -> Line:
    """Truncate `line` to `width` cells, ending with `ellipsis` if it was truncated."""
    line = sanitize_line(line)
    if count_cells(get_plain_text(line)) <= width:
        return line
    result: Line = []
    remaining_width = width - len(ellipsis)
    for text, style in line:
        if (count := count_fitting_chars(text, remaining_width)) < len(text):
            return [*result, (text[:count] + (ellipsis if width > 0 else ""), style)]
        result.append((text, style))
        remaining_width -= count_cells(text)
    return result


def truncate_start(text: str, width: int) -> str:
    """Truncate `text` to `width` cells by removing its start, which suits paths."""
    return text if count_cells(text) <= width else "…" + text[len(text) - count_fitting_chars(text[::-1], width - 1) :]


def pad_line(line: Line, width: int) -> Line:
    """Truncate or pad `line` to exactly `width` cells."""
    line = fit(line, width, "")
    filler = line[-1][1] if line and "fill" in line[-1][1] else ""
    return [*line, (" " * (width - count_cells(get_plain_text(line))), filler)]


def justify_line(left: Line, right: Line, width: int) -> Line:
    """Right-align `right` in `width` cells, preceded by as much of `left` as fits."""
    right = fit(right, max(width - min(measure_line(left), width // 3) - 1, 0))
    right_width = measure_line(right)
    return (
        [*pad_line(fit(left, width - right_width - 1), width - right_width), *right]
        if right_width
        else fit(left, width)
    )


def iter_wrap_offsets(text: str, width: int) -> Iterator[int]:
    """Yield the end offset of each wrapped row of `text`. A row keeps its trailing space, even beyond `width`."""
    start = 0
    while True:
        end = start + max(count_fitting_chars(text[start : start + 8 * width], width), 1)
        if end >= len(text):
            yield len(text)
            return
        end = _find_last_break(text, start + 1 + (end - start) // 3, end)
        yield end
        if (start := end) == len(text):
            return


def _find_last_break(text: str, min_offset: int, end: int) -> int:
    """Return the last break after a space or beside a wide character; else after a path separator; else `end`."""
    space = text.rfind(" ", min_offset, end + 1)
    if not text[max(space, min_offset) : end + 1].isascii():
        for offset in range(end, max(space, min_offset - 1), -1):
            before, after = text[offset - 1], text[offset]
            sizes = get_character_cell_size(before), get_character_cell_size(after)
            if 2 in sizes and all(sizes) and after not in _CLOSING_PUNCTUATION and before not in _OPENING_PUNCTUATION:
                return offset
    if space > 0:
        return space + 1
    return max(text.rfind(marker, max(min_offset, end - _MAX_PATH_SEGMENT_LENGTH), end) for marker in "/_-") + 1 or end


def slice_line(line: Line, end_offsets: Iterable[int]) -> Iterator[Line]:
    """Yield the slices of `line` that end at the ascending character offsets `end_offsets`."""
    index = used = offset = 0
    for end in end_offsets:
        piece = []
        while offset < end and index < len(line):
            text, style = line[index]
            part = text[used : used + end - offset]
            piece.append((part, style))
            offset, used = offset + len(part), used + len(part)
            if used == len(text):
                index, used = index + 1, 0
        yield piece


def split_lines(line: Line) -> list[Line]:
    """Split `line` at each newline."""
    rows: list[Line] = [[]]
    for text, style in line:
        first, *others = text.split("\n")
        rows[-1].append((first, style))
        rows.extend([(other, style)] for other in others)
    return rows


def wrap_line(line: Line, width: int) -> list[Line]:
    rows = []
    for each in map(sanitize_line, split_lines(line)):
        plain_text = get_plain_text(each)
        if count_cells(plain_text) <= width:
            rows.append(each)
        else:
            first, *others = slice_line(each, iter_wrap_offsets(plain_text, max(width, 1)))
            rows += [first, *([CONTINUATION_SPAN, *other] for other in others)]
    return rows


def wrap_line_at_width(line: Line, width: int) -> list[Line]:
    """Wrap `line` after exactly `width` cells, even inside a word."""
    line = sanitize_line(line)
    text, offsets = get_plain_text(line), [0]
    while offsets[-1] < len(text):
        offsets.append(offsets[-1] + max(count_fitting_chars(text[offsets[-1] :], width), 1))
    return list(slice_line(line, offsets[1:])) or [[]]


def prefix_rows(rows: list[Line], first_prefix: Line, rest_prefix: Line | None = None) -> list[Line]:
    """Prefix the first row with `first_prefix`, and the others with `rest_prefix` or spaces of equal width."""
    rest_prefix = [(" " * measure_line(first_prefix), "gutter")] if rest_prefix is None else rest_prefix
    return [(rest_prefix if number else first_prefix) + row for number, row in enumerate(rows)]


def format_duration(seconds: float) -> str:
    minutes, second = divmod(max(int(seconds), 0), 60)
    return f"{minutes}:{second:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def format_relative_time(timestamp: float) -> str:
    seconds = time.time() - timestamp
    if seconds >= 30 * 86400:
        return time.strftime("%Y-%m-%d", time.localtime(timestamp))
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{int(seconds // size)} {unit} ago" for size, unit in units if seconds >= size), "just now")


def format_hints(hints: Iterable[tuple[str, str]]) -> Line:
    return join_lines([(format_key(key), "bold accent"), (f" {label}", "muted")] for key, label in hints if key)
