"""The ignored files that a teammate's file tools wrote follow its task to another worker."""

import asyncio

import pytest

from tests.cluster.task_support import bash_call, list_worker_names, open_cluster_engine, script_tasks, wait_for_output
from tests.cluster.test_lost_workers import BLOCKING_COMMAND, kill_member, machines, shared_machines  # noqa: F401
from tests.support.project import call_tool
from tests.team.support import complete_task_call, list_tool_results, write_file_call

pytestmark = pytest.mark.slow


async def test_ignored_files_of_file_tools_outlive_their_worker(project, machines):  # noqa: F811
    ada = [call_tool("write_file", path=path, content="notes\n") for path in ("notes.log", "build/notes.md")]
    ada += [bash_call("echo more >> notes.log"), bash_call(BLOCKING_COMMAND), bash_call("cat notes.log build/*")]
    script_tasks(project, ada=[*ada, write_file_call("b.txt"), complete_task_call(1)])
    settings = {"worktrees": {"setup": "touch setup.log"}}
    driver = await open_cluster_engine(project, machines, {".gitignore": "*.log\nbuild\n"}, settings)
    turn = asyncio.create_task(driver.run_turn())
    await wait_for_output(driver, "running")
    await kill_member(machines.get_worker(list_worker_names(driver, "ada")[0]))
    await turn
    *_, listing, _, completion = list_tool_results(driver, "ada")
    assert listing.text.split() == ["notes", "more", "notes"]
    assert "notes.log" in completion.text and not completion.is_error
    assert [path.name for path in project.root.glob("*.log")] == []
