"""Builds the service of one lease, and removes its processes and files when the lease ends."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Protocol, cast

from harness_tui.core.agent import session_store
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.call_batching import BatchRunner
from harness_tui.core.cluster.messages import ProjectSpec, WorkerPaths
from harness_tui.core.cluster.worker.configuration import RuleTranslator, load_worker_config
from harness_tui.core.cluster.worker.events import WorkerEventForwarder
from harness_tui.core.cluster.worker.operations import (
    WorkerCommandOperations,
    WorkerFileOperations,
    WorkerObjectOperations,
    WorkerSearchOperations,
    WorkerWorktreeOperations,
)
from harness_tui.core.cluster.worker.policy import PolicyReplica, ReplicatedRuleSet
from harness_tui.core.cluster.worker.ports import PortConnections
from harness_tui.core.cluster.worker.project_cache import ProjectCache
from harness_tui.core.cluster.worker.setup_cache import SetupCache
from harness_tui.core.host.cluster.transport.interface import ClusterError, LeaseContext
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.locks import CoalescedCall
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.redaction.tracking import SecretTracker
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model


class HostParts(Protocol):
    """The services around a session's `LocalHost`, which `bootstrap` constructs as it does for an engine."""

    executor: Executor
    secrets: SecretTracker
    sandbox: SandboxManager
    permission_policy: PermissionPolicy
    tool_policies: ToolPolicyEnforcer
    worktrees: WorktreeManager

    async def close_host(self) -> None: ...


HostPartsFactory = Callable[[Session, PermissionRuleSet, ConnectionAuthorizer], HostParts]


class _EmptyModelCatalog(ModelCatalog):
    """A worker has no key and sends no request. Its agents exist only for the rules and the sandbox."""

    def resolve(self, spec: str) -> "Model":
        return cast("Model", SimpleNamespace(spec=spec))


class WorkerService:
    """Its public attributes are the groups of methods that the engine calls."""

    def __init__(
        self,
        session: Session,
        parts: HostParts,
        rule_set: ReplicatedRuleSet,
        workspace: Workspace,
        cache: ProjectCache,
        exit_stack: AsyncExitStack,
    ) -> None:
        self._session = session
        self._executor = parts.executor
        self._cache = cache
        host, redact = session.host, session.config.redactor.redact
        record_access = partial(parts.sandbox.record_permitted_access, session.lead)
        self.files = WorkerFileOperations(host.files, parts.secrets, redact, record_access)
        self.search = WorkerSearchOperations(host.search, redact)
        self.commands = WorkerCommandOperations(host.commands, record_access)
        self.worktrees = WorkerWorktreeOperations(host.worktrees, workspace, cache, exit_stack)
        self.ports = exit_stack.enter_context(closing(PortConnections()))
        self.batches = BatchRunner(self)
        self.checks = host.checks
        self.diagnostics = host.diagnostics
        self.objects = WorkerObjectOperations(workspace, cache)
        self.setup_cache = SetupCache(cache.directory / "setup", workspace.git)
        self.policy = PolicyReplica(session, rule_set, parts.permission_policy, parts.tool_policies, parts.sandbox)

    async def update_mirror(self, commit: str) -> WorkerPaths:
        """Check out `commit`, a snapshot of the user's workspace, and return where things are on this machine."""
        await self._cache.check_out_commit(self._executor, commit)
        return WorkerPaths(self._cache.root, self._session.paths.home, self._session.output_directory)


@asynccontextmanager
async def serve_lease(
    project: ProjectSpec, context: LeaseContext, create_parts: HostPartsFactory
) -> AsyncIterator[WorkerService]:
    """Yield the service for `project`. Raises `ClusterError` if the sandbox does not work with its settings."""
    async with AsyncExitStack() as stack:
        cache = ProjectCache.find(context.worker, project)
        stack.enter_context(cache.track_lease(context.worker, project.settings.cluster.cache_limit_mb * 2**20))
        cache.create_repository(project)
        events = WorkerEventForwarder(context)
        stack.callback(events.port_publisher.close)
        session = _open_session(project, context, cache, events, stack)
        rule_set = ReplicatedRuleSet(session, RuleTranslator(project, cache.root))
        parts = create_parts(session, rule_set, partial(context.call_engine, "authorize_connection"))
        stack.push_async_callback(session.close)
        stack.push_async_callback(parts.executor.close)
        stack.push_async_callback(session.host.worktrees.clear_pool)
        worktree_stack = await stack.enter_async_context(AsyncExitStack())
        stack.push_async_callback(parts.close_host)
        start_polling = partial(events.port_publisher.start_polling, parts.executor.list_process_ids)
        parts.executor.before_shell_callbacks.append(start_polling)
        parts.sandbox.is_on_users_machine = False
        parts.sandbox.record_host_tmp()
        parts.sandbox.start_probe()
        workspace = await parts.worktrees.get_workspace()
        # A file that another lease has just checked out must not count as the user's ignored data.
        workspace.snapshots.list_untracked_paths = CoalescedCall(_list_no_paths)
        if project.settings.sandbox.enabled and (status := await parts.sandbox.get_status()).error:
            raise ClusterError(f"The worker {context.worker.name} has no sandbox: {status.error} {status.remedy}")
        yield WorkerService(session, parts, rule_set, workspace, cache, worktree_stack)


def _open_session(
    project: ProjectSpec,
    context: LeaseContext,
    cache: ProjectCache,
    events: WorkerEventForwarder,
    stack: AsyncExitStack,
) -> Session:
    config = load_worker_config(context.worker, project, cache)
    store = session_store.open_store(config.paths)
    stack.callback(store.close)
    info = session_store.create_session(store)
    stack.callback(session_store.delete_session, store, config.paths, info.id)
    stack.callback(session_store.lock_session(config.paths, info.id).release)
    session = Session(info, config, store, _EmptyModelCatalog(config), events.handle_event)
    session.add_agent(session_store.LEAD, Role("lead"))
    session.running = True
    return session


async def _list_no_paths() -> tuple[str, ...]:
    return ()
