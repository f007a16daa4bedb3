"""The sandbox of one language server: it hides what a command's does, is read-only and has no network."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.safety.sandbox.agent_sandbox import AgentSandbox
from harness_tui.core.safety.sandbox.command_confinement import CommandConfinement
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.settings.safety import SandboxSettings


class ServerConfinement(CommandConfinement):
    """Implements `ServerSandbox`."""

    async def close(self) -> None:
        await self._agent_sandbox.backend.close()


class OfflineSandbox(AgentSandbox):
    denied_paths: Collection[str] = ()  # hidden in addition to the session's

    def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AbstractAsyncContextManager[LaunchSpec]:
        filesystem_policy.restrict_access((path.rstrip("/") for path in self.denied_paths), "hide")
        offline_settings = replace(settings, network=False, unix_sockets=False)
        return super().wrap_launch(launch, filesystem_policy, offline_settings, required_paths)

    def handle_command_start(self, command: object) -> None:
        """Nothing is polled, since a server creates no protected file and its ports are not for the user."""
