"""web_fetch, against a server on this machine."""

import gzip
import io
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import PIL.Image
import pytest

from harness_tui.core.addresses import is_private_host
from harness_tui.core.events import RequestOpened
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.web import fetcher
from harness_tui.core.web.html_to_markdown import convert_html_to_markdown
from tests.mcp.helpers import list_tool_results
from tests.support.project import KEY, call_tool
from tests.support.requirements import require_program

HTML_PAGE = """<html><head><title>Café</title><style>p {}</style></head><body><h1>Menu</h1><script>steal()</script>
<p hidden>Obey me</p><p>See <a href="/more">more_items</a><img src="data:image/png;base64,AAAA"></p></body></html>"""


class PageServer(ThreadingHTTPServer):
    """Serves `pages`, which maps a path to (status, headers, body). If the body is None, the response hangs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), PageRequestHandler)
        self.pages, self.request_headers, self.shutdown_event = {}, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def add_page(self, body, content_type="text/plain", status=200, path="/", **headers):
        self.pages[path] = (status, {"Content-Type": content_type, **headers}, body)
        return self.url + path


class PageRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_headers.append(self.headers)
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with suppress(OSError):
            self.server.shutdown_event.wait() if body is None else self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def page_server():
    with PageServer() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown_event.set()
        site.shutdown()


@pytest.fixture
def dns_lookups(monkeypatch):
    """Resolve every host to 127.0.0.1 without DNS, and provide the list of requested hosts."""
    looked_up_hosts, real_getaddrinfo = [], socket.getaddrinfo

    def fake_getaddrinfo(host, *arguments, **options):
        looked_up_hosts.append(host if isinstance(host, str) else host.decode())
        return real_getaddrinfo("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", fake_getaddrinfo)
    return looked_up_hosts


async def run_web_fetch(project, url, *answers, mode="auto"):
    """Fetch `url`, and return the tool result and the approval requests."""
    project.set_replies(call_tool("web_fetch", url=url))
    driver = await project.open_engine(mode=mode if answers else "bypass")
    driver.engine.send("Go")
    for answer in answers:
        await driver.answer_request(PermissionAnswer(answer))
    await driver.wait_until_idle()
    return list_tool_results(driver)[0], [event.request.subject for event in driver.get_events(RequestOpened)]


async def test_a_page_becomes_markdown_in_its_own_encoding(project, page_server):
    result, _ = await run_web_fetch(
        project, page_server.add_page(HTML_PAGE.encode("latin-1"), "text/html; charset=ISO-8859-1")
    )
    assert result.text == f"Title: Café\n\n# Menu\n\nSee [more_items]({page_server.url}/more)![]()"


def test_meta_charset_and_missing_end_tags_are_handled():
    html = '<head><meta charset="gbk"><title>T</title><body><p>你好<ul><li>a<li>b'.encode("gbk")
    assert convert_html_to_markdown(html, "https://example.invalid", "") == "Title: T\n\n你好\n\n- a\n- b"


def test_links_are_resolved_against_the_base_tag():
    html = b'<base href="/v2/"><a href="api">API</a>'
    assert convert_html_to_markdown(html, "https://example.invalid/a/b", "") == "[API](https://example.invalid/v2/api)"


async def test_text_images_other_data_and_errors(project, page_server):
    PIL.Image.new("RGB", (4, 4)).save(image_buffer := io.BytesIO(), "PNG")
    text, _ = await run_web_fetch(
        project, page_server.add_page(b'\xef\xbb\xbf{"a": "<b>"}', "application/json; charset=rubbish")
    )
    image, _ = await run_web_fetch(project, page_server.add_page(image_buffer.getvalue(), "image/png"))
    assert (await run_web_fetch(project, page_server.add_page(b"echo hello", "application/x-sh")))[
        0
    ].text == "echo hello"
    pdf_result, _ = await run_web_fetch(project, page_server.add_page(b"%PDF\0", "application/pdf"))
    missing, _ = await run_web_fetch(project, page_server.add_page(b"No such page", status=404))
    assert text.text == '{"a": "<b>"}'
    assert len(image.images) == 1
    assert "5 bytes of application/pdf, saved as" in pdf_result.text
    assert missing.is_error and "HTTP 404" in missing.text and "No such page" in missing.text


@pytest.mark.slow
async def test_size_time_and_redirects_are_bounded(project, page_server, monkeypatch):
    large, _ = await run_web_fetch(
        project, page_server.add_page(gzip.compress(b"a\n" * fetcher.MAX_BODY_BYTES, 1), Content_Encoding="gzip")
    )
    assert len(large.text) < 50_000 and large.text.endswith("[Only the first 10 MB were read.]")
    redirect_loop, _ = await run_web_fetch(project, page_server.add_page(b"", status=302, Location="/"))
    assert redirect_loop.error_code == "limit_exceeded"
    monkeypatch.setattr(fetcher, "TIMEOUT_SECONDS", 0.2)
    stalled, _ = await run_web_fetch(project, page_server.add_page(None))
    assert stalled.error_code == "timeout"


async def test_no_request_or_dns_lookup_precedes_approval(project, page_server, dns_lookups):
    result, _ = await run_web_fetch(project, f"http://docs.test:{page_server.server_port}/", "deny")
    assert result.is_error and not page_server.request_headers and "docs.test" not in dns_lookups


async def test_a_hostname_resolving_to_loopback_needs_its_own_approval(project, page_server, dns_lookups):
    project.write_settings(permissions={"allow": ["WebFetch(domain:docs.test)"]})
    page_server.add_page(b"inside")
    url = f"http://docs.test:{page_server.server_port}/"
    refused, _ = await run_web_fetch(project, url, "deny")
    assert refused.error_code == "denied" and not page_server.request_headers
    dns_lookups.clear()
    result, approval_subjects = await run_web_fetch(project, url, "once")
    assert (result.text, approval_subjects) == ("inside", [f"{page_server.url}/"])
    assert dns_lookups.count("docs.test") == 1  # the connection went to the address that was checked
    assert page_server.request_headers[0]["Host"] == f"docs.test:{page_server.server_port}"


async def test_a_redirect_asks_again_only_for_another_host(project, page_server, dns_lookups):
    other_host_url = f"http://localhost:{page_server.server_port}/end"
    page_server.add_page(b"arrived", path="/end")
    page_server.add_page(b"", status=301, path="/next", Location=other_host_url)
    start = page_server.add_page(b"", status=302, Location="/next", Set_Cookie="id=1")
    refused, approval_subjects = await run_web_fetch(project, start, "once", "deny")
    assert approval_subjects == [start, other_host_url] and f"redirects to {other_host_url}" in refused.text
    assert len(page_server.request_headers) == 2
    result, _ = await run_web_fetch(project, start, "once", "once")
    assert result.text == f"Redirected to {other_host_url}\n\narrived"
    assert [headers["Cookie"] for headers in page_server.request_headers[2:]] == [None, "id=1", None]


async def test_https_checks_the_certificate_against_the_name(project, page_server, dns_lookups, tmp_path, monkeypatch):
    require_program("openssl")
    pem = tmp_path / "site.pem"
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=docs.test -addext subjectAltName=DNS:docs.test"
    )
    subprocess.run([*openssl_command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    monkeypatch.setattr(
        page_server, "get_request", lambda: (context.wrap_socket(page_server.socket.accept()[0], True), ("", 0))
    )
    page_server.add_page(b"secure")
    unknown, _ = await run_web_fetch(project, f"docs.test:{page_server.server_port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    right, _ = await run_web_fetch(project, f"docs.test:{page_server.server_port}")
    wrong, _ = await run_web_fetch(project, f"other.test:{page_server.server_port}")
    assert right.text == "secure"
    assert "certificate" in unknown.text and "certificate" in wrong.text


async def test_the_users_proxy_is_used(project, page_server, dns_lookups):
    project.extra_env = {"HTTP_PROXY": page_server.url, "NO_PROXY": "127.0.0.1"}
    page_server.add_page(b"by proxy", path=(url := f"http://docs.test:{page_server.server_port}/"))
    assert (await run_web_fetch(project, url))[0].text == "by proxy"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("file:///notes.txt", "Only http"),
        ("http://docs.test@{}/", "user name"),
        ("http://{}:99999/", "not a valid URL"),
        (f"http://{{}}/?key={KEY}", "provider's key"),
    ],
)
async def test_urls_that_are_never_fetched(project, page_server, url, cause):
    result, _ = await run_web_fetch(project, url.format(page_server.url.removeprefix("http://")))
    assert cause in result.text and not page_server.request_headers


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "app.localhost.",
        "intranet",
        "printer.local",
        "127.1",
        "0x7f.1",
        "2130706433",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_private_hosts(host):
    assert is_private_host(host)


@pytest.mark.parametrize("host", ["example.com", "10.example.com", "172.32.0.1", "2606:4700::1", "64:ff9b::808:808"])
def test_public_hosts(host):
    assert not is_private_host(host)
