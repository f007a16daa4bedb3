"""Selects the proxy for a URL from `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from harness_tui.core.errors import SettingsError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_URL_SCHEMES = ("http", "https", "all")


def is_loopback_host(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0", host))


def find_proxy_variable(url: str, env: Mapping[str, str]) -> str:
    """Return the name of the variable in `env` whose proxy applies to `url`, or "" if there is none."""
    target = urlsplit(url)
    if _should_bypass_proxy(target, env):
        return ""
    return _find_variable(target.scheme, env) or _find_variable("all", env)


def find_proxy(url: str, env: Mapping[str, str]) -> str | None:
    """Return the proxy URL for `url`, or None for a direct connection.

    Only the variable that applies to `url` is parsed, so an invalid one affects no other request. Raises
    `SettingsError` if that variable is invalid, because a direct connection would bypass the user's proxy.
    """
    if name := find_proxy_variable(url, env):
        return _parse_proxy(name, env[name])
    target = urlsplit(url)
    if _should_bypass_proxy(target, env) or any(_find_variable(scheme, env) for scheme in _URL_SCHEMES):
        return None
    if sys.platform == "darwin":
        import urllib.request

        return urllib.request.getproxies().get(target.scheme)  # reads System Settings
    return None


def list_proxy_errors(env: Mapping[str, str]) -> list[str]:
    """Return one sentence for each proxy variable in `env` that cannot be used as it is written."""
    errors = []
    for name in filter(None, (_find_variable(scheme, env) for scheme in _URL_SCHEMES)):
        try:
            _parse_proxy(name, env[name])
        except SettingsError as error:
            errors.append(f"{error} Requests that use another proxy variable are not affected.")
        if env[name].strip().lower().startswith("socks://"):
            errors.append(f"{name} starts with socks://, which names no SOCKS version; it is read as socks5://.")
    return errors


def _find_variable(prefix: str, env: Mapping[str, str]) -> str:
    return next((name for name in (f"{prefix}_proxy", f"{prefix}_proxy".upper()) if env.get(name, "").strip()), "")


def _parse_proxy(name: str, value: str) -> str:
    """The error message omits `value`, which may contain a password."""
    url = re.sub(r"(?i)^socks://", "socks5://", value.strip())  # GNOME exports its SOCKS proxy in this form
    url = url if "://" in url else f"http://{url}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _PROXY_SCHEMES and parts.hostname and parts.port != 0 and not re.search(r"\s", url):
            return url
    raise SettingsError(f"{name} is not a supported proxy URL; expected http://, https:// or socks5:// and HOST:PORT.")


def _should_bypass_proxy(target: SplitResult, env: Mapping[str, str]) -> bool:
    entries = env.get(_find_variable("no", env), "").lower().replace(",", " ").split()
    return is_loopback_host(target.hostname or "") or any(_matches_entry(target, entry) for entry in entries)


def _matches_entry(target: SplitResult, entry: str) -> bool:
    """`entry` is `*`, an IP address, a CIDR range, or a domain with an optional scheme and port."""
    import ipaddress

    host = target.hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    with suppress(ValueError):
        pattern = urlsplit(entry if "://" in entry else f"all://{entry}")
        domain = (pattern.hostname or "").lstrip("*.")
        port = target.port or (443 if target.scheme == "https" else 80)
        same_service = pattern.scheme in ("all", target.scheme) and pattern.port in (None, port)
        return entry == "*" or (same_service and f".{host}".endswith(f".{domain}"))
    return False
