"""Kill the team while tasks enter review, and then each approval at a random moment."""

import json
import random
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
)

AUTHORS = ("ada", "bob", "cyd")


def list_tasks(project):
    return json.loads(project.run_cli("tasks", "--json").stdout)


@pytest.mark.campaign
@pytest.mark.parametrize("seed", range(8))
async def test_a_task_killed_in_review_lands_once_and_only_after_its_approval(project, seed):
    rng, blocked_replies = random.Random(seed), {name: BlockedReply() for name in AUTHORS}
    for name in AUTHORS:
        project.write_file(f"{name}.txt", "base\n")
    project.commit_all()
    project.write_settings(merge={"review": "user", "check": "test -s ada.txt"})
    plan = combine_calls(
        *(create_task_call(name) for name in AUTHORS),
        *(spawn_teammate_call(name, task_id=str(number)) for number, name in enumerate(AUTHORS, 1)),
    )
    scripts = {
        name: [
            combine_calls(call_tool("bash", command=f"echo edit >> {name}.txt"), complete_task_call(number)),
            blocked_replies[name],
        ]
        for number, name in enumerate(AUTHORS, 1)
    }
    set_agent_scripts(project, lead=[plan], **scripts)
    with project.start_cli("-p", "Go", "--permission-mode", "bypass") as process:
        for name in rng.sample(AUTHORS, rng.randint(2, len(AUTHORS))):
            await blocked_replies[name].wait_for_request()
        process.kill()
    for reply in blocked_replies.values():
        reply.release()
    assert {(project.root / f"{name}.txt").read_text() for name in AUTHORS} == {"base\n"}

    reviewed_tasks = [task for task in list_tasks(project) if task["phase"] == "in_review"]
    started_at = time.monotonic()
    assert project.run_cli("tasks", "approve", reviewed_tasks[0]["id"]).returncode == 0
    approval_seconds = time.monotonic() - started_at
    for task in reviewed_tasks[1:]:
        with project.start_cli("tasks", "approve", task["id"]) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(approval_seconds * rng.uniform(0.3, 1))
            process.kill()
        project.run_cli("tasks", "approve", task["id"])

    approved_authors = {task["owner"] for task in reviewed_tasks}
    assert {task["owner"] for task in list_tasks(project) if task["status"] == "completed"} == approved_authors
    for name in AUTHORS:
        assert (project.root / f"{name}.txt").read_text() == "base\n" + "edit\n" * (name in approved_authors)
    project.run_git("fsck", "--strict")
