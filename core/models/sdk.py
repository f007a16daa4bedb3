"""Creates the vendors' SDK clients, with minimal imports and ignoring unrelated environment variables."""

from __future__ import annotations

import ssl
from typing import TYPE_CHECKING, Any

from harness_tui.core.errors import SettingsError
from harness_tui.core.lazy_imports import defer_initializers, import_without_reexports, pause_gc_for_imports
from harness_tui.core.models.errors import ApiErrorResponse, parse_body
from harness_tui.core.models.providers import Provider
from harness_tui.core.proxies import find_proxy

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_SECONDS = 10
_ANTHROPIC_TYPE_PACKAGES = (
    *("types", "types.shared", "types.organization", "types.beta", "types.beta.environments"),
    *("types.beta.organization", "types.beta.sessions", "types.beta.user_profiles"),
)
_OPENAI_TYPE_PACKAGES = ("types", "types.chat", "types.responses", "types.shared")
_CLOUD_HEADERS = ("api-key", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_STANDARD_HEADER_PREFIXES = (
    "host",
    "accept",
    "content-",
    "connection",
    "user-agent",
    "anthropic-version",
    "x-stainless-",
    "x-harness-",
)


def open_client(provider: Provider, http: httpx2.AsyncClient | None = None) -> tuple[Any, httpx2.AsyncClient]:
    """Return the SDK client for `provider` and its HTTP client, which is `http` or a new one.

    The first call is slow, so run it outside the event loop.
    """
    key = provider.key or "none"
    headers = {"Authorization": f"Bearer {key}"}
    if provider.api == "anthropic" and not provider.vendor:
        headers |= {"X-Api-Key": key, "anthropic-version": "2023-06-01"}  # the headers that every gateway accepts
    headers |= provider.headers
    with pause_gc_for_imports():
        allowed_headers = {name.lower() for name in (*headers, *(_CLOUD_HEADERS if provider.endpoint else ()))}
        http = http or _create_http_client(provider, allowed_headers)
        if provider.api == "anthropic":
            import_without_reexports("anthropic", "lib.streaming")  # 300 modules of unused event types
            defer_initializers("anthropic", _ANTHROPIC_TYPE_PACKAGES)
        else:
            defer_initializers("openai", _OPENAI_TYPE_PACKAGES)
        if provider.endpoint:
            from harness_tui.core.models.cloud_clients import open_cloud_client

            return open_cloud_client(provider, provider.endpoint, http), http
        options: dict[str, Any] = {"api_key": key, "default_headers": headers, "max_retries": 0}
        options |= {"http_client": http, "timeout": http.timeout}
        if provider.api == "anthropic":
            from anthropic import AsyncAnthropic

            return AsyncAnthropic(base_url=f"{provider.url}/v1", open_telemetry=False, **options), http
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=provider.url, **options), http


def _create_http_client(provider: Provider, allowed_headers: set[str]) -> httpx2.AsyncClient:
    import httpx2

    async def remove_unlisted_headers(request: httpx2.Request) -> None:
        """Remove the headers that the SDKs add from the environment, which may be meant for another server."""
        for name in [
            name
            for name in request.headers
            if name not in allowed_headers and not name.startswith(_STANDARD_HEADER_PREFIXES)
        ]:
            del request.headers[name]

    secure = provider.url.lower().startswith("https")
    try:
        return httpx2.AsyncClient(
            # Loading the system's certificates is slow, and plain HTTP has no use for them.
            verify=httpx2.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=find_proxy(provider.url, provider.env),
            trust_env=False,
            timeout=httpx2.Timeout(provider.stall_timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=50),
            event_hooks={"request": [remove_unlisted_headers], "response": [_raise_for_status]},
        )
    except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
        raise SettingsError(
            f"The network settings cannot be used ({type(error).__name__}); "
            f"check {provider.proxy_variable or 'the proxy settings'} and SSL_CERT_FILE."
        ) from None


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise before the SDK does, since its exceptions import hundreds of types even for a missing model list."""
    if not response.is_success:
        raise ApiErrorResponse(parse_body(await response.aread()), response.status_code, response.headers)
