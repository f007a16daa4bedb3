"""The lead is told about the install in the user's checkout, so that it does not run one too."""

import pytest

from harness_tui.core.events import EntryAppended, RequestOpened
from harness_tui.core.safety.requests import PermissionAnswer
from tests.network.test_dependencies import call_bash, create_node_project
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    set_agent_scripts,
    spawn_teammate_call,
)

pytestmark = pytest.mark.slow


async def test_the_lead_is_told_of_the_offer_and_of_the_install(project, registries):
    create_node_project(project, registries, "npm")
    project.write_settings(sandbox={"allowed_domains": ["npm.test"]})
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Add it"), spawn_teammate_call("ada"))],
        ada=[combine_calls(call_bash("npm install added"), complete_task_call(1))],
    )
    driver = await project.open_engine(mode="auto")
    await driver.run_turn()
    opened = await driver.wait_for_event(RequestOpened, lambda event: event.request.action == "run")
    assert opened.request.is_from_app
    driver.engine.answer(opened.id, PermissionAnswer("once"))
    await driver.wait_for_event(EntryAppended, lambda event: "in your checkout" in getattr(event.entry, "text", ""))
    await driver.run_turn()
    user_text = list_agent_requests(project, "lead")[-1].user_text
    assert "asked to run `npm install`" in user_text
    assert "`npm install` has installed" in user_text
