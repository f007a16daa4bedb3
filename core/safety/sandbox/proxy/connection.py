"""Serves one client of the proxy: `CONNECT` tunnels, and plain HTTP requests with absolute URLs."""

import asyncio
import base64
import re
import socket
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import h11

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.network import ConnectionAuthorizer, ConnectionRequest, ConnectionVerdict
from harness_tui.core.safety.sandbox.proxy.dialer import ProxyError, dial_target
from harness_tui.core.safety.sandbox.proxy.route import CommandRoute
from harness_tui.core.safety.sandbox.proxy.upstream import STREAM_LIMIT_BYTES, Upstream
from harness_tui.core.settings.domains import canonicalize_host, split_authority

RouteFinder = Callable[[str], tuple[CommandRoute, str] | None]
"""Returns the route and the tool name for a client's `USER:PASSWORD`, or None if they are not accepted."""

_IDLE_TIMEOUT_SECONDS = 120  # before a request, not within a tunnel
_URL_PATTERN = re.compile(r"(?i)http://(?:[^/?#@]*@)?([^/?#@]+)([^#]*).*")
_HOP_BY_HOP_HEADERS = frozenset(
    (b"connection", b"proxy-connection", b"keep-alive", b"proxy-authorization", b"proxy-authenticate", b"upgrade")
)
_Header = tuple[bytes, bytes]


async def serve_client(
    client_socket: socket.socket, find_route: RouteFinder, authorize_connection: ConnectionAuthorizer
) -> None:
    """Serve `client_socket` until it closes, and close it. Raises `OSError` if either peer breaks the connection."""
    client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    loop, reader = asyncio.get_running_loop(), _ClientReader(STREAM_LIMIT_BYTES)
    transport, protocol = await loop.create_connection(lambda: asyncio.StreamReaderProtocol(reader), sock=client_socket)
    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
    try:
        await _ClientConnection(reader, writer, find_route, authorize_connection).serve_requests()
    except BaseException:
        transport.abort()
        raise
    writer.close()


