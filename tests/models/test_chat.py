"""The Chat Completions API, as implemented by OpenAI and compatible servers."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.models.apis.chat_reader import ChatReader
from harness_tui.core.models.exchange import ContextOverflowError, InvalidToolCallError, ModelError, ToolSpec
from harness_tui.core.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage, create_note
from tests.models.conversation_fixture import RecordingListener
from tests.support.model_server import Call, Failure, Reply


@pytest.fixture(autouse=True)
def chat_api(project):
    project.api = "chat"


def build_stream_reply(*deltas, finish="stop", **final_fields):
    chunks = [{"choices": [{"delta": delta, "finish_reason": ""}]} for delta in deltas]
    end = {"choices": [{"delta": {}, "finish_reason": finish}], **final_fields}
    return Reply(events=[": a comment\n\n", {"choices": []}, {"choices": None}, {}, *chunks, end])


def build_call_delta(arguments="", name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


FIRST_ARGS, SECOND_ARGS = '{"a":1}', '{"b":2}'
TWO_CALLS = {
    "by index, interleaved": [
        build_call_delta("", "x", id="i", index=0),
        build_call_delta("", "y", id="j", index=1),
        build_call_delta(FIRST_ARGS, index=0),
        build_call_delta(SECOND_ARGS, index=1),
    ],
    "all at index 0": [
        build_call_delta(FIRST_ARGS, "x", id="i", index=0),
        build_call_delta(SECOND_ARGS, "y", id="j", index=0),
    ],
    "no index": [
        build_call_delta(FIRST_ARGS[:3], "x", id="i"),
        build_call_delta(SECOND_ARGS[:3], "y", id="j"),
        build_call_delta(FIRST_ARGS[3:], id="i"),
        build_call_delta(SECOND_ARGS[3:], id="j"),
    ],
    "no index, and later no id": [
        build_call_delta("", "x", id="i"),
        build_call_delta(FIRST_ARGS),
        build_call_delta("", "y", id="j"),
        build_call_delta(SECOND_ARGS),
    ],
    "no id": [build_call_delta(FIRST_ARGS, "x", index=0), build_call_delta(SECOND_ARGS, "y", index=1)],
    "no id, all at index 0": [build_call_delta(FIRST_ARGS, "x", index=0), build_call_delta(SECOND_ARGS, "y", index=0)],
    "neither": [build_call_delta(FIRST_ARGS, "x"), build_call_delta(SECOND_ARGS, "y")],
    "empty ids and names later": [
        build_call_delta("", "x", id="i", index=0),
        build_call_delta(FIRST_ARGS, "", id="", index=0),
        build_call_delta(SECOND_ARGS, "y", id="j", index=1),
    ],
    "id and name in every fragment": [
        build_call_delta(FIRST_ARGS[:3], "x", id="i", index=0),
        build_call_delta(FIRST_ARGS[3:], "x", id="i", index=0),
        build_call_delta(SECOND_ARGS, "y", id="j", index=1),
    ],
    "the same id twice": [
        build_call_delta(FIRST_ARGS, "x", id="call_abcdefgh", index=0),
        build_call_delta(SECOND_ARGS, "y", id="call_abcdefgh", index=1),
    ],
    "objects for arguments": [
        build_call_delta({"a": 1}, "x", id="i", index=0),
        build_call_delta({"b": 2}, "y", id="j", index=1),
    ],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_two_calls_are_parsed_separately(conversation, project, deltas):
    calls = (await conversation.request_reply(build_stream_reply(*deltas))).message.calls
    assert [(call.name, call.arguments) for call in calls] == [("x", {"a": 1}), ("y", {"b": 2})]
    await conversation.request_reply()
    assert len(project.results) == 2


@pytest.mark.parametrize("finish", ["tool_calls", "stop", "function_call", "eos", None])
async def test_a_call_with_no_arguments_runs_after_any_good_finish(conversation, finish):
    (call,) = (
        await conversation.request_reply(
            build_stream_reply(build_call_delta("", "look", id="i", index=0), finish=finish)
        )
    ).message.calls
    assert (call.arguments, call.parse_error) == ({}, "")


@pytest.mark.parametrize("finish", ["content_filter", "sensitive", "length"])
async def test_no_call_runs_after_a_bad_finish(conversation, finish):
    reply = await conversation.request_reply(
        *[build_stream_reply(build_call_delta(FIRST_ARGS, "look", id="i", index=0), finish=finish)] * 2
    )
    assert reply.stop_reason != "done" and not reply.message.calls


async def test_repeated_ids_are_unique_internally_and_replayed_unchanged(conversation):
    replies = [await conversation.request_reply(Reply(calls=[Call("look", {}, "functions.look:0")])) for _ in range(2)]
    assert replies[0].message.calls[0].id != replies[1].message.calls[0].id
    await conversation.request_reply()
    assert [m["tool_call_id"] for m in conversation.last_request_body["messages"] if m["role"] == "tool"] == [
        "functions.look:0"
    ] * 2


@pytest.mark.parametrize(
    ("model", "pattern"), [("devstral-2", r"[a-zA-Z0-9]{9}"), ("kimi-k2", r"functions\.look:0"), ("other", "toolu_01")]
)
async def test_another_vendors_call_gets_an_id_that_this_one_takes(conversation, model, pattern):
    conversation.prompt.messages += [
        UserMessage("Go"),
        AssistantMessage((ToolCall("toolu_01", "look", {}),), "anthropic:x"),
    ]
    await conversation.select_api("chat", model).request_reply()
    assert re.fullmatch(pattern, conversation.last_request_body["messages"][-1]["tool_call_id"])


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "reasoning_text"])
async def test_reasoning_is_emitted_once_and_replayed_in_its_field(conversation, field):
    await conversation.request_reply(
        build_stream_reply({field: "Hm", "reasoning_text": "Hm"}, {field: "m."}, {"content": "Hi"})
    )
    await conversation.request_reply()
    assert conversation.listener.thinking_text == "Hmm."
    assert conversation.last_request_body["messages"][2] == {"role": "assistant", "content": "Hi", field: "Hmm."}


@pytest.mark.parametrize("model", ["deepseek-v4-pro", "kimi-k3"])
async def test_some_servers_require_reasoning_on_every_reply(conversation, model):
    await conversation.select_api("chat", model).request_reply(Reply(calls=[Call("look", {})]))
    await conversation.request_reply()
    assert conversation.last_request_body["messages"][2]["reasoning_content"] == ""


async def test_missing_reasoning_error_adds_a_placeholder(conversation):
    await conversation.request_reply(Reply(calls=[Call("look", {})]))
    await conversation.request_reply(
        Failure(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    )
    assert conversation.last_request_body["messages"][2]["reasoning_content"] == " "


@pytest.mark.parametrize(
    "error_text",
    [
        "messages.2: property 'reasoning_content' is unsupported",
        "Extra inputs are not permitted, field: 'messages[2].reasoning_content'",
    ],
)
async def test_rejected_reasoning_is_omitted(conversation, error_text):
    await conversation.request_reply(Reply("Hi", thinking="Hmm."))
    await conversation.request_reply(Failure(400, error_text))
    assert "Hmm." not in str(conversation.last_request_body)


async def test_openrouter_reasoning_details_are_merged_and_replayed(conversation):
    kind, secret = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "opaque", "index": 1}
    fragments = [kind | {"text": "Hm"}, kind | {"text": "m.", "signature": "signed"}, secret]
    await conversation.request_reply(
        build_stream_reply(*({"reasoning_details": [piece]} for piece in fragments), {"content": "Hi"})
    )
    await conversation.request_reply()
    assert conversation.last_request_body["messages"][2]["reasoning_details"] == [
        kind | {"text": "Hmm.", "signature": "signed"},
        secret,
    ]


async def test_gemini_signature_is_replayed_and_other_calls_get_a_placeholder(conversation):
    signed = {"google": {"thought_signature": "signed"}}
    conversation.prompt.messages += [
        UserMessage("Go"),
        AssistantMessage((ToolCall("toolu_01", "look", {}),), "anthropic:x"),
    ]
    await conversation.select_api("chat", "gemini-3-pro").request_reply(
        build_stream_reply(build_call_delta(FIRST_ARGS, "look", id=""), {"tool_calls": [{"extra_content": signed}]})
    )
    await conversation.request_reply()
    foreign, own = (
        m["tool_calls"][0]["extra_content"] for m in conversation.last_request_body["messages"] if "tool_calls" in m
    )
    assert (foreign["google"]["thought_signature"], own) == ("skip_thought_signature_validator", signed)


@given(st.lists(st.integers(0, 40)), st.sampled_from([("a <b", "Hi <think>"), ("", "<thing> 😀"), ("", "<th")]))
def test_inline_thinking_is_separated_at_any_chunk_boundary(cuts, sample):
    thinking_text, reply_text = sample
    full_text = f"\n<think>{thinking_text}</think>{reply_text}" if thinking_text else reply_text
    listener, edges = RecordingListener(), [0, *sorted(cuts), 99]
    reader = ChatReader(listener)
    for start, end in itertools.pairwise(edges):
        reader.feed({"choices": [{"delta": {"content": full_text[start:end]}}]})
    reader.close()
    assert (listener.thinking_text, listener.reply_text) == (thinking_text, reply_text)


async def test_split_surrogate_pair_is_joined(conversation):
    assert (
        await conversation.request_reply(build_stream_reply({"content": "\ud83d"}, {"content": "\ude00"}))
    ).message.text == "😀"


@pytest.mark.parametrize(
    "final_fields",
    [
        {"usage": {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}}},
        {
            "usage": {
                "prompt_tokens": 100,
                "completion_tokens": 5,
                "prompt_cache_hit_tokens": 60,
                "prompt_tokens_details": None,
            }
        },
        {
            "choices": [
                {"finish_reason": "stop", "usage": {"prompt_tokens": 100, "completion_tokens": 5, "cached_tokens": 60}}
            ]
        },
    ],
)
async def test_usage_is_found_wherever_it_is(conversation, final_fields):
    usage = (await conversation.request_reply(build_stream_reply({"content": "Hi"}, **final_fields))).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.cost) == (40, 60, 5, None)


async def test_a_reply_with_no_usage_has_an_unknown_cost(conversation):
    assert (
        await conversation.select_api("chat", "gpt-5.5").request_reply(build_stream_reply({"content": "Hi"}))
    ).usage.cost is None


async def test_default_request_has_minimal_fields(conversation):
    conversation.prompt.tools = ()
    await conversation.request_reply()
    assert conversation.last_request_body.keys() == {"model", "max_tokens", "stream", "stream_options", "messages"}
    assert conversation.last_request_body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go"},
    ]


async def test_the_settings_can_add_a_servers_own_switches(conversation, project):
    project.write_settings(models={"qwen3:8b": {"extra": {"enable_thinking": True, "stream_options": None}}})
    await conversation.select_api("chat", "qwen3:8b").request_reply()
    assert (
        conversation.last_request_body["enable_thinking"] is True
        and "stream_options" not in conversation.last_request_body
    )


async def test_failed_call_result_has_an_error_prefix(conversation):
    reply = await conversation.request_reply(Reply(calls=[Call("look", {})]))
    conversation.prompt.messages.append(ToolResult(reply.message.calls[0].id, "look", "No such thing.", is_error=True))
    await conversation.request_reply()
    assert conversation.last_request_body["messages"][-1]["content"] == "Error: No such thing."


async def test_output_limit_field_changes_after_a_server_error(conversation):
    await conversation.request_reply(
        Failure(400, "Unsupported parameter: 'max_tokens' is not supported with this model.")
    )
    assert conversation.last_request_body["max_completion_tokens"] == 8192


@pytest.mark.parametrize(
    ("error_text", "limit"),
    [
        ("The parameter `max_tokens` is not valid: expected a value <= 4096, but got 8192 instead.", 4096),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 6000]", 6000),
        ("max_tokens is too large", 4096),
    ],
)
async def test_limit_above_the_model_maximum_is_lowered_permanently(conversation, error_text, limit):
    await conversation.request_reply(Failure(400, error_text))
    await conversation.request_reply()
    assert conversation.last_request_body["max_tokens"] == limit


@pytest.mark.parametrize(
    "error_text",
    [
        "maximum context length is 4096 tokens. You requested 9192 (1000 in the messages, 8192 in the completion)",
        "'max_tokens' is too large: 8192. The maximum context length is 4096 tokens and you have 1000 input tokens",
        "input length and `max_tokens` exceed context limit: 1000 + 8192 > 4096",
        "maximum context length is 4096 tokens. You requested about 10000 tokens (1000 of text, 9000 in the output)",
    ],
)
async def test_excessive_output_limit_is_not_classified_as_overflow(conversation, error_text):
    await conversation.request_reply(Failure(400, error_text))
    assert (conversation.model.window, conversation.last_request_body["max_tokens"]) == (4096, 3096)
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply(Failure(400, error_text.replace("10000", "13000").replace("1000", "4000")))


@pytest.mark.parametrize(
    "reply",
    [
        build_stream_reply(finish="model_context_window_exceeded"),
        build_stream_reply({"content": "I"}, finish="length", usage={"prompt_tokens": 32767, "completion_tokens": 1}),
    ],
)
async def test_a_full_window_can_show_as_a_finish_reason(conversation, reply):
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply(reply)


async def test_inputs_are_merged_when_roles_must_alternate(conversation):
    conversation.prompt.messages += [UserMessage("Go"), create_note("Today is Monday.")]
    await conversation.request_reply(
        Failure(500, "Conversation roles must alternate user/assistant/user/assistant/...")
    )
    assert [message["role"] for message in conversation.last_request_body["messages"]] == ["system", "user"]
    assert "Monday" in conversation.last_request_body["messages"][1]["content"]


async def test_a_gateway_that_refuses_empty_content_gets_null(conversation):
    await conversation.request_reply(Reply(calls=[Call("look", {})]))
    await conversation.request_reply(Failure(400, "messages: text content blocks must be non-empty"))
    assert [request.body["messages"][2]["content"] for request in conversation.project.requests[1:]] == ["", None]


async def test_geminis_finish_reasons_and_thinking_tokens_are_read(conversation):
    usage = {"prompt_tokens": 9, "completion_tokens": 600, "total_tokens": 2009}
    reasons = ("function_call_filter: MALFORMED_FUNCTION_CALL", "content_filter: RECITATION")
    malformed, refused = (Reply(events=[{"choices": [{"finish_reason": r}], "usage": usage}]) for r in reasons)
    with pytest.raises(InvalidToolCallError):
        await conversation.request_reply(malformed)
    reply = await conversation.request_reply(refused)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("refused", 2000)


async def test_nearly_full_window_retains_a_minimum_output_limit(conversation, project):
    project.write_settings(models={"some-local-model": {"context_window": 40_000}})
    conversation.prompt.messages.append(UserMessage("word" * 31_000))
    await conversation.request_reply()
    assert conversation.last_request_body["max_tokens"] == 6000


async def test_a_schema_that_is_refused_without_a_name_is_looked_for_among_mcp_tools(conversation):
    conversation.prompt.tools += (ToolSpec("mcp__a__b", "Odd.", {"type": "object", "anyOf": []}),)
    await conversation.request_reply(
        Failure(400, "tools.function.parameters is not a valid moonshot flavored json schema")
    )
    assert ["Its arguments" in tool["function"]["description"] for tool in conversation.last_request_body["tools"]] == [
        False,
        True,
    ]


async def test_openrouter_error_includes_the_upstream_message(conversation):
    body = {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": "Bad seed"}}}
    with pytest.raises(ModelError, match="Bad seed"):
        await conversation.request_reply(Failure(400, body=body))


async def test_lower_bound_token_counts_converge_in_few_retries(conversation):
    def simulate_vllm(request):
        min_tokens = 4097 - request.body["max_tokens"]
        error_text = f"maximum context length is 4096 tokens. Your prompt contains at least {min_tokens} input tokens"
        return Failure(400, error_text) if min_tokens < 2500 else "Fits."

    conversation.project.write_settings(models={"some-local-model": {"context_window": 4096}})
    assert (await conversation.request_reply(*[simulate_vllm] * 4)).message.text == "Fits."


async def test_dashscope_rate_limit_is_not_a_credit_error(conversation):
    await conversation.request_reply(
        Failure(429, "You exceeded your current quota; see error-code#token-limit", "insufficient_quota")
    )
    assert "limiting the rate" in conversation.listener.retries[0][0]


async def test_arks_list_gives_the_window_and_a_higher_first_limit(conversation, project):
    limits = {"context_window": 256_000, "max_input_token_length": 224_000, "max_output_token_length": 16_384}
    project.server.pages["/v1/models"] = {"data": [{"id": "some-local-model", "token_limits": limits}]}
    await conversation.request_reply()
    assert (conversation.model.window, conversation.last_request_body["max_tokens"]) == (224_000, 16_384)
