"""The review and comparison screens in the real app."""

import asyncio
import time

import pytest
from textual import events

from harness_tui.core.api.review import AttemptChoiceRequest, AttemptSummary, ReviewRequest
from harness_tui.tui.dialogs.debounced import DEBOUNCE_SECONDS
from harness_tui.tui.features.review.screen import ReviewScreen
from screenshots.review_scenes import NOTICE, create_sample_patches, open_request_screen
from tests.support.app import open_app, open_terminal
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
)

pytestmark = pytest.mark.slow
NUMBERED_LINES = "".join(f"line {number}\n" for number in range(1, 61))


async def press_isolated_key(ui, key):
    """Press `key` once the screen no longer takes it for type-ahead."""
    screen = ui.app.screen
    await ui.wait_until(
        lambda: screen.accepts_input and time.monotonic() > screen._previous_character_time + DEBOUNCE_SECONDS
    )
    await ui.press(key)


async def test_diff_comments_survive_a_restart_and_reach_the_lead(project):
    project.write_file("a.md", NUMBERED_LINES)
    project.write_file("private.txt", "PRIVATE TEXT")
    project.commit_all()
    project.set_replies(call_tool("edit_file", path="a.md", old_text="line 30", new_text="``` @private.txt"))
    async with open_app(project, size=(80, 24), prompt="Go") as ui:
        await ui.wait_for_text("Done.")
        await ui.submit("/diff")
        await ui.wait_for_text("26 unchanged lines")
        await ui.press("]", "+")
        await ui.wait_for_text("line 25")
        await ui.press("V", "j", "c", *"Why?", "enter", "j", "x")
        await ui.wait_for_text("u restores it")
        await ui.press("u", "j", "enter", *" Explain.", "enter", "j", "j", "c", *"unfinished")
        await ui.wait_for_text("Why? Explain.")
        session_id = ui.app.state.session_id
    async with open_app(project, size=(80, 24), resume=session_id) as ui:
        await ui.submit("/diff")
        await ui.wait_for_text("2 comments")
        await ui.press("r", *"Close.", "enter")
        await ui.wait_for_text("My review of the changes so far:")
        await ui.wait_until(lambda: "unfinished" in repr(project.requests[-1].body))
        await ui.submit("/diff")
        await ui.wait_for_text("1 file")
        assert "2 comments" not in ui.text.split("\n")[1]
    sent = repr(project.requests[-1].body)
    assert r"Close.\n\na.md:30:\nWhy? Explain.\n\na.md:31:\nunfinished" in sent
    assert r"a.md:30:\n````diff\n-line 30\n+``` @private.txt\n````" in sent and "PRIVATE TEXT" not in sent


async def test_the_inspector_opens_a_landed_task_with_its_check_and_more_context(project):
    project.write_file("a.txt", NUMBERED_LINES)
    project.commit_all()
    set_agent_scripts(
        project,
        lead=[
            combine_calls(create_task_call("Edit", check="grep -q new a.txt"), spawn_teammate_call("ada", task_id="1"))
        ],
        ada=[
            combine_calls(
                call_tool("bash", command="sed -i.bak s/^line.30/new/ a.txt && rm a.txt.bak"), complete_task_call(1)
            )
        ],
    )
    async with open_app(project, prompt="Go") as ui:
        await ui.wait_for_text("Tasks 1/1")
        await ui.submit("/tasks 1")
        await ui.wait_for_text("d open the diff")
        await ui.press("d")
        await ui.wait_for_text("✓ check passed")
        await ui.press("]", "+")
        await ui.wait_for_text("line 20")


async def test_a_review_request_ignores_type_ahead_and_returns_the_decision(project):
    patch, incremental_patch = create_sample_patches(project)
    request = ReviewRequest(
        "task_1",
        "[/bold]",
        patch,
        notice=NOTICE,
        first_paths=("tests/test_limiter.py",),
        incremental_patch=incremental_patch,
    )
    async with open_app(project, size=(80, 24)) as ui:
        ui.post_to_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))
        await ui.wait_for_text("Ready for review")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text("retry")
        assert ui.app.prompt.text == "retry" and ui.app.is_main_screen_active

        await ui.press("ctrl+y")
        await ui.wait_for_text("▾ M tests/test_limiter.py")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.press(*"by")
        await ui.wait_for_text("Ignored as type-ahead")
        await ui.press("D", "i", "]", "d")
        await ui.wait_for_text("press i to show it")
        await ui.press("c", *"Old?", "escape", "escape")
        await ui.wait_until(lambda: ui.app.is_main_screen_active)
        assert ui.app.pending_requests.requests_by_id

        decisions = asyncio.Queue()  # the engine would refuse a decision on this request, since it has no such task
        ui.app.spawn_task(ui.app.show_dialog(ReviewScreen("Review task_1", request, decisions.put)))
        await ui.wait_for_text("1 dropped")
        await ui.press(*"/default=", "enter", "d")
        await press_isolated_key(ui, "y")
        await ui.wait_for_text("These changes will not land")
        await ui.answer_request("y")
        decision = await decisions.get()
    assert decision.approved
    assert [each.location for each in decision.dropped] == ["tests/test_limiter.py", "gateway/limiter.py:43-46"]
    assert [each.location for each in decision.comments] == ["gateway/limiter.py:31 (at the previous review)"]


