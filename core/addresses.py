"""Classifies hosts as public or private (this machine or a local network) without a DNS lookup."""

import ipaddress
import socket

_LOCAL_DOMAIN_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_IPV4_EMBEDDING_NETWORKS = ("64:ff9b::/96", "::/96")


def is_private_host(host: str) -> bool:
    """Return whether `host`, a name or an address in any form that `inet_aton` accepts (`0x7f.1`), is private."""
    host = host.lower().rstrip(".")
    try:
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return "." not in host or host.endswith(_LOCAL_DOMAIN_SUFFIXES)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return True
        embeds_ipv4 = any(address in ipaddress.ip_network(network) for network in _IPV4_EMBEDDING_NETWORKS)
        address = (
            address.ipv4_mapped
            or address.sixtofour
            or (ipaddress.IPv4Address(address.packed[-4:]) if embeds_ipv4 else address)
        )
    return not address.is_global or address.is_multicast
