"""A landing's change as a list of file changes, and its application to other versions of those files."""

import os
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.trees import SYMLINK_MODE
from harness_tui.core.merge.commits.line_merge import merge_edits
from harness_tui.core.merge.commits.records import Landing
from harness_tui.core.merge.commits.scratch import FileVersions, ScratchObjects

_UNFILTERED_ATTRIBUTE_VALUES = ("unspecified", "unset", "set")
_BINARY_PROBE_BYTES = 8000  # git's own test for a binary file


class FileChange(NamedTuple):
    """The paths differ for a rename. A version is `MODE OBJECT`, or empty for a missing file."""

    old_path: str
    new_path: str
    old_version: str
    new_version: str

    def invert(self) -> "FileChange":
        return FileChange(self.new_path, self.old_path, self.new_version, self.old_version)


@dataclass(frozen=True, eq=False)
class LandedChange:
    landing: Landing
    files: tuple[FileChange, ...]
    nested_repositories: tuple[str, ...]  # whose files the landing changed, and `files` leaves out
    rework_files: tuple[FileChange, ...] = ()  # of the task's later landings, oldest first

    @property
    def task_id(self) -> str:
        return self.landing.task.id

    @property
    def paths(self) -> set[str]:
        return {path for change in self.files for path in (change.old_path, change.new_path)}


@dataclass
class ApplyResult:
    versions: dict[str, str] = field(default_factory=dict)  # of the files that differ from the target
    conflicts: list[FileChange] = field(default_factory=list)
    inexact_files: list[FileChange] = field(default_factory=list)  # with a duplicate or an adjacent part
    duplicate_count: int = 0  # parts of the change that the target already had
    adjacent_count: int = 0  # parts that touch lines in which the target differs

    @property
    def mismatch(self) -> tuple[int, int, int]:
        """Orders targets by how well the change fits them. All zeros is an exact fit."""
        return len(self.conflicts), self.duplicate_count, self.adjacent_count


class ChangeApplier:
    def __init__(self, objects: ScratchObjects) -> None:
        self._objects = objects
        self._merges: dict[tuple[str, str, str], tuple[str, int, int] | None] = {}

    async def apply_files(self, target: FileVersions, files: Sequence[FileChange]) -> ApplyResult:
        """Return the result of making the changes `files` to `target`, which is left as it is."""
        result = ApplyResult()
        for change in files:
            current = target.get(change.old_path, "")
            if change.old_path != change.new_path and (existing := target.get(change.new_path, "")):
                merged = None if current else await self._merge_versions(change, existing)
                merged = merged and (merged[0], merged[1] + 1, merged[2])  # the rename itself is a duplicate
            else:
                merged = await self._merge_versions(change, current)
            if merged is None:
                result.conflicts.append(change)
                continue
            result.versions |= {change.old_path: "", change.new_path: merged[0]}
            result.inexact_files += [change] if merged[1] or merged[2] else []
            result.duplicate_count += merged[1]
            result.adjacent_count += merged[2]
        result.versions = {path: new for path, new in result.versions.items() if new != target.get(path, "")}
        blocked_paths = _find_directory_conflicts(target, result.versions)
        result.conflicts += [change for change in files if change.new_path in blocked_paths]
        return result

    async def apply_all(self, target: FileVersions, file_lists: Iterable[Sequence[FileChange]]) -> FileVersions:
        """Return `target` with each of `file_lists` applied in order, except for the conflicting files."""
        versions: dict[str, str] = {}
        combined = ChainMap(versions, target)  # type: ignore[arg-type]  # only `versions` is written
        for files in file_lists:
            versions |= (await self.apply_files(combined, files)).versions
        return combined

    async def contains_change(self, version: str, change: FileChange) -> bool:
        """Return whether `version` of the file has all of `change`, which is so if it can be reverted there."""
        if version == change.new_version:
            return True
        merged = await self._merge_versions(change.invert(), version)
        if merged is None or merged[1]:
            return False
        if not merged[2]:
            return True
        # Beside another edit, a change can be both applied and reverted. The more similar side decides.
        new_distance = await self._count_differing_lines(change.new_version, version)
        return new_distance < await self._count_differing_lines(change.old_version, version)

    async def _count_differing_lines(self, first_version: str, second_version: str) -> int:
        edits = await self._objects.diff_blobs(first_version[7:], second_version[7:])
        return sum(edit.end - edit.start + len(edit.lines) for edit in edits)

    async def _merge_versions(self, change: FileChange, current: str) -> tuple[str, int, int] | None:
        """Return the merged version with its duplicate and adjacent counts, or None for a conflict."""
        old, new = change.old_version, change.new_version
        if current == old:
            return new, 0, 0
        if current == new:
            return new, 1, 0
        if not (old and new and current) or SYMLINK_MODE in (old[:6], new[:6], current[:6]):
            return None
        if (old, new, current) not in self._merges:
            mode = current[:6] if old[:6] == new[:6] else new[:6]
            merged = await self._merge_blobs(old[7:], new[7:], current[7:])
            self._merges[old, new, current] = merged and (f"{mode} {merged[0]}", merged[1], merged[2])
        return self._merges[old, new, current]

    async def _merge_blobs(self, old_id: str, new_id: str, current_id: str) -> tuple[str, int, int] | None:
        objects = self._objects
        if old_id == new_id:
            return current_id, 0, 0
        if current_id in (old_id, new_id):
            return new_id, int(current_id == new_id), 0
        contents = [await objects.read_blob(each) for each in (old_id, new_id, current_id)]
        if any(b"\0" in content[:_BINARY_PROBE_BYTES] for content in contents):
            return None
        target_edits = await objects.diff_blobs(old_id, current_id)
        merged = merge_edits(contents[0], target_edits, await objects.diff_blobs(old_id, new_id))
        return merged and (await objects.write_blob(merged.content), merged.duplicate_count, merged.adjacent_count)


