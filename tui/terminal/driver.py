"""Textual's terminal driver, with blocking reads, fast pastes, output flow control and a timeout on close."""

import codecs
import io
import math
import os
import re
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from textual import constants, events
from textual.app import App
from textual.message import Message

from harness_tui.tui.terminal.emoji import normalize_emoji_widths
from harness_tui.tui.terminal.key_layouts import LATIN_KEYS, REPORT_ALTERNATE_KEYS, LayoutAwareParser
from harness_tui.tui.terminal.keys import SanitizedPaste, sanitize_paste
from harness_tui.tui.terminal.textual_internals import DriverAdapter

if TYPE_CHECKING:
    from harness_tui.tui.terminal.screen_differ import ScreenDiffer

INVALIDATE_SCREEN = "\0"
"""Writing this sentinel tells the writer that the terminal may no longer show the previous output."""

# Save the window title, and enable xterm's modifyOtherKeys, without which tmux drops Shift+Enter.
_SETUP_SEQUENCE = "\x1b[22;2t\x1b[>4;1m"
_TEARDOWN_SEQUENCE = "\x1b[>4m\x1b[23;2t"
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_STATUS_REQUEST, _STATUS_REPORT = b"\x1b[5n", "\x1b[0n"  # the report acknowledges all output before the request
_ESCAPE_KEY_SEQUENCE = "\x1b[27u"
# Prefix of a status report or of a paste start marker.
_PARTIAL_SEQUENCE_PATTERN = re.compile(r"\x1b{1,2}(\[(0|20?0?)?)?\Z")
_MAX_KEY_SEQUENCE_LENGTH = 1024  # an input method sends a whole phrase as one key
# Some terminals report modifier keys on their own, which would interrupt a double Ctrl+C.
_MODIFIER_KEY_PATTERN = re.compile(
    r"(.*\+)?((left|right)_(shift|control|alt|super|hyper|meta)|iso_level._shift|(caps|num)_lock)"
)
# Esc followed by text, joined by a slow link. Alt+letter arrives alone, except for word movement and deletion.
_ESC_THEN_TEXT = re.compile(r"\x1b(?=[/@!aceg-z][^\x1b]{2})")
# Textual would type `^b` for an Alt+B that repeats.
_ALT_KEY_PATTERN = re.compile(rf"\x1b([a-z0-9\x7f]|[{''.join(LATIN_KEYS)}](?![^\x1b]))")
_MAX_QUEUED_WRITES = 10
_SLOW_WRITE_SECONDS = 0.25
_SLOW_STATE_TTL_SECONDS = 30
_WINDOW_BYTES, _SLOW_WINDOW_BYTES = 2**15, 2**12  # maximum unacknowledged output
_ACK_TIMEOUT_SECONDS = 5
_EXIT_ACK_TIMEOUT_SECONDS = 0.2
_STDOUT_FD = 1


class OutputBackpressure(NamedTuple):
    """How well the terminal keeps up with output, for example over SSH."""

    is_busy: bool = False  # some output is still unwritten
    is_congested: bool = False  # at least `_MAX_QUEUED_WRITES` writes are queued
    is_slow: bool = False  # a recent write had high latency


class FlushAcknowledgement(str):
    """An empty string to write. `acknowledged_at` is set when the terminal has received all earlier output."""

    acknowledged_at = math.inf


class BorrowedTerminal(NamedTuple):
    """A client's terminal, which is on descriptors 0 to 2."""

    typed: bytes  # input that the client read before it handed the terminal over
    attributes: list[Any] | None  # the termios attributes to restore
    is_remote: bool
    on_closed: Callable[[], object]
    convert_colours: Callable[[str], str] | None = None


