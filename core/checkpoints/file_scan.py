"""Lists the files of large directories quickly, and groups them by the time at which they were written."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple

BURST_GAP_NS = 10**9
"""A program writes its files at shorter intervals than this. A person does not."""


class ScannedFile(NamedTuple):
    path: str
    size_bytes: int
    modified_ns: int
    mode: int
    link_count: int

    @classmethod
    def from_status(cls, path: str, status: os.stat_result) -> "ScannedFile":
        return cls(path, status.st_size, status.st_mtime_ns, status.st_mode, status.st_nlink)


def scan_directory(root: str, directory: str) -> tuple[list[ScannedFile], list[str]]:
    """Return the regular files and symbolic links in `directory`, and its subdirectories, relative to `root`."""
    files, subdirectories = [], []
    with suppress(OSError), ExitStack() as exit_stack:
        # With a descriptor, the kernel does not resolve the directory's path again for each file.
        descriptor = os.open(f"{root}/{directory}", os.O_RDONLY | os.O_DIRECTORY)
        exit_stack.callback(os.close, descriptor)
        for entry in exit_stack.enter_context(os.scandir(descriptor)):
            path = f"{directory}/{entry.name}"
            try:
                if entry.is_dir(follow_symlinks=False):
                    subdirectories.append(path)
                elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                    files.append(ScannedFile.from_status(path, entry.stat(follow_symlinks=False)))
            except FileNotFoundError:  # it was deleted after the directory was read
                continue
    return files, subdirectories


def split_into_bursts(files: Iterable[ScannedFile]) -> list[list[ScannedFile]]:
    """Sort `files` by modification time, and split them at each gap of over `BURST_GAP_NS`."""
    bursts: list[list[ScannedFile]] = []
    for file in sorted(files, key=lambda each: each.modified_ns):
        if not bursts or file.modified_ns - bursts[-1][-1].modified_ns > BURST_GAP_NS:
            bursts.append([])
        bursts[-1].append(file)
    return bursts
