"""A team's work lands through two workers that `cluster up` started over SSH."""

import json
import re
import shlex
import shutil
import sys
import threading

import pytest

from tests.cluster.task_support import find_files_with
from tests.live.downloads import fetch_source_package
from tests.support.cluster import open_cluster_project
from tests.support.model_server import Reply
from tests.support.project import COMMAND, KEY, call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    set_agent_scripts,
    spawn_teammate_call,
)

pytestmark = pytest.mark.timeout(400)
UNITTEST = f"{shlex.quote(sys.executable)} -m unittest"


def create_small_project(root):
    """Return two bugs, each as its file, wrong line, correct line and test."""
    bugs = []
    for name in ("first", "second"):
        (root / f"{name}.py").write_text("VALUE = 1\n")
        source = f"import unittest, {name}\nclass T(unittest.TestCase):\n def test(self): assert {name}.VALUE == 1\n"
        (root / f"test_{name}.py").write_text(source)
        bugs.append((f"{name}.py", "VALUE = -1", "VALUE = 1", f"test_{name}"))
    return bugs


def copy_more_itertools(root):
    shutil.copytree(fetch_source_package("more-itertools", "10.8.0"), root, dirs_exist_ok=True)
    ilen, take = "return sum(compress(repeat(1), zip(iterable)))", "return list(islice(iterable, n))"
    return [
        ("more_itertools/more.py", "return sum(compress(repeat(1), iterable))", ilen, "tests.test_more.IlenTests"),
        ("more_itertools/recipes.py", "return list(islice(iterable, n + 1))", take, "tests.test_recipes.TakeTests"),
    ]


@pytest.mark.parametrize(
    "create_project",
    [
        pytest.param(create_small_project, marks=pytest.mark.slow),
        pytest.param(copy_more_itertools, marks=pytest.mark.live),
    ],
)
def test_two_teammates_fix_bugs_on_two_ssh_hosts(tmp_path, create_project):
    (source_directory := tmp_path / "source").mkdir()
    bugs = create_project(source_directory)  # before the cluster's network, which has no package index
    with open_cluster_project(tmp_path) as (machines, project):
        source_directory.replace(project.root)
        correct_sources = {path: (project.root / path).read_text() for path, *_ in bugs}
        for path, wrong_line, correct_line, _ in bugs:
            project.write_file(path, correct_sources[path].replace(correct_line, wrong_line))
        project.write_file(".gitignore", "__pycache__\n")
        project.commit_all()
        laptop = machines.add_machine("laptop", is_member=False)
        laptop.env["HARNESS_HOME"] = "/srv/home/harness"
        project.extra_env["HARNESS_HOME"] = str(laptop.home / "harness")
        hosts = [machines.add_ssh_host(name, laptop) for name in ("build1", "build2")]
        (laptop.home / "harness").mkdir()
        (laptop.home / "harness/settings.yaml").write_text("cluster: {worker_timeout: 120}\n")
        laptop.run(COMMAND, "cluster", "up", "build1", "build2", "--slots", "1", timeout=300)
        both_working = threading.Barrier(2)

        def build_script(number, path, wrong_line, correct_line, test_name):
            def edit_file(_):
                both_working.wait(120)
                return call_tool("edit_file", path=path, old_text=wrong_line, new_text=correct_line)

            key_bytes = "$(cat $HOME/.local/state/*/cluster/*/*.pem | wc -c)"
            return [
                call_tool(
                    "bash", command=f"echo home=$HOME key={key_bytes}; ls {project.root}; {UNITTEST} {test_name}"
                ),
                call_tool("read_file", path=path, limit=5),
                edit_file,
                complete_task_call(number),
            ]

        plan = [create_task_call(f"Fix {path}", check=f"{UNITTEST} {test_name}") for path, *_, test_name in bugs]
        plan += [spawn_teammate_call("ada", task_id="task_1"), spawn_teammate_call("lin", task_id="task_2")]
        lead = [combine_calls(*plan), Reply("Waiting.")]
        set_agent_scripts(project, lead=lead, ada=build_script(1, *bugs[0]), lin=build_script(2, *bugs[1]))
        result = project.run_cli("-p", "Fix both bugs.", timeout=300)

        assert result.returncode == 0, result.stderr
        assert {path: (project.root / path).read_text() for path in correct_sources} == correct_sources
        assert [task["status"] for task in json.loads(project.run_cli("tasks", "--json").stdout)] == ["completed"] * 2
        for name in ("ada", "lin"):
            output = next(iter(list_agent_requests(project, name)[-1].results.values()))
            assert re.search(r"home=/srv/home key=0\n.*No such file.*FAILED", output, re.S)
        assert [len(host.list_listening_ports()) for host in hosts] == [3, 2]  # with sshd, and first the scheduler
        for host in hosts:
            assert list(host.home.glob(".local/state/*/cluster/*/*.pem"))
            assert list(host.home.glob(".local/share/harness-tui/worker-1/projects/*"))
            assert not find_files_with(host.home, KEY)
