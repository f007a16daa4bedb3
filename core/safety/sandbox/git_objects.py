"""Keeps the stored versions of files under a `Read` rule from sandboxed commands, whichever way they run git.

Each pack or directory of loose objects that holds such a version is hidden. Its other objects are packed again, into a
directory that git finds as an alternate. A blob with no path may be such a version, so it is hidden too.
"""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.host.local.git.client import Git, GitError
from harness_tui.core.host.local.git.config_files import find_git_directories, read_config_text
from harness_tui.core.host.local.git.snapshots import read_file_signature
from harness_tui.core.host.local.processes.executor import Executor

_SEARCH_TIMEOUT_SECONDS = 60
_MAX_LFS_POINTER_BYTES = 200
_MAX_HIDDEN_LFS_FILES = 200  # each costs a mount
_MAX_HASHED_FILES, _MAX_HASHED_BYTES = 1000, 2**20
_STALE_SECONDS = 7 * 24 * 3600
_INDEX_MAGIC, _INDEX_HEADER_BYTES = b"\xfftOc\0\0\0\2", 8 + 256 * 4


class ObjectRestrictions(NamedTuple):
    hidden_paths: list[str]
    readable_paths: list[str]
    substitutes: dict[str, str]  # the directory that is shown in place of each path
    alternates: list[str]  # the object directories that the environment must name


class _ObjectView(NamedTuple):
    """How commands see the object directory `directory`."""

    directory: Path
    hidden_paths: list[Path]
    replacement_directories: list[Path]


class _SearchState(msgspec.Struct):
    searched_commits: list[str] = []
    blob_ids: set[str] = set()
    lfs_ids: set[str] = set()  # that the denied blobs point to
    unnamed_ids: set[str] = set()  # the blobs with no path
    searched_files: set[str] = set()  # the ids of loose objects, and the names of pack indexes


