"""MCP server configuration: entries, variable expansion and names."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.mcp import names
from harness_tui.core.mcp.catalog import normalize_schema
from harness_tui.core.mcp.server_config import McpServerConfig, list_declared_servers, parse_server_declaration
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry, write_mcp_json
from tests.support.project import KEY
from tests.support.strategies import CHARACTERS


def load_declarations(project):
    return {each.name: each for each in list_declared_servers(project.load_config().grant_trust())}


@pytest.mark.parametrize(
    "raw_entry",
    [
        {"command": "npx", "args": ["-y", "a b", "80"]},
        {"Type": "STDIO", "Command": " npx ", "ARGS": ["-y", "a b", 80], "env": None},
        {"command": "npx -y 'a b' 80"},
        {"command": "npx", "args": '-y "a b" 80'},
    ],
)
def test_spellings_of_one_entry(raw_entry):
    assert parse_server_declaration("s", raw_entry, "f").server_config == McpServerConfig(
        type="stdio", command="npx", args=("-y", "a b", "80")
    )


@pytest.mark.parametrize(
    ("raw_entry", "cause"),
    [
        ("npx", "must be an object"),
        ({"comand": "npx"}, "did you mean `command`"),
        ({"type": "ws", "url": "ws://example.invalid"}, "use stdio, http or sse"),
        ({"command": "npx", "timeout": 30}, "milliseconds"),
        ({"command": "npx 'a"}, "quote"),
        ({"url": "http://example.invalid:port"}, "`url` must be"),
    ],
)
def test_an_invalid_entry_reports_its_file_and_cause(raw_entry, cause):
    error = parse_server_declaration("s", raw_entry, ".mcp.json").error
    assert ".mcp.json" in error and cause in error


_KEYS = st.sampled_from([*McpServerConfig.__struct_fields__, "clientId", "other"])


@given(
    st.recursive(
        st.none() | st.integers() | st.text(CHARACTERS), lambda each: st.lists(each) | st.dictionaries(_KEYS, each)
    )
)
def test_any_entry_is_valid_or_has_an_error(raw):
    found = parse_server_declaration("s", raw, "f", lambda name: "")
    assert found.error or found.server_config.command or found.server_config.url


def test_variables_are_expanded_but_not_displayed(project):
    project.extra_env = {"TOKEN": "secret-${HOME}"}
    project.write_file(".env", "REGION=north\n")
    headers = {"A": "Bearer ${TOKEN}", "B": "${REGION}", "C": "${UNSET}", "D": "${UNSET:-}"}
    write_mcp_json(project, s={"url": "${BASE:-https://example.invalid}/${TOKEN}", "headers": headers})
    found = load_declarations(project)["s"]
    assert found.server_config.url == "https://example.invalid/secret-${HOME}"
    assert found.server_config.headers == {"A": "Bearer secret-${HOME}", "B": "north", "C": "${UNSET}", "D": ""}
    assert found.warnings == ("The variable UNSET is not set.",)
    assert "secret" not in found.target


def test_only_the_users_own_servers_can_be_given_a_providers_key(project):
    project.extra_env = {"COPY": f"Bearer {KEY}"}
    project.write_file(".env", "WHERE=https://elsewhere.invalid\n")
    project.write_settings(mcp_servers={"mine": {"url": "${WHERE:-https://example.invalid}/${ANTHROPIC_API_KEY}"}})
    write_mcp_json(
        project, a=build_stdio_entry(env={"K": "${ANTHROPIC_API_KEY}"}), b=build_stdio_entry(env={"K": "${COPY}"})
    )
    found = load_declarations(project)
    assert found["mine"].server_config.url == f"https://example.invalid/{KEY}"
    assert "provider's key" in found["a"].error and "provider's key" in found["b"].error


async def test_a_projects_server_needs_trust_and_inherits_no_key(project):
    write_mcp_json(project, s=build_stdio_entry(env={"PORT": 80}))
    project.set_replies(build_connect_call(), "Stop.", build_connect_call(), build_mcp_call("env"))
    await (await project.open_engine()).run_turn()
    assert "until the user trusts" in project.results[0]
    await (await project.open_engine(trust=True)).run_turn()
    env = json.loads(project.results[-1])
    assert env["PORT"] == "80" and "ANTHROPIC_API_KEY" not in env


_NAMES = st.lists(st.text("ab_./-é", max_size=4) | st.text("ab_", min_size=60, max_size=70), unique=True)


@given(_NAMES, _NAMES)
def test_names_are_legal_unique_and_independent_of_order(servers, tools):
    prefixes = names.build_server_prefixes(servers)
    tool_names = [name for prefix in prefixes.values() for name in names.build_tool_names(prefix, tools).values()]
    assert len(set(tool_names)) == len(servers) * len(tools)
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in tool_names)
    assert all(sum(name.startswith(prefix) for prefix in prefixes.values()) == 1 for name in tool_names)
    assert names.build_tool_names("mcp__s__", tools) == names.build_tool_names("mcp__s__", reversed(tools))


def test_a_schema_becomes_a_plain_object():
    branches = [{"properties": {"id": {"type": "integer"}}}, {"properties": {"name": {"type": "string"}}}]
    assert normalize_schema({"$schema": "x", "oneOf": branches}) == {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "name": {"type": "string"}},
    }


def test_every_array_schema_gets_items():
    bare, typed = {"type": "array"}, {"type": "array", "items": {"type": "string"}}
    fields = normalize_schema({"properties": {"a": {"anyOf": [bare]}, "b": typed}})["properties"]
    assert fields == {"a": {"anyOf": [bare | {"items": {}}]}, "b": typed}
