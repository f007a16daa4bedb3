"""The objects that the private store owns.

Git never writes an object that the user's repository already has, and never flushes a loose one. So whatever the
database or a ref names is first copied into a flushed pack with a `.keep` file. Loose objects are only a cache.
"""

import asyncio
import os
import re
import time
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import filterfalse, takewhile
from pathlib import Path

from harness_tui.core.durable import sync_paths
from harness_tui.core.host.local.git.client import Git, GitError
from harness_tui.core.host.local.git.files import read_bytes, update_file
from harness_tui.core.host.local.git.object_database import ObjectDatabase
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.host.local.git.trees import get_object_types
from harness_tui.core.locks import InterprocessLock

MAX_PACK_COUNT = 100
MIN_GROWTH_BYTES = 50 * 10**6
GRACE_PERIOD_SECONDS = 600  # an unreferenced loose object may belong to a git command that is still running
_PACK_SETTINGS = ("core.fsync=pack,pack-metadata", "core.fsyncMethod=fsync", "pack.packSizeLimit=0")
_MAX_LFS_POINTER_BYTES = 1024
_READ_BYTES = 2**16


@dataclass(eq=False)
class _RetentionRequest:
    object_ids: list[str]
    base_commit: str
    generation: FileSignature | None = None  # in which its objects were packed


