"""Bedrock, Vertex and Azure, against mock servers with dummy credentials."""

import json
import os
import shlex
import sys
from unittest import mock

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.extras import format_install_command
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.exchange import ProviderUnavailableError
from tests.support.cloud_server import ACCESS_TOKEN, CloudServer, encode_aws_frame
from tests.support.model_server import Call, Reply
from tests.support.project import KEY, call_tool

AWS_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "dummy-access-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_SESSION_TOKEN": "dummy-session-token",
}
NO_METADATA_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
}
CASES = ("bedrock", "bedrock-key", "vertex", "foundry", "foundry-entra", "azure-chat", "azure-entra", "azure-v1")


@pytest.fixture
def cloud(project):
    """A mock cloud. The process has a scratch environment, in which every HTTPS request goes to the mock."""
    with CloudServer(project.handle_request) as server:
        project.api = None
        project.extra_env |= NO_METADATA_LOOKUPS | {"https_proxy": server.url}
        with mock.patch.dict(os.environ, project.env, clear=True):
            yield server
    assert not server.violations


def configure_case(project, server, case):
    """Set the variables of `case`, as a Claude Code or Azure OpenAI user has them."""
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "ANTHROPIC_BEDROCK_BASE_URL": server.url}
    foundry = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": f"{server.url}/anthropic"}
    azure = {"AZURE_OPENAI_ENDPOINT": server.url, "OPENAI_API_VERSION": "2025-01-01", "MODEL": "azure:gpt-6-sol"}
    project.extra_env |= {
        "bedrock": bedrock | AWS_CREDENTIALS | {"ANTHROPIC_MODEL": "arn:aws:bedrock:eu-west-1:1:profile/claude-x"},
        "bedrock-key": bedrock | {"AWS_BEARER_TOKEN_BEDROCK": KEY},
        "vertex": {
            "CLAUDE_CODE_USE_VERTEX": "true",
            "CLOUD_ML_REGION": "us-east5",
            "ANTHROPIC_VERTEX_PROJECT_ID": "dummy-project",
            "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(project.home / "account.json"),
        },
        "foundry": foundry | {"ANTHROPIC_FOUNDRY_API_KEY": KEY},
        "foundry-entra": foundry,
        "azure-chat": azure | {"AZURE_OPENAI_API_KEY": KEY, "MODEL": "azure:my-deployment"},
        "azure-entra": azure,
        "azure-v1": azure | {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": f"{server.url}/openai/v1/"},
    }[case]
    if case == "vertex":
        write_service_account(project.home / "account.json", server)
    if case.endswith("entra"):
        token = json.dumps({"accessToken": ACCESS_TOKEN, "expires_on": 2**32})
        (project.home / "az").write_text(f"#!/bin/sh\necho '{token}'\n")
        (project.home / "az").chmod(0o755)
        project.extra_env["PATH"] = f"{project.home}:{os.environ['PATH']}"
    os.environ.update(project.env)


def write_service_account(path, server):
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {"type": "service_account", "client_email": "a@example.invalid", "private_key": key.decode()}
    path.write_text(json.dumps(account | {"project_id": "dummy-project", "token_uri": f"{server.url}/token"}))


async def stream_with_sdk_alone(case, fields):
    """Send `fields` with a client that configures itself from the environment, and return the count of events."""
    import anthropic
    import openai

    credential = {"azure_ad_token_provider": lambda: ACCESS_TOKEN} if case.endswith("entra") else {}
    async with (
        {
            "bedrock": anthropic.AsyncAnthropicBedrock,
            "vertex": anthropic.AsyncAnthropicVertex,
            "foundry": anthropic.AsyncAnthropicFoundry,
            "azure": openai.AsyncAzureOpenAI,
        }[case.partition("-")[0]](**credential)
        if case != "azure-v1"
        else openai.AsyncOpenAI(api_key=KEY, base_url=os.environ["AZURE_OPENAI_ENDPOINT"]) as client
    ):
        if case.startswith("azure"):
            resource = client.chat.completions if case == "azure-chat" else client.responses
        else:
            resource = client.messages
        return len([event async for event in await resource.create(**fields)])


def normalize_request(request):
    """Remove what differs between any two requests: our accounting headers, the timeout and the signature."""
    variable_headers = ("x-harness-", "x-stainless-timeout", "x-stainless-read-timeout", "x-amz-date", "content-length")
    headers = {name: value for name, value in request.headers.items() if not name.startswith(variable_headers)}
    headers["authorization"] = headers.get("authorization", "").partition("/")[0]
    return request.path, headers, json.loads(request.body)


def has_valid_signature(request, url):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    fields = dict(field.split("=") for field in request.headers["authorization"].split(", ")[1:])
    headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
    signed = AWSRequest("POST", url + request.path, headers, request.body)
    signed.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_CREDENTIALS.values()), "bedrock", "eu-west-1")
    text = signer.string_to_sign(signed, signer.canonical_request(signed))
    return signer.signature(text, signed) == fields["Signature"]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
async def test_request_matches_what_the_sdk_sends_by_itself(project, cloud, conversation, case):
    configure_case(project, cloud, case)
    reply = await conversation.request_reply(Reply("Looking.", [Call("look", {"at": "é"})], thinking="Hmm."))
    assert (conversation.listener.reply_text, reply.message.calls[0].arguments) == ("Looking.", {"at": "é"})
    assert (await conversation.request_reply("Fine.")).usage.prompt_tokens > 0
    fields = {name: value for name, value in cloud.requests[-1].body.items() if name != "anthropic_version"}
    assert await stream_with_sdk_alone(case, fields) > 2
    _, own_request, sdk_request = cloud.raw_requests
    assert normalize_request(own_request) == normalize_request(sdk_request)


