"""Each provider error is classified by its wording, keeps the server's message, and changes only its own limit."""

import asyncio
from types import SimpleNamespace

import pytest

from harness_tui.core.models import retries
from harness_tui.core.models.errors import ApiErrorResponse, RetryableError, classify_error
from harness_tui.core.models.exchange import ModelError, Prompt
from harness_tui.core.models.messages import Image, ToolResult, UserMessage
from harness_tui.core.models.providers import Provider
from tests.models.conversation_fixture import TOOLS, RecordingListener
from tests.support.errors import raises_code
from tests.support.model_server import Call, Failure, Reply

PROVIDER = Provider("test", "chat", "https://models.test/v1")
TOKEN_RATE_MESSAGE = (
    "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): Limit 30000, Requested 31538."
)
CREDIT_MESSAGE = (
    "This request requires more credits, or fewer max_tokens. You requested up to 32000 tokens, but can only afford"
)
TOGETHER_OVERFLOW_MESSAGE = "The input (140000 tokens) is longer than the model's context length (131072 tokens)."
RESPONSES_REQUIRED_MESSAGE = (
    "Function tools with reasoning_effort are not supported. To use function tools, use /v1/responses"
)
WINDOW_CASES = [
    (400, TOGETHER_OVERFLOW_MESSAGE, 131072),
    (0, TOGETHER_OVERFLOW_MESSAGE, 131072),
    (400, "The input (140000 tokens) is longer than the model's context length", None),
    (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768),
    (400, "Input tokens exceed the configured limit of 272000 tokens", 272000),
    (400, "prompt token count of 130000 exceeds the limit of 128000", 128000),
    (400, "Trying to keep the first 15857 tokens. The model is loaded with context length of only 4096 tokens", 4096),
    (400, "Cannot truncate prompt with n_keep (5000) >= n_ctx (4096)", 4096),
    (400, "the input length exceeds the context length", None),
    (400, "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192", 8192),
    (413, "Request body too large for gpt-4o model. Max size: 8000 tokens", 8000),
    (413, "prompt is too long: 210000 tokens > 200000 maximum", 200000),
    (500, "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576)", 1048576),
]
CASES = [
    *((status, message, "ContextOverflowError", {"window": window}) for status, message, window in WINDOW_CASES),
    (
        422,
        "`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 7000 `inputs` tokens and 8192 `max_new_tokens`",
        "OutputLimitTooLargeError",
        {"window": 8193, "remaining_tokens": 1193},
    ),
    (
        400,
        "Requested token count exceeds the model's maximum context length of 131072 tokens. You requested a total of "
        "135536 tokens: 70000 tokens from the input messages and 65536 tokens for the completion",
        "OutputLimitTooLargeError",
        {"window": 131072, "remaining_tokens": 61072},
    ),
    (429, TOKEN_RATE_MESSAGE, "TokenRateLimitError", {"limit": 30000, "requested_tokens": 31538}),
    (0, TOKEN_RATE_MESSAGE, "TokenRateLimitError", {"limit": 30000}),
    (413, "Request too large on tokens per minute (TPM): Limit 6,000, Requested 14,368", "TokenRateLimitError", {}),
    (429, "Rate limit reached on tokens per minute: Limit 5000, Used 0, Requested ~7000", "TokenRateLimitError", {}),
    (
        429,
        "Rate limit reached (TPM): Limit 5000, Used 4747, Requested 4251. Try again in 1m2.5s",
        "",
        {"retry_after_seconds": 62.5},
    ),
    (
        429,
        "You exceeded your current quota, check your plan and billing. Please retry in 32.5s",
        "",
        {"retry_after_seconds": 32.5},
    ),
    (
        429,
        "Requests have exceeded token rate limit of your tier. Please retry after 60 seconds",
        "",
        {"retry_after_seconds": 60},
    ),
    (429, "Rate limit reached. Please try again in 250ms", "", {"retry_after_seconds": None}),
    (400, "Too many tokens, please wait before trying again", "", {"kind": "limited"}),
    (413, "Request exceeds the maximum size", "RequestSizeError", {}),
    (400, "Request payload size exceeds the limit: 20971520 bytes", "RequestSizeError", {}),
    (400, "too many total text bytes: 9100000 > 9000000", "RequestSizeError", {}),
    (500, "request entity too large", "RequestSizeError", {}),
    (400, "Too much media: 0 document pages + 107 images > 100", "ImageCountError", {"limit": 100}),
    (400, "too many images and documents: 27 + 0 > 20", "ImageCountError", {"limit": 20}),
    (400, "request contains 52 images, exceeding the maximum of 50 allowed", "ImageCountError", {"limit": 50}),
    (400, "At most 4 image(s) may be provided in one request", "ImageCountError", {"limit": 4}),
    (400, "Too many images provided. This model supports up to 5 images", "ImageCountError", {"limit": 5}),
    (400, "Total number of images exceeds the maximum allowed of 8", "ImageCountError", {"limit": 8}),
    (400, "The maximum tokens you requested exceeds the model limit of 8192", "OutputLimitError", {}),
    (400, "max_tokens: 128000 > 64000, which is the maximum allowed", "OutputLimitError", {}),
    (400, "`max_tokens` must be greater than `thinking.budget_tokens`", "RequestRejectedError", {}),
    (402, f"{CREDIT_MESSAGE} 27342", "CreditError", {"affordable_tokens": 27342}),
    (402, "Prompt tokens limit exceeded: 230799 > 91442", "CreditError", {"affordable_tokens": None}),
    (403, "Key limit exceeded (total limit)", "CreditError", {}),
    (429, "Your team has either used all available credits or reached its monthly spending limit", "CreditError", {}),
    (400, "You have reached your specified API usage limits", "CreditError", {}),
    (400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10", "CreditError", {}),
    (429, "余额不足或无可用资源包", "CreditError", {}),
    (400, "Incorrect API key provided: xa***yz", "ProviderUnavailableError", {}),
    (400, "Failed to call a function. Please adjust your prompt", "InvalidToolCallError", {}),
    (0, "tool call validation failed: parameters for tool bash did not match schema", "InvalidToolCallError", {}),
    (500, "error parsing tool call: raw='rate limit, insufficient balance'", "InvalidToolCallError", {}),
    (400, RESPONSES_REQUIRED_MESSAGE, "ResponsesApiRequiredError", {}),
    (404, "This model is only supported in v1/responses and not in v1/chat", "ResponsesApiRequiredError", {}),
    (400, "model is not accessible via the /chat/completions endpoint", "ResponsesApiRequiredError", {}),
]


@pytest.mark.parametrize(("status", "message", "type_name", "attributes"), CASES)
def test_error_has_its_own_type_and_keeps_the_server_message(status, message, type_name, attributes):
    error = classify_error(ApiErrorResponse({"error": {"message": message}}, status), PROVIDER, "a-model")
    assert type(error).__name__ == (type_name or RetryableError.__name__)
    assert {name: getattr(error, name) for name in attributes} == attributes
    assert message.rstrip(".") in str(error)


def test_generated_text_in_an_error_does_not_affect_its_type():
    fields = {"message": "No", "code": "tool_use_failed", "failed_generation": "insufficient_quota; rate limit"}
    assert (
        type(classify_error(ApiErrorResponse({"error": fields}, 400), PROVIDER, "m")).__name__ == "InvalidToolCallError"
    )


def test_html_error_page_is_reduced_to_its_text():
    style = "body { background-image: none }" * 400
    page = f"<!DOCTYPE html><head><style>{style}</style></head><h1>413 Request Entity Too Large</h1>nginx &amp; co"
    error = classify_error(ApiErrorResponse(page, 413), PROVIDER, "a-model")
    assert type(error).__name__ == "RequestSizeError"
    assert "(HTTP 413: 413 Request Entity Too Large nginx & co)" in str(error)


@pytest.mark.parametrize(
    "answer",
    [
        Failure(200, body={"code": 1113, "msg": "Insufficient balance", "success": False}),
        Failure(200, body={"base_resp": {"status_code": 1008, "status_msg": "Insufficient balance"}}),
        Failure(200, body=[{"error": {"code": "402", "message": "Insufficient balance"}}]),
        Failure(400, body={"reason": "Insufficient balance"}),
        Reply(events=[{"object": "error", "message": "Insufficient balance"}]),
        Reply(events=["event: error\ndata: Insufficient balance\n\n"]),
    ],
)
async def test_error_in_any_envelope_keeps_the_server_message(conversation, project, api, answer):
    with pytest.raises(ModelError, match=r"Insufficient balance.*add credit"):
        await conversation.request_reply(answer)
    assert len(project.requests) == 1


@pytest.mark.parametrize("api", ["anthropic", "responses"], indirect=True)
async def test_affordable_output_limit_applies_to_one_request(conversation, project, api):
    project.server.limits.affordable_tokens = 27342
    await conversation.request_reply()
    project.server.limits.affordable_tokens = None
    await conversation.request_reply()
    assert [request.output_limit for request in project.requests] == [32000, 27342, 32000]


async def test_credit_for_a_few_tokens_is_a_credit_error(conversation, project):
    project.server.limits.affordable_tokens = 12
    with pytest.raises(ModelError, match=r"can only afford 12.*add credit"):
        await conversation.request_reply()


async def test_reply_truncated_by_the_affordable_limit_is_a_credit_error(conversation, project):
    project.server.limits.affordable_tokens = 600
    with pytest.raises(ModelError, match=r"can only afford 600.*add credit"):
        await conversation.request_reply(Reply("Half", truncated=True))


async def test_output_limit_is_lowered_to_fit_the_token_rate_limit(conversation, project):
    project.server.limits.tokens_per_minute = 30000
    await conversation.request_reply()
    assert "Limit 30000" in conversation.listener.retries[0][0]
    request_count = len(project.requests)
    for _ in range(3):
        await conversation.request_reply()
    assert len(project.requests) == request_count + 3 and len(conversation.listener.retries) == 1
    assert conversation.model.window == 1_000_000


async def test_prompt_above_an_input_rate_limit_is_not_retried_to_the_end(conversation, project):
    conversation.prompt.messages.append(UserMessage("word " * 40_000))
    message = "This request would exceed the rate limit for your organization of 20,000 input tokens per minute"
    with pytest.raises(ModelError) as caught:
        await conversation.request_reply(*[Failure(429, message, "rate_limit_error")] * 12)
    assert caught.value.limit == 20000 and len(project.requests) == 3


async def test_overflow_without_numbers_first_lowers_the_output_limit(conversation, project):
    overflow = Failure(400, "Please reduce the length of the messages or completion.")
    await conversation.select_api("chat", "kimi-k2.6").request_reply(overflow)
    assert [request.output_limit for request in project.requests] == [65536, 8192]


@pytest.mark.parametrize(
    ("model", "request_count"),
    [
        ("deepseek-v4-pro", 1),
        ("deepseek-reasoner", 1),
        ("moonshotai/kimi-k2.6", 1),
        ("GLM-5.1", 1),
        ("models/gemini-3.1-pro-preview", 1),
        ("some-local-model", 3),
    ],
)
async def test_40000_tokens_of_thinking_fit(conversation, project, model, request_count):
    project.server.limits.output_tokens = 65536
    reply = await conversation.select_api("chat", model).request_reply(
        *[Reply("Answer.", thinking="hmm " * 40_000)] * 5
    )
    assert (reply.stop_reason, reply.message.text, len(project.requests)) == ("done", "Answer.", request_count)


@pytest.mark.parametrize("model", ["gemini-2.5-pro", "gemini-3.1-pro-preview", "google/gemini-pro-latest"])
async def test_gemini_pro_has_a_window_of_a_million_tokens(conversation, model):
    await conversation.select_api("chat", model).model.ensure_ready()
    assert conversation.model.window == 1_048_576


@pytest.mark.parametrize(
    ("fields", "expected_cost"),
    [
        ({"cost": 0.05, "is_byok": True}, 1.05),
        ({"cost": 0, "is_byok": True}, 1),
        ({"cost": 1, "is_byok": False}, 1),
    ],
)
async def test_byok_cost_includes_the_upstream_cost(conversation, api, fields, expected_cost):
    def add_cost(event):
        if usage := event.get("response", event).get("usage"):
            usage.update(fields, cost_details={"upstream_inference_cost": 1})
        return event

    assert (await conversation.request_reply(Reply("Hi.", rewrite=add_cost))).usage.cost == pytest.approx(expected_cost)


async def test_images_of_a_failed_tool_call_follow_the_results(conversation):
    reply = await conversation.request_reply(Reply(calls=[Call("look", {}), Call("look", {})]))
    failed, succeeded = reply.message.calls
    images = (Image("image/gif", "R0lGODlh"),)
    conversation.prompt.messages += [
        ToolResult(failed.id, "look", "No such button", is_error=True, images=images),
        ToolResult(succeeded.id, "look", "Clicked", images=images),
    ]
    await conversation.request_reply()
    blocks = conversation.last_request_body["messages"][-1]["content"]
    assert [block["type"] for block in blocks] == ["tool_result", "tool_result", "text", "image"]
    assert blocks[0]["is_error"] and blocks[1]["content"][1]["type"] == "image"


async def test_auth_token_is_the_bearer_and_anthropic_model_is_used(conversation, project):
    project.extra_env |= {"ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_MODEL": "glm-5", "MODEL": ""}
    await conversation.request_reply()
    assert (project.requests[0].headers["authorization"], conversation.last_request_body["model"]) == (
        "Bearer token",
        "glm-5",
    )


def test_claude_aliases_follow_their_variables(conversation, project):
    project.extra_env |= {"ANTHROPIC_DEFAULT_SONNET_MODEL": "glm-5", "ANTHROPIC_DEFAULT_HAIKU_MODEL": "glm-air"}
    project.extra_env["MODEL"] = ""
    assert conversation.model.id == "glm-5"
    assert (
        conversation.models.get_small_model(conversation.model).id
        == conversation.models.resolve_preferred_model("haiku", conversation.model).id
        == "glm-air"
    )


def test_model_outside_available_models_is_not_used(conversation, project):
    (project.home / ".claude").mkdir()
    (project.home / ".claude/settings.json").write_text('{"availableModels": ["sonnet"]}')
    assert conversation.models.resolve_preferred_model("opus", conversation.model) is conversation.model
    with raises_code("denied", match="claude-opus-5-6"):
        conversation.models.resolve("opus")


@pytest.mark.parametrize("effort", ["", "high"])
async def test_concurrent_requests_switch_to_responses(conversation, project, effort):
    project.write_settings(effort=effort)
    project.extra_env["MODEL"] = "gpt-6-sol"
    model = conversation.select_api("responses").model
    prompts = [Prompt("", TOOLS, [UserMessage("Go")]) for _ in range(3)]
    await asyncio.gather(*(model.complete(prompt, "lead", "turn", RecordingListener()) for prompt in prompts))
    await conversation.request_reply()
    assert project.requests[0].api == "chat"
    assert [request.api for request in project.requests].count("responses") == 4
    assert conversation.last_request_body["reasoning"]["effort"] == (effort or "medium")


async def test_gateway_without_responses_reports_the_original_error(conversation):
    with pytest.raises(ModelError, match="Function tools with reasoning_effort are not supported"):
        await conversation.select_api("chat", "gpt-6-sol").request_reply(Failure(404, "no route"))


@pytest.mark.parametrize("failure", [Failure(500), Failure(502), Failure(503, headers={"retry-after": "1"})])
async def test_request_survives_a_minute_of_server_errors(conversation, monkeypatch, failure):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.5)
    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=record_delay))
    reply = await conversation.request_reply(*[lambda request: failure if sum(delays) < 65 else "Recovered."] * 100)
    assert reply.message.text == "Recovered."
