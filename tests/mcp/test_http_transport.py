"""A server of the newest protocol revision over HTTP, with headers and OAuth. It is the SDK's own, in this process."""

import asyncio
import base64
import hashlib
import socket
import stat
from urllib.parse import parse_qsl, urlencode

import httpx2
import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from harness_tui.core.events import RequestOpened
from harness_tui.core.mcp.manager import McpServerChanged
from tests.mcp.helpers import build_connect_call, build_mcp_call, get_server, list_tool_results, run_with_server
from tests.safety.support import require_sandbox
from tests.support.project import call_tool


class OAuthMcpServer:
    """An MCP server and its authorisation server. If `token` is set, requests must present it."""

    def __init__(self, url):
        self.url, self.entry, self.token, self.grants, self.headers = url, {"url": f"{url}/mcp"}, None, [], {}
        tools = MCPServer("modern", log_level="CRITICAL")

        @tools.tool()
        def add(a: int, b: int) -> int:
            return a + b

        @tools.tool()
        async def grow(context: Context) -> str:
            tools.add_tool(lambda: "new", name="extra")
            await context.notify_tools_changed()
            return "grown"

        self.mcp = tools.streamable_http_app()

    async def __call__(self, scope, receive, send):
        response = await self.handle_request(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or self.mcp)(scope, receive, send)

    async def handle_request(self, request):
        query = request.query_params
        match request.url.path:
            case "/mcp":
                self.headers = request.headers
                if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
                    return JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": f"{self.url}/mcp", "authorization_servers": [self.url]})
            case "/.well-known/oauth-authorization-server":
                endpoints = {
                    f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")
                }
                capabilities = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
                return JSONResponse({"issuer": self.url, **endpoints, **capabilities})
            case "/registration":
                return JSONResponse({**await request.json(), "client_id": "registered"}, 201)
            case "/authorization":
                answer = urlencode({"code": query["code_challenge"], "state": query["state"]})
                return RedirectResponse(f"{query['redirect_uri']}?{answer}")
            case "/token":
                form = dict(parse_qsl((await request.body()).decode()))
                digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
                if form.get("code") not in (None, base64.urlsafe_b64encode(digest).decode().rstrip("=")):
                    return JSONResponse({"error": "invalid_grant"}, 400)
                self.grants.append((form["grant_type"], form.get("client_id")))
                return JSONResponse({"access_token": self.token, "token_type": "Bearer", "refresh_token": "again"})
        return None


@pytest.fixture
async def remote_server(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = OAuthMcpServer(f"http://127.0.0.1:{listener.getsockname()[1]}")
        http = uvicorn.Server(uvicorn.Config(site, log_config=None, ws="none", interface="asgi3"))
        server_task = asyncio.create_task(http.serve([listener]))
        yield site
        for driver in project.engines:
            await driver.close()
        http.should_exit = True
        await server_task


async def sign_in(project, entry):
    project.write_settings(mcp_servers={"s": entry})
    project.set_replies(build_connect_call(), build_mcp_call("add", a=1, b=2))
    driver = await project.open_engine()
    driver.engine.send("Go")
    authorization_url = (await driver.wait_for_event(RequestOpened)).request.url
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        await browser.get(authorization_url)
    await driver.wait_until_idle()
    return driver


@pytest.mark.parametrize(("protocol", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_both_protocol_revisions_send_headers(project, remote_server, protocol, revision):
    remote_server.token, project.extra_env = "abc", {"TOKEN": "abc"}
    headers = {"headers": {"Authorization": "Bearer ${TOKEN}"}, "headersHelper": """echo '{"X-Made": "now"}'"""}
    driver = await run_with_server(
        project, remote_server.entry | headers | {"protocol": protocol}, build_mcp_call("add", a=1, b=2)
    )
    assert project.results[-1] == "3"
    assert remote_server.headers["x-made"] == "now"
    assert revision in get_server(driver).catalog.server_info


async def test_a_new_tool_is_announced_on_the_notification_stream(project, remote_server):
    driver = await run_with_server(project, remote_server.entry, build_mcp_call("grow"))
    await driver.wait_for_event(
        McpServerChanged, lambda event: any(tool.name == "extra" for tool in event.status.catalog.tools)
    )
    project.set_replies(build_mcp_call("extra"))
    await driver.run_turn()
    assert project.results[-1] == "new"


async def test_a_wrong_token_and_a_closed_port_are_reported(project, remote_server):
    remote_server.token = "right"
    (refused,) = list_tool_results(
        await run_with_server(project, remote_server.entry | {"headers": {"Authorization": "Bearer wrong"}})
    )
    assert "HTTP 401" in refused.text and "wrong" not in refused.text
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        (closed,) = list_tool_results(
            await run_with_server(project, {"url": f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/mcp"})
        )
    assert closed.error_code == "unavailable"


@pytest.mark.slow
async def test_signing_in_once_serves_later_runs_until_signing_out(project, remote_server):
    remote_server.token = "first"
    await (await sign_in(project, remote_server.entry)).close()
    assert project.results[-1] == "3"
    assert stat.S_IMODE((project.home / "harness/mcp/oauth.sqlite3").stat().st_mode) == 0o600

    remote_server.token = "second"
    driver = await run_with_server(project, remote_server.entry, build_mcp_call("add", a=2, b=2), interactive=False)
    assert project.results[-1] == "4"
    assert remote_server.grants == [("authorization_code", "registered"), ("refresh_token", "registered")]

    assert await get_server(driver).sign_out()
    driver = await run_with_server(project, remote_server.entry, interactive=False)
    assert "/mcp" in project.results[-1]
    assert get_server(driver).state == "needs-auth"


async def test_agents_cannot_read_the_tokens(project):
    require_sandbox()
    (directory := project.home / "harness/mcp").mkdir(parents=True)
    (store := directory / "oauth.sqlite3").write_text("a-token")
    project.set_replies(call_tool("read_file", path=str(store)), call_tool("bash", command=f"cat {directory}/*"))
    await (await project.open_engine(mode="auto", interactive=False)).run_turn()
    assert len(project.results) == 2 and not any("a-token" in text for text in project.results)


@pytest.mark.slow
async def test_a_client_that_was_registered_beforehand(project, remote_server):
    remote_server.token = "first"
    await sign_in(project, remote_server.entry | {"oauth": {"clientId": "mine"}})
    assert (project.results[-1], remote_server.grants) == ("3", [("authorization_code", "mine")])


async def test_a_declined_sign_in_is_not_requested_again(project, remote_server):
    remote_server.token = "first"
    project.write_settings(mcp_servers={"s": remote_server.entry})
    project.set_replies(build_connect_call())
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.answer_request(False)
    await driver.wait_until_idle()
    assert "sign in" in project.results[-1] and len(driver.get_events(RequestOpened)) == 1
