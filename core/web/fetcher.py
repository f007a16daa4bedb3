"""Fetches a URL for an agent. Each host, including redirect targets, is authorized before it is contacted."""

from __future__ import annotations

import asyncio
import importlib
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from harness_tui import __version__
from harness_tui.core.agent.access import FetchAccess
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.proxies import find_proxy
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer

if TYPE_CHECKING:
    import httpx2

MAX_BODY_BYTES = 10 * 10**6
MAX_HTML_BYTES = 5 * 10**6
MAX_REDIRECTS = 10
MAX_URL_LENGTH = 8000
TIMEOUT_SECONDS = 30
"""Applies separately to each DNS lookup, each download and the conversion to Markdown."""

_HEADERS = {"User-Agent": f"harness-tui/{__version__}", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_MAX_ERROR_BODY_CHARS = 1000


class _HttpResponse(Struct, frozen=True):
    status: int
    reason: str
    location: str
    media_type: str
    charset: str
    body: bytes
    is_truncated: bool


def build_initial_access(call: Call, raw_url: str) -> FetchAccess:
    """Return the access that `raw_url` needs. No DNS lookup is made, as it leaks data to the domain's owner."""
    from harness_tui.core.addresses import is_private_host

    url = _normalize_url(call, raw_url if "://" in raw_url.partition("?")[0] else f"https://{raw_url.strip()}")
    return FetchAccess(url, is_private_host(urlsplit(url).hostname or ""))


class WebFetcher:
    def __init__(self, executor: Executor, permissions: PermissionAuthorizer) -> None:
        self._executor = executor
        self._permissions = permissions

    async def fetch_url(self, call: Call, raw_url: str) -> ToolOutcome:
        """Fetch `raw_url`, following redirects. The caller must have authorized `build_initial_access`.

        Raises `DeniedError` if a redirect target or private address is denied, and `HarnessError` if the request fails.
        """
        from harness_tui.core.addresses import is_private_host

        await asyncio.to_thread(importlib.import_module, "httpx2")
        import httpx2

        initial_access = build_initial_access(call, raw_url)
        url = initial_access.url
        approved_scopes = {_get_approval_scope(initial_access)}

        async def authorize_access(access: FetchAccess, reason: str) -> None:
            if _get_approval_scope(access) not in approved_scopes:
                try:
                    await self._permissions.authorize(call.agent, access, call)
                except DeniedError as denial:
                    raise DeniedError(f"{reason}. {denial}") from None
                approved_scopes.add(_get_approval_scope(access))

        cookies = httpx2.Cookies()
        for _ in range(MAX_REDIRECTS + 1):
            try:
                target = httpx2.URL(url)
                host = target.raw_host.decode()
                await authorize_access(
                    FetchAccess(url, is_private_host(host)), f"{initial_access.url} redirects to {url}"
                )
                proxy = None if is_private_host(host) else find_proxy(str(target), call.session.config.env)
                addresses = await _resolve_host(host, is_required=not proxy)
                if not is_private_host(host) and (private_address := next(filter(is_private_host, addresses), None)):
                    # A domain's owner controls its DNS, so approving the name does not cover a private address.
                    addresses = [private_address]
                    await authorize_access(
                        FetchAccess(str(target.copy_with(host=private_address)), True), f"{host} is a private address"
                    )
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    page = await _download_page(target, [host] if proxy else addresses, proxy, cookies)
                if not page.location:
                    return await self._convert_response(
                        call, page, url, "" if url == initial_access.url else f"Redirected to {url}\n\n"
                    )
                url = _normalize_url(call, str(target.join(page.location)))
            except TimeoutError:
                raise HarnessError(f"{url} timed out after {TIMEOUT_SECONDS} s.", "timeout") from None
            except (httpx2.HTTPError, httpx2.InvalidURL, ImportError) as error:
                raise HarnessError(
                    f"{url} could not be fetched: {str(error).rstrip('.') or type(error).__name__}.", "unavailable"
                ) from None
        raise HarnessError(f"{initial_access.url} redirects more than {MAX_REDIRECTS} times.", "limit_exceeded")

    async def _convert_response(self, call: Call, page: _HttpResponse, url: str, heading: str) -> ToolOutcome:
        from harness_tui.core.host.local.files.images import prepare_image
        from harness_tui.core.web.downloads import save_binary_data

        summary = f"{page.status}, {len(page.body) / 1000:,.0f} KB" if len(page.body) >= 1000 else str(page.status)
        media_type = page.media_type
        images = []
        truncated_at_bytes = MAX_BODY_BYTES if page.is_truncated else 0
        is_text = media_type.startswith("text/") or media_type.endswith(
            ("json", "xml", "yaml", "toml", "javascript", "-sh")
        )
        if media_type in ("text/html", "application/xhtml+xml"):
            text = await self._convert_to_markdown(call, page, url)
            truncated_at_bytes = MAX_HTML_BYTES if len(page.body) > MAX_HTML_BYTES else 0
        elif is_text or (media_type in ("", "application/octet-stream") and b"\0" not in page.body):
            text = page.body.decode(page.charset or "utf-8", errors="replace").removeprefix("\ufeff")
        elif page.is_truncated:
            raise HarnessError(
                f"{url} is {media_type or 'data'} of more than {MAX_BODY_BYTES // 10**6} MB, which is too much.",
                "limit_exceeded",
            )
        elif media_type.startswith("image/"):
            text = f"An image ({media_type})."
            images = [await asyncio.to_thread(prepare_image, page.body)]
        else:
            description = await asyncio.to_thread(
                save_binary_data, page.body, media_type, call.session.output_directory
            )
            text = f"It is not text: {description}"
        if page.status >= 300:
            return ToolOutcome(
                f"{url} answered HTTP {page.status} {page.reason}.\n{text[:_MAX_ERROR_BODY_CHARS]}".rstrip(),
                True,
                (),
                summary,
            )
        footer = f"\n\n[Only the first {truncated_at_bytes // 10**6} MB were read.]" if truncated_at_bytes else ""
        return ToolOutcome(
            heading + (text.strip() or "The page has no text; it may need JavaScript.") + footer,
            False,
            (*images,),
            summary,
        )

    async def _convert_to_markdown(self, call: Call, page: _HttpResponse, url: str) -> str:
        """Convert `page` in a subprocess. A thread would hold the GIL for seconds, and could not be cancelled."""
        argv = (sys.executable, "-P", str(Path(__file__).with_name("html_to_markdown.py")), url, page.charset)
        result = await self._executor.run(argv, Path("/"), stdin=page.body[:MAX_HTML_BYTES], timeout=TIMEOUT_SECONDS)
        if result.exit_code:
            reason = f"took over {TIMEOUT_SECONDS} s" if result.timed_out else "failed"
            raise HarnessError(
                f"Turning {url} into text {reason}; try a smaller page, or its plain-text form.", "limit_exceeded"
            )
        return result.stdout.decode()


def _normalize_url(call: Call, url: str) -> str:
    """Validate and normalize `url`, so that the user, permission rules and the HTTP client all see the same host."""
    url = url.strip()
    if len(url) > MAX_URL_LENGTH:
        raise HarnessError(f"A URL may have at most {MAX_URL_LENGTH:,} characters.", "limit_exceeded")
    if call.session.config.redact(unquote(url)) != unquote(url):
        raise HarnessError("That URL holds a model provider's key, so it was not fetched.", "credential")
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port
    except ValueError:
        raise HarnessError(f"{url!r} is not a valid URL.", "invalid_argument") from None
    if parts.scheme not in ("http", "https"):
        raise HarnessError(f"Only http:// and https:// can be fetched, and {url!r} is neither.", "invalid_argument")
    if "@" in parts.netloc:
        raise HarnessError("A URL with a user name or password is not fetched; give it without.", "invalid_argument")
    if not host or not all(each.isalnum() or each in "-_.:" for each in host):
        raise HarnessError(f"{url!r} has no valid host.", "invalid_argument")
    netloc = (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")
    return parts._replace(netloc=netloc, fragment="").geturl()


def _get_approval_scope(access: FetchAccess) -> tuple[str | None, bool]:
    """Return what one approval covers: a public domain, or one port of a private host (each port is a service)."""
    parts = urlsplit(access.url)
    return (parts.netloc if access.private else parts.hostname, access.private)


async def _resolve_host(host: str, is_required: bool) -> list[str]:
    """Resolve `host`. Failure is an error only if `is_required`, since external DNS may not work behind a proxy."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if is_required:
            raise HarnessError(f"{host} was not found: {error.strerror}.", "not_found") from None
        return []
    return list(dict.fromkeys(str(each[4][0]) for each in found))


async def _download_page(
    url: httpx2.URL, addresses: list[str], proxy: str | None, cookies: httpx2.Cookies
) -> _HttpResponse:
    """Download `url` from the authorized `addresses`, since a second DNS lookup could return different ones."""
    import httpx2

    from harness_tui.core.proxy_transport import create_transport

    hostname_request = httpx2.Request("GET", url, headers=_HEADERS, cookies=cookies)
    timeout = httpx2.Timeout(None, connect=TIMEOUT_SECONDS / min(len(addresses), 4))
    extensions = {"timeout": timeout.as_dict()} | ({} if proxy else {"sni_hostname": url.raw_host.decode()})
    async with await asyncio.to_thread(create_transport, proxy) as transport:
        for address in addresses:
            request = httpx2.Request(
                "GET", url.copy_with(host=address), headers=hostname_request.headers, extensions=extensions
            )
            request.headers["Accept-Encoding"] = "gzip"
            try:
                response = await transport.handle_async_request(request)
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == addresses[-1]:
                    raise
        response.request = hostname_request
        cookies.extract_cookies(response)
        location = response.headers["location"] if response.has_redirect_location else ""
        body = bytearray()
        if not location:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    break
        await response.aclose()
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    status = (response.status_code, response.reason_phrase)
    charset = (response.encoding or "") if response.charset_encoding else ""
    return _HttpResponse(
        *status, location, media_type, charset, bytes(body[:MAX_BODY_BYTES]), len(body) > MAX_BODY_BYTES
    )
