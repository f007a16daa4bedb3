"""`cluster up` and `cluster down`, against real SSH servers."""

import json
import stat
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import ScratchCluster
from tests.support.project import COMMAND

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture
def machines(tmp_path):
    with ScratchCluster(tmp_path / "cluster", [tmp_path]) as machines:
        yield machines


def find_daemons(machine):
    daemons = {}
    for process in machine.list_processes():
        with suppress(psutil.NoSuchProcess):  # an SSH session ends after its client
            if "cluster" in (argv := process.cmdline()):
                daemons[argv[4]] = process
    return daemons


def test_up_starts_installs_and_extends_a_cluster_and_down_removes_it(machines):
    laptop = machines.add_machine("laptop", is_member=False)
    first = machines.add_ssh_host("build1", laptop)
    (first.home / ".bashrc").write_text("printf 'Welcome'\n")
    (first.home / "tools").mkdir()
    (first.home / ".profile").write_text('PATH="$HOME/tools:$PATH"\n')
    # This host has another version, and no package index: the dependencies come from this environment.
    pip_options = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1", "PIP_COMPILE": "0"}
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    second = machines.add_ssh_host("build2", laptop, PATH=path, PYTHONPATH=sysconfig.get_path("purelib"), **pip_options)
    second.run("mount", "--bind", "/bin/echo", COMMAND)

    def run_action(*arguments, check=True):
        return laptop.run(COMMAND, "cluster", *arguments, check=check, timeout=300)

    run_action("up", "build1", "--slots", "3")
    daemons = find_daemons(first)
    assert sorted(daemons) == ["scheduler", "worker"]
    assert daemons["worker"].environ()["PATH"].startswith("/srv/home/tools:")

    with (laptop.home / ".ssh/config").open("a") as file:
        file.write(f"Host closed\n  HostName {first.ip}\n  Port 1\n")
    result = run_action("up", "build1", f"builder@{second.ip}", "closed", "--slots", "3", check=False)
    assert result.returncode == 1
    assert [line.split(":")[1].strip() for line in result.stderr.splitlines()] == ["closed"]
    assert find_daemons(first) == daemons
    assert "/installations/" in find_daemons(second)["worker"].cmdline()[0]
    workers = json.loads(run_action("status", "--json").stdout)
    assert [(worker["name"], worker["slots"]) for worker in workers] == [(second.ip, 3), ("build1", 3)]
    files = [path for machine in (laptop, first, second) for path in machine.home.rglob("cluster.pem")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 4

    run_action("down")
    assert not find_daemons(first) | find_daemons(second)
    assert not [*first.home.rglob("cluster.pem"), *second.home.rglob("cluster.pem")]
    assert "address" not in (laptop.config_directory / "settings.yaml").read_text()
