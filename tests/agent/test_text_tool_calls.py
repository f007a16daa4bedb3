"""A tool call that the model writes as text, or that the server cannot parse, is requested again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.agent.text_tool_calls import contains_text_tool_call
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool

XML_CALL = "<tool_call><function=write_file><parameter=path>a.txt</parameter></function></tool_call>"
JSON_CALL = '{"name": "write_file", "arguments": {"path": "a.txt"}}'
CALLS = [
    XML_CALL,
    "<tool_call><function=write_file>...",
    "I'll create it.\n\n<tool_call>\n<function=write_file>\n<parameter=path>\na.txt\n</parameter>\n</function>",
    f"Let me create the file. {XML_CALL}\nI created it.",
    f"The tag {XML_CALL} failed.\n{XML_CALL}\nDone.",
    f"Creating it now {XML_CALL}",
    f"I'll format the file:\n{XML_CALL}",
    '<function=write_file>{"path": "a.txt"}</function>',
    f"<tool_call>\n{JSON_CALL}\n</tool_call>",
    "<tool_call>write_file\n<arg_key>path</arg_key><arg_value>a.txt</arg_value></tool_call>",
    '<function_calls>\n<invoke name="write_file">\n<parameter name="path">a.txt</parameter></invoke>',
    '<minimax:tool_call><invoke name="Write"><parameter name="path">a.txt</parameter>',
    '<\uff5cDSML\uff5cfunction_calls><\uff5cDSML\uff5cinvoke name="write_file">',
    "<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>write_file<\uff5ctool▁sep\uff5c>{}",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.write_file:0<|tool_call_argument_begin|>{}",
    '<|tool_call>call:write_file{path:"a.txt"}<tool_call|>',
    '<|channel|>commentary to=functions.write_file <|constrain|>json<|message|>{"path": "a.txt"}',
    f"[TOOL_CALLS][{JSON_CALL}]",
    '[TOOL_CALLS]write_file[ARGS]{"path": "a.txt"}',
    f"[TOOL_REQUEST]{JSON_CALL}[END_TOOL_REQUEST]",
    f"<|python_tag|>{JSON_CALL}",
    JSON_CALL,
    '{"type": "function", "function": {"name": "write_file", "arguments": "{}"}}',
    '{"arguments": {"path": "a.txt"}, "name": "write_file"}',
    f"```json\n{JSON_CALL}\n```",
    f"I will create the file:\n\n```xml\n{XML_CALL}\n```",
    '[write_file(path="a.txt", content="x")]',
    '```tool_code\nprint(default_api.write_file(path="a.txt"))\n```',
    "<write_file>\n<path>a.txt</path>\n</write_file>",
    'Action: write_file\nAction Input: {"path": "a.txt"}',
    "<tool_call><function=write_file><parameter=content>\n```sh\nls\n```\n</parameter></function></tool_call>",
    f"I need to fix the syntax error.\n{XML_CALL}\nDone.",
    f"I will update the file like this:\n{XML_CALL}\nDone.",
    f"A call looks like this:\n{XML_CALL}\n\nNow the real one.\n{XML_CALL}\nDone.",
    f"Let me read example.py first.\n```json\n{JSON_CALL}\n```",
    '{\n    "name": "write_file",\n    "arguments": {\n        "path": "a.txt"\n    }\n}',
    "<tool_call><function=write_file><parameter=content>\n```sh\nls\n</parameter></function></tool_call>",
    "<tool_call>\n<function=write_file>\n<parameter=path>\na.txt",
]
INTRODUCTIONS = [
    "I need to fix the syntax error.\n",
    "Let me read example.py first. ",
    "The file contains a bug, so I will fix it.\n\n",
    "I will update the file like this:\n",
    "For example:\r\n\r\n",
    "The format is:\n\n    ",
    "It says:\n> ",
    f"Quoted: `{XML_CALL}`, such as\n```\n{XML_CALL}\n```\nin this format:\n",
]
PROSE = [
    "Done.",
    f"Qwen writes `{XML_CALL}` when its parser is off.",
    f"`{XML_CALL}`",
    f"The parser accepts this:\n\n```xml\n{XML_CALL}\n```\n\nIt has tests.",
    f"The parser accepts this:\n\n```xml\n{XML_CALL}\n```",
    f"I'll show an example:\n\n```json\n{JSON_CALL}\n```",
    f"A call looks like this:\n{XML_CALL}\nThe parser accepts it.",
    f"I'll show an example:\n{XML_CALL}\nThe parser accepts it.",
    f"The log has:\n\n> {XML_CALL}\n\nThat is all.",
    f"The log has:\n\n    {XML_CALL}\n\nThat is all.",
    f"Some models write {XML_CALL} instead of a call (see the manual)",
    f"Some models write {XML_CALL} instead of a call.",
    "<tool_call> is the tag that Qwen uses, and <function=name> names the function.",
    "<tool_call><function=write_file> is how it starts.",
    "[TOOL_CALLS] is Mistral's marker.",
    '{"name": "my-package", "version": "1.0.0"}',
    '{"name": "get_weather", "parameters": {"city": "Oslo"}}',
    "write_file(path=...) creates a file.",
    "I called write_file and it worked.",
]


def contains_call(text):
    return contains_text_tool_call(text, ["write_file", "bash"])


@pytest.mark.parametrize("text", CALLS + PROSE)
def test_call_is_distinguished_from_prose(text):
    assert contains_call(text) == (text in CALLS)


@pytest.mark.parametrize("introduction", INTRODUCTIONS)
def test_reply_that_ends_with_a_call_is_a_call_whatever_precedes_it(introduction):
    calls = [text for text in CALLS if not text.endswith(("```", "."))]
    assert [text for text in calls if not contains_call(f"{introduction}{text}\n")] == []


@given(st.sampled_from([text for text in CALLS if "```" not in text]), st.text("abc .\n", max_size=30))
def test_call_in_a_code_block_that_is_followed_by_prose_is_a_quotation(text, introduction):
    assert not contains_call(f"{introduction}\n```\n{text}\n```\nThat is the syntax.")


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (Reply(XML_CALL), "as text"),
        (Reply(thinking=f"I need a file.\n{XML_CALL}"), "as text"),
        (Failure(400, "Failed to call a function: missing path", "tool_use_failed"), "missing path"),
    ],
)
async def test_model_is_told_to_make_a_real_call(project, api, answer, feedback):
    project.set_replies(answer, call_tool("write_file", path="a.txt", content="x"), "Written.")
    assert (await (await project.open_engine()).run_turn()).text == "Written."
    assert feedback in project.requests[1].news and (project.root / "a.txt").exists()


@pytest.mark.parametrize(
    ("answer", "cause"), [(Reply(XML_CALL), "as text"), (Failure(400, "No path", "tool_use_failed"), "No path")]
)
def test_repeated_invalid_calls_fail_the_run(project, answer, cause):
    project.script = lambda request: answer
    result = project.run_cli("-p", "Write a.txt")
    assert (result.returncode, len(project.requests)) == (1, 4) and cause in result.stderr
