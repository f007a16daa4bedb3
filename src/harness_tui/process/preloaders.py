"""What a new preloader loads, and the listing and stopping of those under this `HARNESS_HOME`."""

import sys

from harness_tui.process import live_sessions, sockets

MAX_IDLE_MINUTES = 15
SDK_NAMES = ("anthropic", "openai")
_FORK_SAFE_PACKAGES = frozenset(
    {"harness_tui", "textual", "rich", "yaml", "asyncio", "ctypes", "gettext", "glob", "locale", "queue", "tty"}
)


def list_modules_to_preload(model_spec: str) -> list[str]:
    """Return the loaded modules that are safe to import before a fork, and the SDKs to load.

    Those are the SDKs that this process has loaded or, before it has, the one that `model_spec` probably needs.
    `model_spec` is empty if the app quit before its conversation opened, which selects both.
    """
    names = [name for name in sys.modules.copy() if name.partition(".")[0] in _FORK_SAFE_PACKAGES]
    names = [name for name in names if ".core.host.cluster" not in name]  # other sessions must not get Dask
    loaded_sdks = [name for name in SDK_NAMES if name in sys.modules]
    expected_sdks = ["anthropic" if model_spec.startswith("anthropic:") else "openai"] if model_spec else SDK_NAMES
    return [*names, *(loaded_sdks or expected_sdks)]


def get_idle_timeout_seconds(session_timeout_minutes: float) -> float:
    return min(session_timeout_minutes or MAX_IDLE_MINUTES, MAX_IDLE_MINUTES) * 60


def should_start_early() -> bool:
    """Whether a session starts the preloader when it opens, and not only when it quits or detaches.

    A session that started cold shares no memory with it, so it waits unless the user runs several sessions, or its
    imports take seconds, as they do before Python 3.15.
    """
    return sys.version_info < (3, 15) or len(live_sessions.list_session_sockets()) > 1


def list_preloaders() -> dict[str, int]:
    """Return the process id of each live preloader in this PID namespace, by the path of its socket."""
    pids_by_path = {}
    for path in sockets.list_sockets(sockets.PRELOADER_PREFIX):
        if channel := sockets.connect(path):
            pids_by_path[path] = channel.get_peer_ids()[0]
            channel.close()
    return {path: pid for path, pid in pids_by_path.items() if pid}


def stop_preloaders() -> int:
    """Stop every preloader, and return how many there were. The sessions that they forked keep running."""
    from harness_tui.process.termination import stop_process

    pids = list_preloaders().values()
    for pid in pids:
        stop_process(pid)
    return len(pids)


def describe_preloader(is_enabled: bool) -> str:
    """Return a sentence on the preloader's state. `is_enabled` is the setting `session.preload`."""
    from harness_tui.process.preloader_discovery import explain_unavailable, find_matching_socket

    if reason := explain_unavailable():
        return f"No preloader, since {reason}."
    pids_by_path = list_preloaders()
    if pid := pids_by_path.pop(find_matching_socket() or "", None):
        text = f"The preloader is running (pid {pid})."
    elif not is_enabled:
        text = "The preloader is turned off by session.preload."
    elif find_matching_socket():
        text = "No preloader is running; the app leaves one when it quits or detaches."
    else:
        text = "No preloader, since this process's confinement cannot be compared with another's."
    if pids_by_path:
        text += f" Running for other environments: pid {', '.join(map(str, pids_by_path.values()))}."
    if pid or pids_by_path:
        text += " `harness-tui preloader stop` stops it, and `session.preload: false` turns it off."
    return text
