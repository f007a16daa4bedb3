"""Each API receives a valid request for any history, truncated at any index."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.models.apis.anthropic import AnthropicMessagesApi
from harness_tui.core.models.apis.base import RequestOptions
from harness_tui.core.models.apis.chat import ChatCompletionsApi
from harness_tui.core.models.apis.responses import ResponsesApi
from harness_tui.core.models.exchange import Prompt
from harness_tui.core.models.messages import AssistantMessage, Image, Text, Thinking, ToolCall, ToolResult, UserMessage
from harness_tui.core.models.providers import VENDOR_URLS, Provider
from tests.models import request_validation
from tests.models.conversation_fixture import TOOLS
from tests.support.model_server import Request, _find_violations, _sign_thinking

APIS = [
    AnthropicMessagesApi(Provider("anthropic", "anthropic", "http://server"), "claude-opus-5", {}),
    ResponsesApi(Provider("openai", "responses", "http://server"), "gpt-6-sol", {}),
    ChatCompletionsApi(Provider("compatible", "chat", "http://server"), "kimi-k2", {}),
]
THINKING = {
    "anthropic": {"signature": _sign_thinking("Hmm.")},
    "responses": {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
    "chat": {"field": "reasoning_content"},
}
texts = st.sampled_from(["", " \n", "Hello", '你好 "\\ \x00', "\udcff"])
images = st.sampled_from([(), (Image("image/png", "AAAA"),)])
inputs = st.lists(st.builds(UserMessage, texts, st.sampled_from(["user", "note", "mail"]), images=images), max_size=2)


@st.composite
def generate_history(draw):
    messages = draw(inputs)
    for round_ in range(draw(st.integers(0, 5))):
        author = draw(st.sampled_from(APIS))
        item = {"item": "an_item"} if author.name == "responses" else {}
        parts = [Thinking("Hmm.", THINKING[author.name])] * draw(st.integers(0, 1))
        parts += [Text("Looking.", item)] * draw(st.integers(0, 1))
        for n in range(draw(st.integers(0, 3))):
            native_fields = {"id": draw(st.sampled_from([f"functions.look:{n}", f"call_{n}"]))}
            parts.append(
                ToolCall(f"ours_{round_}_{n}", draw(st.sampled_from(["look", "a.b c"])), {}, "", item | native_fields)
            )
        reply = AssistantMessage(tuple(parts), author.spec, author.name)
        results = [ToolResult(c.id, c.name, draw(texts), draw(st.booleans()), draw(images)) for c in reply.calls]
        messages += [reply, *draw(st.permutations(results + draw(inputs)))]
    return messages


def build_request(api, prompt, effort=""):
    body = api.encode_body(
        prompt,
        RequestOptions(1000, effort, is_side_request=False),
        api.encode_content(prompt, is_side_request=False)[0],
    )
    return Request(api.name, json.loads(body), {}, len(body), 0)


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
@given(generate_history(), st.integers(0, 30), st.integers(0, 30))
def test_any_slice_of_any_history_is_valid(api, messages, one, other):
    start, end = sorted([one % (len(messages) + 1), other % (len(messages) + 1)])
    for sliced_messages in (messages[start:], messages[:end], messages[:start] + messages[end:]):
        request = build_request(api, Prompt("Be brief.", TOOLS, [*sliced_messages, UserMessage("Go on")]))
        assert [*_find_violations(request), *request_validation.find_violations(request)] == []
        assert [id_ for turn in request.turns for id_ in turn.results] == [i for t in request.turns for i in t.calls]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
@given(generate_history(), st.sampled_from(["", "none", "max"]))
def test_every_request_matches_the_sdk_types(api, messages, effort):
    vendor = Provider(api.provider.name, api.name, VENDOR_URLS["anthropic" if api.name == "anthropic" else "openai"])
    api = type(api)(vendor, "gpt-6-sol" if api.name == "chat" else api.id, {})
    messages = [m for m in messages if api.name != "chat" or getattr(m, "api", "") != "chat"]  # Kimi's own fields
    body = build_request(api, Prompt("Be brief.", TOOLS, [*messages, UserMessage("Go on")], "key"), effort).body
    assert request_validation.find_type_mismatch(body, request_validation.get_parameter_type(api.name)) == ""


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
@given(generate_history())
def test_a_history_written_as_it_grows_equals_one_written_at_once(api, messages):
    growing = Prompt("Be brief.", TOOLS, [])
    for message in messages:
        growing.messages.append(message)
        assert (
            build_request(api, growing).body == build_request(api, Prompt("Be brief.", TOOLS, growing.messages[:])).body
        )


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_old_rounds_are_not_written_again(api):
    prompt = Prompt("", (), [UserMessage("Go"), AssistantMessage((Text("Yes"),))] * 50 + [UserMessage("Go")])
    before = build_request(api, prompt).body
    prompt.messages[:96] = [None] * 96
    assert build_request(api, prompt).body == before


@pytest.mark.parametrize(
    ("api_class", "url", "model", "expected_field"),
    [
        (AnthropicMessagesApi, "https://api.anthropic.com", "claude-opus-5-6", '"eager_input_streaming": true'),
        (ChatCompletionsApi, "https://api.openai.com/v1", "gpt-4.1", '"max_completion_tokens": 1000'),
        (ChatCompletionsApi, "https://api.openai.com/v1", "gpt-4.1", '"prompt_cache_key": "key"'),
        (ChatCompletionsApi, "https://openrouter.ai/api/v1", "anthropic/claude-opus-5", '"cache_control"'),
        (ChatCompletionsApi, "https://api.z.ai/api/paas/v4", "glm-5.4", '"tool_stream": true'),
    ],
)
def test_provider_specific_fields_are_sent_only_to_that_provider(api_class, url, model, expected_field):
    def encode_request_body(url):
        prompt = Prompt("", TOOLS, [UserMessage("Go")], "key")
        return json.dumps(build_request(api_class(Provider("p", api_class.name, url), model, {}), prompt).body)

    assert expected_field in encode_request_body(url) and expected_field not in encode_request_body("http://server")
