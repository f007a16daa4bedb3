"""Parses and matches the entries of `sandbox.allowed_domains` and `sandbox.denied_domains`."""

import ipaddress
import re
import socket
from contextlib import suppress
from functools import cache

from msgspec import Struct

_NAME_PATTERN = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMERIC_PATTERN = re.compile(r"(0x[0-9a-f]*|[0-9]+)(\.(0x[0-9a-f]*|[0-9]+))*")
_MAX_NAME_LENGTH = 253
_MAX_PORT = 65535


class DomainPattern(Struct, frozen=True):
    host: str  # canonical; `*`, or `*.` and a name, for a wildcard
    port: int | None

    def matches(self, host: str, port: int) -> bool:
        """Match the canonical `host`. `*.example.com` covers subdomains at any depth, but not `example.com`."""
        if self.port not in (None, port):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host


def canonicalize_host(host: str) -> str:
    """Return the one spelling of a name or an address, such as `0x7f.1`. Raises `ValueError` for any other text."""
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        if address.scope_id:
            raise ValueError("an address with a zone is not supported")
        return str(address.ipv4_mapped or address)
    name = (host if host.isascii() else host.encode("idna").decode()).lower().removesuffix(".")
    if _NUMERIC_PATTERN.fullmatch(name):
        with suppress(OSError):
            return socket.inet_ntoa(socket.inet_aton(name))
    elif _NAME_PATTERN.fullmatch(name) and len(name) <= _MAX_NAME_LENGTH:
        return name
    raise ValueError("not a host name or an IP address")


def is_ip_address(host: str) -> bool:
    """Return whether the canonical `host` is an address, not a name."""
    return ":" in host or bool(_NUMERIC_PATTERN.fullmatch(host))


def split_authority(authority: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[address]:port`. Raises `ValueError` for a port outside 1 to 65535."""
    match = re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::([0-9]+))?|([^:]*):([0-9]+)", authority)
    if not match:
        return authority, None
    port = match[2] or match[4]
    if port and not 0 < int(port) <= _MAX_PORT:
        raise ValueError(f"port {port} is out of range")
    return match[1] or match[3], int(port) if port else None


def format_authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@cache
def parse_domain_pattern(entry: str) -> DomainPattern:
    """Parse `host`, `*.host` or `host:port`, also as a URL without a path. Raises `ValueError` that names `entry`."""
    try:
        host, port = split_authority(re.sub(r"(?i)^https?://", "", entry.strip()).removesuffix("/"))
        if host == "*":
            return DomainPattern(host, port)
        name = canonicalize_host(host.removeprefix("*."))
        return DomainPattern(f"*.{name}" if host.startswith("*.") else name, port)
    except ValueError:
        raise ValueError(f"{entry!r} is not of the form host, *.host or host:port") from None
