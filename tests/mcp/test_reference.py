"""The protocol's reference servers, through the agent loop."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.mcp.elicitation import FormResponse
from harness_tui.core.mcp.manager import McpServerChanged
from tests.mcp.helpers import build_mcp_call, list_tool_results, merge_tool_calls, run_with_server
from tests.support import reference_servers
from tests.support.project import KEY
from tests.support.requirements import require_program

pytestmark = pytest.mark.slow

LOOPBACK_ONLY_SCRIPT = """data:text/javascript,import {Server} from 'node:net';
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }"""


@pytest.fixture(scope="module")
def server_bin_directory():
    require_program("npm")
    return reference_servers.install_packages()


@pytest.fixture
def port():
    """Reserve a port. With SO_REUSEADDR and no listener, Node can bind it, but the kernel assigns it to nobody."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        reserved_port = reservation.getsockname()[1]
        if sys.platform != "linux":  # BSD refuses a second bind to the same address
            reservation.close()
        yield reserved_port


@contextmanager
def run_everything_server(server_bin_directory, project, transport, port):
    command = ["node", "--import", LOOPBACK_ONLY_SCRIPT, server_bin_directory / "mcp-server-everything", transport]
    env = {"PATH": project.env["PATH"], "HOME": str(project.home), "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(f"port {port}" in line for line in process.stderr)
            yield
        finally:
            process.kill()


async def test_everything_over_stdio(project, server_bin_directory):
    driver = await run_with_server(
        project,
        {"command": str(server_bin_directory / "mcp-server-everything")},
        merge_tool_calls(
            build_mcp_call("get-sum", a=2, b=40),
            build_mcp_call("get-tiny-image"),
            build_mcp_call("get-structured-content", location="Chicago"),
            build_mcp_call("get-env"),
            build_mcp_call("list_resources"),
            build_mcp_call("get-sum", a="two"),
            build_mcp_call("read_resource", uri="demo://resource/dynamic/text/1"),
        ),
    )
    total, image, weather, env, resource_list, invalid_result, resource = list_tool_results(driver)[1:]
    assert "42" in total.text
    assert [each.media_type for each in image.images] == ["image/png"]
    assert "temperature" in json.loads(weather.text)
    assert "PATH" in env.text and KEY not in env.text and "key hidden" not in env.text
    assert "demo://resource/dynamic/text/{resourceId}" in resource_list.text
    assert "Resource 1" in resource.text
    assert invalid_result.is_error

    await driver.session.part(SlashCommandRegistry).run("mcp__s__args-prompt", "Lima")
    await driver.wait_until_idle()
    assert "Lima" in project.requests[-1].news

    project.set_replies(build_mcp_call("trigger-elicitation-request"))
    driver.engine.send("Ask me")
    form = await driver.answer_request(FormResponse({"name": "Ada"}))
    await driver.wait_until_idle()
    assert {field.kind for field in form.fields} == {"text", "number", "integer", "boolean", "one", "many"}
    assert "Name: Ada" in project.results[-1]


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_everything_over_http_and_after_its_restart(project, server_bin_directory, port, transport, path):
    with run_everything_server(server_bin_directory, project, transport, port):
        driver = await run_with_server(
            project, {"url": f"http://127.0.0.1:{port}/{path}"}, build_mcp_call("echo", message="first")
        )
    assert project.results[-1] == "Echo: first"
    if transport == "sse":
        await driver.wait_for_event(McpServerChanged, lambda event: event.status.state == "failed")
    with run_everything_server(server_bin_directory, project, transport, port):
        project.set_replies(build_mcp_call("echo", message="second"))
        await driver.run_turn()
        await driver.close()
    assert project.results[-1] == "Echo: second"


async def test_filesystem_server_is_limited_to_its_directory(project, server_bin_directory):
    inside, outside = project.write_file("shared/a.txt", "old"), project.write_file("b.txt", "private")
    driver = await run_with_server(
        project,
        {"command": str(server_bin_directory / "mcp-server-filesystem"), "args": ["shared"]},
        build_mcp_call("write_file", path=str(inside), content="new"),
        build_mcp_call("read_text_file", path=str(inside)),
        build_mcp_call("read_text_file", path=str(outside)),
    )
    read, refused = list_tool_results(driver)[2:]
    assert inside.read_text() == read.text == "new"
    assert refused.is_error and "Access denied" in refused.text
