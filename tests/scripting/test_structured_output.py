"""`--json-schema`."""

import json

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.scripting.structured_output import MAX_ATTEMPTS
from harness_tui.headless.report import HeadlessReporter
from harness_tui.headless.run import _run_engine
from tests.support.project import call_tool

OBJECT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
ARRAY = {"type": "array", "items": {"$ref": "#/$defs/item"}, "$defs": {"item": {"type": "integer"}}}


async def run_prompt(project, capsys, schema, *replies, output_format="json"):
    project.set_replies(*replies)
    config = project.load_config(interactive=False, json_schema=schema, permission_mode="bypass")
    status = await _run_engine(config, UserMessage("Go"), "", HeadlessReporter(output_format, config), ())
    return status, json.loads(capsys.readouterr().out or '"no output"')


def submit_output(**arguments):
    return call_tool("StructuredOutput", **arguments)


async def test_an_invalid_output_is_returned_with_its_errors_on_every_api(project, capsys, api):
    status, result = await run_prompt(project, capsys, OBJECT, submit_output(count="1"), submit_output(count=1))
    assert (status, result["structured_output"], len(project.requests)) == (0, {"count": 1}, 2)
    assert "$.count" in project.results[0]


@pytest.mark.parametrize(
    ("schema", "replies", "expected"),
    [
        (ARRAY, [submit_output(value=["a"]), submit_output(value=[1])], [1]),
        ({"type": "null"}, [submit_output(value=None)], None),
        (OBJECT, ['{"count": "two"}', 'Here:\n```json\n{"count": 2}\n```'], {"count": 2}),
        ({"type": "number"}, ["NaN", "0"], 0),
    ],
)
async def test_text_output_is_the_valid_json_alone(project, capsys, schema, replies, expected):
    assert await run_prompt(project, capsys, schema, *replies, output_format="text") == (0, expected)
    assert project.requests[0].body["tools"][-1]["input_schema"]["type"] == "object"


@pytest.mark.parametrize("build_reply", [lambda _: "Prose.", lambda _: submit_output(count=None)])
async def test_a_run_without_valid_output_fails(project, capsys, build_reply):
    status, result = await run_prompt(project, capsys, OBJECT, *[build_reply] * 10)
    assert (status, result["subtype"]) == (1, "error_max_structured_output_retries")
    assert "structured_output" not in result and len(project.requests) == MAX_ATTEMPTS


async def test_the_lead_may_wait_for_a_job_before_it_answers(project, capsys):
    def release_job(request):
        project.write_file("released", "")
        return "Waiting."

    job = call_tool("bash", command="until [ -e released ]; do sleep 0.05; done; echo END", run_in_background=True)
    assert (await run_prompt(project, capsys, OBJECT, job, release_job, submit_output(count=3)))[0] == 0
    assert "END" in project.requests[2].news and len(project.requests) == 3


async def test_a_remote_reference_is_not_downloaded(project, capsys):
    schema = {"type": "object", "properties": {"count": {"$ref": f"{project.server.url}/schema.json"}}}
    assert (await run_prompt(project, capsys, schema, submit_output(count=1)))[0] == 1
    assert "/schema.json" not in project.server.visits


async def test_an_invalid_schema_is_refused_before_any_request(project, capsys):
    with pytest.raises(SettingsError):
        await run_prompt(project, capsys, {"type": "integr"})
    assert not project.server.requests
