"""Resolves a path that differs from an existing one only in characters that look the same, or in quoting."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from harness_tui.core.settings.paths import Paths

HOMOGLYPHS = {
    " ": "\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u3000",
    "'": "‘’ʼ",
    '"': "“”",
}
_HOMOGLYPH_TABLE = str.maketrans(
    {variant: character for character, variants in HOMOGLYPHS.items() for variant in variants}
)
_AMBIGUOUS = re.compile(r"""[ '"\\]|[^\x00-\x7f]|^file://""")
_FILE_URL = re.compile(r"file://(?:localhost)?(/.*)")
_MAX_PATH_LENGTH = 4096


def fold_name(name: str) -> str:
    """Return the form that all spellings of `name` share."""
    return unicodedata.normalize("NFC", name).translate(_HOMOGLYPH_TABLE)


def has_other_spellings(raw_path: str) -> bool:
    return len(raw_path) <= _MAX_PATH_LENGTH and "\0" not in raw_path and bool(_AMBIGUOUS.search(raw_path))


def resolve_spelling(raw_path: str, directory: Path, paths: Paths) -> str:
    """Return `raw_path`, which is relative to `directory`, as it is spelled on disk.

    An exact match wins, and a name with several equivalent entries is not resolved. For a path that does not exist,
    only the existing parent directories are respelled.
    """
    if not has_other_spellings(raw_path):
        return raw_path
    for candidate in (raw_path, *_list_unquoted_forms(raw_path)):
        resolved = _respell_components(candidate, directory, paths)
        if os.path.lexists(paths.expand_path(resolved, directory)):
            return resolved
    return _respell_components(raw_path, directory, paths)


def _list_unquoted_forms(raw_path: str) -> Iterator[str]:
    """Yield the readings of a path that a terminal produced from a dragged file."""
    stripped = raw_path.strip()
    if url := _FILE_URL.fullmatch(stripped):
        yield unquote(url[1])
    with suppress(ValueError):
        if len(words := shlex.split(stripped)) == 1:
            yield words[0]
    if unquoted := re.sub(r"\\(.)", r"\1", stripped).strip("\"'‘’“”"):
        yield unquoted


def _respell_components(raw_path: str, directory: Path, paths: Paths) -> str:
    parts = raw_path.split("/")
    for index, name in enumerate(parts):
        path = paths.expand_path("/".join(parts[: index + 1]), directory)
        if not has_other_spellings(name) or os.path.lexists(path):
            continue
        folded = fold_name(name)
        try:
            matches = [entry for entry in os.listdir(path.parent) if fold_name(entry) == folded]  # noqa: PTH208
        except (OSError, ValueError):
            break
        if len(matches) != 1:
            break
        parts[index] = matches[0]
    return "/".join(parts)
