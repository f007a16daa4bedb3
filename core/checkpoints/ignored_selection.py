"""Selects the ignored files that a checkpoint copies, holds open, or cannot cover."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.checkpoints.build_artifacts import (
    BuildArtifactMatcher,
    has_dependency_name,
    is_compiled_program,
    is_disposable,
)
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.host.local.processes.executor import MEGABYTE
from harness_tui.core.safety.shell.effects import MAX_CHECKPOINT_FILE_BYTES

TRANSIENT_SUFFIXES = (".log", ".pid", ".swp", ".tmp", ".a")
_SCRATCH_DIRECTORY_NAMES = frozenset({"bin", "cache", "log", "logs", "tmp"})  # programs write there
_MAX_SCANNED_FILES = 30_000  # per snapshot; past it, directories get a shallow scan
_SHALLOW_SCAN_FILE_LIMIT = 200
_MAX_SPLIT_ENTRIES = 50  # of a directory that is split
MAX_UNRECOVERABLE_PATHS = 200  # each costs a mount
_MIN_IGNORED_SIBLINGS = 20

SizedPath = tuple[int, str]
"""A file's size in bytes, and its path."""


class FileQuota(NamedTuple):
    file_count: int
    size_bytes: int

    def subtract_files(self, files: Sequence[SizedPath]) -> "FileQuota | None":
        remaining = FileQuota(self.file_count - len(files), self.size_bytes - _sum_sizes(files))
        return remaining if min(remaining) >= 0 else None


COPY_QUOTA, OPEN_FILE_QUOTA = FileQuota(5000, 100 * MEGABYTE), FileQuota(64, 2000 * MEGABYTE)
# The part of OPEN_FILE_QUOTA that is copied, so that a change in place can be restored.
LARGE_COPY_QUOTA = FileQuota(64, 250 * MEGABYTE)


class IgnoredFileSelection(NamedTuple):
    copied_paths: Sequence[str] = ()
    open_paths: Sequence[str] = ()
    unrecoverable_paths: Sequence[str] = ()  # files and directories that can be neither restored nor regenerated
    oversized_paths: Sequence[str] = ()  # files whose version in the index, if any, is outdated
    backup_paths: Sequence[str] = ()  # files and directories that are neither copied nor read-only
    is_workspace_ignored: bool = False  # nothing is made read-only then

    def lacks_old_version(self, change: TreeChange) -> bool:
        """Whether the snapshot that this selection belongs to omitted what `change.path` held."""
        if change.old_version:
            return change.path in self.oversized_paths
        return not _get_path_and_ancestors(change.path).isdisjoint((*self.open_paths, *self.unrecoverable_paths))


class _FileGroup(NamedTuple):
    """Files that are selected together or not at all, so that a data set is not copied a part per turn."""

    path: str
    small_files: list[SizedPath] | None  # None if there are too many to scan
    large_files: list[SizedPath]


