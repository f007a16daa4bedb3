"""The object files of the checkpoint repository: removing corrupt ones, and copying borrowed ones."""

import asyncio
import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import get_object_types

_CHUNK_BYTES = 2**16
_PACK_OPTIONS = ("-q", "--window=0")  # searching for deltas would hold several versions in memory


class ObjectFiles:
    """New objects are loose. Packs hold only copies of objects that the user's repository has too."""

    def __init__(self, git: Git, directory: Path) -> None:
        self._git = git
        self._directory = directory
        self._packed_ids: set[str] = set()

    def list_packs(self) -> list[Path]:
        return list(self._directory.glob("pack/pack-*.pack"))

    def remove_empty_objects(self) -> bool:
        """Delete what a power failure left empty, since git never rewrites an existing file. True if there was any."""
        found = False
        for directory in self._directory.glob("??"):
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in entries:
                    if not entry.stat().st_size:
                        Path(entry).unlink()
                        found = True
        return found

    def remove_corrupt_objects(self, object_ids: Iterable[str] | None = None) -> bool:
        """Delete those of the loose `object_ids`, or of all, that fail their hash. True if there was any."""
        found = False
        paths = self._directory.glob("??/*") if object_ids is None else map(self._get_loose_path, object_ids)
        for path in paths:
            with suppress(FileNotFoundError):
                if not _has_expected_hash(path):
                    path.unlink()
                    found = True
        return found

    async def copy_from_alternates(self, object_ids: Iterable[str]) -> None:
        """Make `object_ids` survive a `git gc` in the user's repository, and its deletion."""
        await self._write_pack(set(object_ids) - self._packed_ids)

    async def repack(self, object_ids: Iterable[str]) -> None:
        """Replace all packs with one that holds those of `object_ids` that are not loose."""
        old_packs = self.list_packs()
        self._packed_ids = set()
        new_pack = await self._write_pack(set(object_ids))
        for pack in old_packs:
            if pack != new_pack:
                for suffix in (".idx", ".rev", ".pack"):
                    pack.with_suffix(suffix).unlink(missing_ok=True)

    async def _write_pack(self, object_ids: set[str]) -> Path | None:
        not_loose = await asyncio.to_thread(
            lambda: sorted(each for each in object_ids if not self._get_loose_path(each).exists())
        )
        if not not_loose or not (available := await get_object_types(self._git, not_loose)):
            return None
        prefix = self._directory / "pack/pack"
        listing = "".join(f"{each}\n" for each in available).encode()
        pack_hash = await self._git.read_output("pack-objects", *_PACK_OPTIONS, str(prefix), stdin=listing)
        self._packed_ids.update(available)
        return Path(f"{prefix}-{pack_hash}.pack")

    def _get_loose_path(self, object_id: str) -> Path:
        return self._directory / object_id[:2] / object_id[2:]


def get_object_ids(versions: Iterable[str]) -> set[str]:
    """Each of `versions` is `MODE OBJECT`, or empty."""
    return {version.partition(" ")[2] for version in versions if version}


def _has_expected_hash(path: Path) -> bool:
    object_id = path.parent.name + path.name
    digest = hashlib.new("sha1" if len(object_id) == 40 else "sha256")
    decompressor = zlib.decompressobj()
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(decompressor.decompress(chunk))
    except zlib.error:
        return False
    return decompressor.eof and not decompressor.unused_data and digest.hexdigest() == object_id
