"""Every use of a private Textual name. Review this module when upgrading Textual."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from types import FunctionType, MethodType
from typing import TextIO

from rich.color import ColorSystem
from textual import _xterm_parser, events
from textual._callback import count_parameters
from textual._context import active_app
from textual.app import App
from textual.css.stylesheet import Stylesheet
from textual.css.tokenize import tokenize_values
from textual.css.tokenizer import Token
from textual.driver import Driver
from textual.drivers._writer_thread import WriterThread
from textual.drivers.linux_driver import LinuxDriver
from textual.geometry import Region
from textual.message_pump import MessagePump
from textual.theme import Theme
from textual.timer import Timer, TimerCallback
from textual.widget import Widget

_css_variables_by_theme: dict[str, dict[str, str]] = {}  # by `repr`, since a theme is not hashable


def get_active_app() -> MessagePump | None:
    """Return the app that the current task belongs to, if any."""
    return active_app.get(None)


def get_visible_geometry(widget: Widget) -> tuple[Region, Region] | None:
    """Return the screen region of `widget` and the region that clips it, or None if it is not visible."""
    return widget.screen._compositor.visible_widgets.get(widget)


def fill_textual_caches(themes: Iterable[Theme], node_types: Iterable[type[MessagePump]]) -> None:
    """Compute what an app with `themes` and `node_types` needs for its first frame, in a process that will fork."""
    for theme in themes:
        _tokenize_variables(tuple(_generate_css_variables(theme).items()))
    for node_type in {base for each in node_types for base in each.__mro__}:
        for name, function in vars(node_type).items():
            if isinstance(function, FunctionType) and name.lstrip("_").startswith(("on_", "watch_")):
                count_parameters(MethodType(function, node_type))  # stores the count on `function`


def _generate_css_variables(theme: Theme) -> dict[str, str]:
    if (key := repr(theme)) not in _css_variables_by_theme:
        _css_variables_by_theme[key] = theme.to_color_system().generate() | theme.variables
    return dict(_css_variables_by_theme[key])


@cache
def _tokenize_variables(variables: tuple[tuple[str, str], ...]) -> dict[str, list[Token]]:
    return tokenize_values(dict(variables))


class _CachingStylesheet(Stylesheet):
    """Shares the tokens of a theme's variables within the process, so its CSS must not redefine a variable."""

    @property
    def _variable_tokens(self) -> dict[str, list[Token]]:
        return _tokenize_variables(tuple(self._variables.items()))


class AppAdapter(App[None], inherit_bindings=False, inherit_css=False):
    """Exposes the driver, and records an unhandled exception in `failure` instead of printing it."""

    def __init__(self, ansi_color: bool | None) -> None:
        super().__init__(ansi_color=ansi_color)
        self.stylesheet = _CachingStylesheet(variables=self.theme_variables)
        # Textual would build the widgets for both at every start.
        self._disable_tooltips = True
        self._disable_notifications = True
        self.failure: BaseException | None = None  # the exception that ended the app

    @property
    def active_driver(self) -> Driver | None:
        return self._driver

    @property
    def supports_synchronized_output(self) -> bool:
        return self._sync_available

    @property
    def is_exiting(self) -> bool:
        return self._exit or self.failure is not None

    def get_css_variables(self) -> dict[str, str]:
        self.theme_variables = _generate_css_variables(self.current_theme)
        return self.theme_variables

    def set_timer(
        self, delay: float, callback: TimerCallback | None = None, *, name: str | None = None, pause: bool = False
    ) -> Timer:
        """Start a one-shot timer that fires even if the thread is preempted for `delay` seconds as it starts.

        Textual would skip its only tick, and after skipping that of its resize timer it ignores every later resize.
        """
        timer = super().set_timer(delay, callback, name=name, pause=True)
        timer._skip = False
        if not pause:
            timer.resume()
        return timer

    def activate_context(self) -> AbstractContextManager[None]:
        """Make this the active app, for a callback that the event loop runs outside the app's tasks."""
        return self._context()

    def use_true_colour(self) -> None:
        """Render 24-bit colours, whatever the environment says. Call it before the first frame."""
        self.console._color_system = ColorSystem.TRUECOLOR

    def forget_terminal_features(self) -> None:
        self._sync_available = False
        self.supports_smooth_scrolling = False

    def configure_driver(self, driver: Driver) -> None:
        """Called before `driver` starts."""

    def _build_driver(self, headless: bool, inline: bool, mouse: bool, size: tuple[int, int] | None) -> Driver:
        driver = super()._build_driver(headless, inline, mouse, size)
        self.configure_driver(driver)
        return driver

    def exit_with_error(self, error: Exception) -> None:
        """End the app as if a message handler had raised `error`."""
        self._handle_exception(error)

    def _handle_exception(self, error: Exception) -> None:
        self.failure = self.failure or error
        super()._handle_exception(error)

    def _fatal_error(self) -> None:
        """Textual would print a traceback with every local variable, including API keys."""
        self._close_messages_no_wait()

    def _print_error_renderables(self) -> None:
        self._exit_renderables.clear()


class DriverAdapter(LinuxDriver):
    """Exposes the driver's threads and output stream, and lets a subclass measure the terminal."""

    @property
    def has_writer_thread(self) -> bool:
        return self._writer_thread is not None

    @property
    def queued_write_count(self) -> int:
        return self._writer_thread._queue.qsize() if self._writer_thread else 0

    @property
    def is_reading_input(self) -> bool:
        return self._key_thread is not None and self._key_thread.is_alive()

    def set_output_stream(self, stream: TextIO) -> None:
        """Make the writer thread write to `stream`. Call it before `start_application_mode`."""
        self._file = stream  # type: ignore[assignment]

    def unbound_write_queue(self) -> None:
        """Keep `write` from blocking the event loop, which must still serve the session's socket."""
        if self._writer_thread:
            self._writer_thread._queue.maxsize = 0

    def take_writer_thread(self) -> WriterThread | None:
        """Return the writer thread for the caller to stop, and forget what is known about its terminal."""
        writer_thread = self._writer_thread
        self._writer_thread = None
        self._in_band_window_resize = False
        self._mouse_pixels = False
        return writer_thread

    def call_on_event_loop(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(callback)

    @abstractmethod
    def measure_terminal(self) -> tuple[int, int]:
        """Return the terminal's width and height in cells."""

    def _get_terminal_size(self) -> tuple[int, int]:
        return self.measure_terminal()


class ParserAdapter(_xterm_parser.XTermParser):
    """Lets a subclass rewrite each key's escape sequence before Textual decodes it."""

    def __init__(self, max_sequence_length: int) -> None:
        """`max_sequence_length` applies to every parser in the process."""
        _xterm_parser._MAX_SEQUENCE_SEARCH_THRESHOLD = max_sequence_length
        super().__init__()

    @abstractmethod
    def normalize_sequence(self, sequence: str) -> str:
        """Return the sequence to decode in place of `sequence`."""

    def _sequence_to_key_events(self, sequence: str, alt: bool = False) -> Iterable[events.Key]:
        return super()._sequence_to_key_events(self.normalize_sequence(sequence), alt)
