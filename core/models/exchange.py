"""The API-independent types of a model request, its reply and its errors."""

from dataclasses import dataclass, field
from typing import Any, Literal

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import AssistantMessage, Json, Message, Record

RequestPurpose = Literal["turn", "summary", "memory", "hook", "goal", "probe", "btw", "cache", "search"]
OutageKind = Literal["credit", "rate_limit", "overload", "failure"]


class ToolSpec(Record, frozen=True):
    name: str
    description: str
    schema: Json


@dataclass
class Prompt:
    """A request's content. `messages` is append-only, so each API encodes a message once and caches it."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: list[Message]
    cache_key: str = ""
    encoding_cache: dict[str, Any] = field(default_factory=dict)
    hosted_search: bool = False  # offers the provider's own web search tool; the Chat Completions API has none


class Usage(Record, frozen=True):
    """One request's token counts. `input_tokens` excludes cached tokens."""

    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None  # US dollars; None when the price is unknown
    seconds: float = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens


class WebSource(Record, frozen=True):
    """A page that a web search found."""

    url: str
    title: str = ""
    snippet: str = ""


class ModelReply(Record, frozen=True):
    """A reply. A `truncated` one hit the output limit and has no calls; a `paused` one must be sent back unchanged."""

    message: AssistantMessage
    stop_reason: Literal["done", "truncated", "paused", "refused"]
    usage: Usage
    detail: str = ""  # the reason for a refusal, or the name of the truncated call
    trailing_thinking: str = ""  # thinking that no text or call followed, which `message` omits
    sources: tuple[WebSource, ...] = ()  # of hosted searches
    search_count: int = 0  # the hosted searches that succeeded
    search_error: str = ""  # the provider's code for a hosted search that failed


class StreamListener:
    """Receives the progress of a request. The default methods do nothing."""

    def on_text(self, delta: str) -> None:
        """Called with the next `delta` of the reply's text."""

    def on_thinking(self, delta: str) -> None:
        """Called with the next `delta` of the model's reasoning."""

    def on_tool_call(self, name: str, char_count: int) -> None:
        """Called while a call to the tool `name` streams, with its `char_count` so far."""

    def on_retry(self, reason: str, attempt: int, delay_seconds: float) -> None:
        """Called when the streamed output is discarded and the request is resent after `delay_seconds`."""

    def has_fallback(self) -> bool:
        """Return whether another model can take the request, so that a slow recovery is not worth waiting for."""
        return False

    def has_outage(self) -> bool:
        """Return whether another request has found the model unavailable, so that this one stops retrying."""
        return False

    def on_usage(self, usage: Usage) -> None:
        """Called for each billed attempt, successful or not."""


class ModelError(HarnessError):
    """A request failed and is not retried."""


class ProviderUnavailableError(ModelError):
    """The account or the server failed, not this request. The same request can succeed later."""


class OutageError(ProviderUnavailableError):
    """The model is unavailable for longer than a request retries. `retry_after_seconds` is the server's own delay.

    `description` is the message without its hint.
    """

    def __init__(
        self, message: str, kind: OutageKind, retry_after_seconds: float | None = None, description: str = ""
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds
        self.description = description or message


class CreditError(OutageError):
    """The account cannot pay. `affordable_tokens` is the output limit that it can pay for, if the server named one."""

    def __init__(self, message: str, affordable_tokens: int | None = None) -> None:
        super().__init__(message, "credit")
        self.affordable_tokens = affordable_tokens


class RequestLimitError(ModelError):
    """The request exceeds a limit, and a smaller one can succeed. `description` is the message without the hint."""

    def __init__(self, description: str, hint: str) -> None:
        super().__init__(f"{description}; {hint}.")
        self.description = description


class ContextOverflowError(RequestLimitError):
    """The prompt does not fit. `window` is the real size, if the server named it.

    `may_count_output` is True if the server's wording leaves open that the output limit caused the overflow.
    """

    def __init__(self, description: str, window: int | None = None, may_count_output: bool = False) -> None:
        super().__init__(description, "use /compact or /clear")
        self.window = window
        self.may_count_output = may_count_output


class TokenRateLimitError(RequestLimitError):
    """One request needs more tokens than the rate limit allows per period, so waiting does not help.

    `limit` and `requested_tokens` are the server's token counts, or None if it gave none.
    """

    def __init__(self, host: str, detail: str, limit: int | None, requested: int | None = None) -> None:
        description = f"The request alone exceeds the token rate limit of the account at {host} ({detail})"
        super().__init__(description, "send a shorter message, raise the account's limit, or choose another model")
        self.limit = limit
        self.requested_tokens = requested


class RequestSizeError(RequestLimitError):
    """The request body has more bytes than the server, or a proxy before it, accepts."""

    def __init__(self, host: str, detail: str) -> None:
        description = f"The request has more bytes than {host} accepts ({detail})"
        super().__init__(description, "send a shorter message, or raise the server's request size limit")


class ImageCountError(RequestLimitError):
    """The request has too many images. `limit` is the maximum, if the server named it."""

    def __init__(self, host: str, detail: str, limit: int | None) -> None:
        super().__init__(f"The request has more images than {host} accepts ({detail})", "attach fewer images")
        self.limit = limit


class InvalidToolCallError(ModelError):
    """The model attempted a tool call that could not be parsed. `detail` gives the cause, also to the model."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"The model made an invalid tool call ({detail}).")
        self.detail = detail


class StaleThinkingError(ModelError):
    """The server refuses the thinking blocks in the history. Without them the request is valid."""