class _DeniedBlobFinder:
    """Searches the history of one repository. It keeps its state in `state_file`, and so reads only new commits."""

    def __init__(self, git: Git, is_denied: Callable[[str], bool], state_file: Path) -> None:
        self._git, self._is_denied, self._state_file = git, is_denied, state_file
        self.state = _SearchState()
        with suppress(OSError, msgspec.DecodeError):
            self.state = msgspec.json.decode(state_file.read_bytes(), type=_SearchState)

    async def find_blob_ids(self, object_directories: Sequence[Path], hidden_paths: Sequence[str]) -> set[str]:
        """Return the blobs that only denied files have, and the content of those among `hidden_paths`.

        It also updates `state.unnamed_ids`. Raises `GitError`.
        """
        git, state = self._git, self.state
        id_length = len(await git.read_output("hash-object", "--stdin"))
        commits = (await git.read_output("rev-list", "--no-walk", "--all", "--reflog")).split()
        listing = await self._list_objects(commits, state.searched_commits)
        files, other_commits, other_blobs = await self._find_unlisted_objects(object_directories, id_length, listing)
        if other_commits:
            with suppress(GitError):  # git may have pruned the parent of an unreachable commit
                listing += f"\n{await self._list_objects(other_commits, commits)}"
        entries = await git.read_fields("ls-files", "-z", "--stage")
        await self._update_unnamed_ids(other_blobs, listing, entries, commits)
        denied_ids, public_ids = await asyncio.to_thread(self._classify_objects, listing, entries)
        if denied_ids := denied_ids - state.blob_ids:
            lines = await git.read_output("cat-file", "--batch-check", stdin="\n".join(denied_ids).encode())
            sizes = {each[0]: int(each[2]) for each in map(str.split, lines.splitlines()) if each[1] == "blob"}
            small_ids = "\n".join(each for each, size in sizes.items() if size <= _MAX_LFS_POINTER_BYTES)
            pointers = await git.read_output("cat-file", "--batch", stdin=small_ids.encode())
            state.lfs_ids.update(re.findall(r"^oid sha256:([0-9a-f]{64})$", pointers, re.MULTILINE))
            state.blob_ids.update(each for each, size in sizes.items() if size)
        state.searched_commits = commits
        state.searched_files = files
        self._state_file.parent.mkdir(exist_ok=True)
        write_file_atomically(self._state_file, msgspec.json.encode(state), durability="none")
        return (state.blob_ids | await asyncio.to_thread(self._hash_denied_files, hidden_paths, id_length)) - public_ids

    async def _list_objects(self, commits: Sequence[str], excluded_commits: Sequence[str]) -> str:
        revisions = "".join(f"{each}\n" for each in (*commits, *(f"^{commit}" for commit in excluded_commits)))
        options = ("--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
        return await self._git.read_output("rev-list", *options, stdin=revisions.encode())

    async def _find_unlisted_objects(
        self, directories: Sequence[Path], id_length: int, listing: str
    ) -> tuple[set[str], list[str], set[str]]:
        """Return the next `searched_files`, and the commits and blobs of the new files that `listing` lacks."""

        def list_new_ids() -> tuple[set[str], bytes]:
            loose_ids = {file.parent.name + file.name for each in directories for file in each.glob("??/*")}
            indexes = {file.name: file for each in directories for file in each.glob("pack/*.idx")}
            object_ids = loose_ids - self.state.searched_files
            for name in indexes.keys() - self.state.searched_files:
                object_ids |= _parse_ids(_read_pack_index(indexes[name], id_length), id_length)
            return loose_ids | indexes.keys(), _format_ids(_remove_listed_ids(object_ids, listing))

        files, object_ids = await asyncio.to_thread(list_new_ids)
        lines = await self._git.read_output("cat-file", "--batch-check", stdin=object_ids) if object_ids else ""
        commits = await asyncio.to_thread(re.findall, r"(?m)^(\w+) commit ", lines)
        return files, commits, set(await asyncio.to_thread(re.findall, r"(?m)^(\w+) blob [1-9]", lines))

    async def _update_unnamed_ids(
        self, new_ids: set[str], listing: str, index_entries: Sequence[str], commits: Sequence[str]
    ) -> None:
        """Add `new_ids` to `state.unnamed_ids`, and remove those that a commit, the index or a ref names."""

        def remove_named_ids() -> set[str]:
            indexed_ids = (entry.split(" ", 2)[1] for entry in index_entries)
            return _remove_listed_ids(unnamed_ids, listing).difference(indexed_ids)

        if unnamed_ids := new_ids | self.state.unnamed_ids:
            unnamed_ids = await asyncio.to_thread(remove_named_ids)
        if self.state.searched_commits and unnamed_ids - self.state.unnamed_ids:  # `listing` omits those commits
            unnamed_ids = await asyncio.to_thread(
                _remove_listed_ids, unnamed_ids, await self._list_objects(commits, ())
            )
        if unnamed_ids:
            targets = await self._git.read_output("for-each-ref", "--format=%(objectname) %(*objectname)")
            unnamed_ids -= set(targets.split())
        self.state.unnamed_ids = unnamed_ids

    def _hash_denied_files(self, hidden_paths: Sequence[str], id_length: int) -> set[str]:
        """Return the ids of the small denied files. After `git add` and `git reset`, no path names such a blob."""
        paths = (Path(path) for path in sorted(hidden_paths) if Path(path).is_relative_to(self._git.root))
        files = chain.from_iterable(path.rglob("*") if path.is_dir() else [path] for path in paths)
        blob_ids = set()
        for file in islice(files, _MAX_HASHED_FILES):
            with suppress(OSError):
                if self._is_denied(str(file)) and file.is_file() and 0 < file.stat().st_size <= _MAX_HASHED_BYTES:
                    content = file.read_bytes()
                    algorithm = "sha1" if id_length == 40 else "sha256"
                    blob_ids.add(hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest())
        return blob_ids

    def _classify_objects(self, listing: str, index_entries: Sequence[str]) -> tuple[set[str], set[str]]:
        """Return the objects with a denied path, and those that a readable tracked file has."""
        indexed = [(entry.split(" ", 2)[1], entry.partition("\t")[2]) for entry in index_entries]
        objects = [*indexed, *(line.partition(" ")[::2] for line in listing.split("\n"))]
        denied_paths = {
            path for path in {path for _, path in objects if path} if self._is_denied(f"{self._git.root}/{path}")
        }
        return (
            {object_id for object_id, path in objects if path in denied_paths},
            {object_id for object_id, path in indexed if path not in denied_paths},
        )


class GitObjectFilter:
    """`is_denied` takes an absolute path, and `rules_key` identifies it. Results are cached in `cache_directory`."""

    def __init__(
        self, executor: Executor, cache_directory: Path, is_denied: Callable[[str], bool], rules_key: str
    ) -> None:
        self._rules_key = rules_key
        self._executor, self._cache_directory, self._is_denied = executor, cache_directory, is_denied
        self._finders: dict[Path, _DeniedBlobFinder] = {}
        self._views: dict[Path, tuple[object, list[_ObjectView]]] = {}  # by repository root, with their version
        self._slow_roots: set[Path] = set()
        self._lock = asyncio.Lock()

    async def get_restrictions(
        self, root: Path, extra_directories: Sequence[Path], hidden_paths: Sequence[str], can_substitute: bool
    ) -> ObjectRestrictions:
        """Return what hides the denied objects of the repository at `root`, and their copies in `extra_directories`."""
        async with self._lock:
            views = await self._get_views(root, extra_directories, hidden_paths)
        restrictions = ObjectRestrictions([], [], {}, [])
        for view in views:
            replacements = list(map(str, view.replacement_directories))
            restrictions.hidden_paths.extend(map(str, view.hidden_paths))
            restrictions.readable_paths.extend(replacements)
            if can_substitute and replacements and (view.directory / "info").is_dir():
                lines = [read_config_text(view.directory / "info/alternates").strip(), *replacements, ""]
                restrictions.substitutes[f"{view.directory}/info"] = str(self._write_info_directory("\n".join(lines)))
            else:
                restrictions.alternates.extend(replacements)
        return restrictions

    async def _get_views(
        self, root: Path, extra_directories: Sequence[Path], hidden_paths: Sequence[str]
    ) -> list[_ObjectView]:
        git_directory, common_directory = find_git_directories(root)
        own_directories = list(dict.fromkeys(_follow_alternates([common_directory / "objects"])))
        directories = list(dict.fromkeys([*own_directories, *_follow_alternates(extra_directories)]))
        old_version, views = self._views.get(root, (None, []))
        watched_paths = [git_directory / "index", git_directory / "logs/HEAD", git_directory / "FETCH_HEAD"]
        watched_paths += [common_directory / "logs/refs/stash", *directories, *(each / "pack" for each in directories)]
        watched_paths += (path for each in own_directories for path in each.glob("??"))
        version = list(map(read_file_signature, watched_paths))
        if directories and (version, _read_view_signatures(views)) != old_version:
            views = await self._build_views(
                Git(self._executor, root, git_directory, offline=True), directories, own_directories, hidden_paths
            )
            self._views[root] = (version, _read_view_signatures(views)), views
        return views

    async def _build_views(
        self, git: Git, directories: Sequence[Path], own_directories: Sequence[Path], hidden_paths: Sequence[str]
    ) -> list[_ObjectView]:
        """If the history cannot be searched or packed, all of `directories` are hidden.

        Unnamed blobs are hidden only in the repository's `own_directories`: the private store may name its copies.
        """
        if not (finder := self._finders.get(git.root)):
            state_file = self._get_cache_path(os.fsencode(f"{git.root}\0{self._rules_key}")) / "search.json"
            finder = self._finders[git.root] = _DeniedBlobFinder(git, self._is_denied, state_file)
        try:
            if git.root not in self._slow_roots:
                async with asyncio.timeout(_SEARCH_TIMEOUT_SECONDS):
                    blob_ids = await finder.find_blob_ids(own_directories, hidden_paths)
                ids_by_directory = dict.fromkeys(directories, blob_ids)
                ids_by_directory |= dict.fromkeys(own_directories, blob_ids | finder.state.unnamed_ids)
                views = [await self._build_view(git, each, ids) for each, ids in ids_by_directory.items() if ids]
                for lfs_directory in (each.parent / "lfs/objects" for each in directories):
                    files = [lfs_directory / each[:2] / each[2:4] / each for each in sorted(finder.state.lfs_ids)]
                    lfs_paths = files if len(files) <= _MAX_HIDDEN_LFS_FILES else [lfs_directory]
                    views.append(_ObjectView(lfs_directory, lfs_paths, []))
                await asyncio.to_thread(self._remove_stale_packs)
                return [view for view in views if view.hidden_paths]
        except TimeoutError:
            self._slow_roots.add(git.root)
        except (GitError, OSError):
            pass
        return [_ObjectView(directory, [directory], []) for directory in directories]

    async def _build_view(self, git: Git, directory: Path, blob_ids: set[str]) -> _ObjectView:
        groups = await asyncio.to_thread(lambda: list(_find_affected_groups(directory, blob_ids)))
        return _ObjectView(
            directory,
            [path for paths, _ in groups for path in paths],
            [await self._write_pack(git, directory, object_ids) for _, object_ids in groups if object_ids],
        )

    async def _write_pack(self, git: Git, source: Path, object_ids: bytes) -> Path:
        """Return an object directory with exactly the `object_ids` of `source`, which are one per line."""
        directory = self._get_cache_path(object_ids)
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=self._cache_directory, ignore_cleanup_errors=True) as staging:
                Path(staging, "objects/pack").mkdir(parents=True)
                # Git stages a pack in its object directory, which must not be the user's.
                Path(staging, "objects/info").mkdir()
                Path(staging, "objects/info/alternates").write_bytes(os.fsencode(f"{source}\n"))
                packer = replace(git, object_directory=Path(staging, "objects"))
                await packer.run("pack-objects", "-q", "--window=0", f"{staging}/objects/pack/pack", stdin=object_ids)
                Path(staging, "objects/info/alternates").unlink()
                with suppress(OSError):  # another process has written the same objects
                    Path(staging, "objects").rename(directory)
        os.utime(directory)
        return directory

    def _write_info_directory(self, alternates: str) -> Path:
        content = os.fsencode(alternates)
        if not (file := self._get_cache_path(content) / "alternates").exists():
            file.parent.mkdir(exist_ok=True)
            write_file_atomically(file, content)
        return file.parent

    def _get_cache_path(self, content: bytes) -> Path:
        self._cache_directory.mkdir(parents=True, exist_ok=True)
        return self._cache_directory / hashlib.sha256(content).hexdigest()[:24]

    def _remove_stale_packs(self) -> None:
        for directory in self._cache_directory.glob("*"):
            with suppress(OSError):
                if directory.stat().st_mtime < time.time() - _STALE_SECONDS:
                    shutil.rmtree(directory)


