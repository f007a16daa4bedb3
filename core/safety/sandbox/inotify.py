"""Reports which directories gained or lost an entry, so that a large tree needs no stat of each before a command."""

import ctypes
import os
import struct
import sys
import weakref
from contextlib import suppress
from errno import ENOSPC

_ENTRY_EVENTS = 0x40 | 0x80 | 0x100 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_QUEUE_OVERFLOW = 0x4000
_EVENT_HEADER = struct.Struct("iIII")


class DirectoryWatcher:
    """Uses Linux's inotify. Elsewhere, or past the user's limit on watches, it reports that it cannot tell."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        self._finalizer = weakref.finalize(self, os.close, self._descriptor) if self._descriptor >= 0 else None
        self._paths: dict[int, str] = {}
        self._has_missed_events = True  # those before the watches were added

    def add_watch(self, path: str) -> None:
        if self._finalizer and self._finalizer.alive:
            watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), _ENTRY_EVENTS)
            if watch >= 0:
                self._paths[watch] = path
            elif ctypes.get_errno() == ENOSPC:
                self._finalizer()  # which returns the watches to the user's other programs

    def read_changed_directories(self) -> set[str] | None:
        """Return the directories that changed since the last call, or None if any of them may have."""
        if not self._finalizer or not self._finalizer.alive:
            return None
        changed = set()
        with suppress(OSError):  # BlockingIOError ends the loop
            while data := os.read(self._descriptor, 2**16):
                offset = 0
                while offset < len(data):
                    watch, mask, _, name_length = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + name_length
                    self._has_missed_events |= bool(mask & _QUEUE_OVERFLOW)
                    if mask & _ENTRY_EVENTS and watch in self._paths:
                        changed.add(self._paths[watch])
        has_missed_events, self._has_missed_events = self._has_missed_events, False
        return None if has_missed_events else changed
