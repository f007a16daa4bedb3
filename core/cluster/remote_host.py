"""The `Host` that a lease on a worker provides."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

from msgspec.structs import replace

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.cluster.call_batching import CallBatcher
from harness_tui.core.cluster.call_prediction import predict_queries
from harness_tui.core.cluster.engine_callbacks import EngineCallbacks
from harness_tui.core.cluster.messages import PolicyState, ProjectSpec, WorkerPaths
from harness_tui.core.cluster.object_transfer import ObjectTransfer
from harness_tui.core.cluster.policy_export import PolicyExporter
from harness_tui.core.cluster.remote_operations import (
    RemoteCheckOperations,
    RemoteCommandOperations,
    RemoteFileOperations,
    RemoteOperations,
    RemoteReadOperations,
    RemoteWorktreeOperations,
)
from harness_tui.core.host.checks import CheckOperations
from harness_tui.core.host.cluster.transport.interface import Cluster, Lease, LeaseContext, LeaseLostError
from harness_tui.core.host.commands import CommandOperations
from harness_tui.core.host.diagnostics import DiagnosticOperations
from harness_tui.core.host.files import FileOperations
from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.host.remote import RemoteHost, replace_prefix
from harness_tui.core.host.search import SearchOperations
from harness_tui.core.host.worktrees import WorktreeOperations, WorktreeSpec
from harness_tui.core.locks import run_shielded
from harness_tui.core.safety.authorization.remote_policy import RemotePolicy
from harness_tui.core.safety.permissions.decision import PermissionDecision
from harness_tui.core.safety.permissions.file_policy import DEFAULT_ALLOW, FilePolicy
from harness_tui.core.safety.permissions.path_classifier import is_within_any
from harness_tui.core.worktrees.manager import WorktreeManager

WorkerServiceFactory = Callable[[ProjectSpec, LeaseContext], AbstractAsyncContextManager[object]]


class ClusterHost(RemoteHost, RemotePolicy):
    """Before each call, the worker gets the mode, rules and agents if they have changed."""

    is_local: ClassVar[bool] = False

    def __init__(
        self,
        session: Session,
        lease: Lease,
        project: ProjectSpec,
        worker_paths: WorkerPaths,
        transfer: ObjectTransfer,
        exporter: PolicyExporter,
        file_policy: FilePolicy,
    ) -> None:
        self.lease = lease
        self.name = lease.worker_name
        self.home = worker_paths.home
        self._session = session
        self._engine_root = project.root
        self._worker_paths = worker_paths
        self._exporter = exporter
        self._file_policy = file_policy
        self._sent_policy: PolicyState | None = None
        self._policy_lock = asyncio.Lock()
        self._batcher = batcher = CallBatcher(lease)
        call, config = self._call_worker, session.config
        self.files = cast(FileOperations, RemoteFileOperations(call, batcher, session.host, self._is_engine_path))
        self.search = cast(SearchOperations, RemoteReadOperations("search", call, session.host, self._is_engine_path))
        self.commands = cast(CommandOperations, RemoteCommandOperations(call, config, self.translate_path))
        self.worktrees = cast(WorktreeOperations, RemoteWorktreeOperations(call, batcher, transfer, self.name))
        self.checks = cast(CheckOperations, RemoteCheckOperations(call, transfer, config))
        self.diagnostics = cast(DiagnosticOperations, RemoteOperations("diagnostics", call))

    @property
    def error(self) -> LeaseLostError | None:
        return self.lease.error

    def translate_path(self, path: Path) -> Path:
        if path.is_relative_to(self._session.output_directory):
            return replace_prefix(path, self._session.output_directory, self._worker_paths.output_directory)
        return replace_prefix(path, self._engine_root, self._worker_paths.root)

    async def restore_setup_output(self, worktree: WorktreeSpec, command: str) -> bool:
        return cast(bool, await self._call_worker("setup_cache.restore_output", worktree, command))

    async def save_setup_output(self, worktree: WorktreeSpec, command: str, paths: Sequence[str]) -> None:
        await self.lease.call("setup_cache.save_output", worktree, command, tuple(paths))

    async def prefetch_call(self, call: Call, worktree: WorktreeSpec | None) -> None:
        if queries := predict_queries(call, worktree):
            with suppress(LeaseLostError):  # the agent moves to another worker before the call
                await self._send_policy()
                await self._batcher.prefetch_results(queries)

    def is_engine_access(self, access: Read | WriteAccess | RunAccess) -> bool:
        if isinstance(access, WriteAccess):
            return access.is_merge
        return isinstance(access, Read) and self._is_engine_path(access.path)

    async def decide_access(
        self, agent: Agent, access: Read | WriteAccess | RunAccess, tool: str
    ) -> PermissionDecision:
        if isinstance(access, WriteAccess):
            access = replace(access, diff=None)
        elif isinstance(access, RunAccess):
            access = replace(access, working_directory=self.translate_path(access.working_directory))
        decision: PermissionDecision = await self._call_worker("policy.decide_access", agent.name, access, tool)
        return DEFAULT_ALLOW if decision == DEFAULT_ALLOW else decision  # the audit log omits that object

    def _is_engine_path(self, path: Path) -> bool:
        return ".." not in path.parts and is_within_any(str(path), self._file_policy.readable_directories)

    async def _call_worker(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        await self._send_policy()
        return await self._batcher.call(method, *args, **kwargs)

    async def _send_policy(self) -> None:
        async with self._policy_lock:
            if (policy := self._exporter.build_policy_state(self)) != self._sent_policy:
                self._sent_policy = None  # unknown if the call is cancelled
                await self.lease.call("policy.apply_state", policy)
                self._sent_policy = policy
                self._batcher.discard_results()


class ClusterHostFactory:
    def __init__(
        self,
        session: Session,
        cluster: Cluster,
        open_service: WorkerServiceFactory,
        worktrees: WorktreeManager,
        exporter: PolicyExporter,
        file_policy: FilePolicy,
        authorize_connection: ConnectionAuthorizer,
    ) -> None:
        """`open_service` runs on the worker, so it must be a module-level function."""
        self._session = session
        self._cluster = cluster
        self._open_service = open_service
        self._worktrees = worktrees
        self._exporter = exporter
        self._file_policy = file_policy
        self._authorize_connection = authorize_connection

    async def open_host(self, label: str, priority: int, on_wait: Callable[[str], None]) -> ClusterHost:
        """Wait for a slot, and return its host once that mirrors the workspace. The caller releases its lease.

        See `Cluster.acquire_lease` for the parameters and errors.
        """
        project = await self._exporter.build_project_spec((await self._worktrees.get_workspace()).repository)
        while True:
            callbacks = EngineCallbacks(self._session, self._authorize_connection)
            lease = await self._cluster.acquire_lease(
                partial(self._open_service, project),
                label=label,
                priority=priority,
                callbacks=callbacks,
                on_wait=on_wait,
            )
            self._session.run_in_background(callbacks.port_tunnels.serve_lease(lease, partial(self._find_agent, lease)))
            try:
                return await self._prepare_host(lease, project)
            except BaseException as error:
                await run_shielded(lease.release())
                if not isinstance(error, LeaseLostError):
                    raise

    def _find_agent(self, lease: Lease) -> Agent | None:
        for agent in self._session.agents.values():
            if isinstance(agent.assigned_host, ClusterHost) and agent.assigned_host.lease is lease:
                return agent
        return None

    async def _prepare_host(self, lease: Lease, project: ProjectSpec) -> ClusterHost:
        workspace = await self._worktrees.get_workspace()
        config = self._session.config
        transfer = ObjectTransfer(lease, workspace, {*config.secrets, *config.key_values})
        commit = await workspace.commit_snapshot()
        await transfer.send_revisions(commit)
        worker_paths: WorkerPaths = await lease.call("update_mirror", commit)
        self._file_policy.mirror_roots.add(str(worker_paths.root))
        return ClusterHost(self._session, lease, project, worker_paths, transfer, self._exporter, self._file_policy)

    async def close(self) -> None:
        await self._cluster.close()
