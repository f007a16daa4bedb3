"""What all dialogs share: progress, failures, lists that change, and text that does not fit."""

import asyncio
import json
import threading

import pytest

from harness_tui.core.agent.user_requests import QuestionRequest
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.errors import HarnessError
from harness_tui.core.safety.requests import PermissionRequest
from harness_tui.core.settings.trust import TrustItem
from harness_tui.core.team.events import PlanReviewRequest
from harness_tui.tui.app import HarnessApp
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.trust.formatting import render_trust_items
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import get_plain_text
from harness_tui.tui.terminal.driver import OutputBackpressure
from harness_tui.tui.widgets import progress
from tests.mcp.helpers import build_stdio_entry
from tests.support.app import open_app
from tests.support.project import call_tool


async def test_slow_operation_shows_progress_and_escape_cancels_it(project, monkeypatch):
    ended = []

    async def block_forever(*_):
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async def raise_error(_):
        raise HarnessError("git is gone")

    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(Rewinder, "plan_rewind", block_forever)
    monkeypatch.setattr(Rewinder, "format_session_diff", raise_error)
    project.write_settings(mcp_servers={"mute": build_stdio_entry("mute")})
    async with open_app(project, size=(80, 24), prompt="Hello") as ui:
        await ui.wait_for_text("Done.")
        for key in ("escape", "ctrl+c"):
            await ui.submit("/mcp connect mute")
            await ui.wait_for_text("Connecting to mute 0:0")
            await ui.press(key)
            await ui.wait_until_text_absent("Connecting to mute")

        await ui.submit("/rewind")
        await ui.wait_for_text("1/1")
        await ui.press("enter")
        await ui.wait_for_text("Comparing files 0:0")
        await ui.submit("c")  # ignored while the dialog is loading
        await ui.press("escape")
        await ui.wait_until(lambda: ended and not ui.app.main_screen.progress_indicators.line)
        assert "› Hello" in ui.text and ui.app.prompt.text == "c"

        await ui.press("backspace")
        await ui.submit("/diff")
        await ui.wait_for_text("git is gone")
        assert ui.app.screen.error_message == "git is gone"


async def test_picker_preserves_selection_and_ranks_names_and_invalid_text_is_retained(project):
    names = ["ada", "lin"]

    async def load_items():
        return [PickerItem(name, name) for name in names]

    async with open_app(project, size=(80, 24)) as ui:
        ui.app.push_screen(picker := Picker("Team", load_items))
        await ui.wait_for_text("1/2")
        await ui.press("down")
        names.insert(0, "new")
        picker.reload()
        await ui.wait_for_text("3/3")
        await ui.press("escape", "ctrl+p", *"mode")
        await ui.wait_for_text("▸ /mode ")
        await ui.press("escape")
        await ui.submit("/permissions deny")
        await ui.wait_for_text("New deny rule")
        await ui.submit("Bash(open")
        await ui.wait_until(lambda: ui.app.screen.error_message)
        assert "› Bash(open" in ui.text


async def test_an_offer_of_the_app_is_not_attributed_to_the_lead(project):
    request = PermissionRequest("run", "npm install", "It lacks a package.", sandboxed=True, is_from_app=True)
    async with open_app(project, size=(80, 24)) as ui:
        ui.post_to_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))
        await ui.wait_for_text("harness-tui offers to run in the sandbox")


async def test_always_can_show_every_rule_that_it_would_save(project):
    request = PermissionRequest("run", "make", "It asks.", suggested_rules=tuple(f"Bash(step{n} *)" for n in range(20)))
    async with open_app(project, size=(80, 24)) as ui:
        ui.post_to_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))
        await ui.answer_request("a")
        await ui.wait_for_text("↓ more below")
        await ui.press("end")
        await ui.wait_for_text("Bash(step19 *)")


@pytest.mark.slow
async def test_a_deferred_plan_stays_closed_and_blocks_no_other_request(project, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with open_app(project, size=(80, 24)) as ui:
        for request in (PlanReviewRequest("req_1", "ada", "", "Steps"), QuestionRequest("Which?", ())):
            ui.post_to_engine(lambda engine, r=request: engine.session.requests.ask(engine.session.lead, r, object))
        await ui.wait_for_text("2 needs you")
        await ui.answer_request("escape")
        await ui.wait_for_text("╔ Question")  # without colour, the top dialog has a double border


@pytest.mark.parametrize(
    ("value", "expected_rows"),
    [
        (
            json.dumps({"matcher": "Bash", "hooks": [{"type": "command", "command": 'echo "\x1b"', "odd": [1]}]}),
            ["• Hook Stop", "matcher Bash", 'command echo "\\x1b"', "odd 1"],
        ),
        ('{"a": "$(hidden)", "a": "b"}', ['• hooks.Stop: {"a": "$(hidden)", "a": "b"}']),
    ],
)
def test_an_untrusted_hook_is_rendered_in_full(value, expected_rows):
    rendered_rows = Pager(render_trust_items([TrustItem("settings.json", "hooks.Stop", value)], str)).render_viewport(
        76, 20
    )
    assert [" ".join(get_plain_text(row).split()) for row in rendered_rows] == expected_rows


async def test_a_diff_is_copied_as_a_patch(project):
    project.write_file("a.txt", "one\n-- two\n")
    project.commit_all()
    project.set_replies(call_tool("edit_file", path="a.txt", old_text="-- two", new_text="\tthree"))
    async with open_app(project, prompt="Go") as ui:
        await ui.wait_for_text("Done.")
        await ui.submit("/diff")
        await ui.wait_for_text("1 file")
        await ui.press("C")
        project.run_git("apply", "--reverse", str(project.write_file("patch", ui.app.clipboard)))
    assert (project.root / "a.txt").read_text() == "one\n-- two\n"


async def test_occluded_widgets_repaint_after_the_dialog_closes_on_a_slow_connection(project, monkeypatch):
    monkeypatch.setattr(HarnessApp, "backpressure", OutputBackpressure(is_slow=True))
    async with open_app(project, size=(80, 24)) as ui:
        await ui.press("ctrl+r")
        await ui.wait_for_text("Nothing was sent yet.")
        with monkeypatch.context() as patch:
            patch.setattr(ui.app.main_screen.chat, "refresh", lambda *_, **__: pytest.fail("It was painted."))
            ui.app.show_notice("News")
            ui.app.main_screen.chat.repaint_now()
            await ui.pilot.pause()
        await ui.press("escape")
        await ui.wait_for_text("News")


@pytest.mark.slow
async def test_esc_right_after_enter_interrupts_and_a_typed_word_confirms_nothing(project):
    project.script = lambda request: call_tool("bash", command="sleep 60")
    async with open_app(project) as ui:
        release_event = threading.Event()
        ui.post_to_engine(lambda _: release_event.wait(30))  # block the engine's thread
        await ui.press(*"go", "enter", "escape")
        release_event.set()
        await ui.wait_for_text("Interrupted")
        await ui.submit("again")
        await ui.wait_for_text("bash sleep")
        await ui.submit("/clear")
        await ui.wait_for_text("Leave this conversation?")
        await ui.type_text("you")  # during the input grace period
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text("yes try")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        assert "Leave this conversation?" in ui.text and ui.app.prompt.text == "youyes try"
        await ui.press("y", "enter")
        await ui.wait_until_text_absent("bash sleep")
