"""The prompt's text field, which shows a placeholder for each large paste and each image."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from textual.events import Key

from harness_tui.core.text import pluralize
from harness_tui.tui.prompt.image_labels import LABEL_PATTERN, ImageLabels
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.terminal.keys import sanitize_paste
from harness_tui.tui.widgets.field import TextField

_MAX_INLINE_PASTE_LINES = 20
_MAX_INLINE_PASTE_CHARS = 2000
_MAX_DISPLAY_CHARS = 20_000  # limit for text restored from the history or an editor
_PLACEHOLDER_PATTERN = re.compile(rf"\[pasted #\d+, [\d,]+ \w+\]|{LABEL_PATTERN.pattern}")


class PromptField(TextField):
    """Cursor movement and deletion treat a placeholder as one character, since a partial one would lose its paste."""

    def __init__(self) -> None:
        super().__init__(multiline=True)
        self._pastes: dict[str, str] = {}
        self.images = ImageLabels()

    @property
    def expanded_text(self) -> str:
        return _PLACEHOLDER_PATTERN.sub(
            lambda label: self._pastes.get(label[0]) or self.images.expand_label(label[0]), self.text
        )

    @expanded_text.setter
    def expanded_text(self, text: str) -> None:
        text = sanitize_paste(text)
        self.text = self._register_paste(text) if len(text) > _MAX_DISPLAY_CHARS else self.images.collapse_labels(text)

    def paste_text(self, text: str) -> None:
        text = sanitize_paste(text)
        large = len(text) > _MAX_INLINE_PASTE_CHARS or text.count("\n") > _MAX_INLINE_PASTE_LINES
        self.replace(self.cursor, self.cursor, self._register_paste(text) if large else text)

    def insert_images(self, paths: Sequence[Path], pasted_text: str = "") -> None:
        """Insert a label for each of `paths`. Undo leaves `pasted_text` in their place."""
        start = self.cursor
        self.replace(start, start, pasted_text)
        separator = " " if self.text[start - 1 : start].strip() else ""
        self.replace(start, self.cursor, separator + "".join(f"{self.images.create_label(path)} " for path in paths))

    def draw(self, width: int, height: int = 1, focused: bool = True) -> list[Line]:
        rows = super().draw(width, height, focused)
        return self._highlight_labels(rows) if self.images.paths_by_label and self.text else rows

    def _highlight_labels(self, rows: list[Line]) -> list[Line]:
        labels = [each.span() for each in LABEL_PATTERN.finditer(self.text) if each[0] in self.images.paths_by_label]
        highlighted_rows = []
        for row, offset in zip(rows, self._get_row_offsets()[self._top :], strict=False):
            spans: Line = []
            for text, style in row:
                cuts = sorted({0, len(text), *(min(max(i - offset, 0), len(text)) for span in labels for i in span)})
                for start, end in pairwise(cuts):
                    is_label = any(first <= offset + start < last for first, last in labels)
                    spans.append((text[start:end], style or ("bold accent" if is_label else "")))
                offset += len(text)
            highlighted_rows.append(spans)
        return highlighted_rows

    def replace(self, start: int, end: int, replacement: str = "", coalesce_undo: bool = False) -> None:
        super().replace(
            self._find_placeholder_span(start)[0], self._find_placeholder_span(end)[1], replacement, coalesce_undo
        )

    def process_key(self, key: Key) -> bool:
        previous_cursor, handled = self.cursor, super().process_key(key)
        self.cursor = self._find_placeholder_span(self.cursor)[self.cursor > previous_cursor]
        return handled

    def _find_placeholder_span(self, index: int) -> tuple[int, int]:
        """Return the span of the placeholder that contains `index`, or an empty span at `index`."""
        known = self._pastes.keys() | self.images.paths_by_label.keys()
        labels = (label for label in _PLACEHOLDER_PATTERN.finditer(self.text) if label[0] in known)
        return next((label.span() for label in labels if label.start() < index < label.end()), (index, index))

    def _register_paste(self, text: str) -> str:
        if existing_label := next(
            (label for label, paste_content in self._pastes.items() if paste_content == text), None
        ):
            return existing_label
        lines = text.count("\n", 0, -1) + 1
        size = pluralize(lines, "line") if lines > 1 else pluralize(len(text), "character")
        self._pastes[label := f"[pasted #{len(self._pastes) + 1}, {size}]"] = text
        return label
