"""A task cannot break the check of a task that has landed in the same session."""

import asyncio

import pytest

from harness_tui.core.merge.review.terms import ReviewRequiredError, ReviewTerms
from harness_tui.core.merge.scheduling import estimates
from tests.merge.test_batches import BLOCK, list_runs, start_merge
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.team.support import complete_task_call, create_task_call, set_agent_scripts, spawn_teammate_call

CALLER_CHECK = "echo caller >> ~/runs; sh caller.sh"
CALLER_FILES = {"caller.sh": ". ./library.sh; greet\n"}
RENAMED_FILES = {"names.sh": "welcome() { :; }\n"}


@pytest.fixture
async def queue_fixture(project, open_merge_fixture):
    project.write_file("library.sh", ". ./names.sh\n")
    project.write_file("names.sh", "greet() { :; }\n")
    project.write_file("other.sh", "true\n")
    project.commit_all()
    return await open_merge_fixture()


@pytest.fixture
async def landed_fixture(queue_fixture):
    await queue_fixture.open_worktree("task_1", CALLER_FILES)
    await queue_fixture.merge_task("task_1", CALLER_CHECK)
    return queue_fixture


async def test_a_task_that_breaks_an_earlier_check_returns_to_its_author(project, landed_fixture):
    await landed_fixture.open_worktree("task_2", RENAMED_FILES)
    with raises_code("check_failed", match="task_1"):
        await landed_fixture.merge_task("task_2", "sh names.sh")
    await landed_fixture.open_worktree("task_2", {"caller.sh": ". ./library.sh; welcome\n"})
    assert (await landed_fixture.merge_task("task_2", "sh names.sh")).files == ("caller.sh", "names.sh")


@pytest.mark.slow
async def test_an_unrelated_task_or_the_same_command_costs_no_run(project, landed_fixture):
    await landed_fixture.open_worktree("task_2", {"other.sh": ":\n", "new.sh": "", "README.md": "caller.sh\n"})
    await landed_fixture.merge_task("task_2", "sh other.sh")
    assert list_runs(project) == ["caller"]
    await landed_fixture.open_worktree("task_3", {"names.sh": "greet() { true; }\n"})
    await landed_fixture.merge_task("task_3", CALLER_CHECK)
    assert list_runs(project) == ["caller"] * 2


@pytest.mark.slow
async def test_an_intended_breakage_lands_after_a_review(project, landed_fixture):
    await landed_fixture.open_worktree("task_2", RENAMED_FILES)
    with raises_code("check_failed"):
        await landed_fixture.merge_task("task_2")
    with pytest.raises(ReviewRequiredError) as review:
        await landed_fixture.merge_task("task_2")
    assert "task_1" in review.value.work.test_failure
    result = await landed_fixture.merge_task("task_2", review=ReviewTerms(approved_work=review.value.work))
    assert result.files == ("names.sh",)


@pytest.mark.slow
async def test_a_task_that_breaks_several_checks_is_refused_only_once(landed_fixture):
    await landed_fixture.open_worktree("task_2", {"second.sh": CALLER_FILES["caller.sh"]})
    await landed_fixture.merge_task("task_2", "sh second.sh")
    await landed_fixture.open_worktree("task_3", RENAMED_FILES)
    with raises_code("check_failed"):
        await landed_fixture.merge_task("task_3")
    with pytest.raises(ReviewRequiredError) as review:
        await landed_fixture.merge_task("task_3")
    assert set(review.value.work.waived_commands) == {CALLER_CHECK, "sh second.sh"}


@pytest.mark.slow
async def test_a_check_that_the_workspace_fails_is_retired(project, landed_fixture):
    project.write_file("caller.sh", "false\n")
    for task in ("task_2", "task_3"):
        (project.home / "runs").write_text("")
        await landed_fixture.open_worktree(task, {"library.sh": f"# {task}\n"})
        assert (await landed_fixture.merge_task(task)).files == ("library.sh",)
    assert list_runs(project) == []


@pytest.mark.slow
async def test_a_whole_suite_covers_files_that_nothing_names(project, queue_fixture):
    project.write_file("Makefile", "test:\n\tfor name in *.sh; do sh -n $$name || exit; done\n")
    await queue_fixture.open_worktree("task_1", {"notes.txt": ""})
    await queue_fixture.merge_task("task_1", "make test")
    await queue_fixture.open_worktree("task_2", {"new.sh": "(\n"})
    with raises_code("check_failed", match="task_1"):
        await queue_fixture.merge_task("task_2")


@pytest.mark.slow
async def test_a_task_in_the_next_batch_cannot_break_the_one_in_flight(project, queue_fixture, monkeypatch):
    monkeypatch.setattr(estimates, "MAX_GATHER_SECONDS", 0)
    monkeypatch.setattr(estimates, "UNKNOWN_OVERTAKE_SECONDS", 600)
    await queue_fixture.open_worktree("task_1", CALLER_FILES)
    await queue_fixture.open_worktree("task_2", RENAMED_FILES)
    first = await start_merge(queue_fixture, "task_1", f"{BLOCK}; sh caller.sh", phase="checking")
    second = await start_merge(queue_fixture, "task_2", "sh names.sh", wait_reason="batch_ahead")
    (project.home / "release").touch()
    landed, rejected = await asyncio.gather(first, second, return_exceptions=True)
    assert (landed.files, rejected.code) == (("caller.sh",), "check_failed")


@pytest.mark.slow
def test_the_installed_command_lands_an_intended_breakage_after_approval(project):
    project.commit_all()
    lead = [create_task_call("A", check="grep -q old a.txt"), create_task_call("B", blockedBy=["1"])]
    ada = [call_tool("bash", command="echo old > a.txt"), complete_task_call(1), "Done."]
    ada += [call_tool("bash", command="echo new > a.txt"), complete_task_call(2), complete_task_call(2)]
    set_agent_scripts(project, lead=[*lead, spawn_teammate_call("ada", task_id="task_1")], ada=ada)
    project.run_cli("-p", "Go")
    assert (project.root / "a.txt").read_text() == "old\n"
    project.run_cli("tasks", "approve", "task_2")
    assert (project.root / "a.txt").read_text() == "new\n"