class TerminalDriver(DriverAdapter):
    """Draws on `terminal`. While that is None the app keeps running, and its output is discarded."""

    terminal: BorrowedTerminal | None = None
    close_timeout_seconds: float | None = None  # for flushing the last output; None waits indefinitely
    is_output_complete = True  # whether the last terminal received all its output

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._wakeup_pipe = os.pipe()  # written to stop the input thread
        self._deferred_acknowledgements: list[FlushAcknowledgement] = []
        for signal_number in (signal.SIGTSTP, signal.SIGCONT):  # job control is the client's
            signal.signal(signal_number, signal.SIG_DFL)

    @property
    def backpressure(self) -> OutputBackpressure:
        if not self.has_writer_thread:
            return OutputBackpressure()
        queued_writes = self.queued_write_count
        output = self._output
        return OutputBackpressure(
            queued_writes > 0 or output.is_writing, queued_writes >= _MAX_QUEUED_WRITES, output.flow_controller.is_slow
        )

    def measure_terminal(self) -> tuple[int, int]:
        """Query the terminal itself. Textual prefers COLUMNS and LINES, which a resize does not update."""
        with suppress(OSError):
            if all(size := os.get_terminal_size(_STDOUT_FD)):
                return size.columns, size.lines
        return 80, 24

    def write(self, data: str) -> None:
        if self.has_writer_thread:
            super().write(data)
        elif isinstance(data, FlushAcknowledgement):
            self._deferred_acknowledgements.append(data)

    def write_deferred_acknowledgements(self) -> None:
        """Let the dialogs that opened without a terminal accept input, once it has received the output so far."""
        acknowledgements = self._deferred_acknowledgements
        self._deferred_acknowledgements = []
        for acknowledgement in acknowledgements:
            self.write(acknowledgement)

    def start_application_mode(self) -> None:
        if not self.terminal:
            return
        self._output = _TerminalWriter(self.terminal)
        self.set_output_stream(self._output)
        super().start_application_mode()  # type: ignore[no-untyped-call]
        self.attrs_before = self.terminal.attributes
        if self.has_writer_thread:
            self.unbound_write_queue()
            self._output.flow_controller.acks_enabled = True
            self.write(_SETUP_SEQUENCE if constants.DISABLE_KITTY_KEY else _SETUP_SEQUENCE + REPORT_ALTERNATE_KEYS)

    def stop_application_mode(self) -> None:
        if self.has_writer_thread:
            self.write(_TEARDOWN_SEQUENCE)
            super().stop_application_mode()

    def release_terminal(self, timeout_seconds: float) -> bool:
        """Leave the terminal, and return whether it received all output within `timeout_seconds`."""
        exit_timeout_seconds = self.close_timeout_seconds
        self.close_timeout_seconds = timeout_seconds
        self.stop_application_mode()
        self.close()
        self.close_timeout_seconds = exit_timeout_seconds
        return self.is_output_complete

    def close(self) -> None:
        self.terminal = None
        if writer_thread := self.take_writer_thread():
            flow_controller = self._output.flow_controller

            def stop_writer() -> None:
                writer_thread.stop()
                os.close(flow_controller.fd)

            close_thread = threading.Thread(target=stop_writer, daemon=True)
            close_thread.start()
            close_thread.join(self.close_timeout_seconds)
            self.is_output_complete = not close_thread.is_alive()
            flow_controller.discards_output = True

    def disable_input(self) -> None:
        if self.is_reading_input:
            is_urgent = (self.close_timeout_seconds or math.inf) < _ACK_TIMEOUT_SECONDS
            self._output.flow_controller.acks_enabled = False
            self._output.flow_controller.wait_for_window(
                0, _EXIT_ACK_TIMEOUT_SECONDS if is_urgent else _ACK_TIMEOUT_SECONDS
            )
            os.write(self._wakeup_pipe[1], b"!")
        if self.has_writer_thread:
            super().disable_input()

    def run_input_thread(self) -> None:
        assert self.terminal
        terminal, wakeup_fd = self.terminal, self._wakeup_pipe[0]
        reader = InputReader(self._output.flow_controller.handle_status_report)
        data, ready = terminal.typed, list[int]()
        while True:
            for message in reader.feed(data):
                self.process_message(message)
            if wakeup_fd in ready:
                break
            # A timeout distinguishes Esc from an escape sequence.
            ready = select.select([self.fileno, wakeup_fd], [], [], 1.1 * constants.ESCAPE_DELAY if data else None)[0]
            data = b""
            with suppress(OSError):
                data = os.read(self.fileno, 2**16) if self.fileno in ready else b""
            if self.fileno in ready and not data and wakeup_fd not in ready:
                self.call_on_event_loop(terminal.on_closed)  # the kernel does not always send SIGHUP
                break
        os.read(wakeup_fd, 1)  # after the end of input, this waits for `disable_input`


