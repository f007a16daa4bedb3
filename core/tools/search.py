"""glob and grep. Both omit the files that the agent cannot read without approval."""

from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta

from harness_tui.core.agent.access import Read
from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.host.search import SearchRequest
from harness_tui.core.tools.targets import resolve_target


class GlobArgs(Args, frozen=True):
    pattern: Annotated[str, Meta(min_length=1)]


class GrepArgs(Args, frozen=True):
    pattern: Annotated[str, Meta(min_length=1)]
    path: str = "."
    glob: str = ""
    context: Annotated[int, Meta(ge=0)] = 0


class SearchTools:
    def __init__(self) -> None:
        self._requests: WeakKeyDictionary[Call, SearchRequest] = WeakKeyDictionary()  # from authorization to execution

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "glob",
                "List files by pattern, like src/**/*.py. Skips what git ignores.",
                GlobArgs,
                "read",
                self._run_glob,
                self._prepare_glob,
            ),
            Tool(
                "grep",
                "Find lines by regular expression; (?i) ignores case. Skips what git ignores.",
                GrepArgs,
                "read",
                self._run_grep,
                lambda call, args: self._prepare_search(call, args.path or ".", args.pattern),
            ),
        ]

    async def _prepare_glob(self, call: Call, args: GlobArgs) -> list[Read]:
        base, pattern = await call.agent.host.search.split_glob(args.pattern, call.agent.working_directory)
        return await self._prepare_search(call, base, pattern)

    async def _prepare_search(self, call: Call, raw_path: str, pattern: str) -> list[Read]:
        target = await resolve_target(call, raw_path)
        self._requests[call] = SearchRequest(call.agent.name, target, pattern, call.max_chars)
        return [Read(target.path)]

    async def _run_glob(self, call: Call, args: GlobArgs) -> ToolOutcome:
        report = await call.agent.host.search.find_files(self._requests.pop(call))
        return ToolOutcome(report.text, summary=report.summary)

    async def _run_grep(self, call: Call, args: GrepArgs) -> ToolOutcome:
        agent, request = call.agent, self._requests.pop(call)
        report = await agent.host.search.find_lines(request, agent.working_directory, args.glob, args.context)
        return ToolOutcome(report.text, summary=report.summary)
