"""Classifies a server's error: retry, change the request, or fail with a message."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from harness_tui.core.models import error_patterns as patterns
from harness_tui.core.models.exchange import (
    ContextOverflowError,
    CreditError,
    ImageCountError,
    InvalidToolCallError,
    ModelError,
    OutageError,
    ProviderUnavailableError,
    RequestSizeError,
    StaleThinkingError,
    TokenRateLimitError,
)
from harness_tui.core.models.providers import Provider
from harness_tui.core.models.reset_times import find_retry_delay

FailureKind = Literal["limited", "overloaded", "failed", "dropped", "stalled", "unreachable", "malformed_response"]
MAX_DETAIL_LENGTH = 700
_MAX_BODY_LENGTH = 200_000  # the text of an HTML error page can follow a long style sheet
_MIN_RESET_SECONDS = 10  # for a limit that must not be retried, a shorter delay is no reset time
_MESSAGE_KEYS = (
    *("error", "message", "Message", "msg", "errorMessage", "error_message", "error_msg"),
    *("error_description", "description", "reason", "detail", "details", "errors"),
)


class RetryableError(Exception):
    """A transient failure. `retry_after_seconds` is the delay that the server requested.

    `input_rate_limit` is the number of input tokens per minute that a rate limit error named.
    """

    def __init__(
        self,
        kind: FailureKind,
        detail: str = "",
        retry_after_seconds: float | None = None,
        input_rate_limit: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail
        self.retry_after_seconds = retry_after_seconds
        self.input_rate_limit = input_rate_limit


class RequestRejectedError(ModelError):
    """The server rejects the request in this form. `error_text` is its whole error, in lower case."""

    def __init__(self, host: str, detail: str, hint: str, error_text: str) -> None:
        super().__init__(f"{host} rejected the request ({detail}); {hint}.")
        self.detail = detail
        self.error_text = error_text
        self.mentions_images = bool(re.search(patterns.IMAGES, error_text))


class ModelNotFoundError(ModelError):
    """The server has no such model or no such endpoint."""


class OutputLimitError(RequestRejectedError):
    """The request's output limit is above the model's maximum."""


class ResponsesApiRequiredError(RequestRejectedError):
    """The server accepts this request only on the Responses API, not on Chat Completions."""


class OutputLimitTooLargeError(ContextOverflowError):
    """The prompt plus the output limit exceed the context window. The prompt alone leaves `remaining_tokens`."""

    def __init__(self, overflow: ContextOverflowError, remaining_tokens: int) -> None:
        super().__init__(overflow.description, overflow.window)
        self.remaining_tokens = remaining_tokens


class ApiErrorResponse(Exception):
    """An error as a server sent it: an HTTP response or, without `status`, an event in a stream."""

    def __init__(self, body: Any, status: int = 0, headers: Mapping[str, str] | None = None) -> None:
        fields, messages = _unwrap_error(body)
        codes = (str(fields.get(name)) for name in ("code", "status_code", "statusCode", "status"))
        self.status = status or next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), 0)
        self.headers = headers or {}
        message = ": ".join(dict.fromkeys(filter(None, messages)))
        field_text = " ".join(f"{name}={value}" for name, value in fields.items() if value)[:2500]
        self.message = message or field_text
        self.error_text = f"{message[:5000]} {field_text}".lower()
        super().__init__(self.message)

    @property
    def detail(self) -> str:
        text = " ".join(self.message[:5000].split())[:MAX_DETAIL_LENGTH].rstrip(". ")
        return ": ".join(filter(None, [f"HTTP {self.status}" if self.status else "", text])) or "no reason given"


class UnexpectedBodyError(ApiErrorResponse):
    """A body under HTTP 200 that is neither a reply nor an error envelope, such as a login page."""


def _unwrap_error(body: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the other fields of the innermost error object in `body`, and the messages of every nesting level."""
    error = body[0] if isinstance(body, list) and body else body
    if not isinstance(error, dict):
        return {}, _format_messages(error)
    fields, messages = dict(error), []
    while True:
        inner_error = fields.pop("error") if isinstance(fields.get("error"), dict) else None
        for key in _MESSAGE_KEYS:
            messages += _format_messages(fields.pop(key, None))
        if not inner_error:
            break
        fields = {name: fields[name] for name in ("code", "statusCode") if name in fields} | inner_error
    if isinstance(base_response := fields.get("base_resp"), dict):  # MiniMax
        fields = {"code": base_response.get("status_code")}
        messages += _format_messages(base_response.get("status_msg"))
    if isinstance(metadata := fields.get("metadata"), dict):  # OpenRouter's own message is generic
        messages += _format_messages(metadata.get("raw"))
    fields.pop("failed_generation", None)  # Groq: the model's own output, which could match any pattern
    return fields, messages


