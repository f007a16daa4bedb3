"""Finds every descendant of a command, including detached ones, by an inherited integer tag.

On Linux the tag is RLIMIT_LOCKS, which no kernel since 2.4 enforces and which, unlike an environment variable, survives
`env -i` and daemons that overwrite their environment. Elsewhere it is an environment variable. macOS hides the
environment of system programs such as /bin/bash, so there a process is also found by its session or parent.

The watchdog runs this file as a script after the app is killed, so it must not import `harness_tui`.
"""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path

GRACE_PERIOD_SECONDS = 1.5
"""The delay between SIGTERM and SIGKILL."""

_TAG_VARIABLE = "HARNESS_PROCESS"
_RLIMIT_LOCKS = 10
_USES_RLIMIT_TAGS = sys.platform == "linux" and resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY
_TAG_RANGE_SIZE = 2**28
_POLL_INTERVAL_SECONDS = 0.01
_MAX_PROBED_PIDS = 500
_KILL_TIMEOUT_SECONDS = 1.5
_rlimit_lock = threading.RLock()  # a resource limit is shared by all threads


def allocate_tag_range() -> range:
    """Return a random range of tags, so that concurrent executors do not collide."""
    if _USES_RLIMIT_TAGS:
        _serialize_process_creation()
    first = (1 + int.from_bytes(os.urandom(4))) * _TAG_RANGE_SIZE
    return range(first, first + _TAG_RANGE_SIZE)


@contextmanager
def tag_child_processes(tag: int) -> Iterator[dict[str, str]]:
    """Tag the processes that this thread starts in the context. They must get the yielded environment variables."""
    if not _USES_RLIMIT_TAGS:
        yield {_TAG_VARIABLE: str(tag)}
        return
    with _rlimit_lock:
        previous_limits = resource.getrlimit(_RLIMIT_LOCKS)
        resource.setrlimit(_RLIMIT_LOCKS, (tag, previous_limits[1]))
        try:
            yield {}
        finally:
            resource.setrlimit(_RLIMIT_LOCKS, previous_limits)


def is_current_process_tagged() -> bool:
    """Return whether this process descends from a command that an executor started."""
    if _USES_RLIMIT_TAGS:
        limit = resource.getrlimit(_RLIMIT_LOCKS)[0]
        return limit != resource.RLIM_INFINITY and limit >= _TAG_RANGE_SIZE  # RLIM_INFINITY is positive since 3.15
    return _TAG_VARIABLE in os.environ


def needs_session_ids() -> bool:
    """Return whether a descendant's tag may be unreadable, so that callers must pass `session_ids` to find it."""
    return not _USES_RLIMIT_TAGS


def find_tagged_processes(tags: range, session_ids: Collection[int] = ()) -> list[int]:
    """Return the live processes that have one of `tags` or belong to one of the POSIX sessions `session_ids`."""
    found = _find_by_rlimit(tags, _list_pids()) if _USES_RLIMIT_TAGS else _find_by_variable(tags, session_ids)
    return [pid for pid in found if pid != os.getpid()]


def may_have_tagged_processes(tags: range, first_pid: int) -> bool:
    """Return whether a process started after `first_pid` may have one of `tags`, probing only the newer pids."""
    if not _USES_RLIMIT_TAGS:
        return False
    with suppress(OSError, ValueError, IndexError):
        last_pid = int(Path("/proc/loadavg").read_bytes().split()[-1])
        if 0 <= last_pid - first_pid <= _MAX_PROBED_PIDS:
            return any(_find_by_rlimit(tags, range(first_pid + 1, last_pid + 1)))
    return True


def signal_tagged_processes(tags: range, signal_number: signal.Signals, session_ids: Collection[int] = ()) -> bool:
    """Signal each result of `find_tagged_processes` once. Return True if there was any.

    A shell runs its next command if its child exits first. So a process group is signalled as a whole, and the groups
    of session leaders come first.
    """
    pids = set(find_tagged_processes(tags, session_ids))
    targets = set()
    for pid in pids:
        with suppress(OSError):
            group_id = os.getpgid(pid)
            target = -group_id if group_id in pids or not _USES_RLIMIT_TAGS else pid
            targets.add((group_id not in session_ids, group_id != os.getsid(pid), group_id, target))
    for *_, target in sorted(targets):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, signal_number)
    return bool(pids)


def terminate_tagged_processes(tags: range, session_ids: Collection[int] = ()) -> Iterator[float]:
    """Send SIGTERM and then SIGKILL to the tagged processes. The caller must sleep for each yielded delay."""
    if not signal_tagged_processes(tags, signal.SIGTERM, session_ids):
        return
    deadline = time.monotonic() + GRACE_PERIOD_SECONDS
    while find_tagged_processes(tags, session_ids) and time.monotonic() < deadline:
        yield _POLL_INTERVAL_SECONDS
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while signal_tagged_processes(tags, signal.SIGKILL, session_ids) and time.monotonic() < deadline:
        yield _POLL_INTERVAL_SECONDS


@cache
def _serialize_process_creation() -> None:
    """Make every `Popen` fork under `_rlimit_lock`, so that a child of another thread never inherits a tag.

    The class is patched because libraries start children too, such as the credential helpers of cloud SDKs. Setting
    the limit in a `preexec_fn` would disable vfork, and is unsafe with threads.
    """
    execute_child = vars(subprocess.Popen)["_execute_child"]

    @wraps(execute_child)
    def execute_child_with_lock(*args: object) -> None:
        with _rlimit_lock:
            execute_child(*args)

    setattr(subprocess.Popen, "_execute_child", execute_child_with_lock)  # noqa: B010


def _list_pids() -> Iterator[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208


def _find_by_rlimit(tags: range, pids: Iterable[int]) -> Iterator[int]:
    for pid in pids:
        with suppress(OSError):
            if resource.prlimit(pid, _RLIMIT_LOCKS)[0] in tags and not _is_zombie(pid):
                yield pid


def _is_zombie(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] in (b"Z", b"X")


def _find_by_variable(tags: range, session_ids: Collection[int]) -> list[int]:
    """Find processes by tag variable. Each command starts a session, so one tagged member identifies all members."""
    import psutil

    found_sessions = set(session_ids)
    sessions = {}
    parents = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, ValueError):
            if process.status() != psutil.STATUS_ZOMBIE:
                parents[process.pid] = process.ppid()
                sessions[process.pid] = os.getsid(process.pid)
                if int(process.environ().get(_TAG_VARIABLE, "0")) in tags:
                    found_sessions.add(sessions[process.pid])
    while child_sessions := {
        session_id
        for pid, session_id in sessions.items()
        if session_id not in found_sessions and sessions.get(parents[pid]) in found_sessions
    }:
        found_sessions |= child_sessions
    return [pid for pid, session_id in sessions.items() if session_id in found_sessions]


if __name__ == "__main__":
    for delay_seconds in terminate_tagged_processes(
        range(int(sys.argv[1]), int(sys.argv[2])), set(map(int, sys.argv[3:]))
    ):
        time.sleep(delay_seconds)
