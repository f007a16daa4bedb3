"""The output of a running check, for display."""

from collections.abc import Callable

from harness_tui.core.host.text import decode_terminal_output

MAX_BUFFERED_CHARS = 2**16


class CheckOutputBuffer:
    """Keeps the last `MAX_BUFFERED_CHARS` characters, starting at a line boundary where there is one."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._text = ""

    def append(self, text: str) -> None:
        self._text += text
        if len(self._text) > MAX_BUFFERED_CHARS:
            tail = self.get_text()[-MAX_BUFFERED_CHARS // 2 :]
            self._text = tail.partition("\n")[2] or tail

    def get_text(self) -> str:
        """Return the output without escape sequences. It is redacted as a whole, since a secret may span chunks."""
        return self._redact(decode_terminal_output(self._text.encode(errors="replace")))
