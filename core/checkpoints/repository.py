"""The private git store that holds earlier versions of the workspace's files, byte for byte."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from harness_tui.core.checkpoints.ignored_snapshots import IgnoredFileSnapshotter
from harness_tui.core.checkpoints.object_files import ObjectFiles, get_object_ids
from harness_tui.core.checkpoints.secret_versions import SecretVersions
from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.host.local.git.client import Git, GitError, Repository, prepare_temp_directory
from harness_tui.core.host.local.git.driver_overrides import GitDriverOverrides
from harness_tui.core.host.local.git.trees import TreeChange, create_retention_tree, get_object_types
from harness_tui.core.host.local.processes.executor import MEGABYTE, Executor
from harness_tui.core.locks import InterprocessLock, run_shielded
from harness_tui.core.projects.registry import get_default_name
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.paths import Paths

_NO_CONVERSION_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
_GIT_SETTINGS = (
    "core.bigFileThreshold=3g",  # git would put a larger file in a pack, and packs are only for borrowed objects
    "core.fsync=loose-object",  # an earlier version must be on disk before the file is changed
    "core.fsyncMethod=batch",
)
_CONFIG_TEMPLATE = """[core]
\trepositoryformatversion = 1
\tbare = true
\tprecomposeunicode = true
[extensions]
\tobjectformat = {}
"""


def create_exclusion_filter(paths: Paths, root: Path) -> Callable[[str], bool]:
    """Return a predicate for the paths that enter no snapshot of `root`: secrets and the app's directories."""
    app_prefixes = tuple(
        f"{each.relative_to(root)}/" for each in (paths.config, paths.state) if each.is_relative_to(root)
    )
    return lambda path: path.startswith(app_prefixes) or has_secret_name(path)


