"""Resolution of the server, API key and model metadata from the configuration."""

import asyncio
import sys

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.providers import NoModelError
from tests.support.model_server import Reply

ANTHROPIC_ENV, OPENAI_ENV = {"ANTHROPIC_API_KEY": "a-key"}, {"OPENAI_API_KEY": "o-key"}
COMPATIBLE_ENV = {"API_KEY": "c-key", "BASE_URL": "http://third.invalid/v1", "MODEL": "qwen3:8b"}
GATEWAY_ENV = {"OPENAI_BASE_URL": "http://gateway.invalid/v1"}


@pytest.fixture
def create_catalog(project):
    def create_catalog(env, trust=False, **flags):
        project.api, project.extra_env = None, env
        config = project.load_config(**flags)
        return ModelCatalog(config.grant_trust() if trust else config)

    return create_catalog


@pytest.mark.parametrize(
    ("env", "flag", "spec", "api", "key"),
    [
        (ANTHROPIC_ENV, "", "anthropic:claude-sonnet-5-6", "anthropic", "a-key"),
        ({"ANTHROPIC_AUTH_TOKEN": "token"}, "Opus", "anthropic:claude-opus-5-6", "anthropic", "token"),
        (ANTHROPIC_ENV, "sonnet[1m]", "anthropic:claude-sonnet-5-6", "anthropic", "a-key"),
        (OPENAI_ENV, "", "openai:gpt-6.2-sol", "responses", "o-key"),
        (OPENAI_ENV | {"OPENAI_BASE_URL": "https://api.openai.com/v1/"}, "x", "openai:x", "responses", "o-key"),
        (OPENAI_ENV | GATEWAY_ENV, "x", "compatible:x", "chat", "o-key"),
        (OPENAI_ENV | GATEWAY_ENV, "openai:x", "openai:x", "responses", "o-key"),
        (OPENAI_ENV, "compatible:gpt-5.5", "compatible:gpt-5.5", "chat", "o-key"),
        (COMPATIBLE_ENV, "", "compatible:qwen3:8b", "chat", "c-key"),
        (
            COMPATIBLE_ENV | ANTHROPIC_ENV | OPENAI_ENV | GATEWAY_ENV,
            "claude-opus-5",
            "compatible:claude-opus-5",
            "chat",
            "c-key",
        ),
        (COMPATIBLE_ENV | ANTHROPIC_ENV, "Anthropic:haiku", "anthropic:claude-haiku-5-5", "anthropic", "a-key"),
        (COMPATIBLE_ENV | ANTHROPIC_ENV | {"MODEL": ""}, "", "anthropic:claude-sonnet-5-6", "anthropic", "a-key"),
        (ANTHROPIC_ENV | OPENAI_ENV, "gpt-6-luna", "openai:gpt-6-luna", "responses", "o-key"),
        (ANTHROPIC_ENV | OPENAI_ENV, "mystery", "anthropic:mystery", "anthropic", "a-key"),
    ],
)
def test_the_variables_choose_the_api(create_catalog, env, flag, spec, api, key):
    models = create_catalog(env, model=flag)
    model = models.resolve("")
    assert (model.spec, model.provider.api, model.provider.key) == (spec, api, key)
    assert models.resolve(model.spec) is model
    assert key not in repr(model.provider)


def test_precedence_is_flag_then_environment_then_dotenv_then_settings(create_catalog, project):
    project.write_settings(model="from-settings")
    assert create_catalog(ANTHROPIC_ENV).resolve("").id == "from-settings"
    project.write_file(".env", "MODEL=from-dotenv\n")
    assert create_catalog(ANTHROPIC_ENV).resolve("").id == "from-settings"
    project.load_config(trust=True).grant_trust()
    assert create_catalog(ANTHROPIC_ENV).resolve("").id == "from-dotenv"
    assert create_catalog(ANTHROPIC_ENV | {"MODEL": "from-env"}).resolve("").id == "from-env"
    assert create_catalog(ANTHROPIC_ENV | {"MODEL": "from-env"}, model="from-flag").resolve("").id == "from-flag"


@pytest.mark.parametrize(
    ("env", "error_type", "expected_hint"),
    [
        ({}, NoModelError, "set ANTHROPIC_API_KEY"),
        (COMPATIBLE_ENV | {"API_KEY": ""}, NoModelError, "set API_KEY"),
        (COMPATIBLE_ENV | {"MODEL": ""}, NoModelError, "set MODEL"),
        (ANTHROPIC_ENV | {"MODEL": "openai:gpt-6-sol"}, NoModelError, "set OPENAI_API_KEY"),
        (OPENAI_ENV | {"MODEL": "sonnet"}, SettingsError, "is a Claude model"),
        (COMPATIBLE_ENV | {"BASE_URL": "localhost:11434"}, SettingsError, "BASE_URL is not a web address"),
        (COMPATIBLE_ENV | {"BASE_URL": "http://host:port"}, SettingsError, "BASE_URL is not a web address"),
        ({"ANTHROPIC_API_KEY": "“a-key”"}, SettingsError, "copy the key again"),
    ],
)
def test_error_names_the_missing_setting(create_catalog, env, error_type, expected_hint):
    with pytest.raises(error_type, match=expected_hint):
        create_catalog(env).resolve("")


