"""The base class of dialogs: a title, a body of rows and key hints."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.geometry import Offset

from harness_tui.core.errors import HarnessError, format_os_error
from harness_tui.tui.base_app import BaseApp, DialogScreen, get_app
from harness_tui.tui.rendering.text import Line, format_hints, measure_line
from harness_tui.tui.widgets.canvas import Canvas, Frame
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import wrap_and_truncate

T = TypeVar("T")
V = TypeVar("V")
KeyHints = Sequence[tuple[str, str]]
NARROW_WIDTH, DEFAULT_WIDTH, WIDE_WIDTH = 76, 100, 150  # dialog widths in cells, capped at the screen's width
_GLOBAL_COMMANDS = ("suspend", "redraw")  # commands whose keys also work in a dialog


class Dialog(DialogScreen[T]):
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 70%; }
    Dialog:nocolor { background: transparent; }
    """

    heading = ""
    preferred_width = DEFAULT_WIDTH
    frame_style = "accent"
    escape_label = "close"  # the hint for Esc, unless `get_hints` has one

    def __init__(self, title: str = "") -> None:
        super().__init__()
        self.heading = title or self.heading
        self.result_future: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.scroll_fraction: float | None = None  # scrollbar position from 0 to 1; None hides it
        self.error_message = ""  # shown until the next key
        self._load_tasks: dict[str, asyncio.Future[Any]] = {}
        self.canvas = _DialogCanvas(self)
        self.canvas.styles.width = self.preferred_width

    @property
    def harness_app(self) -> BaseApp:
        return get_app(self)

    def render_body(self, width: int, height: int) -> list[Line]:
        """Return at most `height` rows, which set the dialog's height. A dialog that composes widgets returns none."""
        return []

    def render_content(self, width: int, height: int) -> list[Line]:
        """Return the rows inside the border: the body, then any error and the hints."""
        margin = 4 if height > 30 else 0
        error_message = wrap_and_truncate([(self.error_message, "error")], width, 4) if self.error_message else []
        footer_rows = [
            row for rows in (error_message, self._render_hint_rows(width)) if rows for row in ([], *rows)
        ] or [[]]
        max_rows = max(height - len(footer_rows) - 1 - margin, 1)
        return [[], *self.render_body(width, max_rows)[:max_rows], *footer_rows]

    def _render_hint_rows(self, width: int) -> list[Line]:
        rows: list[list[tuple[str, str]]] = []
        for hint in self.get_hints():
            if not rows or measure_line(format_hints([*rows[-1], hint])) > width:
                rows.append([])
            rows[-1].append(hint)
        return list(map(format_hints, rows))

    def get_hints(self) -> KeyHints:
        """Return the action keys, shown below the body."""
        return []

    def get_frame_hints(self) -> KeyHints:
        """Return the navigation keys, shown in the bottom border."""
        return []

    def process_key(self, key: events.Key) -> bool:
        """Return whether `key` was handled."""
        return False

    def paste_text(self, text: str) -> None:
        """Handle pasted `text`."""

    def handle_wheel(self, rows: int) -> None:
        for _ in range(abs(rows)):
            self.receive_key(events.Key("down" if rows > 0 else "up", None))

    def handle_click(self, y: int) -> None:
        """Handle a click on row `y` of the body."""

    def handle_escape(self) -> None:
        self.close(None)

    def run_operation(self, label: str, operation: Awaitable[object]) -> None:
        """Run `operation`, showing its progress and any error in the dialog. It continues after the dialog closes."""
        self.harness_app.spawn_task(self._run_with_progress(label, operation))

    def load_content(
        self, label: str, operation: Awaitable[V], callback: Callable[[V], object] = lambda _: None
    ) -> None:
        """Run `operation` and pass its result to `callback`.

        It is cancelled when the dialog closes or another load uses `label`.
        """
        if old := self._load_tasks.get(label):
            old.cancel()
        task = self._load_tasks[label] = asyncio.ensure_future(operation)

        async def await_and_apply() -> None:
            callback(await task)

        self.run_operation(label, await_and_apply())

    async def _run_with_progress(self, label: str, operation: Awaitable[object]) -> None:
        try:
            with self.harness_app.main_screen.progress_indicators.track_operation(label):
                await operation
        except (HarnessError, OSError) as error:
            if self.result_future.done():
                raise
            self.error_message = self.harness_app.config.redact(
                format_os_error(error) if isinstance(error, OSError) else str(error)
            )
        self.repaint()

    def receive_key(self, key: events.Key) -> None:
        self.error_message = ""
        command = self.harness_app.commands.commands_by_key.get(key.key)
        if not self.route_key(key) and command and command.name in _GLOBAL_COMMANDS:
            self.harness_app.spawn_task(self.harness_app.run_command(command.name))
        self.repaint()

    def route_key(self, key: events.Key) -> bool:
        if not (handled := self.process_key(key)) and key.key in ("escape", "ctrl+c"):
            self.handle_escape()
        return handled

    def repaint(self) -> None:
        if self.canvas.is_attached:
            self.canvas.repaint()

    def close(self, value: T | None = None) -> None:
        """Set the result to `value`. The dialog is popped once no open dialog is above it."""
        if not self.result_future.done():
            self.result_future.set_result(value)
        for load in self._load_tasks.values():
            load.cancel()
        self.harness_app.pop_closed_dialogs()

    def render_field(self, field: TextField, y: int, width: int, height: int = 1) -> list[Line]:
        """Render `field` as body rows starting at row `y`, and move the terminal's cursor into it."""
        rows = field.draw(width - 2, height)
        self.set_cursor_position(2 + field.cursor_cell[0], y + field.cursor_cell[1])
        return [[("  " if number else "› ", "accent"), *row] for number, row in enumerate(rows)]

    def set_cursor_position(self, x: int, y: int) -> None:
        """Move the terminal's cursor to cell (`x`, `y`) of the body, where input methods show their candidates."""
        self.harness_app.cursor_position = self.canvas.top_left + Offset(2 + x, 2 + y)

    def on_screen_resume(self) -> None:
        self.harness_app.main_screen.progress_indicators.handle_screen_change()

    def on_resize(self) -> None:
        self.repaint()

    def compose(self) -> ComposeResult:
        yield self.canvas


class _DialogCanvas(Canvas):
    DEFAULT_CSS = "_DialogCanvas { height: auto; max-width: 100%; }"
    has_auto_height = True

    def __init__(self, dialog: Dialog[Any]) -> None:
        super().__init__()
        self._dialog = dialog

    @property
    def top_left(self) -> Offset:
        (width, height), screen = self.outer_size, self.app.size
        return Offset((screen.width - width) // 2, (screen.height - height) // 2)

    def draw_rows(self, width: int, height: int) -> list[Line]:
        return self._dialog.render_content(width, height)

    def get_frame(self) -> Frame:
        dialog, app = self._dialog, self.harness_app
        progress_line = app.main_screen.progress_indicators.line if app.screen is dialog else []
        has_escape_hint = not dialog.escape_label or any(key == "esc" for key, _ in dialog.get_hints())
        corner_hints = format_hints(
            [*dialog.get_frame_hints(), *([] if has_escape_hint else [("esc", dialog.escape_label)])]
        )
        return Frame(
            [(dialog.heading, f"bold {dialog.frame_style}")],
            dialog.frame_style,
            progress_line,
            corner_hints,
            dialog.scroll_fraction,
        )

    def handle_wheel(self, rows: int) -> None:
        self._dialog.handle_wheel(rows)
        self.repaint()

    def on_click(self, event: events.Click) -> None:
        self._dialog.handle_click(event.y - 2)
        self.repaint()
