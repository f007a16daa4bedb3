"""Recognises pasted image paths, and converts between their labels in the prompt and in a sent message."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness_tui.core.text import one_line

_IMAGE_SUFFIX = r"\.(?:png|jpe?g|gif|webp|bmp|tiff?)"
_IMAGE_NAME_END = re.compile(rf"{_IMAGE_SUFFIX}['\"’”]?\s*$", re.IGNORECASE)
_SENT_LABEL = re.compile(rf"\[image #\d+: (/[^\n]{{1,4096}}?{_IMAGE_SUFFIX})\]", re.IGNORECASE)
LABEL_PATTERN = re.compile(r"\[image #\d+: [^\]\n]*\]")
MAX_IMAGES = 20
_MAX_PASTE_CHARS = 20_000
_MAX_NAME_CHARS = 32


def find_pasted_images(text: str, resolve_path: Callable[[str], Path]) -> list[Path]:
    """Return the files that `text` names, if it consists only of paths of existing images."""
    if len(text) > _MAX_PASTE_CHARS or not _IMAGE_NAME_END.search(text):
        return []
    readings = [[line.strip() for line in text.split("\n") if line.strip()]]
    with suppress(ValueError):
        readings.append(shlex.split(text))
    for names in readings:
        if len(names) <= MAX_IMAGES and all(map(_IMAGE_NAME_END.search, names)):
            paths = [resolve_path(name) for name in names]
            if all(map(os.path.isfile, paths)):
                return paths
    return []


def replace_labels_with_paths(text: str, format_path: Callable[[str], str]) -> str:
    """Replace each label in the sent form `text` with `format_path` of its path, for a command's arguments."""
    return _SENT_LABEL.sub(lambda label: format_path(label[1]), text)


class ImageLabels:
    """The prompt shows `[image #1: shot.png]`. A message has the whole path, so that it can be recalled later."""

    def __init__(self) -> None:
        self.paths_by_label: dict[str, Path] = {}

    def create_label(self, path: Path) -> str:
        if existing := next((label for label, each in self.paths_by_label.items() if each == path), None):
            return existing
        name = one_line(re.sub(r"[\[\]]", "", path.name), _MAX_NAME_CHARS)
        self.paths_by_label[label := f"[image #{len(self.paths_by_label) + 1}: {name}]"] = path
        return label

    def list_paths(self, visible_text: str) -> list[Path]:
        paths = map(self.paths_by_label.get, LABEL_PATTERN.findall(visible_text))
        return list(dict.fromkeys(filter(None, paths)))

    def expand_label(self, label: str) -> str:
        path = self.paths_by_label.get(label)
        return f"{label.partition(':')[0]}: {path}]" if path else label

    def collapse_labels(self, text: str) -> str:
        """Turn the labels of a recalled message back into those of the prompt, where the file still exists."""
        return _SENT_LABEL.sub(
            lambda label: self.create_label(Path(label[1])) if os.path.isfile(label[1]) else label[0],  # noqa: PTH113
            text,
        )