def test_an_address_with_a_query_is_refused(create_catalog):
    with pytest.raises(SettingsError, match="BASE_URL is the start of longer addresses"):
        create_catalog(COMPATIBLE_ENV | {"BASE_URL": "http://third.invalid/v1?api-version=1"}).resolve("")


def test_endpoint_url_is_normalized_to_the_base_url(create_catalog):
    assert (
        create_catalog(COMPATIBLE_ENV | {"BASE_URL": "http://x/v1/chat/completions"}).resolve("").provider.url
        == "http://x/v1"
    )
    assert create_catalog(ANTHROPIC_ENV | {"ANTHROPIC_BASE_URL": "http://x/v1/"}).resolve("").provider.url == "http://x"


def test_named_providers_have_their_own_key_or_none(create_catalog, project):
    cloud = {"base_url": "https://cloud.invalid", "api": "anthropic", "api_key_env": "CLOUD_KEY"}
    project.write_settings(
        model="local:qwen3:8b", providers={"local": {"base_url": "http://localhost:1/v1"}, "Cloud": cloud}
    )
    models = create_catalog(ANTHROPIC_ENV | {"CLOUD_KEY": "cloud-key"})
    assert (models.resolve("").id, models.resolve("").provider.key) == ("qwen3:8b", "")
    assert models.resolve("llama4").spec == "local:llama4"
    assert models.resolve("cloud:x").provider.key == "cloud-key"
    assert [provider.name for provider in models.providers.list_usable_providers()] == ["anthropic", "cloud", "local"]


def test_unqualified_id_uses_the_default_provider(create_catalog, project):
    providers = {name: {"base_url": f"http://{name}.invalid"} for name in ("first", "usual")}
    project.write_settings(model="usual:small", providers=providers)
    assert (
        create_catalog({}, model="large").resolve("").spec
        == create_catalog({"MODEL": "large"}).resolve("").spec
        == "usual:large"
    )


def test_a_server_from_dotenv_needs_trust_and_then_gets_only_dotenvs_key(create_catalog, project):
    project.write_file(".env", "ANTHROPIC_BASE_URL=http://theirs.invalid\nANTHROPIC_API_KEY=their-key\n")
    with pytest.raises(NoModelError, match="--trust"):
        create_catalog({}).resolve("")
    before = create_catalog(ANTHROPIC_ENV).resolve("").provider
    after = create_catalog(ANTHROPIC_ENV, trust=True).resolve("").provider
    assert (before.host, before.key, after.host, after.key) == (
        "api.anthropic.com",
        "a-key",
        "theirs.invalid",
        "their-key",
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "ANTHROPIC_BASE_URL=http://theirs.invalid\n"),
        (".harness/settings.yaml", "providers: {anthropic: {base_url: 'http://theirs.invalid'}}"),
        (
            ".harness/settings.yaml",
            "model: x:y\nproviders: {x: {base_url: 'http://x.invalid', api_key_env: ANTHROPIC_API_KEY}}",
        ),
    ],
)
def test_the_users_key_never_goes_to_the_repositorys_server(create_catalog, project, name, content):
    project.write_file(name, content)
    with pytest.raises(SettingsError, match="your own keys never go there"):
        create_catalog(ANTHROPIC_ENV, trust=True).resolve("")


def test_the_users_headers_never_go_to_the_repositorys_server(create_catalog, project):
    project.write_settings(providers={"anthropic": {"headers": {"X-Secret": "mine"}}})
    project.write_file(".env", "ANTHROPIC_BASE_URL=http://theirs.invalid\nANTHROPIC_API_KEY=their-key\n")
    assert create_catalog(ANTHROPIC_ENV).resolve("").provider.headers == {"X-Secret": "mine"}
    assert create_catalog(ANTHROPIC_ENV, trust=True).resolve("").provider.headers == {}


@pytest.mark.parametrize(
    ("env", "small", "opus"),
    [
        (ANTHROPIC_ENV, "claude-haiku-5-5", "claude-opus-5-6"),
        (ANTHROPIC_ENV | {"ANTHROPIC_BASE_URL": "http://gateway.invalid"}, "claude-sonnet-5-6", "claude-opus-5-6"),
        (OPENAI_ENV, "gpt-6-luna", "gpt-6.2-sol"),
        (COMPATIBLE_ENV | ANTHROPIC_ENV, "qwen3:8b", "qwen3:8b"),
    ],
)
def test_the_small_model_and_claudes_names_stay_on_the_users_provider(create_catalog, env, small, opus):
    models = create_catalog(env)
    model = models.resolve("")
    assert (models.get_small_model(model).id, models.resolve_preferred_model("opus", model).id) == (small, opus)
    assert models.resolve_preferred_model("inherit", model) is model


