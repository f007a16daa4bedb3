"""Which machines a scheduler accepts, and what `cluster status` and `doctor` say about the others."""

import json
import shutil
import socket
import ssl
import sys
from pathlib import Path

import pytest

import harness_tui
from harness_tui.core.host.cluster.transport.membership import generate_credentials
from tests.support.cluster import SCHEDULER_IP, ScratchCluster
from tests.support.project import COMMAND

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with ScratchCluster(tmp_path_factory.mktemp("cluster")) as machines:
        yield machines.start()


def test_workers_of_another_version_or_without_a_sandbox_are_refused_with_the_reason(machines, project):
    outdated, unconfined = machines.add_machine("outdated"), machines.add_machine("unconfined")
    package = outdated.directory / "source/harness_tui"
    shutil.copytree(Path(harness_tui.__file__).parent, package, ignore=shutil.ignore_patterns("tui", "skills"))
    (package / "__init__.py").write_text('__version__ = "0.0.1"\n')
    outdated.env["PYTHONPATH"] = "/srv/source"
    unconfined.run("mount", "--bind", "/bin/false", shutil.which("bwrap"))
    for machine in (outdated, unconfined):
        machine.start(sys.executable, "-m", "harness_tui", "cluster", "worker")
    for machine, reason in ((outdated, "0.0.1"), (unconfined, "no working sandbox")):
        assert machine.process.wait(90) == 1
        assert reason in machine.log_file.read_text()
    assert "0.0.1" in outdated.run(COMMAND, "cluster", "status", check=False).stderr

    machines.configure_project(project)
    [worker] = json.loads(project.run_cli("cluster", "status", "--json").stdout)
    assert (worker["name"], worker["slots"], worker["tasks"]) == ("worker1", 2, [])
    assert machines.workers[0].ip in worker["address"]
    output = project.run_cli("doctor").stdout
    assert all(text in output for text in ("1 worker, with 2 slots", "outdated", "0.0.1", "no working sandbox"))


def test_other_credentials_are_refused_in_both_directions(machines, project):
    machines.configure_project(project)
    (credentials_file := project.home / "harness/cluster.pem").write_text(generate_credentials())
    result = project.run_cli("cluster", "status")
    assert result.returncode == 1
    assert "credentials" in result.stderr

    def read_greeting(certificate_file):
        context = ssl.create_default_context(cafile=machines.credentials_file)
        context.check_hostname = False
        if certificate_file:
            context.load_cert_chain(certificate_file)
        with machines.enter_network(), context.wrap_socket(socket.create_connection((SCHEDULER_IP, 8786), 60)) as tls:
            try:
                return tls.recv(1)
            except (ssl.SSLError, ConnectionError):
                return b""

    assert [bool(read_greeting(each)) for each in (machines.credentials_file, credentials_file, None)] == [1, 0, 0]


def test_an_invalid_address_is_an_error_instead_of_an_unreachable_scheduler(machines, project):
    machines.configure_project(project, "build1:http")
    assert project.run_cli("cluster", "status").returncode == 2
