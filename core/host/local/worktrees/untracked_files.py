"""Lists the files of a worktree that will not be merged, other than dependencies, caches and build output.

A check must not depend on them, and they are saved before the worktree is removed.
"""

import asyncio
import filecmp
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.worktrees.worktree import LocalWorktree
from harness_tui.core.host.worktrees import UntrackedFiles, WorktreeSpec

ArtifactMatcher = Callable[[str, bool], bool]
"""Given a path and whether it is a directory, returns whether it can be regenerated."""


async def list_untracked_files(worktree: LocalWorktree, is_build_artifact: ArtifactMatcher) -> UntrackedFiles:
    async with worktree.snapshots.lock:
        paths = await worktree.git.read_fields("ls-files", "-z", "--others", "--directory")
    if not paths:
        return UntrackedFiles((), (), (), ())
    return await asyncio.to_thread(_classify_paths, worktree.spec, paths, is_build_artifact)


def _classify_paths(
    spec: WorktreeSpec, untracked_paths: list[str], is_build_artifact: ArtifactMatcher
) -> UntrackedFiles:
    files = WorkingTreeFiles(spec.root)
    provisioned_paths = {path.rstrip("/") for path in spec.provisioned_paths}
    skipped_paths, empty_directories = list[str](), list[str]()

    def collect_paths(path: str) -> list[str]:
        if path in provisioned_paths or is_build_artifact(path, files.is_directory(path)):
            skipped_paths.append(path)
            return []
        if not files.is_directory(path):
            return [path] if files.stat_file(path) else []
        children = files.list_children(path)
        found = (
            children
            if f"{path}/.git" in children
            else [unmerged_path for each in children for unmerged_path in collect_paths(each)]
        )
        return [path] if found == children and not spec.prefix.startswith(f"{path}/") else found

    def walk_files(path: str) -> Iterator[str]:
        if not files.is_directory(path):
            yield path
        elif f"{path}/.git" in (children := files.list_children(path)):
            yield f"{path}/"
        elif children:
            yield from (file for each in children for file in walk_files(each))
        else:
            empty_directories.append(path)

    directories = tuple(path for path in untracked_paths if path.endswith("/"))
    written = [
        path
        for path in spec.written_ignored_paths
        if (path in untracked_paths or path.startswith(directories)) and files.stat_file(path)
    ]
    walked = [unmerged_path for path in untracked_paths for unmerged_path in collect_paths(path.rstrip("/"))]
    unmerged_paths = tuple(dict.fromkeys([*written, *walked]))
    unmerged_files = tuple(dict.fromkeys(file for path in unmerged_paths for file in walk_files(path)))
    return UntrackedFiles(unmerged_paths, tuple(skipped_paths), unmerged_files, tuple(empty_directories))


def list_differing_paths(main_root: Path, root: Path, paths: Iterable[str]) -> list[str]:
    """Return those `paths` whose content under `root` is missing or different under `main_root`."""
    files = WorkingTreeFiles(root)

    def matches_main_checkout(path: str) -> bool:
        worktree_path, main_path = root / path, main_root / path
        if files.is_directory(path):
            return main_path.is_dir() and all(map(matches_main_checkout, files.list_children(path)))
        with suppress(OSError):
            return worktree_path.samefile(main_path) or filecmp.cmp(worktree_path, main_path, shallow=False)
        return False

    return [path for path in paths if not matches_main_checkout(path)]
