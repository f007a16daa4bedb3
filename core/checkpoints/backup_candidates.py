"""Lists the files that a backup should hold, starting with those that are most likely to be hand-made."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.checkpoints.attribution import TimeInterval
from harness_tui.core.checkpoints.build_artifacts import (
    BuildArtifactMatcher,
    has_dependency_name,
    includes_marker,
    is_disposable,
)
from harness_tui.core.checkpoints.file_scan import ScannedFile, scan_directory, split_into_bursts
from harness_tui.core.checkpoints.ignored_selection import TRANSIENT_SUFFIXES
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.safety.shell.effects import MAX_CHECKPOINT_FILE_BYTES

MAX_SCANNED_ENTRIES = 200_000
_MAX_CACHE_DEPTH = 2  # below it, a directory that a build tool manages has only its isolated files saved
_MAX_ISOLATED_GROUP_SIZE = 20  # files with one suffix in one burst
_MIN_FILE_COST_BYTES = 25_000  # the quota's bytes per file
_BUILD_STATE_SUFFIXES = ("/.fingerprint", "/incremental", "/CMakeFiles")  # restoring a part would hide a stale build
_CLONE_REFLOG = rb"[^\t]*\tclone: .*\n([^\t]*\tcheckout: .*\n)*"
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


class BackupGaps(NamedTuple):
    """What a backup lacks."""

    data_paths: list[str]  # past the quota, and so to be made read-only
    build_paths: list[str]  # past the quota, but builds have to write there
    cache_paths: list[str]  # directories of which only the top levels and isolated files are saved
    large_build_files: list[str]  # in `build_paths`, and so to be held open


class FileLocation(NamedTuple):
    top_path: str  # the outermost build output that contains the file, or else the scanned path that does
    is_build_output: bool = False
    cache_depth: int = -1  # the levels below the outermost directory that a build tool manages, or -1 outside one


class BackupCandidate(NamedTuple):
    file: ScannedFile
    location: FileLocation


class BackupScanner:
    """Serves one scan. It adds what it skips to `gaps`."""

    def __init__(self, root: Path, call_intervals: Sequence[TimeInterval], gaps: BackupGaps) -> None:
        """A repository that was created during `call_intervals` is an agent's, and needs no protection."""
        self._root, self._call_intervals, self._gaps = root, call_intervals, gaps
        self._files, self._matcher = WorkingTreeFiles(root), BuildArtifactMatcher(root)
        self._candidates: dict[str, BackupCandidate] = {}
        self._pending_directories = deque[tuple[str, FileLocation]]()

    def list_candidates(self, paths: Sequence[str]) -> list[BackupCandidate]:
        """Return the files at or below `paths`, in the order in which they should be saved."""
        for path in paths:
            if self._files.is_directory(path):
                self._add_directory(path, FileLocation(path))
            elif status := self._files.stat_file(path):
                self._add_file(ScannedFile.from_status(path, status), FileLocation(path))
        seen_directories, entry_count = set[str](), 0
        while self._pending_directories:
            directory, location = self._pending_directories.popleft()
            if entry_count > MAX_SCANNED_ENTRIES:
                self._record_unscanned(location)
            elif directory not in seen_directories:
                seen_directories.add(directory)
                entry_count += self._scan_directory(directory, location)
        return list(self._rank_candidates())

    def _scan_directory(self, directory: str, location: FileLocation) -> int:
        """Return the number of entries that were added."""
        files, subdirectories = scan_directory(str(self._root), directory)
        has_marker = includes_marker([*subdirectories, *(file.path for file in files)])
        if directory.rpartition("/")[2] == "node_modules":
            from harness_tui.core.checkpoints.node_packages import list_manual_node_files

            files, subdirectories = list_manual_node_files(self._root, directory), []
            location = FileLocation(directory, is_build_output=True)
        elif has_marker and self._matcher.is_environment(directory):
            from harness_tui.core.checkpoints.python_packages import list_manual_python_files

            files, subdirectories = list_manual_python_files(self._root, directory), []
            location = FileLocation(directory, is_build_output=True)
        elif location.cache_depth >= 0:
            location = location._replace(cache_depth=location.cache_depth + 1)
        elif (has_marker or self._matcher(directory, False)) and self._matcher.is_tool_cache(directory):
            location = location._replace(cache_depth=1)
        for file in files:
            self._add_file(file, location)
        for path in sorted(subdirectories):
            self._add_directory(path, location)
        return len(files) + len(subdirectories)

    def _add_file(self, file: ScannedFile, location: FileLocation) -> None:
        path = file.path
        if is_disposable(path) or path.endswith("/.git"):
            return
        if not location.is_build_output and (path.endswith(TRANSIENT_SUFFIXES) or self._matcher(path, False)):
            location = FileLocation(path, True, location.cache_depth)
        self._candidates.setdefault(path, BackupCandidate(file, location))

    def _add_directory(self, path: str, location: FileLocation) -> None:
        if path.endswith("/.git"):  # git cannot store such a path
            config = self._files.stat_file(f"{path}/config")
            is_fetched_dependency = location.is_build_output and _is_unmodified_clone(self._root / path)
            is_reproducible = is_fetched_dependency or location.cache_depth > _MAX_CACHE_DEPTH
            if config and not is_reproducible and not is_written_during(config.st_mtime_ns, self._call_intervals):
                self._gaps.data_paths.append(path)
            return
        if is_disposable(path) and (location.cache_depth >= 0 or not has_dependency_name(path)):
            return
        if location.cache_depth >= _MAX_CACHE_DEPTH and path.endswith(_BUILD_STATE_SUFFIXES):
            return
        if not location.is_build_output and (
            path.endswith(TRANSIENT_SUFFIXES) or self._matcher(path, True) or path.rpartition("/")[2] == "cache"
        ):
            location = FileLocation(path, True, location.cache_depth)
        self._pending_directories.append((path, location))

    def _record_unscanned(self, location: FileLocation) -> None:
        if location.cache_depth >= _MAX_CACHE_DEPTH:
            self._gaps.cache_paths.append(location.top_path)
        else:
            (self._gaps.build_paths if location.is_build_output else self._gaps.data_paths).append(location.top_path)

    def _rank_candidates(self) -> Iterator[BackupCandidate]:
        """Yield isolated files, then data, then the bulk of build output, each starting with the cheapest group.

        A build writes many files with one suffix at one time. So the smaller such a group, the likelier it is manual.
        """
        files_by_kind = defaultdict[tuple[str, bool, str], list[ScannedFile]](list)
        for file, location in self._candidates.values():
            _, dot, suffix = file.path.rpartition("/")[2].rpartition(".")
            files_by_kind[location.top_path, location.is_build_output, suffix if dot else ""].append(file)
        groups = []
        for (_, is_build_output, _), files in files_by_kind.items():
            for burst in split_into_bursts(files):
                small_files = [file for file in burst if file.size_bytes <= MAX_CHECKPOINT_FILE_BYTES]
                large_files = [file for file in burst if file.size_bytes > MAX_CHECKPOINT_FILE_BYTES]
                for group in filter(None, (small_files, large_files)):
                    is_isolated = group is small_files and len(burst) <= _MAX_ISOLATED_GROUP_SIZE
                    cost_bytes = sum(max(file.size_bytes, _MIN_FILE_COST_BYTES) for file in group)
                    groups.append((not is_isolated, is_build_output, cost_bytes, group))
        for is_bulk, _, _, group in sorted(groups):
            candidates = [self._candidates[file.path] for file in group]
            if is_bulk and (deep := [each for each in candidates if each.location.cache_depth > _MAX_CACHE_DEPTH]):
                self._record_unscanned(deep[0].location)
                candidates = [each for each in candidates if each.location.cache_depth <= _MAX_CACHE_DEPTH]
            yield from _sort_atypical_first(candidates)


def _sort_atypical_first(candidates: list[BackupCandidate]) -> list[BackupCandidate]:
    """`candidates` are in order of time. Names outside a numbered series come first, then the newest and the oldest."""
    name_patterns = [each.file.path.rpartition("/")[2].translate(_WITHOUT_DIGITS) for each in candidates]
    counts, last_index = Counter(name_patterns), len(candidates) - 1
    indexes = sorted(
        range(len(candidates)),
        key=lambda index: (counts[name_patterns[index]] > 1, min(index + 1, last_index - index)),
    )
    return [candidates[index] for index in indexes]


def is_written_during(modified_ns: int, intervals: Sequence[TimeInterval]) -> bool:
    return any(start - CLOCK_LAG_SECONDS <= modified_ns / 10**9 <= end for start, end in intervals)


def _is_unmodified_clone(git_directory: Path) -> bool:
    """Return whether the reflog shows only a clone and checkouts, as for a dependency that CMake fetched."""
    with suppress(OSError):
        return bool(re.fullmatch(_CLONE_REFLOG, (git_directory / "logs/HEAD").read_bytes()))
    return False
