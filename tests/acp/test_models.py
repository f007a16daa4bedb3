"""Choosing a model and setting up a key over ACP."""

import acp
import pytest
from acp import schema

from tests.acp.test_editor import FakeEditor, open_editor_session
from tests.support.project import COMMAND, KEY

pytestmark = pytest.mark.slow


async def test_the_editor_selects_the_model_the_effort_and_the_mode(project):
    project.api = "chat"
    project.server.pages["/v1/models"] = {"data": [{"id": "some-local-model"}, {"id": "other-model"}]}
    async with open_editor_session(project) as editor:

        async def set_option(option_id, value):
            response = await editor.agent.set_config_option(session_id=editor.id, config_id=option_id, value=value)
            return {option.id: option for option in response.config_options}

        specs = [option.value for option in (await set_option("effort", "low"))["model"].options]
        assert [spec.partition(":")[2] for spec in specs] == ["some-local-model", "other-model"]
        await set_option("mode", "plan")
        options = await set_option("model", specs[1])
        assert [option.current_value for option in options.values()] == ["plan", specs[1], "low"]
        for option_id, value in [("mode", "bypass"), ("effort", "extreme"), ("colour", "red")]:
            with pytest.raises(acp.RequestError):
                await set_option(option_id, value)
        await editor.send_prompt("Go")
        assert editor.list_updates("config_option_update")[-1].config_options[1].current_value == specs[1]
    assert (project.requests[0].body["model"], project.requests[0].body["reasoning_effort"]) == ("other-model", "low")


async def test_an_editor_without_a_key_is_sent_to_the_login_and_then_works(project):
    project.api = None
    editor = FakeEditor(project)
    async with acp.spawn_agent_process(editor, COMMAND, "acp", env=project.env, cwd=project.home) as (agent, _):
        plain = await agent.initialize(protocol_version=1)
        assert [method.id for method in plain.auth_methods] == ["saved-key"]
        capabilities = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=True))
        method = (await agent.initialize(protocol_version=1, client_capabilities=capabilities)).auth_methods[0]
        for request in (agent.new_session(cwd=str(project.root), mcp_servers=[]), agent.authenticate(method.id)):
            with pytest.raises(acp.RequestError) as raised:
                await request
            assert raised.value.code == acp.RequestError.auth_required().code

        assert project.run_cli("acp", *method.args, stdin="ollama\n").returncode == 1
        answers = ["ollama", project.server.url.removeprefix("http://"), KEY, "some-local-model", "64k"]
        login = project.run_cli("acp", *method.args, stdin="\n".join(answers))
        assert login.returncode == 0 and KEY not in login.stdout + login.stderr
        await agent.authenticate(method.id)
        await editor.start(agent)
        assert await editor.send_prompt("Go") == "end_turn"
    assert project.requests[-1].headers["authorization"] == f"Bearer {KEY}"
