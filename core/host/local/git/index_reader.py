"""Lists the paths in git's index without starting git, since a permission check cannot wait for a process."""

import os
from collections.abc import Iterator

_HEADER_SIZE = 12
_STAT_SIZE = 40
_EXTENDED_FLAG = 0x4000


def parse_index_paths(data: bytes, hash_size: int) -> Iterator[str]:
    """Yield the paths of an index of version 2, 3 or 4. A truncated or unknown one yields what can be read."""
    version = int.from_bytes(data[4:8])
    if not data.startswith(b"DIRC") or version not in (2, 3, 4):
        return
    offset, path = _HEADER_SIZE, b""
    for _ in range(int.from_bytes(data[8:12])):
        start = offset + _STAT_SIZE + hash_size + 2
        start += 2 if int.from_bytes(data[start - 2 : start]) & _EXTENDED_FLAG else 0
        prefix = b""
        if version == 4:
            removed_count, start = _read_varint(data, start)
            prefix = path[: len(path) - removed_count]
        if (end := data.find(b"\0", start)) < 0:
            return
        path = prefix + data[start:end]
        offset = end + 1 if version == 4 else offset + (end - offset + 8) // 8 * 8
        yield os.fsdecode(path)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value at `offset` and the offset after it."""
    value = -1
    while offset < len(data):
        value = (value + 1) << 7 | data[offset] & 0x7F
        offset += 1
        if data[offset - 1] < 0x80:
            break
    return value, offset
