"""An invalid tool or entry disables only itself, and the cause is reported."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.instructions.support import get_alert_text
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry, run_with_server

ECHO_TOOL = {"name": "echo", "inputSchema": {"type": "object"}}
UNTYPED_TOOL = {"name": "untyped", "inputSchema": {"properties": {"text": {"type": "string"}}}}


def build_entry(*tools):
    return build_stdio_entry(env={"TOOL_LIST": json.dumps([ECHO_TOOL, *tools])})


def list_server_tools(project):
    return [name.removeprefix("mcp__s__") for name in project.requests[-1].tools if name.startswith("mcp__s__")]


def test_a_schema_without_a_type_is_repaired_and_reported(project):
    project.write_settings(mcp_servers={"s": build_entry(UNTYPED_TOOL)})
    project.set_replies(build_connect_call(), build_mcp_call("echo", text="one"), build_mcp_call("untyped", text="two"))
    stderr = project.run_cli("-p", "Go", "--permission-mode", "bypass").stderr
    assert project.results[1:] == ['["echo", {"text": "one"}]', '["untyped", {"text": "two"}]']
    assert "`untyped`" in stderr and "`type`" in stderr
    assert "`untyped`" in project.run_cli("doctor").stdout


async def test_invalid_tools_leave_the_others_working(project):
    tools = [
        {"name": "schemaless"},
        {"name": "scalar", "inputSchema": {"type": "string"}},
        {"name": "output", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}, "description": 3},
        {"name": "filter", "inputSchema": {"type": "object", "properties": {"$top": {"type": "int"}}}},
        {"description": "has no name"},
        None,
    ]
    driver = await run_with_server(project, build_entry(*tools), build_mcp_call("filter", _top=3))
    assert list_server_tools(project) == ["echo", "schemaless", "scalar", "output", "filter"]
    assert project.results[-1] == '["filter", {"$top": 3}]'
    assert all(cause in get_alert_text(driver) for cause in ("`schemaless`", "`scalar`", "$top", "no name"))


KEYWORDS = ["type", "properties", "items", "required", "enum", "anyOf", "$ref", "$defs", "exclusiveMinimum", "pattern"]
SCALARS = st.sampled_from([None, True, -1, 1.5, "string", "array", "object", "str", "#/$defs/type", "#/nowhere"])
KEYS = st.sampled_from([*KEYWORDS, "minLength", "description", "additionalProperties", "$id", "a b"])


@given(st.recursive(SCALARS, lambda each: st.lists(each, max_size=3) | st.dictionaries(KEYS, each, max_size=4)))
def test_any_schema_becomes_valid(schema):
    from harness_tui.core.mcp.catalog import normalize_schema
    from harness_tui.core.mcp.schemas import rename_invalid_parameters, repair_input_schema

    for raw_schema in (schema, {"type": "object", "properties": {"a": schema}}):
        repaired, _ = repair_input_schema(raw_schema)
        assert repair_input_schema(repaired) == (repaired, [])
        sent, _ = rename_invalid_parameters(normalize_schema(repaired))
        Draft202012Validator.check_schema(sent, format_checker=None)
        assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in sent["properties"])


@pytest.mark.parametrize("restriction", [{"includeTools": ["ec*"]}, {"disabledTools": "untyped"}])
async def test_an_entry_can_limit_the_tools_of_its_server(project, restriction):
    await run_with_server(
        project,
        build_entry(UNTYPED_TOOL | {"inputSchema": {"type": "object"}}) | restriction,
        build_mcp_call("untyped"),
    )
    assert list_server_tools(project) == ["echo"]
    assert '["untyped"' not in project.results[-1]


async def test_an_entry_that_is_not_enabled_is_not_started(project):
    await run_with_server(project, build_stdio_entry(enabled=False))
    assert project.error_codes[0] == "unavailable"
