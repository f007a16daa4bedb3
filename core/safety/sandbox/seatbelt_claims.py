"""Runs inside Seatbelt, and prints each claim about the sandbox that does not hold. It imports nothing of ours.

Arguments: the directory that `seatbelt_probe` prepared, the id of a process outside, `any` if every Unix socket is
allowed, and optionally a denied loopback port. It contacts only sockets that it or `seatbelt_probe` has opened.
"""

import ctypes
import errno
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

_SOCKET_NAME_LENGTH = 60  # what a tool may append to $TMPDIR, within the 104 bytes of a socket address
_CTL_KERN = 1
_KERN_PROCARGS2 = 49

ProbeActions = Mapping[str, Callable[[], object]]


def _connect_to_own_listener(family: socket.AddressFamily, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as listener, socket.socket(family) as client:
        listener.bind(address)
        listener.listen()
        client.connect(listener.getsockname())


def _listen_on_mapped_loopback() -> None:
    """Java binds 127.0.0.1 through a dual-stack socket. A system without IPv6 has none."""
    try:
        with socket.socket(socket.AF_INET6) as listener:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(("::ffff:127.0.0.1", 0))
            listener.listen()
    except OSError as error:
        if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            raise


def _run_mktemp(temp_directory: Path) -> None:
    result = subprocess.run(("mktemp", "-d"), capture_output=True, text=True, check=False)
    if not result.stdout.startswith(f"{temp_directory}/"):
        raise OSError(result.stderr.strip() or f"it printed {result.stdout!r}")


def _look_up_service(name: bytes) -> None:
    system = ctypes.CDLL(None)
    bootstrap_port = ctypes.cast(system.bootstrap_port, ctypes.POINTER(ctypes.c_uint)).contents
    if status := system.bootstrap_look_up(bootstrap_port, name, ctypes.byref(ctypes.c_uint())):
        raise OSError(f"bootstrap_look_up returned {status}")


def _read_process_environment(pid: int) -> None:
    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid)
    buffer = ctypes.create_string_buffer(2**16)
    size = ctypes.c_size_t(len(buffer))
    if ctypes.CDLL(None).sysctl(name, len(name), buffer, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise PermissionError


def _get_allowed_actions(root: Path) -> ProbeActions:
    temp_directory = Path(os.environ["TMPDIR"])
    socket_path = str(temp_directory / ("s" * _SOCKET_NAME_LENGTH))
    return {
        "write in $TMPDIR": lambda: (temp_directory / "file").write_text(""),
        "write in the workspace": lambda: (root / "workspace/file").write_text(""),
        "read spilled output": (root / "state/output/file").read_text,
        "read a cache": (root / "state/cache/file").read_text,
        "write a cache": lambda: (root / "state/cache/file").write_text(""),
        "use mktemp": lambda: _run_mktemp(temp_directory),
        "use a Unix socket in $TMPDIR": lambda: _connect_to_own_listener(socket.AF_UNIX, socket_path),
        "connect to loopback": lambda: _connect_to_own_listener(socket.AF_INET, ("127.0.0.1", 0)),
        "listen on loopback as Java does": _listen_on_mapped_loopback,
        "reach com.apple.SecurityServer for TLS": lambda: _look_up_service(b"com.apple.SecurityServer"),
    }


def _get_denied_actions(root: Path, outside_pid: int, unix_sockets: str, denied_ports: list[str]) -> ProbeActions:
    actions: dict[str, Callable[[], object]] = {
        "write outside the workspace": lambda: (root / "file").write_text(""),
        "write a read-only file": lambda: (root / "workspace/nested/read_only").write_text(""),
        "read a hidden file": (root / "workspace/nested/hidden").read_text,
        "read in a hidden directory": (root / "state/file").read_text,
        "rename the directory of a hidden file": lambda: (root / "workspace/nested").rename(root / "workspace/moved"),
        "read the environment of another process": lambda: _read_process_environment(outside_pid),
        "signal another process": lambda: os.kill(outside_pid, signal.SIGURG),  # ignored by default
    }
    if denied_ports:
        address = ("127.0.0.1", int(denied_ports[0]))
        actions["connect to a denied loopback port"] = lambda: socket.create_connection(address).close()
    if unix_sockets != "any":
        socket_path = str(root / "workspace/socket")
        actions["use a Unix socket outside $TMPDIR"] = lambda: _connect_to_own_listener(socket.AF_UNIX, socket_path)
    return actions


def _find_violations(allowed_actions: ProbeActions, denied_actions: ProbeActions) -> Iterator[str]:
    for description, action in allowed_actions.items():
        try:
            action()
        except OSError as error:
            yield f"a command cannot {description} ({error.strerror or error})"
    for description, action in denied_actions.items():
        try:
            action()
        except PermissionError:
            continue
        yield f"a command can {description}"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    denied = _get_denied_actions(directory, int(sys.argv[2]), sys.argv[3], sys.argv[4:])
    print("; ".join(_find_violations(_get_allowed_actions(directory), denied)) or "ok")
