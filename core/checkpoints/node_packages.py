"""Finds the files in `node_modules` that no package manager wrote.

Package managers list no files, so the evidence is time: they write each package in one burst, and a state file last.
"""

import json
import os
import re
import stat
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.checkpoints.build_artifacts import is_disposable
from harness_tui.core.checkpoints.file_scan import BURST_GAP_NS, ScannedFile, scan_directory, split_into_bursts
from harness_tui.core.host.local.node_layout import CACHE_NAMES, STATE_FILE_NAMES

MAX_UNCERTAIN_FILES = 2000
_TIME_BUCKET_NS = BURST_GAP_NS // 10
_NPM_STATE_FILE_NAME = ".package-lock.json"
_METADATA_PREFIXES = (*STATE_FILE_NAMES, *CACHE_NAMES, ".pnpm-workspace-state")
_PACKAGE_PARENT_PATTERN = re.compile(r"(^|/)node_modules(/@[^/]+)?$")
_SHIM_HEADER = b"#!/bin/sh\nbasedir=$(dirname"  # pnpm's scripts in `.bin`


class _InstallRecord(NamedTuple):
    finished_ns: int
    package_paths: frozenset[str] | None  # only npm lists them


def list_manual_node_files(root: Path, directory: str) -> list[ScannedFile]:
    """Return the files under `directory`, a `node_modules` below `root`, that may be hand-made or hand-edited.

    Evidence such as an unusual time has other causes too, as in a copied project. So it selects at most
    `MAX_UNCERTAIN_FILES` files, from the packages with the fewest such files.
    """
    record = _read_install_record(root, directory)
    manual_files, uncertain_groups = list[ScannedFile](), list[tuple[bool, list[ScannedFile]]]()
    time_buckets, outlier_groups = set[int](), list[tuple[int, list[ScannedFile]]]()
    for package, files in _walk_packages(str(root), directory):
        if not package:
            manual_files += (file for file in files if _is_manual_loose_file(root, file, record))
            continue
        newer_files = [file for file in files if record and file.modified_ns > record.finished_ns]
        is_listed = _is_installed_package(root, package, record)
        if not is_listed or len(newer_files) == len(files):
            uncertain_groups.append((is_listed, files if len(files) <= MAX_UNCERTAIN_FILES else []))
        else:
            manual_files += newer_files
        if len(buckets := {file.modified_ns // _TIME_BUCKET_NS for file in files}) > 1:
            outlier_groups.append(_find_time_outliers(root, files))
        time_buckets |= buckets
    # A slow install pauses within a package, but writes other packages meanwhile.
    pauses = [end for start, end in pairwise(sorted(time_buckets)) if (end - start) * _TIME_BUCKET_NS >= BURST_GAP_NS]
    for installed_ns, files in outlier_groups:
        install_index = bisect(pauses, installed_ns // _TIME_BUCKET_NS)
        outliers = [file for file in files if bisect(pauses, file.modified_ns // _TIME_BUCKET_NS) != install_index]
        uncertain_groups.append((False, outliers))
    remaining_count = MAX_UNCERTAIN_FILES
    for _, files in sorted(uncertain_groups, key=lambda group: (group[0], len(group[1]))):
        if len(files) <= remaining_count:
            remaining_count -= len(files)
            manual_files += files
    return [file for file in dict.fromkeys(manual_files) if not is_disposable(file.path)]


def _read_install_record(root: Path, directory: str) -> _InstallRecord | None:
    """Return the record of the latest install. In a workspace, it is in an outer `node_modules`."""
    for project in Path(directory).parents:
        state_files = []
        for name in STATE_FILE_NAMES:
            with suppress(OSError):
                state_files.append(((root / project / "node_modules" / name).stat().st_mtime_ns, name))
        if not state_files:
            continue
        finished_ns, name = max(state_files)
        is_npm = name == _NPM_STATE_FILE_NAME
        return _InstallRecord(finished_ns, _read_npm_packages(root, project, finished_ns) if is_npm else None)
    return None


@lru_cache(maxsize=1)  # each package of a workspace has a `node_modules`
def _read_npm_packages(root: Path, project: Path, modified_ns: int) -> frozenset[str] | None:
    """Return the paths in npm's state file, or None if that is invalid. `modified_ns` is part of the cache key."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        paths = json.loads((root / project / "node_modules" / _NPM_STATE_FILE_NAME).read_bytes())["packages"]
        return frozenset(os.path.normpath(f"{project}/{path}") for path in paths)
    return None


def _walk_packages(root: str, directory: str) -> Iterator[tuple[str, list[ScannedFile]]]:
    """Yield the path and files of each package. Files outside packages have an empty package path."""
    containers = [directory]
    while containers:
        container = containers.pop()
        files, subdirectories = scan_directory(root, container)
        yield "", files
        holds_packages = _PACKAGE_PARENT_PATTERN.search(container)
        for path in subdirectories:
            name = path.rpartition("/")[2]
            if name in (*CACHE_NAMES, ".git"):
                continue
            if not holds_packages or name.startswith((".", "@")):
                containers.append(path)
                continue
            files, pending = scan_directory(root, path)
            if (nested := f"{path}/node_modules") in pending:
                pending.remove(nested)
                containers.append(nested)
            while pending:
                if not (subdirectory := pending.pop()).endswith("/.git"):
                    more_files, more_subdirectories = scan_directory(root, subdirectory)
                    files += more_files
                    pending += more_subdirectories
            yield path, files


def _is_installed_package(root: Path, package: str, record: _InstallRecord | None) -> bool:
    if record and record.package_paths is not None:
        return package in record.package_paths
    return record is not None and os.path.lexists(f"{root}/{package}/package.json")


def _is_manual_loose_file(root: Path, file: ScannedFile, record: _InstallRecord | None) -> bool:
    if file.path.rpartition("/")[2].startswith(_METADATA_PREFIXES) or file.path.endswith("/.pnpm/lock.yaml"):
        return False
    is_newer = record is not None and file.modified_ns > record.finished_ns + BURST_GAP_NS
    if stat.S_ISLNK(file.mode):
        return is_newer
    with suppress(OSError), (root / file.path).open("rb") as stream:
        return is_newer or stream.read(len(_SHIM_HEADER)) != _SHIM_HEADER
    return False


def _find_time_outliers(root: Path, files: list[ScannedFile]) -> tuple[int, list[ScannedFile]]:
    """Return when the package with `files` was installed, and its files of other times."""
    if linked_files := [file for file in files if file.link_count > 1]:
        # A link to a shared store has the store's time, which precedes that of the package's directories.
        directory_times = []
        for directory in {file.path.rpartition("/")[0] for file in linked_files}:
            with suppress(OSError):
                directory_times.append((root / directory).stat().st_mtime_ns)
        linked_ns = min(directory_times, default=0)
        return linked_ns, [file for file in files if file.modified_ns > linked_ns + BURST_GAP_NS]
    bursts = split_into_bursts(files)
    install_burst = max(bursts, key=len)
    return install_burst[0].modified_ns, [file for burst in bursts if burst is not install_burst for file in burst]
