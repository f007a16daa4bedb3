"""The isolation of one check: a single-use sandbox or, for an unsandboxed check, only private namespaces."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.host.confinement import Confinement, LaunchSpec
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.network import ConnectionAuthorizer
from harness_tui.core.safety.permissions.decision import get_read_only_reason
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import get_top_level_entry, is_within
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.sandbox.agent_sandbox import AgentSandbox
from harness_tui.core.safety.sandbox.backend import SandboxBackend
from harness_tui.core.safety.sandbox.bubblewrap import BubblewrapBackend, pass_script_in_environment
from harness_tui.core.safety.sandbox.command_confinement import CommandConfinement
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.mounts import MountOptions
from harness_tui.core.safety.sandbox.quarantine import ProtectedPathMonitor
from harness_tui.core.safety.sandbox.relocation import CheckoutRelocation
from harness_tui.core.safety.sandbox.seatbelt import SeatbeltBackend, list_server_ports
from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService
from harness_tui.core.settings.safety import SandboxSettings

_NAMESPACE_OPTIONS = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent")
_PROBE_TIMEOUT_SECONDS = 30
_MIN_EPHEMERAL_PORT = 49152  # on macOS; a check cannot know such a port of another program
_HOST_TMP_NAME = ".host-tmp"


@dataclass(frozen=True)
class BubblewrapProgram:
    path: str
    has_overlays: bool


class CheckIsolation(Protocol):
    can_mount: bool
    has_overlays: bool
    is_sandboxed: bool

    def create_confinement(self, relocation: CheckoutRelocation | None) -> Confinement:
        """Return the confinement of the check. With `relocation`, its copy replaces the main checkout."""

    async def has_new_servers(self) -> bool:
        """After the check has ended, return whether the sandbox let it reach a server that started meanwhile."""

    async def close(self) -> None:
        """Release the namespaces and delete the temporary files."""


class SandboxedIsolation:
    """Applies the same filesystem policy and environment as for the agent's commands, in a separate sandbox."""

    is_sandboxed = True

    def __init__(
        self,
        agent: Agent,
        run: RunAccess,
        backend: SandboxBackend,
        path_monitor: ProtectedPathMonitor,
        executor: Executor,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        sensitive_files: SensitiveFileService,
        authorize_connection: ConnectionAuthorizer | None,
    ) -> None:
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._sensitive_files = sensitive_files
        self._agent = agent
        self._run = run
        self._agent_sandbox = _CheckSandbox(agent, executor, backend, path_monitor, lambda: None, authorize_connection)
        self.can_mount = isinstance(backend, BubblewrapBackend)
        self.has_overlays = backend.supports_overlays

    def create_confinement(self, relocation: CheckoutRelocation | None) -> Confinement:
        self._agent_sandbox.relocation = relocation
        is_read_only = bool(get_read_only_reason(self._agent))
        return _CheckConfinement(
            self._agent,
            self._run,
            is_read_only,
            self._agent_sandbox,
            set(),
            self._rule_set,
            self._file_policy,
            self._sensitive_files,
        )

    async def has_new_servers(self) -> bool:
        backend = self._agent_sandbox.backend
        if not isinstance(backend, SeatbeltBackend) or self._rule_set.settings.sandbox.network:
            return False
        ports = await asyncio.to_thread(list_server_ports)
        return any(port < _MIN_EPHEMERAL_PORT for port in ports - backend.denied_ports - {backend.proxy_port})

    async def close(self) -> None:
        await self._agent_sandbox.close()


class _CheckConfinement(CommandConfinement):
    def _format_remedy(self, hints: list[str]) -> str:
        return (
            "Each check has a fresh sandbox, so it must start its own servers. "
            "If it needs more access, the lead can give the task an unsandboxed check."
        )


class _CheckSandbox(AgentSandbox):
    relocation: CheckoutRelocation | None = None

    @asynccontextmanager
    async def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AsyncIterator[LaunchSpec]:
        if isinstance(self.backend, SeatbeltBackend):  # it has no network namespace
            self.backend.denied_ports = await asyncio.to_thread(list_server_ports)
        if relocation := self.relocation:
            # The check cannot write to the main checkout, so new files there are the user's. The monitor and the
            # review of the command, which reads the original policy, must not attribute them to the check.
            self.path_monitor.stop_watching()
            original_policy, filesystem_policy = filesystem_policy, deepcopy(filesystem_policy)
            for path, access in original_policy.access_by_path.items():
                if access == "write" and is_within(path, relocation.root):
                    original_policy.access_by_path[path] = "read"
            filesystem_policy.access_by_path.pop(str(self._agent.session.paths.workspace), None)
            if isinstance(self.backend, BubblewrapBackend):
                relocation.adapt_policy_for_mounts(filesystem_policy, self.backend.supports_overlays)
                self.backend.translate_mounts = relocation.translate_mounts
            else:
                relocation.adapt_policy_without_mounts(filesystem_policy)
        async with super().wrap_launch(launch, filesystem_policy, settings, required_paths) as wrapped:
            yield wrapped

    def _sync_port_forwarders(self, backend: BubblewrapBackend, ports: set[int]) -> None:
        """A check's ports are not forwarded to the user's localhost."""


