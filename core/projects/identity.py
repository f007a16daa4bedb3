"""Identifies a directory independently of its path, without writing anything into it."""

import fcntl
import os
import re
import struct
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path

_FS_IOC_GETVERSION = 0x80087601
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_STATX_BTIME_OFFSET = 80
_MAX_SEARCH_DEPTH = 3
_MAX_SEARCHED_ENTRIES = 20_000
# Listing one of these makes macOS ask the user for permission.
_MACOS_PROTECTED_NAMES = ("Desktop", "Documents", "Downloads", "Library", "Movies", "Music", "Pictures")
_REMOTE_URL = re.compile(rb'^\[remote "[^\n]*\n(?:(?!\[)[^\n]*\n)*?[ \t]*url[ \t]*=([^\n]*)', re.MULTILINE)


def read_identity(directory: Path) -> str:
    """Return a value that survives a rename or reboot, and differs for a copy or a reused inode number.

    The device number is left out, since it can change at a reboot. The result is empty if `directory` is missing,
    or if its filesystem records neither an inode generation nor a creation time.
    """
    try:
        status = directory.stat()
        if sys.platform == "linux":
            creation = _read_generation(directory) or _read_creation_time(directory)
        else:
            creation = str(status.st_birthtime)
    except OSError:
        return ""
    return f"{status.st_ino}:{creation}" if creation else ""


def find_directory(identity: str, previous_path: Path, home: Path) -> Path | None:
    """Search breadth first for the directory with `identity`, around `previous_path` and in `home`.

    Hidden directories, such as the trash, and other filesystems are skipped.
    """
    search_roots = [previous_path, *previous_path.parents[:2], home]
    skipped = {str(home / name) for name in _MACOS_PROTECTED_NAMES if sys.platform == "darwin"}
    skipped -= set(map(str, search_roots))
    device = previous_path.stat().st_dev
    inode = int(identity.partition(":")[0])
    queue = deque((str(root), 1) for root in search_roots)
    entry_count = 0
    while queue and entry_count < _MAX_SEARCHED_ENTRIES:
        directory, depth = queue.popleft()
        if directory in skipped:
            continue
        skipped.add(directory)
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                entry_count += 1
                if entry.name.startswith(".") or not entry.is_dir(follow_symlinks=False):
                    continue
                if entry.inode() == inode and read_identity(Path(entry)) == identity:
                    return Path(entry)
                if depth < _MAX_SEARCH_DEPTH and entry.stat().st_dev == device:
                    queue.append((entry.path, depth + 1))
    return None


def read_remote_names(repository_root: Path) -> tuple[str, ...]:
    """Return the last component of each remote URL, which is the same for a fork or another protocol."""
    try:
        config = (repository_root / ".git/config").read_bytes()
    except OSError:
        return ()
    urls = (url.decode(errors="replace").strip().strip('"').lower() for url in _REMOTE_URL.findall(config))
    return tuple(sorted({re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1] for url in urls}))


def _read_generation(directory: Path) -> str:
    """ext4, XFS and Btrfs change this number when they reuse an inode. Reading it needs no ctypes import."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        (generation,) = struct.unpack_from("I", fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8)))
    except OSError:
        return ""
    finally:
        os.close(descriptor)
    return f"g{generation}" if generation else ""


def _read_creation_time(directory: Path) -> str:
    """Python has no statx before 3.15."""
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    result = ctypes.create_string_buffer(_STATX_SIZE)
    if statx is None or statx(_AT_FDCWD, os.fsencode(directory), 0, _STATX_BTIME, result):
        return ""
    (available_fields,) = struct.unpack_from("I", result)
    seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_OFFSET)
    return f"{seconds}.{nanoseconds:09}" if available_fields & _STATX_BTIME and seconds else ""
