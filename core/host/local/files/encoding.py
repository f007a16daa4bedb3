"""Lossless conversion between file bytes and text."""

import codecs
import os
import re
import stat
from io import BufferedReader, IncrementalNewlineDecoder
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files import byte_slices

MAX_BYTES = 256 * 10**6
"""The size limit for editing, which loads the whole file into memory."""

REPLACEMENT_CHARACTER = "\ufffd"
BOM = codecs.BOM_UTF8
SNIFF_BYTES = 8000

_SURROGATE = re.compile("[\ud800-\udfff]")
_FILE_TYPE_NAMES = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}


class Encoding(Struct, frozen=True):
    name: str = "utf-8"
    bom: bytes = b""
    errors: str = "surrogateescape"

    @classmethod
    def detect(cls, data: bytes) -> "Encoding":
        """Return the encoding that the byte order mark indicates, or else UTF-8 with `surrogateescape`."""
        return next((each for each in _BOM_ENCODINGS if data.startswith(each.bom)), cls())

    def is_binary(self, data: bytes) -> bool:
        return self.name == "utf-8" and b"\0" in data[:SNIFF_BYTES]

    def decode(self, data: bytes) -> str:
        return str(memoryview(data)[len(self.bom) :], self.name, self.errors)

    def to_utf8(self, data: bytes) -> bytes:
        """Transcode `data` to UTF-8, including its byte order mark."""
        return data if self.name == "utf-8" else bytes(_transcode_bytes(data, self.name, "utf-8"))

    def from_utf8(self, data: bytearray) -> bytearray:
        return data if self.name == "utf-8" else _transcode_bytes(data, "utf-8", self.name)


_BOM_ENCODINGS = (
    Encoding("utf-8", BOM),
    Encoding("utf-32-le", codecs.BOM_UTF32_LE, "surrogatepass"),
    Encoding("utf-32-be", codecs.BOM_UTF32_BE, "surrogatepass"),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE, "surrogatepass"),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE, "surrogatepass"),
)


def decode_lossless(data: bytes | bytearray) -> str:
    return data.decode(errors="surrogateescape")


def encode_lossless(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def replace_undecodable(text: str) -> str:
    """Replace each undecodable byte with one `REPLACEMENT_CHARACTER`, which preserves character offsets."""
    return text if text.isascii() else _SURROGATE.sub(REPLACEMENT_CHARACTER, text)


def is_utf8(data: bytes) -> bool:
    try:
        return all(codecs.iterdecode(byte_slices.iter_slices(data), "utf-8"))
    except UnicodeDecodeError:
        return False


def normalize_newlines(text: str) -> str:
    return IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def open_regular_file(path: Path, name: str) -> BufferedReader:
    """Open `path` for reading. Raises `HarnessError` unless it is a regular file.

    Reading a pipe or device can block indefinitely, and opening one can have side effects.
    """
    file_type = stat.S_IFMT(path.stat().st_mode)
    if file_type != stat.S_IFREG:
        raise HarnessError(
            f"{name} is {_FILE_TYPE_NAMES.get(file_type, 'a device')}, not a regular file.", "unsupported_file"
        )
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb")


def read_file_bytes(path: Path, name: str) -> bytes | None:
    """Return the content of `path`, or None if it is missing. Raises `HarnessError` above `MAX_BYTES`."""
    try:
        with open_regular_file(path, name) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_BYTES:
                raise HarnessError(
                    f"{name} is over {MAX_BYTES // 10**6} MB, too large for this tool; use bash.", "limit_exceeded"
                )
            return file.read() or b""
    except FileNotFoundError:
        return None


def _transcode_bytes(data: bytes | bytearray, source: str, target: str) -> bytearray:
    result = bytearray()
    for text in codecs.iterdecode(byte_slices.iter_slices(data), source, "surrogatepass"):
        result += text.encode(target, "surrogatepass")
    return result
