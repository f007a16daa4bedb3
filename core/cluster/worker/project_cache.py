"""A worker's mirror of one project: the objects that it has received, and a checkout of the user's workspace."""

import asyncio
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from harness_tui.core.cluster.messages import ObjectInventory, ProjectSpec
from harness_tui.core.cluster.worker.cache_eviction import CacheEvictor
from harness_tui.core.durable import write_file_atomically
from harness_tui.core.host.cluster.transport.interface import WorkerContext
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.files import read_bytes, update_file
from harness_tui.core.host.local.processes.executor import Executor

_RECENT_ID_COUNT = 4
_MAX_RECORDED_ID_COUNT = 2000
_MAX_LOOSE_OBJECT_COUNT = 100
_SYNC_SETTINGS = ("core.fsync=objects,pack-metadata", "core.fsyncMethod=batch")
_EMPTY_BLOB = zlib.compress(b"blob 0\0")


class ProjectCache:
    """All leases of the project on this worker share it. Deleting `directory` while it has none loses no work."""

    def __init__(self, directory: Path, root_name: str) -> None:
        self.directory = directory
        self.root = directory / "tree" / root_name  # some tools derive a project name from the directory's
        self.state_directory = directory / "state"
        self.lease_count = 0
        self.worktree_locks = WeakValueDictionary[Path, asyncio.Lock]()
        self._git_directory = self.root / ".git"
        self._revisions_path = self._git_directory / "received-revisions"
        self._withheld_paths_file = self._git_directory / "withheld-paths"
        self._lock = asyncio.Lock()

    @classmethod
    def find(cls, worker: WorkerContext, project: ProjectSpec) -> "ProjectCache":
        """Return the one instance for `project` on `worker`."""
        directory = worker.data_directory.resolve() / "projects" / project.key
        cache: ProjectCache = worker.shared_objects.setdefault(directory, cls(directory, project.root.name))
        return cache

    @contextmanager
    def track_lease(self, worker: WorkerContext, max_bytes: float) -> Iterator[None]:
        """Keep this cache from being deleted in the block, and apply the limits of the worker's caches after it."""
        shared = worker.shared_objects
        evictor = CacheEvictor(self.directory.parent, lambda path: path in shared and shared[path].lease_count > 0)
        self.lease_count += 1
        try:
            yield
        finally:
            self.lease_count -= 1
            shared.setdefault(CacheEvictor, evictor).handle_lease_end(self.directory, max_bytes)

    def create_repository(self, project: ProjectSpec) -> None:
        """Create the mirror's repository if it is missing, and update its ignore rules."""
        for name in ("objects/pack", "refs/heads"):
            (self._git_directory / name).mkdir(parents=True, exist_ok=True)
        (self.root / project.prefix).mkdir(parents=True, exist_ok=True)
        configuration = "[core]\n\trepositoryformatversion = 1\n\tbare = false\n\tautocrlf = false\n"
        configuration += f"[extensions]\n\tobjectformat = {project.object_format}\n"
        update_file(self._git_directory / "config", configuration.encode())
        update_file(self._git_directory / "HEAD", b"ref: refs/heads/workspace\n")
        update_file(self._git_directory / "info/exclude", os.fsencode(project.ignore_rules))

    def get_inventory(self, object_ids: Sequence[str]) -> ObjectInventory:
        received_ids = self._read_received_ids()
        present_ids = set(received_ids).intersection(object_ids)
        return ObjectInventory(
            tuple(each for each in object_ids if each in present_ids), tuple(received_ids[-_RECENT_ID_COUNT:])
        )

    async def receive_pack(self, executor: Executor, pack: bytes, object_count: int) -> None:
        git = replace(self._create_git(executor), settings=_SYNC_SETTINGS)
        is_small = object_count <= _MAX_LOOSE_OBJECT_COUNT
        await git.run(*(("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")), stdin=pack)

    def record_revisions(
        self, parents_by_id: Mapping[str, Sequence[str]], withheld_ids: Sequence[str], withheld_paths: Sequence[str]
    ) -> None:
        """Record that the commits and trees `parents_by_id` are complete, with an empty blob for each withheld one."""
        for object_id in withheld_ids:
            if not (path := self._git_directory / "objects" / object_id[:2] / object_id[2:]).exists():
                path.parent.mkdir(exist_ok=True)
                write_file_atomically(path, _EMPTY_BLOB)
        if withheld_paths:
            all_paths = sorted({*self.list_withheld_paths(), *withheld_paths})
            update_file(self._withheld_paths_file, os.fsencode("\0".join(all_paths)))
        received_ids = dict.fromkeys([*self._read_received_ids(), *parents_by_id])
        if shallow_ids := [each for each, parents in parents_by_id.items() if set(parents) - received_ids.keys()]:
            lines = {*read_bytes(self._git_directory / "shallow").decode().split(), *shallow_ids}
            update_file(self._git_directory / "shallow", "".join(f"{line}\n" for line in sorted(lines)).encode())
        update_file(self._revisions_path, "\n".join(list(received_ids)[-_MAX_RECORDED_ID_COUNT:]).encode())

    def list_withheld_paths(self) -> list[str]:
        """Return the tracked secret files, which are empty here."""
        return list(filter(None, os.fsdecode(read_bytes(self._withheld_paths_file)).split("\0")))

    async def check_out_commit(self, executor: Executor, commit: str) -> None:
        """Make the checkout match `commit`. Hooks run their scripts from there."""
        branch_path, index_path = self._git_directory / "refs/heads/workspace", self._git_directory / "index"
        async with self._lock:
            if read_bytes(branch_path).decode().strip() == commit:
                return
            if not branch_path.exists():  # the previous update was interrupted
                index_path.unlink(missing_ok=True)
            for path in (branch_path, index_path.with_suffix(".lock")):
                path.unlink(missing_ok=True)
            await self._create_git(executor).run("read-tree", "--reset", "-u", commit)
            update_file(branch_path, f"{commit}\n".encode(), durable=False)

    def _read_received_ids(self) -> list[str]:
        return read_bytes(self._revisions_path).decode().split()

    def _create_git(self, executor: Executor) -> Git:
        return Git(executor, self.root, self._git_directory)