def _find_directory_conflicts(target: FileVersions, versions: FileVersions) -> set[str]:
    """Return the new paths of `versions` that would be both a file and a directory."""
    added_paths = {path for path, version in versions.items() if version and not target.get(path)}
    if not added_paths:
        return set()

    def is_file(path: str) -> bool:
        return bool(versions.get(path, target.get(path)))

    prefixes = tuple(f"{path}/" for path in added_paths)
    children = [path for path in target if path.startswith(prefixes) and is_file(path)]
    return {
        *(parent for child in children for parent in _list_parents(child) if parent in added_paths),
        *(path for path in added_paths if any(map(is_file, _list_parents(path)))),
    }


def _list_parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


async def read_landed_change(git: Git, landing: Landing) -> LandedChange:
    """Return the change of `landing`, without the files of submodules and other nested repositories."""
    fields = iter(await git.read_fields("diff-tree", "-r", "-z", "-M", landing.tree_before, landing.tree_after))
    files, nested_repositories = [], set()
    for header in fields:
        old_mode, new_mode, old_id, new_id, status = header[1:].split()
        old_path = next(fields)
        new_path = next(fields) if status.startswith("R") else old_path
        old_version, new_version = f"{old_mode} {old_id}" * (status != "A"), f"{new_mode} {new_id}" * (status != "D")
        parents = {*_list_parents(old_path), *_list_parents(new_path)}
        if nested := {parent for parent in parents if os.path.lexists(git.root / parent / ".git")}:
            nested_repositories |= nested
        else:
            files.append(FileChange(old_path, new_path, old_version, new_version))
    return LandedChange(landing, tuple(files), tuple(sorted(nested_repositories)))


def link_reworks(changes: Sequence[LandedChange]) -> list[LandedChange]:
    """Return `changes`, which are in the order of landing, with their `rework_files`."""
    linked_changes, files_by_task = [], dict[str, tuple[FileChange, ...]]()
    for change in reversed(changes):
        rework_files = files_by_task.get(change.task_id, ())
        linked_changes.append(replace(change, rework_files=rework_files))
        files_by_task[change.task_id] = (*change.files, *rework_files)
    return linked_changes[::-1]


async def follow_renames(
    git: Git, changes: Sequence[LandedChange], tip: str, files: FileVersions
) -> list[LandedChange]:
    """Return `changes` with the new path of each edited file that was renamed on the way to `tip`, as by a pull.

    `files` are those of `tip`.
    """
    moved_or_added = (each for change in changes for each in change.files if not _is_edit(each))
    unfollowed_paths = {path for each in moved_or_added for path in (each.old_path, each.new_path)}
    followed_changes = []
    for change in changes:
        missing_paths = {
            path
            for path in change.paths - unfollowed_paths
            if path not in files and not os.path.lexists(git.root / path)
        }
        renames = {}
        if missing_paths:
            options = ("-r", "-z", "-M", "--diff-filter=R", "--name-status")
            fields = await git.read_fields("diff-tree", *options, change.landing.tree_before, tip)
            renames = {old: new for old, new in zip(fields[1::3], fields[2::3], strict=True) if old in missing_paths}
        followed_files = (
            each._replace(old_path=path, new_path=path) if (path := renames.get(each.old_path)) else each
            for each in change.files
        )
        followed_changes.append(replace(change, files=tuple(followed_files)))
    return followed_changes


def _is_edit(change: FileChange) -> bool:
    return change.old_path == change.new_path and bool(change.old_version and change.new_version)


async def apply_clean_filters(git: Git, store_git: Git, changes: Sequence[LandedChange]) -> list[LandedChange]:
    """Return `changes` with each filtered file as the user's `git add` would store it.

    Snapshots run few filters, so one may hold the plain text of a file that the repository stores encrypted.
    This also puts Git LFS content into the user's storage.
    """
    path_list = encode_nul_separated({path for change in changes for path in change.paths})
    fields = await git.read_fields("check-attr", "-z", "--stdin", "filter", stdin=path_list)
    filtered_paths = {
        path for path, value in zip(fields[::3], fields[2::3], strict=True) if value not in _UNFILTERED_ATTRIBUTE_VALUES
    }

    async def clean_version(path: str, version: str) -> str:
        if path not in filtered_paths or not version or version.startswith(SYMLINK_MODE):
            return version
        content = (await store_git.run("cat-file", "--filters", f"--path={path}", version[7:])).stdout
        return f"{version[:6]} {await git.read_output('hash-object', '-w', f'--path={path}', '--stdin', stdin=content)}"

    cleaned_changes = []
    for change in changes:
        files = [
            each._replace(
                old_version=await clean_version(each.old_path, each.old_version),
                new_version=await clean_version(each.new_path, each.new_version),
            )
            for each in change.files
        ]
        cleaned_changes.append(LandedChange(change.landing, tuple(files), change.nested_repositories))
    return cleaned_changes
