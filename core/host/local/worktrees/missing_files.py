"""Detects deleted files by the change times of directories, which is much cheaper than a snapshot."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.git.object_database import ObjectDatabase
from harness_tui.core.host.local.git.tree_objects import list_directories, list_file_names


async def has_missing_files(
    objects: ObjectDatabase, root: Path, tree: str, since_ns: int, is_excluded: Callable[[str], bool]
) -> bool:
    """Return whether `root` lacks a file of `tree`, given that it had them all at the filesystem's time `since_ns`."""
    trees_by_prefix = await list_directories(objects, tree)
    for prefix, names in (await asyncio.to_thread(_list_changed_directories, root, trees_by_prefix, since_ns)).items():
        missing_names = set(await list_file_names(objects, trees_by_prefix[prefix])) - names
        if not all(is_excluded(prefix + name) for name in missing_names):
            return True
    return False


def _list_changed_directories(root: Path, prefixes: Mapping[str, str], since_ns: int) -> dict[str, set[str]]:
    """Return the entries of each of the directories `prefixes` that has changed or is missing."""
    names_by_prefix: dict[str, set[str]] = {}
    for prefix in prefixes:
        directory, names = f"{root}/{prefix}", set[str]()
        with suppress(OSError):
            if os.lstat(directory).st_ctime_ns < since_ns:
                continue
            names = set(os.listdir(directory))  # noqa: PTH208
        names_by_prefix[prefix] = names
    return names_by_prefix