class CheckpointRepository:
    """Borrows objects from the user's repository, and copies one when a recorded change refers to it."""

    def __init__(self, config: Config, executor: Executor, repository: Repository | None) -> None:
        paths = config.paths
        self.directory = paths.project / "checkpoints"
        self.prefix = repository.prefix if repository else ""
        self._user_repository = repository
        root = repository.root if repository else paths.workspace
        drivers = GitDriverOverrides(Git(executor, root, repository.directory), paths.home) if repository else None
        temp_directory = prepare_temp_directory(paths.project)
        self.git = Git(
            executor, root, self.directory / "store", self.directory / "index", temp_directory, drivers, _GIT_SETTINGS
        )
        self.objects = ObjectFiles(self.git, self.directory / "store/objects")
        # Held from storing a version until it is recorded, so that another session does not prune it meanwhile.
        self.recording_lock = InterprocessLock(self.directory / "recording.lock")
        self.secrets = SecretVersions(self.git)
        self.snapshots = IgnoredFileSnapshotter(
            self.git,
            source=repository,
            is_excluded=create_exclusion_filter(paths, root),
            max_file_bytes=config.settings.checkpoints.file_limit_mb * MEGABYTE,
        )

    @classmethod
    async def open(cls, config: Config, executor: Executor) -> CheckpointRepository:
        repository = cls(config, executor, await Repository.find(executor, config.paths.workspace, config.paths.home))
        async with repository.snapshots.lock:
            await run_shielded(asyncio.to_thread(repository._initialize))
        return repository

    async def take_snapshot(self, only_paths: Sequence[str] | None = None, *, may_scan: bool = True) -> str:
        """Call `Snapshotter.take_snapshot`. If git fails, repair the repository and try once more.

        Without an index, a snapshot of `only_paths` would lack every other file, so with `may_scan` all are read then.
        """

        async def try_snapshot() -> str:
            paths = None if may_scan and not self.snapshots.index.exists() else only_paths
            tree = await self.snapshots.take_snapshot(paths)
            # Git lists the ignored files of a nested repository only once the index has one of its files.
            needs_second_pass = paths is None and self.snapshots.has_new_nested_files
            return await self.snapshots.take_snapshot() if needs_second_pass else tree

        try:
            return await try_snapshot()
        except GitError:
            async with self.snapshots.lock:
                await run_shielded(asyncio.to_thread(self._repair))
            return await try_snapshot()

    async def retain_versions(self, changes: Sequence[TreeChange]) -> None:
        """Copy the versions in `changes` that only the user's repository has."""
        if changes and self._user_repository:
            async with self.snapshots.lock:
                await self.objects.copy_from_alternates(
                    get_object_ids(each for change in changes for each in change[1:])
                )

    def get_relative_path(self, file: Path) -> str | None:
        """Return the path of `file` relative to the working tree, or None if it is outside."""
        root = str(self.git.root).rstrip("/")
        return str(file)[len(root) + 1 :] if str(file).startswith(f"{root}/") else None

    def covers_path(self, path: str) -> bool:
        """Return whether snapshots update `path`. An excluded path may be in the index, copied from the user's."""
        return not self.snapshots.is_excluded(path)

    async def get_bytes_since_prune(self) -> int:
        """Return the number of bytes added since the last pruning."""
        size = await self._get_size_bytes()
        with suppress(OSError, ValueError):
            return size - int((self.directory / "pruned").read_bytes())
        return size

    async def get_disk_sizes(self, versions: Iterable[str]) -> dict[str, int]:
        """Return the size on disk of each of `versions` that exists."""
        lines = "".join(f"{each.partition(' ')[2]} {each}\n" for each in set(versions) if each)
        found = await self.git.read_output("cat-file", "--batch-check=%(objectsize:disk) %(rest)", stdin=lines.encode())
        sizes = (line.partition(" ") for line in found.splitlines())
        return {version: int(size) for size, _, version in sizes if version != "missing"}

    async def find_missing_versions(self, versions: Iterable[str]) -> set[str]:
        """Return those `versions` that are not stored, or whose stored content is corrupt."""
        object_ids = {version: version.partition(" ")[2] for version in versions if version}
        if await asyncio.to_thread(self.objects.remove_corrupt_objects, object_ids.values()):
            async with self.snapshots.lock:
                self.snapshots.discard_index()
        present = await get_object_types(self.git, object_ids.values())
        return {version for version, id_ in object_ids.items() if id_ not in present}

    async def prune_objects(self, versions: Iterable[str], trees: Iterable[str]) -> None:
        """Delete all objects except `versions`, `trees` and those in the index. The caller holds the lock."""
        object_ids = get_object_ids(versions)
        await self.git.run("prune", "--expire=now", await create_retention_tree(self.git, object_ids | set(trees)))
        await self.objects.repack(object_ids)
        (self.directory / "pruned").write_text(str(await self._get_size_bytes()))

    async def _get_size_bytes(self) -> int:
        packed_bytes = sum(pack.stat().st_size for pack in self.objects.list_packs())
        return packed_bytes + 1024 * int((await self.git.read_output("count-objects")).split()[2])

    def _repair(self) -> None:
        self.objects.remove_corrupt_objects()
        self.snapshots.discard_index()
        self._initialize()

    def _initialize(self) -> None:
        """Create the repository, or rewrite whichever of its control files is missing or corrupt."""
        repository, store = self._user_repository, self.directory / "store"
        object_format = repository.object_format if repository else "sha1"
        if not self._has_layout(object_format):
            shutil.rmtree(store, ignore_errors=True)
            self.snapshots.discard_index()
        for name in ("objects/info", "objects/pack", "refs", "info"):
            (store / name).mkdir(parents=True, exist_ok=True)
        alternates = store / "objects/info/alternates"
        contents = {
            store / "HEAD": "ref: refs/heads/main\n",
            store / "config": _CONFIG_TEMPLATE.format(object_format),
            store / "info/attributes": _NO_CONVERSION_ATTRIBUTES,
            self.directory / "layout": f"{object_format} :{self.prefix}",
        }
        if repository:
            contents[alternates] = f"{repository.common_directory / 'objects'}\n"
        elif alternates.exists():  # the repository is gone, and with it what the index points to
            self.snapshots.discard_index()
            alternates.unlink()
        for path, text in contents.items():
            if not path.exists() or path.read_bytes() != os.fsencode(text):
                write_bytes(path, os.fsencode(text))
        if self.objects.remove_empty_objects():
            self.snapshots.discard_index()

    def _has_layout(self, object_format: str) -> bool:
        """Return whether the stored paths and object ids are still valid. An unreadable record counts as valid."""
        try:
            stored_format, _, location = os.fsdecode((self.directory / "layout").read_bytes()).partition(" ")
        except FileNotFoundError:
            return True
        if location.startswith("/"):  # format 1 stored the root, and named the data directory after the workspace
            is_same_scope = get_default_name(Path(location, self.prefix)) == self.directory.parent.name
        elif location.startswith(":"):
            is_same_scope = location == f":{self.prefix}"
        else:
            return True
        return is_same_scope and stored_format == object_format
