"""Opens the connection to an authorised host, directly or through the user's own proxy."""

import asyncio
import base64
import socket
import ssl
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from urllib.parse import SplitResult, unquote, urlsplit

from harness_tui.core.settings.domains import canonicalize_host, format_authority

STREAM_LIMIT_BYTES = 2**18
_CONNECT_TIMEOUT_SECONDS = 30
_NEXT_ADDRESS_DELAY_SECONDS = 0.25  # RFC 8305
_DEFAULT_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_NO_AUTHENTICATION, _SOCKS_PASSWORD_AUTHENTICATION = 0, 2
_SOCKS_ADDRESS_LENGTHS = {1: 4, 4: 16}  # by address type; a name has a length prefix


@dataclass(frozen=True)
class Upstream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    proxy_headers: Sequence[tuple[bytes, bytes]] | None = None  # set if the peer is a proxy that expects absolute URLs


async def resolve_host(host: str) -> tuple[str, ...]:
    """Return the canonical addresses of `host`. Raises `OSError`."""
    results = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return tuple(dict.fromkeys(canonicalize_host(str(each[4][0]).partition("%")[0]) for each in results))


async def connect_directly(addresses: Sequence[str], port: int) -> Upstream:
    """Connect to the first of `addresses` that answers. No name is resolved again. Raises `OSError`."""
    remaining_addresses = list(addresses)
    attempts: set[asyncio.Task[Upstream]] = set()
    error: BaseException | None = None

    async def connect(address: str) -> Upstream:
        return Upstream(*await asyncio.open_connection(address, port, limit=STREAM_LIMIT_BYTES))

    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            while remaining_addresses or attempts:
                if remaining_addresses:
                    attempts.add(asyncio.create_task(connect(remaining_addresses.pop(0))))
                delay = _NEXT_ADDRESS_DELAY_SECONDS if remaining_addresses else None
                finished, _ = await asyncio.wait(attempts, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
                for attempt in finished:
                    attempts.remove(attempt)
                    if not (error := attempt.exception()):
                        return attempt.result()
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result().writer.close()
    raise error or OSError("the name has no address")


async def connect_through_proxy(proxy_url: str, host: str, port: int, is_tunnel: bool) -> Upstream:
    """Connect to `host` through an HTTP, HTTPS or SOCKS5 proxy. Raises `OSError`, which never has the password."""
    proxy = urlsplit(proxy_url)
    proxy_port = proxy.port or _DEFAULT_PROXY_PORTS[proxy.scheme]
    ssl_context = await asyncio.to_thread(_load_ssl_context) if proxy.scheme == "https" else None
    async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
        reader, writer = await asyncio.open_connection(
            proxy.hostname, proxy_port, ssl=ssl_context, limit=STREAM_LIMIT_BYTES
        )
        upstream = Upstream(reader, writer)
        try:
            if proxy.scheme.startswith("socks"):
                await _open_socks_tunnel(upstream, proxy, host, port)
            elif is_tunnel:
                await _open_http_tunnel(upstream, proxy, format_authority(host, port).encode())
            else:
                return Upstream(reader, writer, _build_proxy_headers(proxy))
        except BaseException as error:
            writer.close()
            if isinstance(error, EOFError | asyncio.LimitOverrunError):
                raise ConnectionError("its reply was incomplete or malformed") from None
            raise
    return upstream


@cache
def _load_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _get_credentials(proxy: SplitResult) -> tuple[bytes, bytes]:
    return unquote(proxy.username or "").encode(), unquote(proxy.password or "").encode()


def _build_proxy_headers(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    token = base64.b64encode(b":".join(_get_credentials(proxy)))
    return [(b"Proxy-Authorization", b"Basic " + token)] if proxy.username else []


async def _open_http_tunnel(upstream: Upstream, proxy: SplitResult, authority: bytes) -> None:
    headers = b"".join(b"%b: %b\r\n" % each for each in ((b"Host", authority), *_build_proxy_headers(proxy)))
    upstream.writer.write(b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (authority, headers))
    status = (await upstream.reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
    if not status.startswith(b"2"):
        raise ConnectionError(f"it answered with status {status.decode() if status.isdigit() else 'unknown'}")


async def _open_socks_tunnel(upstream: Upstream, proxy: SplitResult, host: str, port: int) -> None:
    """Perform the handshake of RFC 1928, with the authentication of RFC 1929."""
    reader, writer = upstream.reader, upstream.writer
    methods = [_SOCKS_NO_AUTHENTICATION, *([_SOCKS_PASSWORD_AUTHENTICATION] if proxy.username else [])]
    writer.write(bytes([5, len(methods), *methods]))
    method = (await reader.readexactly(2))[1]
    if method not in methods:
        raise ConnectionError("it needs another authentication method")
    if method == _SOCKS_PASSWORD_AUTHENTICATION:
        writer.write(b"\x01" + b"".join(bytes([len(each[:255])]) + each[:255] for each in _get_credentials(proxy)))
        if (await reader.readexactly(2))[1]:
            raise ConnectionError("it rejected the credentials")
    writer.write(bytes([5, 1, 0, 3, len(host)]) + host.encode() + struct.pack(">H", port))
    _, status, _, address_type = await reader.readexactly(4)
    if status:
        raise ConnectionError(f"it answered with SOCKS status {status}")
    address_length = _SOCKS_ADDRESS_LENGTHS.get(address_type) or (await reader.readexactly(1))[0]
    await reader.readexactly(address_length + 2)