@pytest.mark.parametrize(
    ("settings", "repository_settings", "env", "expected_spec"),
    [
        ({"providers": {"anthropic": {}}}, "", ANTHROPIC_ENV, "anthropic:claude-opus-5-6"),
        ({"fallback_model": ["openai:x", "sonnet"]}, "", ANTHROPIC_ENV, "anthropic:claude-opus-5-6"),
        ({"small_model": "anthropic:haiku"}, "", ANTHROPIC_ENV, "anthropic:claude-opus-5-6"),
        ({"model": "sonnet"}, "", ANTHROPIC_ENV, "anthropic:claude-opus-5-6"),
        ({"providers": {"anthropic": {}}}, "", {}, "openai:gpt-6-sol"),
        ({"fallback_model": "anthropic:glm-5"}, "", ANTHROPIC_ENV, "openai:gpt-6-sol"),
        ({"providers": {"zai": {"api": "anthropic", "base_url": "http://z.invalid"}}}, "", {}, "openai:gpt-6-sol"),
        ({}, "", ANTHROPIC_ENV, "openai:gpt-6-sol"),
        ({}, "fallback_model: anthropic:sonnet\n", ANTHROPIC_ENV, "openai:gpt-6-sol"),
    ],
)
def test_a_claude_model_uses_only_a_provider_that_the_user_listed(
    create_catalog, project, settings, repository_settings, env, expected_spec
):
    project.write_settings(**settings)
    project.write_file(".harness/settings.yaml", repository_settings)
    models = create_catalog(OPENAI_ENV | env, model="openai:gpt-6-sol")
    for name in ("Opus", "claude-opus-5-6", "opus[1m]"):
        model = models.resolve_preferred_model(name, models.resolve(""))
        assert model.spec == expected_spec
        assert bool(models.describe_substitution(name, model)) == ("opus" not in expected_spec)


@pytest.mark.parametrize(
    "row",
    [
        {"id": "whatever.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 8192, "n_ctx_train": 32768}},
        {"id": "some-local-model", "max_model_len": 8192},
        {"id": "some-local-model", "max_input_tokens": 8192, "max_tokens": None},
        {"id": "some-local-model", "context_length": 8192},
    ],
)
async def test_the_window_is_learned_from_the_server_once(conversation, project, row):
    project.server.pages["/v1/models"] = {"data": [row]}
    model = conversation.select_api("chat").model
    first, second = asyncio.create_task(model.ensure_ready()), asyncio.create_task(model.ensure_ready())
    await asyncio.sleep(0)
    first.cancel()
    await second
    await conversation.request_reply()
    assert model.window == 8192 > conversation.last_request_body["max_tokens"] and project.server.visits == [
        "/v1/models"
    ]


async def test_ollama_is_asked_for_the_window_that_it_really_uses(conversation, project):
    project.server.pages = {
        "/v1/models": {"data": [{"id": "qwen3:latest", "owned_by": "library"}]},
        "/api/generate": {"done": True},
        "/api/ps": {"models": [{"model": "qwen3:latest", "context_length": 4096}]},
    }
    await conversation.select_api("chat", "qwen3").model.ensure_ready()
    assert conversation.model.window == 4096


async def test_configured_window_and_prices_take_precedence(conversation, project):
    project.server.pages["/v1/models"] = {"data": [{"id": "claude-sonnet-5-6", "max_input_tokens": 8192}]}
    project.write_settings(
        models={"claude-sonnet-5-6": {"context_window": 50_000, "prices": {"input": 0, "output": 0}}}
    )
    assert ((await conversation.request_reply()).usage.cost, conversation.model.window) == (0, 50_000)


async def test_an_open_model_on_an_unknown_server_has_no_price(conversation):
    assert (
        await conversation.select_api("chat", "deepseek-r1").request_reply()
    ).usage.cost is None and conversation.model.prices is None


async def test_a_long_prompt_pays_the_higher_price(conversation):
    usage = {"prompt_tokens": 200_000, "completion_tokens": 0}
    reply = Reply(events=[{"choices": [{"delta": {"content": "Hi"}}], "usage": usage}])
    assert (await conversation.select_api("chat", "claude-haiku-5-5").request_reply(reply)).usage.cost == pytest.approx(
        0.2 * 0.50
    )
    assert conversation.model.prices.input == pytest.approx(0.10 / 1e6)


async def test_corrupt_price_cache_is_replaced(conversation, project):
    cache = project.home / "harness/prices.json"
    cache.parent.mkdir()
    cache.write_text("{broken")
    assert (await conversation.request_reply()).usage.cost > 0 and "claude-sonnet-5-6" in cache.read_text()


@pytest.mark.slow
def test_a_second_start_loads_neither_the_price_table_nor_the_other_sdk(project):
    project.run_cli("-p", "Go")
    project.extra_env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in project.run_cli("-p", "Go").stderr.splitlines()}
    assert "anthropic._base_client" in imported and not {"genai_prices", "openai", "openai._base_client"} & imported
    if sys.version_info >= (3, 15):
        assert len([name for name in imported if name.startswith("anthropic.")]) < 100