class InputReader:
    """Decodes input bytes to events.

    Pastes are sanitized incrementally and bypass Textual's parser, which takes about a second per megabyte.
    """

    def __init__(self, on_status_report: Callable[[], object] = lambda: None) -> None:
        self._on_status_report = on_status_report
        self._parser = LayoutAwareParser(_MAX_KEY_SEQUENCE_LENGTH)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._paste_chunks: list[str] | None = None
        self._pending_text = ""  # an incomplete sequence that awaits more input

    def feed(self, data: bytes) -> Iterator[Message]:
        """Yield the events that `data` completes. Empty `data` means that the escape timeout has passed."""
        text = self._pending_text + self._decode(data)
        self._pending_text = ""
        for _ in range(text.count(_STATUS_REPORT)):
            self._on_status_report()
        text = text.replace(_STATUS_REPORT, "")
        while text:
            if self._paste_chunks is None:
                keys, started, text = text.partition(_PASTE_START)
                if not data and not keys.strip("\x1b"):
                    keys = _ESCAPE_KEY_SEQUENCE * len(keys)
                elif data and not started and (partial_match := _PARTIAL_SEQUENCE_PATTERN.search(keys)):
                    keys = keys[: partial_match.start()]
                    self._pending_text = partial_match[0]
                yield from self._parse_keys(keys)
                self._paste_chunks = [] if started else None
                continue
            chunk, ended, text = text.partition(_PASTE_END)
            complete_length = len(chunk) if ended else _get_complete_prefix_length(chunk)
            self._paste_chunks.append(sanitize_paste(chunk[:complete_length]))
            self._pending_text = chunk[complete_length:]
            if ended:
                yield events.Paste(SanitizedPaste("".join(self._paste_chunks)))
                self._paste_chunks = None
        yield from self._parser.tick()

    def _parse_keys(self, text: str) -> Iterator[Message]:
        # Textual would decode Alt+Enter as Enter, which submits the prompt instead of adding a newline.
        text = _ESC_THEN_TEXT.sub(_ESCAPE_KEY_SEQUENCE, text.replace("\x1b\r", "\n"))
        text = _ALT_KEY_PATTERN.sub(lambda key: f"\x1b[{ord(key[1])};3u", text)
        for message in self._parser.feed(text) if text else ():
            if not (isinstance(message, events.Key) and _MODIFIER_KEY_PATTERN.fullmatch(message.key)):
                yield message


def _get_complete_prefix_length(paste: str) -> int:
    """Return the length of the prefix of `paste` that ends in no partial escape sequence or CR LF."""
    end = max(len(paste) - len(_PASTE_END), 0)
    if (escape := paste.find("\x1b", max(end - _MAX_KEY_SEQUENCE_LENGTH, 0), end)) >= 0:
        end = escape
    return end - paste.endswith("\r", 0, end)


