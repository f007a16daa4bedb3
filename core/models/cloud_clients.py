"""Creates the official SDKs' clients for the clouds. Their credential chains run in worker threads."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness_tui.core.errors import SettingsError
from harness_tui.core.extras import require_extra
from harness_tui.core.models.cloud_endpoints import CloudEndpoint
from harness_tui.core.models.key_command import read_jwt_claims
from harness_tui.core.models.providers import Provider

if TYPE_CHECKING:
    import httpx2

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_AZURE_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
_FOUNDRY_SCOPE = "https://ai.azure.com/.default"


def open_cloud_client(provider: Provider, endpoint: CloudEndpoint, http: httpx2.AsyncClient) -> Any:
    """Create the client. Without a key it uses the cloud's credential chain. Run it outside the event loop.

    Raises `SettingsError` if the cloud's extra is not installed.
    """
    options: dict[str, Any] = {"http_client": http, "timeout": http.timeout, "max_retries": 0}
    if provider.api != "anthropic":
        return _open_azure_openai(provider, endpoint, options | {"default_headers": provider.headers})
    from anthropic import omit

    # The SDK would add these to the signed headers, and they may be meant for another server.
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
    omitted_headers = {line.partition(":")[0].strip(): omit for line in lines if ":" in line}
    options |= {"default_headers": omitted_headers | dict(provider.headers), "base_url": provider.url}
    open_client = {"bedrock": _open_bedrock, "vertex": _open_vertex, "azure": _open_foundry}[endpoint.cloud]
    return open_client(provider, endpoint, options | {"open_telemetry": False})


def _open_bedrock(provider: Provider, endpoint: CloudEndpoint, options: dict[str, Any]) -> Any:
    with require_extra("bedrock", "Amazon Bedrock"):
        for name in ("botocore.eventstream", *(() if provider.key else ("boto3",))):
            import_module(name)  # here, so that the event loop does not
    from anthropic import AsyncAnthropicBedrock

    return AsyncAnthropicBedrock(aws_region=endpoint.region, api_key=provider.key or None, **options)


def _open_vertex(provider: Provider, endpoint: CloudEndpoint, options: dict[str, Any]) -> Any:
    from anthropic import AsyncAnthropicVertex

    credentials, project = None, endpoint.project
    if not provider.key:
        with require_extra("vertex", "Google Vertex AI"):
            import_module("google.auth.transport.requests")
        credentials, default_project = import_module("google.auth").default(scopes=[_GOOGLE_SCOPE])
        project = project or default_project
    if not project:
        raise SettingsError(
            f"The provider `{provider.name}` has no Google Cloud project; "
            f"set ANTHROPIC_VERTEX_PROJECT_ID or `providers.{provider.name}.project`."
        )
    return AsyncAnthropicVertex(
        region=endpoint.region,
        project_id=project,
        access_token=provider.key or None,
        credentials=credentials,
        **options,
    )


def _open_foundry(provider: Provider, _: CloudEndpoint, options: dict[str, Any]) -> Any:
    from anthropic import AsyncAnthropicFoundry

    if _has_azure_api_key(provider):
        return AsyncAnthropicFoundry(api_key=provider.key, **options)
    return AsyncAnthropicFoundry(azure_ad_token_provider=_create_token_provider(provider, _FOUNDRY_SCOPE), **options)


def _open_azure_openai(provider: Provider, endpoint: CloudEndpoint, options: dict[str, Any]) -> Any:
    from openai import AsyncAzureOpenAI, AsyncOpenAI

    has_api_key = _has_azure_api_key(provider)
    get_token = None if has_api_key else _create_token_provider(provider, _AZURE_OPENAI_SCOPE)
    if provider.url.endswith("/openai/v1"):  # the unversioned endpoint, for which the SDK uses its plain client
        return AsyncOpenAI(base_url=provider.url, api_key=get_token or provider.key, **options)
    return AsyncAzureOpenAI(
        azure_endpoint=provider.url,
        api_version=endpoint.api_version,
        api_key=provider.key if has_api_key else None,
        azure_ad_token_provider=get_token,
        **options,
    )


def _has_azure_api_key(provider: Provider) -> bool:
    """Return whether `provider.key` is a resource's key, which has another header than an Entra ID token."""
    is_token = provider.key_name.endswith("_TOKEN") or read_jwt_claims(provider.key) is not None
    return bool(provider.key) and not is_token


def _create_token_provider(provider: Provider, scope: str) -> Callable[[], Awaitable[str]]:
    fetch_token: Callable[[], str] = provider.key.strip
    if not provider.key:
        with require_extra("azure", "Azure without an API key"):
            identity = import_module("azure.identity")
        fetch_token = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)
    lock = asyncio.Lock()  # a team's first requests share one sign-in

    async def get_token() -> str:
        async with lock:
            return await asyncio.to_thread(fetch_token)

    return get_token
