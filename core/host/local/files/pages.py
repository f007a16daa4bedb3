"""Reads a page of a file for the model, in bounded time and memory for any file."""

import difflib
import hashlib
import io
import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import FilePage
from harness_tui.core.host.local.files import images
from harness_tui.core.host.local.files.encoding import (
    MAX_BYTES,
    SNIFF_BYTES,
    Encoding,
    open_regular_file,
    replace_undecodable,
)
from harness_tui.core.host.local.files.notebooks import is_notebook, render_notebook
from harness_tui.core.host.text import TRUNCATION_MARKER
from harness_tui.core.text import pluralize

MAX_LINE_CHARS = 2000
MAX_SKIPPED_CHARS = 256 * 10**6  # before the first requested line
_MAX_LINE_COUNT_BYTES = 32 * 10**6  # the total line count is reported only up to this file size
_CHUNK_CHARS = 2**18
_FOOTER_RESERVED_CHARS = 200


def compute_digest(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()


def compute_file_digest(file: io.BufferedReader) -> str:
    """Return the digest of `file`, which is at its start, or an empty string if it is too large to edit."""
    return hashlib.file_digest(file, "sha256").hexdigest() if os.fstat(file.fileno()).st_size <= MAX_BYTES else ""


def read_page(
    path: Path, name: str, max_chars: int, first_line: int = 1, max_lines: int | None = None
) -> FilePage | None:
    """Return numbered lines from `first_line`, in at most `max_chars`, or the image if the file is one.

    Return None for a PDF, which `pdfs.read_pdf` reads.

    Raises `HarnessError` if the file is binary, or `first_line` is past its end.
    """
    with open_regular_file(path, name) as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(SNIFF_BYTES) or b""
        encoding = Encoding.detect(start)
        file.seek(0)
        if images.is_image(start):
            data = file.read(images.MAX_BYTES + 1)
            return FilePage(f"{name} is an image.", "image", compute_digest(data), image=images.prepare_image(data))
        if start.startswith(b"%PDF-") or (path.suffix.lower() == ".pdf" and b"%PDF-" in start[:1024]):
            return None
        if encoding.is_binary(start):
            raise HarnessError(
                f"{name} is a binary file of {pluralize(size, 'byte')}; look into it with bash.", "unsupported_file"
            )
        fingerprint = compute_file_digest(file)
        stream = _open_text_view(file, path, encoding)
        size = len(stream.getvalue()) if isinstance(stream, io.BytesIO) else size
        max_line_chars = max_chars if size < max_chars // 2 or max_lines == 1 else MAX_LINE_CHARS
        try:
            page = _build_page(
                stream,
                encoding,
                size <= _MAX_LINE_COUNT_BYTES,
                max_chars - _FOOTER_RESERVED_CHARS,
                first_line,
                max_lines,
                max_line_chars,
            )
        except UnicodeDecodeError:
            raise HarnessError(
                f"{name} is marked as {encoding.name} but is not; look into it with bash.", "invalid_encoding"
            ) from None
        return replace(page, digest=fingerprint)


def read_context_lines(
    path: Path, line_numbers: Iterable[int], context_line_count: int, max_line_chars: int
) -> dict[int, str]:
    """Return the readable lines within `context_line_count` of the ascending `line_numbers`, keyed by number.

    Only LF ends a line, as in grep.
    """
    context_lines = {}
    with suppress(OSError, HarnessError, UnicodeError), open_regular_file(path, path.name) as file:
        encoding = Encoding.detect(file.read(SNIFF_BYTES))
        with io.TextIOWrapper(
            _open_text_view(file, path, encoding), encoding.name, encoding.errors, newline="\n"
        ) as reader:
            lines = _LineReader(reader)
            for number in line_numbers:
                lines.skip_lines(max(number - context_line_count - 1 - lines.line_number, 0))
                while (
                    lines.line_number < number + context_line_count
                    and (line := lines.read_line(max_line_chars)) is not None
                ):
                    context_lines[lines.line_number] = (
                        f"{line[:max_line_chars]}…" if len(line) > max_line_chars else line.rstrip("\r")
                    )
    return context_lines


def _open_text_view(file: BinaryIO, path: Path, encoding: Encoding) -> BinaryIO:
    """Return the stream whose lines are shown: `file` after its byte order mark, or the rendering of a notebook."""
    file.seek(len(encoding.bom))
    if is_notebook(path) and encoding.name == "utf-8" and os.fstat(file.fileno()).st_size <= MAX_BYTES:
        return io.BytesIO(render_notebook(file.read()))
    return file


def format_missing_file_error(path: Path, name: str) -> str:
    if path.is_symlink():
        return f"{name} is a link to {path.readlink()}, which does not exist."
    try:
        with os.scandir(path.parent) as entries:
            names = {entry.name.lower(): entry.name for entry in itertools.islice(entries, 2000)}
    except OSError:
        names = {}
    close_matches = difflib.get_close_matches(path.name.lower(), names, n=1, cutoff=0.75)
    hint = f"Did you mean {Path(name).with_name(names[close_matches[0]])}?" if close_matches else "Find it with glob."
    return f"{name} does not exist. {hint}"


def _build_page(
    file: BinaryIO,
    encoding: Encoding,
    should_count_lines: bool,
    max_chars: int,
    first_line: int,
    max_lines: int | None,
    max_line_chars: int,
) -> FilePage:
    with io.TextIOWrapper(file, encoding.name, encoding.errors) as reader:
        output_lines: list[str] = []
        lines = _LineReader(reader)
        truncated_lines = []
        lines.skip_lines(first_line - 1)
        max_line_chars = min(max_line_chars, max_chars - _FOOTER_RESERVED_CHARS)
        while len(output_lines) != max_lines and (line := lines.read_line(max_line_chars)) is not None:
            text = f"{lines.line_number}\t{replace_undecodable(line[:max_line_chars])}" + (
                TRUNCATION_MARKER if len(line) > max_line_chars else ""
            )
            if (max_chars := max_chars - len(text) - 1) < 0:
                break
            output_lines.append(text)
            if len(line) > max_line_chars:
                truncated_lines.append(lines.line_number)
        last_line = first_line + len(output_lines) - 1
        if should_count_lines:
            lines.skip_lines(_MAX_LINE_COUNT_BYTES)
        has_more = lines.line_number > last_line or lines.has_more()
    if not output_lines:
        if lines.line_number:
            raise HarnessError(
                f"The file has {pluralize(lines.line_number, 'line')}, so offset {first_line} is past its end.",
                "invalid_argument",
            )
        return FilePage("The file is empty.", "empty")
    span = f"{first_line:,}–{last_line:,}" + (f" of {lines.line_number:,}" if should_count_lines else "")
    if has_more:
        continuation_hint = "" if len(output_lines) == max_lines else f" Continue with offset={last_line + 1}."
        output_lines.append(f"[Lines {span}.{continuation_hint}]")
    if truncated_lines and max_lines != 1:
        output_lines.append("[To see more of a cut line, read it with limit=1.]")
    summary = f"lines {span}" if has_more or first_line > 1 else pluralize(last_line, "line")
    return FilePage(
        "\n".join(output_lines),
        summary,
        "",
        first_line,
        truncated_lines[0] - 1 if truncated_lines else last_line,
        not (has_more or truncated_lines),
    )


class _LineReader:
    """Reads lines in chunks, so that both very long lines and very many lines are cheap."""

    def __init__(self, reader: io.TextIOWrapper) -> None:
        self.line_number = 0  # the number of lines started so far
        self._reader = reader
        self._buffer = ""
        self._position = 0
        self._chars_read = 0
        self._is_mid_line = False  # the current line was only partly consumed

    def has_more(self) -> bool:
        return self._position < len(self._buffer) or self._fill_buffer()

    def read_line(self, max_line_chars: int) -> str | None:
        """Return the next line, truncated to `max_line_chars + 1` characters, or None at the end."""
        self.skip_lines(0)
        if self._is_mid_line or not self.has_more():
            return None
        while (
            len(self._buffer) - self._position <= max_line_chars
            and self._buffer.find("\n", self._position) < 0
            and self._fill_buffer()
        ):
            pass
        end = self._buffer.find("\n", self._position, self._position + max_line_chars + 1)
        line = self._buffer[self._position : end if end >= 0 else self._position + max_line_chars + 1]
        self._position = self._position + len(line) + (end >= 0)
        self._is_mid_line = end < 0
        self.line_number += 1
        return line

    def skip_lines(self, line_count: int) -> None:
        """Skip the rest of the current line and `line_count` more lines."""
        remaining_newlines = line_count + self._is_mid_line
        while remaining_newlines and self.has_more():
            if self._chars_read > MAX_SKIPPED_CHARS:
                if line_count:
                    raise HarnessError(
                        f"That line is over {MAX_SKIPPED_CHARS // 10**6} MB into the file; use tail or sed.",
                        "limit_exceeded",
                    )
                return
            stop = len(self._buffer)
            found = self._buffer.count("\n", self._position)
            if found >= remaining_newlines:
                found = remaining_newlines
                stop = self._position
                for _ in range(remaining_newlines):
                    stop = self._buffer.index("\n", stop) + 1
            is_mid_line = self._buffer[stop - 1] != "\n"
            self.line_number += found + is_mid_line - self._is_mid_line
            self._position = stop
            self._is_mid_line = is_mid_line
            remaining_newlines = remaining_newlines - found

    def _fill_buffer(self) -> bool:
        chunk = self._reader.read(_CHUNK_CHARS)
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0
        self._chars_read = self._chars_read + len(chunk)
        return bool(chunk)
