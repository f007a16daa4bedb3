"""A full team works under the descriptor limit that macOS gives a terminal."""

import re
import subprocess

import pytest

from tests.safety.support import require_sandbox
from tests.support.model_server import Reply
from tests.support.project import COMMAND, call_tool
from tests.team.support import (
    combine_calls,
    create_task_call,
    list_agent_requests,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)


def run_with_limit(project, ulimit_options, mode="auto"):
    argv = ["bash", "-c", f'ulimit {ulimit_options}; exec "$@"', "-", COMMAND, "-p", "Go", "--permission-mode", mode]
    result = subprocess.run(argv, cwd=project.root, env=project.env, input="", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def run_task_script(request):
    if not (match := re.search(r"Your task is (task_\d+)", request.news)):
        return Reply("Finished.")
    return combine_calls(
        call_tool("bash", command="sleep 2"),
        write_file_call(f"{match[1]}.txt"),
        call_tool("complete_task", task_id=match[1]),
    )


@pytest.mark.campaign
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("ulimit_options", "mode"), [("-Sn 256", "auto"), ("-n 256", "auto"), ("-n 256", "bypass")])
def test_32_tasks_finish(project, ulimit_options, mode):
    require_sandbox()
    project.commit_all()
    tasks = [create_task_call(f"Task {index}", check="true") for index in range(32)]
    set_agent_scripts(
        project,
        run_task_script,
        lead=[combine_calls(*tasks, *(spawn_teammate_call(f"worker{index}") for index in range(32)))],
    )
    run_with_limit(project, ulimit_options, mode)
    assert len(list(project.root.glob("task_*.txt"))) == 32
    assert not any("Too many open files" in text for request in project.requests for text in request.results.values())


@pytest.mark.slow
def test_soft_limit_is_raised_for_the_app_and_not_for_commands(project):
    jobs = [call_tool("bash", command="sleep 600", run_in_background=True) for _ in range(30)]
    stops = [call_tool("stop_background", job_id=f"job_{index + 1}") for index in range(30)]
    project.set_replies(combine_calls(*jobs), call_tool("bash", command="ulimit -Sn"), combine_calls(*stops))
    run_with_limit(project, "-Sn 48", "bypass")
    assert "job_30 started" in project.results[29]
    assert project.results[30] == "48"


@pytest.mark.slow
def test_low_hard_limit_refuses_teammates_and_names_the_cause(project):
    set_agent_scripts(project, lead=[combine_calls(spawn_teammate_call("first"), spawn_teammate_call("second"))])
    run_with_limit(project, "-n 100")
    first, second = list_agent_requests(project, "lead")[1].results.values()
    assert "limit" not in first
    assert "ulimit -Hn" in second
