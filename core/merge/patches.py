"""Parses a unified diff, with or without git's extended headers, into files and hunks."""

import codecs
import os
import re
from typing import Literal

from msgspec import Struct

FileStatus = Literal["added", "deleted", "renamed", "copied", "modified"]

_HUNK_HEADER = r"@@ -(\d{1,18})(?:,(\d{1,18}))? \+(\d{1,18})(?:,(\d{1,18}))? @@ ?(.*)"
_EXTENDED_HEADER = (
    r"(index|(?:old|new|new file|deleted file) mode|(?:dis)?similarity index|(?:rename|copy) (?:from|to)|Binary files)"
    r" (.*)"
)
_GIT_HEADER_PREFIX = "diff --git "


class HunkRange(Struct, frozen=True, order=True):
    """The lines of a hunk in each version. A start is 1-based; for a count of 0 it is the line that follows."""

    old_start: int
    old_count: int
    new_start: int
    new_count: int


class Hunk(Struct, frozen=True):
    range: HunkRange
    lines: tuple[str, ...]  # each starts with "+", "-", " ", or "\" for "No newline at end of file"
    heading: str = ""  # the enclosing function, as git reports it


class FilePatch(Struct, frozen=True):
    """The change to one file. A file that becomes a symbolic link, or the reverse, is a deletion and an addition."""

    path: str  # the new path; for a deletion, the old one
    old_path: str
    status: FileStatus = "modified"
    hunks: tuple[Hunk, ...] = ()
    added_count: int = 0
    removed_count: int = 0
    old_mode: str = ""  # empty if the file is new, or the patch does not give it
    new_mode: str = ""
    old_object_id: str = ""  # may be abbreviated; empty like the mode
    new_object_id: str = ""
    is_binary: bool = False
    trailing_lines: tuple[str, ...] = ()  # text after the hunks that is not diff syntax, such as a truncation notice

    @property
    def is_symlink(self) -> bool:
        return (self.new_mode or self.old_mode) == "120000"

    @property
    def fingerprint(self) -> str:
        """Identifies this change. It differs once the file's path, mode or content does."""
        return f"{self.old_object_id[:7]}..{self.new_object_id[:7]} {self.new_mode} {self.path}"


def parse_patch(text: str) -> tuple[FilePatch, ...]:
    """Return the files of the patch `text`. Never raises, and keeps every line that is not a header.

    Hunks or text with no file header before them belong to a file whose path is empty.
    """
    lines = text.removesuffix("\n").split("\n") if text else []
    files = []
    index = 0
    while index < len(lines):
        headers, index = _parse_file_header(lines, index)
        hunks = []
        while index < len(lines) and (match := re.match(_HUNK_HEADER, lines[index])):
            hunks.append(_parse_hunk(match, lines, index + 1))
            index += 1 + len(hunks[-1].lines)
        trailing_start = index
        while index < len(lines) and not _starts_file(lines, index) and not re.match(_HUNK_HEADER, lines[index]):
            index += 1
        files.append(_build_file_patch(headers, tuple(hunks), tuple(filter(None, lines[trailing_start:index]))))
    return tuple(files)


def _starts_file(lines: list[str], index: int) -> bool:
    return lines[index].startswith(_GIT_HEADER_PREFIX) or _has_path_lines(lines, index)


def _has_path_lines(lines: list[str], index: int) -> bool:
    return index + 1 < len(lines) and lines[index].startswith("--- ") and lines[index + 1].startswith("+++ ")


def _parse_file_header(lines: list[str], index: int) -> tuple[dict[str, str], int]:
    """Return the header lines at `index` by keyword, and the index after them."""
    headers = {}
    if lines[index].startswith(_GIT_HEADER_PREFIX):
        # The two paths are equal, unless "rename" or "copy" lines follow and give them.
        paths = lines[index].removeprefix(_GIT_HEADER_PREFIX)
        headers["---"] = headers["+++"] = paths[len(paths) // 2 + 1 :]
        index += 1
        while index < len(lines) and (match := re.match(_EXTENDED_HEADER, lines[index])):
            headers[match[1]] = match[2]
            index += 1
    if _has_path_lines(lines, index):
        headers["---"], headers["+++"] = (line[4:].partition("\t")[0] for line in lines[index : index + 2])
        index += 2
    return headers, index


def _parse_hunk(header: re.Match[str], lines: list[str], start: int) -> Hunk:
    """Parse `lines` from `start`. The counts in `header` end it, since a removed `-- x` looks like a file header."""
    old_count, new_count = int(header[2] or 1), int(header[4] or 1)
    hunk_range = HunkRange(int(header[1]) + (not old_count), old_count, int(header[3]) + (not new_count), new_count)
    body = []
    for index in range(start, len(lines)):
        line = lines[index] or " "
        sign = line[0]
        if sign != "\\":
            if sign not in "+- " or (old_count <= 0 and new_count <= 0):
                break
            old_count -= sign != "+"
            new_count -= sign != "-"
        body.append(line)
    return Hunk(hunk_range, tuple(body), header[5])


def _build_file_patch(headers: dict[str, str], hunks: tuple[Hunk, ...], trailing_lines: tuple[str, ...]) -> FilePatch:
    old_path, path = (re.sub("^[ab]/", "", _unquote_path(headers.get(side, ""))) for side in ("---", "+++"))
    status: FileStatus = "modified"
    if "new file mode" in headers or old_path == "/dev/null":
        status, old_path = "added", path
    elif "deleted file mode" in headers or path == "/dev/null":
        status, path = "deleted", old_path
    elif verb := next((verb for verb in ("rename", "copy") if f"{verb} to" in headers), ""):
        status = "renamed" if verb == "rename" else "copied"
        old_path, path = (_unquote_path(headers.get(f"{verb} {side}", "")) for side in ("from", "to"))
    object_ids, _, mode = headers.get("index", "").partition(" ")
    old_id, _, new_id = object_ids.partition("..")
    signs = "".join([line[0] for hunk in hunks for line in hunk.lines])
    return FilePatch(
        path,
        old_path,
        status,
        hunks,
        added_count=signs.count("+"),
        removed_count=signs.count("-"),
        old_mode=headers.get("old mode") or headers.get("deleted file mode") or mode,
        new_mode=headers.get("new mode") or headers.get("new file mode") or mode,
        old_object_id=old_id if old_id.strip("0") else "",
        new_object_id=new_id if new_id.strip("0") else "",
        is_binary="Binary files" in headers,
        trailing_lines=trailing_lines,
    )


def _unquote_path(path: str) -> str:
    """Decode git's C-style quoting. Bytes that are not UTF-8 become surrogates, as in `os.listdir`."""
    if not re.fullmatch(r'"(?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*"', path):
        return path
    return os.fsdecode(codecs.decode(path[1:-1].encode(errors="replace"), "unicode_escape").encode("latin-1"))
