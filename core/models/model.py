"""One model on one server, and the retry loop of a request."""

from __future__ import annotations

import asyncio
import sys
import time
from urllib.parse import quote, urlsplit

from harness_tui.core.models.apis.base import ModelApi, RequestOptions
from harness_tui.core.models.apis.hosted_search import SEARCH_PRICE_USD
from harness_tui.core.models.apis.reader import ReplyStreamReader, TokenCounts
from harness_tui.core.models.connection import ProviderConnection, SharedTask
from harness_tui.core.models.errors import (
    ApiErrorResponse,
    ModelNotFoundError,
    OutputLimitError,
    OutputLimitTooLargeError,
    RequestRejectedError,
    ResponsesApiRequiredError,
    RetryableError,
    classify_error,
    create_overflow_error,
)
from harness_tui.core.models.exchange import (
    ContextOverflowError,
    CreditError,
    ModelError,
    ModelReply,
    Prompt,
    RequestLimitError,
    RequestPurpose,
    StreamListener,
    TokenRateLimitError,
    Usage,
)
from harness_tui.core.models.messages import AssistantMessage, Json
from harness_tui.core.models.model_list import find_model_info
from harness_tui.core.models.prices import PriceListing, Prices, PriceTiers, look_up_prices, select_price_tier
from harness_tui.core.models.providers import Provider
from harness_tui.core.models.retries import RetryState
from harness_tui.core.models.token_limits import TokenLimits
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.providers import ApiName, ModelSettings
from harness_tui.core.settings.restrictions import parse_effort

_MODEL_LIST_TIMEOUT_SECONDS, _SHORT_LIST_TIMEOUT_SECONDS = 5, 1
_CACHE_REFRESH_OUTPUT_TOKENS = 16  # the lowest limit that every API accepts
_RATE_LIMITS_BEFORE_COMPACTION = 3
_KEEPALIVE_TIMEOUT_FACTOR = 4  # hidden thinking, queueing and a buffered tool call all send only keep-alives


