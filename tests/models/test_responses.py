"""The rules of OpenAI Responses."""

import pytest

from harness_tui.core.models.exchange import ContextOverflowError, ModelError, StaleThinkingError
from tests.support.model_server import Call, Failure, Reply

pytestmark = pytest.mark.parametrize("api", ["responses"], indirect=True)


def build_item_done_event(item):
    return {"type": "response.output_item.done", "item": item}


def build_final_event(status="completed", **response):
    return {"type": f"response.{status}", "response": response}


async def test_the_request_is_flat_and_stateless(conversation, api):
    await conversation.request_reply()
    body = conversation.last_request_body
    assert (body["store"], body["instructions"], body["prompt_cache_key"]) == (False, "Be brief.", "key-1")
    assert body["reasoning"] == {"effort": "medium", "summary": "auto"}
    assert (body["tools"][0]["name"], body["tools"][0]["strict"]) == ("look", False)


async def test_a_model_that_does_not_reason_is_not_asked_to(conversation, api):
    await conversation.select_api(api, "openai:gpt-4.1").request_reply()
    assert "reasoning" not in conversation.last_request_body


async def test_completed_items_are_replayed_unchanged_in_order(conversation, api):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "whole"}
    content = [{"type": "output_text", "text": "Looking.", "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary"}
    function = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look", "arguments": '{"at":1}'}
    items = [reasoning, message | {"content": content}, function]
    added = {"type": "response.output_item.added", "item": reasoning | {"encrypted_content": "wh"}}
    await conversation.request_reply(Reply(events=[added, *map(build_item_done_event, items), build_final_event()]))
    await conversation.request_reply()
    assert conversation.last_request_body["input"][1:] == [
        *items,
        {"type": "function_call_output", "call_id": "call_1", "output": "seen"},
    ]


async def test_summaries_are_shown_as_they_come(conversation, api):
    item_fields = {"item_id": "rs_1"}
    parts = [
        event
        for index, text in enumerate(["One.", "Two."])
        for event in (
            {"type": "response.reasoning_summary_part.added", "summary_index": index, **item_fields},
            {"type": "response.reasoning_summary_text.delta", "delta": text, **item_fields},
        )
    ]
    await conversation.request_reply(Reply(events=[*parts, build_final_event()]))
    assert conversation.listener.thinking_text == "One.\n\nTwo."


async def test_cached_tokens_are_part_of_the_input(conversation, api):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 5,
        "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
    }
    reply_usage = (await conversation.request_reply(Reply(events=[build_final_event(usage=usage)]))).usage
    assert (reply_usage.input_tokens, reply_usage.cache_read_tokens, reply_usage.cache_write_tokens) == (100, 700, 200)
    assert reply_usage.cost == pytest.approx((100 * 2 + 700 * 0.2 + 200 * 2.5 + 5 * 10) / 1e6)


async def test_a_refusal_and_a_filter_run_nothing(conversation, api):
    refusal = build_item_done_event({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]})
    assert (await conversation.request_reply(Reply(events=[refusal, build_final_event()]))).stop_reason == "refused"
    function = build_item_done_event({"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"})
    reply = await conversation.request_reply(
        Reply(events=[function, build_final_event("incomplete", incomplete_details={"reason": "content_filter"})])
    )
    assert (reply.stop_reason, reply.message.calls) == ("refused", [])


async def test_overflow_can_come_as_a_failed_response(conversation, api):
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply(
            Reply(
                events=[build_final_event("failed", error={"code": "context_length_exceeded", "message": "Too long"})]
            )
        )


async def test_reasoning_that_is_refused_is_stale(conversation, api):
    with pytest.raises(StaleThinkingError):
        await conversation.request_reply(Failure(400, "Item 'rs_1' was provided without its required following item."))


async def test_completed_reply_at_the_output_limit_is_truncated(conversation, api):
    def reply_at_output_limit(request):
        function = build_item_done_event({"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"})
        return Reply(
            events=[
                function,
                build_final_event(usage={"input_tokens": 9, "output_tokens": request.body["max_output_tokens"]}),
            ]
        )

    reply = await conversation.request_reply(reply_at_output_limit, reply_at_output_limit)
    assert (reply.stop_reason, reply.detail, reply.message.calls) == ("truncated", "look", [])


async def test_a_call_needs_no_closing_event_for_its_arguments(conversation, api):
    def rewrite(event):
        return None if event["type"].endswith("arguments.done") else event

    reply = await conversation.request_reply(Reply(calls=[Call("look", {"at": 1})], rewrite=rewrite))
    assert reply.message.calls[0].arguments == {"at": 1}


async def test_rejected_reasoning_summaries_are_omitted(conversation, api):
    await conversation.request_reply(
        Failure(400, "Your organization must be verified to generate reasoning summaries.")
    )
    assert conversation.last_request_body["reasoning"] == {"effort": "medium"}


@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation", "invalid_prompt", "image_too_large"])
async def test_response_failed_by_a_client_error_is_not_retried(conversation, api, project, code):
    with pytest.raises(ModelError, match="No good"):
        await conversation.request_reply(
            Reply(events=[build_final_event("failed", error={"code": code, "message": "No good."})])
        )
    assert len(project.requests) == 1
