"""Launches a session from the preloader, passing it all that a child of this process would inherit."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
import sys

from harness_tui.process import sockets
from harness_tui.process.confinement import describe_confinement
from harness_tui.process.preloader_discovery import describe_interpreter, find_matching_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness_tui.process.client import Client, Outcome
    from harness_tui.process.session_process import LaunchMode

_RESOURCE_LIMIT_COUNT = 16  # `resource` has no name for RLIMIT_LOCKS
_READY_TIMEOUT_SECONDS = 10  # the preloader may still be importing


def launch_preloaded_session(client: Client, argv: list[str], mode: LaunchMode) -> Outcome:
    """Run `argv` in a fork of the matching preloader. Any doubt gives `refused`, before anything has run."""
    if not (path := find_matching_socket()) or not _has_only_standard_descriptors():
        return "refused"
    if not (channel := sockets.connect(path)):
        return "refused"
    try:
        if describe_confinement(channel.get_peer_ids()[0]) != describe_confinement(os.getpid()):
            return "refused"
        request = _capture_process_state(client)
        # The request follows `ready`, so that a preloader that has timed out cannot run it later.
        if not (ready := client.receive(channel, _READY_TIMEOUT_SECONDS)) or ready["kind"] != "ready":
            return "refused"
        directory_fd = os.open(".", os.O_PATH)
        channel.send("launch", (0, 1, 2, directory_fd), argv=argv, mode=mode, **request)
        os.close(directory_fd)
        return client.serve_launched_session(channel, ready["pid"])
    finally:
        channel.close()


def _has_only_standard_descriptors() -> bool:
    """A session could not open another one as /dev/fd/N. Descriptor 3 is the listing's own."""
    return sorted(os.listdir("/proc/self/fd")) == ["0", "1", "2", "3"] and all((sys.stdin, sys.stdout, sys.stderr))


def _capture_process_state(client: Client) -> dict[str, object]:
    umask = os.umask(0o077)
    os.umask(umask)
    return {
        "interpreter": describe_interpreter(),
        "program": sys.argv[0],
        "environment": dict(os.environb),
        "umask": umask,
        "limits": [resource.getrlimit(number) for number in range(_RESOURCE_LIMIT_COUNT)],
        "ignored_signals": client.list_ignored_signals(),
        "blocked_signals": [int(each) for each in _signal.pthread_sigmask(_signal.SIG_BLOCK, ())],
        "encodings": [(stream.encoding, stream.errors) for stream in (sys.stdin, sys.stdout, sys.stderr)],
    }
