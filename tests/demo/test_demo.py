"""The demo, through the real engine."""

import json
import shutil

import pytest

from harness_tui.core.api.review import ReviewDecision
from harness_tui.core.events import EntryAppended, RequestOpened
from harness_tui.core.models.exchange import ModelError
from harness_tui.core.models.messages import AssistantMessage, ToolResult
from harness_tui.core.models.provider_setup import probe_model
from harness_tui.core.settings.config import Flags
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.demo import prepare_demo, repository, script
from harness_tui.demo.model import DemoModelInstaller
from harness_tui.demo.tour import DemoTour
from harness_tui.tui.app import HarnessApp
from tests.support.app import run_app
from tests.support.project import EngineDriver


@pytest.fixture
def start_demo(project, tmp_path):
    async def start_engine(env=None, **flags):
        driver = EngineDriver(
            prepare_demo(tmp_path / "scratch", env or project.env, Flags(**flags)),
            [DemoModelInstaller(delay_scale=0).install],
        )
        project.engines.append(driver)
        await driver.engine.open()
        driver.engine.send(script.PROMPT)
        return driver

    return start_engine


def list_entries(driver, entry_type):
    return [event.entry for event in driver.get_events(EntryAppended) if isinstance(event.entry, entry_type)]


@pytest.mark.slow
def test_headless_demo_completes_and_leaves_no_files(project, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    project.extra_env = {"TMPDIR": str(scratch)}
    completed = project.run_cli("--demo", "-p", "--output-format", "json")
    result = json.loads(completed.stdout)
    assert completed.returncode == 0 and "model is a script" in completed.stderr
    assert "Rate limiting is in" in result["result"] and not result["permission_denials"]
    assert script.COMMITTED_MESSAGE in result["result"]
    assert not project.server.requests
    assert not [*project.root.iterdir(), *project.home.iterdir(), *scratch.iterdir()]


@pytest.mark.slow
async def test_demo_without_sandbox_asks_only_for_reviews_and_repeats_nothing(project, start_demo, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", "bash", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    driver = await start_demo(project.env | {"PATH": str(programs)})
    await driver.wait_for_event(EntryAppended, lambda event: event.agent == "ada")
    driver.engine.send("Can you make it faster?")
    for decision in (ReviewDecision(False, "Say when."), ReviewDecision(True)):
        await driver.answer_request(decision)
    await driver.wait_for_event(EntryAppended, lambda event: "Rate limiting is in" in getattr(event.entry, "text", ""))
    assert len(driver.get_events(RequestOpened)) == 2
    replies = [message.text for message in list_entries(driver, AssistantMessage) if message.text]
    assert len(set(replies)) == len(replies)
    assert [task.status for task in driver.session.part(LiveTaskBoard).list_tasks()] == ["completed"] * 4
    failed = [result for result in list_entries(driver, ToolResult) if result.is_error]
    assert [result.name for result in failed] == ["complete_task"]
    assert "test_a_long_rest_earns_no_larger_burst" in failed[0].text
    assert sum(script.SCRIPTED_MODEL_NOTICE in message.text for message in list_entries(driver, AssistantMessage)) == 1


@pytest.mark.slow
async def test_demo_completes_on_a_small_screen_for_a_viewer_who_only_watches(project, tmp_path):
    config, installer = prepare_demo(tmp_path / "scratch", project.env, Flags()), DemoModelInstaller(delay_scale=0.05)
    async with run_app(HarnessApp(config, script.PROMPT, extras=[installer.install]), (80, 24)) as ui:
        ui.app.spawn_task(DemoTour(installer.script_runner, delay_scale=0.05).run(ui.app))
        await ui.wait_for_text("zoom in and talk")
        await ui.wait_for_text("The demo is over", 180)
        history = await ui.app.engine.tasks.get_details(script.REVIEWED_TASK)
    assert any("notes/app.py:15" in each.detail and script.REVIEW_COMMENT in each.detail for each in history.history)
    workspace = str(config.paths.workspace)
    assert project.run_git("-C", workspace, "rev-list", "--count", "HEAD") == "5\n"
    assert repository.REFUSAL_WITH_ADVICE in project.run_git("-C", workspace, "show", "HEAD:notes/app.py")


async def test_demo_reports_denied_calls_and_stops(start_demo):
    driver = await start_demo(permission_mode="ask", interactive=False)
    await driver.wait_until_idle()
    assert any("the script ends here" in message.text for message in list_entries(driver, AssistantMessage))
    assert not any(task.status == "completed" for task in driver.session.part(LiveTaskBoard).list_tasks())


async def test_choosing_a_model_needs_no_network(start_demo, monkeypatch):
    monkeypatch.setattr("harness_tui.core.models.sdk.open_client", lambda provider: pytest.fail("A client was made"))
    models = (await start_demo()).engine.models
    assert [await models.list_chat_models(provider) for provider in models.providers.list_usable_providers()] == [[]]
    with pytest.raises(ModelError, match="only its scripted model"):
        await probe_model(models.resolve("another"))
