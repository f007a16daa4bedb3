import pytest

from harness_tui.core.merge.commits.records import CommitRequest
from tests.commits.test_commits import replace_line
from tests.merge.conftest import read_user_git_state
from tests.support.errors import raises_code


async def publish_tasks(commits, layout=None):
    plan = await commits.service.plan_pull_requests(CommitRequest(), layout)
    return plan, await commits.service.publish(plan)


def list_heads_and_bases(github):
    return [(each["--head"], each["--base"]) for each in github.pull_requests]


@pytest.mark.slow
async def test_each_task_gets_a_pull_request_and_rework_updates_it(project, commits, github):
    github.add_remote()
    commits.edit_files({"notes.txt": "private\n"})
    commits.land_task("One", replace_line(4, "first"), description="Why.", check="make test")
    commits.land_task("Two", {"a.txt": ("first", "second")})
    commits.land_task("Three", {"b.txt": "third\n"})
    head_and_index = read_user_git_state(project)[0][:2]

    await publish_tasks(commits)

    expected = [("task-1-one", "main"), ("task-2-two", "task-1-one"), ("task-3-three", "main")]
    assert list_heads_and_bases(github) == expected
    assert (github.pull_requests[0]["--title"], github.pull_requests[0]["body"][:4]) == ("One", "Why.")
    assert "notes.txt" not in github.run_remote_git("rev-list", "--all", "--objects")
    assert read_user_git_state(project)[0][:2] == head_and_index

    github.update_pull_request(
        2,
        statusCheckRollup=[
            {"name": "test", "conclusion": "FAILURE", "detailsUrl": "https://example.invalid/actions/runs/1/job/2"},
            {"context": "lint", "state": "SUCCESS"},
        ],
        reviews=[{"author": {"login": "reviewer"}, "body": "", "submittedAt": "2027-01-01T00:00:00Z"}],
        line_comments=[{"body": "Rename ``` it", "path": "b.txt", "line": 1, "created_at": "2027-01-01T00:00:01Z"}],
    )
    pull_request = commits.service.list_pull_requests()[0]
    status = await commits.service.read_pull_request(pull_request)
    assert (status.passed_check_count, [each.location for each in status.comments]) == (1, ["b.txt:1"])
    assert "AssertionError: expected 3" in status.format_feedback()
    commits.service.record_feedback_sent("task_3", status)
    assert not (await commits.service.read_pull_request(pull_request)).comments

    commits.land_task("", {"b.txt": "fixed\n"}, "task_3")
    _, results = await publish_tasks(commits)
    assert [(each.url, each.is_new) for each in results] == [(pull_request.url, False)]
    assert github.run_remote_git("show", "task-3-three:b.txt") == "fixed\n"


async def test_default_branch_is_never_pushed_and_unpushed_commits_are_listed(project, commits, github):
    github.add_remote()
    project.run_git("commit", "-qm", "Unpushed", "--allow-empty")
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", {"b.txt": "second\n"})
    await commits.commit_tasks()

    plan, _ = await publish_tasks(commits)

    assert [[subject for _, subject in each.existing_commits] for each in plan.pull_requests] == [["Unpushed"]] * 2
    assert github.run_remote_git("log", "--format=%s", "task-2-two") == "Two\nUnpushed\nStart\n"
    assert github.run_remote_git("log", "--format=%s", "main") == "Start\n"


async def test_feature_branch_becomes_one_pull_request(project, commits, github):
    github.add_remote()
    project.run_git("switch", "-qc", "feature")
    commits.land_task("One", replace_line(4, "first"))
    await commits.commit_tasks()
    commits.land_task("Two", {"b.txt": "second\n"})
    _, (result,) = await publish_tasks(commits)
    assert (list_heads_and_bases(github), result.task_ids) == ([("feature", "main")], ("task_1", "task_2"))
    assert github.run_remote_git("log", "--format=%s", "feature") == "Two\nOne\nStart\n"


async def test_one_pull_request_from_the_default_branch_is_updated_by_rework(commits, github):
    github.add_remote()
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", {"b.txt": "second\n"})
    await publish_tasks(commits, "single")
    commits.land_task("", {"b.txt": "fixed\n"}, "task_2")
    await publish_tasks(commits)
    assert list_heads_and_bases(github) == [("tasks-1-one", "main")]
    assert github.run_remote_git("show", "tasks-1-one:b.txt") == "fixed\n"


async def test_nothing_but_the_preview_is_pushed(project, commits, github):
    commits.land_task("One", replace_line(4, "first"))
    with raises_code("not_found"):
        await commits.service.plan_pull_requests(CommitRequest(), None)
    github.add_remote()
    project.run_git("switch", "-qc", "feature")
    plan = await commits.service.plan_pull_requests(CommitRequest(), None)
    project.run_git("commit", "-qm", "Not previewed", "--allow-empty")
    with raises_code("branch_changed"):
        await commits.service.publish(plan)
    plan = await commits.service.plan_pull_requests(CommitRequest(), None)
    commits.land_task("Late", {"b.txt": "late\n"})
    await commits.service.publish(plan)
    assert github.run_remote_git("log", "--format=%s", "feature") == "One\nNot previewed\nStart\n"