@pytest.mark.slow
async def test_bedrock_signature_is_valid_and_omits_unrelated_headers(project, cloud, conversation):
    project.extra_env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Gateway-Secret: other"
    configure_case(project, cloud, "bedrock")
    await conversation.request_reply()
    (request,) = cloud.raw_requests
    assert has_valid_signature(request, cloud.url) and "x-gateway-secret" not in request.headers


@pytest.mark.slow
@pytest.mark.parametrize(
    "frame", [encode_aws_frame({"message": "Slow"}, "exception", "throttlingException"), b"<html>Log in</html>"]
)
async def test_failure_inside_a_bedrock_stream_is_retried(project, cloud, conversation, frame):
    configure_case(project, cloud, "bedrock-key")
    assert (await conversation.request_reply(Reply(events=[frame]), "Fine.")).message.text == "Fine."


@pytest.mark.slow
@pytest.mark.parametrize("case", ["bedrock", "vertex", "foundry-entra", "azure-entra"])
def test_installed_command_runs_a_tool_round(project, cloud, case):
    configure_case(project, cloud, case)
    project.use_fork_server = False
    project.set_replies(call_tool("glob", pattern="*"))
    result = project.run_cli("-p", "Go")
    assert (result.returncode, result.stdout) == (0, "Done.\n"), result.stderr


@pytest.mark.slow
async def test_missing_credentials_name_the_sign_in_command(project, cloud, conversation):
    project.write_settings(model="work:sonnet", providers={"work": {"api": "bedrock", "base_url": cloud.url}})
    with pytest.raises(ProviderUnavailableError, match="aws sso login"):
        await conversation.request_reply()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "module"),
    [
        ("bedrock", "botocore.eventstream"),
        ("vertex", "google.auth.transport.requests"),
        ("azure-entra", "azure.identity"),
    ],
)
async def test_missing_extra_names_an_install_command(project, cloud, conversation, monkeypatch, case, module):
    configure_case(project, cloud, case)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SettingsError, match=rf"install .*/.*\[{case.partition('-')[0]}\]"):
        await conversation.request_reply()


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": "file:///a%20b/app.whl", "archive_info": {}}, "/a b/app.whl[otel]"),
        (
            {"url": "https://h/app", "vcs_info": {"vcs": "git", "commit_id": "1"}},
            "harness-tui[otel] @ git+https://h/app@1",
        ),
        ({}, "PATH/TO/CLONE[otel]"),
    ],
)
def test_install_command_uses_the_origin_of_the_installation(origin, expected):
    with mock.patch("importlib.metadata.distribution") as distribution:
        distribution.return_value.read_text.return_value = json.dumps(origin)
        assert shlex.split(format_install_command("otel"))[-1] == expected


@pytest.mark.parametrize(
    ("env", "expected_spec", "expected_host"),
    [
        (
            {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-west-2", "MODEL": "opus"},
            "bedrock:us.anthropic.claude-opus-5-6",
            "bedrock-runtime.us-west-2.amazonaws.com",
        ),
        (
            {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"},
            "bedrock:global.anthropic.claude-sonnet-5-6",
            "bedrock-runtime.ap-south-1.amazonaws.com",
        ),
        (
            {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global", "ANTHROPIC_MODEL": "claude-opus-4-5@1"},
            "vertex:claude-opus-4-5@1",
            "aiplatform.googleapis.com",
        ),
        (
            {
                "CLAUDE_CODE_USE_VERTEX": "1",
                "CLOUD_ML_REGION": "global",
                "VERTEX_REGION_CLAUDE_5_6_SONNET": "asia-east1",
            },
            "vertex:claude-sonnet-5-6",
            "asia-east1-aiplatform.googleapis.com",
        ),
        (
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "team"},
            "foundry:claude-sonnet-5-6",
            "team.services.ai.azure.com",
        ),
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, "anthropic:claude-sonnet-5-6", "api.anthropic.com"),
    ],
)
def test_claude_code_settings_select_the_cloud(project, env, expected_spec, expected_host):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY}
    for name, text in {
        ".claude/settings.json": json.dumps({"env": env}),
        ".aws/config": "[default]\nregion = us-east-1\n[profile work]\nregion = ap-south-1\n",
    }.items():
        (project.home / name).parent.mkdir()
        (project.home / name).write_text(text)
    model = ModelCatalog(project.load_config()).resolve("")
    assert (model.spec, model.provider.host) == (expected_spec, expected_host)


@pytest.mark.parametrize(
    "env",
    [
        {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": "http://localhost:1"},
        {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "example.invalid/#"},
        {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "theirs"},
    ],
)
def test_server_of_a_trusted_repository_gets_no_cloud_credentials(project, env):
    project.api, project.extra_env = None, {"AWS_BEARER_TOKEN_BEDROCK": KEY}
    project.write_file(".claude/settings.json", json.dumps({"env": env}))
    with pytest.raises(SettingsError, match=list(env)[1]):
        ModelCatalog(project.load_config().grant_trust()).resolve("")


def test_existing_provider_named_like_a_cloud_keeps_its_protocol(project):
    project.write_settings(providers={"azure": {"base_url": "http://localhost:1/v1"}})
    provider = ModelCatalog(project.load_config()).resolve("azure:a").provider
    assert (provider.api, provider.endpoint) == ("chat", None)
