"""An HTTP transport for clients that reach several hosts. It imports `httpx2`, so import it on use."""

import os
import ssl
from collections.abc import Mapping
from functools import lru_cache

import httpx2

from harness_tui.core.proxies import find_proxy


def create_transport(proxy: str | None) -> httpx2.AsyncHTTPTransport:
    """Transports share an SSL context, since loading the certificates costs more than a request."""
    ssl_context = _load_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return httpx2.AsyncHTTPTransport(verify=ssl_context, proxy=proxy)


@lru_cache(1)
def _load_ssl_context(*cache_key: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class ProxyRoutingTransport(httpx2.AsyncBaseTransport):
    """Sends each request through the proxy that `find_proxy` selects for its URL from `env`."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = find_proxy(str(request.url), self._env)
        if proxy not in self._transports:
            self._transports[proxy] = create_transport(proxy)
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
