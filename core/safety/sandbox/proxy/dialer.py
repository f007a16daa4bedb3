"""Authorises a target before and after its name is resolved, and then connects to it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from harness_tui.core.errors import SettingsError
from harness_tui.core.host.network import ConnectionRequest, ConnectionVerdict
from harness_tui.core.proxies import find_proxy
from harness_tui.core.safety.sandbox.proxy.environment import get_tool_proxy
from harness_tui.core.safety.sandbox.proxy.route import CommandRoute
from harness_tui.core.safety.sandbox.proxy.upstream import (
    Upstream,
    connect_directly,
    connect_through_proxy,
    resolve_host,
)
from harness_tui.core.settings.domains import format_authority, is_ip_address

_CHAINED_RESOLUTION_TIMEOUT_SECONDS = 5  # behind a corporate proxy, public names often do not resolve
_UNSPECIFIED_ADDRESSES = ("0.0.0.0", "::")


class ProxyError(Exception):
    """The proxy answers the client with `status` and this message."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


async def dial_target(
    route: CommandRoute,
    tool: str,
    host: str,
    port: int,
    is_tunnel: bool,
    authorize_connection: Callable[[ConnectionRequest], Awaitable[ConnectionVerdict]],
) -> Upstream:
    """Return a connection to the canonical `host`. Raises `ProxyError`, which is also recorded in `route`."""
    authority = format_authority(host, port)

    async def authorize(addresses: tuple[str, ...] = (), is_unresolved: bool = False) -> tuple[str, ...]:
        with route.measure_wait():
            request = ConnectionRequest(route.agent_name, route.command, host, port, addresses, is_unresolved)
            verdict = await authorize_connection(request)
        if verdict.denial_reason:
            raise ProxyError(HTTPStatus.FORBIDDEN, f"The sandbox blocked {authority}. {verdict.denial_reason}")
        return verdict.addresses

    proxy_url = None
    try:
        if host in _UNSPECIFIED_ADDRESSES:
            message = f"The sandbox blocked {authority}. For a server that you started, use localhost:{port}."
            raise ProxyError(HTTPStatus.FORBIDDEN, message)
        await authorize()  # first, since a DNS query can carry data
        proxy_url = _find_user_proxy(route, tool, f"{'https' if is_tunnel else 'http'}://{authority}")
        addresses: tuple[str, ...] = (host,)
        if not is_ip_address(host):
            addresses = await _resolve_name(host, is_optional=bool(proxy_url))
            addresses = await authorize(addresses, is_unresolved=not addresses)
        upstream = await (
            connect_through_proxy(proxy_url, host, port, is_tunnel) if proxy_url else connect_directly(addresses, port)
        )
    except ProxyError as error:
        route.record_failure(authority, str(error))
        raise
    except (OSError, SettingsError) as error:
        path = " through the user's proxy" if proxy_url else ""
        message = f"{authority} is allowed, but could not be reached{path}: {_describe_error(error)}."
        route.record_failure(authority, message)
        raise ProxyError(HTTPStatus.BAD_GATEWAY, message) from None
    route.has_connected = True
    route.notices.pop(authority, None)
    return upstream


def _find_user_proxy(route: CommandRoute, tool: str, url: str) -> str | None:
    env = route.user_env
    if tool_proxy := get_tool_proxy(route.tool_proxies, tool):
        env = {**env, "http_proxy": tool_proxy, "https_proxy": tool_proxy}
    return find_proxy(url, env)


async def _resolve_name(host: str, is_optional: bool) -> tuple[str, ...]:
    if not is_optional:
        return await resolve_host(host)
    with suppress(OSError):
        async with asyncio.timeout(_CHAINED_RESOLUTION_TIMEOUT_SECONDS):
            return await resolve_host(host)
    return ()


def _describe_error(error: OSError | SettingsError) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return (getattr(error, "strerror", None) or str(error) or "the connection timed out").rstrip(".")
