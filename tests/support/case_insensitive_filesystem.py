"""A FUSE filesystem that, like APFS, preserves names and ignores their case and Unicode normalisation.

Usage: /usr/bin/python3 case_insensitive_filesystem.py BACKING_DIRECTORY MOUNT_POINT. It needs python3-fusepy.
"""

import os
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path

from fusepy import FUSE, Operations

BACKING_DIRECTORY = Path(sys.argv[1])


def fold_name(name):
    return unicodedata.normalize("NFD", name).casefold()


def resolve_path(path):
    resolved = BACKING_DIRECTORY
    for name in filter(None, path.split("/")):
        if not os.path.lexists(resolved / name):
            with suppress(OSError):
                name = next((each.name for each in resolved.iterdir() if fold_name(each.name) == fold_name(name)), name)
        resolved /= name
    return resolved


def forward_call(function):
    return lambda self, path, *arguments: function(resolve_path(path), *arguments)


class CaseInsensitiveOperations(Operations):
    use_ns = True
    chmod, chown, mkdir, open = map(forward_call, (os.chmod, os.chown, os.mkdir, os.open))
    readlink, rmdir, unlink = map(forward_call, (os.readlink, os.rmdir, os.unlink))

    def init(self, path):
        print("mounted", flush=True)

    def getattr(self, path, descriptor=None):
        status = resolve_path(path).lstat()
        times = {f"st_{name}": getattr(status, f"st_{name}_ns") for name in ("atime", "mtime", "ctime")}
        return times | {name: getattr(status, name) for name in ("st_mode", "st_nlink", "st_size", "st_ino")}

    def readdir(self, path, descriptor):
        return [each.name for each in resolve_path(path).iterdir()]

    def create(self, path, mode, info=None):
        return os.open(resolve_path(path), os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, descriptor):
        return os.pread(descriptor, size, offset)

    def write(self, path, data, offset, descriptor):
        return os.pwrite(descriptor, data, offset)

    def truncate(self, path, length, descriptor=None):
        os.truncate(resolve_path(path), length)

    def utimens(self, path, times=None):
        os.utime(resolve_path(path), **({"ns": times} if times else {}))

    def release(self, path, descriptor):
        os.close(descriptor)

    def symlink(self, path, target):
        resolve_path(path).symlink_to(target)

    def rename(self, old, new):
        source, target = resolve_path(old), resolve_path(new)
        source.rename(target.with_name(Path(new).name) if source == target else target)


FUSE(CaseInsensitiveOperations(), sys.argv[2], foreground=True, nothreads=True, entry_timeout=0, attr_timeout=0)
