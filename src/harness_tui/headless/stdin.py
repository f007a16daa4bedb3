"""Reads standard input for the prompt of `-p` or `--bg`. Many callers leave it open without writing to it."""

import fcntl
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.headless.report import print_warning

MAX_INPUT_BYTES = 32 * 2**20
IDLE_TIMEOUT_SECONDS = 3


def read_piped_input(wait_for_eof: bool) -> str:
    """Return the piped input.

    It waits for EOF if `wait_for_eof` is set or another process's stdout is the pipe, otherwise at most
    `IDLE_TIMEOUT_SECONDS` between reads. Raises `SettingsError` beyond `MAX_INPUT_BYTES`.
    """
    if sys.stdin is None or sys.stdin.isatty() or _is_write_only(sys.stdin.fileno()):
        return ""
    fd, data = sys.stdin.fileno(), bytearray()
    while len(data) <= MAX_INPUT_BYTES:
        if not wait_for_eof and not select.select([fd], [], [], IDLE_TIMEOUT_SECONDS)[0]:
            if not (wait_for_eof := _is_process_stdout(fd)):
                print_warning(
                    f"Standard input is open but was quiet for {IDLE_TIMEOUT_SECONDS} s, "
                    "so the run goes on without more."
                )
                break
            print_warning("Waiting for the end of piped input.")
        select.select([fd], [], [])  # the caller may have made it non-blocking
        if not (chunk := os.read(fd, 2**20)):
            break
        data += chunk
    else:
        raise SettingsError(
            f"Piped input is limited to {MAX_INPUT_BYTES // 2**20} MB; save it and name the file instead."
        )
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def join_prompt(prompt: str, piped_input: str) -> str:
    return "\n\n".join(part for part in (prompt, piped_input) if part.strip())


def _is_write_only(fd: int) -> bool:
    """Return whether `fd` is write-only, as `nohup` leaves stdin."""
    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY


def _is_process_stdout(fd: int) -> bool:
    """Return whether `fd` is another process's stdout.

    Only Linux can check that; elsewhere any pipe counts, since waiting loses no input.
    """
    if sys.platform != "linux":
        return Path(f"/dev/fd/{fd}").is_fifo()
    pipe_target = Path(f"/proc/self/fd/{fd}").readlink()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "fd/1").readlink() == pipe_target and process.name != str(os.getpid()):
                return True
    return False
