import pytest

from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.support.app import open_app
from tests.support.project import call_tool

pytestmark = pytest.mark.slow


async def test_diff_then_esc_esc_previews_rewinds_and_returns_the_message(project):
    project.write_file("a.py", "old = 1\n")
    project.set_replies(call_tool("bash", command="echo 'new = 2' > a.py"))
    async with open_app(project) as ui:
        await ui.submit("change [bold]it")
        await ui.wait_for_text("Done.")
        await ui.wait_until_idle()
        await ui.submit("/diff")
        await ui.wait_for_text("1 file  +1 −1")
        await ui.press("escape")
        await ui.wait_until_text_absent("Changes in this")
        project.write_file("mine.txt", "user\n")
        await ui.press("escape", "escape")
        await ui.wait_for_text("1/1")
        await ui.press("enter")
        await ui.wait_for_text("restore  a.py")
        await ui.wait_for_text("keep     mine.txt")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text("fix")
        assert ui.app.prompt.text == "fix" and (project.root / "a.py").read_text() == "new = 2\n"
        ui.app.prompt.text = ""
        await ui.answer_request("enter")
        await ui.wait_until(lambda: ui.app.prompt.text == "change [bold]it")
        await ui.wait_until_text_absent("Done.")
        assert (project.root / "a.py").read_text() == "old = 1\n"
        assert (project.root / "mine.txt").exists()

        ui.app.prompt.text = ""
        await ui.submit("/rewind undo")
        await ui.wait_for_text("restore  a.py")
        await ui.answer_request("enter")
        await ui.wait_for_text("Done.")
        assert (project.root / "a.py").read_text() == "new = 2\n"


async def test_a_switched_branch_is_asked_about_and_worktrees_are_undone_and_removed(project):
    async def start_merge(engine):
        session = engine.session
        for task in ("task_1", "task_2"):
            ((await session.part(WorktreeManager).open(session.lead, task)).path / f"{task}.txt").write_text(
                f"by {task}\n"
            )
        project.run_git("switch", "-qc", "other")
        session.run_in_background(session.part(MergeQueue).merge_task(session.lead, "task_2"))

    project.commit_all()
    async with open_app(project) as ui:
        await ui.call_engine(start_merge)
        await ui.wait_for_text("You are on   other")
        await ui.answer_request("y")
        await ui.wait_until(lambda: not (project.root / ".worktrees/task_2").exists())
        await ui.submit("/worktrees")
        await ui.wait_for_text("by task_1")
        await ui.press("ctrl+d")
        await ui.wait_for_text("Remove the worktree of task_1?")
        await ui.answer_request("y")
        await ui.wait_for_text("by task_2")
        await ui.press("ctrl+u")
        await ui.wait_for_text("Undo task_2?")
        await ui.answer_request("y")
        await ui.wait_for_text("No worktrees.")
    assert not (project.root / "task_2.txt").exists()
    assert "refs/harness/saved/task_1-" in project.run_store_git("for-each-ref")
