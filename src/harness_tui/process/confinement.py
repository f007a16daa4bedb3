"""Describes what confines a Linux process. A forked session has the preloader's confinement, not the client's."""

import os

from harness_tui.process.sockets import read_system_file

_STATUS_FIELDS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp", b"Specul", b"THP", b"Cpus_", b"Mems_")
_ATTRIBUTE_FILES = ("cgroup", "attr/current", "loginuid", "sessionid", "personality", "oom_score_adj")


def describe_confinement(pid: int) -> bytes | None:
    """Return the namespaces, root, cgroup, credentials, filters and priority of `pid`, or None in case of doubt.

    Landlock is not listed in /proc, but a process cannot read the namespaces of one that is outside its Landlock
    domain. So two processes that can describe each other share a domain.
    """
    directory = f"/proc/{pid}"
    try:
        if pid <= 0 or os.readlink("/proc/self") != str(os.getpid()):  # /proc belongs to another PID namespace
            return None
        namespaces = [os.readlink(f"{directory}/ns/{name}") for name in sorted(os.listdir(f"{directory}/ns"))]
        root = os.stat(f"{directory}/root")
        root_identity = os.readlink(f"{directory}/root"), root.st_dev, root.st_ino
        scheduling = os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid)
    except OSError:
        return None
    status = _read_status(pid, _STATUS_FIELDS)
    # Seccomp filters can only be counted, so those that a process may have added by itself cannot be compared.
    if not status or (b"NoNewPrivs:\t1" in status and _read_status(pid, b"Seccomp") != _read_status(1, b"Seccomp")):
        return None
    attributes = [read_system_file(f"{directory}/{name}") for name in _ATTRIBUTE_FILES]
    return repr((namespaces, root_identity, scheduling, status, attributes)).encode()


def is_sandboxed(pid: int) -> bool:
    """Return whether `pid` has more seccomp filters than this process, as every sandboxed command has."""
    return _count_seccomp_filters(pid) > _count_seccomp_filters(os.getpid())


def _count_seccomp_filters(pid: int) -> list[int]:
    """Return the seccomp mode and, since Linux 5.9, the number of filters."""
    return [int(line.split()[1]) for line in _read_status(pid, b"Seccomp")]


def _read_status(pid: int, prefixes: bytes | tuple[bytes, ...]) -> list[bytes]:
    return [line for line in read_system_file(f"/proc/{pid}/status").splitlines() if line.startswith(prefixes)]