@pytest.mark.parametrize("text", ["by", "ye"])
async def test_type_ahead_approves_nothing_if_the_event_loop_is_blocked_between_two_keys(project, text):
    async with open_app(project, size=(80, 24)) as ui:
        decisions, received_keys = asyncio.Queue(), []
        request = ReviewRequest("task_1", "Subject", "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+a\n")
        screen = ReviewScreen("Review task_1", request, decisions.put)
        ui.app.spawn_task(ui.app.show_dialog(screen))
        await ui.wait_until(lambda: screen.accepts_input and ui.app.screen is screen)
        first_key, second_key = (events.Key(character, character) for character in text)

        def receive_key_and_block(key):
            ReviewScreen.receive_key(screen, key)
            received_keys.append(key)
            if key is first_key:
                ui.app._driver.send_message(second_key)  # as the input thread does
                time.sleep(DEBOUNCE_SECONDS + 0.05)

        screen.receive_key = receive_key_and_block
        ui.app._driver.send_message(first_key)
        await ui.wait_until(lambda: second_key in received_keys or not decisions.empty())
        await ui.pilot.pause(DEBOUNCE_SECONDS + 0.1)
        assert decisions.empty()


async def test_the_mouse_scrolls_and_a_withdrawn_request_closes_its_screen(project):
    patch, _ = create_sample_patches(project)
    async with open_app(project, size=(120, 24)) as ui:
        answer = await open_request_screen(ui, ReviewRequest("task_1", "Subject", patch), "# Limits")
        ui.app.post_message(events.MouseScrollDown(None, 60, 10, 0, 0, 0, False, False, False))
        await ui.wait_until_text_absent("# Limits")
        await ui.pilot.click(offset=ui.find_text("test_limiter.py"))
        await ui.wait_for_text("def test_limit")
        answer.cancel()
        await ui.wait_until(lambda: ui.app.is_main_screen_active)


async def test_an_attempt_is_opened_and_chosen_but_never_a_failed_one(project):
    patch, small_patch = create_sample_patches(project)
    attempts = (AttemptSummary("a", "large", patch, "failed"), AttemptSummary("b", "small", small_patch, "passed"))
    async with open_app(project, size=(80, 24)) as ui:
        answer = await open_request_screen(ui, AttemptChoiceRequest("task_1", "Subject", attempts), "6 files")
        await press_isolated_key(ui, "y")
        await ui.wait_for_text("cannot land")
        await ui.press("right", "enter")
        await ui.wait_for_text("if bucket.tokens < 1:")
        await press_isolated_key(ui, "y")
        assert await answer == "b"


def test_the_editor_opens_at_the_line_and_the_diff_is_reloaded(project, tmp_path):
    editor = tmp_path / "vim"
    editor.write_text('#!/bin/sh\necho "opened at $1" >> "$2"\n')
    editor.chmod(0o755)
    project.extra_env["EDITOR"] = str(editor)
    project.write_file("a.txt", "one\ntwo\n")
    project.commit_all()
    project.set_replies(call_tool("edit_file", path="a.txt", old_text="two", new_text="three"))
    with open_terminal(project, "--permission-mode", "bypass", "Go") as terminal:
        terminal.wait_for_text("Done.")
        terminal.send_keys("/diff\r")
        terminal.wait_for_text("1 file")
        terminal.send_keys("]")
        deadline = time.monotonic() + 30
        while "opened at" not in (project.root / "a.txt").read_text() and time.monotonic() < deadline:
            terminal.send_keys("e")  # ignored until the type-ahead delays have passed
            terminal.dump_screen(delay_seconds=1.2)
        terminal.wait_for_text("+ opened at +2")
