"""The Jobs panel, /jobs, /loop and /background."""

import pytest

from tests.support.app import open_app
from tests.support.project import call_tool
from tests.tools.conftest import list_project_processes, unblock_command


@pytest.mark.slow
async def test_a_command_goes_to_the_background_shows_its_live_log_and_is_stopped(project, blocking_command):
    project.write_file("serve", f"echo '[bold]before'; {blocking_command}; printf '10%%\\r100%% after'; sleep 600")
    project.set_replies(call_tool("bash", command="sh serve"))
    async with open_app(project) as ui:
        await ui.submit("Serve")
        await ui.wait_for_text("[bold]before")
        await ui.press("ctrl+b")
        await ui.wait_for_text("● job_1 sh serve")
        await ui.wait_until_idle()
        await ui.submit("/jobs job_1")
        await ui.wait_for_text("x stop")
        await unblock_command(project)
        await ui.wait_for_text("│ 100% after")
        await ui.wait_until(lambda: ui.app.screen.accepts_input)
        await ui.type_text("xargs")
        assert "x stop" in ui.text and list_project_processes(project)
        await ui.answer_request("x")
        await ui.wait_for_text("■ job_1 sh serve")
        assert not list_project_processes(project)


async def test_a_loop_is_described_and_can_be_paused_run_and_cancelled(project):
    project.set_replies("CI is green.")
    async with open_app(project) as ui:
        await ui.submit("/loop soon")
        await ui.wait_for_text("Say how often")
        ui.app.prompt.text = ""
        await ui.submit("/loop 5m check CI")
        await ui.wait_for_text("every 5 minutes")
        await ui.wait_for_text("in 5 min")
        ui.app.main_screen.activate_panel(next(panel for panel in ui.app.main_screen.panels if panel.heading == "Jobs"))
        await ui.press("p")
        await ui.wait_for_text("paused")
        await ui.press("r")
        await ui.wait_for_text("CI is green.")
        await ui.press("escape")
        await ui.submit("/jobs cancel cron_1")
        await ui.wait_for_text("Try /loop")
