"""Layout-only containers. Textual's own would style every row, even those that the children cover."""

from __future__ import annotations

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from harness_tui.tui.base_app import get_app


def render_background(widget: Widget, crop: Region) -> list[Strip]:
    return [Strip.blank(crop.width, get_app(widget).palette.get_style(""))] * crop.height


class Column(Widget, inherit_css=False):
    DEFAULT_CSS = "Column { width: 1fr; height: 1fr; }"

    def render_lines(self, crop: Region) -> list[Strip]:
        return render_background(self, crop)


class Row(Column):
    DEFAULT_CSS = "Row { layout: horizontal; }"
