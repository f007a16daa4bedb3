"""The Permission and plan modals, /permissions and the status line, in the real app."""

import pytest

from tests.safety.support import require_sandbox
from tests.support.app import answer_terminal_dialog, open_app, open_terminal
from tests.support.project import call_tool

pytestmark = pytest.mark.slow


async def test_an_edit_is_approved_by_y_and_never_by_enter_or_typing(project):
    project.set_replies(call_tool("write_file", path="a.py", content="print('hi')\n"))
    async with open_app(project, mode="ask") as ui:
        await ui.submit("Go")
        await ui.wait_for_text("lead wants to change")
        assert "Permission" in ui.text
        assert "print('hi')" in ui.text
        await ui.answer_request("enter")
        await ui.type_text("yes and")
        await ui.wait_for_text("needs you")
        assert ui.app.prompt.text == "yes and"
        assert not (project.root / "a.py").exists()
        await ui.answer_request("y")
        await ui.wait_for_text("You allowed it once")
        await ui.wait_until_idle()
    assert (project.root / "a.py").exists()


async def test_always_shows_its_rule_first_and_permissions_lists_and_removes_it(project):
    project.set_replies(
        call_tool("bash", command="python3 -c 1 # \x1b[2K\u202e"), call_tool("bash", command="python3 -c 1")
    )
    saved = project.load_config().paths.personal_settings_file
    async with open_app(project, size=(80, 24), mode="ask") as ui:
        await ui.submit("Go")
        await ui.wait_for_text(r"python3 -c 1 # \x1b[2K\u202e")
        await ui.answer_request("a")
        await ui.wait_for_text("Bash(python3 -c 1)")
        assert not saved.exists()
        await ui.answer_request("y")
        await ui.wait_until_idle()
        assert project.results == ["(no output)"] * 2

        await ui.submit("/permissions log")
        await ui.wait_for_text("It matches the allow rule Bash(python3 -c 1)")
        await ui.press("escape")
        await ui.wait_until_text_absent("Decisions")
        await ui.submit("/permissions")
        await ui.wait_for_text("type to filter")
        await ui.type_text("python3")
        await ui.wait_for_text("1/1")
        await ui.press("ctrl+d")
        await ui.wait_for_text("No match")
    assert "python3" not in saved.read_text()


async def test_a_denial_takes_a_reason(project):
    project.set_replies(call_tool("bash", command="touch a"))
    async with open_app(project, mode="ask") as ui:
        await ui.submit("Go")
        await ui.answer_request("e")
        await ui.submit("not there")
        await ui.wait_for_text("You denied it")
        await ui.wait_until_idle()
    assert "not there" in project.results[0]


async def test_a_rule_is_added_and_explained(project):
    async with open_app(project, mode="auto") as ui:
        await ui.submit("/permissions deny Bash(git push *)")
        await ui.wait_for_text("Saved for this project")
        await ui.submit("/permissions why ls && git push")
        await ui.wait_for_text("Refused. It matches the deny rule Bash(git push *)")


async def test_an_approved_plan_is_executed(project):
    project.set_replies(
        call_tool("submit_plan", plan="# Steps\n\n1. Rewrite everything"), call_tool("write_file", path="a", content="")
    )
    async with open_app(project, mode="auto") as ui:
        await ui.submit("/plan tidy up")
        await ui.answer_request("y")
        await ui.wait_for_text("The mode is auto")
        await ui.wait_until_idle()
    assert "approved the plan" in project.results[0]
    assert (project.root / "a").exists()


@pytest.mark.parametrize(("enabled", "expected_text"), [(True, "auto · sandboxed"), (False, "auto · no sandbox")])
async def test_the_status_line_says_whether_there_is_a_sandbox(project, enabled, expected_text):
    require_sandbox()
    project.write_settings(sandbox={"enabled": enabled})
    async with open_app(project, mode="auto") as ui:
        await ui.wait_for_text(expected_text)


def test_in_a_terminal_a_plan_is_edited_and_a_command_approved(project):
    project.extra_env["EDITOR"] = "perl -pi -e s/everything/half/"
    project.set_replies(
        call_tool("submit_plan", plan="Rewrite everything"), call_tool("bash", command="touch made"), "All finished"
    )
    with open_terminal(project, "--permission-mode", "plan", "Go") as screen:

        def answer_dialog(key, expected_text):
            screen.wait_for_text(expected_text)
            answer_terminal_dialog(screen, key)

        answer_dialog("o", "approve, in auto")
        answer_dialog("a", "You edited this plan")
        answer_dialog("y", "lead wants to run")
        screen.wait_for_text("All finished")
    assert "Rewrite half" in project.results[0]
    assert (project.root / "made").exists()
