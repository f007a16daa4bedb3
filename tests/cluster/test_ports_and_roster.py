"""What the user sees of a teammate on a worker: its machine, and its servers."""

import asyncio
import glob
import random
import shlex
import socket
import sys

import pytest

from harness_tui.core.safety.events import PortsChanged
from tests.cluster.task_support import bash_call, open_cluster_engine, script_tasks
from tests.support.app import open_app
from tests.support.cluster import ScratchCluster, wait_until
from tests.support.project import call_tool
from tests.team.support import BlockedReply, complete_task_call, list_agent_requests

pytestmark = pytest.mark.slow
ECHO_SERVER = """import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with server.accept()[0] as connection:
        connection.sendall(connection.makefile("rb").read()[::-1])
"""


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with ScratchCluster(tmp_path_factory.mktemp("cluster"), [tmp_path_factory.getbasetemp()]) as machines:
        yield machines.start()


@pytest.mark.parametrize("mode", ["auto", "bypass"])
async def test_a_teammates_server_is_reachable_on_this_machine(project, machines, mode):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = bash_call(f"{shlex.quote(sys.executable)} server.py {port}", run_in_background=True)
        blocked = BlockedReply(call_tool("list_teammates"))
        script_tasks(project, ada=[server, blocked, complete_task_call(1)])
        driver = await open_cluster_engine(project, machines, {"server.py": ECHO_SERVER}, mode=mode)
        driver.engine.send("Go")
        [forwarded] = (await driver.wait_for_event(PortsChanged, lambda event: event.ports)).ports
    assert (forwarded.agent, forwarded.sandbox_port) == ("ada", port)
    for data in (b"ping", random.Random(0).randbytes(3 * 2**20)):
        reader, writer = await asyncio.open_connection("127.0.0.1", forwarded.host_port)
        writer.write(data)
        writer.write_eof()
        assert await reader.read() == data[::-1]
        writer.close()
    blocked.release()
    await driver.wait_until_idle()
    await driver.wait_for_event(PortsChanged, lambda event: event.source and not event.ports)
    request = list_agent_requests(project, "ada")[-1]
    assert f"localhost:{forwarded.host_port}" in request.user_text
    assert "on worker1" in "".join(request.results.values())


async def test_the_roster_shows_the_machine_and_an_oversized_cache_is_deleted_afterwards(project, machines):
    script_tasks(project, ada=[blocked := BlockedReply(complete_task_call(1))])
    project.write_file("roster.txt", "text\n")
    project.commit_all()
    project.write_settings(cluster={"cache_limit_mb": 0})
    machines.configure_project(project)

    def find_mirrors():
        """Unlike `glob.glob`, `Path.glob` on Python 3.11 raises if a directory is deleted during the scan."""
        pattern = ".local/share/harness-tui/*/projects/*/tree/*/roster.txt"
        return glob.glob(pattern, root_dir=machines.workers[0].home)  # noqa: PTH207

    async with open_app(project, prompt="Go") as app:
        await app.wait_for_text("ada worker1", timeout=90)
        assert find_mirrors()
        blocked.release()
        await app.wait_until_text_absent("ada worker1", timeout=90)
    await asyncio.to_thread(wait_until, lambda: not find_mirrors(), "the cache to be deleted")