class Model:
    def __init__(self, config: Config, connection: ProviderConnection, id_: str) -> None:
        self._config = config
        self._connection = connection
        self.provider = connection.provider
        self.id = id_
        self.spec = f"{self.provider.name}:{id_}"
        settings = config.settings.models.get(self.spec) or config.settings.models.get(id_) or ModelSettings()
        self.effort = parse_effort(settings.effort or config.settings.effort)
        self._extra_fields = settings.extra
        self._api = self._configured_api = _create_api(self.provider.api, self.provider, id_, self._extra_fields)
        self._tried_responses = False
        self._adaptation_count = 0  # the rejection of a request that was built before the last adaptation is stale
        window = config.flags.context_window or settings.context_window
        self._limits = TokenLimits(self._api.family, window, settings.max_output)
        self._configured_prices: PriceTiers = (
            ((0, Prices.from_per_million(settings.prices)),) if settings.prices else ()
        )
        self._price_listing = PriceListing()
        self._initialization = SharedTask(self._load_metadata)

    @property
    def window(self) -> int:
        return self._limits.window

    @property
    def window_known(self) -> bool:
        return self._limits.window_known

    @property
    def max_output(self) -> int:
        return self._limits.max_output

    @property
    def prices(self) -> Prices | None:
        """The prices for a short prompt. Available after `ensure_ready`."""
        return select_price_tier(self._configured_prices or self._price_listing.tiers, 0)

    def set_context_window(self, tokens: int) -> None:
        self._limits.set_context_window(tokens)

    async def ensure_ready(self) -> None:
        """Load the SDK, and look up the limits and prices."""
        await self._initialization.get()
        if time.time() >= self._price_listing.expires_at:
            await self._refresh_prices()

    async def close(self) -> None:
        await self._initialization.stop()

    async def _refresh_prices(self) -> None:
        url = urlsplit(self.provider.url)._replace(netloc=self.provider.host).geturl()
        self._price_listing = await asyncio.to_thread(
            look_up_prices, self._config.paths.state / "prices.json", url, self.id
        )

    async def _load_metadata(self) -> None:
        await self._connection.ensure_ready()
        await self._refresh_prices()
        listing, limits = self._price_listing, self._limits
        outdated = (listing.window or 0) < self._api.family.initial_output * 1.5 and self._api.family.max_output
        # For Claude, the table counts opt-in windows.
        if not outdated and (self._api.family.vendor != "anthropic" or not limits.window_known):
            limits.apply_reported_limits(listing.window)
        hosted = listing.matches_server or self.provider.vendor
        if not limits.window_fixed and not (hosted and limits.window_known):
            seconds = _SHORT_LIST_TIMEOUT_SECONDS if limits.window_known else _MODEL_LIST_TIMEOUT_SECONDS
            if model_info := await find_model_info(self._connection, self.id, seconds):
                limits.apply_reported_limits(model_info.window, model_info.max_output)

    async def complete(
        self,
        prompt: Prompt,
        agent: str,
        purpose: RequestPurpose,
        listener: StreamListener,
        fail_fast: bool = False,
        effort: str = "",
    ) -> ModelReply:
        """Send `prompt` and return the reply. Raises `ModelError`.

        With `fail_fast`, a failure is retried only once. `effort` replaces the configured effort.
        """
        await self.ensure_ready()
        headers = {"X-Harness-Agent": quote(agent, errors="replace"), "X-Harness-Purpose": purpose}
        retry_state = RetryState(self.provider.host, self._connection.rate_limiter, listener, fail_fast)
        is_side_request, limit_raised = purpose not in ("turn", "summary", "btw", "cache"), False
        output_cap = _CACHE_REFRESH_OUTPUT_TOKENS if purpose == "cache" else sys.maxsize
        limiting_error: ModelError | None = None  # the error that lowered the output limit
        while True:
            await retry_state.begin_attempt()
            api, adaptation_count = self._api, self._adaptation_count
            content, tokens = api.encode_content(prompt, is_side_request)
            output_limit = min(self._limits.get_output_limit(tokens), output_cap)
            body = api.encode_body(
                prompt, RequestOptions(output_limit, effort or self.effort, is_side_request), content
            )
            try:
                reply = await self._send_attempt(api, prompt, body, headers, tokens, output_limit, listener)
            except RetryableError as failure:
                retry_state.record_failure(failure)
                self._check_input_rate(failure, retry_state, tokens - api.get_wire_history(prompt).last_token_counts[0])
                await retry_state.wait_before_retry(failure, self._connection.has_responded)
            except (CreditError, ContextOverflowError, TokenRateLimitError) as error:
                if not (
                    retry_limit := self._limits.find_retry_limit(
                        error, output_limit, tokens, repeated=output_limit == output_cap
                    )
                ):
                    raise
                output_cap, limiting_error = retry_limit, error
                if isinstance(error, OutputLimitTooLargeError):
                    self.set_context_window(min(error.window or self.window, self.window))
                description = error.description if isinstance(error, RequestLimitError) else str(error).rstrip(".")
                retry_state.report_immediate_retry(f"the output limit is now {output_cap:,} tokens. {description}")
            except (RequestRejectedError, ModelNotFoundError) as error:
                outdated = adaptation_count != self._adaptation_count
                retry_state.report_immediate_retry(
                    f"{self.spec} refused an outdated request"
                    if outdated
                    else self._adapt_request(prompt, output_limit, error)
                )
            else:
                self._connection.rate_limiter.decrease_backoff()
                if reply.stop_reason != "truncated":
                    return reply
                if output_limit == output_cap and isinstance(limiting_error, CreditError):
                    raise limiting_error
                only_thinking = bool(reply.trailing_thinking) and not reply.message.parts  # cannot be continued
                if (
                    (limit_raised and not only_thinking)
                    or output_limit == output_cap
                    or not self._limits.raise_output_limit(output_limit, tokens)
                ):
                    return reply
                limit_raised = True
                retry_state.report_immediate_retry(f"the reply was cut off at {output_limit:,} tokens")

    def _check_input_rate(self, failure: RetryableError, retry_state: RetryState, uncached_tokens: int) -> None:
        """Raise `TokenRateLimitError` if waiting has not helped and `uncached_tokens` alone exceed the rate limit."""
        output_limit = failure.input_rate_limit
        if (
            output_limit
            and uncached_tokens > output_limit
            and retry_state.count_failures("limited") >= _RATE_LIMITS_BEFORE_COMPACTION
        ):
            raise TokenRateLimitError(self.provider.host, failure.detail, output_limit)

    def _adapt_request(
        self, prompt: Prompt, output_limit: int, error: RequestRejectedError | ModelNotFoundError
    ) -> str:
        """Change what `error` rejected for the next attempt, and describe the change. Each change is made only once."""
        host = self.provider.host
        if isinstance(error, ResponsesApiRequiredError) and not self._tried_responses:
            self._api = _create_api("responses", self.provider, self.id, self._extra_fields)
            self._tried_responses = True
            change = f"{host} requires the Responses API for {self.id}"
        elif isinstance(error, ModelNotFoundError) and self._api is not self._configured_api:
            self._api = self._configured_api
            change = f"{host} has no Responses API"
        elif not isinstance(error, RequestRejectedError):
            raise error
        elif not (change := self._api.adapt_to_error(prompt, error.error_text)):
            if error.mentions_images and self._api.omit_images(prompt):
                return f"{host} does not take the images, so they are left out ({error.detail})"
            if not (
                isinstance(error, OutputLimitError) and self._limits.lower_output_limit(output_limit, error.error_text)
            ):
                raise error
            change = f"{self.id} writes at most {self.max_output:,} tokens"
        self._adaptation_count += 1
        return change

    async def _send_attempt(
        self,
        api: ModelApi,
        prompt: Prompt,
        body: bytes,
        headers: Json,
        tokens: int,
        output_limit: int,
        listener: StreamListener,
    ) -> ModelReply:
        reader, history, started = api.reader_class(listener), api.get_wire_history(prompt), time.monotonic()
        try:
            async with reader.enforce_progress_timeout(self.provider.stall_timeout_seconds * _KEEPALIVE_TIMEOUT_FACTOR):
                await self._connection.stream_response(api.path, body, headers, reader)
        except ApiErrorResponse as response:
            raise self._classify_error(response) from None
        finally:
            estimated_tokens, reported_tokens = history.last_token_counts
            reader.estimate_usage(uncached_tokens=tokens - estimated_tokens, cached_tokens=reported_tokens)
            usage = self._compute_usage(reader, time.monotonic() - started)
            history.last_token_counts = (
                (tokens, usage.prompt_tokens) if usage.prompt_tokens else history.last_token_counts
            )
            if reader.tokens or reader.stop_reason:
                listener.on_usage(usage)
        if reader.stop_reason == "done" and api.name == "responses" and usage.output_tokens == output_limit:
            reader.stop_reason = "truncated"  # llama.cpp calls such a reply completed
        if reader.stop_reason == "full" or (
            reader.stop_reason == "truncated" and self._limits.is_window_full(usage.prompt_tokens, usage.output_tokens)
        ):
            raise create_overflow_error(self.id, "the reply stopped at its end")
        message = AssistantMessage(reader.build_parts(history.call_ids), self.spec, api.name)
        assert reader.stop_reason
        search_log = reader.search_log
        return ModelReply(
            message,
            reader.stop_reason,
            usage,
            reader.detail,
            reader.trailing_thinking,
            sources=search_log.list_sources(),
            search_count=search_log.search_count,
            search_error=search_log.error,
        )

    def _classify_error(self, response: ApiErrorResponse) -> RetryableError | ModelError:
        response.message = self._config.redact(response.message)
        return classify_error(response, self.provider, self.id)

    def _compute_usage(self, reader: ReplyStreamReader, seconds: float) -> Usage:
        t = reader.tokens or TokenCounts()
        prices = select_price_tier(
            self._configured_prices or self._price_listing.tiers, t.input + t.cache_read + t.cache_write
        )
        cost = t.cost
        if prices and (t.input or t.output or t.cache_read) and (cost is None or self._configured_prices):
            cached = t.cache_read * prices.cache_read + t.cache_write * prices.cache_write
            cost = t.input * prices.input + t.output * prices.output + cached
            cost += reader.search_log.search_count * SEARCH_PRICE_USD
        return Usage(self.spec, t.input, t.output, t.cache_read, t.cache_write, cost, seconds)


def _create_api(name: ApiName, provider: Provider, model_id: str, extra: Json) -> ModelApi:
    if name == "anthropic":
        from harness_tui.core.models.apis.anthropic import AnthropicMessagesApi

        return AnthropicMessagesApi(provider, model_id, extra)
    if name == "responses":
        from harness_tui.core.models.apis.responses import ResponsesApi

        return ResponsesApi(provider, model_id, extra)
    from harness_tui.core.models.apis.chat import ChatCompletionsApi

    return ChatCompletionsApi(provider, model_id, extra)
