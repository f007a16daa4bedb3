"""Atomic file replacement, and flushing to disk so that files and directory entries survive a power failure."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

# Some network, FUSE and virtual machine filesystems do not implement fsync, at least for directories.
_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EROFS)
_MAX_SEQUENTIAL_PATHS = 8
_THREAD_COUNT = 16  # a journaling filesystem merges concurrent fsync calls into one commit


def sync_descriptor(descriptor: int, *, flush_drive_cache: bool = True) -> None:
    """Flush the file that `descriptor` refers to. Raises `OSError` if its data could not be written.

    On macOS fsync leaves the data in the drive's cache; `flush_drive_cache` flushes that cache too.
    """
    if flush_drive_cache and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)):
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def sync_paths(paths: Iterable[Path]) -> None:
    """Flush the regular files and directories among `paths`, skipping those that are missing or unreadable.

    A new, renamed or deleted entry, including a symlink, is durable once its parent directory is flushed.
    """
    unique_paths = list(dict.fromkeys(paths))
    if len(unique_paths) > _MAX_SEQUENTIAL_PATHS:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            results = list(pool.map(_sync_path, unique_paths))
    else:
        results = [_sync_path(path) for path in unique_paths]
    if hasattr(fcntl, "F_FULLFSYNC") and True in results:
        _sync_path(unique_paths[results.index(True)], flush_drive_cache=True)


def list_parent_directories(root: Path, relative_paths: Iterable[str]) -> list[Path]:
    """Return `root` and every directory between it and one of `relative_paths`."""
    return [root / parent for parent in {parent for path in relative_paths for parent in Path(path).parents}]


def create_directories(directory: Path) -> None:
    """Create `directory` and its missing ancestors, and flush their entries."""
    missing = [each for each in (directory, *directory.parents) if not each.is_dir()]
    directory.mkdir(parents=True, exist_ok=True)
    sync_paths(each.parent for each in missing)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`. After a power failure `target` has its old content or all of the new."""
    sync_paths([source])
    source.replace(target)
    sync_paths([target.parent])


def write_file_atomically(
    path: Path,
    data: bytes | bytearray,
    *,
    mode: int = 0o666,
    durability: Literal["full", "ordered", "none"] = "full",
    temporary_name: str = "",
    before_rename: Callable[[Path], object] | None = None,
) -> None:
    """Write `data` to a temporary file beside `path` and rename it, so that no reader sees partial content.

    The file is created with `mode`, less the umask. `before_rename` receives the temporary path, to set its metadata.
    After a power failure `path` has the new content if `durability` is "full", the old or the new content if it is
    "ordered", and possibly neither if it is "none". Raises `OSError` for `path`, and leaves no temporary file.
    """
    temporary_path = path.with_name(temporary_name or f".{path.name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        with os.fdopen(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if durability != "none":
                file.flush()
                sync_descriptor(file.fileno(), flush_drive_cache=durability == "full")
        if before_rename:
            before_rename(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    if durability == "full":
        sync_paths([path.parent])


def _sync_path(path: Path, flush_drive_cache: bool = False) -> bool:
    try:
        mode = path.lstat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return False
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    try:
        sync_descriptor(descriptor, flush_drive_cache=flush_drive_cache)
    finally:
        os.close(descriptor)
    return True
