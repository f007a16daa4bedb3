"""A check's result does not depend on files that a worker lacks."""

import pytest

from harness_tui.core.worktrees.events import WorktreeEvent
from tests.cluster.task_support import dump_objects, open_cluster_engine, script_tasks
from tests.support.cluster import ScratchCluster
from tests.team.support import complete_task_call, list_tool_results, write_file_call

pytestmark = pytest.mark.slow
SHORT_KEY = "sk-7fq2x9"
IGNORE_RULES = "data\nnode_modules\n.env\n*.so\n*.bin\n*.csv\n"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with ScratchCluster(directory, hidden_directories=[tmp_path_factory.getbasetemp()]) as cluster:
        cluster.start(worker_count=1)
        yield cluster


async def complete_task(project, machines, check, files, **worktree_settings):
    """Return the driver and the result of `complete_task`, for a task that adds `b.txt`."""
    script_tasks(project, check, ada=[write_file_call("b.txt"), complete_task_call(1)])
    settings = {"worktrees": worktree_settings, "team": {"nudges": 0}}
    driver = await open_cluster_engine(project, machines, {".gitignore": IGNORE_RULES, **files}, settings)
    await driver.run_turn()
    return driver, list_tool_results(driver, "ada")[-1]


@pytest.mark.parametrize(
    ("path", "worktree_settings"),
    [
        ("data/rows.txt", {}),
        ("data/rows.txt", {"setup": "true"}),
        ("recording.bin", {"copy": ["*.bin"]}),
        ("native.so", {}),
        ("node_modules/library/index.js", {}),
    ],
)
async def test_a_test_that_a_worker_would_skip_fails_the_check(project, machines, path, worktree_settings):
    files = {path: "ignored\n", "check.sh": f"if test -e {path}; then test ! -e b.txt; fi\n"}
    _, result = await complete_task(project, machines, "sh check.sh", files, **worktree_settings)
    assert result.error_code == "check_failed" and path.partition("/")[0] in result.text
    assert not (project.root / "b.txt").exists()


async def test_a_source_file_that_is_empty_on_a_worker_is_checked_here(project, machines):
    project.extra_env["OPENAI_API_KEY"] = SHORT_KEY
    _, result = await complete_task(project, machines, "sh run.sh", {"run.sh": f"test ! -e b.txt # {SHORT_KEY}\n"})
    assert result.error_code == "check_failed"
    assert SHORT_KEY not in await dump_objects(machines.workers[0])


async def test_a_check_that_needs_ignored_data_passes_on_this_machine(project, machines):
    _, result = await complete_task(project, machines, "cat data/rows.txt", {"data/rows.txt": "row\n"})
    assert "on this machine" in result.text and (project.root / "b.txt").exists()


async def test_a_check_stays_on_the_worker_if_it_lacks_nothing_that_it_uses(project, machines):
    files = dict.fromkeys((".env", "node_modules/library/index.js", "export.csv", "data/rows.txt"), "ignored\n")
    check = "cat data/rows.txt && hostname && echo '1 passed, 0 skipped'"
    driver, _ = await complete_task(project, machines, check, files, setup="mkdir data && touch data/rows.txt")
    (event,) = (each for each in driver.get_events(WorktreeEvent) if each.kind == "check_passed")
    assert "worker1" in event.detail and (project.root / "b.txt").exists()
