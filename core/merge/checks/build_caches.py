"""Keeps the output directories of build tools between checks, so that their builds are incremental.

A directory is restored only for a command that runs its tool, and only with its intermediate files. No tool deletes
the executable of a target that was renamed or removed, so a final artifact could make a broken build pass.
"""

import json
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles

MAX_BUILD_CACHES = 16

_TOOL_BY_MARKER = {
    ".rustc_info.json": r"cargo( \+\S+)? (build|test|run|check|clippy|nextest|bench)",
    "CMakeCache.txt": r"cmake --build|ninja|make",
    "build.ninja": r"ninja|meson (compile|test)",
    "maven-status": r"mvnw?",
    "buildOutputCleanup": r"gradlew?",
    "classes/java": r"gradlew?",
    "classes/kotlin": r"gradlew?",
    "project.assets.json": r"dotnet (build|test|run)(?!.*--no-build)",
    "workspace-state.json": r"swift (build|test|run)",
    "*/lib/*/.mix": r"mix",
    "*/builtins.meta.*": r"mypy",
    "*/cache.db": r"mypy",
}
"""Maps a glob inside an output directory to a pattern for the commands that bring that directory up to date."""

_INTERMEDIATE_PATTERN_BY_MARKER = {
    ".rustc_info.json": r"\.rustc_info\.json|CACHEDIR\.TAG|(.*/)?(deps|build|incremental|\.fingerprint)",
    "CMakeCache.txt": r"_deps|\.ninja_(log|deps)|(.*/)?CMakeFiles/[^/]+\.dir|CMakeFiles/CMakeRuleHashes\.txt",
    "build.ninja": r"\.ninja_(log|deps)|.*\.[od]",
    "maven-status": r"maven-status|.*\.class",
    "classes/java": r"classes|kotlin|tmp",
    "classes/kotlin": r"classes|kotlin|tmp",
    "workspace-state.json": r"[^/]*\.(json|db)|checkouts|repositories|artifacts|.*/(Module\w+|.*\.build)",
}
"""Maps a marker to the relative paths that are kept. Directories with other markers hold no final artifacts."""


class BuildCaches:
    def __init__(self, directory: Path, root: Path) -> None:
        """Store the caches of the tree at `root` in `directory`, which must be on the same filesystem."""
        self._directory = directory
        self._root = root

    def save(self, command: str, created_paths: Iterable[str]) -> None:
        """Move the build caches among the `created_paths` of `command` out of the tree."""
        files = WorkingTreeFiles(self._root)
        for path in filter(files.is_directory, created_paths):
            if tools := [tool for marker, tool in _TOOL_BY_MARKER.items() if any((self._root / path).glob(marker))]:
                entry = self._directory / f"{zlib.crc32(os.fsencode(path)):08x}"
                remove_path(entry)
                entry.mkdir(parents=True)
                (entry / "origin.json").write_text(json.dumps([path, command, "|".join(tools)]))
                (self._root / path).rename(entry / "files")
        entries = sorted(self._directory.glob("*"), key=lambda entry: entry.stat().st_mtime_ns)
        for entry in entries[:-MAX_BUILD_CACHES]:
            remove_path(entry)

    def restore(self, command: str) -> None:
        """Move back the caches that `command` created earlier, or whose tool it runs."""
        files = WorkingTreeFiles(self._root)
        for entry in self._directory.glob("*"):
            with suppress(OSError, ValueError):
                path, creator, tools = json.loads((entry / "origin.json").read_bytes())
                is_rebuilt = command == creator or re.search(rf"\b({tools})\b", command)
                parent, _, name = path.rpartition("/")
                must_be_absent = re.search(rf"\bmkdir +(\S*/)?{re.escape(name)}\b", command)
                if is_rebuilt and not must_be_absent and files.is_directory(parent) and not files.stat_path(path):
                    (entry / "origin.json").unlink()  # a partly pruned cache has no marker, and must not be restored
                    _remove_final_artifacts(entry / "files")
                    (entry / "files").rename(self._root / path)
                    remove_path(entry)


def _remove_final_artifacts(cache: Path) -> None:
    marker = next((each for each in _INTERMEDIATE_PATTERN_BY_MARKER if (cache / each).exists()), None)

    def prune_directory(directory: Path, pattern: str) -> None:
        for entry in list(directory.iterdir()):
            if re.fullmatch(pattern, str(entry.relative_to(cache))):
                continue
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            else:
                prune_directory(entry, pattern)
                with suppress(OSError):  # it holds intermediate files
                    entry.rmdir()

    if marker:
        prune_directory(cache, _INTERMEDIATE_PATTERN_BY_MARKER[marker])
