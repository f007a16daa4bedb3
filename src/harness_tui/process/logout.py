"""Keeps a detached session alive where systemd kills a login's processes at logout."""

import os
import re
import subprocess
from contextlib import suppress

from harness_tui.process.sockets import read_system_file

_LOGIN_SCOPE_PATTERN = rb"(?m)^0::/user\.slice/[^/]+/session-[^/]+\.scope$"
_LOGIN_MANAGER = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_SERVICE_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_BUSCTL = "/usr/bin/busctl"


def leave_login_scope(cgroup_file: str = "/proc/self/cgroup", busctl: str = _BUSCTL) -> None:
    """Move this process and its descendants to a scope of their own, as `systemd-run --user --scope` would have.

    Any other cgroup is kept, since it may carry the user's limits. So is a login scope that survives logout, since the
    user's service manager does not, unless lingering is enabled.
    """
    if not re.search(_LOGIN_SCOPE_PATTERN, read_system_file(cgroup_file)):
        return
    import psutil

    with suppress(OSError, subprocess.SubprocessError):
        if _run_command(busctl, "get-property", *_LOGIN_MANAGER, "KillUserProcesses").split() == ["b", "true"]:
            pids = [str(os.getpid()), *(str(child.pid) for child in psutil.Process().children(recursive=True))]
            unit = (f"harness-tui-{os.getpid()}.scope", "fail")
            properties = ("2", "PIDs", "au", str(len(pids)), *pids, "CollectMode", "s", "inactive-or-failed")
            method = ("StartTransientUnit", "ssa(sv)a(sa(sv))")
            _run_command(busctl, "--user", "call", *_SERVICE_MANAGER, *method, *unit, *properties, "0")


def _run_command(*argv: str) -> str:
    env = {name: os.environ[name] for name in ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS") if name in os.environ}
    return subprocess.run(argv, input="", capture_output=True, text=True, env=env, timeout=10, check=True).stdout
