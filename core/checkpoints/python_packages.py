"""Finds the files in a virtual or conda environment that no installer wrote."""

import base64
import csv
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.checkpoints.build_artifacts import is_disposable
from harness_tui.core.checkpoints.file_scan import BURST_GAP_NS, ScannedFile, scan_directory

_SKELETON_PATTERN = re.compile(
    r"bin/(python|pypy)[\d.t]*|lib64|pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG|lib/.*/_virtualenv\.(py|pth)"
)
_SKIPPED_SUFFIXES = ("/__pycache__", "/.git", "/conda-meta")


class _InstalledFile(NamedTuple):
    installed_ns: int
    size: str  # as `RECORD` has it, or "" if unknown
    digest: str  # `ALGORITHM=BASE64`, or "" if unknown


def list_manual_python_files(root: Path, directory: str) -> list[ScannedFile]:
    """Return the files under the environment `directory` that no package lists, or that differ from their record.

    The activation scripts are always among them, since users add variables there.
    """
    installed_files = dict(_read_records(root, directory))
    created_ns = 0
    with suppress(OSError):
        created_ns = (root / directory / "bin/python").lstat().st_mtime_ns
    manual_files, pending = [], [directory]
    while pending:
        files, subdirectories = scan_directory(str(root), pending.pop())
        pending += (path for path in subdirectories if not path.endswith(_SKIPPED_SUFFIXES))
        for file in files:
            if installed_file := installed_files.get(file.path):
                is_manual = _is_modified(root, file, installed_file)
            elif _SKELETON_PATTERN.fullmatch(file.path, len(directory) + 1):
                is_manual = file.modified_ns > created_ns + BURST_GAP_NS
            else:
                is_manual = not is_disposable(file.path)
            if is_manual:
                manual_files.append(file)
    return manual_files


def _read_records(root: Path, directory: str) -> Iterator[tuple[str, _InstalledFile]]:
    """Yield each file that a package lists, by its path below `root`. An unreadable record lists none."""
    for record in (root / directory).glob("lib/py*/site-packages/*.dist-info/RECORD"):
        site_packages = str(record.parents[1].relative_to(root))
        with suppress(OSError, ValueError, csv.Error), record.open(encoding="utf-8", newline="") as stream:
            installed_ns = record.stat().st_mtime_ns
            for name, digest, size in filter(None, csv.reader(stream)):
                path = f"{site_packages}/{name}"
                yield (
                    os.path.normpath(path) if name.startswith(".") else path,
                    _InstalledFile(installed_ns, size, digest),
                )
    for record in (root / directory).glob("conda-meta/*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            installed_file = _InstalledFile(record.stat().st_mtime_ns, "", "")
            yield from ((f"{directory}/{name}", installed_file) for name in json.loads(record.read_bytes())["files"])


def _is_modified(root: Path, file: ScannedFile, installed_file: _InstalledFile) -> bool:
    """An installer writes the record last, so only a file that is not older than its record is read."""
    if installed_file.size and installed_file.size != str(file.size_bytes):
        return True
    if file.modified_ns < installed_file.installed_ns:
        return False
    if not installed_file.digest:
        return file.modified_ns > installed_file.installed_ns
    return not _has_digest(root, file, installed_file.digest)


@lru_cache(maxsize=30_000)  # in a copied environment, half of the files are newer than their record
def _has_digest(root: Path, file: ScannedFile, digest: str) -> bool:
    algorithm, _, expected = digest.partition("=")
    with suppress(OSError, ValueError, TypeError), (root / file.path).open("rb") as stream:
        return (
            base64.urlsafe_b64encode(hashlib.file_digest(stream, algorithm).digest()).decode().rstrip("=") == expected
        )
    return False
