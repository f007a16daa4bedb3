"""Constructs the local host, its rules and its sandbox, for an engine or a cluster's worker."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import is_session_open
from harness_tui.core.checkpoints.build_artifacts import BuildArtifactMatcher
from harness_tui.core.host.checks import CheckOperations
from harness_tui.core.host.local.checks.operations import DeferredCheckOperations
from harness_tui.core.host.local.diagnostics.operations import LocalDiagnosticOperations
from harness_tui.core.host.local.files.operations import LocalFileOperations
from harness_tui.core.host.local.host import LocalHost
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.operations import LocalCommandOperations
from harness_tui.core.host.local.search.operations import LocalSearchOperations
from harness_tui.core.host.local.worktrees.operations import LocalWorktreeOperations
from harness_tui.core.host.local.worktrees.pool import WorktreePool
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.authorization.host_policy import SessionHostPolicy
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.redaction.tracking import SecretTracker
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.worktrees.dependencies.callbacks import DependencyCallbacks
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.workspace import WorkspaceLocator

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from harness_tui.core.cluster.messages import ProjectSpec
    from harness_tui.core.host.cluster.transport.interface import LeaseContext
    from harness_tui.core.host.network import ConnectionAuthorizer
    from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService


def open_worker_service(project: ProjectSpec, context: LeaseContext) -> AbstractAsyncContextManager[object]:
    """Return the service of one lease. This runs on a cluster's worker."""
    from harness_tui.core.cluster.worker.service import serve_lease

    return serve_lease(project, context, HostServices)


class HostServices:
    """A session's `LocalHost`, with its rules and sandbox. A cluster's worker has only these services."""

    def __init__(self, session: Session, rules: PermissionRuleSet, authorize_connection: ConnectionAuthorizer) -> None:
        @cache
        def get_sensitive_files() -> SensitiveFileService:
            from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService  # slow to import

            sensitive_files = SensitiveFileService(session, self.rules, self.file_policy)
            session.add_services(sensitive_files)
            return sensitive_files

        self._session = session
        self.executor = Executor(session.config)
        self.rules = rules
        self._authorize_connection = authorize_connection
        self._build_safety(session, get_sensitive_files)
        self._workspace_locator = WorkspaceLocator(session.paths, self.executor, self.rules)
        self.host = session.host = self._build_local_host(session, get_sensitive_files)
        self.worktrees = WorktreeManager(session, self._workspace_locator, self.permissions)
        self.dependencies = DependencyCallbacks(session, self.rules, self.permissions, self.worktrees)
        self.worktrees.before_setup_callbacks.append(self.dependencies.on_before_setup)

    async def close_host(self) -> None:
        """Stop the language servers and the sandboxes. The executor stays open."""
        try:
            await self.local_diagnostics.close()
        finally:
            await self.sandbox.close_sandboxes()

    def _build_safety(self, session: Session, get_sensitive_files: Callable[[], SensitiveFileService]) -> None:
        self.file_policy = FilePolicy(session, self.rules)
        self.secrets = SecretTracker(session, self.rules, self.executor, get_sensitive_files)
        self.sandbox = SandboxManager(
            session, self.executor, self.rules, self.file_policy, get_sensitive_files, self._authorize_connection
        )
        self.permission_policy = PermissionPolicy(self.rules, self.file_policy, self.sandbox, get_sensitive_files)
        self.permissions = PermissionAuthorizer(
            session, self.rules, self.file_policy, self.sandbox, self.permission_policy
        )
        self.tool_policies = ToolPolicyEnforcer(session, self.file_policy, self.permissions)

    def _build_local_host(self, session: Session, get_sensitive_files: Callable[[], SensitiveFileService]) -> LocalHost:
        policy = SessionHostPolicy(
            session, self.executor, self.rules, self.file_policy, self.tool_policies, self.sandbox, get_sensitive_files
        )
        is_open = partial(is_session_open, session.paths)
        pool_directory = session.paths.project / "spares"
        pool = WorktreePool(self.executor, pool_directory, session.id, is_open, session.run_in_background)

        def create_check_operations() -> CheckOperations:
            from harness_tui.core.merge.checks.launcher import CheckLauncher  # slow to import
            from harness_tui.core.merge.checks.local_operations import LocalCheckOperations

            launcher = CheckLauncher(session, self.sandbox, get_sensitive_files, self.executor)
            return LocalCheckOperations(session.config, launcher, self.worktrees.get_workspace)

        self.local_diagnostics = LocalDiagnosticOperations(session.config, self.executor, policy)
        return LocalHost(
            files=LocalFileOperations(session.config, self.executor, policy),
            search=LocalSearchOperations(session.config, self.executor, policy),
            commands=LocalCommandOperations(self.executor, policy),
            worktrees=LocalWorktreeOperations(
                self._workspace_locator.get_worktree_repository, pool, BuildArtifactMatcher, session.config.env
            ),
            checks=DeferredCheckOperations(create_check_operations),
            diagnostics=self.local_diagnostics,
        )
