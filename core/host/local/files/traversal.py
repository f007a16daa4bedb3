"""Walks a directory tree, with no ignore rules."""

from collections.abc import Iterator
from pathlib import Path


def walk_files(path: Path) -> Iterator[Path]:
    """Yield the files and symbolic links at or below `path`, without following links."""
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        for entry in list(path.iterdir()):  # the caller may replace files meanwhile
            yield from walk_files(entry)
