"""What a worker does around the operations of its `LocalHost`. See `core/host/` for each operation."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.cluster.messages import ObjectInventory
from harness_tui.core.cluster.object_transfer import create_pack
from harness_tui.core.cluster.worker.project_cache import ProjectCache
from harness_tui.core.host.commands import CommandOperations, CommandSpec
from harness_tui.core.host.files import ChangeRequest, FileOperations, FilePage, FileTarget
from harness_tui.core.host.local.git.tree_objects import read_versions
from harness_tui.core.host.search import SearchOperations, SearchReport
from harness_tui.core.host.worktrees import WorktreeOperations, WorktreeSnapshot, WorktreeSpec, WorktreeStatus
from harness_tui.core.safety.redaction.tracking import SecretTracker
from harness_tui.core.worktrees.workspace import Workspace

AccessRecorder = Callable[[Read | WriteAccess | RunAccess], None]
"""Tells the sandbox about an access that the engine has permitted."""


class _Delegate:
    """Forwards each operation that a subclass does not define."""

    _operations: object

    def __getattr__(self, operation_name: str) -> Any:
        return getattr(self._operations, operation_name)


class WorkerFileOperations(_Delegate):
    """Redacts this machine's credentials, which the engine does not know."""

    _operations: FileOperations

    def __init__(
        self,
        operations: FileOperations,
        secrets: SecretTracker,
        redact: Callable[[str], str],
        record_access: AccessRecorder,
    ) -> None:
        self._operations = operations
        self._secrets = secrets
        self._redact = redact
        self._record_access = record_access

    async def read_page(self, target: FileTarget, *args: Any, **kwargs: Any) -> FilePage:
        self._record_access(Read(target.path))
        await self._secrets.prepare_read(target.path)
        page = await self._operations.read_page(target, *args, **kwargs)
        return replace(page, text=self._redact(page.text))

    async def apply_change(self, request: ChangeRequest, *args: Any, **kwargs: Any) -> None:
        self._record_access(WriteAccess((request.target.path,), cast(Any, None)))
        await self._operations.apply_change(request, *args, **kwargs)


class WorkerSearchOperations(_Delegate):
    _operations: SearchOperations

    def __init__(self, operations: SearchOperations, redact: Callable[[str], str]) -> None:
        self._operations = operations
        self._redact = redact

    async def find_lines(self, *args: Any, **kwargs: Any) -> SearchReport:
        report = await self._operations.find_lines(*args, **kwargs)
        return replace(report, text=self._redact(report.text))


class WorkerCommandOperations(_Delegate):
    _operations: CommandOperations

    def __init__(self, operations: CommandOperations, record_access: AccessRecorder) -> None:
        self._operations = operations
        self._record_access = record_access

    async def start_command(self, spec: CommandSpec) -> int:
        if not spec.sandbox:
            self._record_access(RunAccess(spec.text, spec.working_directory))
        return await self._operations.start_command(spec)


class WorkerWorktreeOperations(_Delegate):
    """A worktree lasts as long as its lease. The engine has a copy of its work."""

    _operations: WorktreeOperations

    def __init__(
        self, operations: WorktreeOperations, workspace: Workspace, cache: ProjectCache, exit_stack: AsyncExitStack
    ) -> None:
        """`exit_stack` is closed when the lease ends, after its commands have stopped."""
        self._operations = operations
        self._workspace = workspace
        self._cache = cache
        self._exit_stack = exit_stack
        self._locked_roots: set[Path] = set()

    async def create_worktree(self, worktree: WorktreeSpec) -> int:
        if worktree.root not in self._locked_roots:
            # The task's previous lease may still be removing its worktree of the same name.
            lock = self._cache.worktree_locks.setdefault(worktree.root, asyncio.Lock())
            await self._exit_stack.enter_async_context(lock)
            self._exit_stack.push_async_callback(self._operations.remove_worktree, worktree)
            self._locked_roots.add(worktree.root)
        self._workspace.ensure_worktrees_directory()
        return await self._operations.create_worktree(worktree)

    async def export_snapshot(
        self, worktree: WorktreeSpec, base_trees: Sequence[str]
    ) -> tuple[WorktreeSnapshot, bytes, WorktreeStatus]:
        """Return a snapshot, a pack of its objects that are not in `base_trees`, and the status that follows it."""
        snapshot = await self._take_snapshot(worktree)
        revisions = [snapshot.tree, *(f"^{each}" for each in base_trees)]
        pack = b"" if snapshot.tree in base_trees else await create_pack(self._workspace.git, revisions, "--revs")
        return snapshot, pack, await self._operations.get_status(worktree)

    async def _take_snapshot(self, worktree: WorktreeSpec) -> WorktreeSnapshot:
        """A withheld file keeps the version that it has on the engine. An edit to it is reported as omitted."""
        withheld_paths = self._cache.list_withheld_paths()
        snapshot = await self._operations.take_snapshot(
            replace(worktree, provisioned_paths=(*worktree.provisioned_paths, *withheld_paths))
        )
        files = (worktree.root / path for path in withheld_paths)
        edited_paths = [
            os.path.relpath(file, worktree.root) for file in files if file.is_file() and file.stat().st_size
        ]
        return replace(snapshot, secret_paths=(*snapshot.secret_paths, *edited_paths))


class WorkerObjectOperations:
    """The worker's side of `ObjectTransfer`."""

    def __init__(self, workspace: Workspace, cache: ProjectCache) -> None:
        self._workspace = workspace
        self._cache = cache

    async def get_inventory(self, object_ids: Sequence[str]) -> ObjectInventory:
        return self._cache.get_inventory(object_ids)

    async def receive_pack(self, pack: bytes, object_count: int) -> None:
        await self._cache.receive_pack(self._workspace.git.executor, pack, object_count)

    async def record_revisions(
        self, parents_by_id: Mapping[str, Sequence[str]], withheld_ids: Sequence[str], withheld_paths: Sequence[str]
    ) -> None:
        self._cache.record_revisions(parents_by_id, withheld_ids, withheld_paths)
        await self._workspace.store.synchronize()  # it copies the list of shallow commits

    async def list_emptied_paths(self, tree: str) -> list[str]:
        """Return the files of `tree` whose content was withheld."""
        if not (paths := self._cache.list_withheld_paths()):
            return []
        database = self._workspace.store.database
        versions = await read_versions(database, tree, paths)
        return [path for path, each in versions.items() if each and not await database.read_size(each.split()[1])]

    async def create_pack(self, revisions: Sequence[str]) -> bytes:
        return await create_pack(self._workspace.git, revisions, "--revs")
