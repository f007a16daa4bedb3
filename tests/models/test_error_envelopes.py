"""The server's message is kept and classified, whichever field of the error body holds it."""

import pytest

from harness_tui.core.models.errors import ApiErrorResponse, classify_error
from harness_tui.core.models.exchange import ContextOverflowError
from harness_tui.core.models.providers import Provider

PROVIDER = Provider("test", "chat", "https://models.test/v1")
MESSAGE = "This model's maximum context length is 8192 tokens"
BODIES = [
    {"statusCode": 400, "error": "Bad Request", "message": MESSAGE},
    {"statusCode": 400, "error": "Bad Request", "message": [MESSAGE, "Shorten it"]},
    {"error": MESSAGE, "message": "Bad Request"},
    {"error": MESSAGE, "message": MESSAGE},
    *({"error": "Bad Request", key: MESSAGE} for key in ("detail", "details", "msg", "error_description", "reason")),
    {"error": {"error": "Bad Request", "message": MESSAGE}},
    {"error": {"code": "bad_request"}, "message": MESSAGE},
    {"error": {"message": "Upstream failed"}, "detail": MESSAGE},
    {"error": {"message": MESSAGE, "error": {"code": 7}}},
    {"error": 400, "message": MESSAGE},
    {"error": True, "message": MESSAGE},
    {"error": ["Bad Request", MESSAGE]},
    {"message": "Bad Request", "detail": MESSAGE},
    {"message": "Bad Request", "errors": [{"message": MESSAGE, "code": 5021}]},
    {"Message": "Bad Request", "errorMessage": MESSAGE},
    {"detail": {"error": "Bad Request", "message": MESSAGE}},
    [{"error": "Bad Request", "message": MESSAGE}],
]


@pytest.mark.parametrize("body", BODIES, ids=str)
def test_message_is_shown_once_and_classified(body):
    error = classify_error(ApiErrorResponse(body, 400), PROVIDER, "model")
    assert isinstance(error, ContextOverflowError) and error.window == 8192
    assert str(error).count(MESSAGE) == 1


def test_error_inside_a_stream_takes_its_status_from_the_envelope():
    response = ApiErrorResponse({"statusCode": 403, "error": "Forbidden", "message": "Not on the allowlist"})
    assert response.detail == "HTTP 403: Forbidden: Not on the allowlist"


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("The estimated number of input tokens (30000) exceeded this model context window limit (24000).", 24000),
        ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 5000", 4081),
        ("too many tokens: size limit exceeded by 900 tokens. The limit for this model is 4081 tokens.", 4081),
        ("The request exceeded the model's context window", None),
    ],
)
def test_overflow_wording_is_recognised(message, window):
    error = classify_error(ApiErrorResponse({"message": message}, 400), PROVIDER, "model")
    assert isinstance(error, ContextOverflowError) and error.window == window