def _read_view_signatures(views: Iterable[_ObjectView]) -> list[object]:
    return [
        *(read_file_signature(path) for view in views for path in view.hidden_paths),
        *(path.exists() for view in views for path in view.replacement_directories),
    ]


def _follow_alternates(directories: Iterable[Path], depth: int = 0) -> Iterator[Path]:
    """Yield the real paths of those `directories` that exist and of their alternates, as deep as git follows them."""
    for directory in (each.resolve() for each in directories if each.is_dir() and depth <= 5):
        yield directory
        lines = read_config_text(directory / "info/alternates").splitlines()
        yield from _follow_alternates((directory / line for line in lines if line and line[0] != "#"), depth + 1)


def _find_affected_groups(directory: Path, blob_ids: set[str]) -> Iterator[tuple[list[Path], bytes]]:
    """Yield the paths that hold any of `blob_ids`, with their other objects: the loose ones, then each pack."""
    id_length = len(next(iter(blob_ids)))
    prefixes = sorted({each[:2] for each in blob_ids if (directory / each[:2] / each[2:]).exists()})
    loose_ids = (prefix + file.name for prefix in prefixes for file in (directory / prefix).iterdir())
    yield (
        [directory / each for each in prefixes],
        _format_ids({each for each in loose_ids if len(each) == id_length} - blob_ids),
    )
    for index in sorted(directory.glob("pack/*.idx")):
        table = _read_pack_index(index, id_length)
        if any(_has_object(table, bytes.fromhex(each)) for each in blob_ids):
            files = [*index.parent.glob(f"{index.stem}.*"), *index.parent.glob("multi-pack-index*")]
            yield files, _format_ids(_parse_ids(table, id_length) - blob_ids)


def _read_pack_index(path: Path, id_length: int) -> bytes:
    """Return the sorted binary object ids in the pack index `path`. Raises `GitError` unless it is version 2."""
    with path.open("rb") as file:
        header = file.read(_INDEX_HEADER_BYTES)
        if not header.startswith(_INDEX_MAGIC):
            raise GitError(f"{path} is not a version 2 pack index.")
        return file.read(int.from_bytes(header[-4:]) * id_length // 2)


def _has_object(table: bytes, object_id: bytes) -> bool:
    size = len(object_id)
    index = bisect_left(range(0, len(table), size), object_id, key=lambda start: table[start : start + size])
    return table.startswith(object_id, index * size)


def _remove_listed_ids(object_ids: set[str], listing: str) -> set[str]:
    return object_ids.difference(line.partition(" ")[0] for line in listing.split("\n"))


def _parse_ids(table: bytes, id_length: int) -> set[str]:
    return set(table.hex(" ", id_length // 2).split())


def _format_ids(object_ids: Iterable[str]) -> bytes:
    return "".join(f"{each}\n" for each in sorted(object_ids)).encode()
