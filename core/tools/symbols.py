"""find_symbol, which is offered only in a project that has a language server."""

import dataclasses
from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta

from harness_tui.core.agent.access import Read
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.diagnostics.formatting import format_locations
from harness_tui.core.diagnostics.reporter import DiagnosticsReporter
from harness_tui.core.host.diagnostics import AnalysisScope
from harness_tui.core.host.files import FileTarget
from harness_tui.core.text import pluralize
from harness_tui.core.tools.targets import resolve_target


class FindSymbolArgs(Args, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=500)]
    path: str = "."
    references: bool = False


class SymbolTools:
    def __init__(self, session: Session, reporter: DiagnosticsReporter) -> None:
        self._session = session
        self._reporter = reporter
        self._targets: WeakKeyDictionary[Call, FileTarget] = WeakKeyDictionary()  # from authorization to execution
        description = "Find where a name (or Class.method) is defined, or its references."
        self._tool = Tool("find_symbol", description, FindSymbolArgs, "read", self._find_symbol, self._prepare_search)

    @property
    def tools(self) -> list[AnyTool]:
        return [self._tool]

    async def hide_tool_if_unavailable(self) -> None:
        session = self._session
        scope = AnalysisScope("lead", session.paths.workspace, session.settings.language_servers)
        if not await session.host.diagnostics.list_servers(scope):
            session.add_tools(dataclasses.replace(self._tool, agent_kinds=frozenset()))

    async def resolve_missing_tool(self, call: Call) -> AnyTool | None:
        """The project may have gained source files or a server since the session opened."""
        if call.request.name != self._tool.name or not call.agent.role.allows_tool(self._tool):
            return None
        has_server = await call.agent.host.diagnostics.list_servers(await self._reporter.build_scope(call.agent))
        return self._tool if has_server else None

    async def _prepare_search(self, call: Call, args: FindSymbolArgs) -> list[Read]:
        target = self._targets[call] = await resolve_target(call, args.path or ".")
        return [Read(target.path)]

    async def _find_symbol(self, call: Call, args: FindSymbolArgs) -> ToolOutcome:
        agent = call.agent
        scope = await self._reporter.build_scope(agent)
        locations = await agent.host.diagnostics.find_symbol(scope, args.name, self._targets.pop(call), args.references)
        if not locations:
            return ToolOutcome(f"No definition of {args.name} was found. grep also finds text.", summary="not found")
        text = format_locations(locations, agent.working_directory, call.session.config.redactor.redact)
        return ToolOutcome(text, summary=pluralize(len(locations), "reference" if args.references else "definition"))
