"""From landed tasks to commits and pull requests, through the lead's tool and the app."""

import pytest

from harness_tui.core.safety.requests import PermissionAnswer
from tests.commits.conftest import configure_identity
from tests.commits.test_commits import replace_line
from tests.support.app import open_app
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)


async def test_tool_asks_like_git_commit(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    project.set_replies(call_tool("commit_tasks"), call_tool("commit_tasks", task_ids=["1"], branch="topic"))
    driver = await project.open_engine(mode="auto")
    driver.engine.send("Commit")
    request = await driver.answer_request(PermissionAnswer("deny"))
    await driver.answer_request(PermissionAnswer("once"))
    await driver.wait_until_idle()
    assert request.subject.startswith("git commit")
    assert (commits.list_subjects(), commits.list_subjects("topic")) == (["Start"], ["Start", "One"])


@pytest.mark.parametrize(("verdict", "expected"), [("deny", ["Start"]), ("allow", ["Start", "One"])])
async def test_tool_follows_rules_for_git_commit(project, commits, verdict, expected):
    commits.land_task("One", replace_line(4, "first"))
    project.write_settings(permissions={verdict: ["Bash(git commit:*)"]})
    project.set_replies(call_tool("commit_tasks"))
    driver = await project.open_engine(mode="bypass" if verdict == "deny" else "auto", interactive=False)
    await driver.run_turn()
    assert commits.list_subjects() == expected


@pytest.mark.slow
async def test_tasks_go_from_the_team_to_commits_and_pull_requests(project, github):
    configure_identity(project)
    project.write_file(".claude/commands/commit.md", "Commit in my own way.\n")
    project.commit_all()
    github.add_remote()
    set_agent_scripts(
        project,
        lead=[
            combine_calls(
                create_task_call("Add a"), create_task_call("Add b"), spawn_teammate_call("bob", task_id="task_1")
            )
        ],
        bob=[
            *(write_file_call("a.txt", "a\n"), complete_task_call(1), "Done."),
            *(write_file_call("b.txt", "b\n"), complete_task_call(2), "Done."),
            *(call_tool("edit_file", path="b.txt", old_text="b", new_text="B"), complete_task_call(2), "Done."),
        ],
    )
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("task_2 by bob")
        await ui.wait_until_idle()
        await ui.submit("/commit")
        await ui.wait_until(lambda: "in my own way" in project.requests[-1].news, "the user's own command")

        await ui.submit("/builtin:commit")
        await ui.wait_for_text("2 commits on main")
        await ui.answer_request("x")
        await ui.wait_for_text("1 commit on main")
        await ui.answer_request("enter")
        await ui.wait_for_text("(task_2, on main)")
        assert project.run_git("status", "--porcelain") == "?? a.txt\n"

        await ui.submit("/pr")
        await ui.wait_for_text("Push 2 commits on 2 branches")
        assert github.run_remote_git("branch", "--format=%(refname:short)") == "main\n"
        await ui.answer_request("y")
        await ui.wait_for_text("pull/2 for task_2")
        assert github.run_remote_git("diff", "--name-only", "main", "task-2-add-b") == "b.txt\n"

        github.update_pull_request(1, comments=[{"body": "Use [bold]capitals", "createdAt": "2027-01-01T00:00:00Z"}])
        await ui.submit("/pr")
        await ui.wait_for_text("Use [bold]capitals")
        await ui.answer_request("s")
        await ui.wait_for_text("task_2 reopened")
        await ui.wait_until(lambda: (project.root / "b.txt").read_text() == "B\n", "the fix")
        await ui.wait_until_idle()
        assert "Use [bold]capitals" in list_agent_requests(project, "bob")[-3].news
        await ui.press("escape")

        await ui.submit("/pr")
        await ui.wait_for_text("Push 1 commit on 1 branch")
        await ui.answer_request("y")
        await ui.wait_until(lambda: github.run_remote_git("show", "task-2-add-b:b.txt") == "B\n", "the pushed fix")
        await ui.wait_for_text("Updated")
        assert len(github.pull_requests) == 2
        assert github.run_remote_git("diff", "--name-only", "main", "task-2-add-b") == "b.txt\n"
