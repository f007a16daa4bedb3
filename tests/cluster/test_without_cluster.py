"""With no cluster configured, a team imports nothing of Dask."""

import re

import pytest

from tests.cluster.task_support import script_tasks
from tests.team.support import complete_task_call, write_file_call


@pytest.mark.slow
def test_a_local_team_imports_neither_dask_nor_the_transport(project):
    project.commit_all()
    project.use_fork_server = False
    project.extra_env["PYTHONPROFILEIMPORTTIME"] = "1"
    script_tasks(project, "test -f b.txt", ada=[write_file_call("b.txt"), complete_task_call(1)])
    completed = project.run_cli("-p", "Go", "--permission-mode", "bypass")
    modules = re.findall(r"^import time:.*\| +(\S+)$", completed.stderr, re.MULTILINE)
    assert (project.root / "b.txt").exists()
    assert "harness_tui.core.merge.checks.output_buffer" in modules
    assert [name for name in modules if re.match(r"dask|distributed|tornado|.*\.cluster\.transport", name)] == []
