"""The private directory of sockets. A listening socket is the only record of a live session or preloader."""

from __future__ import annotations

import _socket
import os
import sys

from harness_tui.process.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SESSION_PREFIX, PRELOADER_PREFIX = "session.", "preloader."
_MAX_ADDRESS_BYTES = 103  # on macOS; 107 on Linux
_BACKLOG = 128


def find_socket_directory() -> str:
    """Return this machine's directory under `Paths.socket_directory`, since machines may share a home directory."""
    if harness_home := os.environ.get("HARNESS_HOME"):
        state = os.path.expanduser(harness_home)
    else:
        default = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        state = f"{os.environ.get('XDG_STATE_HOME', '').strip() or os.path.expanduser(default)}/harness-tui"
    machine_id = read_system_file("/etc/machine-id").strip()[:8].decode(errors="replace")
    return os.path.abspath(f"{state}/run/{machine_id or 'local'}")


def read_system_file(path: str) -> bytes:
    """Return the content of `path`, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def list_sockets(prefix: str) -> list[str]:
    """Return the paths of the sockets whose names start with `prefix`, including stale ones."""
    try:
        directory = find_socket_directory()
        return [f"{directory}/{name}" for name in sorted(os.listdir(directory)) if name.startswith(prefix)]
    except OSError:
        return []


def connect(path: str) -> Channel | None:
    """Connect to `path`, or return None unless a process of this user listens there. A stale socket is deleted."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.setblocking(False)  # a stopped listener's backlog may be full
        _call_with_address(path, connection.connect)
        connection.setblocking(True)
        channel = Channel(connection)
        if channel.get_peer_ids()[1] == os.geteuid():
            return channel
    except ConnectionRefusedError:
        _remove_file(path)
    except OSError:
        pass
    connection.close()
    return None


def is_listening(path: str) -> bool:
    """Return whether `connect` succeeds. A stale socket is deleted."""
    if channel := connect(path):
        channel.close()
    return channel is not None


class Listener:
    """A listening socket in `directory`. Raises `OSError` if it cannot be created there, or would not be private."""

    def __init__(self, directory: str) -> None:
        os.makedirs(os.path.dirname(directory), mode=0o700, exist_ok=True)
        os.makedirs(directory, mode=0o700, exist_ok=True)
        if os.lstat(directory).st_uid != os.geteuid():
            raise PermissionError(0, "The directory belongs to another user", directory)
        os.chmod(directory, 0o700)
        self._directory = directory
        self._socket = _socket.socket(_socket.AF_UNIX)
        # A socket refuses connections until `listen`, so under its final name it could be deleted as stale.
        self.path = f"{directory}/new.{os.urandom(4).hex()}"
        _call_with_address(self.path, self._socket.bind)
        self._socket.listen(_BACKLOG)
        self._socket.setblocking(False)
        self._inode = os.stat(self.path).st_ino

    def fileno(self) -> int:
        return self._socket.fileno()

    def publish(self, name: str) -> None:
        """Give the socket `name`, replacing any other of that name."""
        path = f"{self._directory}/{name}"
        os.rename(self.path, path)
        self.path = path

    @property
    def is_reachable(self) -> bool:
        """Whether `path` still refers to this socket."""
        try:
            return os.stat(self.path).st_ino == self._inode
        except OSError:
            return False

    def accept(self) -> Channel | None:
        """Return the next connection, or None if there is none or it comes from another user."""
        try:
            connection = _socket.socket(fileno=self._socket._accept()[0])  # type: ignore[attr-defined]
            connection.setblocking(True)
            channel = Channel(connection)
            return channel if channel.get_peer_ids()[1] == os.geteuid() else None
        except OSError:
            return None

    def unpublish(self) -> None:
        if self.is_reachable:
            _remove_file(self.path)

    def close(self) -> None:
        self._socket.close()


def _remove_file(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return


def _call_with_address(path: str, operation: Callable[[str], None]) -> None:
    """Call `operation` with an address of `path` that fits in `sockaddr_un`."""
    directory, name = os.path.split(path)
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        operation(path)
    elif sys.platform == "linux":
        fd = os.open(directory, os.O_PATH)
        try:
            operation(f"/proc/self/fd/{fd}/{name}")
        finally:
            os.close(fd)
    else:
        link = f"/tmp/harness-{os.urandom(8).hex()}"
        os.symlink(directory, link)
        try:
            operation(f"{link}/{name}")
        finally:
            os.unlink(link)
