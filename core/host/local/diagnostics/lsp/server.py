"""The process of one language server, kept in step with the files on disk."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.diagnostics import AnalysisScope
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerLaunch, get_extension
from harness_tui.core.host.local.diagnostics.lsp.client import LanguageClient
from harness_tui.core.host.local.diagnostics.lsp.connection import ServerError
from harness_tui.core.host.local.diagnostics.python_imports import find_virtual_environment, is_environment_selected
from harness_tui.core.host.local.diagnostics.sources import SourceSnapshot, take_snapshot
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.process import Process
from harness_tui.core.host.policy import HostPolicy, ServerSandbox

_MAX_STDERR_BYTES = 2000
_SCAN_INTERVAL_FACTOR = 50  # an optional scan of a large project takes at most 2% of the time
_FAST_SCAN_SECONDS = 0.02


class LanguageServer:
    """It starts on first use, and restarts when the project's configuration, packages or hidden files change."""

    def __init__(self, launch: ServerLaunch, executor: Executor, policy: HostPolicy) -> None:
        self.launch = launch
        self.snapshot = SourceSnapshot({}, {})
        self.process: Process | None = None
        self.has_python_environment = False
        self._executor = executor
        self._policy = policy
        self._client: LanguageClient | None = None
        self._sandbox: ServerSandbox | None = None
        self._exit_watcher: asyncio.Task[None] | None = None
        self._hidden_paths: frozenset[str] = frozenset()
        self._denied_paths: frozenset[str] = frozenset()  # by the rules of the agent that last connected
        self._next_scan_time = 0.0

    @property
    def is_scan_due(self) -> bool:
        return time.monotonic() >= self._next_scan_time

    @property
    def is_connected(self) -> bool:
        return bool(self._client and not self._client.connection.close_reason)

    async def connect(self, scope: AnalysisScope, should_scan: bool = True) -> LanguageClient:
        """Return the client of a running server. With `should_scan`, it knows the current files.

        Raises `ServerError`.
        """
        denied_paths = self._select_sources(
            await self._policy.list_denied_paths(scope.agent_name, scope.working_directory)
        )
        client = self._client if self.is_connected and denied_paths == self._denied_paths else None
        if client and not should_scan:
            return client
        before = self.snapshot
        start_time = time.monotonic()
        self.snapshot = await asyncio.to_thread(take_snapshot, self.launch.root, self.launch.settings.language_ids)
        if (duration := time.monotonic() - start_time) > _FAST_SCAN_SECONDS:
            self._next_scan_time = time.monotonic() + _SCAN_INTERVAL_FACTOR * duration
        if client:
            client.notify_file_changes(before.sources, self.snapshot.sources)
            is_same_environment = before.environment == self.snapshot.environment
            if is_same_environment and await self._list_hidden_sources(scope) <= self._hidden_paths:
                return client
        await self.stop()
        self._denied_paths = denied_paths
        try:
            return await self._start(scope)
        except BaseException:
            self.disconnect("it did not start")
            raise

    def disconnect(self, reason: str) -> None:
        """Fail the pending requests with `reason`. The process runs until `stop` or the next `connect`."""
        if self._client:
            self._client.close(reason)

    async def stop(self) -> None:
        """End the process without an LSP shutdown: it has nothing to save."""
        self.disconnect("it was stopped")
        if self._sandbox:  # first, since its namespace would wait for orphans that a kill leaves unreaped
            await self._sandbox.close()
        if self.process and self._exit_watcher:
            self.process.kill()
            await asyncio.shield(self._exit_watcher)
        self.process = None
        self._client = None
        self._sandbox = None

    async def _list_hidden_sources(self, scope: AnalysisScope) -> frozenset[str]:
        return self._select_sources(await self._policy.list_hidden_paths(scope.working_directory))

    def _select_sources(self, paths: Iterable[str]) -> frozenset[str]:
        """Return the `paths` that the server could quote in a message: sources, JSON modules and directories."""
        extensions = [*self.launch.settings.language_ids]
        extensions += [".json"] * (".js" in extensions or ".ts" in extensions)
        return frozenset(path for path in paths if get_extension(path, extensions) or path.endswith("/"))

    async def _start(self, scope: AnalysisScope) -> LanguageClient:
        launch = self.launch
        stderr = bytearray()

        def collect_stderr(data: bytes) -> None:
            stderr[:] = (stderr + data)[-_MAX_STDERR_BYTES:]

        def write_input(data: bytes) -> None:
            process.write(data)

        client = LanguageClient(launch, write_input)
        env = self._build_environment(scope)
        self.has_python_environment = is_environment_selected(self._executor.build_environment(env))
        try:
            self._hidden_paths = await self._list_hidden_sources(scope)
            self._sandbox = await self._policy.create_server_sandbox(
                scope.agent_name, launch.root, launch.argv, self._denied_paths
            )
            if not self._sandbox and (launch.needs_sandbox or self._hidden_paths or self._denied_paths):
                raise ServerError("it needs the sandbox, which is not available")
            process = self.process = await self._executor.start(
                launch.argv,
                launch.root,
                client.connection.feed,
                collect_stderr,
                env=env,
                stdin=None,
                confinement=self._sandbox,
            )
        except (HarnessError, OSError) as error:
            raise ServerError(str(error).rstrip(".")) from None

        async def watch_exit() -> None:
            status = await process.wait()
            client.close(f"it exited with status {status}: {stderr.decode(errors='replace').strip()}".rstrip(": "))

        self._client = client
        self._exit_watcher = asyncio.create_task(watch_exit())
        await client.initialize()
        return client

    def _build_environment(self, scope: AnalysisScope) -> Mapping[str, str]:
        env = dict(scope.env)
        if virtual_env := find_virtual_environment(self.launch.root):
            env["VIRTUAL_ENV"] = str(virtual_env)
            if self._sandbox:  # pyright finds packages through the `python` on PATH
                env["PATH"] = f"{virtual_env}/bin:{self._executor.build_environment(env).get('PATH', '')}"
        return env | self.launch.settings.env
