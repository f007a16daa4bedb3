"""Implements `DiagnosticOperations` on this machine. The parsers and the LSP client load on first use."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.diagnostics import AnalysisScope, Diagnostic, DiagnosticsReport, SymbolLocation
from harness_tui.core.host.files import FileTarget
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerCatalog
from harness_tui.core.host.local.files.operations import verify_target
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.settings.config import Config

if TYPE_CHECKING:
    from harness_tui.core.host.local.diagnostics.analyzer import ServerAnalyzer
    from harness_tui.core.host.local.diagnostics.server_check import ServerCheck
    from harness_tui.core.host.local.diagnostics.syntax.checker import SyntaxVerdict
    from harness_tui.core.host.local.diagnostics.syntax.late_checks import LateSyntaxChecks

_MAX_IN_PROCESS_CHARS = 100_000  # `compile` holds the GIL, for about 30 ms at this size
_PARSER_TIMEOUT_SECONDS = 10
_FLOW_PRAGMA_CHARS = 2000  # TypeScript's servers report each Flow annotation as an error


@dataclass
class _AgentEdits:
    scope: AnalysisScope
    late_syntax_checks: LateSyntaxChecks
    baseline: tuple[Path, str] | None = None  # of the edit in progress
    # The text of each file from before the agent broke its syntax. A server gets it once the file parses again.
    held_baselines: dict[Path, str] = field(default_factory=dict)
    start_task: asyncio.Task[ServerCheck | None] | None = None  # of the latest edit

    @property
    def is_pending(self) -> bool:
        return self.late_syntax_checks.is_pending or bool(self.start_task and not self.start_task.done())

    async def stop_tasks(self) -> None:
        await self.late_syntax_checks.cancel()
        if self.start_task:
            await asyncio.wait([self.start_task])


class LocalDiagnosticOperations:
    """See `DiagnosticOperations` for each method."""

    def __init__(self, config: Config, executor: Executor, policy: HostPolicy) -> None:
        self._config = config
        self._executor = executor
        self._policy = policy
        self._edits: dict[str, _AgentEdits] = {}
        self._analyzer: ServerAnalyzer | None = None

    @cached_property
    def _catalog(self) -> ServerCatalog:
        directories = self._config.env.get("PATH", "").split(os.pathsep)
        search_path = os.pathsep.join(each for each in directories if each.startswith("/"))
        return ServerCatalog(search_path, self._executor.find_program, self._config.settings.diagnostics.detect_servers)

    async def list_servers(self, scope: AnalysisScope) -> tuple[str, ...]:
        if configured := tuple(name for name in self._catalog.list_definitions(scope) if name in scope.servers):
            return configured
        has_sandbox = self._config.settings.sandbox.enabled
        launches = self._catalog.list_project_servers(scope)
        return tuple({launch.name: None for launch in launches if has_sandbox or not launch.needs_sandbox})

    async def record_baseline(self, scope: AnalysisScope, target: FileTarget) -> None:
        from harness_tui.core.host.local.diagnostics.sources import read_source
        from harness_tui.core.host.local.diagnostics.syntax.checker import has_parser
        from harness_tui.core.host.local.diagnostics.syntax.late_checks import LateSyntaxChecks

        edits = self._edits.setdefault(scope.agent_name, _AgentEdits(scope, LateSyntaxChecks(self._check_syntax)))
        edits.scope = scope
        edits.baseline = None
        path = target.real_path
        if has_parser(path) or any(self._catalog.iter_launches(scope, path)):
            text = read_source(path)
            edits.baseline = None if text is None else (path, text)

    async def check_change(self, agent_name: str, timeout: float, should_defer: bool = False) -> DiagnosticsReport:
        from harness_tui.core.host.local.diagnostics.sources import read_source
        from harness_tui.core.host.local.diagnostics.syntax.late_checks import is_slow_to_parse

        deadline = time.monotonic() + timeout
        if not (edits := self._edits.get(agent_name)) or not edits.baseline:
            return self._build_report(agent_name)
        path, old_text = edits.baseline
        edits.baseline = None
        if (new_text := read_source(path)) is None or new_text == old_text:
            return self._build_report(agent_name)
        late_checks = edits.late_syntax_checks
        is_slow = late_checks.has_check(path) or is_slow_to_parse(path, max(len(old_text), len(new_text)))
        if is_slow and not any(self._catalog.iter_launches(edits.scope, path)):
            late_checks.start_check(path, old_text, new_text)
            return self._build_report(agent_name, await late_checks.take_errors(deadline - time.monotonic(), path))
        verdict = await self._check_syntax(path, old_text, new_text)
        if failure := verdict.new_failure:
            pending = self._analyzer.withdraw_change(agent_name, path) if self._analyzer else None
            edits.held_baselines.setdefault(path, old_text if pending is None else pending)
            return self._build_report(agent_name, [Diagnostic(path, failure.line, failure.column, failure.message)])
        if not verdict.is_valid and path in edits.held_baselines:
            return self._build_report(agent_name)
        baseline = edits.held_baselines.pop(path, old_text)
        has_flow_types = path.suffix in (".js", ".jsx") and "@flow" in new_text[:_FLOW_PRAGMA_CHARS]
        if has_flow_types or not any(self._catalog.iter_launches(edits.scope, path)):
            return self._build_report(agent_name)
        start = edits.start_task = asyncio.create_task(self._start_check(edits.scope, path, baseline, edits.start_task))
        await asyncio.wait([start], timeout=max(deadline - time.monotonic(), 0))
        if not (start.done() and (check := start.result())):
            return self._build_report(agent_name)
        await check.wait_until_done(deadline - time.monotonic())
        return self._build_report(agent_name, () if should_defer else check.take_errors())

    async def take_late_errors(self, agent_name: str, timeout: float = 0) -> DiagnosticsReport:
        if not (edits := self._edits.get(agent_name)):
            return self._build_report(agent_name)
        deadline = time.monotonic() + timeout
        if timeout and edits.start_task:
            await asyncio.wait([edits.start_task], timeout=timeout)
        if self._analyzer:  # nothing is taken until the waiting is over, since the caller may be cancelled
            await self._analyzer.wait_for_checks(agent_name, deadline - time.monotonic())
        errors = await edits.late_syntax_checks.take_errors(deadline - time.monotonic())
        errors += await self._analyzer.take_late_errors(agent_name) if self._analyzer else ()
        return self._build_report(agent_name, errors)

    async def find_symbol(
        self, scope: AnalysisScope, name: str, target: FileTarget, references: bool = False
    ) -> tuple[SymbolLocation, ...]:
        if not verify_target(target).exists():
            raise HarnessError(f"{target.name} does not exist. Omit path to search the project.", "not_found")
        return await (await self._load_analyzer()).find_symbol(scope, name, target, references)

    async def release_agent(self, agent_name: str) -> None:
        if edits := self._edits.pop(agent_name, None):
            await edits.stop_tasks()
        if self._analyzer:
            await self._analyzer.release_agent(agent_name)

    async def close(self) -> None:
        """Stop every server. Call it before the executor is closed."""
        await asyncio.gather(*(edits.stop_tasks() for edits in self._edits.values()))
        if self._analyzer:
            await self._analyzer.close()

    def _build_report(self, agent_name: str, errors: Sequence[Diagnostic] = ()) -> DiagnosticsReport:
        edits, analyzer = self._edits.get(agent_name), self._analyzer
        is_pending = bool(edits and edits.is_pending)
        if not analyzer:
            return DiagnosticsReport(tuple(errors), (), is_pending)
        is_pending = is_pending or analyzer.has_pending_checks(agent_name)
        return DiagnosticsReport(tuple(errors), analyzer.take_failures(agent_name), is_pending)

    async def _start_check(
        self, scope: AnalysisScope, path: Path, baseline: str, previous: asyncio.Task[ServerCheck | None] | None
    ) -> ServerCheck | None:
        """This is a task, because the first one waits for imports and the sandbox's probe."""
        if previous:
            await asyncio.wait([previous])
        return await (await self._load_analyzer()).start_check(scope, path, baseline)

    async def _check_syntax(self, path: Path, old_text: str, new_text: str) -> SyntaxVerdict:
        from harness_tui.core.host.local.diagnostics.syntax import checker

        request = checker.SyntaxRequest(os.fsencode(path).decode(errors="replace"), old_text, new_text)
        if checker.has_parser(path):
            if max(len(old_text), len(new_text)) <= _MAX_IN_PROCESS_CHARS:
                return await asyncio.to_thread(checker.check_syntax, request)
            from harness_tui.core.host.local.processes.python_call import call_in_child

            with suppress(HarnessError):
                return await call_in_child(self._executor, checker.check_syntax, request, _PARSER_TIMEOUT_SECONDS)
        return checker.SyntaxVerdict()

    async def _load_analyzer(self) -> ServerAnalyzer:
        if not self._analyzer:
            module = await asyncio.to_thread(import_module, "harness_tui.core.host.local.diagnostics.analyzer")
            self._analyzer = self._analyzer or module.ServerAnalyzer(
                self._config, self._executor, self._policy, self._catalog
            )
        return self._analyzer
