"""Overwrites the credentials in a command's log file, one slice at a time, so that large output is not slowed."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness_tui.core.credentials.redaction import Redactor

_SLICE_BYTES = 2**18
_OVERLAP_BYTES = 2**14  # a private key or token may span two slices
_INTERVAL_SECONDS = 0.5


class LogScrubber:
    """Each mask has the length of the secret that it replaces, since the command may still be appending."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path = path
        self._redactor = redactor
        self._offset = 0
        self._is_complete = False
        self._timer: asyncio.TimerHandle | None = None

    def notify_written(self, offset: int) -> None:
        """Schedule a pass over the bytes from `offset` on."""
        self._offset = min(self._offset, offset)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_INTERVAL_SECONDS, self._scrub_slice)

    def finish(self) -> None:
        """Scrub the next slice now, and schedule the rest."""
        self._is_complete = True
        self._scrub_slice()

    def _scrub_slice(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        with suppress(OSError), self._path.open("r+b") as file:
            start = file.seek(max(self._offset - _OVERLAP_BYTES, 0))
            data = file.read(_SLICE_BYTES)
            has_more = len(data) == _SLICE_BYTES
            if has_more or not self._is_complete:  # masking half of a token would make the rest unrecognisable
                line_end = data.rfind(b"\n", self._offset - start) + 1
                data = data[: line_end or (len(data) if has_more else 0)]
            text = data.decode(errors="surrogateescape")
            masked = self._redactor.replace_secrets(text, lambda value: "X" * len(_encode(value)))
            if masked != text:
                file.seek(start)
                file.write(_encode(masked))
            self._offset = max(self._offset, start + len(data))
            if has_more:
                delay = 0.001 if self._is_complete else _INTERVAL_SECONDS
                self._timer = asyncio.get_running_loop().call_later(delay, self._scrub_slice)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
