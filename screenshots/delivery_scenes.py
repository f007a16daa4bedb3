"""The gallery scenario that takes tasks through the merge queue, `/commit` and `/pr`."""

from tests.commits.conftest import MockGitHub, configure_identity
from tests.support.app import open_app
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

TASKS = {
    "ada": ("Add a token bucket", "bucket.py", "class TokenBucket:\n    capacity = 5\n"),
    "kai": ("Read the limit settings", "limits.py", "BURST_SIZE = 5\nREFILL_RATE = 1.0\n"),
    "lin": ("Document the limits 限流", "docs/limits.md", "# Rate limits\n\nPast the limit, the answer is 429.\n"),
}


async def tour_delivery(project):
    configure_identity(project)
    project.write_file("README.md", "# Notes\n")
    project.commit_all()
    github = MockGitHub(project)
    github.add_remote()
    project.write_settings(merge={"check": "echo 'tests/test_bucket.py ....' && sleep 8"})
    calls = [create_task_call(subject, description=f"In {path}.") for subject, path, _ in TASKS.values()]
    calls += [spawn_teammate_call(name, task_id=str(number)) for number, name in enumerate(TASKS, 1)]
    scripts = {
        name: [combine_calls(write_file_call(path, content), complete_task_call(number)), "It has landed."]
        for number, (name, (_, path, content)) in enumerate(TASKS.items(), 1)
    }
    set_agent_scripts(project, lead=[combine_calls(*calls), "The team is at work."], **scripts)
    async with open_app(project, prompt="Add rate limiting.") as ui:
        await ui.wait_for_text("│ tests/test_bucket.py")
        yield ui, "queue"
        await ui.wait_for_text("Tasks 3/3", 90)
        await ui.wait_until_idle()
        await ui.submit("/commit")
        await ui.wait_for_text("3 commits on main")
        yield ui, "commit"
        await ui.press("escape")
        await ui.wait_until(lambda: ui.app.is_main_screen_active)
        await ui.submit("/pr")
        await ui.wait_for_text("Push 3 commits")
        yield ui, "pr"
        await ui.answer_request("y")
        await ui.wait_for_text("pull/3")
        github.update_pull_request(
            2,
            statusCheckRollup=[
                {"name": "test", "conclusion": "FAILURE", "detailsUrl": "https://example.invalid/actions/runs/1/job/2"}
            ],
            comments=[
                {"author": {"login": "sam"}, "body": "Mention Retry-After.", "createdAt": "2027-01-01T00:00:00Z"}
            ],
        )
        await ui.submit("/pr status")
        await ui.wait_for_text("Mention Retry-After")
        yield ui, "status"
