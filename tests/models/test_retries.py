"""The retry loop, and the classification of server errors."""

import asyncio
import socket
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from harness_tui.core.models import retries
from harness_tui.core.models.exchange import ContextOverflowError, ModelError, Prompt, ToolSpec
from harness_tui.core.models.messages import UserMessage
from tests.models.conversation_fixture import RecordingListener
from tests.support.model_server import Call, Failure, Reply

IMMEDIATE_RETRY_HEADERS = {"retry-after-ms": "1"}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 504, 529])
async def test_transient_failure_is_retried(conversation, api, status):
    assert (await conversation.request_reply(Failure(status), "Fine.")).message.text == "Fine."
    assert len(conversation.listener.retries) == 1 and f"HTTP {status}" in conversation.listener.retries[0][0]


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_stream_that_ends_at_any_event_is_never_taken_for_a_reply(conversation, api, cleanly):
    received_events = []
    whole = {"text": "Looking.", "calls": [Call("look", {"at": "x"})], "thinking": "Hmm."}
    await conversation.request_reply(Reply(**whole, rewrite=lambda event: received_events.append(event) or event))
    needed = len(received_events) - 1 if api == "chat" else len(received_events)  # only usage follows a finish reason
    for events in range(needed):
        conversation.prompt = Prompt("", (), [])
        reply = await conversation.request_reply(Reply(**whole, drop_after=events, drop_cleanly=cleanly), "Whole.")
        assert (reply.message.text, reply.message.calls) == ("Whole.", [])


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Oops"}),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops"}}}),
        ("chat", {"error": {"code": 502, "message": "Upstream"}, "choices": []}),
        ("chat", {"error": "out of memory"}),
        ("chat", {"choices": [{"delta": {}, "finish_reason": "error"}]}),
        ("chat", {"choices": [{"delta": {}, "finish_reason": "network_error"}]}),
        ("chat", "data: {not json\n\n"),
        ("chat", {"choices": [{"delta": {"content": 7}}]}),
        ("anthropic", "data: [1, 2]\n\n"),
        ("responses", {"type": "response.output_item.done"}),
    ],
    indirect=["api"],
)
async def test_a_failure_inside_a_stream_is_retried(conversation, api, event):
    assert (await conversation.request_reply(Reply(events=[event]), "Fine.")).message.text == "Fine."
    assert len(conversation.listener.retries) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0.05"}, 0.05),
        ({"retry-after-ms": "30", "retry-after": "9"}, 0.03),
        ({"retry-after": formatdate(0)}, 0),
    ],
)
async def test_retry_after_is_honoured(conversation, project, headers, seconds):
    await conversation.request_reply(Failure(429, headers=headers))
    assert conversation.listener.retries[0][1] == pytest.approx(seconds)
    assert project.requests[1].received_at - project.requests[0].received_at >= seconds


async def test_one_rate_limit_delays_every_agent(conversation, project):
    limited = asyncio.Event()
    conversation.listener.on_retry = lambda *_: limited.set()
    first = asyncio.create_task(conversation.request_reply(Failure(429, headers={"retry-after": "0.3"})))
    await limited.wait()
    other = conversation.models.resolve("claude-opus-5-6")
    await asyncio.gather(
        first, other.complete(Prompt("", (), [UserMessage("Me too")]), "ada", "turn", RecordingListener())
    )
    assert min(request.received_at for request in project.requests[1:]) >= project.requests[0].received_at + 0.3


