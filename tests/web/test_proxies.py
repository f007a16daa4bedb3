"""Only the proxy variable that applies to a request affects it."""

import httpx2
import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.proxies import find_proxy
from harness_tui.core.proxy_transport import ProxyRoutingTransport

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("url", "env", "expected"),
    [
        ("http://a.test", {"http_proxy": PROXY, "all_proxy": "socks4://other.test"}, PROXY),
        ("https://a.test", {"HTTPS_PROXY": " proxy.test:3128 ", "http_proxy": "invalid://"}, PROXY),
        ("https://a.test", {"http_proxy": PROXY}, None),
        ("https://a.test", {"http_proxy": PROXY, "ALL_PROXY": "socks://b.test:1080/"}, "socks5://b.test:1080/"),
        ("http://localhost:8080", {"http_proxy": PROXY}, None),
        ("http://docs.a.test", {"http_proxy": PROXY, "no_proxy": "b.test, *.A.test"}, None),
        ("http://ba.test", {"http_proxy": PROXY, "no_proxy": "a.test,[,ba.test:81,https://ba.test"}, PROXY),
        ("http://10.1.2.3", {"http_proxy": PROXY, "NO_PROXY": "::1,10.0.0.0/8"}, None),
        ("http://a.test", {"http_proxy": PROXY, "no_proxy": "b.test,*"}, None),
    ],
)
def test_proxy_is_selected_for_the_url(url, env, expected):
    assert find_proxy(url, env) == expected


@pytest.mark.parametrize("value", ["socks4://user:secret@proxy.test", "http://user:secret@proxy.test:port"])
def test_invalid_proxy_is_reported_and_never_bypassed(value):
    with pytest.raises(SettingsError, match="ALL_PROXY") as caught:
        find_proxy("https://a.test", {"ALL_PROXY": value})
    assert "secret" not in str(caught.value)


def test_model_request_uses_http_proxy_beside_a_socks_all_proxy(project):
    socks_url = project.server.url.replace("http", "socks")
    project.extra_env = {"ANTHROPIC_BASE_URL": "http://models.test", "http_proxy": project.server.url}
    project.extra_env["all_proxy"] = socks_url
    result = project.run_cli("-p", "Go")
    assert (result.returncode, result.stdout) == (0, "Done.\n")
    assert project.requests[0].headers["host"] == "models.test"
    assert "all_proxy starts with socks://" in result.stderr


async def test_mcp_transport_uses_http_proxy_beside_an_invalid_all_proxy(project):
    project.server.pages["http://tools.test/mcp"] = {"proxied": True}
    transport = ProxyRoutingTransport({"http_proxy": project.server.url, "all_proxy": "socks4://proxy.test"})
    async with httpx2.AsyncClient(transport=transport) as client:
        assert (await client.get("http://tools.test/mcp")).json() == {"proxied": True}
        with pytest.raises(SettingsError, match="all_proxy"):
            await client.get("https://tools.test/mcp")
