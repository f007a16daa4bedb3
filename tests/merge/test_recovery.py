import itertools
import signal

import pytest

from tests.merge import crash_subprocess
from tests.merge.conftest import NUMBERED_LINES, get_git_status, read_user_git_state

MERGED_STATUS = [" M a.txt", " D b.txt", "?? dir/", "?? draft.txt", "?? z.txt"]


@pytest.fixture(autouse=True)
def repository(project):
    project.write_file("a.txt", NUMBERED_LINES)
    project.write_file("b.txt", "b\n")
    project.commit_all()
    project.write_file("draft.txt", "draft\n")


def run_and_kill_at_step(project, *step):
    """Return True if the subprocess was killed at `step`, or False if it finished first."""
    # The output reaches EOF only after all descendants of the killed process have exited.
    process_result = project.run_script(crash_subprocess.__file__, *map(str, step), timeout=60)
    assert process_result.returncode in (0, -signal.SIGKILL), process_result.stderr
    return process_result.returncode != 0


def count_check_runs(project):
    return len((project.home / "checks").read_text().split()) if (project.home / "checks").exists() else 0


async def assert_recovers(project, open_merge_fixture, git_state_before):
    state = project.load_config().paths.project / "git"
    for lock in (state / "workspace.index.lock", state / "wt-task_1.index.lock"):
        lock.parent.mkdir(exist_ok=True)
        lock.touch()
    merge_fixture = await open_merge_fixture()
    if not await merge_fixture.merge_queue.find_merge_result("task_1"):
        assert get_git_status(project) == ["?? draft.txt"]
        crash_subprocess.write_task_files(await merge_fixture.open_worktree())
    await merge_fixture.merge_task()
    await merge_fixture.driver.close()
    assert get_git_status(project) == MERGED_STATUS
    assert all((project.root / name).read_text() == text for name, text in crash_subprocess.TASK_FILES.items())
    assert count_check_runs(project) <= 1
    assert read_user_git_state(project) == git_state_before
    assert (
        project.run_git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/harness/saved")
        == "refs/heads/main\n"
    )
    assert project.run_store_git("for-each-ref", "--format=%(refname)") == "refs/heads/main\n"
    assert not list(project.load_config().paths.git_store.glob("worktrees/*"))
    assert not list(project.root.glob(".git/*.lock"))
    assert not (project.root / ".worktrees").exists()


QUICK_KILL_STEPS = [("git", 14), ("file", 3)]
CAMPAIGN_KILL_STEPS = [
    ("file", 1),
    *(step for step in itertools.product(["git"], range(1, 81)) if step not in QUICK_KILL_STEPS),
]


@pytest.mark.parametrize(
    "step",
    [*QUICK_KILL_STEPS, *(pytest.param(step, marks=pytest.mark.campaign) for step in CAMPAIGN_KILL_STEPS)],
    ids=str,
)
@pytest.mark.slow
async def test_a_killed_merge_is_atomic_and_the_task_continues(project, open_merge_fixture, step):
    git_state_before = read_user_git_state(project)
    assert run_and_kill_at_step(project, *step) or step not in QUICK_KILL_STEPS
    await assert_recovers(project, open_merge_fixture, git_state_before)


@pytest.mark.slow
async def test_an_interrupted_merge_rolls_back_if_a_pending_file_was_edited(project, open_merge_fixture):
    assert run_and_kill_at_step(project, "file", 1)
    assert (project.root / "a.txt").read_text() == "task\n"
    project.write_file("z.txt", "user\n")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.wait_for_event("rolled_back")
    assert await merge_fixture.merge_queue.find_merge_result("task_1") is None
    assert get_git_status(project) == ["?? draft.txt", "?? z.txt"]
    assert (project.root / "z.txt").read_text() == "user\n"
    assert "+task" in await merge_fixture.worktrees.get_diff("task_1")


@pytest.mark.slow
async def test_an_interrupted_merge_completes_and_keeps_edits_to_written_files(project, open_merge_fixture):
    assert run_and_kill_at_step(project, "file", 1)
    project.write_file("a.txt", "task\nuser\n")
    merge_fixture = await open_merge_fixture()
    assert await merge_fixture.merge_queue.find_merge_result("task_1")
    assert get_git_status(project) == MERGED_STATUS
    assert (project.root / "a.txt").read_text() == "task\nuser\n"


@pytest.mark.slow
async def test_an_interrupted_undo_is_completed(project, open_merge_fixture):
    assert run_and_kill_at_step(project, "file", 4, "undo")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.wait_for_event("undone")
    assert get_git_status(project) == ["?? draft.txt"]
