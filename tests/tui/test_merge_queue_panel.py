"""The merge queue in the Tasks panel and the inspector."""

import pytest

from harness_tui.tui.features.tasks.panel import TasksPanel
from tests.support.app import open_app
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

HUNG_CHECK = "echo collected 12 items; echo running test_$((40 + 2)); sleep 600"


def script_queued_tasks(project, names):
    """Give each of `names` a task with a hung check, and return the replies that complete those tasks."""
    project.commit_all()
    project.write_settings(merge={"max_parallel_checks": 1})
    tasks = (create_task_call(f"Add the part of {name}", check=HUNG_CHECK) for name in names)
    teammates = (spawn_teammate_call(name, task_id=f"task_{number}") for number, name in enumerate(names, 1))
    replies = {
        name: BlockedReply(combine_calls(write_file_call(f"{name}.txt"), complete_task_call(number)))
        for number, name in enumerate(names, 1)
    }
    scripts = {name: [reply, BlockedReply()] for name, reply in replies.items()}
    set_agent_scripts(project, lead=[combine_calls(*tasks, *teammates)], **scripts)
    return replies, [script[1] for script in scripts.values()]


@pytest.mark.slow
async def test_queue_is_shown_and_controlled_by_keys(project):
    replies, final_replies = script_queued_tasks(project, ["ada", "bob", "cy"])
    async with open_app(project) as ui:
        await ui.submit("Go")
        panel = ui.app.main_screen.get_panel(TasksPanel)
        replies["ada"].release()
        await ui.wait_for_text("│ running test_42")
        for name, position in (("bob", "bob queued #2"), ("cy", "cy queued #3")):
            replies[name].release()
            await ui.wait_for_text(position)

        await ui.press("tab", "end", "up", "plus")
        await ui.wait_until(lambda: list(panel.board.queue) == ["task_1", "task_3", "task_2"], "task_3 to move up")
        await ui.press("o")
        await ui.wait_for_text("Remove task_3 from the queue?")  # the cursor has followed its task
        await ui.answer_request("y")
        await ui.wait_until(lambda: "task_3" not in panel.board.queue, "task_3 to leave")

        await ui.press("escape")
        await ui.submit("/tasks 1")
        await ui.wait_for_text("Check output")
        assert "position 1 of 2" in ui.text
        await ui.press("s")
        await ui.wait_for_text("Stop the check of task_1?")
        await ui.answer_request("y")
        await final_replies[0].wait_for_request()
        assert any("cancelled the check" in text for each in project.requests for text in each.results.values())
        for reply in final_replies:
            reply.release()