class _ClientReader(asyncio.StreamReader):
    """Reports the end of the stream while earlier data is still unread."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.closed = asyncio.Event()

    def feed_eof(self) -> None:
        super().feed_eof()
        self.closed.set()

    def set_exception(self, exc: Exception) -> None:
        super().set_exception(exc)
        self.closed.set()


class _HttpPeer:
    def __init__(self, state: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.state = state
        self.reader = reader
        self.writer = writer

    async def receive_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.reader.read(STREAM_LIMIT_BYTES))
        return event

    async def send_event(self, event: h11.Event) -> None:
        self.writer.write(self.state.send(event) or b"")
        await self.writer.drain()

    async def forward_body(self, destination: "_HttpPeer") -> None:
        while isinstance(event := await self.receive_event(), h11.Data):
            await destination.send_event(event)
        await destination.send_event(h11.EndOfMessage())


class _ClientConnection:
    def __init__(
        self,
        reader: _ClientReader,
        writer: asyncio.StreamWriter,
        find_route: RouteFinder,
        authorize_connection: ConnectionAuthorizer,
    ) -> None:
        self._client = _HttpPeer(h11.Connection(h11.SERVER), reader, writer)
        self._client_closed = reader.closed
        self._find_route = find_route
        self._authorize_connection = authorize_connection

    async def serve_requests(self) -> None:
        """Authorise each request separately, since those of one connection can name different hosts."""
        state = self._client.state
        try:
            while True:
                async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
                    request = await self._client.receive_event()
                if not isinstance(request, h11.Request):
                    return
                await self._serve_request(request)
                if (state.our_state, state.their_state) != (h11.DONE, h11.DONE):
                    return
                state.start_next_cycle()
        except ProxyError as error:
            await self._send_error(error)
        except h11.ProtocolError as error:
            status = HTTPStatus.BAD_REQUEST if state.their_state is h11.ERROR else HTTPStatus.BAD_GATEWAY
            await self._send_error(ProxyError(status, f"Malformed HTTP message: {error}."))

    async def _serve_request(self, request: h11.Request) -> None:
        if not (found := self._find_route(_decode_credentials(request))):
            raise ProxyError(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "Send the credentials in $https_proxy.")
        route, tool = found
        is_tunnel = request.method == b"CONNECT"
        authority, host, port, path = _parse_target(request.target.decode(), is_tunnel)
        upstream = await dial_target(route, tool, host, port, is_tunnel, partial(self._wait_for_verdict, route))
        try:
            await (self._relay_tunnel(upstream) if is_tunnel else self._forward(request, authority, path, upstream))
        finally:
            upstream.writer.close()

    async def _wait_for_verdict(self, route: CommandRoute, request: ConnectionRequest) -> ConnectionVerdict:
        """Withdraw `request` once its client and its command are both gone. A client that timed out may retry."""

        async def wait_until_abandoned() -> None:
            await self._client_closed.wait()
            await route.ended.wait()

        verdict = asyncio.ensure_future(self._authorize_connection(request))
        abandonment = asyncio.create_task(wait_until_abandoned())
        futures: list[asyncio.Future[Any]] = [verdict, abandonment]
        try:
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            return verdict.result() if verdict.done() else ConnectionVerdict("The user had not answered yet.")
        except HarnessError as error:
            return ConnectionVerdict(str(error))
        finally:
            verdict.cancel()
            abandonment.cancel()

    async def _relay_tunnel(self, upstream: Upstream) -> None:
        client = self._client
        await client.receive_event()  # the end of the request
        await client.send_event(h11.Response(status_code=HTTPStatus.OK, headers=[], reason=b"Connection established"))
        upstream.writer.write(client.state.trailing_data[0])
        await _run_together(_copy_stream(client.reader, upstream.writer), _copy_stream(upstream.reader, client.writer))

    async def _forward(self, request: h11.Request, authority: str, path: str, upstream: Upstream) -> None:
        client, server = self._client, _HttpPeer(h11.Connection(h11.CLIENT), upstream.reader, upstream.writer)
        target = path if upstream.proxy_headers is None else f"http://{authority}{path}"
        headers = [(b"Host", authority.encode()), (b"Connection", b"close"), *(upstream.proxy_headers or ())]
        headers += (each for each in _filter_headers(request.headers.raw_items()) if each[0].lower() != b"host")
        await server.send_event(h11.Request(method=request.method, target=target, headers=headers))

        async def forward_request_body() -> None:
            try:
                await client.forward_body(server)
            except h11.ProtocolError:
                upstream.writer.transport.abort()  # the server would wait for the rest
            except OSError:
                if self._client_closed.is_set():  # otherwise the server has answered early
                    upstream.writer.transport.abort()

        upload = asyncio.create_task(forward_request_body())  # concurrent, for `Expect: 100-continue`
        try:
            while isinstance(event := await server.receive_event(), h11.InformationalResponse):
                await client.send_event(event)
            if not isinstance(event, h11.Response):
                raise ProxyError(HTTPStatus.BAD_GATEWAY, f"{authority} closed the connection without a response.")
            headers = _filter_headers(event.headers.raw_items())
            await client.send_event(h11.Response(status_code=event.status_code, headers=headers, reason=event.reason))
            await server.forward_body(client)
        finally:
            upload.cancel()

    async def _send_error(self, error: ProxyError) -> None:
        client = self._client
        body = f"{error}\n".encode(errors="replace")
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
        headers.append(("Connection", "close"))
        if error.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            headers.append(("Proxy-Authenticate", 'Basic realm="harness-tui"'))
        with suppress(h11.LocalProtocolError):  # a response has begun, or the request was HEAD
            await client.send_event(h11.Response(status_code=error.status, headers=headers, reason=error.status.phrase))
            await client.send_event(h11.Data(body))


def _parse_target(target: str, is_tunnel: bool) -> tuple[str, str, int, str]:
    """Return the canonical authority, the host, the port and the path of `target`. Raises `ProxyError`."""
    match = _URL_PATTERN.fullmatch(target)
    with suppress(ValueError):
        if is_tunnel or match:
            raw_host, port = split_authority(match[1] if match and not is_tunnel else target)
            host = canonicalize_host(raw_host)
            authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
            path = match[2] if match else ""
            return authority, host, port or (443 if is_tunnel else 80), path if path.startswith("/") else f"/{path}"
    raise ProxyError(HTTPStatus.BAD_REQUEST, "The sandbox's proxy expects CONNECT HOST:PORT or an http:// URL.")


def _decode_credentials(request: h11.Request) -> str:
    value = next((value for name, value in request.headers if name == b"proxy-authorization"), b"")
    with suppress(ValueError):
        return base64.b64decode(value.rpartition(b" ")[2]).decode()
    return ""


def _filter_headers(headers: Iterable[_Header]) -> list[_Header]:
    """Drop the hop-by-hop headers, and a length beside `Transfer-Encoding`, which servers read in different ways."""
    headers = list(headers)
    is_chunked = any(name.lower() == b"transfer-encoding" for name, _ in headers)
    dropped_names = _HOP_BY_HOP_HEADERS | ({b"content-length"} if is_chunked else set())
    return [(name, value) for name, value in headers if name.lower() not in dropped_names]


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(STREAM_LIMIT_BYTES):
        writer.write(data)
        await writer.drain()
    if writer.can_write_eof():
        with suppress(OSError):  # the peer has closed, and what it sent before is still to be relayed
            writer.write_eof()
    else:
        writer.close()


async def _run_together(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run `coroutines` to their end, or until one raises."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
