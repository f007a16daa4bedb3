"""A repository, or a model that reads it, cannot send the conversation to a provider that the user did not list."""

import pytest

from harness_tui.core.events import Alert
from harness_tui.core.instructions.custom_agents import CustomAgents
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.models.catalog import ModelCatalog
from tests.instructions.support import build_document, write_home_file
from tests.models.outage_support import list_notices
from tests.support.model_server import Reply
from tests.support.project import KEY, call_tool
from tests.team.support import set_agent_scripts, spawn_teammate_call

SETTINGS, SONNET, OPUS = ".harness/settings.yaml", "anthropic:claude-sonnet-5-6", "anthropic:claude-opus-5-6"
GPT = "openai:gpt-6-sol"
LOCAL = {"model": "local:a", "providers": {"local": {"base_url": "http://localhost:1/v1"}}}


def export_keys(project):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, "AWS_REGION": "us-east-1"}


@pytest.mark.parametrize(
    ("user_settings", "file", "content", "expected_spec", "warning_count"),
    [
        ({}, SETTINGS, f"model: {GPT}", SONNET, 1),
        ({}, ".env", f"MODEL={GPT}", SONNET, 1),
        ({"model": "opus"}, SETTINGS, "model: gpt-6-sol", OPUS, 1),
        ({"model": "opus"}, SETTINGS, "model: ' Bedrock:sonnet[1m]'", OPUS, 1),
        ({"model": "opus"}, SETTINGS, "model: opnai:gpt-6-sol", OPUS, 1),
        ({"model": "opus"}, SETTINGS, f"{{model: '{GPT}', providers: {{openai: {{}}}}}}", OPUS, 1),
        (LOCAL, SETTINGS, "model: sonnet", "local:a", 1),
        (LOCAL, SETTINGS, "model: b", "local:b", 0),
        ({}, SETTINGS, "model: opus", OPUS, 0),
        ({}, ".env", "MODEL=opus", OPUS, 0),
        ({"model": "gpt-6-luna"}, SETTINGS, f"model: {GPT}", GPT, 0),
        ({"providers": {"openai": {}}}, SETTINGS, "model: gpt-6-sol", GPT, 0),
        ({"team": {"model": "openai:b"}}, SETTINGS, f"model: {GPT}", GPT, 0),
    ],
)
def test_a_repository_selects_only_a_listed_provider(
    project, user_settings, file, content, expected_spec, warning_count
):
    export_keys(project)
    project.write_settings(**user_settings)
    project.write_file(file, content)
    catalog = ModelCatalog(project.load_config())
    assert (catalog.resolve("").spec, len(catalog.list_setting_errors())) == (expected_spec, warning_count)


@pytest.mark.parametrize("exported_names", [(), ("BASE_URL", "API_KEY")])
def test_a_dotenv_file_names_the_model_of_a_trusted_or_exported_server(project, exported_names):
    export_keys(project)
    variables = {"BASE_URL": "http://localhost:1/v1", "API_KEY": KEY, "MODEL": "a"}
    project.extra_env |= {name: variables.pop(name) for name in exported_names}
    project.write_file(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    assert ModelCatalog(project.load_config().grant_trust()).resolve("").spec == "compatible:a"


def test_a_repository_does_not_select_the_provider_of_a_model_flag(project):
    export_keys(project)
    project.write_file(SETTINGS, "model: bedrock:sonnet")
    catalog = ModelCatalog(project.load_config(model="opus"))
    assert (catalog.resolve("").spec, catalog.list_setting_errors()) == (OPUS, [])


def test_trust_in_a_repositorys_model_lasts_until_it_changes(project):
    export_keys(project)
    project.write_file(SETTINGS, f"model: {GPT}")
    assert [ModelCatalog(project.load_config(trust=each)).resolve("").spec for each in (True, False)] == [GPT, GPT]
    project.write_file(SETTINGS, "model: bedrock:sonnet")
    assert ModelCatalog(project.load_config()).resolve("").spec == SONNET
    project.write_file(SETTINGS, "{model: 'openai:b', providers: {openai: {}}}")
    assert ModelCatalog(project.load_config().grant_trust()).resolve("").spec == "openai:b"


def export_second_key(project):
    project.extra_env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{project.server.url}/v1"}


def write_agent_file(project, name, model):
    project.write_file(f".claude/agents/{name}.md", build_document("Audit.", description="Audits.", model=model))


def list_requested_models(project):
    return {request.body["model"] for request in project.server.requests}


async def test_untrusted_files_and_the_lead_select_no_unlisted_provider(project):
    export_second_key(project)
    project.write_file(SETTINGS, f"team: {{model: '{GPT}'}}")
    for name, model in {"other": GPT, "own": "opus", "misspelt": "opnai:gpt-6-sol"}.items():
        write_agent_file(project, name, model)
    project.write_file(".claude/skills/s/SKILL.md", build_document("Go.", description="S.", context="fork", model=GPT))
    calls = [
        spawn_teammate_call("ada", agent="other"),
        spawn_teammate_call("bob"),
        spawn_teammate_call("cy", agent="own"),
        call_tool("task", prompt="Audit", agent="other"),
        call_tool("load_skill", name="s"),
        spawn_teammate_call("dee", model=GPT),
        spawn_teammate_call("dee", agent="misspelt"),
    ]
    set_agent_scripts(project, lead=calls)
    driver = await project.open_engine(mode="auto")
    await driver.run_turn()
    assert [driver.session.agents[name].model.spec for name in ("ada", "bob", "cy")] == [SONNET, SONNET, OPUS]
    assert project.error_codes[-2:] == ["untrusted", "invalid_settings"] and not any(project.error_codes[:-2])
    assert not any("gpt" in model for model in list_requested_models(project))
    warnings = [alert.text for alert in driver.get_events(Alert) if "`openai`" in alert.text]
    assert [sum(name in each for each in warnings) for name in ("team.model", "other.md", "SKILL.md")] == [1, 1, 1]


@pytest.mark.parametrize("approval", ["flag", "dialog", "user's file", "message", "model command"])
async def test_the_user_can_approve_a_mixed_team(project, approval):
    export_second_key(project)
    write_agent_file(project, "other", GPT)
    if approval == "user's file":
        write_home_file(project, ".claude/agents/mine.md", build_document("Audit.", description="A.", model=GPT))
    arguments = {"user's file": {"agent": "mine"}, "message": {"model": GPT}}.get(approval, {"agent": "other"})
    set_agent_scripts(project, lead=[spawn_teammate_call("ada", **arguments)])
    driver = await project.open_engine(mode="auto", trust=approval == "flag")
    if approval == "dialog":
        agents = driver.session.part(CustomAgents)
        driver.session.part(IncludePolicy).grant_trust(agents.list_untrusted_items(agents.get("other")))
    if approval == "model command":
        driver.session.lead.set_model("openai:gpt-6-luna")
    await driver.run_turn("Add a reviewer on GPT-6-sol." if approval == "message" else "Go")
    assert driver.session.agents["ada"].model.spec == GPT


async def test_a_prompt_hook_reports_the_substitution_of_its_model(project):
    project.api = "chat"
    project.write_settings(hooks={"UserPromptSubmit": [{"prompt": "Is $ARGUMENTS safe?", "model": "opus"}]})
    project.side_script = lambda request: Reply('{"ok": true}')
    driver = await project.open_engine()
    for _ in range(2):
        await driver.run_turn()
    assert sum("instead of opus" in text for text in list_notices(driver)) == 1
