"""Typing never answers a request."""

import threading
import time

import pytest

from harness_tui.core.events import UserRequest
from harness_tui.core.safety.requests import PlanRequest
from harness_tui.tui.app import HarnessApp
from harness_tui.tui.dialogs import debounced
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.features.permissions import plan_dialog
from harness_tui.tui.registry import REQUEST_DIALOGS
from harness_tui.tui.terminal.driver import FlushAcknowledgement
from tests.support.app import open_app
from tests.support.model_server import Call, Reply
from tests.support.project import call_tool

pytestmark = pytest.mark.slow

TITLE = "╭ Permission"


@pytest.fixture
def pending_write_path(project):
    project.set_replies(call_tool("write_file", path="made.txt", content="hello\n"))
    return project.root / "made.txt"


async def test_every_kind_of_request_has_a_dialog(project):
    await project.open_engine()
    supported_types = set(REQUEST_DIALOGS)
    assert {
        kind for kind in UserRequest.__subclasses__() if kind.__module__.startswith("harness_tui")
    } <= supported_types


async def test_a_request_opens_by_itself_ignores_enter_and_is_approved(project, pending_write_path):
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        assert "needs you" in ui.app.notifier.title
        await ui.answer_request("enter")
        assert ui.app.pending_requests.requests_by_id
        await ui.answer_request("y")
        await ui.wait_for_text("Done.")
        assert pending_write_path.read_text() == "hello\n" and "needs you" not in ui.app.notifier.title


async def test_dialog_does_not_open_while_the_prompt_has_text(project, pending_write_path):
    async with open_app(project, mode="ask") as ui:
        await ui.press("g", "enter", "y")
        await ui.wait_for_text("1 needs you (ctrl+y)")
        await ui.pilot.pause(1.2)  # longer than the idle delay after which the dialog would open
        assert TITLE not in ui.text
        await ui.press("ctrl+y")
        await ui.wait_for_text(TITLE)
        await ui.answer_request("escape")
        await ui.wait_for_text("Done.")
        assert not pending_write_path.exists() and ui.app.prompt.text == "y"


@pytest.mark.parametrize("typed_text", ["yes please", "retry", "any"])
async def test_text_typed_in_a_dialog_is_forwarded_to_the_prompt(project, pending_write_path, typed_text):
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text(typed_text)
        await ui.wait_until_text_absent(TITLE)
        await ui.pilot.pause(debounced.DEBOUNCE_SECONDS + 0.1)
        assert (
            ui.app.prompt.text == typed_text
            and ui.app.pending_requests.requests_by_id
            and not pending_write_path.exists()
        )


async def test_a_key_during_the_grace_period_is_text(project, pending_write_path, monkeypatch):
    monkeypatch.setattr(debounced, "INPUT_GRACE_SECONDS", 60)
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        await ui.press("y")
        await ui.wait_until_text_absent(TITLE)
        assert ui.app.prompt.text == "y" and ui.app.pending_requests.requests_by_id


async def test_dialog_accepts_no_answer_before_flush_acknowledgement(project, pending_write_path, monkeypatch):
    monkeypatch.setattr(debounced, "INPUT_GRACE_SECONDS", 0)
    monkeypatch.setattr(HarnessApp, "request_flush_ack", lambda _: FlushAcknowledgement())
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        await ui.press("y")
        assert ui.app.prompt.text == "y" and ui.app.pending_requests.requests_by_id


async def test_a_long_request_shows_a_scroll_hint_and_its_last_line(project):
    project.set_replies(call_tool("write_file", path="long.txt", content="".join(f"line {n}.\n" for n in range(5000))))
    async with open_app(project, size=(80, 24), mode="ask", prompt="go") as ui:
        await ui.wait_for_text("↓ more below")
        await ui.press("end")
        await ui.wait_for_text("line 4999.")
        assert "↓ more below" not in ui.text


