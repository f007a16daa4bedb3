"""A text field that handles keys synchronously. Textual's inputs queue bindings separately, which reorders keys."""

import bisect
import re
from collections import deque
from collections.abc import Callable

from rich.cells import split_graphemes
from textual.events import Key

from harness_tui.tui.rendering.text import (
    Line,
    count_cells,
    count_fitting_chars,
    fit,
    iter_wrap_offsets,
    truncate_start,
)
from harness_tui.tui.terminal.keys import get_typed_text, sanitize_paste
from harness_tui.tui.widgets.layout import wrap_and_truncate

NEW_LINE_KEYS = ("shift+enter", "ctrl+j", "shift+\r", "alt+enter")
_MAX_WORD_LENGTH = 500
_MAX_GRAPHEME_LENGTH = 32


class TextField:
    def __init__(self, text: str = "", placeholder: str = "", secret: bool = False, multiline: bool = False) -> None:
        self.placeholder = placeholder
        self.secret = secret
        self.multiline = multiline
        self._text = text
        self.cursor = len(text)
        self.cursor_cell = (0, 0)  # (x, y) of the cursor in the rows last drawn
        self._undo_stack: deque[tuple[str, int]] = deque(maxlen=200)
        self._coalesce_undo = False
        self._width = 80
        self._top = 0
        self._layout_cache: tuple[str, int, list[int]] = ("", 0, [0])

    @property
    def text(self) -> str:
        return self._text

    @text.setter
    def text(self, text: str) -> None:
        self.replace(0, len(self._text), text)

    def replace(self, start: int, end: int, replacement: str = "", coalesce_undo: bool = False) -> None:
        """Replace `start:end` with `replacement`. Consecutive edits with `coalesce_undo` form one undo step."""
        if start == end and not replacement:
            return
        if not (coalesce_undo and self._coalesce_undo):
            self._undo_stack.append((self._text, self.cursor))
        self._coalesce_undo = coalesce_undo
        self._text = self._text[:start] + replacement + self._text[end:]
        self.cursor = start + len(replacement)

    def paste_text(self, text: str) -> None:
        text = sanitize_paste(text)
        self.replace(self.cursor, self.cursor, text if self.multiline else " ".join(text.strip().split("\n")))

    def process_key(self, key: Key) -> bool:
        """Return whether `key` was handled. Up on the first row and Down on the last are not."""
        name, offset = key.key, self.cursor
        if text := get_typed_text(key) or ("\n" if self.multiline and name in NEW_LINE_KEYS else ""):
            self.replace(offset, offset, text, coalesce_undo=not text.isspace())
        elif target := self._resolve_motion(name):
            self.cursor = target()
            self._coalesce_undo = False
        elif target := self._resolve_motion(_DELETION_MOTIONS.get(name, "")):
            end = target()
            if end == offset and name in ("ctrl+u", "ctrl+k"):  # at a line boundary they delete the newline
                end = max(offset - 1, 0) if name == "ctrl+u" else offset + 1
            self.replace(min(offset, end), min(max(offset, end), len(self._text)))
        elif name in ("up", "down"):
            return self._move_vertically(-1 if name == "up" else 1)
        elif name in ("ctrl+underscore", "ctrl+slash", "ctrl+minus"):
            self._text, self.cursor = self._undo_stack.pop() if self._undo_stack else (self._text, offset)
            self._coalesce_undo = False
        else:
            return False
        return True

    def draw(self, width: int, height: int = 1, focused: bool = True) -> list[Line]:
        """Return at most `height` rows, scrolled so that they include the cursor."""
        cursor = "reverse" if focused else ""
        self._width = max(width - 1, 2)  # the cursor needs a cell after the last character
        if not self._text:
            self.cursor_cell = (0, 0)
            return [[(self.placeholder[:1] or " ", cursor or "muted"), (self.placeholder[1:], "muted")]]
        if height == 1 and not self.multiline:
            return [self._render_single_line(cursor)]
        row_offsets = self._get_row_offsets()
        y = bisect.bisect_right(row_offsets, self.cursor) - 1
        self._top = min(max(self._top, y - height + 1), y, max(len(row_offsets) - height, 0))
        rows: list[Line] = [
            [(self._get_row_text(n), "")] for n in range(self._top, min(self._top + height, len(row_offsets)))
        ]
        row, x = self._get_row_text(y), self.cursor - row_offsets[y]
        cursor_grapheme = _split_into_graphemes(row[x : x + _MAX_GRAPHEME_LENGTH])[0]
        rows[y - self._top] = [(row[:x], ""), (cursor_grapheme or " ", cursor), (row[x + len(cursor_grapheme) :], "")]
        self.cursor_cell = (count_cells(row[:x]), y - self._top)
        return rows

    def render_unfocused(self, width: int, height: int = 1) -> list[Line]:
        """Render the start of the text, without a cursor."""
        if not self._text:
            return self.draw(width, focused=False)
        return wrap_and_truncate([(self._get_display_text(self._text[: 8 * width * height]), "")], width, height)

    def _render_single_line(self, cursor: str) -> Line:
        """Render a single-line field, scrolled horizontally to the cursor."""
        width, offset = self._width, self.cursor
        before = self._get_display_text(self._text[max(offset - 8 * width, 0) : offset])
        after = self._get_display_text(self._text[offset : offset + 8 * width])
        prefix_width = width - min(count_cells(after), width // 4)
        before = truncate_start(before, prefix_width)
        self.cursor_cell = (count_cells(before), 0)
        return fit([(before, ""), (after[:1] or " ", cursor), (after[1:], "")], width + 1)

    def _get_display_text(self, text: str) -> str:
        return "•" * len(text) if self.secret else text.replace("\t", "→")

    def _get_row_offsets(self) -> list[int]:
        """Return the start offset of each wrapped row."""
        if self._layout_cache[:2] != (self._text, self._width):
            row_offsets, offset = [], 0
            for line in self._get_display_text(self._text).split("\n"):
                row_offsets += [
                    offset,
                    *(offset + end for end in iter_wrap_offsets(line, self._width) if end < len(line)),
                ]
                offset += len(line) + 1
            self._layout_cache = (self._text, self._width, row_offsets)
        return self._layout_cache[2]

    def _get_row_text(self, y: int) -> str:
        row_offsets = self._get_row_offsets()
        return self._get_display_text(
            self._text[row_offsets[y] : row_offsets[y + 1] if y + 1 < len(row_offsets) else None]
        ).removesuffix("\n")

    def _move_vertically(self, step: int) -> bool:
        row_offsets = self._get_row_offsets()
        y = bisect.bisect_right(row_offsets, self.cursor) - 1
        if not self.multiline or not 0 <= y + step < len(row_offsets):
            return False
        x = count_fitting_chars(
            self._get_row_text(y + step), count_cells(self._get_row_text(y)[: self.cursor - row_offsets[y]])
        )
        last = row_offsets[y + step + 1] - 1 if y + step + 1 < len(row_offsets) else len(self._text)
        self.cursor = min(row_offsets[y + step] + x, last)
        return True

    def _resolve_motion(self, name: str) -> Callable[[], int] | None:
        text, offset = self._text, self.cursor
        match name:
            case "left" | "ctrl+b":
                return lambda: (
                    offset - len(_split_into_graphemes(text[max(offset - _MAX_GRAPHEME_LENGTH, 0) : offset])[-1])
                )
            case "right" | "ctrl+f":
                return lambda: offset + len(_split_into_graphemes(text[offset : offset + _MAX_GRAPHEME_LENGTH])[0])
            case "home" | "ctrl+a":
                return lambda: text.rfind("\n", 0, offset) + 1
            case "end" | "ctrl+e":
                return lambda: (text + "\n").find("\n", offset)
            case "ctrl+left" | "alt+left" | "alt+b":
                return lambda: offset - _measure_first_word(text[max(offset - _MAX_WORD_LENGTH, 0) : offset][::-1])
            case "space back":
                return lambda: (
                    offset
                    - _measure_first_word(
                        text[max(offset - _MAX_WORD_LENGTH, 0) : offset][::-1], r"\s*(?:[!-~]+|\w+|.?)"
                    )
                )
            case "ctrl+right" | "alt+right" | "alt+f":
                return lambda: offset + _measure_first_word(text[offset : offset + _MAX_WORD_LENGTH])
        return None


def _measure_first_word(text: str, pattern: str = r"\W*\w*") -> int:
    """Return the end offset of the first word in `text`, including leading separators."""
    return next(re.finditer(pattern, text)).end()


def _split_into_graphemes(text: str) -> list[str]:
    """Split `text` into grapheme clusters, such as a letter with its accent or an emoji sequence."""
    if text.isascii():
        return list(text) or [""]
    spans, _ = split_graphemes(text.replace("\n", " ").replace("\t", " "))
    return [text[start:end] for start, end, _ in spans]


_DELETION_MOTIONS = {
    **dict.fromkeys(("backspace", "shift+backspace", "ctrl+h"), "left"),
    **dict.fromkeys(("delete", "ctrl+d"), "right"),
    **dict.fromkeys(("alt+backspace", "ctrl+backspace"), "ctrl+left"),
    **dict.fromkeys(("alt+d", "ctrl+delete"), "ctrl+right"),
    "ctrl+w": "space back",
    "ctrl+u": "home",
    "ctrl+k": "end",
}
"""Maps each deletion key to the cursor motion whose range it deletes."""
