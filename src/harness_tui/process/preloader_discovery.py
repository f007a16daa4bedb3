"""Finds the preloader that matches this process, or starts it."""

from __future__ import annotations

import os
import resource
import sys

from harness_tui.process import sockets
from harness_tui.process.confinement import describe_confinement

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
_IMPORT_TIME_PREFIXES = (
    *("PYTHON", "LANG", "LC_", "LOCPATH", "TZ", "LD_", "GLIBC_", "MALLOC_", "MIMALLOC_", "OPENSSL_"),
    *("TEXTUAL", "ESCDELAY", "PYDANTIC", "ANTHROPIC_LOG", "OPENAI_LOG", "SETUPTOOLS_"),
)
_IMPORT_TIME_NAMES = ("HOME", "TERM_PROGRAM")
_CREDENTIAL_SUFFIXES = ("API_KEY", "TOKEN", "SECRET", "PASSWORD")


def explain_unavailable() -> str:
    """Return why this installation has no preloader, or an empty string if it can have one."""
    if sys.platform != "linux":
        return "only Linux can fork safely after imports"
    if os.path.islink(f"{PACKAGE_DIRECTORY}/core"):
        return "this is an editable installation"
    return ""


def select_import_time_variables() -> dict[str, str]:
    """Return the variables that the interpreter or a preloaded module reads. They are the preloader's environment."""
    return {
        name: os.environ[name]
        for name in sorted(os.environ)
        if (name in _IMPORT_TIME_NAMES or name.startswith(_IMPORT_TIME_PREFIXES))
        and not name.endswith(_CREDENTIAL_SUFFIXES)
    }


def describe_interpreter() -> bytes:
    """Return all that decides which modules this process imports, and how they initialize."""
    flags = [getattr(sys.flags, name) for name in ("optimize", "isolated", "ignore_environment", "utf8_mode")]
    options = {name: value for name, value in sys._xoptions.items() if name != "utf8"}
    search_path = sys.path if sys.flags.safe_path else sys.path[1:]
    stack_limit = resource.getrlimit(resource.RLIMIT_STACK)  # read once, for the size of threads' stacks
    installation = sys.executable, sys.version, PACKAGE_DIRECTORY, search_path
    return repr((installation, flags, options, sys.warnoptions, stack_limit, select_import_time_variables())).encode()


def format_socket_name(confinement: bytes, interpreter: bytes) -> str:
    """The hash need not resist collisions, since both ends compare the full descriptions."""
    return f"{sockets.PRELOADER_PREFIX}{int.from_bytes(confinement + interpreter) % (2**64 - 59):016x}"


def find_matching_socket() -> str | None:
    """Return the path that a preloader for this process listens on, or None if it cannot have one."""
    if explain_unavailable() or not (confinement := describe_confinement(os.getpid())):
        return None
    return f"{sockets.find_socket_directory()}/{format_socket_name(confinement, describe_interpreter())}"


def start_preloader(modules: list[str], idle_timeout_seconds: float) -> None:
    """Start a preloader of `modules`, unless a matching one is running. It is a new program, so it has no key."""
    if not (path := find_matching_socket()) or sockets.is_listening(path):
        return
    import subprocess
    import tempfile

    command = [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}", "-m", "harness_tui.fork_server"]
    try:
        with tempfile.TemporaryFile(dir=os.path.dirname(path)) as module_list:
            module_list.write("\n".join(modules).encode())
            module_list.seek(0)
            subprocess.Popen(
                [*command, os.path.dirname(path), str(idle_timeout_seconds)],
                cwd="/",
                env=select_import_time_variables(),
                stdin=module_list,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    except OSError:
        return