async def test_keys_work_while_a_long_request_is_parsed_and_none_answers_it(project, monkeypatch):
    parsed, parse = threading.Event(), plan_dialog.render_markdown
    monkeypatch.setattr(plan_dialog, "render_markdown", lambda text: parsed.wait(30) and parse(text))
    monkeypatch.setattr(debounced, "INPUT_GRACE_SECONDS", 0)
    request = PlanRequest("A step.\n\n" * 10_000, "ask")
    async with open_app(project) as ui:
        ui.post_to_engine(lambda engine: engine.session.requests.ask(engine.session.lead, request, object))
        await ui.wait_for_text("╭ Plan")
        await ui.press("y")
        assert ui.app.prompt.text == "y"
        parsed.set()
        await ui.press("ctrl+y")
        await ui.wait_for_text("A step.")
        await ui.answer_request("y")
        assert not ui.app.pending_requests.requests_by_id


async def test_the_inbox_lists_several_requests_and_opens_the_chosen_one(project):
    def choose_reply(request):
        if request.results:
            return Reply("Done.")
        if request.headers["x-harness-agent"] == "lead":
            return Reply(calls=[Call("task", {"description": name}) for name in ("north", "south")])
        return call_tool("bash", command=f"touch {'north' if 'north' in request.user_text else 'south'}")

    project.script = choose_reply
    async with open_app(project, mode="ask") as ui:
        await ui.press("g", "enter", "x")
        await ui.wait_for_text("2 needs you")
        await ui.press("ctrl+y")
        await ui.wait_for_text("╭ Needs you")
        await ui.submit("south")
        await ui.wait_for_text(TITLE)
        await ui.answer_request("y")
        await ui.wait_until((project.root / "south").exists)
        await ui.wait_for_text("1 needs you")
        assert not (project.root / "north").exists()


async def test_a_withdrawn_request_closes_its_dialog(project, pending_write_path):
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        await ui.call_engine(lambda engine: engine.interrupt())
        await ui.wait_until_text_absent(TITLE)
        await ui.wait_until_text_absent("needs you")


@pytest.mark.parametrize(("key", "trusted"), [("y", True), ("n", False)])
async def test_trust_is_asked_before_the_engine_starts(project, key, trusted):
    project.write_file(".harness/settings.yaml", 'permissions: {allow: ["Bash(make \\e[8mhidden)"]}')
    async with open_app(project, wait=False) as ui:
        await ui.wait_for_text("Bash(make \\x1b[8mhidden)")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text("you say")
        await ui.pilot.pause(debounced.DEBOUNCE_SECONDS + 0.1)
        assert "Trust this directory?" in ui.text and not project.load_config().paths.database.exists()
        await ui.answer_request(key)
        await ui.wait_until(ui.app.session_ready.is_set)
        assert bool(project.load_config().untrusted_items) != trusted and ui.app.prompt.text == "you say"


async def test_text_typed_in_a_dialog_does_not_reach_a_panel(project, pending_write_path):
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.press("tab")
        await ui.wait_until(lambda: ui.app.pending_requests.requests_by_id)
        await ui.press("ctrl+y")
        await ui.wait_for_text(TITLE)
        await ui.type_text("text")  # e and x are keys of the panel
        assert ui.app.prompt.text == "text"


async def test_grace_period_restarts_on_resume_and_dialog_opens_once(project, pending_write_path):
    async with open_app(project, mode="ask", prompt="go") as ui:
        await ui.wait_for_text(TITLE)
        ui.app.pending_requests.open_request(min(ui.app.pending_requests.requests_by_id))
        dialog = ui.app.screen
        await ui.wait_until(lambda: dialog.accepts_input)
        ui.app.spawn_task(ask_confirmation(ui.app, "Sure?", []))
        await ui.wait_for_text("Sure?")
        resumed_at = time.monotonic()
        await ui.press("escape")
        await ui.wait_until(lambda: dialog._ignore_input_until > resumed_at)
        await ui.answer_request("n")
        assert ui.app.screen is ui.app.main_screen
