"""A stand-in for sandbox-exec: `sandbox_exec_stub.py -p PROFILE -D NAME=VALUE... -- COMMAND...`.

A Python script runs in this process, where audit hooks enforce the profile as `seatbelt_model` evaluates it. Any other
command runs unconfined.
"""

import ctypes
import os
import runpy
import socket
import sys
from types import SimpleNamespace

from seatbelt_model import SeatbeltProfile


def require_allowed(operation, **request):
    if not profile.allows_operation(operation, **request):
        raise PermissionError(1, "Operation not permitted")


def enforce_profile(event, args):
    match event, args:
        case "open", (str(path), _, flags):
            is_write = flags & (os.O_WRONLY | os.O_RDWR)
            require_allowed("file-write-data" if is_write else "file-read-data", path=os.path.realpath(path))
        case "os.rename", (path, *_):
            require_allowed("file-write-unlink", path=os.path.realpath(path))
        case "os.kill", (pid, _):
            require_allowed("signal", target=get_target(pid))
        case "socket.bind" | "socket.connect", (sock, address):
            operation, side = ("network-bind", "local") if event == "socket.bind" else ("network-outbound", "remote")
            require_allowed(
                operation,
                **({"path": address} if sock.family == socket.AF_UNIX else {side: address[0], "port": address[1]}),
            )


def get_target(pid):
    return "same-sandbox" if pid == os.getpid() else "others"


def load_system_library(*_, **__):
    return SimpleNamespace(
        sysctl=lambda mib, *_: 0 if profile.allows_reading_arguments(get_target(mib[2])) else -1,
        bootstrap_port=ctypes.pointer(ctypes.c_uint(1)),
        bootstrap_look_up=lambda _, name, __: (
            0 if profile.allows_operation("mach-lookup", name=name.decode()) else 1100
        ),
    )


if __name__ == "__main__":
    separator = sys.argv.index("--")
    profile = SeatbeltProfile(sys.argv[1:separator])
    command = sys.argv[separator + 1 :]
    scripts = [index for index, argument in enumerate(command) if argument.endswith(".py")]
    if not scripts:
        os.execv(command[0], command)
    ctypes.CDLL = load_system_library
    sys.argv = command[scripts[0] :]
    sys.addaudithook(enforce_profile)
    runpy.run_path(sys.argv[0], run_name="__main__")
