"""Queries a search endpoint that answers a GET request with JSON, as SearXNG and Brave Search do."""

import asyncio
import html
import importlib
import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import msgspec

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.exchange import WebSource
from harness_tui.core.models.providers import validate_key
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.web import SearchEndpointSettings

TIMEOUT_SECONDS = 30
MAX_BODY_BYTES = 2 * 10**6
_RESULT_LIST_KEYS = ("results", "organic", "organic_results", "items")
_HIGHLIGHT_TAG = re.compile(r"</?strong>")
_STATUS_HINTS = {
    401: "check `web.search.api_key_env`",
    403: "check the key; SearXNG needs `json` under `search.formats` in its settings",
    429: "its rate limit is reached",
}


async def query_endpoint(endpoint: SearchEndpointSettings, query: str, config: Config) -> list[WebSource]:
    """Return the results for `query`. Raises `HarnessError` if the request fails or the response is not understood.

    Messages name only the host, since the URL may contain a key. Redirects are not followed for the same reason.
    """
    await asyncio.to_thread(importlib.import_module, "httpx2")
    import httpx2

    from harness_tui.core.proxy_transport import ProxyRoutingTransport

    host, body = endpoint.host, bytearray()
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(transport=ProxyRoutingTransport(config.env), timeout=None, trust_env=False) as client,
            client.stream("GET", build_url(endpoint.url, query), headers=_build_headers(endpoint, config)) as response,
        ):
            if not response.is_success:
                hint = _STATUS_HINTS.get(response.status_code, "check the URL in `web.search`")
                raise HarnessError(f"{host} answered HTTP {response.status_code}; {hint}.", "unavailable")
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HarnessError(f"{host} sent more than {MAX_BODY_BYTES // 10**6} MB.", "limit_exceeded")
    except TimeoutError:
        raise HarnessError(f"The search at {host} timed out after {TIMEOUT_SECONDS} s.", "timeout") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise HarnessError(f"The search at {host} failed with {type(error).__name__}.", "unavailable") from None
    return parse_results(bytes(body), host)


def build_url(template: str, query: str) -> str:
    """Replace `{query}` in `template`. Without one, add the parameters of SearXNG and Brave."""
    if "{query}" in template:
        return template.strip().replace("{query}", quote(query, safe=""))
    parts = urlsplit(template.strip())
    defaults = {} if parts.hostname == "api.search.brave.com" else {"format": "json"}
    parameters = defaults | dict(parse_qsl(parts.query)) | {"q": query}
    return parts._replace(path=parts.path if parts.path.strip("/") else "/search", query=urlencode(parameters)).geturl()


def _build_headers(endpoint: SearchEndpointSettings, config: Config) -> dict[str, str]:
    headers = {"Accept": "application/json"}
    if name := endpoint.api_key_env:
        if not (key := validate_key(config.get_variable(name), name)):
            raise HarnessError(f"The variable {name}, which `web.search.api_key_env` names, is not set.", "unavailable")
        is_bearer = endpoint.api_key_header.lower() == "authorization"
        headers[endpoint.api_key_header] = f"Bearer {key}" if is_bearer else key
    return headers


def parse_results(body: bytes, host: str) -> list[WebSource]:
    """Return the results in `body`, each URL once. Raises `HarnessError` if `body` is not a search response."""
    try:
        response = msgspec.json.decode(body.decode("utf-8-sig", "replace"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise HarnessError(f"{host} did not answer with a JSON object; check `web.search`.", "unavailable") from None
    is_brave = response.get("type") == "search" or "web" in response
    container = response["web"] if isinstance(response.get("web"), dict) else response
    items = next((container[key] for key in _RESULT_LIST_KEYS if isinstance(container.get(key), list)), None)
    if items is None and not is_brave:  # Brave omits an empty list
        raise HarnessError(f"The JSON from {host} has no `results` list; check `web.search`.", "unavailable")
    if not items and response.get("unresponsive_engines"):
        raise HarnessError(f"The search engines behind {host} did not respond.", "unavailable")
    sources: dict[str, WebSource] = {}
    for item in items or ():
        if isinstance(item, dict) and (url := _get_string(item, "url", "link")):
            texts = _get_string(item, "title"), _get_string(item, "content", "description", "snippet")
            title, snippet = (html.unescape(_HIGHLIGHT_TAG.sub("", text)) if is_brave else text for text in texts)
            sources.setdefault(url, WebSource(url, title, snippet))
    return list(sources.values())


def _get_string(item: dict[str, Any], *keys: str) -> str:
    return next((item[key] for key in keys if isinstance(item.get(key), str)), "")