class UnsandboxedIsolation:
    """Gives the check a fresh TMPDIR and, with bubblewrap, its own processes, /tmp and mounts. It hides nothing."""

    is_sandboxed = False

    def __init__(
        self, bubblewrap: BubblewrapProgram | None, host_tmp_names: Collection[str], required_paths: Sequence[str]
    ) -> None:
        """`host_tmp_names` are the entries of /tmp to show. `required_paths` keep their canonical names."""
        self._bubblewrap = bubblewrap
        self._host_tmp_names = host_tmp_names
        self._required_paths = required_paths
        self._directory = Path(tempfile.mkdtemp(prefix="harness-")).resolve()
        self._relocation: CheckoutRelocation | None = None
        self.can_mount = bubblewrap is not None
        self.has_overlays = bubblewrap is not None and bubblewrap.has_overlays

    def create_confinement(self, relocation: CheckoutRelocation | None) -> Confinement:
        self._relocation = relocation
        return self

    @asynccontextmanager
    async def wrap_launch(self, launch: LaunchSpec) -> AsyncIterator[LaunchSpec]:
        temp_directory = self._directory / "t"
        temp_directory.mkdir()
        launch = replace(launch, env={**launch.env, "TMPDIR": str(temp_directory)})
        if self._bubblewrap:
            mounts = await asyncio.to_thread(self._create_private_tmp)
            mounts += self._relocation.list_unsandboxed_mounts(self.has_overlays) if self._relocation else []
            options = (*_NAMESPACE_OPTIONS, *chain(*mounts), "--chdir", str(launch.cwd))
            launch = pass_script_in_environment(launch, (self._bubblewrap.path, *options))
        yield launch

    async def review_result(self, status: int | None, output: str, is_job: bool) -> str:
        return ""

    async def has_new_servers(self) -> bool:
        return False

    async def close(self) -> None:
        await asyncio.to_thread(shutil.rmtree, self._directory, ignore_errors=True)

    def _create_private_tmp(self) -> list[MountOptions]:
        """Return the mounts of a private /tmp. Host entries are linked, since thousands of mounts would be slow."""
        if "/tmp" in self._required_paths:
            return []
        private_tmp = self._directory / "tmp"
        private_tmp.mkdir()
        top_level_entries = {
            get_top_level_entry(path)
            for path in (*self._required_paths, str(self._directory))
            if is_within(path, "/tmp")
        }
        with os.scandir("/tmp") as entries:
            for entry in entries:
                with suppress(OSError):
                    is_service = not (entry.is_file() or entry.is_dir()) or entry.stat().st_uid != os.getuid()
                    if entry.path not in top_level_entries and (entry.name in self._host_tmp_names or is_service):
                        (private_tmp / entry.name).symlink_to(f"{_HOST_TMP_NAME}/{entry.name}")
        mounts: list[MountOptions] = [
            ("--bind", str(private_tmp), "/tmp"),
            ("--bind", "/tmp", f"/tmp/{_HOST_TMP_NAME}"),
        ]
        return [*mounts, *(("--bind-try", top, top) for top in sorted(top_level_entries))]


async def find_bubblewrap(executor: Executor) -> BubblewrapProgram | None:
    """Return bubblewrap if it can create the namespaces of an unsandboxed check on this machine."""
    if sys.platform != "linux" or not (program := executor.find_program("bwrap")):
        return None
    with tempfile.TemporaryDirectory() as directory:
        for overlay_options in (("--overlay-src", directory, "--tmp-overlay", directory), ()):
            argv = (program, *_NAMESPACE_OPTIONS, *overlay_options, "/bin/sh", "-c", ":")
            if not (await executor.run(argv, Path("/"), timeout=_PROBE_TIMEOUT_SECONDS)).exit_code:
                return BubblewrapProgram(program, has_overlays=bool(overlay_options))
    return None
