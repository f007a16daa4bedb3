"""The `web_fetch` and `web_search` tools."""

from harness_tui.core.agent.access import FetchAccess
from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.web.fetcher import WebFetcher, build_initial_access
from harness_tui.core.web.search import build_search_access, is_search_available, search_web


class FetchArgs(Args, frozen=True):
    url: str


class SearchArgs(Args, frozen=True):
    query: str


def _get_required_access(call: Call, args: FetchArgs) -> list[FetchAccess]:
    return [build_initial_access(call, args.url)]


class WebTools:
    def __init__(self, fetcher: WebFetcher, tool_policies: ToolPolicyEnforcer, rule_set: PermissionRuleSet) -> None:
        self._fetcher = fetcher
        self._tool_policies = tool_policies
        self._rule_set = rule_set

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "web_fetch",
                "Read a web page as Markdown.",
                FetchArgs,
                "read",
                self._run_web_fetch,
                _get_required_access,
            ),
            Tool(
                "web_search",
                "Search the web. Cite the sources that you use.",
                SearchArgs,
                "read",
                self._run_web_search,
                lambda call, args: [build_search_access(call, args.query)],
                is_supported=is_search_available,
            ),
        ]

    async def _run_web_fetch(self, call: Call, args: FetchArgs) -> ToolOutcome:
        return await self._fetcher.fetch_url(call, args.url)

    async def _run_web_search(self, call: Call, args: SearchArgs) -> ToolOutcome:
        """A deny rule without a pattern disables `web_fetch`, and names no site to omit."""
        rules = [*self._rule_set.get_rules("deny"), *self._tool_policies.list_deny_rules(call.agent)]
        return await search_web(
            call, args.query, lambda url: any(rule.pattern and rule.matches_url(url) for rule in rules)
        )