@pytest.mark.parametrize(
    ("failure", "expected_hint"),
    [
        (Failure(401, "Bad key", "authentication_error"), "API_KEY"),
        (Failure(402, "Pay", "billing_error"), "add credit"),
        (Failure(403, "No", "permission_error"), "may use"),
        (Failure(404, "model: x", "not_found_error"), "model's name"),
        (Failure(400, "Something is wrong", "invalid_request_error"), "Something is wrong"),
        (Failure(429, "You exceeded your quota", "insufficient_quota"), "add credit"),
        (Failure(429, "No more", "credit_balance_exhausted"), "add credit"),
        (Failure(429, body={"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}), "add credit"),
        (Failure(429, headers={"retry-after": "86400"}), "1,440 minutes"),
        (Failure(500, headers={"x-should-retry": "false"}), "rejected"),
        (Failure(307, headers={"location": "/elsewhere"}), "redirects"),
        (Failure(400, '"auto" tool choice requires --enable-auto-tool-choice'), "start vLLM with"),
        (Failure(400, body=[{"error": {"code": 400, "message": "API key not valid."}}]), "refused the key"),
    ],
)
async def test_permanent_failure_is_raised_immediately_with_a_hint(conversation, project, api, failure, expected_hint):
    with pytest.raises(ModelError, match=expected_hint) as caught:
        await conversation.request_reply(failure)
    assert len(project.requests) == 1 and "\n" not in str(caught.value)


async def test_the_server_may_ask_for_a_retry(conversation):
    assert (
        await conversation.request_reply(Failure(400, headers={"x-should-retry": "true"}), "Fine.")
    ).message.text == "Fine."


@pytest.mark.parametrize(
    ("failure", "attempt_count", "error_text"),
    [
        (Failure(502, body=b"<html><h1>Bad Gateway</h1></html>"), 10, r"\(HTTP 502: Bad Gateway\)"),
        (Failure(529, headers=IMMEDIATE_RETRY_HEADERS), 10, "FALLBACK_MODEL_ID"),
        (
            Failure(200, body=b"<html>Log in</html>", headers={"content-type": "text/html"}),
            3,
            r"\(Log in\).*check the base URL",
        ),
    ],
)
async def test_retry_count_is_bounded(conversation, project, failure, attempt_count, error_text):
    with pytest.raises(ModelError, match=error_text):
        await conversation.request_reply(*[failure] * 20)
    assert len(project.requests) == attempt_count


async def test_overloads_that_are_not_in_a_row_keep_the_model(conversation, project):
    conversation.listener.has_fallback = lambda: True
    reply = await conversation.request_reply(Failure(529), Failure(529), Failure(500), Failure(529), "Fine.")
    assert reply.message.text == "Fine."


async def test_unreachable_server_fails_after_three_attempts(conversation, project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.extra_env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ModelError, match=r"cannot be reached \(connection refused\), also at attempt 3"):
            await conversation.request_reply()


async def test_stalled_request_is_retried(conversation, project):
    project.write_settings(providers={"anthropic": {"stall_seconds": 0.5}})
    released = threading.Event()
    reply = await conversation.request_reply(lambda request: released.wait(60) and "Late.", *["Fine."] * 2)
    released.set()
    assert reply.message.text == "Fine." and "went silent" in conversation.listener.retries[0][0]


async def test_a_stream_that_stays_open_after_its_end_is_not_waited_for(conversation):
    started = time.monotonic()
    events = [{"choices": [{"delta": {"content": "Hi"}}]}, "data: [DONE]\n\n", *[": ping\n\n"] * 10_000]
    reply = await conversation.select_api("chat").request_reply(Reply(events=events, tokens_per_second=100))
    assert reply.message.text == "Hi" and time.monotonic() - started < 90


@pytest.mark.parametrize(
    ("status", "error", "window"),
    [
        (400, "prompt is too long: 210000 tokens > 2000 maximum", 2000),
        (400, "Input is too long for requested model.", None),
        (400, {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}, None),
        (400, "This model's maximum context length is 2,048 tokens. However, you requested 9000.", 2048),
        (
            400,
            {"code": "InvalidParameter", "message": "Total tokens of image and text exceed max message tokens"},
            None,
        ),
        (400, "Your request exceeded model token limit: 2621", 2621),
        (400, "Range of input length should be [1, 3072]", 3072),
        (400, {"code": "1261", "message": "Prompt 超长"}, None),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed (1048)", 1048),
        (400, "prompt too long; exceeded max context length by 12 tokens", None),
        (400, {"code": 400, "message": "too much", "type": "exceed_context_size_error", "n_ctx": 2192}, 2192),
        (500, "request (9176 tokens) exceeds the available context size (2192 tokens)", 2192),
        (500, "Context size has been exceeded.", None),
        (400, "The prompt (length 5000) is longer than the maximum model length of 2096.", 2096),
        (400, "This model's maximum prompt length is 1310 but the request contains more.", 1310),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "The number of tokens to keep is greater than the context length", None),
        (400, "invalid params, context window exceeds limit (2013)", None),
    ],
)
async def test_overflow_is_known_in_every_wording(conversation, project, status, error, window):
    conversation.select_api("chat").prompt.messages.append(UserMessage("word " * 4000))
    with pytest.raises(ContextOverflowError) as caught:
        await conversation.request_reply(
            Failure(status, body={"error": error if isinstance(error, dict) else {"message": error}})
        )
    assert caught.value.window == window and len(project.requests) == 1


async def test_rate_limit_that_mentions_length_is_not_overflow(conversation):
    failure = Failure(
        429, "Rate limit reached; please reduce the length of the messages", headers=IMMEDIATE_RETRY_HEADERS
    )
    assert (await conversation.select_api("chat").request_reply(failure, "Fine.")).message.text == "Fine."


async def test_rate_limiter_recovers_once_requests_succeed(conversation, monkeypatch):
    await conversation.request_reply(*[Failure(429, headers=IMMEDIATE_RETRY_HEADERS)] * 4)
    for _ in range(12):
        await conversation.request_reply()
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: 1e12))  # any delay would now never expire
    async with asyncio.timeout(30):
        assert [(await conversation.request_reply("At once.")).message.text for _ in range(2)] == ["At once."] * 2


