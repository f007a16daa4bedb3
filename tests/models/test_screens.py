"""The set-up screen and /model, in the real app."""

import stat

import yaml

from tests.support.app import open_app
from tests.support.model_server import Failure
from tests.support.project import KEY

MODEL_LIST = {"data": [{"id": "big-one", "max_model_len": 65536}, {"id": "small-one"}, {"id": "text-embedding"}]}


async def complete_setup_form(ui, project, key):
    await ui.wait_for_text("where does your model run")
    await ui.submit("another")
    await ui.wait_for_text("Address")
    await ui.submit(f"{project.server.url}/v1")
    await ui.paste(f" {key}\n")
    await ui.press("enter")


async def test_the_first_run_leads_from_no_key_to_a_reply(project):
    project.api, project.server.pages["/v1/models"], key = None, MODEL_LIST, "it's-a-#key\\of-some-length"
    project.write_settings(effort="low")
    async with open_app(project, size=(80, 24), wait=False, prompt="Hello") as ui:
        await complete_setup_form(ui, project, key)
        await ui.wait_for_text("65,536 tokens")
        assert "embedding" not in ui.text
        await ui.submit("big")
        await ui.wait_for_text("big-one answered")
        assert not (project.home / "harness/keys.env").exists()
        project.set_replies("Hello to you.")
        await ui.press("enter")
        await ui.wait_for_text("Hello to you.")
    assert stat.S_IMODE((project.home / "harness/keys.env").stat().st_mode) == 0o600
    saved = yaml.safe_load((project.home / "harness/settings.yaml").read_text())
    assert (saved["model"], saved["effort"]) == (
        f"local_{project.server.server_port}:big-one",
        "low",
    ) and key not in str(saved)
    assert project.run_cli("-p", "Again").returncode == 0
    assert {request.headers["authorization"] for request in project.requests} == {f"Bearer {key}"}


async def test_rejected_key_returns_to_the_form_and_saves_nothing(project):
    project.api = None
    project.set_replies(Failure(401, f"Bad key {KEY}", "authentication_error"))
    async with open_app(project, wait=False) as ui:
        await complete_setup_form(ui, project, KEY)
        await ui.wait_for_text("lists no models")
        await ui.submit("typed-one")
        await ui.wait_for_text("refused the key")
        assert "Address" in ui.text and KEY not in ui.text and "API_KEY" not in ui.text
        await ui.press("escape")
        await ui.wait_for_text("where does your model run")
    assert not (project.home / "harness/keys.env").exists() and not (project.home / "harness/settings.yaml").exists()


async def test_model_lists_every_provider_and_switches(project):
    project.server.pages["/v1/models"] = MODEL_LIST
    project.write_settings(providers={"mine": {"base_url": f"{project.server.url}/v1"}})
    async with open_app(project) as ui:
        await ui.submit("Hello")
        await ui.wait_until_idle()
        await ui.submit("/model")
        await ui.wait_for_text("mine:big-one")
        await ui.wait_for_text("anthropic:big-one")
        await ui.type_text("mine big")
        await ui.press("ctrl+d")
        await ui.wait_for_text("now uses mine:big-one")
        await ui.submit("More")
        await ui.wait_until_idle()
        assert (project.requests[-1].api, project.requests[-1].body["model"]) == ("chat", "big-one")
        assert "Hello" in project.requests[-1].user_text
        assert yaml.safe_load((project.home / "harness/settings.yaml").read_text())["model"] == "mine:big-one"
        await ui.submit("/model mine:smal-one")
        await ui.wait_for_text("did you mean small-one?")
        await ui.submit("/model openai:gpt-6-sol")
        await ui.wait_for_text("set OPENAI_API_KEY")


async def test_demo_mode_rejects_setup(project):
    async with open_app(project, demo=True) as ui:
        await ui.submit("/setup")
        await ui.wait_for_text("The demo keeps nothing")
