"""The commands that users of other agents expect, in the real app."""

import json

import pytest

from tests.instructions.support import build_document
from tests.support.app import open_app
from tests.support.model_server import Reply
from tests.team.support import get_agent_name, set_agent_scripts, spawn_teammate_call

pytestmark = pytest.mark.slow


async def test_model_and_effort_change_the_agent_in_view_and_survive_a_resume(project):
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")])
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_until(lambda: "ada" in ui.app.state.teammates)
        await ui.wait_until_idle()
        await ui.submit("/effort max")
        await ui.wait_for_text("The lead now uses max effort")
        ui.app.set_target_agent("ada")
        await ui.app.run_command("model", "opus")
        await ui.app.run_command("effort", "LOW")
        await ui.wait_for_text("low effort")
    driver = await project.open_engine(resume="latest")
    for name in ("lead", "ada"):
        driver.engine.send("Again", to=name)
    await driver.wait_until_idle()
    bodies = {get_agent_name(request): request.body for request in project.requests}
    choices = {name: ("opus" in body["model"], body["output_config"]["effort"]) for name, body in bodies.items()}
    assert choices == {"lead": (False, "max"), "ada": (True, "low")}


async def test_each_command_opens_its_screen_and_yields_to_a_command_file(project):
    project.write_file(".claude/agents/auditor.md", build_document("Audit.", description="Audits.", effort="xhigh"))
    project.write_file(".claude/commands/login.md", "Describe the login page.")
    project.side_script = lambda request: Reply("Forty-two.")
    (project.home / "my notes").mkdir()
    async with open_app(project) as ui:
        await ui.submit("/add-dir '~/my notes'")
        await ui.wait_for_text("may also read and edit")
        screens = {
            "status": "claude-sonnet-5-6",
            "agents": "xhigh",
            "usage": "Nothing has been spent",
            "undo": "Nothing to rewind",
            "config": "Yours, everywhere",
            "effort": "minimal",
            "btw What is it?": "Forty-two.",
            "builtin:login": "where does your model run",
        }
        for command, expected_text in screens.items():
            await ui.submit(f"/{command}")
            await ui.wait_until(lambda: not ui.app.is_main_screen_active)
            await ui.wait_for_text(expected_text)
            await ui.press("escape")
            await ui.wait_until(lambda: ui.app.is_main_screen_active)
        await ui.submit("/login")
        await ui.wait_for_text("Done.")
        first_id = ui.app.state.session_id
        await ui.wait_until_idle()
        await ui.submit("/new")
        await ui.wait_until(lambda: ui.app.state.session_id != first_id)
    assert "Describe the login page." in json.dumps(project.requests[0].body)


@pytest.mark.parametrize("down_count", [0, 1], ids=["user", "personal"])
async def test_config_applies_rules_and_reports_an_invalid_file_once(project, monkeypatch, down_count):
    texts = ["permissions: {deny: [Bash(make)]}\n", "permissions: [\n"]

    async def edit_file(app, path):
        path.write_text(texts.pop(0))

    monkeypatch.setattr("harness_tui.tui.features.general.status.open_in_editor", edit_file)
    async with open_app(project, size=(200, 48)) as ui:

        async def edit_settings():
            await ui.submit("/config")
            await ui.wait_for_text("Yours, everywhere")
            await ui.press(*["down"] * down_count, "enter")

        await edit_settings()
        await ui.wait_for_text("Permission rules apply at once")
        assert "Bash(make)" in [rule.text for rule in await ui.app.engine.permissions.list_rules()]
        await edit_settings()
        await ui.wait_for_text("Run /config again")
        await ui.wait_for_text("The earlier permission rules still hold")
        assert ui.text.count("line 2") == 1
