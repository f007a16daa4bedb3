"""Real clients in the real sandbox, through the proxy to local servers."""

import asyncio
import base64
import socket

import pytest

from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.safety.events import PortsChanged
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.safety.sandbox import probe
from harness_tui.core.safety.sandbox.proxy.listener_channel import PROXY_PORT
from harness_tui.core.safety.sandbox.proxy.route import CommandRoute
from tests.network.servers import HOST, UserProxy, run_server
from tests.safety.support import run_bash, run_tool_with_answer, start_call_until_prompt
from tests.support.project import call_tool
from tests.support.requirements import require_program

ONCE = PermissionAnswer("once")


@pytest.fixture(autouse=True)
def _require_curl():
    require_program("curl")


async def open_with_domains(project, *allowed_domains):
    project.write_settings(sandbox={"allowed_domains": list(allowed_domains)})
    return await project.open_engine(mode="auto")


async def test_a_connection_is_held_past_the_timeout_until_the_user_allows_it(project, file_server, monkeypatch):
    is_past_timeout, waited_seconds = asyncio.Event(), CommandRoute.waited_seconds

    def read_waited_seconds(route):
        is_past_timeout.set()
        return waited_seconds.fget(route) + 600  # for a slow start

    monkeypatch.setattr(CommandRoute, "waited_seconds", property(read_waited_seconds))
    driver = await project.open_engine(mode="auto")
    command = f"curl -sS http://{file_server.authority}/"
    opened = await start_call_until_prompt(project, driver, "bash", command=command, timeout=0.1)
    assert (opened.request.subject, opened.request.detail) == (file_server.authority, command)
    await is_past_timeout.wait()
    assert not file_server.requests
    driver.engine.answer(opened.id, ONCE)
    await driver.wait_until_idle()
    assert project.results[-1] == "hello"
    assert await run_bash(project, driver, f"{command} --proxytunnel") == "hello"
    assert not any("Proxy-Authorization" in headers for _, headers in file_server.requests)


async def test_a_denial_reaches_the_model_and_nothing_is_resolved(project, file_server, resolver):
    driver = await project.open_engine(mode="auto")
    answer = PermissionAnswer("deny", "use the vendored copy")
    _, result = await run_tool_with_answer(project, driver, answer, "bash", command="curl -s https://a.test/")
    assert "a.test:443" in result
    assert "use the vendored copy" in result
    assert "unsandboxed" not in result
    assert not resolver.queries


async def test_a_name_that_resolves_to_a_private_address_asks_again(project, file_server, resolver):
    resolver.addresses_by_name["a.test"] = (HOST,)
    driver = await open_with_domains(project, "a.test")
    command = f"curl -sS http://a.test:{file_server.port}/"
    request, result = await run_tool_with_answer(project, driver, ONCE, "bash", command=command)
    assert (request.subject, result) == (file_server.authority, "hello")
    assert file_server.requests[0][1]["Host"] == f"a.test:{file_server.port}"
    assert resolver.queries == ["a.test"]


async def test_plain_http_and_bad_requests(project, file_server):
    project.write_settings(sandbox={"allowed_domains": [HOST, "unknown.test"], "denied_domains": ["a.test"]})
    driver = await project.open_engine(mode="auto")
    url = f"http://{file_server.authority}/"
    project.write_file("upload", b"x" * 3_000_000)
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        status = "curl -s -o /dev/null -w '%{http_code}\\n'"
        expected_by_command = {
            f"curl -s --data-binary @upload {url} | wc -c": "3000000",
            f"curl -s -H 'Transfer-Encoding: chunked' --data-binary @upload {url} | wc -c": "3000000",
            f"curl -s -o a -o b -w '%{{http_code}}:%{{num_connects}},' {url} http://a.test; echo": "200:1,403:0,",
            f"{status} http://{HOST}:{unused.getsockname()[1]}/": "502",
            f"{status} http://unknown.test/": "502",
            f"{status} http://0.0.0.0:{file_server.port}/": "403",
            f"{status} http://127.0.0.1:{PROXY_PORT}/": "400",
            f"{status} -X 'not a method' {url}": "400",
            f"{status} -x http://127.0.0.1:{PROXY_PORT} {url}": "200",
            f"{status} --noproxy '*' {url}": "000",
        }
        result = await run_bash(project, driver, "\n".join(expected_by_command))
    assert result.split()[: len(expected_by_command)] == list(expected_by_command.values())
    assert not driver.get_events(RequestOpened)