def _format_messages(value: Any) -> list[str]:
    """Return the texts in a message field, which holds one value or a list."""
    values = value if isinstance(value, list) else [value]
    return [_strip_html(str(item)) for item in values if item and item is not True]


def _strip_html(text: str) -> str:
    if not text.lstrip().startswith("<"):
        return text
    import html

    return html.unescape(re.sub(r"(?is)<(style|script)\b.*?(?:</\1>|\Z)|<[^<>]*>", " ", text))


def parse_body(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return content[:_MAX_BODY_LENGTH].decode(errors="replace")


def is_error_body(body: Any) -> bool:
    """Return whether `body`, which arrived under HTTP 200, is one of the providers' error envelopes."""
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict) or body.get("choices"):
        return False
    base_response = body.get("base_resp")
    return bool(
        body.get("error")
        or "error" in (body.get("object"), body.get("type"))
        or (body.get("code") and (body.get("msg") or body.get("message")))
        or (isinstance(base_response, dict) and base_response.get("status_code"))
    )


def classify_error(response: ApiErrorResponse, provider: Provider, model_id: str) -> RetryableError | ModelError:
    """Classify `response`. Wording decides before status, since servers report one limit under several statuses."""
    status, error_text, detail, host = response.status, response.error_text, response.detail, provider.host
    if isinstance(response, UnexpectedBodyError):
        return RetryableError("malformed_response", detail)
    if re.search(patterns.INVALID_TOOL_CALL, error_text):  # first, because the message may quote the model's output
        return InvalidToolCallError(detail)
    if status == 402 or (
        re.search(patterns.NO_CREDIT, error_text) and not re.search(patterns.THROTTLING_ONLY, error_text)
    ):
        message = f"The account at {host} cannot pay ({detail}); add credit or raise its limit."
        return CreditError(message, _extract_number(patterns.AFFORDABLE_TOKENS, error_text))
    if status == 401 or re.search(patterns.INVALID_KEY, error_text):
        hint = f"check {provider.key_name}" if provider.key_name else "give this provider an `api_key_env`"
        return ProviderUnavailableError(f"{host} refused the key ({detail}); {hint}.")
    if re.search(patterns.TOKEN_RATE, error_text):
        limit, requested = (
            _extract_number(patterns.TOKEN_RATE_LIMIT, error_text),
            _extract_number(patterns.REQUESTED_TOKENS, error_text),
        )
        if "request too large" in error_text or (limit and requested and requested > limit):
            return TokenRateLimitError(host, detail, limit, requested)
    retry_after_seconds = find_retry_delay(response.headers, error_text, is_rate_limit=status == 429)
    should_retry = response.headers.get("x-should-retry")
    # A rate limit also speaks of too many tokens, and llama.cpp reports overflow as a 500, hence this order.
    if status == 429 or (status != 413 and re.search(patterns.RATE_LIMIT, error_text)):
        if "request too large" in error_text:
            return TokenRateLimitError(host, detail, None)
        has_delay = retry_after_seconds is not None or re.search(patterns.RETRY_DELAY, error_text)
        if should_retry == "false" or (not has_delay and re.search(patterns.LONG_RATE_LIMIT, error_text)):
            reason = f"{host} is limiting the rate ({detail})"
            delay_seconds = retry_after_seconds if (retry_after_seconds or 0) >= _MIN_RESET_SECONDS else None
            return OutageError(f"{reason}; try again later.", "rate_limit", delay_seconds, f"{reason}.")
        kind: FailureKind = "overloaded" if "overload" in error_text else "limited"  # Kimi's overload is a 429
        return RetryableError(kind, detail, retry_after_seconds, _extract_number(patterns.INPUT_RATE_LIMIT, error_text))
    if error := _find_limit_error(response, host, model_id):
        return error
    if status in (0, 400, 404) and re.search(patterns.STALE_THINKING, error_text):
        return StaleThinkingError(
            f"{host} refuses this conversation's earlier thinking ({detail}); start a new one with /clear."
        )
    if provider.api == "chat" and re.search(patterns.RESPONSES_API_REQUIRED, error_text):
        hint = "use a server that has the Responses API, or another model"
        return ResponsesApiRequiredError(host, detail, hint, error_text)
    if should_retry != "false" and (status in (503, 529) or ("overload" in error_text and status != 400)):
        return RetryableError("overloaded", detail, retry_after_seconds)
    transient = status in (408, 409) or status >= 500 or not (status or re.search(patterns.CLIENT_ERROR, error_text))
    # llama.cpp, as a 500.
    permanent = re.search(rf"({patterns.IMAGES}).{{0,20}}not supported|must alternate", error_text)
    if should_retry == "true" or (should_retry != "false" and transient and not permanent):
        return RetryableError("failed", detail, retry_after_seconds)
    return _classify_permanent_error(response, provider, model_id)


