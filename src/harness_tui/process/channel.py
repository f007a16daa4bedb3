"""Messages and file descriptors over a Unix stream socket.

A newer client can talk to an older session: a receiver ignores unknown kinds and fields.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 2**20
_MARSHAL_VERSION = 4  # every supported Python reads it
_INTEGER_BYTES = 4
_MAX_DESCRIPTORS = 4
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # macOS


class Channel:
    """One end of a connection. The peer's exit is reported as the end of input, never as an exception."""

    def __init__(self, connection: _socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()
        self._descriptors: list[int] = []
        self.is_open = True  # False after the end of input

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self.is_open = False
        self._connection.close()
        for fd in self.take_descriptors():
            os.close(fd)

    def send(self, kind: str, descriptors: tuple[int, ...] = (), /, **fields: object) -> None:
        """Send the message `kind` with `fields` and copies of `descriptors`. It is dropped if the peer has gone."""
        body = marshal.dumps({"kind": kind, **fields}, _MARSHAL_VERSION)
        data = len(body).to_bytes(_INTEGER_BYTES) + body
        rights = b"".join(fd.to_bytes(_INTEGER_BYTES, sys.byteorder) for fd in descriptors)
        try:
            ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
            if unsent := data[self._connection.sendmsg([data], ancillary) :]:
                self._connection.sendall(unsent)
        except OSError:
            return

    def read_available(self) -> None:
        """Read from the socket once. Blocks unless it is readable."""
        try:
            data, ancillary, _, _ = self._connection.recvmsg(
                2**16, _socket.CMSG_SPACE(_MAX_DESCRIPTORS * _INTEGER_BYTES)
            )
        except OSError:
            data, ancillary = b"", []
        for _, _, rights in ancillary:
            self._descriptors += memoryview(rights).cast("i")
        self._buffer += data
        self.is_open = bool(data) and len(self._buffer) <= MAX_MESSAGE_BYTES

    def pop_message(self) -> Message | None:
        """Return the next message that has been read completely. Malformed input ends the connection."""
        end = _INTEGER_BYTES + int.from_bytes(self._buffer[:_INTEGER_BYTES])
        if len(self._buffer) < end:
            return None
        try:
            message = marshal.loads(self._buffer[_INTEGER_BYTES:end])
        except (EOFError, ValueError, TypeError):
            message = None
        del self._buffer[:end]
        if isinstance(message, dict) and "kind" in message:
            return message
        self._buffer.clear()
        self.is_open = False
        return None

    def receive(self) -> Message | None:
        """Block until a message arrives. Returns None at the end of input."""
        while (message := self.pop_message()) is None and self.is_open:
            self.read_available()
        return message

    def take_descriptors(self) -> list[int]:
        """Return the descriptors received so far. The caller must close them."""
        descriptors = self._descriptors
        self._descriptors = []
        return descriptors

    def get_peer_ids(self) -> tuple[int, int]:
        """Return the peer's process id, which is 0 if it is outside this PID namespace, and its user id."""
        connection = self._connection
        if sys.platform == "linux":
            pid, uid, _ = memoryview(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
            return pid, uid
        credentials = memoryview(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 76)).cast("I")
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), credentials[1]


def create_channel_pair() -> tuple[Channel, Channel]:
    first, second = _socket.socketpair()
    return Channel(first), Channel(second)


def adopt_standard_streams(descriptors: list[int]) -> None:
    """Move the three `descriptors` to standard input, output and error."""
    for target_fd, fd in enumerate(descriptors):
        os.dup2(fd, target_fd)
        os.close(fd)


def release_standard_streams() -> None:
    """Point standard input, output and error at the null device."""
    adopt_standard_streams([os.open(os.devnull, os.O_RDWR) for _ in range(3)])
