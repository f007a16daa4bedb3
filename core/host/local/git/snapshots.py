"""Snapshots of a directory as git trees. The index is reused, so a snapshot reads only the changed files."""

import asyncio
import itertools
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.files.case_resolution import DiskSpelling
from harness_tui.core.host.local.git.client import Git, GitError, Repository, encode_nul_separated
from harness_tui.core.host.local.git.trees import SUBMODULE_MODE
from harness_tui.core.host.worktrees import FileSignature as FileSignature
from harness_tui.core.locks import InterprocessLock, run_concurrently, run_shielded

WORKTREES_DIRECTORY = ".worktrees"
GENERATED_PATTERNS = (
    *(WORKTREES_DIRECTORY, "node_modules", ".venv", "__pycache__", "*.pyc", "*.egg-info", ".coverage", ".DS_Store"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"),
)
"""Left out even where no .gitignore says so, unless the user tracks them."""

_MAX_ATTEMPTS = 3
_MAX_SMALL_INDEX_BYTES = 500_000  # about 5,000 files
_SCANS_PER_REFRESH = 16
_MAX_NEW_FILES = 100_000
_MAX_NEW_BYTES = 2 * 10**9


class SnapshotTooLargeError(HarnessError):
    """The directory exceeds the limit on the number or total size of new files."""


def read_file_signature(path: Path, *, follow_symlinks: bool = False) -> FileSignature:
    """Return a value that changes whenever `path` does, or () if it does not exist."""
    try:
        status = path.stat(follow_symlinks=follow_symlinks)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns


class WorkingTreeFiles:
    """Resolves paths as git does: a path behind a symlinked directory does not exist.

    Neither does a path that reaches a file only because the filesystem ignores case.
    """

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._is_directory_cache = {"": True}
        self.spelling = DiskSpelling(root)

    def stat_path(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            if self.is_directory(path.rpartition("/")[0]) and self.spelling.resolve(path) == path:
                return os.lstat(f"{self._root}/{path}")
        return None

    def stat_file(self, path: str) -> os.stat_result | None:
        status = self.stat_path(path)
        return status if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) else None

    def list_children(self, directory: str) -> list[str]:
        with suppress(OSError):
            return [f"{directory}/{name}" for name in sorted(os.listdir(f"{self._root}/{directory}"))]  # noqa: PTH208
        return []

    def is_readable(self, path: str, status: os.stat_result) -> bool:
        return stat.S_ISLNK(status.st_mode) or os.access(f"{self._root}/{path}", os.R_OK)

    def is_directory(self, path: str) -> bool:
        if path not in self._is_directory_cache:
            status = self.stat_path(path)
            self._is_directory_cache[path] = status is not None and stat.S_ISDIR(status.st_mode)
        return self._is_directory_cache[path]


class Snapshotter:
    """Takes snapshots, in which the files of a submodule or another nested repository are plain files."""

    def __init__(
        self,
        git: Git,
        *,
        source: Repository | None = None,
        is_excluded: Callable[[str], bool] = lambda path: False,
        max_file_bytes: float = float("inf"),
    ) -> None:
        """`source` is the user's repository, whose index seeds this one, so tracked files are not read."""
        assert git.index
        self.git, self.index, self.is_excluded = git, git.index, is_excluded
        self.lock = InterprocessLock(git.index.with_suffix(".turn"))
        self._source, self._max_file_bytes = source, max_file_bytes
        self._seed_signature: FileSignature | None = None
        self._last_snapshot: tuple[FileSignature, str] = ((), "")
        self._scan_count = 0  # since the index was replaced
        self.environment_prefixes: tuple[str, ...] = ()  # of the unignored virtual environments that a snapshot omits
        self.deletion_count = 0  # of the files that the latest snapshot found deleted

    async def take_snapshot(self, only_paths: Sequence[str] | None = None) -> str:
        """Return the tree of the directory's current files. With `only_paths`, no other path is read again.

        Raises `SnapshotTooLargeError` past the limits, and `GitError` if git fails.
        """
        async with self.lock:
            self.unlock_index()
            if only_paths is None:
                await self._seed_index()
                only_paths = [
                    *await self.list_changed_paths(self._build_ignore_options()),
                    *await self._find_case_renames(),
                ]
            deleted_paths, existing_paths = await asyncio.to_thread(self._partition_paths, only_paths)
            self.deletion_count = len(deleted_paths)
            await self.remove_from_index(deleted_paths)
            await self._add_to_index(existing_paths)
            if not self._last_snapshot[0] or self._last_snapshot[0] != read_file_signature(self.index):
                tree = await self.git.read_output("write-tree", "--missing-ok")
                self._last_snapshot = (read_file_signature(self.index), tree)
            return self._last_snapshot[1]

    async def ensure_snapshot(self) -> None:
        """Call this before reading the index: the one that an earlier process left may be outdated or truncated."""
        if not self._last_snapshot[1]:
            await self.take_snapshot()

    async def remove_from_index(self, paths: Sequence[str]) -> None:
        """Remove `paths` from the index, in reverse order, which is much faster. The caller holds the lock."""
        if paths:
            await self.git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=encode_nul_separated(reversed(paths))
            )

    async def reset_index(self, tree: str, *, write_files: bool = False) -> None:
        """Make the index, and with `write_files` the directory too, match `tree`, which must be a tree's id."""
        arguments = ("read-tree", "--reset", *(["-u"] if write_files else []), tree)
        async with self.lock:
            self.unlock_index()
            try:
                await self.git.run(*arguments)
            except GitError:
                self.discard_index()  # a power failure may have truncated it
                await self.git.run(*arguments)
            self._last_snapshot = (read_file_signature(self.index), tree)
            self._scan_count = 1 if write_files else 0

    async def select_untracked(self, paths: set[str]) -> set[str]:
        """Return those `paths` that the index lacks. The caller holds the lock."""
        return paths.difference(await self.git.read_fields("ls-files", "-z")) if paths else paths

    def discard_index(self) -> None:
        """Make the next complete snapshot read every file again. The caller holds the lock."""
        self.index.unlink(missing_ok=True)

    def unlock_index(self) -> None:
        """Delete git's index lock. The holder of `lock` is the only writer, so such a file is stale."""
        Path(f"{self.index}.lock").unlink(missing_ok=True)

    def _build_ignore_options(self) -> list[str]:
        rules = ["--exclude-standard", *(f"--exclude={name}" for name in GENERATED_PATTERNS)]
        if self._source and (ignore_file := self._source.common_directory / "info/exclude").is_file():
            rules.append(f"--exclude-from={ignore_file}")
        return rules

    async def list_changed_paths(self, rules: Sequence[str]) -> list[str]:
        """Return the modified, deleted and new paths. `rules` are git's exclude options."""
        modified_paths, new = await self._scan_directory(rules)
        if len(new) > _MAX_NEW_FILES:
            raise SnapshotTooLargeError(
                f"{self.git.root} holds over {_MAX_NEW_FILES:,} files that git neither tracks nor ignores."
            )
        environments = tuple(path.removesuffix("pyvenv.cfg") for path in new if path.endswith("/pyvenv.cfg"))
        self.environment_prefixes = environments
        new = [path for path in new if not path.startswith(environments)]
        for directory in [path for path in new if path.endswith("/")]:
            new += await self._list_nested_repository(directory, rules)
        return [path for path in (*modified_paths, *new) if not path.endswith("/")]

    async def _scan_directory(self, rules: Sequence[str]) -> tuple[Sequence[str], list[str]]:
        """Return the modified or deleted paths, and the new paths.

        One process is faster for a small index. Two are for a large one, and only they find the entries whose file
        times alone are outdated, which git would otherwise read again at every scan.
        """
        list_modified = partial(self.git.read_fields, "diff-files", "-z", "--name-only", "--ignore-submodules=all")
        is_refresh_due = self._scan_count % _SCANS_PER_REFRESH == 0
        self._scan_count += 1
        list_new = partial(self.git.read_fields, "ls-files", "-z", "--others", *rules)
        if not self.index.exists():
            return [], await list_new()
        if is_refresh_due or self.index.stat().st_size > _MAX_SMALL_INDEX_BYTES:
            return await run_concurrently(list_modified(), list_new())
        entries = await self.git.read_fields("ls-files", "-z", "-t", "--modified", "--others", *rules)
        modified_paths = [entry[2:] for entry in entries if not entry.startswith("?")]
        if not all(map(WorkingTreeFiles(self.git.root).stat_file, modified_paths)):
            modified_paths = await list_modified()  # `ls-files` lists submodules too
        return modified_paths, [entry[2:] for entry in entries if entry.startswith("?")]

    async def _find_case_renames(self) -> list[str]:
        """Return both spellings of each such rename. Git misses it, since the old name still opens the file."""
        spelling = DiskSpelling(self.git.root)
        if not spelling.ignores_case:
            return []
        aliases = await asyncio.to_thread(spelling.find_aliases, await self.git.read_fields("ls-files", "-z"))
        return [*aliases, *aliases.values()]

    async def _list_nested_repository(self, directory: str, rules: Sequence[str] = ()) -> list[str]:
        """List the files of the repository at `directory`. Once one is indexed, git walks it normally."""
        root = self.git.root / directory
        git_path = root / ".git"
        if not git_path.exists() or (git_path.is_file() and _is_worktree(git_path)):
            return []
        nested_git = Git(self.git.executor, root, git_path, offline=True)  # an agent may have made it
        untracked = ("--others", *rules) if rules else ()
        paths = [
            directory + path
            for path in await nested_git.read_fields("ls-files", "-z", "--cached", *untracked, ok_exit_codes=(0, 128))
        ]
        files = WorkingTreeFiles(self.git.root)
        for path in [path for path in paths if files.is_directory(path.rstrip("/"))]:
            paths += await self._list_nested_repository(f"{path.rstrip('/')}/", rules)
        return paths

    def _partition_paths(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        files, deleted_paths, existing_paths, size = WorkingTreeFiles(self.git.root), [], [], 0
        for path in paths:
            if self.is_excluded(path) or ".git" in path.lower().split("/"):
                continue
            if (status := files.stat_file(path)) is None:
                deleted_paths.append(path)
            elif status.st_size <= self._max_file_bytes and files.is_readable(path, status):
                existing_paths.append(path)
                size += status.st_size
        if size > _MAX_NEW_BYTES:
            raise SnapshotTooLargeError(
                f"{self.git.root} holds {size / 10**9:.0f} GB that git neither has nor ignores."
            )
        return deleted_paths, existing_paths

    async def _add_to_index(self, paths: Sequence[str]) -> None:
        """Add `paths` to the index, retrying if a file changes while git reads it.

        A file that changes during every attempt keeps its previous version.
        """
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        for attempt in itertools.count(1):
            start_time = time.time()
            try:
                if paths:
                    await self.git.run("update-index", *options, stdin=encode_nul_separated(paths))
            except GitError:
                if (stable_paths := await asyncio.to_thread(self._filter_unmodified, paths, start_time)) == list(paths):
                    raise
                self.unlock_index()
                paths = paths if attempt < _MAX_ATTEMPTS else stable_paths
            else:
                return

    def _filter_unmodified(self, paths: Sequence[str], start_time: float) -> list[str]:
        files = WorkingTreeFiles(self.git.root)
        return [
            path
            for path in paths
            if (status := files.stat_file(path)) and status.st_ctime < start_time - CLOCK_LAG_SECONDS
        ]

    async def _seed_index(self) -> None:
        if self._source is None:
            return
        source, user_index = replace(self.git, directory=self._source.directory), self._source.directory / "index"
        if (
            signature := read_file_signature(user_index) + read_file_signature(self._source.pack_directory)
        ) == self._seed_signature and self.index.exists():
            return
        self._seed_signature = None
        self._scan_count = 0
        self.index.unlink(missing_ok=True)
        if user_index.exists():
            await copy_index(user_index, self.index)
            if any(user_index.parent.glob("sharedindex.*")):
                await source.run("update-index", "--no-split-index")
            await self._refresh_seeded_entries(source)
        self._seed_signature = signature

    async def _refresh_seeded_entries(self, source: Git) -> None:
        """Add again the entries that flags in the user's index would make git skip.

        Files outside a sparse checkout are removed.
        """
        entries = await self.git.read_fields("ls-files", "-z", "--stage", "-v")
        files, stale_paths = WorkingTreeFiles(self.git.root), []
        for entry in await asyncio.to_thread(_filter_special_entries, entries):
            header, _, path = entry.partition("\t")
            if header.split()[1] != SUBMODULE_MODE:
                stale_paths.append(path)
            elif nested_paths := await self._list_nested_repository(f"{path}/"):
                stale_paths += [path, *nested_paths]
        if source.directory != self.git.directory:
            stale_paths += await _list_converted_files(source, entries, files)
        elif source.get_config_overrides:
            stale_paths += await _list_disabled_filter_files(source, await source.get_config_overrides())
        await self.remove_from_index(stale_paths)
        await self._add_to_index((await asyncio.to_thread(self._partition_paths, stale_paths))[1])


async def copy_index(source: Path, target: Path) -> None:
    """Copy the index `source` to `target` with its mtime, which git uses to detect racily clean entries."""
    await run_shielded(asyncio.to_thread(shutil.copy2, source, target))


def _filter_special_entries(entries: Sequence[str]) -> list[str]:
    return [each for each in entries if not each.startswith("H 1") or each.startswith(f"H {SUBMODULE_MODE}")]


def _is_worktree(git_path: Path) -> bool:
    target = os.fsdecode(git_path.read_bytes()).removeprefix("gitdir:").strip()
    return (git_path.parent / target / "commondir").exists()


async def _list_converted_files(source: Git, entries: Sequence[str], files: WorkingTreeFiles) -> list[str]:
    """Return the files whose bytes differ from the stored blob, through line endings or a filter."""
    attributes = await source.run(
        "config", "--get-regexp", r"^core\.(autocrlf|attributesfile)$|^filter\.", ok_exit_codes=(0, 1)
    )
    assert source.directory
    configured = attributes.stdout or (source.directory / "info/attributes").exists()
    if not (configured or await asyncio.to_thread(any, (entry.endswith(".gitattributes") for entry in entries))):
        return []
    filtered = await source.read_fields("ls-files", "-z", "--", ".", ":(exclude,attr:!filter)")
    ids = await asyncio.to_thread(lambda: "\n".join(entry.split(" ", 3)[2] for entry in entries).encode())
    sizes = await source.read_output("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=ids)

    def list_size_mismatches() -> list[str]:
        pairs = zip((entry.partition("\t")[2] for entry in entries), sizes.splitlines(), strict=True)
        return [path for path, size in pairs if (status := files.stat_file(path)) and str(status.st_size) != size]

    return [*filtered, *await asyncio.to_thread(list_size_mismatches)]


async def _list_disabled_filter_files(source: Git, overrides: Mapping[str, str]) -> list[str]:
    """Return the files that the user's repository stores through a filter that `overrides` disables."""
    names = (key.removeprefix("filter.").removesuffix(".required") for key in overrides if key.endswith(".required"))
    patterns = [f":(attr:filter={name})" for name in names if re.fullmatch(r"[\w-]+", name, re.ASCII)]
    return await source.read_fields("ls-files", "-z", "--", *patterns) if patterns else []