def _find_limit_error(response: ApiErrorResponse, host: str, model_id: str) -> ModelError | None:
    error_text, detail = response.error_text, response.detail
    if re.search(patterns.IMAGE_COUNT, error_text):
        return ImageCountError(host, detail, _extract_number(patterns.IMAGE_COUNT_LIMIT, error_text))
    if re.search(patterns.CONTEXT_OVERFLOW, error_text):
        window, prompt = _extract_number(patterns.CONTEXT_WINDOW, error_text), _parse_prompt_tokens(error_text)
        error = create_overflow_error(
            model_id, detail, window, may_count_output=not re.search(patterns.INPUT_ONLY, error_text)
        )
        return OutputLimitTooLargeError(error, window - prompt) if window and prompt else error
    if response.status == 413 or re.search(patterns.REQUEST_SIZE, error_text):
        return RequestSizeError(host, detail)
    return None


def _classify_permanent_error(response: ApiErrorResponse, provider: Provider, model_id: str) -> ModelError:
    status, error_text, detail, host = response.status, response.error_text, response.detail, provider.host
    if 300 <= status < 400:
        return ModelError(f"{host} redirects elsewhere ({detail}), and a key never follows; correct its address.")
    if status == 403:
        hint = f"check what {provider.key_name or 'the key'} may use"
        return ProviderUnavailableError(f"{host} denies access ({detail}); {hint}.")
    if (status in (404, 405) and not re.search(patterns.IMAGES, response.message)) or "model_not_found" in error_text:
        hint = "check the model's name and the base URL"
        return ModelNotFoundError(f"{host} does not serve {model_id} ({detail}); {hint}.")
    hint = "check the model's settings, or pick another with --model or /model"
    if "enable-auto-tool-choice" in error_text:
        hint = "start vLLM with --enable-auto-tool-choice and a --tool-call-parser"
    elif re.search(patterns.CONTENT_FILTER, error_text):
        hint = "use /rewind to remove the filtered message"
    above_maximum = re.search(patterns.OUTPUT_LIMIT, error_text) and not re.search(
        patterns.OUTPUT_LIMIT_TOO_LOW, error_text
    )
    error_type = OutputLimitError if above_maximum else RequestRejectedError
    return error_type(host, detail, hint, error_text)


def create_overflow_error(
    model_id: str, detail: str, window: int | None = None, may_count_output: bool = False
) -> ContextOverflowError:
    size = f" of {window:,} tokens" if window else ""
    return ContextOverflowError(
        f"The conversation does not fit {model_id}'s window{size} ({detail})", window, may_count_output
    )


def _parse_prompt_tokens(error_text: str) -> int | None:
    if match := re.search(r"requested about (\d+) tokens .{0,200}?(\d+) in the output", error_text):  # OpenRouter
        return int(match[1]) - int(match[2])
    return _extract_number(patterns.PROMPT_TOKENS, error_text)


def _extract_number(pattern: str, error_text: str) -> int | None:
    match = re.search(pattern, error_text)
    return int(match[match.lastindex or 0].replace(",", "")[:9]) or None if match else None
