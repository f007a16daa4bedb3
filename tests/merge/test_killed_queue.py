"""Kill a process in each state of the merge queue, and complete its tasks in another."""

import asyncio
import signal

import pytest

from harness_tui.core.errors import HarnessError
from tests.merge import killed_queue_subprocess

SLOW_KILL_POINTS = ("file 2",)
CAMPAIGN_KILL_POINTS = (
    *("queued", "checking", "probe", "applying", "resolving", "regenerating"),
    *(f"file {number}" for number in (1, 3, 4, 5, 6)),
)


@pytest.mark.parametrize(
    "point",
    [
        *(pytest.param(point, marks=pytest.mark.slow) for point in SLOW_KILL_POINTS),
        *(pytest.param(point, marks=pytest.mark.campaign) for point in CAMPAIGN_KILL_POINTS),
    ],
)
async def test_a_killed_queue_keeps_its_order_and_lands_each_task_once(project, open_merge_fixture, point):
    for name in ("a.txt", "deps.lock"):
        project.write_file(name, "\n")
    project.commit_all()
    check, regenerate = "! grep -r --include='task_*' broken .", {"deps.lock": "echo task_* > deps.lock"}
    # With a second slot, task_4 could land while task_1 is still being probed.
    project.write_settings(merge={"check": check, "regenerate": regenerate, "max_parallel_checks": 1})
    process_result = project.run_script(killed_queue_subprocess.__file__, point)
    assert process_result.returncode == -signal.SIGKILL, process_result.stderr

    fixture = await open_merge_fixture()
    queue, tasks = fixture.merge_queue.live_queue, list(killed_queue_subprocess.FILES_BY_TASK)
    landed_tasks = {result.task for result in fixture.merge_queue.list_undoable_merges()}
    assert {path.name for path in project.root.glob("task_*")} == landed_tasks
    entries = queue.list_entries()
    assert {(entry.phase, entry.wait_reason) for entry in entries} <= {("queued", "interrupted")}
    assert landed_tasks.isdisjoint(entry.task for entry in entries)
    positions = {record.task: record.position for record in queue.records.list_entries()}
    assert sorted(positions, key=positions.get) == sorted(positions)

    def assert_position_is_kept(task):
        assert task not in positions or queue.entries[task].position == positions[task]

    async def complete_task(task):
        try:
            await fixture.merge_task(task, on_phase=lambda _: assert_position_is_kept(task))
        except HarnessError as error:
            return error.code

    error_codes = await asyncio.gather(*map(complete_task, tasks))
    assert error_codes[:3] == [None, None, "check_failed"] and error_codes[4] is None
    assert error_codes[3] in ("merge_conflict", "conflict_markers")
    await fixture.open_worktree("task_4", {"a.txt": "both\n"})
    await fixture.merge_task("task_4")
    expected_tasks = ["task_1", "task_2", "task_4", "task_5"]
    assert sorted(result.task for result in fixture.merge_queue.list_undoable_merges()) == expected_tasks
    assert sorted(path.name for path in project.root.glob("task_*")) == expected_tasks
    assert {"task_1", "task_5"} <= set((project.root / "deps.lock").read_text().split())
    assert (project.root / "a.txt").read_text() == "both\n" and not queue.list_entries()
