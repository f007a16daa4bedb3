"""Gives each agent's edits and symbol searches to the language servers."""

import asyncio
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.diagnostics import AnalysisScope, Diagnostic, SymbolLocation
from harness_tui.core.host.files import FileTarget
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerCatalog, ServerLaunch, get_extension
from harness_tui.core.host.local.diagnostics.lsp.connection import ServerError
from harness_tui.core.host.local.diagnostics.lsp.pool import ServerPool
from harness_tui.core.host.local.diagnostics.lsp.server import LanguageServer
from harness_tui.core.host.local.diagnostics.server_check import ServerCheck
from harness_tui.core.host.local.diagnostics.sources import iter_files_with_words
from harness_tui.core.host.local.diagnostics.symbols import SymbolSearch, split_qualified_name
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.settings.config import Config

_SEARCH_TIMEOUT_SECONDS = 30


class ServerAnalyzer:
    def __init__(self, config: Config, executor: Executor, policy: HostPolicy, catalog: ServerCatalog) -> None:
        self.pool = ServerPool(config.settings.diagnostics, lambda launch: LanguageServer(launch, executor, policy))
        self._paths = config.paths
        self._policy = policy
        self._catalog = catalog
        self._checks: dict[str, list[ServerCheck]] = {}  # by agent name

    async def start_check(self, scope: AnalysisScope, path: Path, baseline: str) -> ServerCheck | None:
        """Check `path` against `baseline`. Return the check, unless the server is still behind with an earlier edit."""
        if not (launch := self._select_launch(scope, path, await self._policy.has_sandbox())):
            return None
        checks = self._checks.setdefault(scope.agent_name, [])
        if not (check := next((each for each in checks if each.launch == launch), None)):
            checks.append(check := ServerCheck(scope, launch, self.pool, self._policy, self._paths))
        was_running = check.is_running
        check.scope = scope
        check.add_changes({path: baseline})
        return None if was_running else check

    def withdraw_change(self, agent_name: str, path: Path) -> str | None:
        """Leave `path` out of the agent's pending checks, and return its baseline there."""
        baselines = [check.withdraw_change(path) for check in self._checks.get(agent_name, ())]
        return next((each for each in baselines if each is not None), None)

    def has_pending_checks(self, agent_name: str) -> bool:
        return any(check.is_pending for check in self._checks.get(agent_name, ()))

    async def wait_for_checks(self, agent_name: str, timeout: float) -> None:
        await asyncio.gather(*(check.wait_until_done(timeout) for check in self._checks.get(agent_name, ())))

    async def take_late_errors(self, agent_name: str) -> list[Diagnostic]:
        errors = []
        for check in tuple(self._checks.get(agent_name, ())):
            await check.repeat_if_outdated()
            errors += check.take_errors()
        return errors

    def take_failures(self, agent_name: str) -> tuple[str, ...]:
        checks = self._checks.get(agent_name, ())
        return tuple(_format_failure(check.launch, reason) for check in checks if (reason := check.take_failure()))

    async def find_symbol(
        self, scope: AnalysisScope, name: str, target: FileTarget, references: bool
    ) -> tuple[SymbolLocation, ...]:
        """See `DiagnosticOperations`."""
        if not (parts := split_qualified_name(name)):
            raise HarnessError(f"name must be an identifier, such as Parser.parse; got {name!r}.", "invalid_argument")
        root = target.real_path
        is_readable = self._policy.build_read_filter(scope.agent_name, scope.working_directory)
        search = SymbolSearch(name, root, is_readable)
        has_sandbox = await self._policy.has_sandbox()
        extensions = {name for each in self._catalog.list_definitions(scope).values() for name in each.language_ids}
        launches: dict[tuple[Path, str], ServerLaunch | None] = {}
        groups: list[tuple[ServerLaunch | None, dict[Path, str]]] = []

        def group_files() -> None:
            files = iter_files_with_words(
                root,
                self._paths,
                parts[-1:],
                lambda name: get_extension(name, extensions),
                is_readable,
                _SEARCH_TIMEOUT_SECONDS,
            )
            for path, text in files:
                if (key := (path.parent, path.suffix)) not in launches:
                    launches[key] = self._select_launch(scope, path, has_sandbox)
                if not (group := next((each for each in groups if each[0] == launches[key]), None)):
                    groups.append(group := (launches[key], {}))
                group[1][path] = text

        await asyncio.to_thread(group_files)
        is_unserved_file = root.is_file() and not self._select_launch(scope, root, has_sandbox)
        if is_unserved_file or (groups and not any(launch for launch, _ in groups)):
            raise HarnessError(
                f"No language server is available for the files that have {name}; use grep.", "unavailable"
            )
        locations: list[SymbolLocation] = []
        for launch, texts in groups:
            if launch:
                selected = await asyncio.to_thread(search.select_files, texts)
                try:
                    async with self.pool.lease_server(launch, scope.agent_name) as server:
                        locations += await search.find_locations(await server.connect(scope), selected, references)
                except ServerError as error:
                    raise HarnessError(f"{_format_failure(launch, str(error))} Use grep.", error.code) from None
        return tuple(dict.fromkeys(locations))

    async def release_agent(self, agent_name: str) -> None:
        for check in self._checks.pop(agent_name, ()):
            await check.cancel()
        await self.pool.release_agent(agent_name)

    async def close(self) -> None:
        await asyncio.gather(*(check.cancel() for checks in self._checks.values() for check in checks))
        await self.pool.close()

    def _select_launch(self, scope: AnalysisScope, path: Path, has_sandbox: bool) -> ServerLaunch | None:
        """A configured server that cannot run is selected last, so that its failure tells the user why."""
        launches = [each for each in self._catalog.iter_launches(scope, path) if not self.pool.is_disabled(each)]
        runnable = (each for each in launches if has_sandbox or not each.needs_sandbox)
        return next(runnable, None) or next((each for each in launches if each.name in scope.servers), None)


def _format_failure(launch: ServerLaunch, reason: str) -> str:
    return f"The language server {launch.name} failed: {reason.rstrip('.')}."