class StoreObjects:
    def __init__(self, git: Git, database: ObjectDatabase, directory: Path, is_secret: Callable[[str], bool]) -> None:
        self._git = replace(git, settings=_PACK_SETTINGS)
        self._database = database
        self._directory = directory
        self._is_secret = is_secret
        self._pack_directory = directory / "objects/pack"
        self._boundaries_path = directory / "boundaries"  # lines of an owned commit and a borrowed parent
        self._collected_size_path = directory / "collected-size"
        self._lock = InterprocessLock(directory.with_name("objects.lock"))
        self._lfs_sync_time = 0.0
        self._latest_id = ""  # the commit or tree that was last copied whole
        self._pending_requests: list[_RetentionRequest] = []
        self._pack_indexes: dict[str, bytes] = {}  # by the name of each kept pack
        self.found_corruption = False

    @asynccontextmanager
    async def retain_objects(self, object_ids: Iterable[str], base_commit: str = "") -> AsyncIterator[None]:
        """Copy commits or trees, with all their files, into the store. Record the reference to them inside the block.

        With `base_commit`, an owned commit, the commits between it and `object_ids` are copied too. Concurrent callers
        share one pack and one flush.
        """
        self._pending_requests.append(request := _RetentionRequest(list(object_ids), base_commit))
        try:
            async with self._lock:
                if request.generation != self.get_generation():
                    requests = list(dict.fromkeys([request, *self._pending_requests]))
                    self._pending_requests.clear()
                    try:
                        await self._pack_requests(requests)
                    except GitError:
                        if len(requests) == 1:
                            raise
                        await self._pack_requests([request])  # the missing object may be another caller's
                yield
        finally:
            with suppress(ValueError):
                self._pending_requests.remove(request)

    async def _pack_requests(self, requests: list[_RetentionRequest]) -> None:
        is_owned, lines = self._create_ownership_predicate(), list[str]()
        if histories := [each for each in requests if each.base_commit]:
            revisions = (revision for each in histories for revision in (*each.object_ids, f"^{each.base_commit}"))
            lines += await self._list_objects(revisions)
        object_ids = (object_id for each in requests if not each.base_commit for object_id in each.object_ids)
        if missing_ids := await asyncio.to_thread(list, filterfalse(is_owned, object_ids)):
            # Excluding an owned tree limits the listing to what differs from it.
            exclusions = [f"^{self._latest_id}^{{tree}}"] if self._latest_id and is_owned(self._latest_id) else []
            listing = await self._list_objects([*missing_ids, *exclusions], "--no-walk")
            commit_count = len(list(takewhile(_is_commit_line, listing)))
            lines = [*listing[:commit_count], *lines, *listing[commit_count:]]
        if lines:
            await self._write_pack(lines)
        self._latest_id = missing_ids[-1] if missing_ids else self._latest_id
        for request in requests:
            request.generation = self.get_generation()

    async def import_history(self, object_ids: Collection[str], borrowed_commits: Iterable[str]) -> None:
        """Own what exists of `object_ids` and their history, down to but excluding `borrowed_commits`."""
        async with self._lock:
            await self._write_pack(await self._list_history_objects(object_ids, borrowed_commits))

    async def list_orphaned_commits(self) -> list[str]:
        """Return the owned commits that have a parent which the user's repository has pruned."""
        boundaries = self._read_boundaries()
        parents = {parent for _, parent in boundaries}
        if None not in await asyncio.gather(*map(self._database.read_size, parents)):
            return []
        present = await get_object_types(self._git, parents)
        return sorted({commit for commit, parent in boundaries if parent not in present})

    def get_generation(self) -> FileSignature:
        """Return a value that changes when garbage is collected, after which an index may name deleted objects."""
        return read_file_signature(self._collected_size_path)

    async def needs_collection(self) -> bool:
        """Return whether the store has doubled in size since the last collection, or has too many packs."""
        previous_size = int(read_bytes(self._collected_size_path) or 0)
        growth = await asyncio.to_thread(self._measure_size) - previous_size
        return (
            growth > max(previous_size, MIN_GROWTH_BYTES)
            or len(list(self._pack_directory.glob("*.idx"))) > MAX_PACK_COUNT
        )

    async def collect_garbage(self, list_roots: Callable[[], Collection[str]]) -> None:
        """Keep only what `list_roots` reaches, each worktree's HEAD and index, and recent loose objects."""
        async with self._lock:
            heads = [f"worktrees/{path.parent.name}/HEAD" for path in self._directory.glob("worktrees/*/HEAD")]
            borrowed_commits = {parent for _, parent in self._read_boundaries()}
            lines = await self._list_history_objects([*list_roots(), *heads], borrowed_commits, "--indexed-objects")
            old_files = list(self._pack_directory.iterdir())
            pack_name = await self._write_pack(lines, repack=True)
            lfs_ids = await self._list_lfs_ids(lines)
            await asyncio.to_thread(self._delete_garbage, old_files, pack_name, lfs_ids)
            self._collected_size_path.unlink(missing_ok=True)  # the generation must change even if the size has not
            await asyncio.to_thread(lambda: update_file(self._collected_size_path, b"%d" % self._measure_size()))

    async def delete_corrupt_objects(self) -> None:
        """Delete loose objects that a power failure truncated: git takes them for present and never rewrites them."""

        def find_corrupt_files() -> list[Path]:
            lfs_files = [path for path in self._list_lfs_files() if not _get_size(path)]
            return [*lfs_files, *(path for path in self._list_loose_files() if _is_truncated(path))]

        for path in await asyncio.to_thread(find_corrupt_files):
            path.unlink(missing_ok=True)
            self.found_corruption = True

    async def _run_rev_list(self, revisions: Iterable[str], *options: str) -> list[str]:
        stdin = "".join(f"{revision}\n" for revision in revisions).encode()
        # An excluded revision cancels a `--no-walk` that precedes it.
        output = await self._git.read_output("rev-list", "--stdin", *options, stdin=stdin)
        return output.split("\n") if output else []

    async def _list_objects(self, revisions: Iterable[str], *options: str) -> list[str]:
        """Return a `COMMIT PARENT...` line for each commit, then an `ID PATH` line for each tree and blob."""
        return await self._run_rev_list(revisions, "--objects", "--parents", *options)

    async def _list_history_objects(
        self, names: Collection[str], borrowed_commits: Iterable[str], *options: str
    ) -> list[str]:
        roots, borrowed = await get_object_types(self._git, names), await get_object_types(self._git, borrowed_commits)
        tips = [object_id for object_id, kind in roots.items() if kind == "commit"]
        commits = await self._run_rev_list([*tips, *(f"^{commit}" for commit in borrowed)]) if tips else []
        return await self._list_objects([*commits, *roots], "--no-walk", "--missing=allow-any", *options)

    async def _write_pack(self, lines: list[str], repack: bool = False) -> str:
        """Pack the listed objects and return the pack's name. Without `repack`, owned objects are skipped."""
        selected_lines, boundaries = await asyncio.to_thread(self._select_objects, lines)
        options = ("--delta-base-offset",) if repack else ("--honor-pack-keep", "--window=0", "--compression=1")
        stdin = os.fsencode("".join(f"{line}\n" for line in selected_lines))
        pack_id = await self._git.read_output(
            "pack-objects", "-q", "--non-empty", *options, str(self._pack_directory / "pack"), stdin=stdin
        )
        pack_name = f"pack-{pack_id}"

        def flush_pack() -> None:
            previous = self._read_boundaries()
            owned_ids = {line.partition(" ")[0] for line in selected_lines}
            if repack:
                previous = {boundary for boundary in previous if boundary[0] in owned_ids}
            text = "".join(f"{commit} {parent}\n" for commit, parent in sorted(previous | boundaries))
            update_file(self._boundaries_path, text.encode())
            if pack_id:
                (self._pack_directory / f"{pack_name}.keep").touch()
                sync_paths([self._pack_directory])
            self._sync_lfs_files()
            for object_id in owned_ids:
                with suppress(FileNotFoundError):
                    os.unlink(self._get_loose_path(object_id))  # noqa: PTH108

        await asyncio.to_thread(flush_pack)
        return pack_name

    def _select_objects(self, lines: list[str]) -> tuple[list[str], set[tuple[str, str]]]:
        """Drop the borrowed blobs of secret files, and find the parents that stay borrowed."""
        selected_lines, parents_by_commit = list[str](), dict[str, list[str]]()
        is_owned = self._create_ownership_predicate()
        is_commit = True
        for line in lines:
            object_id, _, rest = line.partition(" ")
            is_commit = is_commit and _is_commit_line(line)  # the first tree ends the commits
            if is_commit:
                parents_by_commit[object_id] = rest.split()
                selected_lines.append(object_id)
            elif not (rest and self._is_secret(rest)) or self._is_loose(object_id) or is_owned(object_id):
                selected_lines.append(line)
        boundaries = {
            (commit, parent)
            for commit, parents in parents_by_commit.items()
            for parent in parents
            if parent not in parents_by_commit and not is_owned(parent)
        }
        return selected_lines, boundaries

    def _create_ownership_predicate(self) -> Callable[[str], bool]:
        """Return a predicate for whether a kept pack holds an object id. It reads the pack indexes on first use."""
        indexes: list[bytes] = []

        def is_owned(object_id: str) -> bool:
            if not indexes:
                self._pack_indexes = {
                    path.name: self._pack_indexes.get(path.name) or read_bytes(path.with_suffix(".idx"))
                    for path in self._pack_directory.glob("*.keep")
                }
                indexes.extend(self._pack_indexes.values())
            binary_id = bytes.fromhex(object_id)
            return any(binary_id in index for index in indexes)

        return is_owned

    def _is_loose(self, object_id: str) -> bool:
        return os.path.lexists(self._get_loose_path(object_id))

    def _get_loose_path(self, object_id: str) -> str:
        return f"{self._directory}/objects/{object_id[:2]}/{object_id[2:]}"

    def _read_boundaries(self) -> set[tuple[str, str]]:
        object_ids = read_bytes(self._boundaries_path).decode().split()
        return set(zip(object_ids[::2], object_ids[1::2], strict=True))

    def _list_loose_files(self) -> list[Path]:
        return [path for path in self._directory.glob("objects/??/*") if not path.name.startswith("tmp_")]

    def _list_lfs_files(self) -> list[Path]:
        return list(self._directory.glob("lfs/objects/??/??/*"))

    def _sync_lfs_files(self) -> None:
        started = time.time() - 1  # file times lag behind the clock
        paths = [path for path in self._list_lfs_files() if path.stat().st_ctime >= self._lfs_sync_time]
        sync_paths(each for path in paths for each in (path, *path.parents[:4]))
        self._lfs_sync_time = started

    async def _list_lfs_ids(self, lines: list[str]) -> set[str]:
        if not await asyncio.to_thread(self._list_lfs_files):
            return set()
        object_ids = "".join(f"{line.partition(' ')[0]}\n" for line in lines).encode()
        sizes = await self._git.read_output("cat-file", "--batch-check=%(objectsize) %(objectname)", stdin=object_ids)
        rows = (line.split() for line in sizes.splitlines())
        small_ids = [object_id for size, object_id in rows if size.isdigit() and int(size) < _MAX_LFS_POINTER_BYTES]
        contents = await self._git.read_output("cat-file", "--batch", stdin="\n".join(small_ids).encode())
        return set(re.findall(r"^oid sha256:([0-9a-f]{64})$", contents, re.MULTILINE))

    def _delete_garbage(self, old_pack_files: list[Path], pack_name: str, lfs_ids: set[str]) -> None:
        # `.keep` files go first, so that a kill never leaves one that claims a deleted pack's objects.
        for path in sorted(old_pack_files, key=lambda path: path.suffix != ".keep"):
            if path.stem != pack_name:
                path.unlink(missing_ok=True)
        unused_lfs_files = [path for path in self._list_lfs_files() if path.name not in lfs_ids]
        for path in (*self._directory.glob("objects/??/*"), *unused_lfs_files):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_ctime >= GRACE_PERIOD_SECONDS:
                    path.unlink()

    def _measure_size(self) -> int:
        return sum(
            map(_get_size, (*self._pack_directory.iterdir(), *self._list_loose_files(), *self._list_lfs_files()))
        )


def _is_commit_line(line: str) -> bool:
    """Return whether `line` is only object ids. That of a root tree ends with a space, before its empty path."""
    return bool(re.fullmatch(r"[0-9a-f]{40,64}( [0-9a-f]{40,64})*", line))


def _get_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _is_truncated(path: Path) -> bool:
    decompressor = zlib.decompressobj()
    with suppress(FileNotFoundError, zlib.error), path.open("rb") as file:
        while chunk := file.read(_READ_BYTES):
            decompressor.decompress(chunk)
    return not decompressor.eof and path.exists()
