"""The providers' hosted web search tools: their definitions, and the sources that their replies report."""

from msgspec.structs import replace

from harness_tui.core.models.exchange import WebSource
from harness_tui.core.models.messages import Json

SEARCH_PRICE_USD = 0.01  # the list price of one search, at Anthropic and at OpenAI
MAX_SEARCHES_PER_REQUEST = 3

# Later versions of Anthropic's tool filter results through code execution, which the small models lack.
ANTHROPIC_SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search", "max_uses": MAX_SEARCHES_PER_REQUEST}
# Without `user_location`, OpenAI localises results to the United States.
OPENAI_SEARCH_TOOL = {"type": "web_search", "user_location": {"type": "approximate"}}


class HostedSearchLog:
    """Collects the searches of one reply."""

    def __init__(self) -> None:
        self.search_count = 0
        self.error = ""  # the code of the last failed search
        self._sources: dict[str, WebSource] = {}  # by URL
        self._cited_urls: set[str] = set()

    def list_sources(self) -> tuple[WebSource, ...]:
        """Return each source once, with the cited ones first."""
        return tuple(sorted(self._sources.values(), key=lambda source: source.url not in self._cited_urls))

    def record_anthropic_result(self, block: Json) -> None:
        """Record a `web_search_tool_result` block. Its `content` is an object if the search failed, which is free."""
        if isinstance(content := block.get("content") or [], dict):
            self.error = str(content.get("error_code") or "unavailable")
            return
        self.search_count += 1
        for result in content:
            self._add_source(result)

    def record_openai_call(self, item: Json) -> None:
        """Record a finished `web_search_call` item. Its other actions, such as opening a page, are free."""
        action = item.get("action") or {}
        if item.get("status") == "failed":
            self.error = "unavailable"
        elif action.get("type", "search") == "search":
            self.search_count += 1
        for source in (*(item.get("results") or ()), *(action.get("sources") or ())):
            self._add_source(source)

    def record_citation(self, citation: Json) -> None:
        self._add_source(citation)
        self._cited_urls.add(str(citation.get("url")))

    def _add_source(self, fields: Json) -> None:
        if isinstance(url := fields.get("url"), str):
            old = self._sources.get(url, WebSource(url))
            snippet = old.snippet or str(fields.get("cited_text") or fields.get("snippet") or "")
            self._sources[url] = replace(old, title=old.title or str(fields.get("title") or ""), snippet=snippet)
