"""Replaces a file's content while preserving its metadata and links."""

import errno
import os
import shutil
from pathlib import Path

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.host.local.files.case_resolution import DiskSpelling
from harness_tui.core.settings.paths import resolve_symlinks


def write_bytes(path: Path, data: bytes | bytearray) -> None:
    """Write `data` to `path`, following symlinks. Raises `PermissionError` if the file is read-only.

    The write is atomic, unless a rename would break the file's hard links or change its owner.
    """
    path = resolve_symlinks(path)
    try:
        original_stat = path.stat()
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, data, durability="none")
        return
    path = path.with_name(DiskSpelling(path.parent).resolve(path.name))  # a rename could change the name's case
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))

    def copy_metadata(temporary_path: Path) -> None:
        os.chown(temporary_path, original_stat.st_uid, original_stat.st_gid)
        shutil.copystat(path, temporary_path)
        os.utime(temporary_path)

    if original_stat.st_nlink == 1:
        try:
            write_file_atomically(path, data, mode=0o600, durability="ordered", before_rename=copy_metadata)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
                raise
    _overwrite_in_place(path, memoryview(data), original_stat.st_size)


def _overwrite_in_place(path: Path, data: memoryview, original_size: int) -> None:
    """Append the bytes past `original_size` first, so that a full disk leaves the file unchanged."""
    try:
        with path.open("ab") as file:
            file.write(data[original_size:])
    except OSError:
        os.truncate(path, original_size)
        raise
    with path.open("r+b") as file:
        file.write(data[:original_size])
        file.truncate(len(data))
