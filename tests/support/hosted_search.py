"""The hosted web search tools of the scripted model server: their request rules, and their reply formats."""

import json
from dataclasses import dataclass, field

ANTHROPIC_TYPES = ("web_search_20250305", "web_search_20260209", "web_search_20260318")
ANTHROPIC_FIELDS = {"type", "name", "max_uses", "allowed_domains", "blocked_domains", "user_location", "cache_control"}
OPENAI_TYPES = ("web_search", "web_search_2025_08_26")
OPENAI_FIELDS = {
    *("type", "filters", "search_context_size", "user_location"),
    *("external_web_access", "search_content_types"),  # Codex sends these
}
OPENAI_INCLUDES = {"web_search_call.action.sources", "web_search_call.results"}


def list_search_tools(body):
    return [tool for tool in body.get("tools") or [] if tool.get("type", "").startswith("web_search")]


def find_hosted_tool_violations(api, body):
    """Yield each reason for which `api` would reject the hosted search tool in `body`."""
    types, fields = {"anthropic": (ANTHROPIC_TYPES, ANTHROPIC_FIELDS), "responses": (OPENAI_TYPES, OPENAI_FIELDS)}.get(
        api, ((), set())
    )
    for tool in list_search_tools(body):
        if tool["type"] not in types:
            yield f"tools: unknown type {tool['type']!r}"
        if unknown_fields := tool.keys() - fields:
            yield f"tools: extra inputs are not permitted: {sorted(unknown_fields)}"
        if api == "anthropic" and tool.get("name") != "web_search":
            yield "tools: the name of the search tool must be 'web_search'"
        if tool.get("allowed_domains") and tool.get("blocked_domains"):
            yield "tools: allowed_domains cannot be used with blocked_domains"
        if api == "anthropic" and (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            yield "tool_choice: forced tool use is not supported"
        if (body.get("reasoning") or {}).get("effort") == "minimal":
            yield "web_search cannot be used with reasoning.effort 'minimal'"
    if unknown_includes := {name for name in body.get("include") or [] if "web_search" in name} - OPENAI_INCLUDES:
        yield f"include: unknown values {sorted(unknown_includes)}"


@dataclass
class HostedSearch:
    """One search that the provider runs. The reply's text cites the last of `titles_by_url`."""

    titles_by_url: dict[str, str] = field(default_factory=dict)
    error_code: str = ""

    def build_anthropic_parts(self, body):
        assert list_search_tools(body)
        call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
        results = [
            {"type": "web_search_result", "url": url, "title": title, "encrypted_content": "opaque", "page_age": None}
            for url, title in self.titles_by_url.items()
        ]
        error = {"type": "web_search_tool_result_error", "error_code": self.error_code}
        content = error if self.error_code else results
        result = {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": content}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        return [(call, call | {"input": {}}, [delta]), (result, result, [])]

    def build_anthropic_citations(self):
        fields = {"type": "web_search_result_location", "cited_text": "A quotation.", "encrypted_index": "opaque"}
        return [{"type": "citations_delta", "citation": citation | fields} for citation in self._list_citations()]

    def build_openai_item(self, body):
        assert list_search_tools(body)
        action = {"type": "search", "query": "q"}
        if "web_search_call.action.sources" in body.get("include", []):
            action["sources"] = [{"type": "url", "url": url} for url in self.titles_by_url]
        status = "failed" if self.error_code else "completed"
        return {"type": "web_search_call", "id": "ws_1", "status": status, "action": action}

    def build_openai_annotations(self):
        fields = {"type": "url_citation", "start_index": 0, "end_index": 1}
        return [citation | fields for citation in self._list_citations()]

    def _list_citations(self):
        return [{"url": url, "title": title} for url, title in self.titles_by_url.items()][-1:]
