"""Reads the user's objects and the private store's, and writes only into a temporary object directory."""

import asyncio
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness_tui.core.host.local.git.client import Git, Repository, encode_nul_separated
from harness_tui.core.host.local.git.snapshots import Snapshotter
from harness_tui.core.merge.commits.line_merge import LineEdit, parse_edits

FileVersions = Mapping[str, str]
"""`MODE OBJECT` by path. An empty version stands for a missing file."""

_DIFF_OPTIONS = ("-U0", "--inter-hunk-context=0", "--text", "--no-ext-diff", "--no-textconv", "--no-color")


class ScratchObjects:
    """Blobs and diffs are cached, since the search for dependencies merges the same versions many times."""

    def __init__(self, git: Git) -> None:
        self.git = git
        self._contents: dict[str, bytes] = {}
        self._edits: dict[tuple[str, str], list[LineEdit]] = {}

    async def read_blob(self, blob_id: str) -> bytes:
        if blob_id not in self._contents:
            self._contents[blob_id] = (await self.git.run("cat-file", "blob", blob_id)).stdout
        return self._contents[blob_id]

    async def write_blob(self, content: bytes) -> str:
        blob_id = await self.git.read_output("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        self._contents[blob_id] = content
        return blob_id

    async def diff_blobs(self, old_id: str, new_id: str) -> list[LineEdit]:
        if (old_id, new_id) not in self._edits:
            diff = await self.git.run("diff", *_DIFF_OPTIONS, "--histogram", "--indent-heuristic", old_id, new_id)
            content = await self.read_blob(new_id)
            self._edits[old_id, new_id] = await asyncio.to_thread(parse_edits, diff.stdout, content)
        return self._edits[old_id, new_id]

    async def list_files(self, tree: str) -> dict[str, str]:
        """Return the version of every file and submodule of `tree`."""
        entries = await self.git.read_fields("ls-tree", "-r", "-z", "--full-tree", tree)

        def parse_entries() -> dict[str, str]:
            rows = (entry.split("\t", 1) for entry in entries)
            return {path: f"{header[:6]} {header.rpartition(' ')[2]}" for header, path in rows}

        return await asyncio.to_thread(parse_entries)

    async def build_tree(self, parent: str, versions: FileVersions) -> str:
        """Return the tree of `parent` with `versions` in place."""
        with self.git.use_temporary_index() as git:
            await git.run("read-tree", parent)
            await git.run("update-index", "-z", "--index-info", stdin=encode_index_info(versions, len(parent)))
            return await git.read_output("write-tree", "--missing-ok")

    async def snapshot_paths(self, parent: str, paths: Collection[str]) -> str:
        """Return the tree of `parent` with `paths` as they are in the working tree."""
        with self.git.use_temporary_index() as git:
            await git.run("read-tree", parent)
            return await Snapshotter(git).take_snapshot(sorted(paths))


@contextmanager
def open_scratch_objects(git: Git, repository: Repository, store_directory: Path) -> Iterator[ScratchObjects]:
    """Yield a client like `git` that also finds the objects of the private store at `store_directory`."""
    with tempfile.TemporaryDirectory(dir=git.temp_directory) as directory:
        alternates = Path(directory, "info/alternates")
        alternates.parent.mkdir()
        sources = (repository.common_directory, store_directory)
        alternates.write_bytes(b"".join(os.fsencode(f"{source}/objects\n") for source in sources if source.exists()))
        yield ScratchObjects(replace(git, object_directory=Path(directory)))


def encode_index_info(versions: FileVersions, id_length: int) -> bytes:
    """Return the input of `update-index -z --index-info`. Deletions are first: a directory may replace a file."""
    deletion = f"0 {'0' * id_length}"
    ordered = sorted(versions.items(), key=lambda item: bool(item[1]))
    return encode_nul_separated(f"{version or deletion}\t{path}" for path, version in ordered)