async def test_a_prompt_names_its_own_command_and_ends_with_it(project, file_server):
    driver = await project.open_engine(mode="auto")
    job = f"until [ -e start ]; do sleep 0.02; done; curl -s http://{file_server.authority}/"
    await run_bash(project, driver, job, run_in_background=True)
    await run_bash(project, driver, "touch start")
    assert (await driver.wait_for_event(RequestOpened)).request.detail == job
    project.set_replies(call_tool("stop_background", job_id="job_1"))
    driver.engine.send("Stop it")
    await driver.wait_for_event(RequestClosed)
    assert not any(event.ports for event in driver.get_events(PortsChanged))


async def test_the_proxy_works_without_perl(project, file_server, monkeypatch):
    find_programs = probe._find_programs
    monkeypatch.setattr(
        probe, "_find_programs", lambda executor: {k: v for k, v in find_programs(executor).items() if k != "perl"}
    )
    driver = await open_with_domains(project, HOST)
    assert await run_bash(project, driver, f"curl -sS http://{file_server.authority}/") == "hello"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_connections_chain_to_the_users_proxy(project, file_server, scheme):
    with run_server(UserProxy(file_server.port)) as user_proxy:
        project.extra_env["ALL_PROXY"] = f"{scheme}://me:pass%40word@{user_proxy.authority}"
        project.extra_env["no_proxy"] = "direct.test"
        driver = await open_with_domains(project, "a.test", "direct.test")
        command = "curl -s http://a.test/; curl -sp http://a.test/; env | grep -c word; curl -s http://direct.test/"
        result = await run_bash(project, driver, command)
    assert result.startswith("hellohello0\ndirect.test:80 is allowed, but could not be reached")
    password = base64.b64encode(b"me:pass@word").decode() if scheme == "http" else "pass@word"
    assert ["a.test" in head and password in head for head in user_proxy.heads] == [True, True]


async def test_an_unresolvable_name_under_a_wildcard_does_not_reach_the_users_proxy(project, file_server):
    project.write_settings(sandbox={"allowed_domains": ["*", "a.test"]})
    with run_server(UserProxy(file_server.port)) as user_proxy:
        project.extra_env["http_proxy"] = f"http://{user_proxy.authority}"
        driver = await project.open_engine(mode="auto", interactive=False)
        result = await run_bash(project, driver, "curl -s http://a.test/; curl -s http://intranet.test/")
    assert result.startswith("helloThe sandbox blocked intranet.test:80") and len(user_proxy.heads) == 1


async def test_a_proxy_in_gits_configuration_is_chained_to(project, file_server):
    file_server.files |= {
        "/a.git/info/refs": b"1" * 40 + b"\trefs/heads/main\n",
        "/a.git/HEAD": b"ref: refs/heads/main\n",
    }
    with run_server(UserProxy(file_server.port)) as user_proxy:
        (project.home / ".gitconfig").write_text(f'[http "http://a.test"]\n\tproxy = {user_proxy.authority}\n')
        driver = await open_with_domains(project, "a.test")
        assert "refs/heads/main" in await run_bash(project, driver, "git ls-remote http://a.test/a.git")
    assert user_proxy.heads


@pytest.mark.slow
def test_a_headless_refusal_names_the_setting(project, file_server):
    replies = [call_tool("bash", command=f"curl -sf http://{file_server.authority}/")]
    project.set_replies(*replies)
    process = project.run_cli("-p", "Go")
    assert "sandbox.allowed_domains" in project.results[-1]
    assert "sandbox.allowed_domains" in process.stderr
    assert not file_server.requests
    project.write_settings(sandbox={"allowed_domains": [file_server.authority]})
    project.set_replies(*replies)
    project.run_cli("-p", "Go")
    assert project.results[-1] == "hello"


async def test_only_a_download_enables_nodes_own_proxy_support(project, file_server):
    driver = await open_with_domains(project)
    command = 'echo "${NODE_USE_ENV_PROXY:-unset}"'
    assert await run_bash(project, driver, f"true || npm test; {command}") == "unset"
    assert await run_bash(project, driver, f"true || npm install; {command}") == "1"