@pytest.mark.parametrize(
    ("api", "error_text"),
    [
        ("anthropic", "tools.0.custom.input_schema.properties: Property keys should match pattern"),
        ("responses", "Invalid schema for function 'look': In context=(), schema must be a JSON Schema."),
        ("chat", "GenerateContentRequest.tools[0].function_declarations[0].parameters.properties[a]: missing field"),
    ],
    indirect=["api"],
)
async def test_a_tool_whose_schema_is_refused_stays_usable(conversation, api, error_text):
    unsupported_tool = ToolSpec("look", "Look.", {"type": "object", "properties": {"filter[name]": {"type": "string"}}})
    conversation.prompt.tools = (unsupported_tool, ToolSpec("other", "Other.", unsupported_tool.schema))
    await conversation.request_reply(Failure(400, error_text, "invalid_request_error"))
    schemaless_tool, unchanged_tool = (tool.get("function", tool) for tool in conversation.last_request_body["tools"])
    assert "filter[name]" in schemaless_tool.pop("description") and "filter[name]" not in str(schemaless_tool)
    assert unchanged_tool["description"] == "Other." and "filter[name]" in str(unchanged_tool)


async def test_dropped_reply_usage_is_estimated(conversation, api):
    def remove_token_counts(event):
        if event.get("type") == "message_start":
            event["message"]["usage"] = event["message"]["usage"] | {"output_tokens": 1}
        return event

    await conversation.request_reply()
    await conversation.request_reply(
        Reply("word" * 5000, drop_after=20, drop_cleanly=True, rewrite=remove_token_counts)
    )
    first, broken, whole = conversation.listener.usages
    assert 2000 < broken.output_tokens < 2600
    assert first.prompt_tokens < broken.prompt_tokens < 2 * whole.prompt_tokens


async def test_stream_of_only_keepalives_times_out(conversation, monkeypatch):
    monkeypatch.setattr("harness_tui.core.models.model._KEEPALIVE_TIMEOUT_FACTOR", 0.002)
    reply = await conversation.request_reply(
        Reply(events=[{"type": "ping"}] * 3000, tokens_per_second=50), *["Fine."] * 2
    )
    assert reply.message.text == "Fine." and "keep-alives" in conversation.listener.retries[0][0]


async def test_an_overload_is_known_under_the_status_of_a_rate_limit(conversation):
    await conversation.request_reply(Failure(429, "The engine is currently overloaded", "engine_overloaded_error"))
    assert "is overloaded (" in conversation.listener.retries[0][0]
