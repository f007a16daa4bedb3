"""The rules of Anthropic Messages."""

import pytest

from harness_tui.core.models.exchange import ContextOverflowError
from tests.support.model_server import Call, Failure, Reply, list_prompt_blocks
from tests.support.project import KEY

SUMMARIZED_THINKING = {"type": "adaptive", "display": "summarized"}


def build_stopped_reply(reason, **delta):
    def rewrite(event):
        return {**event, "delta": {"stop_reason": reason, **delta}} if event["type"] == "message_delta" else event

    return Reply("Some.", [Call("look", {})], rewrite=rewrite)


def build_stream_reply(*blocks, start=None, end=None):
    events = [{"type": "message_start", "message": {"usage": start}}, {"type": "ping"}, {"type": "something_new"}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end}
    return Reply(events=[*events, end, {"type": "message_stop"}])


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "sent_effort"),
    [
        ("claude-opus-5-6", "", SUMMARIZED_THINKING, "high"),
        ("claude-haiku-5-5", "none", SUMMARIZED_THINKING, "low"),
        ("claude-fable-5", "max", SUMMARIZED_THINKING, "max"),
        ("us.anthropic.claude-opus-4-7-v1", "xhigh", SUMMARIZED_THINKING, "xhigh"),
        ("claude-sonnet-4-6", "xhigh", {"type": "adaptive"}, "high"),
        ("claude-haiku-4-5-20251001", "", None, None),
        ("claude-haiku-4-5", "medium", {"type": "enabled", "budget_tokens": 8192}, None),
        ("claude-sonnet-4-20250514", "", None, None),
        ("deepseek-v4", "high", None, None),
    ],
)
async def test_each_model_gets_the_thinking_that_it_takes(conversation, project, model, effort, thinking, sent_effort):
    project.write_settings(effort=effort)
    await conversation.select_api("anthropic", model).request_reply()
    assert conversation.last_request_body.get("thinking") == thinking
    assert conversation.last_request_body.get("output_config", {}).get("effort") == sent_effort


async def test_a_gateway_gets_the_key_in_both_headers_and_the_old_version(conversation, project):
    await conversation.request_reply()
    headers = project.requests[0].headers
    assert (headers["x-api-key"], headers["authorization"]) == (KEY, f"Bearer {KEY}")
    assert headers["anthropic-version"] == "2023-06-01" and headers["content-type"] == "application/json"


async def test_the_system_prompt_and_the_last_two_inputs_are_marked_for_the_cache(conversation, project):
    for _ in range(5):
        await conversation.request_reply(Reply(calls=[Call("look", {})]))
    blocks = list_prompt_blocks(project.requests[-1])
    assert [index for index, block in enumerate(blocks) if "cache_control" in block] == [1, 8, 10]


async def test_side_request_uses_low_effort_and_writes_no_cache_entry(conversation):
    conversation.prompt.tools = ()
    await conversation.request_reply(purpose="goal")
    assert "cache_control" not in str(conversation.last_request_body["messages"]) and conversation.last_request_body[
        "output_config"
    ] == {"effort": "low"}


async def test_redacted_and_empty_thinking_are_replayed_unchanged(conversation):
    redacted, thinking = {"type": "redacted_thinking", "data": "opaque"}, {"type": "thinking", "thinking": ""}
    signature = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    halves = [{"type": "signature_delta", "signature": half} for half in (signature[:9], signature[9:])]
    use = {"type": "tool_use", "id": "toolu_0123456789", "name": "look", "input": {}}
    conversation.select_api("anthropic", "claude-opus-5")
    await conversation.request_reply(
        build_stream_reply([redacted], [thinking, *halves], [{"type": "text", "text": " "}], [use])
    )
    await conversation.request_reply()
    assert conversation.last_request_body["messages"][1]["content"] == [
        redacted,
        {**thinking, "signature": signature},
        use,
    ]


async def test_usage_is_a_running_total_and_null_keeps_a_value(conversation):
    start = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 10,
        "output_tokens": 1,
    }
    text = [{"type": "text", "text": "Hi"}, {"type": "citations_delta", "citation": {}}]
    usage = (
        await conversation.request_reply(
            build_stream_reply(text, start=start, end={"input_tokens": None, "output_tokens": 50})
        )
    ).usage
    assert (
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_tokens,
        usage.prompt_tokens,
    ) == (100, 1000, 10, 50, 1110)
    assert usage.cost == pytest.approx((100 * 2 + 1000 * 0.10 + 10 * 2.5 + 50 * 10) / 1e6)


async def test_dropped_attempt_records_usage(conversation):
    await conversation.request_reply(Reply("Half", drop_after=3), "Whole.")
    assert len(conversation.listener.usages) == 2 and all(usage.cost for usage in conversation.listener.usages)


@pytest.mark.parametrize(
    ("reason", "stop", "calls"),
    [("end_turn", "done", 1), ("stop_sequence", "done", 1), ("brand_new", "done", 1), ("pause_turn", "paused", 0)],
)
async def test_stop_reasons(conversation, reason, stop, calls):
    reply = await conversation.request_reply(build_stopped_reply(reason))
    assert (reply.stop_reason, len(reply.message.calls)) == (stop, calls)


async def test_a_refusal_runs_nothing_and_names_its_category(conversation):
    reply = await conversation.request_reply(build_stopped_reply("refusal", stop_details={"category": "cyber"}))
    assert (reply.stop_reason, reply.detail, reply.message.calls) == ("refused", "cyber", [])


async def test_a_reply_that_failed_its_schema_is_discarded(conversation):
    assert (
        await conversation.request_reply(build_stopped_reply("schema_enforcement_failed"), "Fine.")
    ).message.calls == []


async def test_reply_that_fills_the_window_raises_overflow(conversation):
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply(build_stopped_reply("model_context_window_exceeded"))


async def test_a_field_that_a_gateway_refuses_is_left_out_from_then_on(conversation, project):
    await conversation.request_reply(
        Failure(400, "output_config: Extra inputs are not permitted", "invalid_request_error")
    )
    await conversation.request_reply()
    assert ["output_config" in request.body for request in project.requests] == [True, False, False]


async def test_blank_thinking_is_sent_when_the_server_requires_it(conversation, monkeypatch):
    monkeypatch.setattr("tests.support.model_server._sign_thinking", lambda thinking: "")  # no signature, like DeepSeek
    await conversation.select_api("anthropic", "deepseek-v4").request_reply(Reply(calls=[Call("look", {})]))
    await conversation.request_reply(
        Failure(400, "The `content[].thinking` in the thinking mode must be passed back to the API.")
    )
    assert [block["type"] for block in conversation.last_request_body["messages"][1]["content"]] == [
        "thinking",
        "tool_use",
    ]
