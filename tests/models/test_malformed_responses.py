"""A stream or error body with any value in any field yields a reply that can be resent, or a handled error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_tui.core.models.connection import _feed_event
from harness_tui.core.models.errors import ApiErrorResponse, RetryableError, classify_error
from harness_tui.core.models.exchange import ModelError, Prompt, StreamListener
from harness_tui.core.models.messages import AssistantMessage, UserMessage
from tests.models.test_histories import APIS, build_request
from tests.support.model_server import ENCODERS, Call, Reply

names = st.sampled_from(["error", "message", "code", "type", "id", "text"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 600) | st.floats() | st.sampled_from(["", "x", "{}", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=4,
)


def iter_json_locations(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_json_locations(value[key])


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
@settings(max_examples=300)
@given(st.integers(0, 1000), values)
@pytest.mark.slow
def test_malformed_stream_is_handled(api, location_index, value):
    prompt = Prompt("", (), [UserMessage("Go")])
    reply = Reply("Looking.", [Call("look", {"at": 1})], thinking="Hmm.")
    events = json.loads(json.dumps(ENCODERS[api.name](build_request(api, prompt), reply)[1]))
    locations = list(iter_json_locations(events))
    container, key = locations[location_index % len(locations)]
    container[key] = value
    reader = api.reader_class(StreamListener())
    try:
        for event in events:
            _feed_event(reader, json.dumps(event))
        message = AssistantMessage(reader.build_parts(()), api.spec, api.name)
    except (RetryableError, ApiErrorResponse):
        return
    prompt.messages += [message, UserMessage("More")]
    assert "More" in build_request(api, prompt).news


@given(
    values, st.sampled_from([0, 302, 400, 404, 429, 500]), st.sampled_from(["", "soon", "-1", "1e999", "Mon, 99 Foo"])
)
def test_malformed_error_is_classified(body, status, wait):
    error = classify_error(ApiErrorResponse(body, status, {"retry-after": wait}), APIS[0].provider, "a-model")
    assert isinstance(error, ModelError) or error.retry_after_seconds is None
    assert "\n" not in str(error)
