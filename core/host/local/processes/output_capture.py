"""Captures output of any size in constant memory: head and tail in buffers, the rest in a log, with keys redacted."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from harness_tui.core.host.local.processes.log_scrubber import LogScrubber
from harness_tui.core.host.text import decode_terminal_output
from harness_tui.core.settings.config import REDACTED_KEY_PLACEHOLDER

if TYPE_CHECKING:
    from harness_tui.core.credentials.redaction import Redactor

OutputListener = Callable[[str], object]

_BUFFER_BYTES = 2**16  # for the head, and again for the tail
_MAX_BATCH_BYTES = 2**13  # the most that a listener receives at once
_CONTEXT_LENGTH = 2**13  # beyond a head or tail, so that a credential at its edge is recognised
_EMIT_INTERVAL_SECONDS = 0.05
_NOTICE_RESERVED_CHARS = 300
_TRUNCATION_NOTICE = b"\n[The log reached its limit, so output was dropped here.]\n"


class OutputCapture:
    """The log file is created only when the output exceeds the buffers or `persist_log` is called."""

    def __init__(
        self, path: Path, max_log_bytes: int, secrets: Sequence[str], redactor: Redactor | None = None
    ) -> None:
        """`secrets` (provider keys) are replaced on arrival. `redactor` redacts other credentials on retrieval."""
        self.path = path
        self._redact = redactor.redact if redactor else str
        self._scrubber = LogScrubber(path, redactor) if redactor else None
        self._listener: OutputListener | None = None
        self.total_bytes = 0
        self._max_log_bytes = max(max_log_bytes, 4 * _BUFFER_BYTES)
        self._secrets = [secret.encode() for secret in secrets]
        self._partial_secret = b""  # withheld because it may be the prefix of a secret
        self._head = bytearray()
        self._tail = bytearray()
        self._pending_output = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._timer: asyncio.TimerHandle | None = None
        self._file: BinaryIO | None = None
        self._logged_bytes = 0
        self._is_logging = self._is_closed = self._is_truncated = False
        self._log_error = ""

    def feed(self, data: bytes) -> None:
        data = self._partial_secret + data
        for secret in self._secrets:
            data = data.replace(secret, REDACTED_KEY_PLACEHOLDER.encode())
        cut_index = min((_find_partial_secret(secret, data) for secret in self._secrets), default=len(data))
        self._partial_secret = data[cut_index:]
        self._append_output(data[:cut_index])

    def flush(self) -> None:
        """Deliver all buffered output to the log and the listener."""
        partial_secret = self._partial_secret
        self._partial_secret = b""
        self._append_output(partial_secret)
        self._emit_pending_output()

    def set_listener(self, listener: OutputListener | None) -> None:
        """Send future output to `listener` in batches. A batch over `_MAX_BATCH_BYTES` is truncated to its end."""
        self._emit_pending_output()
        self._listener = listener

    def persist_log(self) -> None:
        """Create the log file with the output so far, and append all further output to it."""
        if not self._is_logging:
            self._is_logging = True
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("wb", buffering=0)
            except OSError as error:
                self._log_error = error.strerror or "unknown error"
            self._write_log(bytes(self._head + self._tail))
            if self._is_closed:
                self._close_log()

    def close(self) -> None:
        self.flush()
        self._is_closed = True
        self._close_log()

    @property
    def buffered_bytes(self) -> bytes:
        """The head and the tail, unredacted."""
        return bytes(self._head + self._tail)

    def get_tail(self, max_chars: int) -> str:
        """Return at most the last `max_chars` characters, starting at a line boundary if one is in the first half."""
        data = self._tail if self.total_bytes > len(self._head) + len(self._tail) else self._head + self._tail
        text = decode_terminal_output(data[-4 * max_chars - _CONTEXT_LENGTH :])
        return _truncate_to_tail(self._redact(text[-max_chars - _CONTEXT_LENGTH :]), max_chars)

    def get_text(self, max_chars: int) -> str:
        """Return the whole output if it fits in `max_chars`; otherwise its head, the log path and its tail."""
        is_complete = self.total_bytes == len(self._head) + len(self._tail)
        start = decode_terminal_output(self._head + self._tail if is_complete else self._head)
        is_complete = is_complete and len(start) <= max_chars + _CONTEXT_LENGTH
        start = self._redact(start[: max_chars + _CONTEXT_LENGTH])
        if is_complete and len(start) <= max_chars:
            return start
        self.persist_log()
        head_chars = max(max_chars - _NOTICE_RESERVED_CHARS - len(str(self.path)), 30) // 3
        head = start[:head_chars]
        head = head[:cut_index] if (cut_index := head.rfind("\n")) > head_chars // 2 else head
        notice = f"[The middle of {self.total_bytes:,} bytes is left out. {self.log_location_notice}]"
        return f"{head}\n{notice}\n{self.get_tail(2 * head_chars)}"

    @property
    def log_location_notice(self) -> str:
        if self._log_error:
            return f"The output could not be saved: {self._log_error}."
        part = "Its start and its end are" if self._is_truncated else "All of it is"
        return f"{part} in {self.path}; use grep or read_file."

    def _append_output(self, data: bytes) -> None:
        if not data:
            return
        if self.total_bytes + len(data) > 2 * _BUFFER_BYTES:
            self.persist_log()
        self._write_log(data)
        self.total_bytes += len(data)
        head_free_bytes = _BUFFER_BYTES - len(self._head)
        self._head += data[:head_free_bytes]
        self._tail += data[head_free_bytes:]
        del self._tail[:-_BUFFER_BYTES]
        if self._listener:
            self._pending_output += data[-_MAX_BATCH_BYTES:]
            del self._pending_output[:-_MAX_BATCH_BYTES]
            self._timer = self._timer or asyncio.get_running_loop().call_later(
                _EMIT_INTERVAL_SECONDS, self._emit_pending_output
            )

    def _emit_pending_output(self) -> None:
        if self._timer:
            self._timer.cancel()
        data = bytes(self._pending_output)
        self._timer = None
        self._pending_output = bytearray()
        if self._listener and (text := self._decoder.decode(data)):
            self._listener(self._redact(text))

    def _write_log(self, data: bytes) -> None:
        """Append `data`. A full log is truncated to its first half, so that it always ends with the latest output."""
        if self._file is None:
            return
        try:
            if self._logged_bytes + len(data) > self._max_log_bytes:
                self._logged_bytes = self._file.seek(self._file.truncate(self._max_log_bytes // 2))
                self._is_truncated = True
                data = (_TRUNCATION_NOTICE + self._tail + data)[: self._max_log_bytes // 2]
            if self._scrubber:
                self._scrubber.notify_written(self._logged_bytes)
            self._logged_bytes += self._file.write(data)
        except OSError as error:
            self._log_error = error.strerror or "unknown error"
            self._close_log()

    def _close_log(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
            if self._scrubber:
                self._scrubber.finish()


def _find_partial_secret(secret: bytes, data: bytes) -> int:
    """Return the index at which `data` ends with a prefix of `secret`, or `len(data)`."""
    index = max(0, len(data) - len(secret) + 1)
    while (index := data.find(secret[:1], index)) >= 0:
        if secret.startswith(data[index:]):
            return index
        index += 1
    return len(data)


def _truncate_to_tail(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    text = text[-max_chars:]
    return text[cut_index + 1 :] if 0 <= (cut_index := text.find("\n")) < max_chars // 2 else text