class IgnoredFileSelector:
    """Selects files for one snapshot. It stops scanning a directory that is known to be too large."""

    def __init__(self, root: Path, prefix: str, is_excluded: Callable[[str], bool], max_file_bytes: float) -> None:
        self._max_file_bytes = max_file_bytes
        self._skipped_paths: list[str] = []
        self._workspace_ancestors = {"", *_get_path_and_ancestors(prefix.rstrip("/"))}
        self._root, self._prefix, self._is_excluded = root, prefix, is_excluded
        self._files = WorkingTreeFiles(root)
        self._is_build_artifact = BuildArtifactMatcher(root)
        self._scanned_count = 0

    def select_files(self, ignored_paths: Sequence[str], oversized_files: Sequence[SizedPath]) -> IgnoredFileSelection:
        """Classify `ignored_paths`, in which a directory ends with a slash, and `oversized_files`."""
        file_paths, directories = self._find_outermost_paths(ignored_paths)
        top_level_group = self._build_group("", file_paths, COPY_QUOTA.file_count)
        groups = [
            _FileGroup(path, [], [(size, path)]) for size, path in {*top_level_group.large_files, *oversized_files}
        ]
        groups += [group for directory in directories for group in self._group_directory_files(directory)]
        small = {
            group.path: group.small_files
            for group in sorted(groups, key=lambda group: (_sum_sizes(group.small_files or ()), group.path))
        }
        if top_level_group.small_files is None or COPY_QUOTA.subtract_files(top_level_group.small_files):
            small = {"": top_level_group.small_files} | small
        else:  # they are unrelated to each other, so each is copied or protected by itself
            single_file_groups = [_FileGroup(file[1], [file], []) for file in sorted(top_level_group.small_files)]
            small |= {group.path: group.small_files for group in single_file_groups}
            groups += single_file_groups
        copied = _select_within_quota(COPY_QUOTA, small)
        open_files = _select_within_quota(
            OPEN_FILE_QUOTA,
            {
                group.path: group.large_files
                for group in sorted(groups, key=lambda group: (_sum_sizes(group.large_files), group.path))
            },
        )
        remaining_groups = [group for group in groups if group.path not in copied or group.path not in open_files]
        large = [
            *(each for files in open_files.values() for each in files),
            *sorted(f for group in remaining_groups for f in group.large_files),
        ]
        remaining_groups.sort(
            key=lambda group: (
                group.small_files is not None,
                -_sum_sizes([*(group.small_files or ()), *group.large_files]),
                group.path,
            )
        )
        is_workspace_ignored = any(self._prefix.startswith(f"{directory}/") for directory in directories)
        covered = [file for path, files in open_files.items() if path in copied for file in files]
        data_files = sorted(file for file in covered if not is_compiled_program(self._root / file[1]))
        copied_large = _select_within_quota(
            LARGE_COPY_QUOTA, {file[1]: [file] for file in data_files if file[0] <= self._max_file_bytes}
        )
        not_copied = [
            *(group.path for group in remaining_groups),
            *(path for _, path in data_files if path not in copied_large),
        ]
        self._skipped_paths += sorted({path for _, path in covered} - {path for _, path in data_files})
        unrecoverable_paths = (
            []
            if is_workspace_ignored
            else list(islice(filter(self._needs_write_protection, not_copied), MAX_UNRECOVERABLE_PATHS))
        )
        omitted_paths = [
            *not_copied,
            *self._skipped_paths,
            *(file_paths if top_level_group.small_files is None else ()),
        ]
        protected_paths = set(unrecoverable_paths)
        return IgnoredFileSelection(
            [*(path for files in copied.values() for _, path in files), *copied_large],
            # Open files allow a restore after a deletion outside the sandbox.
            list(
                _select_within_quota(
                    OPEN_FILE_QUOTA, {each[1]: [each] for each in large if each[1] not in copied_large}
                )
            ),
            unrecoverable_paths,
            [path for _, path in oversized_files],
            [path for path in omitted_paths if protected_paths.isdisjoint(_get_path_and_ancestors(path))],
            is_workspace_ignored,
        )

    def _find_outermost_paths(self, ignored_paths: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the outermost files and directories of `ignored_paths`.

        A directory that is ignored except for a few files, such as `.gitkeep`, counts as ignored.
        """
        parents = [path.rstrip("/").rpartition("/")[0] for path in ignored_paths]
        directories = {path[:-1] for path in ignored_paths if path.endswith("/")}
        counts_by_parent = {
            parent: count for parent, count in Counter(parents).items() if count >= _MIN_IGNORED_SIBLINGS
        }
        for parent, count in counts_by_parent.items():
            if parent not in self._workspace_ancestors and parent not in directories:
                children = [
                    f"{parent}/{each.name}" * each.is_dir(follow_symlinks=False)
                    for each in self._scan_directory(parent)
                ]
                if count >= 0.9 * len(children) and directories.issuperset(filter(None, children)):
                    directories.add(parent)
        inner = {parent for parent in set(parents) if _get_path_and_ancestors(parent) & directories}
        file_paths = [
            path
            for path, parent_path in zip(ignored_paths, parents, strict=True)
            if parent_path not in inner and path[-1] != "/"
        ]
        return file_paths, sorted(
            each for each in directories if not _get_path_and_ancestors(each.rpartition("/")[0]) & directories
        )

    def _group_directory_files(self, directory: str) -> list[_FileGroup]:
        """Group the files of `directory`. One that is too large is split into its entries, one level deep."""
        group = self._build_group(
            directory,
            [directory],
            COPY_QUOTA.file_count if self._scanned_count < _MAX_SCANNED_FILES else _SHALLOW_SCAN_FILE_LIMIT,
        )
        if self._scanned_count >= _MAX_SCANNED_FILES or (
            group.small_files is not None
            and COPY_QUOTA.subtract_files(group.small_files)
            and OPEN_FILE_QUOTA.subtract_files(group.large_files)
        ):
            return [group]
        paths = [
            f"{directory}/{entry.name}" for entry in islice(self._scan_directory(directory), _MAX_SPLIT_ENTRIES + 1)
        ]
        return (
            [group]
            if len(paths) > _MAX_SPLIT_ENTRIES
            else [self._build_group(path, [path], _SHALLOW_SCAN_FILE_LIMIT) for path in sorted(paths)]
        )

    def _build_group(self, name: str, paths: Iterable[str], max_files: int) -> _FileGroup:
        found = list(islice(self._walk_files(paths), max_files + 1))
        self._scanned_count += len(found)
        small = [each for each in found if each[0] <= MAX_CHECKPOINT_FILE_BYTES] if len(found) <= max_files else None
        return _FileGroup(name, small, [each for each in found if each[0] > MAX_CHECKPOINT_FILE_BYTES])

    def _walk_files(self, paths: Iterable[str]) -> Iterator[SizedPath]:
        for path in paths:
            is_directory = self._files.is_directory(path)
            if self._is_excluded(f"{path}/") or (is_disposable(path) and not has_dependency_name(path)):
                continue
            if path.endswith(("/.git", *TRANSIENT_SUFFIXES)) or self._is_build_artifact(path, is_directory):
                self._skipped_paths.append(path)
                continue
            if is_directory:
                yield from self._walk_files(f"{path}/{entry.name}" for entry in self._scan_directory(path))
            elif status := self._files.stat_file(path):
                yield status.st_size, path

    def _scan_directory(self, directory: str) -> Iterator[os.DirEntry[str]]:
        with suppress(OSError), os.scandir(f"{self._root}/{directory}") as entries:
            yield from entries

    def _needs_write_protection(self, path: str) -> bool:
        """Return whether `path` should be read-only. Scratch directories and nested repositories get a backup."""
        ancestors = _get_path_and_ancestors(path) - self._workspace_ancestors
        is_scratch = any(
            each.rpartition("/")[2] in _SCRATCH_DIRECTORY_NAMES or self._files.stat_path(f"{each}/.git")
            for each in ancestors
        )
        return not is_scratch and not (self._root / path).is_symlink()


def merge_into_parents(paths: Iterable[str]) -> set[str]:
    """Return at most `MAX_UNRECOVERABLE_PATHS` paths that contain all `paths`. The root is ""."""
    merged = set(paths)
    for depth in range(max((path.count("/") for path in merged), default=0), -1, -1):
        if len(merged) <= MAX_UNRECOVERABLE_PATHS:
            break
        parents = {path: "/".join(path.split("/")[:depth]) for path in merged}
        counts = Counter(parents.values())
        merged = {parent if counts[parent] > 1 else path for path, parent in parents.items()}
    return merged


def select_largest_paths(files: Sequence[SizedPath], limit: FileQuota) -> list[str]:
    """Return a few paths without which `files` are within `limit`.

    Each is the deepest that holds most of a top-level entry, so that source code beside a data set is not selected.
    """
    weights, children = defaultdict[str, float](float), defaultdict[str, set[str]](set)
    for size, path in files:
        weight = max(size / limit.size_bytes, 1 / limit.file_count)
        weights[""] += weight
        while path:
            weights[path] += weight
            children[parent := path.rpartition("/")[0]].add(path)
            path = parent
    selected = list[str]()
    while weights[""] > 1 and len(selected) < MAX_UNRECOVERABLE_PATHS:
        path = max(children[""], key=weights.__getitem__)
        while (child := max(children[path], key=weights.__getitem__, default="")) and weights[child] > weights[
            path
        ] / 2:
            path = child
        selected.append(path)
        weight = weights[path]
        for each in ("", *_get_path_and_ancestors(path)):
            weights[each] -= weight
    return selected


def _select_within_quota(quota: FileQuota, groups: Mapping[str, list[SizedPath] | None]) -> dict[str, list[SizedPath]]:
    """Return the `groups` that fit in `quota`, taken in order."""
    selected = {}
    for path, files in groups.items():
        if files is not None and (remaining := quota.subtract_files(files)):
            selected[path], quota = files, remaining
    return selected


def _sum_sizes(files: Iterable[SizedPath]) -> int:
    return sum(size for size, _ in files)


def _get_path_and_ancestors(path: str) -> set[str]:
    """Return `path` and its parent directories."""
    return {path, *_get_path_and_ancestors(path.rpartition("/")[0])} if path else set()
