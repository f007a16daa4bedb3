"""Probes the sandbox and owns each agent's `AgentSandbox`."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.agent.access import Read, RunAccess, WriteAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import AgentLeft
from harness_tui.core.host import path_lookup
from harness_tui.core.host.confinement import Confinement
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.host.policy import ServerSandbox
from harness_tui.core.safety.events import PortsChanged, SandboxStatus
from harness_tui.core.safety.permissions.decision import get_root_agent
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import get_top_level_entry
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.secrets.names import CONFIGURATION_NAMES

if TYPE_CHECKING:
    from harness_tui.core.safety.sandbox.agent_sandbox import AgentSandbox
    from harness_tui.core.safety.sandbox.backend import SandboxBackend
    from harness_tui.core.safety.sandbox.check_sandbox import BubblewrapProgram, CheckIsolation
    from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService

_SETUID_PROGRAM = re.compile(r"\b(sudo|doas|podman)\b")
"""These need setuid programs, which do not work inside bubblewrap."""


class SandboxManager:
    def __init__(
        self,
        session: Session,
        executor: Executor,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        get_sensitive_files: Callable[[], SensitiveFileService],
        authorize_connection: ConnectionAuthorizer,
    ) -> None:
        self._authorize_connection = None if session.settings.sandbox.network else authorize_connection
        self._session = session
        self._executor = executor
        self.is_on_users_machine = True  # on a worker, the engine decides at which port the user reaches a server
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._get_sensitive_files = get_sensitive_files
        self._probe_task: asyncio.Task[SandboxStatus] | None = None
        self._create_backend: Callable[[bool], SandboxBackend] | None = None
        self._agent_sandboxes: dict[str, AgentSandbox] = {}
        self._exempt_paths: set[Path] = set()
        self._visible_tmp_entries: set[str] = set()
        self._host_tmp_names: frozenset[str] | None = None
        self._bubblewrap_probe: asyncio.Task[BubblewrapProgram | None] | None = None
        session.subscribe(AgentLeft, self._on_agent_removed)

    @property
    def is_known_unavailable(self) -> bool:
        return not self._session.settings.sandbox.enabled or bool(
            self._probe_task and self._probe_task.done() and not self._create_backend
        )

    def start_probe(self) -> asyncio.Task[SandboxStatus]:
        self._probe_task = self._probe_task or self._session.run_in_background(self._run_probe())
        return self._probe_task

    async def get_status(self) -> SandboxStatus:
        probe = self.start_probe()
        return probe.result() if probe.done() else await asyncio.shield(probe)

    def create_confinement(self, agent: Agent, run: RunAccess, is_read_only: bool) -> Confinement:
        """Create the confinement of `run`. `get_status` must have succeeded. A subagent shares its root's sandbox."""
        from harness_tui.core.safety.sandbox.agent_sandbox import AgentSandbox
        from harness_tui.core.safety.sandbox.command_confinement import CommandConfinement
        from harness_tui.core.safety.sandbox.quarantine import ProtectedPathMonitor

        owner, session = get_root_agent(agent), self._session
        if owner.name not in self._agent_sandboxes:
            assert self._create_backend
            backend = self._create_backend(session.settings.sandbox.network)
            path_monitor = ProtectedPathMonitor(
                self._executor, session.paths.output_directory / "set-aside", self._exempt_paths
            )
            self._agent_sandboxes[owner.name] = AgentSandbox(
                owner, self._executor, backend, path_monitor, self._emit_ports_changed, self._authorize_connection
            )
            self._agent_sandboxes[owner.name].is_on_users_machine = self.is_on_users_machine
            self._file_policy.temp_directories[owner.name] = [
                str(backend.temp_directory),
                str(backend.private_tmp),
            ]
        if not self._is_monitoring():
            self._exempt_paths.clear()
        return CommandConfinement(
            agent,
            run,
            is_read_only,
            self._agent_sandboxes[owner.name],
            self._visible_tmp_entries,
            self._rule_set,
            self._file_policy,
            self._get_sensitive_files(),
        )

    def record_host_tmp(self) -> frozenset[str]:
        """Return the names that /tmp had at the first call. An unsandboxed check does not see files made later."""
        if self._host_tmp_names is None:
            self._host_tmp_names = frozenset(os.listdir("/tmp") if os.access("/tmp", os.R_OK) else ())  # noqa: PTH208
        return self._host_tmp_names

    async def isolate_check(self, agent: Agent, run: RunAccess, is_sandboxed: bool) -> CheckIsolation:
        """Create the isolation for one check, which the caller must close."""
        from harness_tui.core.safety.sandbox.check_sandbox import (
            SandboxedIsolation,
            UnsandboxedIsolation,
            find_bubblewrap,
        )
        from harness_tui.core.safety.sandbox.quarantine import ProtectedPathMonitor

        session = self._session
        paths, settings = session.paths, session.settings.sandbox
        if is_sandboxed:
            assert self._create_backend
            path_monitor = ProtectedPathMonitor(
                self._executor, paths.output_directory / "set-aside", self._exempt_paths
            )
            return SandboxedIsolation(
                agent,
                run,
                self._create_backend(settings.network),
                path_monitor,
                self._executor,
                self._rule_set,
                self._file_policy,
                self._get_sensitive_files(),
                self._authorize_connection,
            )
        bubblewrap = None
        if settings.enabled and not _SETUID_PROGRAM.search(run.command):
            self._bubblewrap_probe = self._bubblewrap_probe or session.run_in_background(
                find_bubblewrap(self._executor)
            )
            bubblewrap = await asyncio.shield(self._bubblewrap_probe)
        required_paths = [*map(str, (paths.workspace, paths.home, paths.state))]
        return UnsandboxedIsolation(bubblewrap, self.record_host_tmp(), required_paths)

    def create_server_sandbox(
        self, agent: Agent, root: Path, argv: Sequence[str], denied_paths: Collection[str]
    ) -> ServerSandbox:
        """Create the sandbox of the server `argv`, which the caller closes. `get_status` must have succeeded."""
        from harness_tui.core.safety.sandbox.quarantine import ProtectedPathMonitor
        from harness_tui.core.safety.sandbox.server_sandbox import OfflineSandbox, ServerConfinement

        assert self._create_backend
        path_monitor = ProtectedPathMonitor(self._executor, self._session.paths.output_directory / "set-aside", set())
        sandbox = OfflineSandbox(agent, self._executor, self._create_backend(False), path_monitor, lambda: None, None)
        sandbox.denied_paths = denied_paths
        return ServerConfinement(
            agent,
            RunAccess("true", root),  # no shell line names its inputs
            True,
            sandbox,
            {get_top_level_entry(word) for word in argv if word.startswith("/tmp/")},
            self._rule_set,
            self._file_policy,
            self._get_sensitive_files(),
        )

    def record_permitted_access(self, agent: Agent, access: Read | WriteAccess | RunAccess) -> None:
        """Exempt the paths of a permitted `access` from quarantine, and keep them visible in /tmp."""
        if isinstance(access, RunAccess):
            referenced_names = [
                name
                for name in (*CONFIGURATION_NAMES, ".env")
                if name.strip(".") in access.command and self._is_monitoring()
            ]
            self._exempt_paths.update(access.working_directory / name for name in referenced_names)
            return
        workspace = self._rule_set.path_classifier.workspace
        for path in access.paths if isinstance(access, WriteAccess) else [access.path]:
            text = os.path.normpath(path)
            if text.startswith("/tmp/") and not text.startswith((workspace, "/tmp/harness-")):
                self._visible_tmp_entries.add(get_top_level_entry(text))
            if isinstance(access, WriteAccess) and "/." in text and self._is_monitoring():
                self._exempt_paths.update(
                    each for each in (Path(text), *Path(text).parents) if each.name.startswith(".")
                )

    def check_private_tmp_path(self, agent: Agent, path: Path) -> None:
        """Raise `HarnessError` with the host path if `path` exists only in the agent's private /tmp."""
        agent_sandbox = self._agent_sandboxes.get(get_root_agent(agent).name)
        if agent_sandbox and path.is_relative_to("/tmp") and not path_lookup.has_entry(path):
            private_path = agent_sandbox.backend.private_tmp / path.relative_to("/tmp")
            if path_lookup.has_entry(private_path):
                raise HarnessError(f"Commands have a /tmp of their own. To this tool, that file is {private_path}")

    def _is_monitoring(self) -> bool:
        return any(each.path_monitor.is_watching for each in self._agent_sandboxes.values())

    async def _run_probe(self) -> SandboxStatus:
        from harness_tui.core.safety.sandbox.probe import select_backend

        status, self._create_backend = await select_backend(self._executor, self._session.config)
        self._session.emit(status)
        if status.error and self._session.settings.sandbox.enabled:
            self._session.emit_alert(f"There is no sandbox, so commands need approval: {status.error} {status.remedy}")
        return status

    def _emit_ports_changed(self) -> None:
        self._session.emit(PortsChanged(tuple(port for each in self._agent_sandboxes.values() for port in each.ports)))

    def _on_agent_removed(self, event: AgentLeft) -> None:
        if self._session.running and event.agent not in self._session.agents and event.agent in self._agent_sandboxes:
            del self._file_policy.temp_directories[event.agent]
            self._session.run_in_background(self._agent_sandboxes.pop(event.agent).close())

    async def close_sandboxes(self) -> None:
        if self._probe_task:
            await asyncio.wait([self._probe_task])  # so that it removes its temporary directory
        await asyncio.gather(*(each.close() for each in self._agent_sandboxes.values()))
