"""Themes: the colours and attributes of each style name."""

from collections.abc import Mapping
from functools import cache

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from harness_tui.tui.rendering.text import Line

_FOREGROUND_NAMES = (
    "text",
    "muted",
    "faint",
    "accent",
    "success",
    "warning",
    "error",
    "info",
    "code",
    "keyword",
    "number",
)
_BACKGROUND_NAMES = ("paper", "surface", "selected", "added", "removed", "added_word", "removed_word")
_THEME_COLOURS = {
    "dark": "d5d9e5 939bb4 596180 7aa2f7 9ece6a e0af68 f7768e 7dcfff 73daca bb9af7 ff9e64"
    " 17181d 22242c 2f3a5e 1c3026 3a2029 27503a 632c3a",
    "light": "24292f 59636e 9aa3ad 0b5cd5 1a7f37 946200 cf222e 086f8f 0a6b62 8250df b34700"
    " fcfcfa f0f1f3 d3e3fb dcf6e1 fde4e2 abe9b8 fbbfbb",
    "ember": "ebdbb2 b0a38c 6f655b fe9a4a b8bb26 fabd2f fb6a57 83b5a8 8ec07c d3869b e7a15c"
    " 1d2021 292827 504334 2b331d 40231f 434f20 682e26",
    "contrast": "ffffff d0d0d0 9e9e9e 5fd7ff 5fff5f ffff00 ff8787 87d7ff 87ffd7 ffafff ffaf5f"
    " 000000 1c1c1c 0000af 003800 500000 006000 870000",
}
THEMES = tuple(_THEME_COLOURS)
_ATTRIBUTES = {name: Style.parse(name) for name in ("bold", "italic", "underline", "strike", "reverse")}
_WITHOUT_COLOUR = {
    "muted": "dim",
    "faint": "dim",
    "selected": "reverse",
    "error": "bold",
    "warning": "bold",
    "added_word": "underline",
    "removed_word": "underline",
}


class Palette:
    def __init__(self, theme: str, has_colour: bool = True) -> None:
        self.theme = theme
        self.has_colour = has_colour
        self.hex_colours = {
            name: f"#{value}"
            for name, value in zip(_FOREGROUND_NAMES + _BACKGROUND_NAMES, _THEME_COLOURS[theme].split(), strict=True)
        }
        self._styles_by_name: Mapping[str, Style] = _ATTRIBUTES | self._build_colour_styles()
        self.get_style = cache(self._build_style)

    def make_strip(self, line: Line, width: int) -> Strip:
        """Convert `line`, which must be sanitized and exactly `width` cells wide, as `pad_line` returns it."""
        return Strip([Segment(text, self.get_style(style)) for text, style in line if text], width)

    def _build_colour_styles(self) -> dict[str, Style]:
        if not self.has_colour:
            return {name: Style.parse(style) for name, style in _WITHOUT_COLOUR.items()}
        foregrounds = {name: Style(color=self.hex_colours[name]) for name in _FOREGROUND_NAMES}
        return foregrounds | {name: Style(bgcolor=self.hex_colours[name]) for name in _BACKGROUND_NAMES}

    def _build_style(self, names: str) -> Style:
        return Style.chain(
            Style(), *(self._styles_by_name[n] for n in ("text", "paper", *names.split()) if n in self._styles_by_name)
        )


def detect_default_theme(env: Mapping[str, str]) -> str:
    """Return `light` if COLORFGBG in `env` reports a light background, otherwise `dark`."""
    return "light" if env.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"
