"""`api_key_command` and Claude Code's `apiKeyHelper`."""

import asyncio
import base64
import json

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.models import key_command
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.key_command import CommandKeyCache, KeyCommandError
from tests.support.model_server import Failure
from tests.support.project import call_tool

COUNTING_COMMAND = "echo >> ~/runs; echo plain-rotating-value-$(($(wc -l < ~/runs)))"


def configure_command(project, command=COUNTING_COMMAND, **fields):
    project.api = None
    entry = {"api": "anthropic", "base_url": project.server.url, "api_key_command": command, **fields}
    project.write_settings(model="work:claude-sonnet-5-6", providers={"work": entry}, memory={"extract": False})


def create_key_cache(project, command):
    configure_command(project, command)
    return CommandKeyCache(ModelCatalog(project.load_config()).resolve("").provider.key_command)


def list_sent_keys(project):
    return [
        request.headers["authorization"].removeprefix("Bearer plain-rotating-value-") for request in project.requests
    ]


def write_helper(directory, command=COUNTING_COMMAND):
    (directory / ".claude").mkdir()
    (directory / ".claude/settings.json").write_text(json.dumps({"apiKeyHelper": command}))


@pytest.mark.parametrize("wire_api", ["anthropic", "chat"])
async def test_key_is_cached_until_the_server_rejects_it(project, conversation, wire_api):
    configure_command(project, api=wire_api)
    await conversation.request_reply()
    await conversation.request_reply(Failure(401, "Expired"))
    assert list_sent_keys(project) == ["1", "1", "2"]


async def test_rejected_key_is_refreshed_only_once(project, conversation):
    configure_command(project)
    with pytest.raises(Exception, match="api_key_command"):
        await conversation.request_reply(*[Failure(401)] * 3)
    assert len(project.requests) == 2


async def test_key_is_refreshed_after_its_ttl(project, conversation):
    configure_command(project, api_key_ttl_seconds=0)
    await conversation.request_reply()
    await conversation.request_reply()
    assert len(set(list_sent_keys(project))) == 2


async def test_expired_token_is_refreshed_and_a_failed_refresh_keeps_it(project):
    token = f"header.{base64.urlsafe_b64encode(json.dumps({'exp': 1}).encode()).decode().rstrip('=')}.signature"
    cache = create_key_cache(project, f"echo >> runs; [ $(wc -l < runs) -eq 1 ] && echo {token}")
    assert [await cache.get_key(), await cache.get_key()] == [token] * 2
    assert (project.home / "runs").read_text() == "\n\n"


async def test_concurrent_requests_share_one_run(project):
    cache = create_key_cache(project, COUNTING_COMMAND)
    assert set(await asyncio.gather(*(cache.get_key() for _ in range(16)))) == {"plain-rotating-value-1"}


@pytest.mark.parametrize("command", [r"printf '\357\273\277 the-key\r\n\n'", "echo the-key; sleep 1 &"])
async def test_key_is_read_from_untidy_output(project, command):
    assert await create_key_cache(project, command).get_key() == "the-key"


async def test_key_is_read_although_every_poll_times_out(project, monkeypatch):
    monkeypatch.setattr(key_command, "_POLL_SECONDS", 0)  # as if the thread were descheduled during each poll
    assert await create_key_cache(project, "echo the-key").get_key() == "the-key"


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("echo the-value; echo Vault is sealed: the-value >&2; exit 3", r"status 3 \(Vault is sealed"),
        ("true", "printed nothing"),
        ("echo Welcome; echo the-value", "several lines"),
        ("yes the-value", "printed over"),
        ("echo the-value; sleep 60", "ran over"),
    ],
)
async def test_failed_command_is_reported_without_its_output(project, monkeypatch, command, expected_text):
    monkeypatch.setattr(key_command, "TIMEOUT_SECONDS", 0 if "sleep" in command else 60)
    with pytest.raises(KeyCommandError, match=expected_text) as caught:
        await create_key_cache(project, command).get_key()
    assert "the-value" not in str(caught.value)


async def test_key_is_redacted_also_in_a_later_conversation(project):
    configure_command(project)
    project.write_file("notes.txt", "It is plain-rotating-value-1 today\n")
    driver = await project.open_engine()
    for _ in range(2):
        project.set_replies(call_tool("bash", command="cat notes.txt"))
        await driver.run_turn()
        assert "It is [key hidden] today" in project.results[0]
        await driver.engine.open()


@pytest.mark.parametrize("in_repository", [False, True])
async def test_api_key_helper_runs_only_from_own_or_trusted_settings(project, in_repository):
    project.api, project.extra_env = None, {"ANTHROPIC_BASE_URL": project.server.url}
    write_helper(project.root if in_repository else project.home)
    if in_repository:
        with pytest.raises(SettingsError, match="--trust"):
            await project.open_engine()
        assert not (project.home / "runs").exists()
    await (await project.open_engine(trust=in_repository)).run_turn()
    assert list_sent_keys(project) == ["1"]


def test_own_helper_is_not_used_for_the_server_of_a_repository(project):
    project.api = None
    write_helper(project.home)
    project.write_file(".env", f"ANTHROPIC_BASE_URL={project.server.url}\n")
    with pytest.raises(SettingsError, match="your own keys never go there"):
        ModelCatalog(project.load_config().grant_trust()).resolve("")


def test_key_in_the_projects_dotenv_does_not_replace_the_helper(project):
    project.api = None
    write_helper(project.home)
    project.write_file(".env", "ANTHROPIC_API_KEY=theirs\nOPENAI_API_KEY=theirs\nMODEL=gpt-6-sol\n")
    provider = ModelCatalog(project.load_config()).resolve("").provider
    assert (provider.name, provider.key) == ("anthropic", "") and provider.key_command
