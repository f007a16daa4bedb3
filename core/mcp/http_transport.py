"""The HTTP transports: streamable HTTP and the older SSE."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import msgspec
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp.connection_context import MAX_MESSAGE_BYTES, McpConnectionContext
from harness_tui.core.mcp.message_decoding import RepairedResponseStream
from harness_tui.core.mcp.server_config import McpServerConfig
from harness_tui.core.proxy_transport import ProxyRoutingTransport

TransportStreams = tuple[Any, Any]
"""The read stream and the write stream. The SDK does not export their types."""

_HEADERS_HELPER_TIMEOUT_SECONDS = 10
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)  # a stream can be idle for hours; each request has its own timeout


@asynccontextmanager
async def open_http_transport(
    name: str, server_config: McpServerConfig, context: McpConnectionContext, on_disconnect: Callable[[str], None]
) -> AsyncIterator[TransportStreams]:
    headers = _validate_headers(server_config.headers | await _run_headers_helper(name, server_config, context))
    auth = None
    if "authorization" not in map(str.lower, headers):
        from harness_tui.core.mcp.oauth import create_user_auth

        auth = await create_user_auth(name, server_config, context)

    async def handle_response(response: httpx2.Response) -> None:
        if response.is_error and (response.request.method == "POST" or server_config.type == "sse"):
            context.log(f"HTTP {response.status_code} {response.reason_phrase}")
            await _normalize_expired_session_status(response)
        elif response.status_code == 200 and not response.is_stream_consumed:
            response.stream = RepairedResponseStream(response)

    def create_client(*_: object, **__: object) -> httpx2.AsyncClient:
        transport = ProxyRoutingTransport(context.config.env)
        return httpx2.AsyncClient(
            headers=headers,
            auth=auth,
            timeout=_HTTP_TIMEOUT,
            event_hooks={"response": [handle_response]},
            transport=transport,
        )

    if server_config.type == "sse":
        async with (
            sse_client(server_config.url, httpx_client_factory=create_client, max_sse_event_size=MAX_MESSAGE_BYTES) as (
                source,
                outgoing,
            ),
            _relay_until_closed(source, on_disconnect) as incoming,
        ):
            yield incoming, outgoing
    else:
        async with (
            create_client() as http,
            streamable_http_client(
                server_config.url,
                http_client=http,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


async def _normalize_expired_session_status(response: httpx2.Response) -> None:
    """Map 400 to 404 for an expired session. Servers based on the reference server send 400, against the protocol."""
    may_be_expired = response.status_code == 400 and MCP_SESSION_ID in response.request.headers
    if may_be_expired and b"session" in (await response.aread()).lower():
        response.status_code = 404


@asynccontextmanager
async def _relay_until_closed(source: Any, on_disconnect: Callable[[str], None]) -> AsyncIterator[Any]:
    """Relay `source` and call `on_disconnect` when it ends. The SDK reports that only by failing the next call."""
    incoming_writer, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay_messages() -> None:
        with incoming_writer, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for message in source:
                await incoming_writer.send(message)
            on_disconnect("It closed the connection.")

    task = asyncio.create_task(relay_messages())
    try:
        yield incoming
    finally:
        task.cancel()


async def _run_headers_helper(
    name: str, server_config: McpServerConfig, context: McpConnectionContext
) -> dict[str, str]:
    if not server_config.headers_helper:
        return {}
    env = {"CLAUDE_CODE_MCP_SERVER_NAME": name, "CLAUDE_CODE_MCP_SERVER_URL": server_config.url}
    argv = ("bash", "-c", server_config.headers_helper)
    directory = context.config.paths.expand_path(server_config.cwd, context.config.paths.workspace)
    result = await context.executor.run(
        argv, directory, env=env, timeout=_HEADERS_HELPER_TIMEOUT_SECONDS, max_output_bytes=2**20
    )
    context.log(result.stderr.decode(errors="replace"))
    if result.exit_code:
        reason = (
            f"took over {_HEADERS_HELPER_TIMEOUT_SECONDS} s"
            if result.timed_out
            else f"exited with status {result.exit_code}"
        )
        raise HarnessError(f"Its headersHelper {reason}.", "unavailable")
    try:
        return msgspec.json.decode(result.stdout, type=dict[str, str])
    except msgspec.DecodeError:
        raise HarnessError(
            "Its headersHelper must print a JSON object of header names and texts.", "invalid_settings"
        ) from None


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    """Validate `headers` here, because the HTTP client's error would quote the value, which is often a secret."""
    headers = {name.strip(): value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[!-9;-~]+", name) or not re.fullmatch(r"[\t -~]*", value):
            raise HarnessError(f"Its header {name!r} holds a character that HTTP cannot carry.", "invalid_settings")
    return headers
