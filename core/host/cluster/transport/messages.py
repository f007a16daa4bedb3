"""The encoding of calls and their responses, as pieces that are small enough to pass through the scheduler."""

import io
import pickle
import traceback
from collections.abc import Iterator
from pathlib import Path, PosixPath
from typing import Any, Literal

from harness_tui.core.errors import HarnessError

PIECE_BYTES = 2**20
_HEADER_BYTES = 8

Operation = Literal["upload", "start", "poll", "cancel"]
"""`upload` adds a piece to a call's request, and `start` its last piece. `start` and `poll` return response pieces."""
FrameKind = Literal["item", "result", "error", "cancelled"]

# The methods of the lease itself. No attribute of a service can have such a name.
OPEN_METHOD = "@open"
CLOSE_METHOD = "@close"
LISTEN_METHOD = "@listen"
REPLY_METHOD = "@reply"


def _restore_path(text: str) -> Path:
    return Path(text)


class _PortablePickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        # The module of `PosixPath` differs between Python versions.
        return (_restore_path, (str(value),)) if type(value) is PosixPath else NotImplemented


def encode_value(value: object) -> bytes:
    _PortablePickler(buffer := io.BytesIO(), protocol=5).dump(value)
    return buffer.getvalue()


def make_error_portable(error: Exception) -> Exception:
    """Return `error`, or a `HarnessError` with its text if it does not survive pickling.

    The traceback of an unexpected error is kept as a note, for the log on the other machine.
    """
    if not isinstance(error, HarnessError | OSError):
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
    try:
        pickle.loads(encode_value(error))
    except Exception:
        return HarnessError(f"{type(error).__name__}: {error}")
    return error


def encode_frame(kind: FrameKind, value: object) -> bytes:
    body = encode_value((kind, value))
    return len(body).to_bytes(_HEADER_BYTES) + body


class FrameDecoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode_piece(self, piece: bytes) -> Iterator[tuple[FrameKind, Any]]:
        """Yield each frame that `piece` completes."""
        self._buffer += piece
        while len(self._buffer) >= (end := _HEADER_BYTES + int.from_bytes(self._buffer[:_HEADER_BYTES])):
            body = self._buffer[_HEADER_BYTES:end]
            del self._buffer[:end]
            yield pickle.loads(body)
