"""The base class of drawing widgets: rows inside a border, of which only the changed ones are repainted."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from harness_tui.tui.base_app import BaseApp, get_app
from harness_tui.tui.rendering.text import Line, Span, fit, measure_line, pad_line
from harness_tui.tui.terminal.textual_internals import get_visible_geometry

WHEEL_SCROLL_ROWS = 3


class Frame(NamedTuple):
    title: Sequence[Span] = ()
    style: str = "faint"
    footer: Sequence[Span] = ()
    footer_right: Sequence[Span] = ()  # right-aligned in the bottom border
    scroll_fraction: float | None = None  # scrollbar position from 0 to 1; None hides it


class Canvas(Widget, inherit_css=False):
    """Bypasses Textual's styling, the largest cost while streaming. CSS controls only its position and size."""

    has_border: ClassVar[bool] = True
    has_auto_height: ClassVar[bool] = False  # CSS height is `auto`, and follows the number of rows drawn

    def __init__(self) -> None:
        super().__init__()
        self._rendered_lines: list[tuple[Span, ...]] = []
        self._strips: dict[tuple[Span, ...], Strip] = {}
        self._render_key: object = None
        self._repaint_scheduled = False

    @property
    def harness_app(self) -> BaseApp:
        return get_app(self)

    @abstractmethod
    def draw_rows(self, width: int, height: int) -> list[Line]:
        """Return the rows inside the border, which has `width` by `height` cells of space."""

    def get_frame(self) -> Frame:
        """Return the border's title, style and footer. Called after `draw_rows`."""
        return Frame()

    def handle_wheel(self, rows: int) -> None:
        """Scroll by `rows`, which is negative for upwards."""

    def handle_tick(self) -> None:
        """Handle a tick of a subscribed `Ticker`."""
        self.repaint()

    def repaint(self) -> None:
        """Schedule a repaint. Calls in one event loop iteration are coalesced."""
        if not self._repaint_scheduled:
            self._repaint_scheduled = True
            asyncio.get_running_loop().call_soon(self.harness_app.run_callback_safely, self.repaint_now)

    def repaint_now(self) -> None:
        self._repaint_scheduled = False
        if not self.is_attached:
            return
        backpressure = self.harness_app.backpressure
        if backpressure.is_slow and not self.has_auto_height and self.screen is not self.harness_app.screen:
            # Behind a dialog each change would resend the whole screen, so wait until it closes.
            self._render_key = None
            return
        if backpressure.is_congested:
            self.harness_app.repaint_scheduler.request_repaint(self)
            return
        width, height = self.outer_size
        previous_lines = self._rendered_lines
        if width:
            self._update_render_cache(width, height)
        if not width or len(previous_lines) != len(self._rendered_lines):
            self._render_key = None
            self.refresh(layout=self.has_auto_height)
        elif changed := [y for y, line in enumerate(self._rendered_lines) if line != previous_lines[y]]:
            self._write_rows(changed)

    def _write_rows(self, rows: list[int]) -> None:
        """Write `rows` directly unless the widget is covered or clipped: the compositor would triple the cost."""
        app, width, height = self.harness_app, self.outer_size.width, len(self._rendered_lines)
        geometry = self.screen is app.screen and get_visible_geometry(self)
        if not geometry or geometry[0].size != (width, height) or not geometry[1].contains_region(geometry[0]):
            self.refresh(*(Region(0, y, width, 1) for y in rows))
            return
        left, top = geometry[0].offset
        painted = (
            _encode_cursor_move(left, top + y) + self._strips[self._rendered_lines[y]].render(app.console) for y in rows
        )
        app.write_frame("".join(painted) + _encode_cursor_move(*app.cursor_position))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        previous_lines = self._rendered_lines
        self._update_render_cache(width, 0)
        if previous_lines != self._rendered_lines:
            self.refresh()  # a pending repaint would find the cache already updated
        return len(self._rendered_lines)

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = self.outer_size
        palette = self.harness_app.palette
        if self._render_key != (width, height, palette):
            self._update_render_cache(width, height)
        strips = [self._strips[line] for line in self._rendered_lines[crop.y : crop.bottom]]
        strips += [Strip.blank(width, palette.get_style(""))] * (crop.height - len(strips))
        return strips if crop.width == width else [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        return self.render_lines(Region(0, y, self.outer_size.width, 1))[0]

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.handle_wheel(-WHEEL_SCROLL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.handle_wheel(WHEEL_SCROLL_ROWS)

    def _update_render_cache(self, width: int, height: int) -> None:
        border_width, palette = int(self.has_border), self.harness_app.palette
        inner_width = max(width - 4 * border_width, 1)
        max_rows = max((self.app.size.height if self.has_auto_height else height) - 2 * border_width, 0)
        rows = self.draw_rows(inner_width, max_rows)[:max_rows]
        if not self.has_auto_height:
            rows += [[]] * (max_rows - len(rows))
        cached_strips = (
            self._strips if isinstance(self._render_key, tuple) and self._render_key[::2] == (width, palette) else {}
        )
        self._rendered_lines = (
            _add_border(rows, self.get_frame(), width, palette.has_colour)
            if border_width
            else [tuple(row) for row in rows]
        )
        self._strips = {}
        for line in self._rendered_lines:
            if (strip := cached_strips.get(line)) is None:
                # Pad a bordered row before its last span, which is the right border.
                spans = (
                    [*pad_line(list(line[:-1]), width - 2), line[-1]]
                    if border_width and width > 2
                    else pad_line(list(line), width)
                )
                strip = palette.make_strip(spans, width)
            self._strips[line] = strip
        self._render_key = (width, len(self._rendered_lines), palette)


def repaint_all_canvases(app: BaseApp) -> None:
    for screen in app.screen_stack:
        for widget in screen.walk_children():
            if isinstance(widget, Canvas):
                widget.repaint()


def _encode_cursor_move(x: int, y: int) -> str:
    return f"\x1b[{max(y, 0) + 1};{max(x, 0) + 1}H"


def _add_border(rows: list[Line], frame: Frame, width: int, has_colour: bool) -> list[tuple[Span, ...]]:
    """Add the border to `rows`. Without colour, a highlighted border is drawn with double lines."""
    style = frame.style
    top, side, bottom = ("╭─╮", "│", "╰─╯") if has_colour or style == "faint" else ("╔═╗", "║", "╚═╝")
    length = min(len(rows) // 5 + 1, 4)
    start = -length if frame.scroll_fraction is None else round(frame.scroll_fraction * (len(rows) - length))
    left, right = (f"{side} ", style), (f" {side}", style)
    sides = [(left, *row, (" ┃", "accent") if start <= y < start + length else right) for y, row in enumerate(rows)]
    return [
        _render_border_edge(top, frame.title, (), style, width),
        *sides,
        _render_border_edge(bottom, frame.footer, frame.footer_right, style, width),
    ]


def _render_border_edge(
    border_chars: str, label: Sequence[Span], right_label: Sequence[Span], style: str, width: int
) -> tuple[Span, ...]:
    left = [(" ", ""), *fit(list(label), width - 5), (" ", "")] if label else []
    right = [(" ", ""), *right_label, (" ", "")] if right_label else []
    if (fill_width := width - 3 - measure_line(left) - measure_line(right)) < 0:
        fill_width, right = fill_width + measure_line(right), []
    return ((border_chars[0], style), *left, (border_chars[1] * fill_width, style), *right, (border_chars[1:], style))
