"""The client's control of its terminal while no session draws on it: raw mode, and the echo of early keys."""

from __future__ import annotations

import os
import select
import termios

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness_tui.process.channel import Channel

TERMINAL_VARIABLES = (
    *("TERM", "COLORTERM", "TERM_PROGRAM", "TMUX", "TMUX_PANE", "GPG_TTY"),
    *("SSH_CONNECTION", "SSH_TTY", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
)
"""The variables that describe a terminal. An attaching client's replace the session's."""
EDITOR_VARIABLES = ("VISUAL", "EDITOR")
ERASE_LINE = "\r\x1b[K"

_ENABLE_PASTE, _DISABLE_PASTE = "\x1b[?2004h", "\x1b[?2004l"
_RESET_SEQUENCE = (
    "\x1b[?2026l\x1b[?1000l\x1b[?1003l\x1b[?1015l\x1b[?1006l\x1b[?1016l\x1b[?1004l\x1b[?2048l\x1b[?2004l"
    "\x1b[>4m\x1b[<u\x1b[23;2t\x1b[m\x1b[?7h\x1b[?1049l\x1b[?25h"
)
"""Undoes every mode that the app sets."""
_INPUT_FLAGS, _LOCAL_FLAGS, _CONTROL_CHARACTERS = 0, 3, 6
_MAX_ECHO_BYTES = 4096


class ClientTerminal:
    """The terminal on descriptors 0 and 1. No method raises after it has been closed."""

    def __init__(self) -> None:
        self.typed = b""  # input that no session has received yet
        self.is_echoing = False
        self._is_echo_visible = False
        self._saved_attributes: list[Any] | None = None

    def start_echo(self) -> None:
        """Enter raw mode and collect input. In a background job, this stops the process until `fg`."""
        self.is_echoing = True
        if self._saved_attributes:
            return
        try:
            termios.tcdrain(0)  # raises SIGTTOU, so that the attributes saved are not those of the shell's line editor
            attributes = termios.tcgetattr(0)
            self._saved_attributes = termios.tcgetattr(0)
            translates_enter = attributes[_INPUT_FLAGS] & termios.ICRNL
            attributes[_INPUT_FLAGS] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
            attributes[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
            attributes[_CONTROL_CHARACTERS][termios.VMIN] = 1
            termios.tcsetattr(0, termios.TCSANOW, attributes)
        except termios.error:
            return
        if select.select([0], [], [], 0)[0]:
            self.read_keys()
            self.typed = self.typed.replace(b"\n", b"\r") if translates_enter else self.typed
        write_text(_ENABLE_PASTE)

    def read_keys(self) -> None:
        """Read available input, and show the end of what has been typed on the cursor's line."""
        try:
            data = os.read(0, 2**16)
            columns = os.get_terminal_size(1).columns or 80
        except OSError:
            data, columns = b"", 0
        if not data:
            self.is_echoing = False
            return
        self.typed += data
        self._is_echo_visible = True
        write_text(f"{ERASE_LINE}› {format_echo(self.typed[-_MAX_ECHO_BYTES:], columns - 3)}")

    def hand_over(self, channel: Channel, kind: str, **fields: object) -> None:
        """Stop reading, and send the terminal and `typed` to a session in the message `kind`."""
        self.is_echoing = False
        self.erase_echo()
        variables = {name: os.environ[name] for name in TERMINAL_VARIABLES + EDITOR_VARIABLES if name in os.environ}
        channel.send(kind, (0, 1, 2), typed=self.typed, attributes=self._saved_attributes, env=variables, **fields)

    def erase_echo(self) -> None:
        if self._is_echo_visible:
            self._is_echo_visible = False
            write_text(ERASE_LINE)

    def restore(self, reset_modes: bool = False) -> None:
        """Leave raw mode. `reset_modes` is for when a session could not leave the app's screen itself."""
        self.erase_echo()
        if self._saved_attributes:
            write_text(_RESET_SEQUENCE if reset_modes else _DISABLE_PASTE)
            attributes = self._saved_attributes
            self._saved_attributes = None
            self.is_echoing = False
            try:
                termios.tcsetattr(0, termios.TCSANOW, attributes)
            except termios.error:
                return


def write_text(text: str, fd: int = 1) -> None:
    """Write `text` to `fd`, unless that is closed or has stopped accepting output."""
    try:
        if select.select([], [fd], [], 0.2)[1]:
            os.write(fd, text.encode(errors="replace"))
    except OSError:
        return


def format_echo(typed: bytes, max_cells: int) -> str:
    """Return the end of the line that `typed` produces, without control characters or escape sequences."""
    line: list[str] = []
    characters = iter(typed.decode(errors="ignore"))
    for character in characters:
        if character == "\x1b":
            if next(characters, "") in ("[", "O"):
                next((each for each in characters if "@" <= each <= "~"), "")
        elif character in "\x7f\b":
            del line[-1:]
        elif character == "\x15":
            line.clear()
        elif character in "\r\n":
            line.append("↵")
        elif character.isprintable():
            line.append(character)
    start = len(line)
    while start and (max_cells := max_cells - (1 if line[start - 1] < "\u1100" else 2)) >= 0:
        start -= 1
    return "".join(line[start:])