class _FlowController:
    """Limits unacknowledged output by using terminal status reports, since SSH buffers megabytes without blocking."""

    def __init__(self) -> None:
        self.fd = os.dup(_STDOUT_FD)  # a blocked write must not go on in the next terminal
        self.discards_output = False
        self.acks_enabled = False  # only while input is read, or the reports would reach the shell
        self.slow_until = 0.0
        self._terminal_responds = False
        self._min_round_trip_seconds = math.inf
        self._sent_bytes = self._last_request_offset = self._acked_bytes = 0
        self._pending_acks: deque[tuple[int, float]] = deque()  # output offset and time of each status request
        self._condition = threading.Condition()

    @property
    def is_slow(self) -> bool:
        return time.monotonic() < self.slow_until

    def send(self, data: bytes, wait_for_ack: bool) -> None:
        """Write `data`, and block until the window has capacity or, with `wait_for_ack`, until it is acknowledged."""
        started = time.monotonic()
        with self._condition:
            self._sent_bytes += len(data)
            needs_ack = (
                wait_for_ack
                or not self._last_request_offset
                or self._sent_bytes - self._last_request_offset > _SLOW_WINDOW_BYTES // 2
            )
            if self.acks_enabled and needs_ack and (self._terminal_responds or not self._pending_acks):
                data = data + _STATUS_REQUEST
                self._last_request_offset = self._sent_bytes
                self._pending_acks.append((self._sent_bytes, started))
        with suppress(OSError):
            while data and not self.discards_output:
                data = data[os.write(self.fd, data) :]
        self._record_latency(time.monotonic() - started)
        self.wait_for_window(
            0 if wait_for_ack else _SLOW_WINDOW_BYTES if self.is_slow else _WINDOW_BYTES, _ACK_TIMEOUT_SECONDS
        )

    def wait_for_window(self, window_bytes: int, timeout_seconds: float) -> None:
        """Block until at most `window_bytes` are unacknowledged.

        After a timeout, the terminal counts as unresponsive.
        """

        def has_capacity() -> bool:
            return (
                not (self._terminal_responds and self._pending_acks)
                or 0 < self._sent_bytes - self._acked_bytes <= window_bytes
            )

        with self._condition:
            if not self._condition.wait_for(has_capacity, timeout_seconds):
                self._terminal_responds = False
                self._pending_acks.clear()
                self._condition.notify_all()

    def handle_status_report(self) -> None:
        with self._condition:
            if self._pending_acks:
                self._terminal_responds, (self._acked_bytes, requested_at) = True, self._pending_acks.popleft()
                self._min_round_trip_seconds = min(
                    self._min_round_trip_seconds, seconds := time.monotonic() - requested_at
                )
                self._record_latency(seconds - self._min_round_trip_seconds)  # exclude the link's base latency
                self._condition.notify_all()

    def _record_latency(self, seconds: float) -> None:
        if seconds > _SLOW_WRITE_SECONDS:
            self.slow_until = time.monotonic() + _SLOW_STATE_TTL_SECONDS


class _TerminalWriter(io.StringIO):
    """An output stream that never raises: Textual's writer thread would die, and the app would block on its queue."""

    def __init__(self, terminal: BorrowedTerminal) -> None:
        super().__init__()
        self._terminal = terminal
        self.flow_controller = _FlowController()
        self.is_writing = False
        self.screen_differ: ScreenDiffer | None = None  # only for slow or remote terminals, since it costs CPU

    def flush(self, wait_for_ack: bool = False) -> None:
        self.is_writing, text = True, self.getvalue()
        self.seek(0)
        self.truncate()
        if self.screen_differ or self._terminal.is_remote or self.flow_controller.is_slow:
            from harness_tui.tui.terminal.screen_differ import ScreenDiffer

            self.screen_differ = self.screen_differ or ScreenDiffer()
            text = self.screen_differ.diff_output(text)
        if self._terminal.convert_colours:
            text = self._terminal.convert_colours(text)
        self.flow_controller.send(normalize_emoji_widths(text).encode(errors="replace"), wait_for_ack)
        self.is_writing = False

    def write(self, text: str) -> int:
        if text == INVALIDATE_SCREEN:
            self.flush()
            self.screen_differ = None
            return 0
        written = super().write(text)
        if isinstance(text, FlushAcknowledgement):
            self.flush(wait_for_ack=True)
            text.acknowledged_at = time.monotonic()
        return written
